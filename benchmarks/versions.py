"""This version beside an earlier commit, on jobs for which no other tool is a fair comparison.

Each is a whole command with a warm cache. The two versions take turns, and each figure is the best of two.
The rerun's is the extra time of `--rerun all` over the default, so that the fixed costs drop out.

    python benchmarks/versions.py [COMMIT]     # by default 0.1.0. It needs the git history
"""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from commands import ROOT, measured

RELEASE = "bc9c95b"
CYCLES = 1000


def unpacked(commit, folder):
    """The commit's source, with its package beside it, laid out as it is once installed."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / "source", filter="data")
    shutil.copytree(folder / "source" / "interface", folder / "backproof")
    for part in ("theory", "impl", "checks", "reports"):
        shutil.copytree(folder / "source" / part, folder / "backproof" / part)
    measured("-m", "compileall", "-q", str(folder / "backproof"))
    return folder / "source", {"PYTHONPATH": str(folder)}


def seconds(versions, *arguments):
    """Each version reads its own examples, which `{source}` stands for."""
    turns = [
        [
            measured("-m", "backproof", *(word.format(source=source) for word in arguments), **setting)[0]
            for source, setting in versions
        ]
        for _ in range(2)
    ]
    return [*map(min, zip(*turns, strict=True))]


def row(name, before, now):
    print(f"| {name} | {before:.1f} | {now:.1f} | {before / now:.1f} |", flush=True)


def main(commit):
    versions = unpacked(commit, Path("earlier").absolute()), (ROOT, {})
    iris = "--data={source}/interface/data/iris.csv"
    run = ["verify", iris, "--target=petal_width", "--drop=species", f"--cycles={CYCLES}"]
    usual, whole = seconds(versions, *run), seconds(versions, *run, "--rerun=all")
    print(f"| job | {commit}, s | now, s | ratio |\n|---|---|---|---|")
    row(f"`--rerun all`, {CYCLES:,} cycles on iris", *(a - b for a, b in zip(whole, usual, strict=True)))
    for name in ("NumPy", "Torch", "JAX"):
        trainer = f"{{source}}/examples/{name.lower()}_trainer.py:train"
        row(f"`test --trainer`, {name}", *seconds(versions, "test", "--trainer", trainer))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(sys.argv[1] if sys.argv[1:] else RELEASE)
