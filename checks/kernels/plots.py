"""Plots of a kernel's error, in units in the last place (ULPs)."""

from collections.abc import Callable, Sequence

import numpy as np

from backproof.checks.exhibits import Plot, Series
from backproof.checks.kernels.faults import Faults
from backproof.checks.kernels.scan import Scan
from backproof.theory.formulas.arithmetic import Array

_BINS = 160
_NEAR = 20
# Past this many ULPs no digit is right, in any dtype.
_MOST_ULPS = 1e18

Errors = dict[str, tuple[Array, Array]]


def ulp_errors(scan: Scan, faults: Faults) -> tuple[Array, Array]:
    """Points and their errors, without those that a kink, a jump or flushing to zero excuses."""
    judge, (points, truth, sharp, got, excess) = scan.judge, scan.readings
    passing = excess <= judge.dtype.tolerance
    size = np.abs(truth[judge.order])
    shown = sharp & passing & ((size >= judge.dtype.tiny) | (got != 0) | (size == 0))
    for low, high in faults.inaccurate.ranges if faults.inaccurate else []:
        shown |= (low <= points) & (points <= high) & ~passing & np.isfinite(got)
    true = truth[judge.order, shown]
    return points[shown], np.minimum(np.abs(got[shown] - true) / judge.dtype.ulp(true), _MOST_ULPS)


def ulp_plots(errors: Errors, dtype: str, marks: Sequence[tuple[float, str]]) -> list[Plot]:
    """`errors` are by quantity, and each of `marks` is a witness."""
    caption = "The worst error in each small range of inputs. Lower is better, and 0.5 is correct rounding."
    near = [_worst(name, x, ulps, np.abs(x) <= _NEAR, np.positive) for name, (x, ulps) in errors.items()]
    whole = [
        _worst(f"{name}, t {'<' if sign < 0 else '>'} 0", np.abs(x), ulps, sign * x > 0, np.log)
        for name, (x, ulps) in errors.items()
        for sign in (-1, 1)
    ]
    close, every = [mark for mark in marks if abs(mark[0]) <= _NEAR], [(abs(at), text) for at, text in marks]
    return [
        Plot(f"Error in {dtype}, near the origin", caption, "t", "ULPs", near, log_y=True, marks=close),
        Plot(f"Error in {dtype}, over its range", caption, "|t|", "ULPs", whole, True, True, every),
    ]


def _worst(label: str, x: Array, ulps: Array, kept: Array, axis: Callable[[Array], Array]) -> Series:
    x, ulps = x[kept], np.maximum(ulps[kept], 0.5)
    if len(x):
        places = axis(x)
        bins = np.digitize(places, np.linspace(places.min(), places.max(), _BINS))
        most = np.zeros(_BINS + 1)
        np.maximum.at(most, bins, ulps)
        peaks = np.flatnonzero(ulps == most[bins])
        chosen = peaks[np.unique(bins[peaks], return_index=True)[1]]
        x, ulps = x[chosen], ulps[chosen]
    return Series(label, x, ulps)
