"""Microseconds per cycle: fully checked by `backproof.verify`, and only measured by JAX, NumPy and PyTorch.

backproof's figure is the extra time of a longer run over a shorter one, so its fixed costs, which
`commands.py` times, drop out. JAX is warm and jitted, and is handed its orders ready made.

    python benchmarks/cycle.py [INPUTS,UNITS,SAMPLES ...] [--only-jax]
"""

import sys
import time
from functools import partial

import numpy as np
from baseline import eager_cycle, forward, scanned_cycle

import backproof

SIZES = [(2, 3, 8), (8, 16, 100), (30, 64, 569), (5, 10, 40), (13, 27, 1500)]
REPEATS = 5


def best_time(function, repeats=REPEATS):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def tanh_in(xp):
    return lambda z: (G := xp.tanh(z), 1 - G * G)


def backproof_time(X, y, units, cycles):
    def run(count):
        report = backproof.verify(X, y, hidden=units, bias=False, cycles=count)
        assert report["lemma-4.5.local"].verdict == "observed"

    run(cycles // 8)
    return (best_time(partial(run, cycles + cycles // 8)) - best_time(partial(run, cycles // 8))) / cycles


def inputs_for(X, units, cycles):
    random = np.random.default_rng(1)
    u, V = random.normal(size=units) * 0.1, random.normal(size=(units, X.shape[1])) * 0.1
    orders = random.permuted(np.tile(np.arange(len(X)), (cycles, 1)), axis=1)
    return u, V, 0.3 / (len(X) * units) / (1 + np.arange(cycles) / 100) ** 0.75, orders


def jax_time(X, y, units, cycles):
    import jax

    jax.config.update("jax_enable_x64", True)
    xp = jax.numpy

    @jax.jit
    def run(X, y, u, V, rates, orders):
        body = partial(scanned_cycle, xp, jax.lax.scan, tanh_in(xp), X, y)
        return jax.lax.scan(
            lambda state, row: body(state, *row),
            (u, V, forward(xp, tanh_in(xp), X, y, u, V)),
            (rates, orders),
        )

    arguments = [*map(xp.asarray, (X, y, *inputs_for(X, units, cycles)))]
    jax.block_until_ready(run(*arguments))
    return best_time(lambda: jax.block_until_ready(run(*arguments))) / cycles


def eager_time(xp, X, y, units):
    cycles = max(2000 // len(X), 2)
    X, y, u, V, rates, orders = map(xp.asarray, (X, y, *inputs_for(X, units, cycles)))

    def run():
        state = u, V, forward(xp, tanh_in(xp), X, y, u, V)
        for rate, order in zip(rates, orders, strict=True):
            state, _ = eager_cycle(xp, tanh_in(xp), X, y, state, rate, order)

    return best_time(run, 3) / cycles


def main():
    sizes = [tuple(map(int, text.split(","))) for text in sys.argv[1:] if "," in text] or SIZES
    print(
        "| network | J | backproof | JAX | JAX ÷ backproof | NumPy | PyTorch |\n|---|---|---|---|---|---|---|"
    )
    for inputs, units, samples in sizes:
        random = np.random.default_rng(0)
        X = random.normal(size=(samples, inputs))
        y = np.tanh(X @ random.normal(size=inputs)) + 0.1 * random.normal(size=samples)
        cycles = int(2e9 / (samples * (inputs * units + 200)))
        ours, theirs = backproof_time(X, y, units, cycles), jax_time(X, y, units, cycles // 8)
        eager = ["–", "–"]
        if "--only-jax" not in sys.argv:
            import torch

            eager = [f"{eager_time(xp, X, y, units) * 1e6:,.0f}" for xp in (np, torch)]
        cells = [
            f"{inputs}-{units}-1",
            f"{samples:,}",
            f"{ours * 1e6:,.1f}",
            f"{theirs * 1e6:,.1f}",
            f"{theirs / ours:.1f}",
            *eager,
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
