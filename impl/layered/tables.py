"""Tables of the sups of a formula, which grow with the ranges that a run meets."""

from typing import NamedTuple

import numpy as np

from backproof.impl.compiled.compiler import Entry
from backproof.impl.compiled.lanes import largest, maximum, splat
from backproof.impl.compiled.lookup import sups
from backproof.theory.analysis.cells import Cells, cells
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula


class RangeSups(NamedTuple):
    """Of |g|, |g′| and |g″| on a range, and of the rounding error of g and g′ there in units of ε."""

    value: Array
    slope: Array
    bend: Array
    noise: Array


class SupTable:
    """`bits`, `smooth` and `zoom` are as for `cells`."""

    def __init__(self, formula: Formula, bits: int, smooth: bool, zoom: float) -> None:
        self._formula, self._smooth = formula, smooth
        self.cells = cells(formula, 0, bits, smooth=smooth, zoom=zoom)

    def grow(self, reaches: Array) -> bool:
        """Make room for the finite ones of these distances from 0. Returns whether the table has changed."""
        old, reach = self.cells, np.max(reaches, where=np.isfinite(reaches), initial=0)
        if reach >= old.reach:
            self.cells = cells(self._formula, 2 * reach, old.bits, smooth=self._smooth, zoom=old.zoom)
        return self.cells.half > old.half

    def over(self, below: Array, above: Array) -> RangeSups:
        """For each range from −below to above."""
        look_up(self.cells, np.array([-below, above]), found := np.empty((3, len(below))))
        value, slope, bend = found
        return RangeSups(value, slope, bend, self.cells.noise * (self.cells.scale + value + slope))


@Entry
def look_up(table: Cells, ends: Array, found: Array) -> None:
    for i in range(ends.shape[1]):
        value, slope, up, down = sups(table, splat(ends[0, i]), splat(ends[1, i]))
        found[0, i], found[1, i], found[2, i] = largest(value), largest(slope), largest(maximum(up, down))
