"""`trainer.backward`: a replayed gradient against central differences of the forward pass, in float64."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from backproof.checks.differences import TOLERANCE, Agreement, NamedArrays, compare_along, compare_gradients
from backproof.checks.findings import Verdict
from backproof.checks.loops.arrays import norm
from backproof.checks.loops.ledger import Incident, Ledger
from backproof.theory.formulas.arithmetic import Array

# The first test moves all tensors at once. If its error exceeds this, each tensor is tested alone.
_SCREEN = TOLERANCE / 10
_ALL = "all"


@dataclass(frozen=True)
class Differentiated:
    """A forward pass as a function of float64 `weights`, and the `gradient` that its own code gives.

    `slopes` is the gradient at `weights`. `masks` are 0 on entries that are meant to get no gradient.
    `suspects` gives advice on where to look if the backward pass is wrong. `jumps` names a piecewise constant
    operation in the forward pass, such as `round`.
    """

    forward: Callable[[NamedArrays], float]
    gradient: Callable[[NamedArrays], NamedArrays]
    weights: NamedArrays
    slopes: NamedArrays
    masks: Mapping[str, Array | float] = field(default_factory=dict)
    suspects: Callable[[], str] = str
    jumps: str | None = None


def check_backward(ledger: Ledger, step: int, *parts: Differentiated) -> None:
    """The step passes only if every part does, such as the model and the loss."""
    errors = [error for part in parts if (error := _error(ledger, step, part)) is not None]
    if len(errors) == len(parts):
        ledger.holds(step, max(errors))


@np.errstate(all="ignore")
def _error(ledger: Ledger, step: int, model: Differentiated) -> float | None:
    """The error ÷ the error allowed, if the gradient is right. Otherwise None, and the ledger is told why."""
    random = np.random.default_rng(step)
    scales = {
        name: max(norm(w) / max(w.size, 1) ** 0.5, 0.01) * model.masks.get(name, 1.0)
        for name, w in model.weights.items()
    }
    joint = _all_at_once(model, scales, random)
    if joint.verdict == Verdict.OBSERVED and joint.error < _SCREEN:
        return joint.error / TOLERANCE

    def gradient(weights: NamedArrays) -> NamedArrays:
        return model.slopes if weights is model.weights else model.gradient(weights)

    # From the last layer back, since the first tensor that is wrong shows where the fault lies.
    errors, right = [0.0], None
    for name in reversed(list(model.weights)):
        found = compare_gradients(
            model.forward, gradient, model.weights, random, names=[name], scales=scales
        )[name]
        if found.verdict == Verdict.REFUTED:
            _report(ledger, step, model, name, right, found)
            return None
        if found.verdict == Verdict.UNDECIDED:
            ledger.unseen = (
                f"The forward pass is too irregular in {name} for finite differences to measure its slope."
            )
            return None
        errors.append(found.error / max(TOLERANCE, 10 * found.noise if found.noise > 0 else 0))
        right = name
    return min(max(errors), 1)


def _all_at_once(
    model: Differentiated, scales: Mapping[str, Array | float], random: np.random.Generator
) -> Agreement:
    """Compare the gradient with central differences along one random direction through all tensors."""
    directions = {
        name: (random.random(w.shape, np.float32) - 0.5) * (2 * scales[name])
        for name, w in model.weights.items()
    }
    terms = [model.slopes[name] * direction for name, direction in directions.items()]
    slope, size = sum(float(term.sum()) for term in terms), float(np.hypot.reduce([norm(t) for t in terms]))

    def forward(point: NamedArrays) -> float:
        distance = point[_ALL][0]
        return model.forward({name: w + distance * directions[name] for name, w in model.weights.items()})

    # The error is measured relative to the gradient's size, and the slope alone may be near 0 by chance. The
    # other two entries supply that size, and cancel along the direction (1, 1, 1).
    gradient = np.array([slope, size, -size])
    return compare_along(forward, {_ALL: np.zeros(3)}, _ALL, np.ones(3), gradient)


def _report(
    ledger: Ledger, step: int, model: Differentiated, name: str, right: str | None, found: Agreement
) -> None:
    evidence = {"got": found.claimed, "expected": found.measured, "error": found.error}
    if model.jumps or (found.claimed and not found.measured):
        cause = (
            f"the forward pass is flat between jumps{f' ({model.jumps})' if model.jumps else ''}, so "
            "its gradient stands in for one that does not exist; if that is meant, as in a "
            'straight-through estimator, accept it with report.expecting({"trainer.backward": "undecided"})'
        )
        return ledger.question(Incident(step, cause, name, evidence))
    if not model.slopes[name].any():
        cause = (
            "the output depends on this parameter, but it gets no gradient; detach(), .data, no_grad() or "
            "a conversion cuts the graph. If the parameter is meant to be frozen, set requires_grad = False"
        )
    else:
        place = f", and right for {right}" if right else ""
        cause = (
            f"the backward pass is not the derivative of the forward pass (off by {found.error:.2g}{place})"
        )
        cause += f"; {suspects}" if (suspects := model.suspects()) else ""
    return ledger.refute(Incident(step, cause, name, evidence), found.error / TOLERANCE)
