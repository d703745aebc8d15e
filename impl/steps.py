"""One update, the right one and the known wrong ones. The wrong ones serve to plant faults and to name them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from backproof.impl.network import Problem, join
from backproof.theory.formulas.arithmetic import FLOAT64, Arithmetic, Array


class Step:
    """The terms of equations (9) to (18). Leading axes hold many steps, each with weights of its own.

    `rate` has a last axis of length 1, as `s`, `y`, `df` and `residual` do. `previous` is the direction
    of the step before, and `origin` the weights at the start of the cycle.
    """

    def __init__(
        self,
        problem: Problem,
        weights: Array,
        x: Array,
        target: Array,
        rate: Any = None,
        previous: Any = None,
        origin: Any = None,
        arithmetic: Arithmetic = FLOAT64,
    ) -> None:
        self.problem, self.weights, self.x, self.target = problem, weights, x, target
        self.rate, self.previous, self.origin = rate, previous, origin
        outer, self.V = problem.split(weights)
        self.u, self.bias = outer[..., : problem.hidden], outer[..., problem.hidden :]
        self.z = (self.V @ x[..., None])[..., 0]
        self.G, self.dG = problem.g.evaluate(self.z, 1, arithmetic)
        self.s = (self.u * self.G).sum(axis=-1, keepdims=True)
        if problem.output_bias:
            self.s = self.s + self.bias
        self.y, self.df = problem.f.evaluate(self.s, 1, arithmetic)
        self.residual = self.y - target[..., None]

    def loss_gradient(self, *, u: Any = None, dG: Any = None, df: Any = None, residual: Any = None) -> Array:
        """∇e_j without the penalty, and with any of its factors replaced."""
        signal = (self.residual if residual is None else residual) * (self.df if df is None else df)
        for_u = signal * self.G
        if self.problem.output_bias:
            for_u = np.concatenate([for_u, signal], axis=-1)
        for_z = signal * (self.u if u is None else u) * (self.dG if dG is None else dG)
        return join(for_u, for_z[..., :, None] * self.x[..., None, :])

    def gradient(self, **replaced: Any) -> Array:
        gradient = self.loss_gradient(**replaced)
        return gradient + self.problem.decay * self.weights if self.problem.penalty else gradient

    def at(self, weights: Array) -> "Step":
        return Step(self.problem, weights, self.x, self.target)

    def by_layer(self, for_u: Array, for_V: Array) -> Array:
        """Flat weights with the u of one vector and the V of another."""
        return join(self.problem.split(for_u)[0], self.problem.split(for_V)[1])


@dataclass(frozen=True)
class Variant:
    """A wrong update, w′ = w − η·direction(step, amount). `description` may show the amount.

    Where a fault comes in sizes, `amount` is the one that is planted, and `estimate` reads the size off
    an observed direction.
    """

    description: str
    direction: Callable[[Step, Any], Array]
    amount: float = 0.0
    estimate: Callable[[Step, Array], Array] | None = None


def _plain(description: str, direction: Callable[[Step], Array]) -> Variant:
    return Variant(description, lambda step, amount: direction(step))


def _added(description: str, term: Callable[[Step], Array], amount: float) -> Variant:
    """The gradient and a multiple of another term."""

    def estimate(step: Step, observed: Array) -> Array:
        extra = term(step)
        return np.asarray(((observed - step.gradient()) * extra).sum(axis=-1) / (extra * extra).sum(axis=-1))

    return Variant(description, lambda step, size: step.gradient() + size * term(step), amount, estimate)


def _updated_u(step: Step) -> Array:
    return step.gradient(u=step.u - step.rate * step.gradient()[..., : step.problem.hidden])


def _second_pass(step: Step, *, u_first: bool) -> Array:
    """One layer is updated, and the other's gradient comes from a new forward pass."""
    side = 1 if u_first else -1
    gradient = step.gradient()
    halfway = step.by_layer(*(step.weights - step.rate * gradient, step.weights)[::side])
    return step.by_layer(*(gradient, step.at(halfway).gradient())[::side])


def _clip_norm(step: Step, limit: Any) -> Array:
    gradient = step.gradient()
    return np.asarray(gradient * limit / np.maximum(np.linalg.norm(gradient, axis=-1, keepdims=True), limit))


VARIANTS: dict[str, Variant] = {
    "ascent": _plain("the step goes up the gradient", lambda s: -s.gradient()),
    "updated-u": _plain("V's gradient uses the already updated u", _updated_u),
    "second-pass-for-V": _plain(
        "V's gradient comes from a second forward pass, with the already updated u",
        lambda s: _second_pass(s, u_first=True),
    ),
    "updated-V": _plain("u's gradient uses the already updated V", lambda s: _second_pass(s, u_first=False)),
    "g-slope-of-activated": _plain(
        "g′ is applied to the activated value g(v·x), and not to v·x",
        lambda s: s.gradient(dG=s.problem.g.derivative(s.G)),
    ),
    "f-slope-of-activated": _plain(
        "f′ is applied to the activated value f(u·G), and not to u·G",
        lambda s: s.gradient(df=s.problem.f.derivative(s.y)),
    ),
    "f-slope-left-out": _plain("f′ is left out of the gradient", lambda s: s.gradient(df=1)),
    "g-slope-left-out": _plain("g′ is left out of the gradient", lambda s: s.gradient(dG=1)),
    "wrong-g-slope": _plain(
        "g′ is taken to be g(1 − g), the logistic function's", lambda s: s.gradient(dG=s.G * (1 - s.G))
    ),
    "u-left-out": _plain("V's gradient lacks the factor u", lambda s: s.gradient(u=1)),
    "frozen-V": _plain("V is not updated", lambda s: s.by_layer(s.gradient(), 0 * s.weights)),
    "frozen-u": _plain("u is not updated", lambda s: s.by_layer(0 * s.weights, s.gradient())),
    "absolute-error": _plain(
        "the loss is the absolute error, and not the squared one",
        lambda s: s.gradient(residual=np.sign(s.residual)),
    ),
    "batch": _plain(
        "every gradient is taken at the weights that began the cycle, which is batch descent",
        lambda s: s.at(s.origin).gradient(),
    ),
    "never-zeroed": _plain(
        "the gradients are never zeroed, so each step adds all the earlier ones",
        lambda s: s.gradient() + s.previous,
    ),
    "momentum": _added("the step has a momentum of {:.3g}", lambda s: s.previous, 0.9),
    "weight-decay": _added("the step has an undeclared weight decay of {:.3g}", lambda s: s.weights, 1e-6),
    "clipped-norm": Variant(
        "gradient clipping limits the norm to {:.3g}",
        _clip_norm,
        0.1,
        lambda step, observed: np.linalg.norm(observed, axis=-1),
    ),
    "clipped-values": Variant(
        "gradient clipping limits each entry to ±{:.3g}",
        lambda s, limit: np.clip(s.gradient(), -limit, limit),
        0.05,
        lambda step, observed: np.abs(observed).max(axis=-1),
    ),
}
