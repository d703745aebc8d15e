"""Seconds in process for the (A1) verdict and the enclosures of each named activation, each seen once.

python benchmarks/audit.py
"""

import statistics
import time

from backproof import Formula
from backproof.checks.audit.activations import audit_activation
from backproof.theory.formulas.catalogue import ACTIVATIONS


def seconds(text):
    start = time.perf_counter()
    finding = audit_activation(Formula.activation(text), (-4, 4))
    assert finding.verdict != "undecided", text
    return time.perf_counter() - start


if __name__ == "__main__":
    seconds("t*cos(t)**2")  # The first call imports the deciders.
    times = {name: seconds(name) for name in ACTIVATIONS}
    slowest = ", ".join(f"{name} {times[name]:.2f} s" for name in sorted(times, key=times.get)[-4:])
    print(f"{len(times)} activations: median {statistics.median(times.values()):.3f} s; slowest {slowest}")
