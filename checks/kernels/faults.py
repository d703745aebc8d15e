"""Picks a witness for each kind of fault in a scan.

The scan's suspects are the results that seem wrong. A sample of them is judged again in Arb, and the one that
will be reported is confirmed in mpmath.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from backproof.checks.kernels.kernel import KernelError
from backproof.checks.kernels.points import spread
from backproof.checks.kernels.scan import Scan, edges
from backproof.theory.formulas.arithmetic import Array

_MOST_RANGES = 4
_MOST_RANKED = 50_000
# Rounding errors come and go, so this many right results in a row do not end a range.
_LEAST_GAP = 64


class Mismatch(NamedTuple):
    """A wrong result at the input `at`. `ranges` are the inputs with the same fault; the first holds `at`.

    It is not `confirmed` if the scan found it wrong and mpmath did not. `error` says what the code raised, if
    it did, and `upstream` is the upstream gradient, if that was not 1.
    """

    quantity: str
    at: float
    got: float
    expected: float
    ranges: list[list[float]]
    confirmed: bool = True
    error: str | None = None
    upstream: float | None = None


@dataclass(frozen=True)
class Faults:
    """A witness for each kind of fault that was found.

    `inaccurate` is an error above the tolerance, and `wrong` one that remains when the code runs in float64.
    `coarse` is an error within the tolerance that is still large relative to a tiny true result.
    """

    crash: Mismatch | None
    not_finite: Mismatch | None
    inaccurate: Mismatch | None
    wrong: Mismatch | None
    coarse: Mismatch | None


def faults_of(scan: Scan) -> Faults:
    readings, tolerance = scan.readings, scan.judge.dtype.tolerance
    broken = np.isinf(readings.excess)
    off = (readings.excess > tolerance) & ~broken
    onsets, _, truths = _retried(scan, broken)
    # The witness is the failing input nearest to 0, and a positive one if there is any.
    not_finite = _witness(
        scan, broken, onsets, truths, (readings.points[onsets] < 0, np.abs(readings.points[onsets]))
    )
    places, excess, truths = _retried(scan, off)
    stays = _stays_in_float64(scan, places, truths)
    inaccurate = _witness(scan, off, places, truths, _preference(readings.points[places], excess))
    if not stays.all():
        places, excess, truths = places[stays], excess[stays], truths[..., stays]
        wrong = _witness(scan, off, places, truths, _preference(readings.points[places], excess))
    else:
        wrong = inaccurate
    return Faults(_crash(scan), not_finite, inaccurate, wrong, _coarse(scan))


def _retried(scan: Scan, suspect: Array) -> tuple[Array, Array, Array]:
    """Judges a sample of the suspects in Arb. Returns the places of those that are wrong, their excess, and
    the true results around them."""
    readings, everywhere, borders = scan.readings, np.flatnonzero(suspect), edges(suspect)
    sizes = np.abs(readings.points)
    # Many suspects may lie beside a kink, where either slope is right. They are ranked by an excess that
    # allows for kinks, so that they do not crowd out a real fault.
    ranked = spread(everywhere, _MOST_RANKED)
    rough = scan.judge.rough_excess(readings.points[ranked], readings.got[ranked])
    chosen = [
        ranked[np.argsort(-rough)[:10]],
        spread(borders, 100),
        spread(everywhere, 50),
        borders[np.argsort(sizes[borders])[:10]],
        everywhere[np.argsort(-readings.excess[everywhere])[:10]],
    ]
    places = np.unique(np.concatenate(chosen))
    truths = scan.judge.neighbourhoods(readings.points[places])
    excess = scan.judge.strict_excess(readings.points[places], truths, readings.got[places])
    guilty = excess > scan.judge.dtype.tolerance
    return places[guilty], excess[guilty], truths[..., guilty]


def _stays_in_float64(scan: Scan, places: Array, truths: Array) -> Array:
    """Which errors remain when the code runs in float64. The others come from rounding, not the formula."""
    points, judge = scan.readings.points[places], scan.judge
    # Code that is wrong at x == 0.1 is wrong at another float in each dtype, so both are tried.
    twins = np.r_[points, [float(judge.dtype.show(point)) for point in points]]
    try:
        got = scan.call(twins, "float64").values if len(points) else points
    except KernelError:
        return np.ones(len(points), bool)
    excess = [judge.strict_excess(points, truths, half) for half in np.split(got, 2)]
    stays: Array = np.fmax(*excess) > judge.dtype.tolerance
    return stays


def _preference(points: Array, excess: Array) -> tuple[Array, Array]:
    """Keys for `np.lexsort` that prefer an error near the worst, and among those an input near 1 in size."""
    capped = np.minimum(excess, 1)
    return np.abs(np.log(np.abs(points))), capped < capped.max(initial=0) / 2


def _witness(
    scan: Scan, suspect: Array, places: Array, truths: Array, keys: tuple[Array, Array]
) -> Mismatch | None:
    if not len(places):
        return None
    readings, judge = scan.readings, scan.judge
    for i in np.lexsort(keys)[:5]:
        at, got = float(readings.points[places[i]]), float(readings.got[places[i]])
        screened = float(truths[judge.order, 0, i])
        if (true := judge.confirm(at, got, screened)) is not None:
            break
    ranges = _ranges(readings.points, np.flatnonzero(suspect), places, at)
    return Mismatch(judge.quantity, at, got, screened if true is None else true, ranges, true is not None)


def _ranges(points: Array, suspects: Array, guilty: Array, at: float) -> list[list[float]]:
    """A few ranges of inputs that show the fault, the one that holds `at` first.

    The suspects are split at their widest gaps. Each part is trimmed to its runs of consecutive suspects that
    hold a `guilty` one, which Arb has found wrong.
    """
    gaps = np.diff(suspects)
    widest = np.argsort(-gaps)[: _MOST_RANGES - 1]
    cuts = np.sort(suspects[widest[gaps[widest] > _LEAST_GAP + len(suspects) // 20] + 1])
    parts = np.split(guilty, np.searchsorted(guilty, cuts))
    starts, ends = suspects[np.r_[True, gaps > 1]], suspects[np.r_[gaps > 1, True]]
    runs = [np.searchsorted(ends, part[[0, -1]]) for part in parts if len(part)]
    ranges = [[float(points[starts[first]]), float(points[ends[last]])] for first, last in runs]
    return sorted(ranges, key=lambda ends: not ends[0] <= at <= ends[1])


def _crash(scan: Scan) -> Mismatch | None:
    if scan.crash is None:
        return None
    at, true, error = scan.crash
    confirmed = scan.judge.confirm(at, np.nan, true) is not None
    return Mismatch(scan.judge.quantity, at, np.nan, true, [[at, at]], confirmed, error)


def _coarse(scan: Scan) -> Mismatch | None:
    judge, (points, truth, sharp, got, excess) = scan.judge, scan.readings
    judged = np.flatnonzero(sharp & (excess <= judge.dtype.tolerance))
    points, truth, got = points[judged], truth[:, judged], got[judged]
    places = np.flatnonzero(judge.is_coarse(points, truth, got))
    if not len(places):
        return None
    relative = np.abs(got[places] / truth[judge.order, places] - 1)
    worst = places[np.lexsort(_preference(points[places], relative))[0]]
    at, true = float(points[worst]), float(truth[judge.order, worst])
    return Mismatch(judge.quantity, at, float(got[worst]), true, _ranges(points, places, places, at))
