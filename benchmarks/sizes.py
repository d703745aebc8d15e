"""How the time and memory of `backproof verify` grow with the samples and with the cycles.

The data come from a CSV file, and the HTML report is written.

    python benchmarks/sizes.py
"""

import os
import tempfile
from pathlib import Path

from commands import measured, write_table

# Samples, inputs and cycles.
RUNS = [(1_000, 50, 20), (10_000, 50, 20), (100_000, 50, 20), (100, 5, 100_000), (100, 5, 1_000_000)]


def main():
    print("| samples × inputs | cycles | s | MB | report, kB |\n|---|---|---|---|---|")
    for samples, inputs, cycles in RUNS:
        write_table("table.csv", samples, inputs)
        flags = f"--data table.csv --target y --cycles {cycles} --html report.html"
        seconds, megabytes = measured("-m", "backproof", "verify", *flags.split())
        figures = f"{seconds:.1f} | {megabytes:.0f} | {Path('report.html').stat().st_size / 1000:.0f}"
        print(f"| {samples:,} × {inputs} | {cycles:,} | {figures} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
