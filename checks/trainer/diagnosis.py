"""Naming the fault behind steps that fit no sample, by trying the known wrong steps on them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backproof.checks.trainer.comparison import Comparison, Convention, misfit
from backproof.checks.trainer.matching import Matching
from backproof.impl.precision import EPSILONS, dtype_name
from backproof.impl.steps import (
    DROPPED_LAST,
    MISREAD_SCHEDULES,
    RELATIVES,
    SHUFFLED_APART,
    VARIANTS,
    Context,
    Step,
    component,
)
from backproof.theory.formulas.arithmetic import FLOAT64, Array

_STEPS = 12
# The gradients that are tried hold at most about this many numbers.
_NUMBERS = 2**18
# A known fault is named if it accounts for all but this share of the discrepancy, on most of the steps.
_CLOSE, _ROUGH, _MOST = 1e-4, 0.05, 0.75


class Diagnosis(NamedTuple):
    """`claim` is the one that the fault breaks, and `convention` the one under which it was recognised."""

    claim: str
    text: str
    convention: Convention


def diagnose(matching: Matching, usual: Sequence[Convention]) -> Diagnosis:
    wrong, convention = np.flatnonzero(matching.wrong), matching.convention
    # The largest misfits are those that rounding blurs least. A step to infinity shows nothing.
    steps = np.sort(wrong[np.argsort(-np.nan_to_num(matching.misfit[wrong], posinf=0))[:_STEPS]])
    moves = matching.comparison.moves(steps)
    if not np.isfinite(moves.move).all(axis=1).any():
        return Diagnosis(
            "trainer.step", "the weights are NaN or infinite, where the right ones are finite", convention
        )
    if (np.abs(moves.move) <= moves.noise).all():
        return _standstill(matching, wrong)
    # Steps that fit have settled the convention. Without them, a fault may be hiding any of the usual ones.
    settled = (matching.fits & matching.resolved).sum() > len(wrong)
    suspects = [
        _Suspects(matching, steps, each) for each in dict.fromkeys([convention, *([] if settled else usual)])
    ]
    if matching.comparison.batch:
        return suspects[0].unnamed()
    tried = [(each, text, each.errors(move)) for each in suspects for text, move in each.known_steps()]
    for share, doubt in ((0, ""), (_CLOSE, ""), (_ROUGH, "probably, ")):
        scores = [each.score(errors, share) for each, _, errors in tried]
        if min(scores) <= 1:
            # Of the exact explanations the first is the simplest. Of the others the best is wanted.
            each, text, _ = tried[int(np.argmin(np.maximum(scores, 0 if share else 1)))]
            return Diagnosis(text[0], doubt + text[1], each.convention)
        if share == _CLOSE and (found := suspects[0].other_length()):
            return found
    return suspects[0].unnamed()


def _standstill(matching: Matching, wrong: Array) -> Diagnosis:
    length = matching.trace.cycle
    if length > 1 and (wrong % length == length - 1).all():
        return Diagnosis("trainer.order", DROPPED_LAST, matching.convention)
    return Diagnosis("trainer.step", "some steps leave the weights as they were", matching.convention)


class _Suspects:
    """Wrong steps, each paired with the samples that it may have used, under one convention."""

    def __init__(self, matching: Matching, steps: Array, convention: Convention) -> None:
        self.matching, self.trace, self.convention = matching, matching.trace, convention
        self.comparison, self.count = matching.comparison, len(steps)
        candidates = self._candidates(steps)
        self.steps, self.samples = np.repeat(steps, candidates.shape[1]), candidates.ravel()
        self.pairs = self.comparison.pairs(self.steps, self.samples)
        self.move, self.rate = self.pairs.moves.move, self.pairs.moves.rate
        # A wrong step has rounding errors of its own, and may carry those of the step before.
        self.allowance = 2 * self.pairs.allowance(convention) + 8 * self.trace.eps * np.abs(self.move)
        self.discrepancy = self.errors(self.pairs.expected(convention))

    def errors(self, move: Array) -> Array:
        """For each pair, the largest entry of the difference from the observed move, and its misfit."""
        difference = self.move - move
        largest = np.nan_to_num(np.abs(difference).max(axis=1), nan=np.inf)
        return np.stack([largest, misfit(difference, self.allowance)]).reshape(2, self.count, -1)

    def score(self, errors: Array, share: float) -> float:
        """At most 1 if, on most steps, what is left is rounding or this share of the discrepancy."""
        left = errors[0] / (share * self.discrepancy[0].min(axis=1, keepdims=True))
        return float(np.quantile(np.fmin(errors[1], left).min(axis=1), _MOST, method="higher"))

    def known_steps(self) -> Iterator[tuple[tuple[str, str], Array]]:
        """The claim and the description of each known fault, with the moves that it would make."""
        step, right = self._step(), self.pairs.expected(self.convention)
        for variant in (*VARIANTS.values(), *RELATIVES):
            amount = 0.0
            if variant.estimate:
                amounts = variant.estimate(step, self.move / self.rate)
                amount = self._typical(amounts, self.rate * variant.direction(step, amounts))
            if variant.estimate is None or amount > 0:
                move = self.rate * variant.direction(step, amount)
                yield ("trainer.step", variant.description.format(amount)), move
        for text, index in MISREAD_SCHEDULES.values():
            yield (
                ("trainer.rate", text),
                right / self.rate * self._scheduled(index(self.steps, self.trace.cycle)),
            )
        factors = component(self.move, right)
        if (factor := self._typical(factors, factors * right)) > 0:
            yield ("trainer.rate", f"the rate is {factor:.7g} times what it should be"), factor * right
        yield ("trainer.step", SHUFFLED_APART), self._with_other_target(step)

    def other_length(self) -> Diagnosis | None:
        """Steps in the right direction, whose lengths follow no rule that is known."""
        right = self.pairs.expected(self.convention)
        factors = component(self.move, right)
        errors = self.errors(np.abs(factors) * right)
        if self.score(errors, 0) > 1:
            return None
        factors = factors[self._best(errors), 0]
        together = np.diff(self.steps[self._best(errors)] // self.trace.cycle) == 0
        changes = (np.diff(factors) / factors[1:])[together]
        changes = changes[np.abs(changes) > np.sqrt(self.trace.eps)]
        if len(changes) and len(np.unique(np.sign(changes))) > 1:
            text = "the steps have the right direction and a wrong length, as with a loss other than the squared error"
            return Diagnosis("trainer.step", text, self.convention)
        text = "the rate changes within a cycle, as when the scheduler is stepped per sample"
        return Diagnosis(
            "trainer.rate", text if len(changes) else "the rates follow another schedule", self.convention
        )

    def unnamed(self) -> Diagnosis:
        """No known fault, so describe what is wrong."""
        return Diagnosis("trainer.step", self._symptom(), self.convention)

    def _symptom(self) -> str:
        if self.trace.eps < EPSILONS["float32"]:
            coarser = Comparison(replace(self.trace, eps=EPSILONS["float32"]))
            misfits = coarser.misfits(self.steps, self.samples, self.convention)
            if (misfits.reshape(self.count, -1).min(axis=1) <= 1).all():
                return f"the steps are right only to the precision of float32, and the weights are {dtype_name(self.trace.eps)}"
        problem, best = self.trace.problem, self._best(self.discrepancy)
        off = np.abs(self.move - self.pairs.expected(self.convention)) > self.pairs.allowance(self.convention)
        in_u, in_V = problem.split(off[best].any(axis=0))
        if not in_u.any():
            units = np.flatnonzero(in_V.any(axis=1))
            rows = "" if len(units) == problem.hidden else f" {', '.join(map(str, units[:8]))}"
            return f"u's gradient is right, and V's is wrong{rows and f' in row{rows} (from 0)'}"
        if not in_V.any():
            return "V's gradient is right, and u's is wrong"
        V = problem.split(np.nan_to_num(self.move - self.rate * self.pairs.penalty(self.convention))[best])[1]
        sizes = np.linalg.svd(V, compute_uv=False)
        if not self.comparison.batch and sizes.shape[1] > 1 and np.median(sizes[:, 1] / sizes[:, 0]) > 1e-3:
            return "V's change is not along one input, as with mini-batches or an adaptive optimizer"
        return "no known fault explains the steps; check that the data, the activations and the loss are those stated"

    def _candidates(self, steps: Array) -> Array:
        """A step that carries the one before is along its sample's input only once that is taken away."""
        search, width = self.matching.search, max(_NUMBERS // (len(steps) * self.trace.problem.size), 2)
        if self.trace.samples is not None:
            return self.trace.samples[steps, None]
        if width >= len(search.distinct):
            return search.likeliest(steps, self.convention, width)
        fresh = self._direction(steps) - self._direction(steps - 1)
        return np.hstack(
            [search.likeliest(steps, self.convention, width // 2), search.nearest(fresh, width // 2)]
        )

    def _direction(self, steps: Array) -> Array:
        """That of each step, and 0 before the first."""
        moves = self.comparison.moves(np.maximum(steps, 0))
        return np.where(steps[:, None] >= 0, moves.move / moves.rate, 0)

    def _step(self) -> Step:
        trace, steps, problem = self.trace, self.steps, self.convention.applied_to(self.trace.problem)
        earlier = np.maximum(steps - 1, 0)
        before = self.comparison.pairs(
            earlier, (self.matching.samples if trace.samples is None else trace.samples)[earlier], quick=True
        )
        context = Context(
            self.rate,
            FLOAT64.array(trace.weights[steps - steps % trace.cycle]),
            self._direction(steps - 1),
            np.where(steps[:, None] > 0, before.expected(self.convention) / before.moves.rate, 0),
            self.convention.scale,
        )
        x, target = problem.inputs[self.samples], problem.targets[self.samples]
        return Step(problem, self.pairs.moves.weights, x, target, context)

    def _scheduled(self, cycles: Array) -> Array:
        if self.trace.schedule:
            return self.trace.schedule.evaluate(cycles[:, None])[0]
        return self.trace.rates[:: self.trace.cycle].take(cycles[:, None], mode="clip")

    def _with_other_target(self, step: Step) -> Array:
        """The moves for the target, of all in the data, that is nearest to the one that each step implies."""
        unit = step.loss_gradient(residual=1)
        implied = step.y - component(self.move / self.rate - step.penalty, unit)
        targets = np.unique(self.trace.problem.targets)
        nearest = targets[np.searchsorted((targets[:-1] + targets[1:]) / 2, implied)]
        return np.asarray(self.rate * step.gradient(residual=step.y - nearest))

    def _best(self, errors: Array) -> Array:
        """The best pair of each step."""
        return np.asarray(np.arange(self.count) * errors.shape[2] + errors[0].argmin(axis=1))

    def _typical(self, amounts: Array, moves: Array) -> float:
        """One amount for all the steps, from the amounts and moves that suit each pair best."""
        chosen = amounts[self._best(self.errors(moves)), 0]
        finite = np.sort(chosen[np.isfinite(chosen)])
        return float(finite[len(finite) // 2]) if len(finite) else 0.0
