"""Inferring the loss scale and the weight decay that a trace leaves unstated."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, product

import numpy as np

from backproof.checks.trainer.comparison import Convention
from backproof.checks.trainer.matching import Matching
from backproof.checks.trainer.orders import Orders
from backproof.checks.trainer.samples import SampleSearch
from backproof.impl.batching import Order
from backproof.impl.trace import Trace
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.objective import SQUARED

_PROBE_STEPS = 24
# The gradients of a probe hold at most about this many numbers.
_PROBE_NUMBERS = 2**17
_MOST_CANDIDATES = 256
_SEED_STEPS = 6
_MOST_TRIES = 6

# Whether the scale, and whether the decay, is to be fitted.
Free = tuple[bool, bool]


def usual_scales(trace: Trace) -> list[float]:
    """The loss scales that frameworks use: a sum, or a mean over the data set, the batch or the outputs.

    The squared error may also lack its ½.
    """
    objective, batching = trace.objective, trace.batching
    halves, outputs = ((1, 2), (1, objective.widths[-1])) if objective.loss == SQUARED else ((1,), (1,))
    # With a short batch, a mean is no multiple of the sum, and `batching.mean` tells the two apart.
    size = batching.size or objective.samples
    counts = [size] if batching.mean else [1, objective.samples, *[size] * (objective.samples % size == 0)]
    return list(
        dict.fromkeys(half / (count * each) for count in counts for each in outputs for half in halves)
    )


def usual_conventions(trace: Trace) -> list[Convention]:
    """What the trace states, and otherwise the usual scales with no decay."""
    scales = usual_scales(trace) if trace.loss_scale is None else [trace.loss_scale]
    decay = trace.weight_decay or 0.0
    biases = trace.decay_biases is not False
    return [Convention(scale, decay, biases) for scale in scales]


def best_matching(search: SampleSearch, usual: Sequence[Convention]) -> Matching:
    """Match steps to samples under the simplest convention that explains most of a few probe steps.

    Those few may not tell conventions apart. So steps that contradict the matching are added to them, and the
    matching is redone under any other convention that explains them all.
    """
    length = search.comparison.length
    steps = np.union1d(np.arange(min(length, 8)), np.linspace(0, length - 1, _PROBE_STEPS).astype(int))
    tried = [Matching(search, Probe(search, steps, usual, usual[0]).best())]
    while len(against := _steps_against(tried[-1])) and len(tried) < _MOST_TRIES:
        steps = np.union1d(steps, against[:_PROBE_STEPS])
        probe = Probe(search, steps, usual, tried[-1].convention)
        others = (c for c in probe.complete() if all(c != m.convention for m in tried))
        if (other := next(others, None)) is None:
            break
        tried.append(Matching(search, other))
    return min(tried, key=lambda matching: (matching.wrong.any(), len(_steps_against(matching)) > 0))


def _steps_against(matching: Matching) -> Array:
    """The steps that contradict a matching: they fit no sample, or the wrong one, or one used twice."""
    trace = matching.trace
    if matching.wrong.any():
        return np.flatnonzero(matching.wrong)
    if trace.samples is not None:
        return np.flatnonzero(matching.fits & (matching.samples != trace.samples[: len(matching.samples)]))
    permuted = matching.comparison.online and trace.batching.order != Order.RANDOM
    return np.array((permuted and Orders(matching).clash) or [], int)


class Probe:
    """Tests conventions cheaply, on a few steps paired with their likeliest samples under `guess`."""

    def __init__(
        self, search: SampleSearch, steps: Array, usual: Sequence[Convention], guess: Convention
    ) -> None:
        self.trace, self.usual, self.count = search.comparison.trace, usual, len(steps)
        if self.trace.samples is None:
            width = np.clip(_PROBE_NUMBERS // (len(steps) * self.trace.objective.size), 1, _MOST_CANDIDATES)
            candidates = search.likeliest(steps, guess, int(width))
        else:
            candidates = self.trace.samples[steps, None]
        self.pairs = search.comparison.pairs(np.repeat(steps, candidates.shape[1]), candidates.ravel())
        self._fits: list[Convention] = []

    def best(self) -> Convention:
        """The convention that explains the most steps.

        A fitted one must explain over three quarters of them, since some scale fits any single step's length.
        """
        if complete := next(self.complete(), None):
            return complete
        fitted = [
            c for fit in self._fits for c in self._roundings(fit) if self._explained(c) > 0.75 * self.count
        ]
        return max([*self.usual, *fitted], key=self._explained)

    def complete(self) -> Iterator[Convention]:
        """The conventions that explain every step, simplest first."""
        for options in chain(([usual] for usual in self.usual), map(self._roundings, self._fitted())):
            yield from islice((option for option in options if self._explained(option) == self.count), 1)

    def _explained(self, convention: Convention) -> int:
        return int((self._misfits(convention).min(axis=1) <= 1).sum())

    def _misfits(self, convention: Convention) -> Array:
        return self.pairs.misfit(convention).reshape(self.count, -1)

    def _fitted(self) -> Iterator[Convention]:
        """Fits of the scale alone, of the decay alone at each usual scale, and of both."""
        first, trace = self.usual[0], self.trace
        kinds = (first.decay_biases, not first.decay_biases)[: 1 + (trace.decay_biases is None)]
        plans = [(first, (True, False))]
        plans += [
            (usual._replace(decay_biases=kind), (False, True)) for usual in self.usual for kind in kinds
        ]
        # With both free, a lone step of a tiny network could be fitted whatever it was.
        if self.count > 1 or trace.objective.size > 3:
            plans += [(first._replace(decay_biases=kind), (True, True)) for kind in kinds]
        unstated = np.array([trace.loss_scale is None, trace.weight_decay is None])
        for base, free in plans:
            if unstated[list(free)].all():
                self._fits.append(self._robust_fit(base, free))
                yield self._fits[-1]

    def _roundings(self, fit: Convention) -> Iterator[Convention]:
        """Tidier versions of a fit: with the nearest usual or stated values first, then ever more digits."""
        near = min(self.usual, key=lambda usual: abs(usual.scale - fit.scale))
        for digits in (2, 4, 6, 17):
            scales = [near.scale] + [float(f"{fit.scale:.{digits}g}")] * (fit.scale != near.scale)
            decays = [near.decay] + [float(f"{fit.decay:.{digits}g}")] * (fit.decay != near.decay)
            for decay, scale in product(decays, scales):
                yield Convention(scale, decay, (fit if decay else near).decay_biases)

    def _robust_fit(self, base: Convention, free: Free) -> Convention:
        """Fit the scale or the decay, though some steps may be wrong and their samples are not known.

        Each (step, sample) pair is fitted alone. The best of those fits picks a sample for every step, and
        the picked pairs are then fitted together.
        """
        design, observed = self._system(base, free)
        alone = _least_squares(design, observed)
        gap, left = (
            np.linalg.norm(part, axis=1).reshape(self.count, -1)
            for part in (observed, observed - (design @ alone[..., None])[..., 0])
        )
        left = np.maximum(left, self.trace.objective.size**0.5)
        # In a small network any sample can be fitted to a step, so there many are tried, nearest first.
        ranked = np.lexsort((gap, left))[:, : max(_PROBE_NUMBERS // observed.size, 1)]
        steps = np.argsort(left.min(axis=1) / gap.min(axis=1))[:_SEED_STEPS]
        seeds = [_adjusted(base, alone[step * gap.shape[1] + j]) for step in steps for j in ranked[step]]
        fit = min([base, *seeds], key=self._badness)
        # Each round solves for a correction, which leaves none of the solver's own error in the result.
        for _ in range(3):
            misfits = self._misfits(fit)
            chosen = np.arange(self.count) * misfits.shape[1] + misfits.argmin(axis=1)
            design, observed = (part[chosen] for part in self._system(fit, free))
            correction = _least_squares(design.reshape(-1, 2), observed.ravel())
            fit = min(fit, _adjusted(fit, correction), key=self._badness)
        return fit

    def _badness(self, convention: Convention) -> float:
        """The sum of log(1 + misfit), so that neither a few wrong steps nor many tiny ones dominate it."""
        if not (0 < convention.scale < np.inf and 0 <= convention.decay < np.inf):
            return np.inf
        return float(np.log1p(np.minimum(self._misfits(convention).min(axis=1), 1e30)).sum())

    def _system(self, base: Convention, free: Free) -> tuple[Array, Array]:
        """The linear system for a correction to `base`'s scale and decay, in units of the allowance."""
        pairs = self.pairs
        columns = np.stack([pairs.gradient, np.asarray(pairs.penalty(base._replace(decay=1.0)))], axis=-1)
        allowance = pairs.allowance(base)
        design = columns * free * (pairs.moves.rate / allowance)[..., None]
        observed = (pairs.moves.move - pairs.expected(base)) / allowance
        return np.nan_to_num(design, posinf=0, neginf=0), np.nan_to_num(observed, posinf=0, neginf=0)


def _least_squares(design: Array, observed: Array) -> Array:
    """Leading axes hold separate problems. The columns are scaled, as their sizes are unrelated."""
    sizes = np.maximum(np.abs(design).max(axis=-2, keepdims=True), 1)
    return np.asarray(
        (np.linalg.pinv(design / sizes, 1e-13) @ observed[..., None])[..., 0] / sizes[..., 0, :]
    )


def _adjusted(base: Convention, change: Array) -> Convention:
    return base._replace(scale=base.scale + float(change[0]), decay=base.decay + float(change[1]))
