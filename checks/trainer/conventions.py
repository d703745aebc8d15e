"""Inferring the loss scale and the weight decay that a trace leaves unstated."""

from collections.abc import Iterator, Sequence

import numpy as np

from backproof.checks.trainer.comparison import Convention, Pairs
from backproof.checks.trainer.matching import Matching
from backproof.checks.trainer.samples import Samples
from backproof.impl.trace import Trace
from backproof.theory.formulas.arithmetic import Array

_PROBE_STEPS = 24
# The gradients of a probe hold at most about this many numbers.
_PROBE_NUMBERS = 2**21
_SEEDS = 48


def usual_scales(samples: int) -> list[float]:
    """Those of ½(O − y)² and (O − y)², each alone or as a term of a mean over the data set."""
    return list(dict.fromkeys([1.0, 2.0, 1 / samples, 2 / samples]))


def usual_conventions(trace: Trace, declared: Convention) -> list[Convention]:
    """What the trace states, and otherwise the usual scales with the decay that its optimizer declares."""
    scales = usual_scales(trace.problem.samples) if trace.loss_scale is None else [trace.loss_scale]
    decay = declared.decay if trace.weight_decay is None else trace.weight_decay
    biases = declared.decay_biases if trace.decay_biases is None else trace.decay_biases
    return [Convention(scale, decay, biases) for scale in scales]


def best_matching(search: Samples, usual: Sequence[Convention]) -> Matching:
    """The matching under the simplest convention that explains most of a few steps.

    If it leaves steps unexplained, a convention that explains those and all the others takes its place.
    """
    length = search.comparison.length
    steps = np.union1d(np.arange(min(length, 8)), np.linspace(0, length - 1, _PROBE_STEPS).astype(int))
    matching = Matching(search, Probe(search, steps, usual).best())
    if matching.wrong.any():
        steps = np.union1d(steps, np.flatnonzero(matching.wrong)[:_PROBE_STEPS])
        probe = Probe(search, steps, usual)
        if probe.explained(other := probe.best()) == len(steps) and other != matching.convention:
            second = Matching(search, other)
            return matching if second.wrong.any() else second
    return matching


class Probe:
    """A few steps, each paired with every sample that it is likely to have used."""

    def __init__(self, search: Samples, steps: Array, usual: Sequence[Convention]) -> None:
        self.trace, self.usual, self.count = search.comparison.trace, usual, len(steps)
        if self.trace.samples is None:
            width = np.clip(_PROBE_NUMBERS // (len(steps) * self.trace.problem.size), 1, 512)
            candidates = search.likeliest(steps, usual[0], int(width))
        else:
            candidates = self.trace.samples[steps, None]
        self.pairs = search.comparison.pairs(np.repeat(steps, candidates.shape[1]), candidates.ravel())

    def best(self) -> Convention:
        """A fitted convention must explain most steps: any one step has a scale that gives its length."""
        best = max(self.usual, key=self.explained)
        enough = max(self.explained(best), 0.75 * self.count, 2)
        if enough < self.count and (self.trace.loss_scale is None or self.trace.weight_decay is None):
            fitted = max(self._fitted(), key=self.explained, default=best)
            return fitted if self.explained(fitted) > enough else best
        return best

    def explained(self, convention: Convention) -> int:
        return int((self._misfits(convention).min(axis=1) <= 1).sum())

    def _misfits(self, convention: Convention) -> Array:
        return self.pairs.misfit(convention).reshape(self.count, -1)

    def _fitted(self) -> Iterator[Convention]:
        """Simplest first: with the usual decay, with a usual scale, and with fewer digits."""
        usual, stated = self.usual[0], self.trace
        fits = [
            self._robust_fit(usual._replace(decay_biases=biases))
            for biases in ((True, False) if stated.decay_biases is None else (usual.decay_biases,))
        ]
        for digits in (2, 4, 6, 17):
            for fit in fits:
                scale, decay = (float(f"{value:.{digits}g}") for value in fit[:2])
                options = [fit._replace(scale=scale, decay=decay)]
                if stated.weight_decay is None:
                    options[:0] = [
                        usual._replace(scale=scale),
                        fit._replace(scale=self._usual_near(scale), decay=decay),
                    ]
                yield from (option for option in options if option.scale > 0 and 0 <= option.decay < np.inf)

    def _usual_near(self, scale: float) -> float:
        return min((convention.scale for convention in self.usual), key=lambda usual: abs(usual - scale))

    def _robust_fit(self, base: Convention) -> Convention:
        """Fit each pair alone, let the best fits vote for the samples, and then fit those pairs together."""
        design, observed = self._system(self.pairs, base)
        alone = (np.linalg.pinv(design, rcond=1e-13) @ observed[..., None])[..., 0]
        left = np.linalg.norm((design @ alone[..., None])[..., 0] - observed, axis=1)
        share = np.nan_to_num(left / np.linalg.norm(observed, axis=1), nan=np.inf)
        seeds = [self._adjusted(base, alone[pair]) for pair in np.argsort(share)[:_SEEDS]]
        seed = min((s for s in seeds if s.scale > 0), key=self._typical_misfit, default=base)
        misfits = self._misfits(seed)
        chosen = np.arange(self.count) * misfits.shape[1] + misfits.argmin(axis=1)
        chosen = chosen[misfits.min(axis=1) <= max(100 * self._typical_misfit(seed), 1)]
        # Solving for a correction to the seed leaves none of the solver's own error in the result.
        design, observed = (part[chosen] for part in self._system(self.pairs, seed))
        return self._adjusted(seed, np.linalg.lstsq(design.reshape(-1, 2), observed.ravel(), rcond=1e-13)[0])

    def _typical_misfit(self, convention: Convention) -> float:
        return float(np.median(self._misfits(convention).min(axis=1)))

    def _system(self, pairs: Pairs, base: Convention) -> tuple[Array, Array]:
        """What the move has beyond `base`, as linear in further scale and decay, and in allowances."""
        free = np.array([self.trace.loss_scale is None, self.trace.weight_decay is None])
        columns = np.stack([pairs.gradient, np.asarray(pairs.penalty(base._replace(decay=1.0)))], axis=-1)
        allowance = pairs.allowance(base)
        design = free * columns * (pairs.moves.rate / allowance)[..., None]
        observed = (pairs.moves.move - pairs.expected(base)) / allowance
        return np.nan_to_num(design, posinf=0, neginf=0), np.nan_to_num(observed, posinf=0, neginf=0)

    def _adjusted(self, base: Convention, change: Array) -> Convention:
        return base._replace(scale=base.scale + float(change[0]), decay=base.decay + float(change[1]))
