"""`trainer.update`: the new weights against the rule's formula, at every step."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from backproof.checks.exhibits import Table
from backproof.checks.loops.following import Follower, Move, Prediction, remembered
from backproof.checks.loops.ledger import Incident, Ledger
from backproof.checks.loops.movement import Movement
from backproof.checks.loops.wrong_rules import STATE_LOST, explained
from backproof.impl.precision import dtype_name, smallest_normal
from backproof.impl.rules import Rule
from backproof.theory.formulas.arithmetic import Array

_ENTRIES, _RUN, _SAVES, _LISTED_WEIGHTS = 256, 8, 16, 8
WAITING_STEPS, _WAITING_ENTRIES = 32, 1 << 17
# A step is "resolved", large enough to check, if it moves a weight by this many times its rounding allowance.
_RESOLVED = 4
_NEEDED = ("betas", "eps", "alpha", "rho")
# For each tensor, its machine epsilon, and what an optimizer holds for it: arrays of entries, and numbers.
OwnState = Mapping[str, tuple[float, Mapping[str, Any]]]


def entries_to_follow(size: int, *, whole: bool) -> Array:
    """The indices to check in a tensor. Rules act on each entry alone, so a sample serves for a large one."""
    if whole or size <= _ENTRIES:
        return np.arange(size)
    # Short runs of neighbouring entries, which are cheap to read, spread evenly over the tensor.
    starts = np.linspace(0, size - _RUN, _ENTRIES // _RUN).astype(int)
    return np.asarray(starts[:, None] + np.arange(_RUN)).ravel()


class UpdateCheck:
    """Checks one optimizer's steps against `followers`, the hypotheses about its rule and state.

    Each step discards the followers that mispredict it. When none is left, the claim is refuted if the rule
    is `known`, from the optimizer's class or from the user, and is otherwise undecided.
    """

    def __init__(self, ledger: Ledger, title: str, followers: Iterable[Follower], *, known: bool) -> None:
        self.ledger, self.title, self.followers, self.known = ledger, title, list(followers), known
        self.resolved, self.movement = 0, Movement()
        self.rule = self.followers[0].rule if known else None
        self._waiting: list[tuple[int, Sequence[Move]]] = []
        self._saved: deque[list[Follower]] = deque(maxlen=_SAVES)

    def follows(self, rule: Rule) -> bool:
        """Whether the optimizer follows `rule`. Until its rule is identified, whether it still may."""
        return self.rule.update is rule if self.rule else any(f.rule.update is rule for f in self.followers)

    def add(self, step: int, moves: Sequence[Move]) -> None:
        """Queue a step. Checking several together is faster, as training evicts this code from CPU caches."""
        self._waiting.append((step, moves))
        if (
            len(self._waiting) * sum(len(move.before) for move in moves) > _WAITING_ENTRIES
            or len(self._waiting) > WAITING_STEPS
        ):
            self.catch_up()

    def catch_up(self) -> None:
        waiting, self._waiting = self._waiting, []
        for step, moves in waiting:
            self.movement.add(self._step(step, moves))

    def save(self) -> None:
        """Remember the present followers, since the loop is saving a state that it may load later."""
        self.catch_up()
        self._saved.append(self.followers)

    def restore(self, own: OwnState | None) -> None:
        """The loop has loaded a state, so any state that it saved earlier becomes a hypothesis again.

        `own` is the optimizer's present state, which is accepted too. Give it for a checkpoint from
        elsewhere.
        """
        self.catch_up()
        adopted = []
        if own is not None:
            for follower in {id(f.rule): f for f in self.followers}.values():
                adopted += _adopting(follower, own)
        if self.followers:
            options = [*self.followers, *(f for saved in reversed(self._saved) for f in saved), *adopted]
            self.followers = list({id(follower): follower for follower in options}.values())

    def retire(self) -> None:
        """Stop checking, because another optimizer has taken over the parameters."""
        self.catch_up()
        self.followers = []
        self._saved.clear()

    def start_from(self, own: OwnState) -> None:
        self.followers = [adopted for follower in self.followers for adopted in _adopting(follower, own)]

    @np.errstate(all="ignore")
    def _step(self, step: int, moves: Sequence[Move]) -> list[Prediction]:
        """Check one step. Return the predictions of the first follower that fits, or [] if none does."""
        if not self.followers or not moves:
            return []
        for move in moves:
            # Past this size a gradient's square overflows, and the formula says nothing of what follows.
            if not (size := np.abs(move.gradient)).max() < smallest_normal(move.eps) ** -0.5:
                self._give_up(
                    _overflow(step, move, _owner(move, int(np.nan_to_num(size, nan=np.inf).argmax())))
                )
                return []
        tried = [follower.advanced(moves) for follower in self.followers]
        errors = [max(prediction.errors.max() for prediction in found) for _, found in tried]
        if not (kept := [account for account, error in zip(tried, errors, strict=True) if error <= 1]):
            self._fail(step, [found for _, found in tried], errors)
            return []
        self.followers, predictions = [follower for follower, _ in kept], kept[0][1]
        self.rule = self.followers[0].rule
        self.resolved += any(
            (np.abs(p.weights - p.move.before) > _RESOLVED * p.allowance).any() for p in predictions
        )
        self.ledger.holds(step, min(errors))
        return predictions

    def _give_up(self, incident: Incident) -> None:
        self.ledger.question(incident)
        self.followers = []

    def _fail(self, step: int, tried: list[list[Prediction]], errors: list[float]) -> None:
        best = 0 if self.known else int(np.argmin(errors))
        follower, wrong = self.followers[best], max(tried[best], key=lambda p: p.errors.max())
        worst = int(wrong.errors.argmax())
        name, title = _owner(wrong.move, worst), follower.rule.title
        if not np.abs(wrong.weights[worst]) < 1 / smallest_normal(wrong.move.eps):
            return self._give_up(_overflow(step, wrong.move, name))
        cause = explained(follower, wrong, name)
        missing = [
            key for key in _NEEDED if key in follower.rule.defaults.keys() - wrong.move.settings.options
        ]
        self.rule = self.rule if self.known else None
        if any(each.guessed for each in self.followers):
            why = f"{self.title} has a state that backproof cannot read; start watching before its first step"
        elif not (self.known or (cause == STATE_LOST and self.resolved > 1)):
            near = f" (it would be {title}, but {cause})" if cause else ""
            why = f"{self.title} follows no known rule{near}; give rule= a name, or a function for the update"
        elif missing and not cause:
            why = f"the step is not {title}'s with the usual {missing[0]}; put {missing[0]} in param_groups"
        else:
            text = f"the update is not {title}'s: {cause or _distance(wrong, name)}"
            self.ledger.refute(_incident(step, text, wrong, name), errors[best])
            self.followers = []
            return None
        return self._give_up(Incident(step, why, name))


def _adopting(follower: Follower, own: OwnState) -> list[Follower]:
    """Followers that start from the optimizer's own state.

    If its arrays have unfamiliar names, each way of assigning them to the rule's slots gives one follower.
    """
    rule, states = follower.rule, {name: state for name, (_, state) in own.items() if state}
    if follower.runner or not states:
        return [Follower(rule, guessed=bool(states), runner=follower.runner)]
    keys = list(dict.fromkeys(key for state in states.values() for key, x in state.items() if np.ndim(x)))
    stock = bool(keys) and set(keys) <= set(rule.slots) and rule.slots[0] in keys
    roles = [{key: key for key in keys}]
    if not stock:
        orders = permutations(keys[:4], min(len(keys), len(rule.slots), 4))
        roles = [dict(zip(rule.slots, order, strict=False)) for order in orders if order]

    def memory(name: str, role: Mapping[str, str]) -> Any:
        state = states[name]
        arrays = {slot: state[key] for slot, key in role.items() if key in state}
        numbers = {key: x for key, x in state.items() if not np.ndim(x)}
        counts = [x for x in (numbers.get("step"), *numbers.values()) if x is not None and x == int(x)]
        numbers |= {"step": int(counts[0])} if counts else {}
        return remembered(name, arrays and arrays | numbers, own[name][0])

    found = [Follower(rule, {name: memory(name, role) for name in states}, not stock) for role in roles]
    return found or [Follower(rule, guessed=bool(keys))]


def _owner(move: Move, index: int) -> str:
    return next(name for name, place in move.places.items() if index < place.stop)


def _overflow(step: int, move: Move, name: str) -> Incident:
    why = f"this parameter or its gradient is not finite, or too large for {dtype_name(move.eps)}"
    return Incident(
        step, f"{why}, so later steps cannot be checked; lower the rate or clip the gradient", name
    )


def _distance(wrong: Prediction, name: str) -> str:
    place = wrong.move.places[name]
    miss, size = (
        np.linalg.norm(w[place] - wrong.weights[place]) for w in (wrong.move.after, wrong.move.before)
    )
    return f"it is off by {100 * miss / size:.3g}% of the step" if size else "the weights should not move"


def _incident(step: int, text: str, wrong: Prediction, name: str) -> Incident:
    place = wrong.move.places[name]
    worst = np.argsort(-wrong.errors[place])[:_LISTED_WEIGHTS]
    before, gradient, got, expected = (
        values[place][worst]
        for values in (wrong.move.before, wrong.move.gradient, wrong.move.after, wrong.weights)
    )
    rows = [[f"{x:.9g}" for x in row] for row in zip(before, gradient, got, expected, strict=True)]
    caption = f"The entries of {name} that end furthest from where the rule takes them."
    table = Table(f"Step {step:,}", caption, ["before", "gradient", "got", "expected"], rows)
    evidence = {"got": got, "expected": expected, "rate": wrong.move.settings.rate}
    return Incident(step, text, name, evidence, (table,))
