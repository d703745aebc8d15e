"""The steps that a trainer took, set against those that equations (9) to (18) give for chosen samples."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from backproof.checks.trainer.rounding import gradient_error
from backproof.impl.methods import Method
from backproof.impl.network import Problem
from backproof.impl.precision import smallest_normal
from backproof.impl.steps import Step
from backproof.impl.trace import Trace
from backproof.theory.formulas.arithmetic import FLOAT64, Arithmetic, Array, mpmath_numbers

# Arrays are worked on in pieces of about this many numbers, which stay in the cache.
_PIECE = 2**16
# A step this many times its allowance would have shown a fault of a tenth of its length.
RESOLVED = 10


class Convention(NamedTuple):
    """The harmless differences between frameworks: a step is −η·(scale·∇e + decay·w)."""

    scale: float = 1.0
    decay: float = 0.0
    decay_biases: bool = True

    def applied_to(self, problem: Problem) -> Problem:
        return replace(problem, penalty=self.decay, penalize_biases=self.decay_biases)


class Moves(NamedTuple):
    """Steps as they were taken, one to a row: w, η, w − w′, and the rounding error of that difference."""

    weights: Array
    rate: Array
    move: Array
    noise: Array


@dataclass(frozen=True)
class Pairs:
    """Steps, each with the gradient of a sample that it may have used, and that gradient's rounding error."""

    trace: Trace
    moves: Moves
    gradient: Array
    error: Array

    def expected(self, convention: Convention) -> Array:
        return np.asarray(self.moves.rate * (convention.scale * self.gradient + self.penalty(convention)))

    def penalty(self, convention: Convention) -> Array | float:
        return convention.decay and convention.applied_to(self.trace.problem).decay * self.moves.weights

    def allowance(self, convention: Convention) -> Array:
        """The rate, the scale and the penalty each cost a rounding or two, beyond the gradient's error."""
        terms = convention.scale * np.abs(self.gradient) + np.abs(self.penalty(convention))
        error = convention.scale * self.error + 4 * self.trace.eps * terms
        return np.asarray(self.moves.noise + np.abs(self.moves.rate) * error)

    def misfit(self, convention: Convention) -> Array:
        """At most 1 where the step is right."""
        return misfit(self.moves.move - self.expected(convention), self.allowance(convention))

    def resolution(self, convention: Convention) -> Array:
        """The right step's length, in allowances."""
        return misfit(self.expected(convention), self.allowance(convention))


def misfit(difference: Array, allowance: Array) -> Array:
    """The largest entry of each row, in allowances. Without a finite allowance, nothing is a misfit."""
    ratios = np.abs(difference) / allowance
    if not np.isfinite(ratios).all():
        ratios = np.where(np.isfinite(allowance), np.where(np.isnan(ratios), np.inf, ratios), 0)
    return np.asarray(ratios.max(axis=-1))


class Comparison:
    """`steps` and `samples` are arrays of indices, of one length. Batch descent ignores the samples."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.problem = trace, trace.problem
        self.batch = trace.method == Method.BATCH
        self.piece = max(_PIECE // (self.problem.size * (self.problem.samples // trace.cycle)), 1)

    @cached_property
    def length(self) -> int:
        """The number of steps that start from finite weights."""
        for part in self.pieces(self.trace.steps):
            finite = np.isfinite(self.trace.weights[part])
            if not finite.all():
                return int(part.start + finite.all(axis=1).argmin())
        return self.trace.steps

    def pieces(self, count: int) -> Iterator[slice]:
        return (slice(start, min(start + self.piece, count)) for start in range(0, count, self.piece))

    def moves(self, steps: Array) -> Moves:
        """An optimizer's own direction replaces the difference of the weights wherever it explains that."""
        trace = self.trace
        before, after = (FLOAT64.array(trace.weights[rows]) for rows in (steps, steps + 1))
        rate, move, tiny = trace.rates[steps, None], before - after, smallest_normal(trace.eps)
        noise = trace.eps * (2 * np.abs(before) + np.where(np.isfinite(move), np.abs(move), 0)) + 2 * tiny
        if trace.directions is None:
            return Moves(before, rate, move, noise)
        stated = rate * trace.directions[steps]
        agrees = (np.abs(move - stated) <= noise + 2 * trace.eps * np.abs(stated)).all(axis=1, keepdims=True)
        return Moves(before, rate, np.where(agrees, stated, move), np.where(agrees, 2 * tiny, noise))

    def pairs(self, steps: Array, samples: Array, *, quick: bool = False) -> Pairs:
        """`quick` allows no error in the gradient. Most right steps pass even so, at a third of the cost."""
        moves = self.moves(steps)
        step = self._step(moves.weights, samples, FLOAT64)
        gradient = step.loss_gradient()
        error = np.zeros(1) if quick else gradient_error(step, self.trace.eps)
        if self.batch:
            error = (error + self.problem.samples * self.trace.eps / 2 * np.abs(gradient)).sum(axis=1)
            gradient = gradient.sum(axis=1)
        return Pairs(self.trace, moves, gradient, error)

    def misfits(self, steps: Array, samples: Array, convention: Convention) -> Array:
        parts = [
            self.pairs(steps[part], samples[part]).misfit(convention) for part in self.pieces(len(steps))
        ]
        return np.concatenate([np.empty(0), *parts])

    def confirms(self, step: int, samples: Array, convention: Convention) -> bool:
        """Whether the step still fits none of these samples when the right steps are computed in mpmath."""
        pairs = self.pairs(np.full(len(samples), step), samples)
        with mpmath_numbers(40) as numbers:
            gradient = self._step(pairs.moves.weights, samples, numbers).loss_gradient()
            precise = replace(pairs, gradient=gradient.sum(axis=1) if self.batch else gradient)
            difference = FLOAT64.array(precise.expected(convention) - pairs.moves.move)
        return bool((misfit(difference, pairs.allowance(convention)) > 1).all())

    def _step(self, weights: Array, samples: Array, arithmetic: Arithmetic) -> Step:
        inputs, targets = self.problem.inputs, self.problem.targets
        given = (
            (weights[:, None], inputs, targets)
            if self.batch
            else (weights, inputs[samples], targets[samples])
        )
        weights, x, target = map(arithmetic.array, given)
        return Step(self.problem, weights, x, target, arithmetic=arithmetic)
