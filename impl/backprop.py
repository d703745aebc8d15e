"""Backpropagation written by hand, on arrays of any arithmetic. sympy's derivation is set against it."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from backproof.impl.network import Problem, join
from backproof.theory.formulas.arithmetic import FLOAT64, Arithmetic, Array

ALL = slice(None)


class Pass(NamedTuple):
    """The forward pass, with a row for each sample. The slopes are absent from a pass of order 0."""

    x: Array
    z: Array  # V x
    G: Array  # g(z)
    s: Array  # u·G
    residual: Array  # f(s) − O
    dG: Any  # g′(z)
    df: Any  # f′(s)


class Backprop:
    """E and its gradients. Weights must be arrays of the same arithmetic; `rows` selects samples."""

    def __init__(self, problem: Problem, arithmetic: Arithmetic = FLOAT64) -> None:
        self.problem, self.arithmetic = problem, arithmetic
        self.inputs = arithmetic.array(problem.inputs)
        self.targets = arithmetic.array(problem.targets)
        self.decay = arithmetic.array(problem.decay) if problem.penalty else None

    def forward(self, weights: Array, rows: Any = ALL, order: int = 1) -> Pass:
        problem, n = self.problem, self.problem.hidden
        u, V = problem.split(weights)
        x = self.inputs[rows]
        z = x @ V.T
        hidden = problem.g.evaluate(z, order, self.arithmetic)
        s = hidden[0] @ u[:n] + u[n:] if problem.output_bias else hidden[0] @ u
        output = problem.f.evaluate(s, order, self.arithmetic)
        slopes = (hidden[1], output[1]) if order else (None, None)
        return Pass(x, z, hidden[0], s, output[0] - self.targets[rows], *slopes)

    def error(self, weights: Array, forward: Pass | None = None) -> Any:
        """E, equation (3)."""
        residual = (forward or self.forward(weights, order=0)).residual
        total = residual @ residual
        if self.decay is not None:
            total = total + (self.decay * weights) @ weights * len(residual)
        return total / 2

    def gradient(self, weights: Array, rows: Any = ALL) -> Array:
        """The gradient of the sum of these samples' errors, equations (4) and (5)."""
        forward = self.forward(weights, rows)
        for_u, for_z = self._backward(weights, forward)
        gradient = join(for_u.sum(axis=0), for_z.T @ forward.x)
        return gradient if self.decay is None else gradient + self.decay * weights * len(for_u)

    def sample_gradients(self, weights: Array, rows: Any = ALL) -> Array:
        """∇e_j, with a row for each sample."""
        forward = self.forward(weights, rows)
        for_u, for_z = self._backward(weights, forward)
        gradients = join(for_u, for_z[:, :, None] * forward.x[:, None, :])
        return gradients if self.decay is None else gradients + self.decay * weights

    def step(self, weights: Array, rate: Any, rows: Any = ALL) -> Array:
        """The weights after one step on these samples. Both layers use the old weights."""
        forward = self.forward(weights, rows)
        for_u, for_z = self._backward(weights, forward, rate)
        if self.decay is not None:
            weights = weights - self.decay * weights * (rate * len(for_u))
        return weights - join(for_u.sum(axis=0), for_z.T @ forward.x)

    def online(self, weights: Array, rate: Any, order: Iterable[int]) -> Iterator[Array]:
        """The weights after each step of a cycle, equations (9) to (18)."""
        for j in order:
            weights = self.step(weights, rate, slice(j, j + 1))
            yield weights

    def _backward(self, weights: Array, forward: Pass, factor: Any = 1) -> tuple[Array, Array]:
        """∂e_j/∂u and ∂e_j/∂z, times a factor."""
        signal = (forward.residual * forward.df * factor)[:, None]
        for_u = signal * forward.G
        if self.problem.output_bias:
            for_u = np.concatenate([for_u, signal], axis=1)
        return for_u, signal * weights[: self.problem.hidden] * forward.dG
