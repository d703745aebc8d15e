"""Online backpropagation in JAX: `backproof test --trainer examples/jax_trainer.py:train`.

It runs in float32, or in float64 if JAX_ENABLE_X64 is set.
"""

import jax
import jax.numpy as jnp
import numpy as np


def train(case):
    def error(weights, x, target):
        u, V = weights
        return 0.5 * (case.f.jax(u @ case.g.jax(V @ x)) - target) ** 2

    def step(weights, given):
        rate, x, target = given
        weights = jax.tree.map(
            lambda w, slope: w - rate * slope, weights, jax.grad(error)(weights, x, target)
        )
        return weights, weights

    samples = case.orders.ravel()
    steps = np.repeat(case.rates, len(case.targets)), case.inputs[samples], case.targets[samples]
    _, path = jax.lax.scan(step, (jnp.array(case.u), jnp.array(case.V)), steps)
    yield from zip(*jax.device_get(path), strict=True)
