"""Why an optimizer's step is not its rule's: the known faults, each tried on the step that differs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from backproof.checks.loops.following import Follower, Move, Prediction
from backproof.impl.rules import RULES, State

STATE_LOST = "the optimizer has lost its state (moments and step count); restore its state_dict() whole"
_MOST_COUNT = 64


def explained(follower: Follower, wrong: Prediction, name: str) -> str | None:
    """The first known fault that gives the step that was taken by the tensor `name`."""
    move = wrong.move.only([name])
    if np.array_equal(move.before, move.after):
        return "this parameter has a gradient, but the optimizer leaves it unchanged"
    if follower.runner:
        state = follower.state_of(move)
        return STATE_LOST if state and _fits(follower.predict(move, {})[0]) else None
    for cause, prediction in _accounts(follower, move):
        if _fits(prediction):
            return cause
    return None


def _fits(prediction: Prediction) -> bool:
    return bool(np.isfinite(prediction.allowance).any() and prediction.errors.max() <= 1)


def _accounts(follower: Follower, move: Move) -> Iterator[tuple[str, Prediction]]:
    """Each known fault's description, with the step that an optimizer with that fault would take."""
    rule, state = follower.rule, follower.state_of(move)

    def under(changes: Mapping[str, Any], state: State = state, move: Move = move) -> Prediction:
        return Follower(replace(rule, fixed={**rule.fixed, **changes})).predict(move, state)[0]

    if state:
        yield STATE_LOST, under({}, {})
    for cause, changes in _changed_options(rule.options(move.settings.options), move.settings.rate):
        yield cause, under(changes)
    right, after = follower.predict(move, state)
    again = under({}, after, replace(move, before=right.weights))
    yield "this parameter is stepped twice; is it listed twice in the optimizer?", _widened(again, right)
    yield from _rearranged(right, under({"weight_decay": 0}), under({"nesterov": False}), rule.options({}))
    if "step" in after:
        for count in range(_MOST_COUNT + after["step"] if after["step"] < _MOST_COUNT else 1):
            cause = f"the bias correction counts this as step {count + 1}, and it is step {after['step']}"
            if state or rule.update is not RULES["adamax"].update:
                yield f"{cause} of this parameter", under({}, {**state, "step": count})
    for other in RULES.values():
        if not state and other.title != rule.title:
            yield f"the step is {other.title}'s", Follower(other).predict(move, {})[0]
    change = right.weights - move.before
    factor = np.nansum((move.after - move.before) * change) / np.nansum(change**2)
    scaled = Prediction(move, move.before + factor * change, right.allowance * max(abs(factor), 1))
    yield "the step goes up the gradient" if factor < 0 else f"the step is {factor:.4g} times as long", scaled


def _widened(prediction: Prediction, other: Prediction) -> Prediction:
    return prediction._replace(allowance=prediction.allowance + other.allowance)


def _changed_options(options: Mapping[str, Any], rate: float) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if decay := options.get("weight_decay"):
        decoupled = options.get("decoupled_weight_decay")
        coupling = (
            "weight decay is added to the gradient, and should shrink the weights directly (decoupled)"
            if decoupled
            else "weight decay shrinks the weights directly (decoupled), and should be added to the gradient"
        )
        yield "weight decay is not applied", {"weight_decay": 0}
        yield coupling, {"decoupled_weight_decay": not decoupled}
        yield "weight decay is applied twice", {"weight_decay": 2 * decay}
        yield "weight decay has the wrong sign", {"weight_decay": -decay}
        yield "weight decay is not multiplied by the rate", {"weight_decay": decay / (rate or 1)}
    if "eps" in options:
        yield "eps is added before the second moment's bias correction", {"eps_at": "uncorrected"}
        yield "eps is added after the second moment's bias correction", {"eps_at": None}
        yield "eps is added inside the square root", {"eps_at": "root"}
    if "betas" in options:
        yield "the bias correction is missing", {"bias_correction": False}
        yield "the two betas are swapped", {"betas": options["betas"][::-1]}
        yield "the moment is updated with beta2 before it is used", {"betas": options["betas"][1:] * 2}
    if momentum := options.get("momentum"):
        yield "momentum is not applied", {"momentum": 0}
        yield "the gradient is damped by 1 − momentum", {"dampening": momentum}
        yield "dampening is not applied", {"dampening": 0}
    switches = {
        "nesterov": "Nesterov's look-ahead",
        "amsgrad": "AMSGrad's running maximum",
        "centered": "centering",
        "maximize": "maximize",
    }
    for option, words in switches.items():
        on = options.get(option)
        yield f"{words} is {'not applied' if on else 'applied, though it is off'}", {option: not on}
    yield "AMSGrad's maximum is taken after the bias correction", {"largest_corrected": True}


def _rearranged(
    right: Prediction, undecayed: Prediction, plain: Prediction, fixed: Mapping[str, Any]
) -> Iterator[tuple[str, Prediction]]:
    """Faults in the order or the sign of the rule's terms, which no change of its settings imitates."""
    move, settings = right.move, right.move.settings
    if fixed.get("decoupled_weight_decay"):
        late = undecayed.weights * (1 - settings.rate * settings.get("weight_decay"))
        yield "weight decay shrinks the new weights, and not the old ones", right._replace(weights=late)
    if settings.get("nesterov"):
        descent = settings.rate * (move.gradient + settings.get("weight_decay") * move.before)
        flipped = move.before - descent - settings.get("momentum") * (plain.weights - move.before)
        yield (
            "Nesterov's look-ahead term has the wrong sign",
            _widened(right._replace(weights=flipped), plain),
        )
