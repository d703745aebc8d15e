"""Finding, for every step of a run, a sample for which it is the right step."""

import numpy as np

from backproof.checks.progress import progress
from backproof.checks.trainer.comparison import RESOLVED, Convention
from backproof.checks.trainer.samples import Samples
from backproof.theory.formulas.arithmetic import Array

# Matching stops once this many steps fit no sample, which is plenty for a diagnosis.
_ENOUGH_WRONG = 64
# Searching may compute gradients of this many numbers in all, and this many gradients for each step.
_SPARE_WORK, _TRIES_PER_STEP = 3e8, 16
# What a gradient costs beyond its own entries, and what a search costs beyond its gradients, in numbers.
_PER_GRADIENT, _PER_SEARCH = 30, 30_000


class Matching:
    """For each step: its best `samples` so far, the `misfit` with that, and whether it is `resolved`.

    A step is `wrong` once every sample has been tried, and `fits` if one was right. It is neither if the
    work ran out first, or if enough earlier steps were wrong. The first `fitting` steps all fit.
    """

    def __init__(self, search: Samples, convention: Convention) -> None:
        self.search, self.convention = search, convention
        self.comparison, self.trace = search.comparison, search.comparison.trace
        length = self.comparison.length
        self.samples, self.misfit = np.zeros(length, int), np.full(length, np.inf)
        self.resolved, self.wrong = np.zeros(length, bool), np.zeros(length, bool)
        self._wrong_count = 0
        self._cost = self.trace.problem.size + _PER_GRADIENT
        self._work = _SPARE_WORK + _TRIES_PER_STEP * length * self._cost
        with progress("Checking steps", length) as advance:
            for part in self.comparison.pieces(length):
                self._match(np.arange(part.start, part.stop))
                advance(part.stop - part.start)
                if self._wrong_count >= _ENOUGH_WRONG:
                    break
        self.fits = self.misfit <= 1
        self.fitting = int(np.append(self.fits, False).argmin())

    def afford(self, gradients: int) -> bool:
        """Whether there is work left for a search of this size. It is then taken to be spent."""
        self._work -= gradients * self._cost + _PER_SEARCH
        return self._work > 0

    def _match(self, steps: Array) -> None:
        stated = self.trace.samples
        guess = self.search.likeliest(steps, self.convention, 1)[:, 0] if stated is None else stated[steps]
        missed = self._try(steps, guess, quick=True)
        missed = self._try(missed, self.samples[missed])
        if stated is None:
            missed = self._try(missed, missed % self.trace.cycle)
        # In small groups, so that the first wrong step is settled before the work can run out.
        for start in range(0, len(missed), _ENOUGH_WRONG):
            if self._wrong_count < _ENOUGH_WRONG:
                self._widen(missed[start : start + _ENOUGH_WRONG])

    def _widen(self, steps: Array) -> None:
        """Try more and more samples, and at last all of them."""
        count, total = 0, len(self.search.distinct)
        while len(steps) and count < total:
            count = min(max(count, 1) * 16, total)
            # Where trying all the samples is costly, a few wrong steps are enough.
            steps = steps[: max(int(_SPARE_WORK / 16 / (count * self._cost)), 1)]
            if not self.afford(len(steps) * count):
                return
            candidates = self.search.likeliest(steps, self.convention, count)
            best = self.search.misfits(steps, candidates, self.convention).argmin(axis=1)
            steps = self._try(steps, candidates[np.arange(len(steps)), best])
        self.wrong[steps] = True
        self._wrong_count += len(steps)

    def _try(self, steps: Array, samples: Array, *, quick: bool = False) -> Array:
        """Keep each sample that is the step's best so far, and return the steps that still do not fit."""
        if not len(steps):
            return steps
        pairs = self.comparison.pairs(steps, samples, quick=quick)
        misfit = pairs.misfit(self.convention)
        if quick:
            misfit[~np.isfinite(pairs.gradient).all(axis=1)] = np.inf
        better = misfit <= self.misfit[steps]
        kept = steps[better]
        self.samples[kept], self.misfit[kept] = samples[better], misfit[better]
        self.resolved[kept] = pairs.resolution(self.convention)[better] >= RESOLVED
        return steps[self.misfit[steps] > 1]
