"""Online backpropagation in NumPy: `backproof test --trainer examples/numpy_trainer.py:train`."""

import numpy as np


def train(case, dtype=np.float64):
    inputs, targets, u, V = (array.astype(dtype) for array in (case.inputs, case.targets, case.u, case.V))
    for rate, order in zip(case.rates.astype(dtype), case.orders, strict=True):
        for x, target in zip(inputs[order], targets[order], strict=True):
            z = V @ x
            hidden = case.g(z)
            s = u @ hidden
            signal = (case.f(s) - target) * case.f.derivative(s)
            V -= rate * np.outer(signal * u * case.g.derivative(z), x)
            u -= rate * signal * hidden
            yield u, V
