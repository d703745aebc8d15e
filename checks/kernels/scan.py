"""Running an implementation over its inputs, and searching around those where it does worst."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from backproof.checks.kernels.judge import Judge
from backproof.checks.kernels.kernel import Call, KernelError, Output
from backproof.checks.kernels.points import around, spread
from backproof.checks.kernels.reference import screen
from backproof.theory.formulas.arithmetic import Array

_ROUNDS = 4
_PLACES = 24


class Readings(NamedTuple):
    """A kernel's results, `got`, and the true ones, each sorted by `points` along its last axis.

    `truth` is good to a fraction of a ULP where `sharp` is true. `Judge` defines `excess`.
    """

    points: Array
    truth: Array
    sharp: Array
    got: Array
    excess: Array


class Crash(NamedTuple):
    at: float
    true: float
    error: str


class FloatCounts(NamedTuple):
    """How many of all the floats had each kind of reference, in the order of `polynomials.Basis`.

    The `unsettled` ones needed Arb after the search had reached its limit on evaluations in Arb.
    """

    certified: int
    pointwise: int
    unsettled: int
    unjudged: int


@dataclass(frozen=True)
class Scan:
    """The results of one kernel, for the value or the slope in one dtype.

    After a `crash`, only the inputs nearer to 0 than the crash have been tried. `coverage` is set if every
    float32 was tried, although `readings` then gains only some wrong results from that search.
    """

    judge: Judge
    call: Call
    readings: Readings
    habits: tuple[str, ...]
    crash: Crash | None
    coverage: FloatCounts | None = None

    @cached_property
    def judged(self) -> int:
        """The number of inputs at which the result is finite, and a wrong one would have been noticed."""
        if self.coverage:
            return self.coverage.certified + self.coverage.pointwise
        readings = self.readings
        return int((np.isfinite(readings.got) & self.judge.telling(readings.points, readings.truth)).sum())


def scan(judge: Judge, call: Call, points: Array, truth: Array, sharp: Array) -> Scan:
    first = tried(judge, call, points, truth, sharp)
    readings, crash = first.readings, first.crash
    for _ in range(0 if judge.dtype.is_narrow else _ROUNDS):
        if crash or not len(readings.points):
            break
        points = around(readings.points, _worst_places(readings.excess, judge.dtype.tolerance), judge.dtype)
        anchors = np.arange(len(points)) % 32 == 0
        more = tried(judge, call, points, *screen(judge.formula, points, anchors, judge.dtype))
        readings = merged(readings, more.readings)
        crash = more.crash
    return Scan(judge, call, readings, first.habits, crash)


def edges(mask: Array) -> Array:
    """The first and last place of each run of true values."""
    return np.flatnonzero(mask & ~(np.r_[False, mask[:-1]] & np.r_[mask[1:], False]))


def merged(*parts: Readings) -> Readings:
    order = np.argsort(np.concatenate([part.points for part in parts]), kind="stable")
    return Readings(
        *(np.concatenate(same, axis=-1).take(order, axis=-1) for same in zip(*parts, strict=True))
    )


def _worst_places(excess: Array, tolerance: float) -> Array:
    """Where to search next: the worst passing input in each part of the range, and the edges of failures."""
    passing = np.where(excess > tolerance, -np.inf, excess)
    stretches = np.array_split(np.arange(len(excess)), min(_PLACES, len(excess)))
    worst = [stretch[passing[stretch].argmax()] for stretch in stretches]
    borders = np.union1d(edges(excess > tolerance), edges(np.isinf(excess)))
    return np.union1d(worst, spread(borders, _PLACES))


def tried(judge: Judge, call: Call, points: Array, truth: Array, sharp: Array) -> Scan:
    kept = np.flatnonzero(judge.fair(points, truth))
    crash = None
    output = _attempt(call, points[kept], judge.dtype.name)
    if isinstance(output, KernelError):
        kept = kept[np.argsort(np.abs(points[kept]), kind="stable")]

        def outcome(count: int) -> Output | KernelError:
            return _attempt(call, points[np.sort(kept[:count])], judge.dtype.name)

        last = bisect_left(
            range(1, len(kept)), True, key=lambda count: isinstance(outcome(count), KernelError)
        )
        error = again if isinstance(again := outcome(last + 1), KernelError) else output
        crash = Crash(float(points[kept[last]]), float(truth[judge.order, kept[last]]), str(error))
        output, kept = outcome(last), np.sort(kept[:last])
        if isinstance(output, KernelError):
            output, kept = Output(np.empty(0)), kept[:0]
    points, truth, got = points[kept], truth.take(kept, axis=1), judge.dtype.round(output.values)
    readings = Readings(points, truth, sharp[kept], got, judge.excess(points, truth, got))
    return Scan(judge, call, readings, output.habits, crash)


def _attempt(call: Call, points: Array, dtype: str) -> Output | KernelError:
    try:
        return call(points, dtype) if len(points) else Output(points)
    except KernelError as error:
        return error
