"""One update: the right one, and known wrong ones, which serve both to plant faults and to name them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from backproof.impl.network import Problem, join
from backproof.theory.formulas.arithmetic import FLOAT64, Arithmetic, Array


class Context(NamedTuple):
    """What a faulty step may use besides the weights and its sample."""

    rate: Any = None
    origin: Any = None  # the weights that began the cycle
    last_direction: Any = None
    last_gradient: Any = None
    loss_scale: float = 1.0


class Step:
    """The terms of equations (9) to (18). Leading axes hold many steps, each with weights of its own.

    `s`, `y`, `df`, `residual` and the context's rate have a last axis of length 1.
    """

    def __init__(
        self,
        problem: Problem,
        weights: Array,
        x: Array,
        target: Array,
        context: Context | None = None,
        arithmetic: Arithmetic = FLOAT64,
    ) -> None:
        self.problem, self.weights, self.x, self.target = problem, weights, x, target
        self.context = context or Context()
        outer, self.V = problem.split(weights)
        self.u, self.bias = outer[..., : problem.hidden], outer[..., problem.hidden :]
        self.z = (self.V @ x[..., None])[..., 0]
        self.G, self.dG = problem.g.evaluate(self.z, 1, arithmetic)
        self.s = (self.u * self.G).sum(axis=-1, keepdims=True)
        if problem.output_bias:
            self.s = self.s + self.bias
        self.y, self.df = problem.f.evaluate(self.s, 1, arithmetic)
        self.residual = self.y - target[..., None]
        self.penalty = problem.decay * weights if problem.penalty else 0

    def loss_gradient(self, *, u: Any = None, dG: Any = None, df: Any = None, residual: Any = None) -> Array:
        """∇e_j without the penalty, and with any of its factors replaced."""
        signal = (self.residual if residual is None else residual) * (self.df if df is None else df)
        signal = signal * self.context.loss_scale
        for_z = signal * (self.u if u is None else u) * (self.dG if dG is None else dG)
        return self.assemble(signal * self.G, signal, for_z[..., :, None] * self.x[..., None, :])

    def gradient(self, **replaced: Any) -> Array:
        return self.loss_gradient(**replaced) + self.penalty

    def implied_target(self, direction: Array) -> Array:
        """The target for which the gradient is nearest to this direction."""
        return np.asarray(self.y - component(direction - self.penalty, self.loss_gradient(residual=1)))

    def assemble(self, for_u: Array, for_bias: Array, for_V: Array) -> Array:
        """Flat weights from their parts. That for the output bias is left out if there is none."""
        if self.problem.output_bias:
            for_u = np.concatenate([for_u, for_bias], axis=-1)
        return join(for_u, for_V)

    def at(self, weights: Array) -> "Step":
        return Step(self.problem, weights, self.x, self.target, self.context)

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


def component(vector: Array, along: Array) -> Array:
    """The multiple of `along` that is nearest to the vector."""
    return np.asarray(
        (vector * along).sum(axis=-1, keepdims=True) / (along * along).sum(axis=-1, keepdims=True)
    )


def _plain(description: str, direction: Callable[[Step], Array]) -> Variant:
    return Variant(description, lambda step, amount: direction(step))


def _added(description: str, term: Callable[[Step], Array], amount: float = 0.0) -> Variant:
    """The gradient and a multiple of another term."""
    return Variant(
        description,
        lambda step, size: step.gradient() + size * term(step),
        amount,
        lambda step, observed: component(observed - step.gradient(), term(step)),
    )


def _clipped(description: str, sizes: Callable[[Step, Array], Array], amount: float = 0.0) -> Variant:
    """The loss's gradient, scaled down wherever its size is past a limit."""

    def direction(step: Step, limit: Any) -> Array:
        gradient = step.loss_gradient()
        return np.asarray(gradient * limit / np.maximum(sizes(step, gradient), limit) + step.penalty)

    def estimate(step: Step, observed: Array) -> Array:
        return np.asarray(sizes(step, observed - step.penalty).max(axis=-1, keepdims=True))

    return Variant(f"gradient clipping limits {description} to {{:.3g}}", direction, amount, estimate)


def _norm(step: Step, vector: Array) -> Array:
    return np.broadcast_to(np.linalg.norm(vector, axis=-1, keepdims=True), vector.shape)


def _layer_norms(step: Step, vector: Array) -> Array:
    for_u = step.by_layer(vector, 0 * vector)
    return step.by_layer(_norm(step, for_u), _norm(step, vector - for_u))


def _updated_u(step: Step) -> Array:
    return step.gradient(u=step.u - step.context.rate * step.gradient()[..., : step.problem.hidden])


def _second_pass(step: Step, *, u_first: bool) -> Array:
    """One layer is updated, and the other's gradient comes from a new forward pass."""
    side = 1 if u_first else -1
    gradient = step.gradient()
    halfway = step.by_layer(*(step.weights - step.context.rate * gradient, step.weights)[::side])
    return step.by_layer(*(gradient, step.at(halfway).gradient())[::side])


def _frozen_biases(step: Step) -> Array:
    gradient = step.gradient()
    u, V = step.problem.split(gradient)
    u[..., step.problem.hidden :] = V[..., step.problem.width - step.problem.hidden_bias :] = 0
    return join(u, V)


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
        lambda s: s.at(s.context.origin).gradient(),
    ),
    "never-zeroed": _plain(
        "the gradients are never zeroed, so each step adds all the earlier ones",
        lambda s: s.gradient() + s.context.last_direction,
    ),
    "momentum": _added("the step has a momentum of {:.3g}", lambda s: s.context.last_direction, 0.9),
    "weight-decay": _added("the step has an undeclared weight decay of {:.3g}", lambda s: s.weights, 1e-6),
    "clipped-norm": _clipped("the norm", _norm, 0.1),
    "clipped-values": _clipped("each entry", lambda s, vector: np.abs(vector), 0.05),
}

# Other spellings of those faults. They are named, but planting them would show nothing more.
RELATIVES = [
    _plain("the biases are not updated", _frozen_biases),
    _plain(
        "g′ and f′ are applied to the activated values, and not to v·x and u·G",
        lambda s: s.gradient(dG=s.problem.g.derivative(s.G), df=s.problem.f.derivative(s.y)),
    ),
    _plain("f′ is left out of V's gradient", lambda s: s.by_layer(s.gradient(), s.gradient(df=1))),
    _plain("g′ is 1 − g², which holds only for tanh", lambda s: s.gradient(dG=1 - s.G**2)),
    _added(
        "the step has a Nesterov momentum of {:.3g}",
        lambda s: s.gradient() + s.context.last_direction - s.context.last_gradient,
    ),
    _added(
        "the step averages its gradients, with a momentum of {:.3g}",
        lambda s: s.context.last_direction - s.gradient(),
    ),
    _added("the step has an L1 penalty of {:.3g}", lambda s: np.sign(s.weights)),
    _added("the weights decay by a factor 1 − {:.3g} at each step", lambda s: s.weights / s.context.rate),
    _clipped("each layer's norm", _layer_norms),
]

# A schedule that is read at the wrong place: the index that step k uses, with J steps in a cycle.
MISREAD_SCHEDULES: dict[str, tuple[str, Callable[[Array, int], Array]]] = {
    "rate-ahead": ("each cycle uses the next cycle's rate", lambda k, J: k // J + 1),
    "rate-stuck": ("the scheduler is never stepped, so the first rate stays", lambda k, J: 0 * k),
    "scheduler-per-sample": ("the scheduler is stepped per sample, and not per cycle", lambda k, J: k),
}

DROPPED_LAST = "the last sample of each cycle is dropped"
SHUFFLED_APART = "the inputs are shuffled apart from the targets"
REPLACEMENT = "samples are drawn with replacement, which is valid SGD but outside the theorem"
