"""Running extremes and counts over the rows of a run, in memory that does not grow with its length."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from backproof.impl.compiled import rows as at
from backproof.impl.trajectory import Stretch
from backproof.theory.formulas.arithmetic import Array

# Past this the square of a gradient may overflow, so the run counts as having blown up.
BLOW_UP = 1e100
_EVENLY_KEPT = 4096
# The cycles that are plotted are these powers of their number.
_PLOTTED = np.linspace(0, 1, 240)
_PAPER = slice(at.PAPER_DELTA + 1)


class Witness(NamedTuple):
    """One cycle, with what it takes to recompute it."""

    stretch: Stretch
    offset: int
    row: Array

    @property
    def cycle(self) -> int:
        return self.stretch.first + self.offset


def sides(rows: Array, inequality: int) -> Array:
    """Observed, bound, allowance and step, along the first axis."""
    return rows[..., at.column(inequality, 0) : at.column(inequality + 1, 0)].T


class Census:
    """Counts how many numbers in each of several streams lie below a limit that is known only at the end.

    Past a few thousand it keeps a histogram, and leaves out the quarter octave that holds the limit.
    """

    def __init__(self, streams: int) -> None:
        self._recent = np.zeros((streams, 0))
        self._bins: Array | None = None

    def add(self, values: Array) -> None:
        self._recent = np.concatenate([self._recent, values], axis=1)
        if self._recent.shape[1] > _EVENLY_KEPT:
            counts = np.array([np.bincount(self._bin(stream), minlength=1 << 13) for stream in self._recent])
            self._bins, self._recent = counts if self._bins is None else counts + self._bins, values[:, :0]

    def below(self, stream: int, limit: float) -> int:
        earlier = (
            0 if self._bins is None else self._bins[stream, : self._bin(np.array([limit], float))[0]].sum()
        )
        return int(earlier + np.count_nonzero(self._recent[stream] < limit))

    @staticmethod
    def _bin(values: Array) -> Array:
        return np.abs(values).view(np.int64) >> 50


@dataclass
class Sums:
    """What the summed lemma and the batch method's descent need."""

    rates: float = 0.0
    bounds: float = 0.0
    fall: float = 0.0
    least_gradient: float = np.inf
    informative: int = 0
    rises: int = 0
    must_fall: int = 0


class Tally:
    """The extremes and counts of a run so far.

    A score is (observed − allowance) ÷ bound. Above 1, or above the paper's constant, it is a violation.
    """

    def __init__(self, cycles: int, columns: int) -> None:
        self.cycles, inequalities = 0, (columns - at.HEADER) // 4
        self.blow_up: Witness | None = None
        self.last = np.full(columns, np.nan)
        self.peaks = np.zeros(columns)
        self.scores = np.full(inequalities, -np.inf)
        self.worst: dict[int, Witness] = {}
        self.first_broken: dict[int, Witness] = {}
        self.broken, self.resolved = np.zeros((2, inequalities), int)
        # Each allowance over its power of η, then η ÷ ‖∇E‖².
        self.census = Census(_PAPER.stop + 1)
        self.sums = Sums()
        self.stride = -(-cycles // _EVENLY_KEPT)
        self.plotted = np.rint(max(cycles, 1) ** _PLOTTED).astype(int) - 1
        self._kept: list[tuple[Array, Array]] = []

    def add(self, stretch: Stretch, rows: Array) -> None:
        """Take the rows of the next stretch, up to the one where the run blows up."""
        sane = (rows[:, at.WEIGHTS] < BLOW_UP) & np.isfinite(
            rows[:, at.FINAL_ERROR] + rows[:, at.FINAL_GRADIENT]
        )
        if not sane.all():
            end = int(sane.argmin())
            self.blow_up, rows = Witness(stretch, end, rows[end]), rows[:end]
        if len(rows):
            with np.errstate(all="ignore"):
                self._add(stretch, rows, np.ascontiguousarray(rows.T))

    def history(self) -> tuple[Array, Array]:
        """The numbers and the rows of the kept cycles: evenly spaced ones, and more of the early ones."""
        if len(self._kept) != 1:
            numbers, rows = zip((np.zeros(0, int), np.zeros((0, len(self.last)))), *self._kept, strict=True)
            self._kept = [(np.concatenate(numbers), np.concatenate(rows))]
        return self._kept[0]

    def sample(self) -> Array:
        """The rows of evenly spaced cycles; of all, in a run of up to 4,096."""
        numbers, rows = self.history()
        return rows if self.stride == 1 else rows[numbers % self.stride == 0]

    def thinned(self) -> tuple[Array, Array]:
        """Cycles spaced evenly on a logarithmic axis."""
        numbers, rows = self.history()
        chosen = np.isin(numbers, self.plotted) | (numbers == self.cycles - 1)
        return numbers[chosen], rows[chosen]

    def _add(self, stretch: Stretch, rows: Array, columns: Array) -> None:
        observed, bound, allowance, _ = columns[at.HEADER :].reshape(-1, 4, len(rows)).transpose(1, 0, 2)
        usable = np.isfinite(bound + allowance) & (observed >= 0)
        resolved = usable & (allowance < bound)
        scores = (observed - allowance) / bound
        scores[~(usable & (scores >= 0))] = -1
        self.resolved += np.count_nonzero(resolved, axis=1)
        places, highest = scores.argmax(axis=1), scores.max(axis=1)
        for i in np.flatnonzero(highest > self.scores).tolist():
            self.scores[i], self.worst[i] = (
                highest[i],
                Witness(stretch, int(places[i]), rows[places[i]].copy()),
            )
        for i in (_PAPER.stop + np.flatnonzero(highest[_PAPER.stop :] > 1)).tolist():
            broken = np.flatnonzero(scores[i] > 1)
            self.broken[i] += len(broken)
            self.first_broken.setdefault(i, Witness(stretch, int(broken[0]), rows[broken[0]].copy()))

        rate, square, B = columns[at.RATE], columns[at.GRADIENT] ** 2, bound[at.LOCAL_DELTA]
        self.census.add(
            np.vstack([np.where(usable[_PAPER], allowance[_PAPER] / bound[_PAPER], np.inf), rate / square])
        )
        self.sums.rates += rate.sum()
        self.sums.fall -= columns[at.CHANGE].sum()
        self.sums.bounds += (B + allowance[at.LOCAL_DELTA]).sum()
        self.sums.least_gradient = np.minimum(self.sums.least_gradient, columns[at.GRADIENT].min())
        self.sums.informative += int(np.count_nonzero(resolved[at.LOCAL_DELTA] & (rate * square > B)))
        self.sums.rises += int(np.count_nonzero(columns[at.CHANGE] > allowance[at.LOCAL_DELTA]))
        self.sums.must_fall += int(np.count_nonzero(rate * columns[at.LIPSCHITZ] <= 2))
        self.peaks = np.maximum(self.peaks, columns.max(axis=1))

        numbers = np.arange(self.cycles, self.cycles + len(rows))
        kept = numbers % self.stride == 0
        kept[self.plotted[(self.plotted >= numbers[0]) & (self.plotted <= numbers[-1])] - numbers[0]] = True
        self._kept.append((numbers[kept], rows[kept]))
        self.cycles, self.last = self.cycles + len(rows), rows[-1].copy()
