"""Runs a kernel on every finite float32.

A compiled loop compares each result with a quadratic from `polynomials`. The few results that seem wrong, the
*suspects*, are added to the ordinary scan, and are judged and confirmed with its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numba
import numpy as np

from backproof.checks.kernels import reference
from backproof.checks.kernels.faults import faults_of
from backproof.checks.kernels.kernel import Bulk, KernelError
from backproof.checks.kernels.points import spread
from backproof.checks.kernels.polynomials import BINADE, BINADES, Basis, floats, quadratics
from backproof.checks.kernels.scan import FloatCounts, Readings, Scan, merged, tried
from backproof.checks.progress import progress
from backproof.theory.formulas.arithmetic import Array

# How many wrong results of one batch are kept, and how many may pile up before they are confirmed.
_MOST_KEPT, _MOST_PENDING = 16, 256
# The most inputs that one search evaluates in Arb, which takes tens of microseconds for each.
_MOST_IN_ARB = 2**17


def exhausted(scans: Sequence[Scan], bulk: Bulk) -> list[Scan]:
    """The scans of the value and the slope, extended by the wrong results found among all float32s."""
    searches = [_Sieve(scan) for scan in scans]
    steps = np.arange(bulk.batch, dtype=np.uint32)
    with progress("Trying every float32", len(BINADES)) as advance:
        for binade in BINADES.tolist():
            for start in range(binade, binade + BINADE, bulk.batch):
                if not any(search.is_open for search in searches):
                    break
                try:
                    results: Sequence[Array | None] = bulk.run((steps + np.uint32(start)).view(np.float32))
                except KernelError:
                    results = [None] * len(searches)
                for search, got in zip(searches, results, strict=False):
                    search.take(start, bulk.batch, got)
            advance(1)
    return [search.finished() for search in searches]


@dataclass
class _Sieve:
    """The search of the value, or of the slope. It closes once a crash or too large an error is confirmed."""

    scan: Scan
    counts: Array = field(default_factory=lambda: np.zeros(len(Basis), np.int64))
    pending: list[Readings] = field(default_factory=list)
    is_open: bool = True
    has_nan: bool = False
    in_arb: int = 0

    def __post_init__(self) -> None:
        self._judge_pending()
        if self.is_open:
            self.cells = quadratics(self.scan.judge)

    def take(self, start: int, count: int, got: Array | None) -> None:
        """Screens the results `got` for the `count` floats whose bit patterns begin at `start`.

        `got` is None if the code raised on this batch. The ordinary scan then finds the input that made it
        raise.
        """
        if not self.is_open:
            return
        judge = self.scan.judge
        if got is None:
            points = np.sort(floats(np.arange(start, start + count)))
            more = tried(
                judge,
                self.scan.call,
                points,
                reference.in_float64(judge.formula, points),
                np.zeros(count, bool),
            )
            self.counts[Basis.POINTWISE] += len(more.readings.points)
            self.counts[Basis.UNJUDGED] += count - len(more.readings.points)
            self.scan, self.is_open = replace(self.scan, crash=more.crash), more.crash is None
            self._keep(more.readings.points, more.readings.got, np.array(False))
            return
        first = int(np.searchsorted(self.cells.starts, start, "right")) - 1
        marks = np.empty(count, np.bool_)
        if _screen(
            got,
            start,
            *(column[first:] for column in self.cells),
            judge.dtype.tolerance,
            judge.scale,
            marks,
            self.counts,
        ):
            places = np.flatnonzero(marks)
            if self.has_nan:
                places = places[np.isfinite(got[places])]
            cells = np.searchsorted(self.cells.starts, start + places, "right") - 1
            costly = self.cells.basis[cells] == Basis.COSTLY
            self._keep(floats(start + places), got[places].astype(float), costly)

    def _keep(self, points: Array, got: Array, costly: Array) -> None:
        """Checks suspects against the formula in float64, and then in Arb if they still seem wrong.

        At `costly` points float64 is unreliable, so they go straight to Arb.
        """
        judge, tolerance = self.scan.judge, self.scan.judge.dtype.tolerance
        truth = reference.in_float64(judge.formula, points)
        costly = np.asarray(costly | ~np.isfinite(truth[: judge.order + 1]).all(axis=0))
        fair = judge.fair(points, truth, _blurs(got))
        self._recount(int((~fair & ~costly).sum()), Basis.UNJUDGED)
        suspects = np.flatnonzero(fair & ~costly & (judge.excess(points, truth, got) > tolerance))
        if len(suspects):
            suspects = suspects[judge.rough_excess(points[suspects], got[suspects]) > tolerance]
        suspects = np.r_[suspects, np.flatnonzero(costly)]
        for alike in (suspects[np.isfinite(got[suspects])], suspects[~np.isfinite(got[suspects])]):
            # Arb is slow, so a sample goes first. Only if it shows no fault must the rest be judged too.
            few = spread(alike, _MOST_KEPT)
            if len(few) and not self._finds_fault(points[few], got[few]):
                rest = np.setdiff1d(alike, few)
                if self.in_arb + len(rest) > _MOST_IN_ARB:
                    self._recount(len(rest), Basis.COSTLY)
                elif len(rest):
                    self._finds_fault(points[rest], got[rest])
        if sum(len(each.points) for each in self.pending) > _MOST_PENDING:
            self._judge_pending()

    def _finds_fault(self, points: Array, got: Array) -> bool:
        """Judges in Arb, and keeps a few of the results that are wrong."""
        judge, tolerance = self.scan.judge, self.scan.judge.dtype.tolerance
        self.in_arb += len(points)
        truth = reference.in_arb(judge.formula, points, judge.dtype)
        fair, excess = judge.fair(points, truth, _blurs(got)), judge.excess(points, truth, got)
        self._recount(int((~fair).sum()), Basis.UNJUDGED)
        if len(wrong := np.flatnonzero(fair & (excess > tolerance))):
            strict = judge.strict_excess(points[wrong], judge.neighbourhoods(points[wrong]), got[wrong])
            wrong = spread(wrong[strict > tolerance], _MOST_KEPT)
            sharp = np.ones(len(wrong), bool)
            self.pending.append(Readings(points[wrong], truth[:, wrong], sharp, got[wrong], excess[wrong]))
        return bool(len(wrong))

    def _recount(self, count: int, basis: Basis) -> None:
        """Counts under `basis` this many inputs that were counted as judged, and could not be."""
        for source in (Basis.POINTWISE, Basis.CERTIFIED):
            moved = min(count, self.counts[source])
            self.counts[[source, basis]] += (-moved, moved)
            count -= moved

    def _judge_pending(self) -> None:
        if self.pending:
            self.scan, self.pending = (
                replace(self.scan, readings=merged(self.scan.readings, *self.pending)),
                [],
            )
        faults = faults_of(self.scan)
        self.is_open = not (faults.crash or (faults.inaccurate and faults.inaccurate.confirmed))
        self.has_nan = bool(faults.not_finite and faults.not_finite.confirmed)

    def finished(self) -> Scan:
        complete = self.is_open
        self._judge_pending()
        return replace(self.scan, coverage=FloatCounts(*map(int, self.counts)) if complete else None)


def _blurs(got: Array) -> Array:
    """The `blurs` for `Judge.fair`: a true result near the largest float excuses only an infinity."""
    return np.asarray(3 * np.isinf(got))


@numba.njit(nogil=True, fastmath={"contract"})  # type: ignore[untyped-decorator]
def _screen(
    got: Any,
    start: int,
    starts: Any,
    sizes: Any,
    basis: Any,
    terms: Any,
    tolerance: float,
    scale: float,
    marks: Any,
    counts: Any,
) -> int:
    """Marks the results that are too far from their cell's quadratic, or that have none, and counts them."""
    marked, low, cell = 0, 0, 0
    while low < len(got):
        high = min(len(got), starts[cell] + sizes[cell] - start)
        at_each_input = Basis.POINTWISE.value <= basis[cell] <= Basis.COSTLY.value
        counts[Basis.POINTWISE.value if at_each_input else basis[cell]] += high - low
        results, flags = got[low:high], marks[low:high]
        if basis[cell] >= Basis.POINTWISE.value:
            flags[:] = at_each_input
            marked += (high - low) * at_each_input
        else:
            a, b, c, slack = terms[cell]
            offset = start + low - starts[cell] - (sizes[cell] - 1) / 2
            for i in range(len(results)):
                d = offset + np.int32(i)
                true = a + d * (b + d * c)
                size = abs(true) if abs(true) > scale else scale
                flag = not abs(results[i] - true) <= tolerance * size + slack
                flags[i] = flag
                marked += flag
        low, cell = high, cell + 1
    return marked
