"""Known wrong gradients, which serve both to plant faults and to name them.

Each is the right backward pass, run on a forward pass in which something is replaced.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from backproof.impl.backprop import Backprop
from backproof.impl.batching import Batching
from backproof.impl.rules import State, StepSettings, sgd
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.objective import Batch, flattened


class Context(NamedTuple):
    """What a faulty step may use besides the weights and its batch."""

    rate: Any = None
    origin: Any = None  # the weights that began the cycle
    last_direction: Any = None
    last_gradient: Any = None
    loss_scale: float = 1.0
    decay: Any = 0.0  # the optimizer's weight decay, for each weight
    state: State | None = None
    options: Mapping[str, Any] | None = None


@dataclass
class Step:
    """One step's gradient. Leading axes hold many steps, each with weights of its own."""

    backprop: Backprop
    weights: Array
    batch: Batch
    context: Context = field(default_factory=Context)

    def __post_init__(self) -> None:
        self.objective = self.backprop.objective
        self.forward = self.backprop.forward(self.weights, *self.batch)
        own = self.backprop.with_penalty(0.0, self.weights, self.forward.count)
        self.penalty = own * self.context.loss_scale + self.context.decay * self.weights

    def loss_gradient(self, **replaced: Any) -> Array:
        """Without the penalty, and with any fields of the forward pass replaced."""
        return self.backprop.loss_gradient(self.forward._replace(**replaced)) * self.context.loss_scale

    def gradient(self, **replaced: Any) -> Array:
        return self.loss_gradient(**replaced) + self.penalty  # type: ignore[no-any-return]

    def with_slopes(
        self, g: Callable[[Array], Any] | None = None, f: Callable[[Array], Any] | None = None
    ) -> Array:
        """The gradient, with g′ or f′ replaced by a function of the activated value."""
        *hidden, last = self.forward.slopes
        hidden = [*map(g, self.forward.hidden)] if g else hidden
        return self.gradient(slopes=[*hidden, f(self.forward.output) if f else last])

    def with_matrices(self, change: Callable[[Array], Array]) -> Array:
        """The gradient, passed back through changed weights. The biases play no part in that."""
        layers = self.objective.layers(self.weights)
        return self.gradient(matrices=[change(W) for W, _ in layers])

    def updated(self, gradient: Array) -> Array:
        settings = StepSettings(self.context.rate, options=self.context.options or {})
        return sgd(self.weights, gradient, self.context.state or {}, settings)[0]  # type: ignore[no-any-return]

    def implied_target(self, direction: Array) -> Array:
        """Under the squared error of one output: the target whose gradient is nearest to this direction."""
        unit = self.loss_gradient(pull=np.ones_like(self.forward.pull))
        return np.asarray(self.forward.output[..., 0] - component(direction - self.penalty, unit))

    def at(self, weights: Array) -> "Step":
        return Step(self.backprop, weights, self.batch, self.context)

    def by_layer(self, for_last: Array, for_others: Array) -> Array:
        """Flat weights with the last layer of one vector and the other layers of another."""
        return flattened([*self.objective.blocks(for_others)[:-1], self.objective.blocks(for_last)[-1]])


@dataclass(frozen=True)
class Variant:
    """A wrong gradient, `direction(step, amount)`. `description` may show the amount.

    Where a fault comes in sizes, `amount` is the one that is planted, and `estimate` reads the size off
    an observed direction. It is planted only on cases that vary in the ways that it `needs`.
    """

    description: str
    direction: Callable[[Step, Any], Array]
    amount: float = 0.0
    estimate: Callable[[Step, Array], Array] | None = None
    needs: tuple[str, ...] = ()


def component(vector: Array, along: Array) -> Array:
    """The multiple of `along` that is nearest to the vector."""
    return np.asarray(
        (vector * along).sum(axis=-1, keepdims=True) / (along * along).sum(axis=-1, keepdims=True)
    )


def _plain(description: str, direction: Callable[[Step], Array], *needs: str) -> Variant:
    return Variant(description, lambda step, amount: direction(step), needs=needs)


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
    blocks = step.objective.blocks(vector)
    return flattened([np.linalg.norm(block, axis=(-2, -1), keepdims=True) + 0 * block for block in blocks])


def _through_updated(step: Step) -> Array:
    """The gradient, passed back through weights that are already updated, one layer more in each round."""
    gradient = step.gradient()
    for _ in step.objective.hidden:
        gradient = step.gradient(matrices=step.objective.blocks(step.updated(gradient)))
    return gradient


def _second_pass(step: Step, *, last_first: bool) -> Array:
    """The last layer or the others are updated, and the rest's gradient comes from a new forward pass."""
    side, gradient = 1 if last_first else -1, step.gradient()
    halfway = step.by_layer(*(step.updated(gradient), step.weights)[::side])
    return step.by_layer(*(gradient, step.at(halfway).gradient())[::side])


def _scaled_parts(step: Step, *, biases: Any = 1.0, first_layer: float = 1.0) -> Array:
    layers = step.objective.layers(gradient := step.gradient())
    for layer, (W, b) in enumerate(layers):
        W *= 1 if layer else first_layer
        if b is not None:
            b *= biases * (1 if layer else first_layer)
    return gradient


def _softmax_as(probabilities: Callable[[Step, Array], Array]) -> Callable[[Step], Array]:
    def direction(step: Step) -> Array:
        if step.objective.loss.formula:
            return step.gradient()
        return step.gradient(pull=probabilities(step, step.forward.output) - step.forward.targets)

    return direction


def _down_the_batch(step: Step, outputs: Array) -> Array:
    padding = 0 if step.forward.shares is None else np.where(step.forward.shares > 0, 0, -np.inf)
    return step.backprop.softmax((outputs + padding).swapaxes(-1, -2)).swapaxes(-1, -2)


def _softmax_twice(step: Step, outputs: Array) -> Array:
    inner = step.backprop.softmax(outputs)
    pull = step.backprop.softmax(inner) - step.forward.targets
    return np.asarray(inner * (pull - (inner * pull).sum(axis=-1, keepdims=True)) + step.forward.targets)


def _as_if_full(step: Step) -> Array:
    shares = step.forward.shares
    return step.gradient(shares=None if shares is None else shares / shares.mean(axis=-2, keepdims=True))


def _first_output_only(step: Step) -> Array:
    pull = step.forward.pull * (np.arange(step.forward.pull.shape[-1]) == 0)
    return step.by_layer(step.gradient(), step.gradient(pull=pull))


# These name the papers' u and V, and are for their network.
PAPERS_VARIANTS: dict[str, Variant] = {
    "updated-u": _plain("V's gradient uses the already updated u", _through_updated),
    "second-pass-for-V": _plain(
        "V's gradient comes from a second forward pass, with the already updated u",
        lambda s: _second_pass(s, last_first=True),
    ),
    "updated-V": _plain(
        "u's gradient uses the already updated V", lambda s: _second_pass(s, last_first=False)
    ),
    "u-left-out": _plain("V's gradient lacks the factor u", lambda s: s.with_matrices(np.ones_like)),
    "frozen-V": _plain("V is not updated", lambda s: s.by_layer(s.gradient(), 0 * s.weights)),
    "frozen-u": _plain("u is not updated", lambda s: s.by_layer(0 * s.weights, s.gradient())),
}

LAYERED_VARIANTS: dict[str, Variant] = {
    "updated-layer": _plain(
        "a layer's already updated weights are used to pass the gradient to the layer below",
        _through_updated,
        "depth",
    ),
    "transposed": _plain(
        "the backward pass takes a square weight matrix for its transpose",
        lambda s: s.with_matrices(lambda W: W.swapaxes(-1, -2) if W.shape[-1] == W.shape[-2] else W),
        "depth",
    ),
    "frozen-first-layer": _plain(
        "the first layer is not updated, as when the backward loop stops one layer early",
        lambda s: _scaled_parts(s, first_layer=0),
        "depth",
    ),
    "first-output-only": _plain(
        "only the first output's error is passed back to the hidden layers", _first_output_only, "outputs"
    ),
    "softmax-axis": _plain(
        "the softmax is taken over the batch, and not over the classes",
        _softmax_as(_down_the_batch),
        "cross-entropy",
        "batches",
    ),
    "softmax-twice": _plain(
        "a softmax is applied before a loss that applies its own",
        _softmax_as(_softmax_twice),
        "cross-entropy",
    ),
    "sigmoid-for-softmax": _plain(
        "each output goes through a sigmoid, in place of the softmax",
        _softmax_as(lambda s, outputs: 1 / (1 + np.exp(-outputs))),
        "cross-entropy",
    ),
    "short-batch-scaled": _plain(
        "a short last batch is scaled up as if it were full", _as_if_full, "batches"
    ),
    "short-batch-padded": _plain(
        "a short last batch is filled up with the cycle's first samples",
        lambda s: s.gradient(shares=None),
        "batches",
    ),
    "bias-mean": _plain(
        "the biases take the mean over the batch, and the weights its sum",
        lambda s: _scaled_parts(s, biases=1 / s.forward.count),
        "batches",
    ),
}

COMMON_VARIANTS: dict[str, Variant] = {
    "ascent": _plain("the step goes up the gradient", lambda s: -s.gradient()),
    "g-slope-of-activated": _plain(
        "g′ is applied to the activated value g(v·x), and not to v·x",
        lambda s: s.with_slopes(g=s.objective.g.derivative),
    ),
    "f-slope-of-activated": _plain(
        "f′ is applied to the activated value f(u·G), and not to u·G",
        lambda s: s.with_slopes(f=s.objective.f.derivative),
    ),
    "f-slope-left-out": _plain("f′ is left out of the gradient", lambda s: s.with_slopes(f=np.ones_like)),
    "g-slope-left-out": _plain("g′ is left out of the gradient", lambda s: s.with_slopes(g=np.ones_like)),
    "wrong-g-slope": _plain(
        "g′ is taken to be g(1 − g), the logistic function's",
        lambda s: s.with_slopes(g=lambda G: G * (1 - G)),
    ),
    "absolute-error": _plain(
        "the loss is the absolute error, and not the squared one",
        lambda s: s.gradient(pull=np.sign(s.forward.pull)),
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
VARIANTS = PAPERS_VARIANTS | COMMON_VARIANTS | LAYERED_VARIANTS

# Other spellings of those faults. They are named, but planting them would show nothing more.
RELATIVES = [
    _plain("the biases are not updated", lambda s: _scaled_parts(s, biases=0)),
    _plain(
        "g′ and f′ are applied to the activated values, and not to v·x and u·G",
        lambda s: s.with_slopes(s.objective.g.derivative, s.objective.f.derivative),
    ),
    _plain(
        "f′ is left out of the hidden weights' gradient",
        lambda s: s.by_layer(s.gradient(), s.with_slopes(f=np.ones_like)),
    ),
    _plain("g′ is 1 − g², which holds only for tanh", lambda s: s.with_slopes(g=lambda G: 1 - G**2)),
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

# A schedule that is read at the wrong place: the index that step k uses, with K steps in a cycle.
MISREAD_SCHEDULES: dict[str, tuple[str, Callable[[Array, int], Array]]] = {
    "rate-ahead": ("each cycle uses the next cycle's rate", lambda k, K: k // K + 1),
    "rate-stuck": ("the scheduler is never stepped, so the first rate stays", lambda k, K: 0 * k),
    "scheduler-per-sample": ("the scheduler is stepped per sample, and not per cycle", lambda k, K: k),
}

SHUFFLED_APART = "the inputs are shuffled apart from the targets"
REPLACEMENT = "samples are drawn with replacement, which is valid SGD but outside the theorem"


def dropped_last(batching: Batching) -> str:
    return f"the last {'sample' if batching.size == 1 else 'batch'} of each cycle is dropped"
