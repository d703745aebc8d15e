"""The inputs at which a kernel is tried."""

from functools import cache

import numpy as np

from backproof.checks.kernels.formats import FORMATS, Format
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula

# Ordinary inputs from −4 to 4, each exact in every dtype.
MODERATE = np.arange(-64, 65) / 16

_MOST_BREAKPOINTS = 64
# Upstream gradients that expose a backward pass which drops, clips or squares them. Each is exact in every
# dtype.
_UPSTREAM = np.array([-3, 0.375, 1.5, -0.625, -1.25, 5, -0.1875, 0.75])


def inputs(formula: Formula, dtype: Format) -> tuple[Array, Array]:
    """The sorted inputs, and a mask of the *anchors*: the few at which Arb evaluates the formula too."""
    anchors = [_binades(dtype, 1, sparse=True), np.arange(-160, 161) / 4 + 1 / 11, MODERATE * 1.01]
    breaks = dtype.round(_breakpoints(formula))
    # Distances from each breakpoint in ULPs: the nearest floats, and some so far that a misplaced one shows.
    steps = _both_signs(np.r_[np.arange(5), 2.0 ** np.arange(3, 53)])
    beside = (breaks[:, None] + dtype.ulp(breaks)[:, None] * steps).ravel()
    anchors = [*anchors, beside[::8], breaks, np.array([0, -dtype.largest, dtype.largest])]
    held = _held(np.concatenate(anchors), dtype)
    points = _every_value(dtype) if dtype.is_narrow else np.union1d(_held(beside, dtype), _common(dtype))
    points = np.union1d(points, held)
    mask = np.zeros(len(points), bool)
    mask[np.searchsorted(points, held)] = True
    return points, mask


def upstream_at(points: Array) -> Array:
    """An upstream gradient of mixed signs and sizes.

    Each entry depends only on its own point, so a witness gets the same one when it is run again by itself.
    """
    hashes = points.astype(np.float32).view(np.uint32) * np.uint64(0x9E3779B97F4A7C15)
    return _UPSTREAM[hashes >> np.uint64(61)]


def around(points: Array, places: Array, dtype: Format) -> Array:
    """New points between the neighbours of each of `points[places]`."""
    low, high = points[np.maximum(places - 1, 0)], points[np.minimum(places + 1, len(points) - 1)]
    found = _held(low[:, None] + (high - low)[:, None] * np.linspace(0, 1, 32), dtype)
    return np.setdiff1d(found, points[np.searchsorted(points, found).clip(max=len(points) - 1)])


def spread(items: Array, count: int) -> Array:
    """At most `count` of the items, evenly spaced, with the first and the last."""
    return items.take(np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int))


def _both_signs(values: Array) -> Array:
    return np.concatenate([-values, values])


def _held(values: Array, dtype: Format) -> Array:
    """The distinct finite values that these round to. Adding 0 turns −0 into 0."""
    rounded = dtype.round(values.ravel())
    return np.unique(rounded[np.isfinite(rounded)] + 0.0)


def _exponents(dtype: Format) -> Array:
    return np.arange(np.frexp(dtype.tiny * dtype.eps)[1] - 1, np.frexp(dtype.largest)[1])


@cache
def _every_value(dtype: Format) -> Array:
    return _held(_both_signs(np.ldexp(np.arange(1, 2, dtype.eps), _exponents(dtype)[:, None])), dtype)


def _binades(dtype: Format, each: int, *, sparse: bool = False) -> Array:
    """Random points between successive powers of two. `sparse` takes every eighth of the remote binades."""
    exponents = _exponents(dtype)
    if sparse:
        exponents = exponents[(np.abs(exponents) < 64) | (exponents % 8 == 0)]
    fractions = np.random.default_rng(0).uniform(1, 2, (len(exponents), each))
    return _both_signs(np.ldexp(fractions, exponents[:, None]).ravel())


@cache
def _common(dtype: Format) -> Array:
    """The whole exponent range, round numbers in binary and in decimal, and a fine grid near the origin."""
    exponents = _exponents(dtype)
    positive = [
        np.ldexp(1.0, exponents),
        10.0 ** np.arange(-323, 309),
        np.arange(80_001) / 10_000,
        np.arange(800, 12_801) / 100,
        np.geomspace(1e-8, 1e8, 20_000),
    ]
    parts = [_every_value(FORMATS["float16"]), _binades(dtype, 8192 // len(exponents))]
    return _held(np.concatenate([*parts, _both_signs(np.concatenate(positive))]), dtype)


def _breakpoints(formula: Formula) -> Array:
    """The points nearest to 0 at which the formula changes branch, found by bisection."""
    grid = np.unique(_both_signs(np.r_[np.arange(4097) / 256, np.geomspace(1e-30, 1e30, 4000)]))
    found = [np.zeros(1)]
    for switch in map(Formula, formula.switches):
        signs = np.sign(switch(grid))
        cells = np.flatnonzero(np.abs(np.diff(signs)) > 0)
        low, high = grid[cells], grid[cells + 1]
        for _ in range(60):
            middle = (low + high) / 2
            same = np.sign(switch(middle)) == signs[cells]
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        found.append(np.where(signs[cells] == 0, grid[cells], high))
    zeros = np.unique(np.concatenate(found))
    return zeros[np.argsort(np.abs(zeros))[:_MOST_BREAKPOINTS]]
