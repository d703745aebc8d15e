"""Finding, for every step of a run, a sample for which it is the right step."""

import numpy as np

from backproof.checks.progress import progress
from backproof.checks.trainer.comparison import RESOLVED, Convention
from backproof.checks.trainer.samples import SampleSearch
from backproof.theory.formulas.arithmetic import Array

# Matching stops once enough steps fit no sample for a diagnosis. "Enough" is 4 to 64: fewer where trying
# every sample is costly.
_ENOUGH_WRONG, _SCANNING_WORK = (4, 64), 8e6
# The search's budget, counted in gradient entries: _SPARE_WORK, plus _TRIES_PER_STEP gradients for each step.
_SPARE_WORK, _TRIES_PER_STEP = 1e9, 16
# The fixed cost of one gradient and of one search, in the same unit.
_PER_GRADIENT, _PER_SEARCH = 30, 100_000
# Bounding a gradient's rounding error costs as much as this many gradients.
_ALLOWANCE_COST = 3


class Matching:
    """Each step's best-fitting sample (`samples`), and its error divided by the error allowed (`misfit`).

    A step `fits` if some sample gives it, and is `wrong` if every sample was tried and none does. It is
    neither if the budget ran out first, or if enough earlier steps were wrong. It is `resolved` if it is much
    larger than rounding. The first `fitting` steps all fit.
    """

    def __init__(self, search: SampleSearch, convention: Convention) -> None:
        self.search, self.convention = search, convention
        self.comparison, self.trace = search.comparison, search.comparison.trace
        length = self.comparison.length
        self.samples, self.misfit = np.zeros(length, int), np.full(length, np.inf)
        self.resolved, self.wrong = np.zeros(length, bool), np.zeros(length, bool)
        self._wrong_count = 0
        self._cost = self.trace.objective.size + _PER_GRADIENT
        scan = len(search.distinct) * self._cost
        self._enough = int(np.clip(_SCANNING_WORK // scan, *_ENOUGH_WRONG))
        self._work = _SPARE_WORK + _TRIES_PER_STEP * length * self._cost
        with progress("Checking steps", length) as advance:
            for part in self.comparison.pieces(length):
                self._match(np.arange(part.start, part.stop))
                advance(part.stop - part.start)
                if self._wrong_count >= self._enough:
                    break
        self.fits = self.misfit <= 1
        self.fitting = int(np.append(self.fits, False).argmin())

    def afford(self, gradients: int) -> bool:
        """Charge a search of this many gradients to the budget, and say whether the budget covers it."""
        self._work -= gradients * self._cost + _PER_SEARCH
        return self._work > 0

    def _match(self, steps: Array) -> None:
        stated = self.trace.samples
        guess = self.search.likeliest(steps, self.convention, 1)[:, 0] if stated is None else stated[steps]
        missed = self._try(steps, guess, quick=True)
        missed = self._try(missed, self.samples[missed])
        if len(missed) and stated is None and self.comparison.online and self.trace.objective.is_papers:
            missed = self._try(missed, self.search.by_target(missed, self.samples[missed], self.convention))
            missed = self._try(missed, missed % self.trace.cycle)
        # In small groups, so that the first wrong step is settled before the work can run out.
        for start in range(0, len(missed), self._enough):
            if self._wrong_count < self._enough:
                self._widen(missed[start : start + self._enough])

    def _widen(self, steps: Array) -> None:
        """Try more and more samples. A step is wrong only when it is past the allowance of every one."""
        count, total = 0, len(self.search.distinct)
        while len(steps) and count < total:
            count = min(max(count, 1) * 16, total)
            if not self.afford(len(steps) * count):
                return
            candidates = self.search.likeliest(steps, self.convention, count)
            steps = self._try(steps, self.search.closest(steps, candidates, self.convention))
        if len(steps):
            misfits = self.comparison.misfits(
                np.repeat(steps, total), np.tile(self.search.distinct, len(steps)), self.convention
            )
            self.afford(_ALLOWANCE_COST * len(misfits))
            steps = self._try(steps, self.search.distinct[misfits.reshape(-1, total).argmin(axis=1)])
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
