"""Wall time and peak memory of each command, beside the same job as a Python script.

Each figure is a whole process. A cold one starts with an empty cache, and so compiles what it needs; a warm
one is the best of two. The large job has ten times the rows, cases, steps or elements.

    python benchmarks/commands.py [WORD ...]     # only the jobs whose names hold one of the words
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
LEMMA = f"{ROOT / 'tests' / 'cases' / 'own_lemmas.py'}:descent"
TEST_FILE = """
import backproof

@backproof.parametrize_with_claims(examples={})
def test_theory(check):
    check()
"""


def measured(*arguments, **environment):
    """Seconds, and the peak resident size in MB (on Linux), of `python arguments`."""
    start, command = time.perf_counter(), [sys.executable, *arguments]
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, env=os.environ | environment, **silent)
    _, status, usage = os.wait4(process.pid, 0)
    # The saved case is a failure, and so is its replay.
    assert os.waitstatus_to_exitcode(status) == ("replay" in arguments), shlex.join(command)
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def write_table(path, samples, inputs, classes=0):
    """A smooth function of random inputs, with noise; or with `classes`, the largest of several."""
    random = np.random.default_rng(0)
    X = random.normal(size=(samples, inputs))
    y = np.tanh(X @ random.normal(size=(inputs, classes or 1)) / inputs**0.5)
    y += 0.1 * random.normal(size=y.shape)
    header = ",".join([*(f"x{i}" for i in range(inputs)), "y"])
    np.savetxt(path, np.c_[X, y.argmax(axis=1) if classes else y], "%.6g", ",", header=header, comments="")


def twins(verb, *positional, **keywords):
    """The arguments of the command, and the same job as a call."""
    flags = []
    for name, value in keywords.items():
        flag = {"g": "-g", "lemmas": "--lemma"}.get(name, f"--{name.replace('_', '-')}")
        text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
        flags += [flag] if value is True else [flag, text]
    arguments = [*map(repr, positional), *(f"{name}={value!r}" for name, value in keywords.items())]
    return ["-m", "backproof", verb, *positional, *flags], f"backproof.{verb}({', '.join(arguments)})"


def sized_jobs(n):
    """At n times the usual size. Each is a command and its twin, of which either may be None."""
    small, large = {"data": f"small{n}.csv", "target": "y"}, {"data": f"large{n}.csv", "target": "y"}
    deep = {"loss": "cross-entropy", "hidden": (64, 32), "batch_size": 32, "cycles": 100}
    layer, shape = "torch.nn.functional:glu", (8 * n, 64)
    loop = str(ROOT / "benchmarks" / "watch.py")
    watched = f"import runpy; runpy.run_path({loop!r})['timed']((16, 32, 16, 10), True, {1000 * n})"
    return {
        "`verify`, 150 × 4": twins("verify", **small, g="mish", cycles=1000),
        "`verify`, 1,800 × 64, deep": twins("verify", **large, **deep),
        "`verify --certify`": twins("verify", **small, hidden=1, certify=True),
        "`verify --lemma`": twins("verify", **small, cycles=100, lemmas=LEMMA),
        "`verify --lemma`, deep": twins("verify", **large, **deep, lemmas=LEMMA),
        "`verify --seeds 3`": twins("verify", **small, cycles=1000, seeds=3 * n),
        "`trace`, 15,000 steps": twins("trace", f"run{n}.npz"),
        "`compare`, 2 reports": twins("compare", *["report.json"] * 2 * n),
        "`audit mish`": twins("audit", "mish", examples=20 * n),
        "`audit --impl`, a layer": (
            twins("audit", impl=layer, shape=shape, dtype="float32")[0],
            f"import torch; backproof.audit(torch.nn.GLU(), inputs=(torch.randn{shape},), dtype='float32')",
        ),
        "`schedule --impl`": twins("schedule", "1/(m + 1)", impl="rates.py:rate", steps=10_000 * n),
        "`test`": twins("test", examples=200 * n),
        "the same under `pytest`": (["-m", "pytest", f"test_{n}.py"], None),
        "`test --deep`": twins("test", deep=True, examples=200 * n),
        "`test --lemma`": twins("test", lemmas=LEMMA, examples=200 * n),
        **{
            f"`test --trainer`, {name}": twins(
                "test", trainer=f"{ROOT / 'examples' / name.lower()}_trainer.py:train", examples=200 * n
            )
            for name in ("NumPy", "Torch", "JAX")
        },
        "`test --optimizer`": twins("test", optimizer="torch.optim:AdamW", examples=200 * n),
        "`watch`, 1,000 steps": (None, watched),
    }


def fixed_jobs():
    case = min(Path("backproof-failures").iterdir())
    return {
        "`--help`, and `import`": (["-m", "backproof", "--help"], ""),
        "`demo`": (twins("demo")[0], "backproof.demo().save(html='demo.html')"),
        "`demo --deep`": (twins("demo", deep=True)[0], "backproof.demo(deep=True).save(html='demo.html')"),
        "`audit --catalogue`": twins("audit", catalogue=True),
        "`audit swiglu`": twins("audit", "swiglu"),
        "`audit --impl`, a kernel": twins("audit", "tanh", impl="numpy:tanh"),
        "`schedule`": twins("schedule", "power"),
        "`replay`": twins("replay", str(case)),
        "`paper`": (twins("paper")[0], "backproof.paper().save(html='paper.html')"),
    }


def prepare():
    """The files that the jobs read."""
    Path("rates.py").write_text("def rate(m):\n    return 1 / (m + 1)\n")
    for n in (1, 10):
        write_table(f"small{n}.csv", 150 * n, 4)
        write_table(f"large{n}.csv", 1800 * n, 64, classes=10)
        Path(f"test_{n}.py").write_text(TEST_FILE.format(200 * n))
        saving = {"cycles": 100 * n, "save_trace": f"run{n}.npz", "json": "report.json"}
        measured(*twins("verify", data="small1.csv", target="y", **saving)[0])
    measured("-c", "import backproof; backproof.test(fault='ascent'); backproof.demo(deep=True)")


def both(job, repeats):
    """The seconds of the command and of its twin, and the larger peak."""
    command, call = job
    runs = command, None if call is None else ["-c", f"import backproof; {call}"]
    found = [run and min(measured(*run) for _ in range(repeats)) for run in runs]
    return [f"{each[0]:.2f}" if each else "" for each in found], max(each[1] for each in found if each)


def cold(job):
    command, call = job
    runs = command, None if call is None else ["-c", f"import backproof; {call}"]
    return [
        f"{measured(*run, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir='.'))[0]:.2f}" if run else "" for run in runs
    ]


def main():
    prepare()
    print("| job | cold | warm | MB | ten times | MB |\n|---|---|---|---|---|---|")
    large = sized_jobs(10)
    for name, job in (fixed_jobs() | sized_jobs(1)).items():
        if any(word in name for word in sys.argv[1:] or [""]):
            cells = [cold(job), *both(job, 2), *(both(large[name], 1) if name in large else ([], None))]
            shown = [
                " / ".join(filter(None, cell)) if isinstance(cell, list) else f"{cell:.0f}" if cell else ""
                for cell in cells
            ]
            print(f"| {name} | {' | '.join(shown)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
