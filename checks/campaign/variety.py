"""The ways in which a generated case may go beyond the papers': those that a trainer `supports`."""

from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from backproof.impl.case import Case
from backproof.theory.errors import InputError, suggestion
from backproof.theory.formulas.formula import Formula
from backproof.theory.objective import CROSS_ENTROPY, IDENTITY, Loss, flattened

FEATURES = ("depth", "outputs", "cross-entropy", "batches", "momentum")
MAX_LAYERS, MAX_OUTPUTS, _WIDEST = 5, 4, 16

# The first of each list is the simplest, towards which a failure shrinks.
_LAYERS = st.sampled_from([1, 2, 2, 2, 3, 3, 4, MAX_LAYERS])
_WIDTHS, _OUTPUTS = st.integers(1, 6), st.integers(1, MAX_OUTPUTS)
_SIZES = st.sampled_from([1, 2, 3, 4, 2, 3, 5, 7, 16])
_MOMENTA = st.sampled_from([0.0, 0.5, 0.9, 0.9, 0.3, 0.97])
# A user's trainer takes longer over a deep network, so fewer of these runs are long.
_MOST_CYCLES = st.sampled_from([20, 20, 20, 100])
_LOSSES = st.sampled_from(
    [*[""] * 4, "log(cosh(t))", "where(abs(t) < 0.25, t**2/2, abs(t)/4 - 1/32)", "t**4/4"]
)
_PENALTY_SHAPES = st.sampled_from(["", "sqrt(w**2 + 0.01)", "(w**2 + 0.04)**0.25", "w**2/(1 + w**2)"])


def read_supports(given: Any) -> frozenset[str] | None:
    """From `train.supports`. None stands for the papers' cases, with u and V."""
    if given is None:
        return None
    if not isinstance(given, set | frozenset | list | tuple | str):
        raise InputError(f"supports is {given!r}. Give a set of some of {', '.join(map(repr, FEATURES))}.")
    names = {
        str(name).strip().lower().replace("_", "-") for name in ([given] if isinstance(given, str) else given)
    }
    if unknown := sorted(names - set(FEATURES)):
        raise InputError(f"supports has {unknown[0]!r}, which is unknown. {suggestion(unknown[0], FEATURES)}")
    return frozenset(names)


def varied(
    draw: st.DrawFn, case: Case, supports: frozenset[str], *, formulas: bool
) -> tuple[Case, dict[str, str]]:
    """A case of the papers' with biases, changed in the supported ways; and labels that say how.

    With `formulas`, the loss and the penalty vary too.
    """
    objective, batching, momentum, nesterov = case.objective, case.batching, 0.0, False
    hidden, outputs = objective.hidden, draw(_OUTPUTS) if "outputs" in supports else 1
    if "depth" in supports:
        # Half have layers of one width, where a transposed matrix still has the right shape.
        same, first = draw(st.booleans()), min(hidden[0], 6)
        hidden = (first, *(first if same else draw(_WIDTHS) for _ in range(draw(_LAYERS) - 1)))
    if "batches" in supports and batching.size:
        batching = replace(batching, size=min(draw(_SIZES), objective.samples))
    if "momentum" in supports and (momentum := draw(_MOMENTA)):
        nesterov = draw(st.booleans())
    random = np.random.default_rng([batching.seed, 2])
    numbers = random.uniform(-1, 1, (_WIDEST, MAX_OUTPUTS)).round(3)[: objective.samples]
    # Duplicate samples keep equal targets.
    numbers = numbers[[int((objective.inputs == row).all(axis=1).argmax()) for row in objective.inputs]]
    objective = replace(objective, hidden=hidden, targets=numbers[:, :outputs].copy())
    if "cross-entropy" in supports and draw(st.sampled_from([False, True, True])):
        classes = draw(st.integers(2, MAX_OUTPUTS))
        one_hot = np.eye(classes)[numbers[:, :classes].argmax(axis=1)]
        objective = replace(objective, targets=one_hot, f=IDENTITY, loss=CROSS_ENTROPY)
    elif formulas and (loss := draw(_LOSSES)):
        objective = replace(objective, loss=Loss(str(formula := Formula.activation(loss)), formula))
    if formulas and objective.penalty and (shape := draw(_PENALTY_SHAPES)):
        objective = replace(objective, penalty_shape=Formula.activation(shape))

    # Cut from arrays of the largest size, so that a case that shrinks keeps the numbers that it had.
    weights = random.normal(size=(MAX_LAYERS + 1, _WIDEST, _WIDEST))
    shapes = [block.shape for block in objective.blocks(np.empty(objective.size))]
    blocks = [
        (w[:rows, :columns] / columns**0.5).round(3)
        for w, (rows, columns) in zip(weights, shapes, strict=False)
    ]
    labels = {
        "hidden layers": str(len(hidden)),
        "outputs": str(objective.widths[-1]),
        "loss": objective.loss.name,
        "batches": "one sample"
        if batching.size == 1
        else "with a short one"
        if objective.samples % (batching.size or 1)
        else "full",
        "momentum": "Nesterov" if nesterov else "plain" if momentum else "none",
    }
    cycles = min(case.cycles, draw(_MOST_CYCLES))
    return Case(
        objective, flattened(blocks), cycles, None, batching, None, momentum, nesterov, layered=True
    ), labels
