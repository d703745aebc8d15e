"""The sides of an inequality on single cycles, recomputed from their stored starts in floats or in Arb."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np

from backproof.checks.run.inequalities import Inequality
from backproof.impl.case import Case
from backproof.impl.conjecture.balls import Unresolved
from backproof.impl.conjecture.floats import Floats, computing_in
from backproof.impl.conjecture.values import held
from backproof.impl.cycle import Cycle
from backproof.impl.rules import State, sgd
from backproof.impl.training import Compiled, OnArrays, own_trainer, plans
from backproof.impl.trajectory import Trajectory
from backproof.theory.formulas.arithmetic import FLOAT64, Array, arb_numbers
from backproof.theory.formulas.intervals import EPSILON
from backproof.theory.lemmas.sides import Sides

# The rounding error assumed in floats, relative and absolute. It only chooses which cycles Arb recomputes.
_RELATIVE_NOISE, _NOISE = 1e-11, 1e-13
# Cycles of up to this many numbers are kept, for the next inequality.
_KEPT_NUMBERS = 20_000


class Start(NamedTuple):
    """All that cycle `m` starts from."""

    m: int
    weights: Array
    state: State
    rate: float
    order: Array


class Reading(NamedTuple):
    """One cycle, by the entry that is nearest to failing. `gap` is left − right, or its size for an equality.

    `error` is that of the gap. `tightness` is above 0 for a violation. Of the entries with a remainder,
    `constant` is the largest gap ÷ remainder, and at least 0. It is None if no entry has one.
    """

    left: float
    right: float
    gap: float
    error: float
    remainder: float
    relation: str
    entry: int | None
    tightness: float
    slack: float
    constant: float | None
    broken: bool
    resolved: bool
    digits: int = 0


UNRESOLVED = Reading(nan, nan, nan, nan, nan, "≤", None, -inf, nan, None, broken=False, resolved=False)


class Reader:
    """Computes cycles of one case, and reads inequalities on them.

    `passes` counts the batches that they took through the network, and `inexact` says whether a user's
    rounded float has come into it.
    """

    def __init__(self, case: Case) -> None:
        self.case, self.passes, self.inexact = case, 0, False
        self._compiled = Compiled(case) if case.is_papers else None
        self._kept: dict[tuple[int, float, int, int], Cycle] = {}

    def starts(self, cycles: Iterable[int], ball: float) -> Iterator[Start]:
        """The `Start` of each of these cycles, for as long as ‖w‖ stays within `ball`."""
        trainer, weights, done = self._compiled or own_trainer(self.case), self.case.start, 0
        for m in sorted(cycles):
            for plan in plans(self.case, done, m - done):
                weights = trainer.train(weights, *plan)
            rate, done = float(self.case.rates_from(m, 1)[0]), m
            if not (np.linalg.norm(weights) <= ball and 0 <= rate < inf):
                return
            yield Start(m, weights, trainer.state, rate, self.case.orders_from(m, 1)[0])

    def read(
        self, inequality: Inequality, start: Start, *, digits: int = 0, shrink: float = 1, salt: int = 0
    ) -> Reading | None:
        """None if a premise is missed. It is in Arb at `digits`, or without them in floats.

        The rate is multiplied by `shrink`. With a `salt`, the stored floats and the user's are nudged.
        """
        assert inequality.sides
        arithmetic = arb_numbers(digits) if digits else nullcontext(FLOAT64)
        with arithmetic as numbers, computing_in(numbers, salt) as floats, np.errstate(all="ignore"):
            try:
                if not (cycle := self._kept.get(key := (start.m, shrink, digits, salt))):
                    cycle = self._cycle(start, shrink, floats)
                    if cycle.path.size < _KEPT_NUMBERS and len(self._kept) < 100:
                        self._kept[key] = cycle
                if not (floats.precise or np.isfinite(cycle.end).all()):
                    return UNRESOLVED
                before, stated = cycle.passes, inequality.sides(cycle)
            except Unresolved:
                return UNRESOLVED
            self.passes += cycle.passes - before
            self.inexact |= floats.inexact
            return _reading([stated] if isinstance(stated, Sides) else stated, floats)

    def _cycle(self, start: Start, shrink: float, floats: Floats) -> Cycle:
        case, numbers, (m, weights, state, rate, order) = self.case, floats.numbers, start
        if state and shrink != 1:
            # The rule's state may hold earlier steps, which must shrink too. So the whole run is repeated at
            # smaller rates.
            trainer, weights = OnArrays(case, None, numbers), numbers.array(floats.nudged(case.start))
            for rates, orders in plans(case, 0, m):
                weights = trainer.train(weights, numbers.array(floats.nudged(rates * shrink)), orders)
            state = trainer.state
        else:
            weights = numbers.array(floats.nudged(weights))
            if case.rule is sgd:
                state = {name: numbers.array(floats.nudged(value)) for name, value in state.items()}
            elif floats.precise:
                state = held(state)
        rates = floats.nudged([rate * shrink])
        own = self._compiled if self._compiled and not floats.precise else OnArrays(case, state, numbers, m)
        path = np.vstack([weights, own.path(weights, numbers.array(rates), order[None])])
        steps = Trajectory(
            path, rates.repeat(case.steps), EPSILON, case.inertia, None, state.get("momentum_buffer")
        )
        return Cycle(case, m, order, steps, numbers, state)


class _Entries(NamedTuple):
    """All that was compared, as floats. An entry is `over` if its gap is clear of 0 on the wrong side."""

    left: Array
    right: Array
    gap: Array
    error: Array
    remainder: Array
    constant: Array
    plain: Array  # whether it has no remainder
    over: Array
    resolved: Array


def _entries(left: Array, right: Array, remainder: Array, relations: Array, *, precise: bool) -> _Entries:
    gap, plain = np.where(relations == "=", abs(left - right), left - right), remainder == 0
    size, strict = np.maximum(abs(left.astype(float)), abs(right.astype(float))), relations == "<"
    if precise:
        error, over = _radii(gap), np.where(strict, gap >= 0, gap > 0)
        # A tie must be close, and under a strict inequality settles nothing.
        tie = np.where(plain, ~strict & (error <= 1e-20 * np.maximum(size, 1e-10)), error * 10**6 < remainder)
        resolved = tie | (gap < 0) | (over & (plain | (remainder > 0)))
    else:
        error = _RELATIVE_NOISE * size + _NOISE
        over, resolved = gap > error, ~(strict & (abs(gap) <= error))
    constant = np.where(over & ~plain, gap / (remainder + plain.astype(float)), 0.0)
    left, right, gap, error, remainder, constant = (
        values.astype(float) for values in (left, right, gap, error, remainder, constant)
    )
    resolved &= np.isfinite(gap) & np.isfinite(remainder)
    return _Entries(left, right, gap, error, remainder, constant, plain, over, resolved)


def _reading(stated: list[Sides], floats: Floats) -> Reading | None:
    zero, columns, relations = floats.numbers.array(0.0), [], []
    for part in stated:
        sides = np.broadcast_arrays(part.left, part.right, zero if part.remainder is None else part.remainder)
        columns.append(np.reshape(sides, (3, -1)))
        relations += [part.relation] * sides[0].size
    if not relations:
        return None
    lefts, rights, remainders = np.concatenate(columns, axis=1)
    left, right, gap, error, remainder, constant, plain, over, resolved = _entries(
        lefts, rights, remainders, np.array(relations), precise=floats.precise
    )
    broken, size, same_sign = over & plain & resolved, np.maximum(abs(left), abs(right)), left * right > 0
    # Where the sides differ in sign their ratio says nothing, and only the gap can be steered by.
    tightness = np.where(abs(gap) > error, gap / size + np.where(same_sign, 0, np.arcsinh(gap)), 0.0)
    # An entry such as 0 ≤ 0, which the first step often gives, is no measure of the others.
    tightness = np.where(plain & resolved & (broken | (size > 0)), tightness, -inf)
    slacks = np.where(same_sign & (size > 100 * error), np.where(left > 0, right / left, left / right), inf)
    at = int(np.lexsort((gap, tightness, constant, ~plain, broken))[-1])
    return Reading(
        float(left[at]),
        float(right[at]),
        float(gap[at]),
        float(error[at]),
        float(remainder[at]),
        relations[at],
        at if len(relations) > 1 else None,
        float(tightness.max()),
        float(np.where(np.equal(relations, "="), 1.0, slacks)[plain].min(initial=inf)),
        None if plain.all() else float(constant.max()),
        bool(broken.any()),
        bool(resolved.all() or broken.any()),
        floats.numbers.digits,
    )


_radii: Any = np.frompyfunc(lambda ball: ball.rad(), 1, 1)
