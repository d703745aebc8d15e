"""A gradient, set against central differences of the function that it claims to differentiate.

No step size suits all code. Large steps cross kinks, and small ones drown in rounding, which is coarse
where the code casts to float32 inside. So the differences are taken at many step sizes, and their noise is
measured from how far neighbouring sizes disagree.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from backproof.checks.findings import Verdict
from backproof.theory.formulas.arithmetic import Array

NamedArrays = Mapping[str, Array]

# Both are shares of the gradient's size. A correct backward pass with float32 constants is off by about
# _EXACT, and only an error above TOLERANCE refutes.
_EXACT = 1e-7
TOLERANCE = 1e-5
# If the differences' noise is above this share of the gradient's size, agreement is undecided.
_MOST_NOISE = 5e-3
# An error counts only if it is this many times the noise.
_MARGIN = 10

_RATIO = 4
_STEPS = float(_RATIO) ** -np.arange(1, 16)
_LIKELY_STEPS = _STEPS[[9, 11, 7]]
# A verdict stands once two attempts give it. There are three verdicts, so four attempts are enough.
_ATTEMPTS = 4
_NUDGE = 1e-3


class Agreement(NamedTuple):
    """`claimed` is the gradient's slope along one direction, and `measured` that of the differences.

    `error` is the gap between them and `noise` the uncertainty of `measured`, as shares of the gradient's
    size. The noise is NaN if the first steps agreed so closely that there was no need to measure it.
    """

    verdict: Verdict
    error: float
    noise: float
    claimed: float
    measured: float


def compare_gradients(
    forward: Callable[[NamedArrays], float],
    gradient: Callable[[NamedArrays], NamedArrays],
    point: NamedArrays,
    rng: np.random.Generator,
    *,
    names: Iterable[str] | None = None,
    scales: Mapping[str, Array | float] | None = None,
) -> dict[str, Agreement]:
    """A verdict on the gradient of each named float64 tensor, along a random direction of its own.

    `forward` must be repeatable, and gives NaN outside its domain. A tensor's scale is how far it can move
    before the function changes much: by default its root mean square, and at least 0.01.

    A point may lie exactly on a kink, where no gradient is wrong. So whatever does not plainly agree is tried
    again at points close by, and it takes two points to refute. Sound code mostly costs one call of
    `gradient`, and two of `forward` for each tensor.
    """
    sizes = {name: max(_norm(x) / max(x.size, 1) ** 0.5, 0.01) for name, x in point.items()} | {
        **(scales or {})
    }
    tried: dict[str, list[Agreement]] = {name: [] for name in (point if names is None else names)}
    settled: dict[str, Agreement] = {}
    here = point
    for _ in range(_ATTEMPTS):
        slopes = gradient(here)
        whole = _norm(np.array([_norm(slopes[name] * sizes[name]) for name in tried]))
        whole = whole if np.isfinite(whole) else 0
        for name in [name for name in tried if name not in settled]:
            # A gradient that is off by a factor would not show along a direction at right angles to it.
            directions = (_direction(here[name], sizes[name], rng) for _ in range(3))
            direction = max(directions, key=partial(_alignment, slopes[name]))
            latest = compare_along(forward, here, name, direction, slopes[name], whole)
            repeated = any(earlier.verdict == latest.verdict for earlier in tried[name])
            sharp = not (latest.error > _MARGIN * latest.noise or latest.noise > _MARGIN * TOLERANCE)
            tried[name].append(latest)
            if repeated or (sharp and latest.verdict == Verdict.OBSERVED):
                settled[name] = latest
        if len(settled) == len(tried):
            break
        here = {name: x + _NUDGE * _direction(x, sizes[name], rng) for name, x in point.items()}
    return {name: settled[name] for name in tried}


def compare_along(
    forward: Callable[[NamedArrays], float],
    point: NamedArrays,
    name: str,
    direction: Array,
    gradient: Array,
    whole: float = 0,
) -> Agreement:
    """One tensor's gradient along one direction, at one point.

    Where the true gradient is 0, as for a bias before a normalisation, the differences are only noise. The
    verdict is then `observed` if that noise is negligible beside `whole`, the size of all the gradients.
    """

    @cache
    def at(step: float) -> float:
        return forward({**point, name: point[name] + step * direction})

    with np.errstate(all="ignore"):
        terms = gradient * direction
        claimed, size = float(terms.sum()), _norm(terms)
        for step in _LIKELY_STEPS if np.isfinite(claimed) else ():
            measured = float((at(step) - at(-step)) / (2 * step))
            if abs(measured - claimed) < _EXACT * size:
                return Agreement(Verdict.OBSERVED, abs(measured - claimed) / size, np.nan, claimed, measured)
        ahead, behind = (np.array([at(sign * step) for step in _STEPS]) for sign in (1, -1))
        slopes, noise = _slopes(behind, at(0.0), ahead)
        # A cast to a narrower dtype makes the function a staircase. Steps that stay on one stair agree with
        # each other on a wrong slope, so the height of a stair counts as noise.
        best = noise.argmin()
        if (gap := abs(slopes[best] - claimed)) > _MARGIN * noise[best]:
            noise = np.maximum(noise, _nearest_jump(at, slopes[best], gap / 4) / _STEPS[1:-1])
        return _judged(slopes, noise, claimed, size, whole)


def _slopes(behind: Array, centre: float, ahead: Array) -> tuple[Array, Array]:
    """The slope by each step size but the outermost, and its noise, which is infinite outside the domain."""
    central = (ahead - behind) / (2 * _STEPS)
    # Richardson's extrapolation removes the error of second order.
    slopes = central[1:] + np.diff(central) / (_RATIO**2 - 1)
    # The gap between the one-sided slopes shrinks with the step, unless a kink or rounding causes it.
    bend = (ahead - 2 * centre + behind) / _STEPS
    kink = np.abs(bend[1:] - bend[:-1] / _RATIO)
    rounding = (np.spacing(np.abs(ahead) + np.abs(behind)) / _STEPS)[1:]
    change = np.abs(np.diff(slopes))
    noise = np.max([np.r_[change[0], change[:-1]], change, kink[:-1], rounding[:-1]], axis=0)
    return slopes[:-1], np.where(np.isnan(noise), np.inf, noise)


def _nearest_jump(at: Callable[[float], float], slope: float, least: float) -> float:
    """The height of a jump where the function first strays from `slope` by `least`, or 0 if it only bends."""

    def stray(ends: tuple[float, float]) -> float:
        return abs(at(ends[1]) - at(ends[0]) - slope * (ends[1] - ends[0]))

    spans = ((0.0, sign * step) for step in _STEPS[:1:-1] for sign in (1, -1))
    span = next((span for span in spans if stray(span) > least * abs(span[1])), None)
    if span is None:
        return 0.0
    first = stray(span)
    for _ in range(16):
        middle = sum(span) / 2
        span = max((span[0], middle), (middle, span[1]), key=stray)
        if not stray(span) > first / 100:
            return 0.0
    return stray(span)


def _judged(slopes: Array, noise: Array, claimed: float, size: float, whole: float) -> Agreement:
    best = int(noise.argmin())
    if np.isinf(noise[best]):
        return Agreement(Verdict.UNDECIDED, np.nan, np.inf, claimed, np.nan)
    if not np.isfinite(claimed):
        smooth = noise[best] <= _MOST_NOISE * max(abs(slopes[best]), whole)
        verdict = Verdict.REFUTED if smooth else Verdict.UNDECIDED
        return Agreement(verdict, np.inf, 0.0, claimed, float(slopes[best]))
    gaps = np.where(np.isfinite(slopes), np.abs(slopes - claimed), np.inf)
    if gaps[best] > _MARGIN * noise[best]:
        size = max(size, abs(slopes[best]), _EXACT * whole)
        verdict = Verdict.REFUTED if gaps[best] > TOLERANCE * size else Verdict.OBSERVED
    else:
        best = int(np.maximum(gaps, noise).argmin())
        doubt = max(gaps[best], noise[best])
        if doubt > _MOST_NOISE * size:
            size = max(size, abs(slopes[best]), whole / 100)
        constant = not (size or slopes.any())
        verdict = Verdict.OBSERVED if constant or doubt <= _MOST_NOISE * size else Verdict.UNDECIDED
    unit = size or 1.0
    return Agreement(
        verdict, float(gaps[best] / unit), float(noise[best] / unit), claimed, float(slopes[best])
    )


def _direction(like: Array, scale: Array | float, rng: np.random.Generator) -> Array:
    """A random direction with no entry near 0, so that a fault in any one entry of the gradient shows."""
    uniform = rng.uniform(-0.5, 0.5, like.shape)
    return np.asarray(scale * (uniform + np.copysign(0.5, uniform)))


def _alignment(gradient: Array, direction: Array) -> float:
    return abs(float(np.vdot(gradient, direction)))


def _norm(values: Array) -> float:
    """The Euclidean norm, scaled so that the squares neither overflow nor underflow."""
    largest = float(np.abs(values).max(initial=0))
    return largest * float(np.linalg.norm(values / largest)) if 0 < largest < np.inf else largest
