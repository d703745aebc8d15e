"""The parts of an objective as users name them: the layers, the loss and the penalty."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from backproof.readers.arguments import real, whole
from backproof.readers.parameters import read_activation
from backproof.theory.errors import InputError, suggestion
from backproof.theory.formulas.formula import Formula, Parameters
from backproof.theory.objective import CROSS_ENTROPY, HALF_SQUARE, IDENTITY, SQUARED, Loss, Objective

MAX_LAYERS, MAX_HIDDEN, MAX_MOMENTUM = 32, 4096, 0.9999
_STOCK = {
    **dict.fromkeys(("squared", "squarederror", "mse", "l2"), SQUARED),
    **dict.fromkeys(("crossentropy", "softmax", "ce", "logloss"), CROSS_ENTROPY),
}
# `delta` is 1 unless it is given as a parameter.
_FORMULAS = {
    "huber": "where(abs(t) <= delta, t**2/2, delta*(abs(t) - delta/2))",
    "pseudohuber": "delta**2*(sqrt(1 + (t/delta)**2) - 1)",
    "logcosh": "log(cosh(t))",
    **dict.fromkeys(("absolute", "mae", "l1"), "abs(t)"),
}


def read_hidden(given: Any) -> tuple[int, ...]:
    """The widths of the hidden layers, from 8, (64, 32) or "64,32"."""
    if isinstance(given, str):
        given = [
            int(word) if word.isdecimal() else word
            for word in re.split(r"\s*,\s*|\s+", given.strip("[](), "))
        ]
    widths = list(given) if isinstance(given, Sequence) or np.ndim(given) else [given]
    if not 1 <= len(widths) <= MAX_LAYERS:
        raise InputError(
            f"hidden has {len(widths):,} layers. Give from 1 to {MAX_LAYERS} widths, as in 64,32."
        )
    return tuple(whole("A hidden layer's width", width, 1, MAX_HIDDEN) for width in widths)


def read_loss(given: str | Formula, parameters: Parameters | None = None) -> Loss:
    """The loss, from its name or from a formula in the residual."""
    word = re.sub(r"[\s_-]", "", str(given).lower())
    if word in _STOCK:
        return _STOCK[word]
    if word.isalpha() and len(word) > 1 and word not in _FORMULAS:
        try:
            Formula.activation(given, parameters)
        except InputError:
            advice = suggestion(str(given), ("squared", "cross-entropy", "huber", "pseudo-huber", "log-cosh"))
            raise InputError(
                f"There is no loss {given!r}. {advice} Or give a formula in the residual t."
            ) from None
    defaults: dict[str, Any] = {"delta": 1} if word in _FORMULAS else {}
    formula = read_activation(_FORMULAS.get(word, given), defaults | dict(parameters or {}))
    return SQUARED if formula == HALF_SQUARE else Loss(str(formula), formula)


def check_targets(objective: Objective) -> None:
    if objective.loss != CROSS_ENTROPY:
        return
    if objective.f != IDENTITY:
        raise InputError(f"Cross-entropy applies its own softmax, so f cannot be {objective.f}. Leave f out.")
    if not (np.isin(objective.targets, (0, 1)).all() and (objective.targets.sum(axis=1) == 1).all()):
        raise InputError("Under cross-entropy, each row of the targets must be one-hot: a single 1 among 0s.")


def read_penalty(given: Any, parameters: Parameters | None = None) -> tuple[float, Formula]:
    """λ and the shape that it multiplies. A number is the λ of ½ λ‖w‖², and a formula in w has λ = 1."""
    if isinstance(given, str | Formula):
        formula = Formula.activation(given, parameters)
        if not formula.expr.constant:
            return 1.0, formula
        given = float(formula(0.0))
    return real("penalty", given, 0, 1e6), HALF_SQUARE


def read_momentum(momentum: Any, nesterov: Any) -> tuple[float, bool]:
    if not (momentum := real("momentum", momentum, 0, MAX_MOMENTUM)) and nesterov:
        raise InputError("Nesterov's method needs a momentum. Give one, as in --momentum 0.9.")
    return momentum, bool(nesterov)
