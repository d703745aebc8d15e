"""A JAX loop whose `scan` returns the weights after every step, which `backproof.trace` takes as they are."""

import jax
import jax.numpy as jnp

import backproof

keys = jax.random.split(jax.random.key(0), 4)
inputs = jax.random.normal(keys[0], (40, 3))
targets = jnp.sin(inputs[:, 0]) + 0.5 * inputs[:, 1] * inputs[:, 2]
rates = 0.02 / (1 + jnp.arange(30) / 10)
orders = jax.vmap(lambda key: jax.random.permutation(key, 40))(jax.random.split(keys[1], 30))
start = 0.5 * jax.random.normal(keys[2], (6,)), 0.5 * jax.random.normal(keys[3], (6, 3))


def loss(weights, j):
    u, V = weights
    return (u @ jax.nn.silu(V @ inputs[j]) - targets[j]) ** 2


def step(weights, given):
    rate, j = given
    weights = jax.tree.map(lambda w, slope: w - rate * slope, weights, jax.grad(loss)(weights, j))
    return weights, weights


_, path = jax.lax.scan(step, start, (jnp.repeat(rates, 40), orders.ravel()))
u, V = (jnp.concatenate([first[None], later]) for first, later in zip(start, path, strict=True))
report = backproof.trace(inputs=inputs, targets=targets, g="silu", u=u, V=V, rates=rates)
print(report)
report.raise_if_refuted()
