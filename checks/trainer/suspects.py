"""Wrong steps, set against the steps that each known fault would have taken in their place."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from backproof.checks.trainer.comparison import Convention
from backproof.checks.trainer.matching import Matching
from backproof.impl.rounding import misfit
from backproof.impl.wrong_gradients import (
    COMMON_VARIANTS,
    LAYERED_VARIANTS,
    MISREAD_SCHEDULES,
    PAPERS_VARIANTS,
    RELATIVES,
    SHUFFLED_APART,
    Context,
    Step,
    Variant,
    component,
)
from backproof.theory.formulas.arithmetic import FLOAT64, Array

STEP, ORDER, RATE = "trainer.step", "trainer.order", "trainer.rate"
VARYING_RATE = "the rate changes within a cycle, as when the scheduler is stepped per sample"
# The gradients that are tried hold at most about this many numbers.
_NUMBERS = 2**18
# The share of the steps that an explanation must cover.
_MOST = 0.75


class Diagnosis(NamedTuple):
    """`claim` is the one that the fault breaks, and `convention` the one under which it was recognised."""

    claim: str
    text: str
    convention: Convention


class Errors(NamedTuple):
    """How far the steps are from predicted ones, with a row for each step and a column for each sample.

    `largest` is the largest entry of the difference, and `misfit` the difference divided by its allowance.
    """

    largest: Array
    misfit: Array


class Suspects:
    """A few wrong steps, each paired with the samples that it may have used, under one convention."""

    def __init__(self, matching: Matching, steps: Array, convention: Convention) -> None:
        self.matching, self.trace, self.convention = matching, matching.trace, convention
        self.comparison, self.count = matching.comparison, len(steps)
        candidates = self._candidates(steps)
        self.steps, self.samples = np.repeat(steps, candidates.shape[1]), candidates.ravel()
        self.pairs = self.comparison.pairs(self.steps, self.samples)
        self.move, self.rate = self.pairs.moves.move, self.pairs.moves.rate
        self.right = self.pairs.expected(convention)
        # A wrong step has rounding errors in proportion to its own length.
        self.allowance = self.pairs.allowance(convention) + 8 * self.trace.eps * np.abs(self.move)
        self.discrepancy = self.errors(self.right)

    def errors(self, moves: Array) -> Errors:
        difference = self.move - moves
        largest = np.nan_to_num(np.abs(difference).max(axis=1), nan=np.inf)
        return Errors(
            largest.reshape(self.count, -1), misfit(difference, self.allowance).reshape(self.count, -1)
        )

    def score(self, errors: Errors, tolerated: Array | float = 0.0) -> float:
        """At most 1 if the error of most steps is within rounding, or within `tolerated`."""
        left = errors.largest / tolerated
        return float(np.sort(np.fmin(errors.misfit, left).min(axis=1))[int(_MOST * self.count)])

    def best(self, errors: Errors) -> Array:
        """The best pair of each step."""
        return np.asarray(np.arange(self.count) * errors.largest.shape[1] + errors.largest.argmin(axis=1))

    def wrong_entries(self) -> Array:
        """Which weights are wrong in any step, even with the sample that suits it best."""
        wrong = np.abs(self.move - self.right) > self.pairs.allowance(self.convention)
        return np.asarray(wrong[self.best(self.discrepancy)].any(axis=0))

    def known_steps(self) -> Iterator[tuple[Diagnosis, Array]]:
        """Each known fault, with the moves that it would make."""
        step, papers = self._step(), self.comparison.online and not self.trace.layered
        known = (PAPERS_VARIANTS if papers else {}) | COMMON_VARIANTS | ({} if papers else LAYERED_VARIANTS)
        variants = [*known.values(), *RELATIVES]
        # The first fault that fits is the one named, so order matters. A mishandled short batch is a multiple
        # of the right step, so it is tried before a wrong rate. Faults with a fitted amount, such as a
        # momentum, can imitate a wrong rate, so they are tried after it.
        early = [] if self.comparison.online else [each for each in variants if not each.estimate]
        for claim, faults in (
            (STEP, self._wrong_directions(step, early)),
            (RATE, self._wrong_rates()),
            (STEP, self._wrong_directions(step, [each for each in variants if each not in early])),
            (STEP, self._wrong_targets(step)),
        ):
            yield from ((Diagnosis(claim, text, self.convention), moves) for text, moves in faults)

    def _wrong_rates(self) -> Iterator[tuple[str, Array]]:
        trace = self.trace
        for text, index in MISREAD_SCHEDULES.values():
            cycles = index(self.steps[:, None], trace.cycle)
            listed = trace.rates[:: trace.cycle].take(cycles, mode="clip")
            yield text, self.right / self.rate * (trace.schedule(cycles) if trace.schedule else listed)
        factors = component(self.move, self.right)
        if (factor := self._typical(factors, factors * self.right)) > 0:
            yield f"the rate is {factor:.7g} times what it should be", factor * self.right

    def _wrong_directions(self, step: Step, variants: list[Variant]) -> Iterator[tuple[str, Array]]:
        for variant in variants:
            amount = 0.0
            if variant.estimate:
                amounts = variant.estimate(step, self.move / self.rate)
                amount = self._typical(amounts, self.rate * variant.direction(step, amounts))
            if variant.estimate is None or amount > 0:
                yield variant.description.format(amount), self.rate * variant.direction(step, amount)

    def _wrong_targets(self, step: Step) -> Iterator[tuple[str, Array]]:
        objective = self.trace.objective
        if not (self.comparison.online and objective.is_papers):
            return
        # Of all the targets in the data, the one nearest to that which each step implies.
        implied = step.implied_target(self.move / self.rate)
        targets = np.unique(objective.targets)
        nearest = targets[np.searchsorted((targets[:-1] + targets[1:]) / 2, implied)]
        yield SHUFFLED_APART, self.rate * step.gradient(pull=step.forward.output - nearest[..., None])

    def _typical(self, amounts: Array, moves: Array) -> float:
        """The median over the steps of a fault's fitted amount, each from the step's best-fitting sample."""
        chosen = amounts[self.best(self.errors(moves)), 0]
        finite = np.sort(chosen[np.isfinite(chosen)])
        return float(finite[len(finite) // 2]) if len(finite) else 0.0

    def _candidates(self, steps: Array) -> Array:
        if self.trace.samples is not None:
            return self.trace.samples[steps, None]
        search, width = self.matching.search, max(_NUMBERS // (len(steps) * self.trace.objective.size), 2)
        likeliest = search.likeliest(steps, self.convention, width)
        if width >= len(search.distinct):
            return likeliest
        # With stray momentum or a missing zero_grad, a step points along its sample's input only after the
        # previous step is subtracted.
        fresh, carried = self._direction(steps), self._direction(steps - 1)
        return np.hstack(
            [likeliest, *(search.nearest(fresh - share * carried, width // 2) for share in (0.9, 1))]
        )

    def _direction(self, steps: Array) -> Array:
        """Each step's move divided by its rate, and 0 for a step before the first."""
        moves = self.comparison.trace.moves(np.maximum(steps, 0))
        return np.where(steps[:, None] >= 0, moves.move / moves.rate, 0)

    def _step(self) -> Step:
        trace, steps = self.trace, self.steps
        earlier, samples = (
            np.maximum(steps - 1, 0),
            self.matching.samples if trace.samples is None else trace.samples,
        )
        before = self.comparison.pairs(earlier, samples[earlier], quick=True)
        context = Context(
            self.rate,
            FLOAT64.array(trace.weights[steps - steps % trace.cycle]),
            self._direction(steps - 1),
            np.where(steps[:, None] > 0, before.expected(self.convention) / before.moves.rate, 0),
            self.convention.scale,
            self.convention.decays(trace.objective),
            {"momentum_buffer": trace.buffers[0][steps]} if trace.inertia.momentum else {},
            trace.inertia._asdict(),
        )
        batches = self.comparison.batches(steps, self.samples)
        return Step(self.comparison.backprop, self.pairs.moves.weights, batches, context)
