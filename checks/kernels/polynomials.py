"""A formula's value or slope at every float32, as a quadratic for each cell of consecutive floats.

A cell is a range of bit patterns within one binade, so the input is linear in the place within it. The
quadratic is Taylor's, and its error is certified by interval arithmetic. Where the formula as written
overflows or cancels in float64, intervals show nothing. The quadratic is then fitted to values from Arb, and
is used only if its error is proved small in another way.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from backproof.checks.kernels.judge import Judge
from backproof.checks.kernels.reference import in_arb
from backproof.checks.kernels.remainders import Parabola, Remainders
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.intervals import INTERVALS, magnitude

BINADE = 2**23
# The first bit pattern of each binade of finite floats.
BINADES = np.r_[0:255, 256:511] * BINADE
_SPLIT = 16
SMALLEST_CELL = BINADE // _SPLIT**3
# How much of the allowed error may be used up by the error of the quadratic itself.
_SHARE = 1 / 8
_MOST_FITTED = 4096
_NODES = np.sin(np.pi / 2 * np.linspace(-1, 1, 7))
_BATCH = 8192


class Basis(IntEnum):
    """What the results in a cell are compared with."""

    CERTIFIED = 0
    POINTWISE = 1  # no quadratic serves, so the formula is evaluated at each input
    COSTLY = 2  # nor does float64, so that must be done in Arb
    UNJUDGED = 3  # the dtype cannot hold the result, or the input determines no digit of it


class Quadratics(NamedTuple):
    """A row for each cell, in the order of their bit patterns.

    `terms` holds the quadratic's three coefficients, and then the error that is allowed on top of the
    tolerance. The quadratic's variable is the number of floats from the cell's middle.
    """

    starts: Array
    sizes: Array
    basis: Array
    terms: Array


def floats(bits: Array) -> Array:
    return bits.astype(np.uint32).view(np.float32).astype(float)


def quadratics(judge: Judge) -> Quadratics:
    starts, size, levels = BINADES, BINADE, []
    while len(starts):
        parts = [_taylor(judge, some, size) for some in np.array_split(starts, len(starts) // _BATCH + 1)]
        terms, certified, hopeless, loose = (np.concatenate(each) for each in zip(*parts, strict=True))
        basis = np.select([certified, loose], [Basis.CERTIFIED, Basis.COSTLY], Basis.POINTWISE)
        if 0 < (fitted := (hopeless | (size == BINADE)) & ~certified).sum() <= _MOST_FITTED:
            terms[fitted], proved, silent = _fitted(judge, starts[fitted], size)
            silent &= hopeless[fitted]
            basis[fitted] = np.select([proved, silent], [Basis.CERTIFIED, Basis.UNJUDGED], basis[fitted])
        done = np.isin(basis, (Basis.CERTIFIED, Basis.UNJUDGED)) | (size == SMALLEST_CELL)
        levels.append(Quadratics(starts[done], np.full(done.sum(), size), basis[done], terms[done]))
        size //= _SPLIT
        starts = (starts[~done, None] + size * np.arange(_SPLIT)).ravel()
    columns = [np.concatenate(column) for column in zip(*levels, strict=True)]
    return Quadratics(*(column[np.argsort(columns[0])] for column in columns))


def _taylor(judge: Judge, starts: Array, size: int) -> tuple[Array, Array, Array, Array]:
    """Taylor's quadratic for each cell, as `Quadratics.terms`, and three masks of cells.

    `certified`: its error is proved small. `hopeless`: intervals would fail on smaller cells too. `loose`:
    float64 is inaccurate even at a single input.
    """
    formula, dtype, order = judge.formula, judge.dtype, judge.order
    first, last = floats(starts), floats(starts + size - 1)
    middle, spacing, reach = (first + last) / 2, (last - first) / (size - 1), np.abs(last - first) / 2
    span = np.sort([first, last], axis=0)

    def enclosures(points: Array, highest: int) -> list[Array]:
        return [
            np.broadcast_to(each, points.shape) for each in formula.program(highest).run(points, INTERVALS)
        ]

    at, over = enclosures(INTERVALS.array(middle), order + 1), enclosures(span, order + 2)
    # f(c + d) lies in f(c) + f′(c) d + f″(cell) d²/2.
    known = np.array([at[order], at[order + 1], over[order + 2] / 2])
    widths = (known[:, 1] - known[:, 0]) * reach ** np.arange(3)[:, None] / 2
    coefficients = known.mean(axis=1) * spacing ** np.arange(3)[:, None]
    least = np.maximum(magnitude(over[order])[0], judge.scale)
    sway = 2 * np.nan_to_num(magnitude(over[order + 1])[0], posinf=0) * dtype.blur(np.abs(first))
    allowed = _SHARE * (dtype.tolerance * least + sway)
    error = widths.sum(axis=0)
    held = np.maximum(magnitude(over[0])[1], magnitude(over[order])[1]) < dtype.largest * (1 - 8 * dtype.eps)
    wild = magnitude(at[order + 1])[0] * dtype.blur(middle) > np.maximum(magnitude(at[order])[1], judge.scale)
    certified = (error <= allowed) & held & ~formula.may_switch(middle, reach) & ~wild
    unheld = ~(np.maximum(magnitude(at[0])[1], magnitude(at[order])[1]) < dtype.largest)
    # A ripple finer than the dtype's spacing, as in t + sin(t)² at large t, has a curvature that no smaller
    # cell tames. It may still be negligible, which `_fitted` can prove.
    rippled = magnitude(over[order + 2])[1] * dtype.blur(middle) ** 2 > judge.scale
    hopeless = (
        ~(widths[:2].sum(axis=0) <= allowed / 2) | wild | unheld | rippled | formula.may_switch(middle, 0)
    )
    loose = (widths[0] > dtype.tolerance * np.maximum(magnitude(at[order])[0], judge.scale)) & ~wild
    return np.c_[coefficients.T, sway - error], certified, hopeless, loose


def _fitted(judge: Judge, starts: Array, size: int) -> tuple[Array, Array, Array]:
    """Least squares through a few floats of each cell, with its two ends among them.

    Returns the terms, where their error is proved small, and where none of those floats can be judged.
    """
    places = np.rint((_NODES + 1) / 2 * (size - 1))
    points = floats(starts + places[:, None].astype(int))
    truth = in_arb(judge.formula, points.ravel(), judge.dtype).reshape(3, *points.shape)
    true, fair = truth[judge.order], judge.fair(points, truth)
    offsets = (places - (size - 1) / 2) / size
    design = np.vander(offsets, 3, increasing=True)
    coefficients = np.linalg.pinv(design) @ true
    residuals = np.abs(design @ coefficients - true).max(axis=0)
    allowed = _SHARE * judge.dtype.tolerance * np.maximum(np.abs(true).min(axis=0), judge.scale)
    first, last = points[0], points[-1]
    width = (last - first) * size / (size - 1)
    smooth = ~judge.formula.may_switch((first + last) / 2, np.abs(last - first) / 2)
    errors, remainders = np.full(len(starts), np.inf), Remainders(judge.formula, judge.order)
    for cell in np.flatnonzero((residuals <= allowed) & fair.all(axis=0)):
        value, slope, curve = coefficients[:, cell] / width[cell] ** np.arange(3)
        low, high = sorted((first[cell], last[cell]))
        parabola = Parabola(low, high, value, slope, 2 * curve)
        errors[cell] = remainders.bound(parabola, residuals[cell], smooth[cell], allowed[cell])
    # Under such a ripple the slope can be judged only at the crests, where any result would pass.
    silent = ~(fair & judge.telling(points, truth))
    terms = np.c_[coefficients.T / float(size) ** np.arange(3), -errors]
    return terms, np.isfinite(errors), np.asarray(silent.all(axis=0))
