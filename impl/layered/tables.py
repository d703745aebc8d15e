"""The sups of a formula on many ranges at once, from its table."""

from typing import NamedTuple

import numpy as np

from backproof.impl.compiled.compiler import Entry
from backproof.impl.compiled.lanes import largest, maximum, splat
from backproof.impl.compiled.lookup import sups
from backproof.theory.analysis.cells import Cells, SupTable
from backproof.theory.formulas.arithmetic import Array


class RangeSups(NamedTuple):
    """Of |g|, |g′| and |g″| on a range, and of the rounding error of g and g′ there in units of ε."""

    value: Array
    slope: Array
    bend: Array
    noise: Array


def range_sups(table: SupTable, below: Array, above: Array) -> RangeSups:
    """For each range from −below to above."""
    look_up(cells := table.cells, np.array([-below, above]), found := np.empty((3, len(below))))
    value, slope, bend = found
    return RangeSups(value, slope, bend, cells.noise * (cells.scale + value + slope))


@Entry
def look_up(table: Cells, ends: Array, found: Array) -> None:
    for i in range(ends.shape[1]):
        value, slope, up, down = sups(table, splat(ends[0, i]), splat(ends[1, i]))
        found[0, i], found[1, i], found[2, i] = largest(value), largest(slope), largest(maximum(up, down))
