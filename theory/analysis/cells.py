"""Upper bounds of |g|, |g′|, g″ and −g″ over cells of the line, for ranges to be looked up in constant time.

The formula must meet (A1), so that the larger |g″| of two branches is a Lipschitz constant across their
join. Cell edges are the doubles 4 + zoom·|z| that have `bits` binary places, so a cell's number can be read
from a double's bits, and cells widen with |z|. The outermost cell on each side holds infinity.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.intervals import EPSILON, INTERVALS, magnitude

_FEWEST_OCTAVES, _MOST_OCTAVES = 4, 40
_ROUNDING_PROBES = np.concatenate([np.linspace(-1, 1, 8), np.linspace(-8.3, 8.1, 24)])
_MOST_REPAIRS = 48


class Cells(NamedTuple):
    """`maxima[level, i, which]`, flattened, covers the 2^level cells from i on; `half` cells lie below 0.

    In a type of machine epsilon ε, g and g′ are computed to within ε·noise·(scale + |g| + |g′|).
    """

    maxima: Array
    bits: int
    half: int
    noise: float
    scale: float
    zoom: float

    @property
    def reach(self) -> float:
        return (4.0 * 2.0 ** ((self.half - 1) >> self.bits) - 4) / self.zoom

    def over(self, low: float, high: float) -> Array:
        """The four bounds on the range between two points."""
        first, last = sorted((self._cell(low), self._cell(high)))
        level = (last - first + 1).bit_length() - 1
        rows = self.maxima.reshape(-1, 2 * self.half, 4)[level]
        return np.asarray(np.maximum(rows[first], rows[last + 1 - (1 << level)]))

    def _cell(self, z: float) -> int:
        fraction, exponent = math.frexp((abs(z) if abs(z) < self.reach else self.reach) * self.zoom + 4)
        outward = ((exponent - 3) << self.bits) + int((2 * fraction - 1) * 2**self.bits)
        return self.half + (~outward if math.copysign(1, z) < 0 else outward)


def cells(formula: Formula, reach: float, bits: int, *, smooth: bool = True, zoom: float = 1.0) -> Cells:
    """A table that covers [−reach, reach], as far as its limit of 4·10¹² ÷ `zoom` allows.

    Unless the formula is `smooth` in the sense of (A1), the table serves only to size rounding errors.
    `zoom` is a power of 2, by which the cells near 0 are narrower.
    """
    reach *= zoom
    octaves = math.ceil(math.log2(reach / 4 + 1)) if reach < 2.0**_MOST_OCTAVES else _MOST_OCTAVES
    return _table(formula, max(octaves + octaves % 2, _FEWEST_OCTAVES), bits, smooth, zoom)


class SupTable:
    """A formula's `cells`, which grow with the ranges that a run meets."""

    def __init__(self, formula: Formula, bits: int, smooth: bool, zoom: float = 1.0) -> None:
        self._formula, self._smooth = formula, smooth
        self.cells = cells(formula, 0, bits, smooth=smooth, zoom=zoom)

    def grow(self, reaches: Array) -> bool:
        """Make room for the finite ones of these distances from 0. Returns whether the table has changed."""
        old, reach = self.cells, np.max(reaches, where=np.isfinite(reaches), initial=0)
        if reach >= old.reach:
            self.cells = cells(self._formula, 2 * reach, old.bits, smooth=self._smooth, zoom=old.zoom)
        return self.cells.half > old.half


@lru_cache(maxsize=32)
def _points(octaves: int, bits: int, zoom: float) -> Array:
    """The cells as intervals, and after them the points at which rounding is measured."""
    octave, place = np.divmod(np.arange((octaves << bits) + 1), 1 << bits)
    edges = np.ldexp(1 + place / (1 << bits), octave + 2) - 4
    edges = np.concatenate([-edges[:0:-1], edges])
    # Cells overlap a little, which covers the rounding of the ranges that are looked up.
    overlap = (np.abs(edges) + 4) * 2.0**-40
    spans = np.array([(edges - overlap)[:-1], (edges + overlap)[1:]]) / zoom
    return np.concatenate([spans, INTERVALS.array(_ROUNDING_PROBES)], axis=1)


@lru_cache(maxsize=64)
def _table(formula: Formula, octaves: int, bits: int, smooth: bool, zoom: float) -> Cells:
    points, count = _points(octaves, bits, zoom), 2 * octaves << bits
    with np.errstate(all="ignore"):
        enclosures = np.empty((3, *points.shape))
        for order, enclosure in enumerate(formula.program(2).run(points, INTERVALS)):
            enclosures[order] = enclosure
        low, high = enclosures[:, 0, :count], enclosures[:, 1, :count]
        bounds = np.vstack([np.maximum(-low[:2], high[:2]), high[2], -low[2]])
        if smooth and not np.isfinite(bounds).all():
            _repair(formula, points[:, :count], bounds)
        noise, scale = _rounding(enclosures[:2, :, count:])
    maxima = np.full(((count + 2).bit_length(), count + 2, 4), np.inf)
    maxima[0, 1:-1] = np.where(np.isnan(bounds), np.inf, bounds).T
    for level in range(1, len(maxima)):
        span = 1 << (level - 1)
        np.maximum(maxima[level - 1, :-span], maxima[level - 1, span:], out=maxima[level, :-span])
    return Cells(maxima.ravel(), bits, count // 2 + 1, noise, scale, zoom)


def _rounding(at_points: Array) -> tuple[float, float]:
    """The table's `noise` and `scale`. The enclosure of a point is as wide as its rounding error can be."""
    sizes = np.abs(at_points).max(axis=1).sum(axis=0)
    sizes[~np.isfinite(sizes)] = 0
    scale = float(sizes[:8].max())
    sizes = magnitude(at_points.swapaxes(0, 1))[0].sum(axis=0)
    sizes[~np.isfinite(sizes)] = 0
    relative = (at_points[:, 1] - at_points[:, 0]) / (2 * EPSILON * (scale + sizes) + 1e-290)
    return float(relative[np.isfinite(relative)].max(initial=1)), scale


def _repair(formula: Formula, spans: Array, bounds: Array) -> None:
    """Ask Arb where intervals give no bound, as at a removable point, and where they are loose near one."""
    from backproof.theory.analysis.enclosure import sup_abs

    centres = spans.mean(axis=0)
    for order, sampled in enumerate(np.abs(formula.evaluate(centres, 2))):
        typical = np.nanmax(sampled[np.abs(centres) < 4], initial=0)
        rows = bounds[order : 4 if order == 2 else order + 1]
        poor = np.flatnonzero(~(rows.max(axis=0) <= 4 * np.fmax(sampled, typical)) & (sampled < 1e300))
        for stretch in np.split(poor, np.flatnonzero(np.diff(poor) > 1) + 1)[:_MOST_REPAIRS]:
            for piece in filter(len, np.array_split(stretch, 4)):
                upper = sup_abs(formula, order, spans[0, piece[0]], spans[1, piece[-1]], tolerance=0.1).upper
                rows[:, piece] = np.fmin(rows[:, piece], float(upper) * (1 + 4 * EPSILON) + 1e-300)
