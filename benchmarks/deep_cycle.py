"""Milliseconds per cycle of a deep classifier: checked by `backproof.verify`, and measured by JAX.

backproof's figure is the extra time of a longer run over a shorter one, so its fixed costs drop out. JAX is
warm and jitted, and encloses the same Hessian forms, with no certified sups and no allowance for rounding.

    python benchmarks/deep_cycle.py [BATCH,SAMPLES,WIDTH,WIDTH,… ...]
"""

import sys
from functools import partial

import numpy as np
from cycle import best_time
from jax_enclosures import jax_deep

import backproof

SIZES = [
    (10, 150, 4, 16, 16, 3),
    (32, 1792, 61, 64, 32, 10),
    (64, 8192, 100, 128, 128, 128, 10),
    (16, 800, 20, 48, 48, 48, 5),
    (128, 4096, 200, 96, 64, 26),
    (1, 500, 10, 24, 24, 4),
    (32, 1024, 400, 300, 100, 10),
    (100, 2000, 784, 256, 10),
]


def backproof_time(batch, samples, cycles, *widths):
    random = np.random.default_rng(0)
    data = random.normal(size=(samples, widths[0])), random.integers(widths[-1], size=samples)
    settings = {"hidden": widths[1:-1], "loss": "cross-entropy", "schedule": f"{0.05 / samples}/(1 + m)"}

    def run(count):
        assert backproof.verify(*data, **settings, batch_size=batch, cycles=count)["lemma-4.5.local"].holds

    run(3)
    return (best_time(partial(run, 3 + cycles), 2) - best_time(partial(run, 3), 2)) / cycles


if __name__ == "__main__":
    print("| network | J | batch | backproof | JAX | JAX ÷ backproof |\n|---|---|---|---|---|---|")
    for batch, samples, *widths in [tuple(map(int, text.split(","))) for text in sys.argv[1:]] or SIZES:
        cycles = int(np.clip(3e9 / (samples * (np.dot(widths[:-1], widths[1:]) + 8000)), 24, 2000))
        ours = backproof_time(batch, samples, cycles, *widths)
        theirs = jax_deep(batch, samples, max(cycles // 12, 2), *widths)
        cells = f"{samples:,} | {batch} | {ours * 1e3:,.1f} | {theirs * 1e3:,.1f} | {theirs / ours:.1f}"
        print(f"| {'-'.join(map(str, widths))} | {cells} |", flush=True)
