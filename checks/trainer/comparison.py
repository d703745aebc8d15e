"""The steps that a trainer took, set against the right ones for chosen samples."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from backproof.checks.run.effort import THOROUGH, step_work
from backproof.impl.backprop import Backprop
from backproof.impl.rounding import gradient_error, misfit
from backproof.impl.trace import Trace
from backproof.impl.trajectory import Moves
from backproof.theory.formulas.arithmetic import FLOAT64, Arithmetic, Array
from backproof.theory.objective import ALL, Batch, Objective

# Arrays are worked on in pieces of about this many numbers, which stay in the cache.
_PIECE = 2**16
# A step is "resolved" if it is this many times its allowance for rounding, so that an error of 10% would
# show.
RESOLVED = 10


class Convention(NamedTuple):
    """The harmless differences between frameworks: a step is −η·(scale·∇e + decay·w)."""

    scale: float = 1.0
    decay: float = 0.0
    decay_biases: bool = True

    def decays(self, objective: Objective) -> Array:
        """The decay of each weight."""
        return replace(objective, penalty=self.decay, penalize_biases=self.decay_biases).decay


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
        return convention.decay and convention.decays(self.trace.objective) * self.moves.weights

    def allowance(self, convention: Convention) -> Array:
        """The error that rounding may cause in each weight's step.

        Beyond the gradient's own error, the rate, the scale and the penalty each cost a rounding or two.
        """
        terms = convention.scale * np.abs(self.gradient) + np.abs(self.penalty(convention))
        error = convention.scale * self.error + 4 * self.trace.eps * terms
        return np.asarray(self.moves.noise + np.abs(self.moves.rate) * error)

    def misfit(self, convention: Convention) -> Array:
        """Each step's error divided by its allowance, so at most 1 where the step is right."""
        return misfit(self.moves.move - self.expected(convention), self.allowance(convention))

    def resolution(self, convention: Convention) -> Array:
        """The right step's length divided by its allowance."""
        return misfit(self.expected(convention), self.allowance(convention))


class StepComparison:
    """Compares a trace's steps with the right ones for given samples.

    The methods take `steps` and `samples` as arrays of indices, of one length. With mini-batches the trace
    says which samples a step took, and `samples` is ignored.
    """

    def __init__(self, trace: Trace) -> None:
        self.trace, self.objective = trace, trace.objective
        self.backprop, self.online = Backprop(trace.objective), trace.batching.size == 1
        self._batch = trace.batching.size or self.objective.samples
        self.piece = max(_PIECE // (self.objective.size + (self._batch - 1) * sum(self.objective.widths)), 1)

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

    def batches(self, steps: Array, samples: Array) -> Batch:
        batching = self.trace.batching
        if self.online or batching.given is None:
            return Batch(samples[:, None] if self.online else ALL)
        rows, shares = self._table
        cycles, places = np.divmod(steps, self.trace.cycle)
        return Batch(rows[cycles, places], None if shares is None else shares[cycles, places])

    @cached_property
    def _table(self) -> Batch:
        assert self.trace.batching.given is not None
        return self.trace.batching.table(self.trace.batching.given)

    def pairs(self, steps: Array, samples: Array, *, quick: bool = False) -> Pairs:
        """Pair each step with its sample's gradient.

        `quick` leaves the gradient's rounding error out of the allowance. That takes a third of the time, and
        most right steps pass even so.
        """
        moves, backprop = self.trace.moves(steps), self.backprop
        forward = backprop.forward(moves.weights, *self.batches(steps, samples))
        gradient = backprop.with_penalty(backprop.loss_gradient(forward), moves.weights, forward.count)
        error = np.zeros(1) if quick else gradient_error(backprop, moves.weights, forward, self.trace.eps)
        return Pairs(self.trace, moves, gradient, error)

    def misfits(self, steps: Array, samples: Array, convention: Convention) -> Array:
        parts = [
            self.pairs(steps[part], samples[part]).misfit(convention) for part in self.pieces(len(steps))
        ]
        return np.concatenate([np.empty(0), *parts])

    def confirms(self, step: int, samples: Array, convention: Convention) -> bool:
        """Whether the step still fits none of these samples when the right steps are computed precisely."""
        steps = np.full(len(samples), step)
        pairs, (rows, shares) = self.pairs(steps, samples), self.batches(steps, samples)
        batches = (
            [Batch()] if rows is ALL else [Batch(row, None if shares is None else shares[0]) for row in rows]
        )
        with THOROUGH.precise(step_work(self.objective) * self._batch) as numbers:
            gradients = np.array(
                [self._gradient(pairs.moves.weights[0], batch, numbers) for batch in batches]
            )
            difference = FLOAT64.array(
                replace(pairs, gradient=gradients).expected(convention) - pairs.moves.move
            )
        return bool((misfit(difference, pairs.allowance(convention)) > 1).all())

    def _gradient(self, weights: Array, batch: Batch, numbers: Arithmetic) -> Array:
        backprop = Backprop(self.objective.on(batch.rows), numbers)
        return backprop.gradient(numbers.array(weights), shares=batch.shares)
