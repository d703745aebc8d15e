"""A NumPy loop that keeps its weights and writes them as a trace, for `backproof trace numpy_loop.npz`."""

import numpy as np

import backproof

random = np.random.default_rng(0)
inputs = random.normal(size=(40, 3))
targets = np.sin(inputs[:, 0]) + 0.5 * inputs[:, 1] * inputs[:, 2]
rates = 0.05 / (1 + np.arange(30) / 10)

u, V = random.normal(scale=0.5, size=6), random.normal(scale=0.5, size=(6, 3))
every_u, every_V = [u], [V]
for rate in rates:
    for j in random.permutation(len(inputs)):
        hidden = np.tanh(V @ inputs[j])
        residual = u @ hidden - targets[j]
        V = V - rate * np.outer(residual * u * (1 - hidden**2), inputs[j])
        u = u - rate * residual * hidden
        every_u.append(u)
        every_V.append(V)

np.savez(
    "numpy_loop.npz", format=1, inputs=inputs, targets=targets, g="tanh", u=every_u, V=every_V, rates=rates
)
report = backproof.trace("numpy_loop.npz")
print(report)
report.raise_if_refuted()
