"""How far a right gradient may be from the true one, after a trainer's floating-point arithmetic.

This is running error analysis: each operation passes on the errors of its arguments and adds its own.
Every rounding is charged a whole ε, twice its due, which covers the harness's own float64 as well.
"""

from dataclasses import dataclass

import numpy as np

from backproof.impl.precision import smallest_normal
from backproof.impl.steps import Step
from backproof.theory.formulas.arithmetic import FLOAT64, Array
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.primitives import PRIMITIVES

# Vectorised libraries compute tanh, erf and exp to within a few units in the last place.
_LIBRARY_ULPS = 6
# An operation's sensitivity is a difference quotient over this multiple of its argument's error in ε.
_NUDGE = 2.0**-30


@dataclass(frozen=True)
class Rounded:
    """A number's magnitude, and a bound on its error in an arithmetic whose machine epsilon is `eps`."""

    size: Array
    error: Array
    eps: float

    @classmethod
    def of(cls, value: Array, eps: float, error: Array | float = 0.0) -> "Rounded":
        """The result of one more rounding. Past √max a product may overflow, so nothing is known there."""
        size, tiny = np.abs(value), smallest_normal(eps)
        return cls(size, np.where(size < tiny**-0.5, error + eps * size + tiny, np.inf), eps)

    def __mul__(self, other: "Rounded") -> "Rounded":
        error = self.error * (other.size + other.error) + self.size * other.error
        return Rounded.of(self.size * other.size, self.eps, error)


def gradient_error(step: Step, eps: float) -> Array:
    """A bound on the error of each entry of `step.loss_gradient()`, whatever the order of its operations."""
    problem = step.problem
    u, V, x = (Rounded.of(values, eps) for values in (step.u, step.V, step.x[..., None, :]))
    G, dG = _through(problem.g, step.z, (step.G, step.dG), _sum_error(V * x)[..., 0], eps)
    s_error = _sum_error(u * G) + 2 * eps * np.abs(step.bias).sum(axis=-1, keepdims=True)
    y, df = _through(problem.f, step.s, (step.y, step.df), s_error, eps)
    residual = Rounded.of(step.residual, eps, y.error + eps * np.abs(step.target[..., None]))
    signal = residual * df
    for_z = signal * u * dG
    for_V = Rounded(for_z.size[..., None], for_z.error[..., None], eps) * x
    return step.assemble((signal * G).error, signal.error, for_V.error)


def _sum_error(terms: Rounded) -> Array:
    """Of a sum along the last axis, with one further term, in any order."""
    roundings = terms.size.shape[-1] / 2
    return np.asarray((terms.error + roundings * terms.eps * terms.size).sum(axis=-1, keepdims=True))


def _through(
    formula: Formula, points: Array, results: tuple[Array, Array], error: Array, eps: float
) -> list[Rounded]:
    """The function and its slope, at points that have this error. Trying both sides allows for a kink."""
    sides = formula.evaluate(np.stack([points - error, points + error]), 1)
    return [
        Rounded.of(result, eps, 2 * np.abs(nearby - result).max(axis=0) + eps * own)
        for result, nearby, own in zip(results, sides, _own_errors(formula, points), strict=True)
    ]


def _own_errors(formula: Formula, points: Array) -> list[Array | float]:
    """The errors of evaluating the function and its slope at exact points, in units of ε.

    A primitive's error is taken at the scale of 1 even where it is small, because trainers write its
    slope as 1 − y², and it as exp(t) − 1.
    """
    program = formula.program(1)
    constants, steps = program.bound(FLOAT64)
    values = [points, *constants[1:]]
    errors = {i: np.abs(value * 1.0) for i, value in enumerate(constants) if isinstance(value, float)}
    for target, operation, args in steps:
        name = program.instructions[target].op
        value = values[target] = operation(*[values[arg] for arg in args])
        if value.dtype == bool or name == "floor":
            continue
        errors[target] = _LIBRARY_ULPS * (np.abs(value) + 1) if name in PRIMITIVES else np.abs(value)
        for place, arg in enumerate(args):
            # Nudging a whole exponent would take the power of a negative base out of its domain.
            if arg in errors and not (name == "pow" and constants[arg] is not None and place):
                nudged = [values[other] for other in args]
                nudged[place] = values[arg] + _NUDGE * errors[arg]
                errors[target] = errors[target] + np.abs(operation(*nudged) - value) / _NUDGE
    return [errors.get(output, 0.0) for output in program.outputs]
