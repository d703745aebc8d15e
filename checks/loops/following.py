"""Predicting an optimizer's steps from its update rule, with a state that backproof keeps itself."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from backproof.checks.loops.uncertain import Grain, Uncertain
from backproof.impl.precision import EPSILONS
from backproof.impl.rules import NamedRule, State, StepSettings
from backproof.theory.formulas.arithmetic import Array

# The bound on the rounding error is doubled, since the optimizer may order its operations differently.
_MARGIN = 2
# Fused kernels and optax compute 1 − β and βᵗ in float32, which is most of their error in early steps.
_DECAY_RATES, _SINGLE = ("betas", "alpha", "rho"), Grain.of(EPSILONS["float32"])
# A user's rule is run in float64 and in the loop's dtype. This many times their difference is allowed.
_MEASURED_MARGIN = 16


@dataclass(frozen=True)
class Move:
    """One step of some tensors that share their settings and dtype. Their entries are laid end to end.

    `terms` counts the terms of a sparse gradient, each of which may be added to a weight, and rounded,
    separately.
    """

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    before: Array
    gradient: Array
    after: Array
    settings: StepSettings
    eps: float
    terms: int = 0

    @cached_property
    def places(self) -> dict[str, slice]:
        ends = np.cumsum(self.sizes).tolist()
        return {n: slice(end - size, end) for n, size, end in zip(self.names, self.sizes, ends, strict=True)}

    def only(self, names: Sequence[str]) -> "Move":
        places = [self.places[name] for name in names]
        arrays = (np.concatenate([a[p] for p in places]) for a in (self.before, self.gradient, self.after))
        before, gradient, after = arrays
        sizes = tuple(place.stop - place.start for place in places)
        return Move(tuple(names), sizes, before, gradient, after, self.settings, self.eps, self.terms)


class Prediction(NamedTuple):
    move: Move
    weights: Array
    allowance: Array

    @property
    def errors(self) -> Array:
        """Each weight's error divided by its `allowance` for rounding; 0 where that is not finite."""
        errors = np.abs(self.move.after - self.weights) / self.allowance
        if errors.max() < np.inf:
            return np.asarray(errors)
        return np.where(self.allowance < np.inf, np.where(np.isnan(errors), np.inf, errors), 0)


class Memory(NamedTuple):
    """A rule's state for some tensors, and where each one's entries stand in its arrays."""

    state: State
    places: Mapping[str, slice]

    @property
    def kind(self) -> Hashable:
        """The state's keys and scalar values. Tensors that agree in these can be predicted as one array."""
        return tuple((key, None if _is_array(x) else float(x)) for key, x in self.state.items())


_BLANK = Memory({}, {})
# Runs a user's rule on one tensor in the user's framework, in float64 or else in the tensor's own dtype.
RuleRunner = Callable[[Move, State, bool], tuple[Array, State]]


@dataclass(frozen=True)
class Follower:
    """One hypothesis about the optimizer: the `rule` that it follows, and its state for each tensor.

    `guessed` says that the optimizer's own state could not be read with certainty, so a mismatch is no proof
    of a fault.
    """

    rule: NamedRule
    memories: Mapping[str, Memory] = field(default_factory=dict)
    guessed: bool = False
    runner: RuleRunner | None = None

    def advanced(self, moves: Sequence[Move]) -> tuple["Follower", list[Prediction]]:
        memories, predictions = dict(self.memories), []
        for whole in moves:
            for move in self._cohorts(whole):
                prediction, state = self.predict(move, self.state_of(move))
                memories |= dict.fromkeys(move.names, Memory(state, move.places))
                predictions.append(prediction)
        return Follower(self.rule, memories, runner=self.runner), predictions

    def predict(self, move: Move, state: State) -> tuple[Prediction, State]:
        if self.runner:
            return _measured(self.runner, move, state)
        grain, options = Grain.of(move.eps), self.rule.options(move.settings.options)
        options |= {name: _single(options[name]) for name in _DECAY_RATES if name in self.rule.defaults}
        if "eps" in self.rule.defaults:
            options["eps"] = Uncertain(options["eps"], grain.tiny, grain)
        settings = StepSettings(move.settings.rate, options=options)
        errors = (
            move.terms * move.eps * np.abs(x).max() if move.terms else 0.0
            for x in (move.before, move.gradient)
        )
        given = map(Uncertain, (move.before, move.gradient), errors, (grain, grain))
        weights, state = self.rule.update(next(given), next(given), state, settings)
        return Prediction(move, weights.value, _MARGIN * weights.error), state

    def state_of(self, move: Move) -> State:
        memories = [self.memories.get(name, _BLANK) for name in move.names]
        first = memories[0]
        if self.runner or (all(m is first for m in memories) and tuple(first.places) == move.names):
            return first.state

        def joined(key: str) -> Uncertain:
            parts = [(m.state[key], m.places[name]) for name, m in zip(move.names, memories, strict=True)]
            values = [x.value[place] for x, place in parts]
            errors = [np.broadcast_to(x.error, x.value.shape)[place] for x, place in parts]
            return Uncertain(np.concatenate(values), np.concatenate(errors), Grain.of(move.eps))

        return {key: joined(key) if _is_array(x) else x for key, x in first.state.items()}

    def _cohorts(self, move: Move) -> list[Move]:
        """Split a move into groups of tensors whose states have the same keys and step count."""
        if self.runner:
            return [move.only([name]) for name in move.names]
        memories = [self.memories.get(name, _BLANK) for name in move.names]
        if all(memory is memories[0] for memory in memories):
            return [move]
        cohorts: dict[Hashable, list[str]] = {}
        for name, memory in zip(move.names, memories, strict=True):
            cohorts.setdefault(memory.kind, []).append(name)
        return [move.only(names) for names in cohorts.values()]


def remembered(name: str, state: Mapping[str, Any], eps: float) -> Memory:
    """The optimizer's own state for one tensor as a `Memory`, with one rounding of error in each array."""
    grain = Grain.of(eps)
    rounded = {key: Uncertain(x, eps * np.abs(x), grain) if np.ndim(x) else x for key, x in state.items()}
    return Memory(rounded, {name: slice(None)})


def _measured(runner: RuleRunner, move: Move, state: State) -> tuple[Prediction, State]:
    wide, wide_state = runner(move, state.get("wide", {}), True)
    own, own_state = runner(move, state.get("own", {}), False)
    noise = np.abs(own - wide) + move.eps * (np.abs(wide) + np.abs(wide - move.before).max(initial=0))
    allowance = _MEASURED_MARGIN * (noise + noise.mean()) + Grain.of(move.eps).tiny
    return Prediction(move, wide, allowance), {"wide": wide_state, "own": own_state}


def _single(rate: Any) -> Any:
    """A decay rate such as β, or a pair of them, with the error of being rounded to float32."""
    if isinstance(rate, tuple | list):
        return tuple(map(_single, rate))
    return Uncertain(rate, rate * _SINGLE.eps / 2, _SINGLE)


def _is_array(number: Any) -> bool:
    return isinstance(number, Uncertain) and isinstance(number.value, np.ndarray)
