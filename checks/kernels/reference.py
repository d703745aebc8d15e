"""The true value, slope and curvature of a formula, as the three rows of a float64 array."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from backproof.checks.kernels.formats import FORMATS, Format
from backproof.checks.kernels.points import MODERATE
from backproof.theory.formulas.arithmetic import Arithmetic, Array, arb_numbers, mpmath_numbers
from backproof.theory.formulas.expression import VARIABLE, ZERO, Expr, where
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.program import Program

# Precisions to try in turn. The highest is for terms near 1e308 that cancel down to 1e-324.
_ARB_DIGITS = (36, 150, 700, 1500)

# The usual definitions of these functions take exp of a huge number, which Arb and mpmath refuse.
_NEGATIVE = Expr("lt", VARIABLE, ZERO)
_SMALL = Expr("exp", where(_NEGATIVE, VARIABLE, -VARIABLE))
_WITHOUT_OVERFLOW = {
    "sigmoid": Program([where(_NEGATIVE, _SMALL, 1) / (1 + _SMALL)]),
    "softplus": Program([where(_NEGATIVE, 0, VARIABLE) + Expr("log1p", _SMALL)]),
    "bell": Program([_SMALL / (1 + _SMALL) ** 2]),
    "sech2": Program([4 * _SMALL**2 / (1 + _SMALL**2) ** 2]),
}


def in_float64(formula: Formula, points: Array) -> Array:
    # In pieces, so that the program's registers stay in the cache.
    pieces = np.array_split(points, len(points) // 8192 + 1)
    return np.concatenate([np.array(formula.evaluate(piece, 2)) for piece in pieces], axis=1)


def in_arb(formula: Formula, points: Array, dtype: Format) -> Array:
    """Each point gets as many digits as it needs. If even the most fail, float64's result is kept."""
    truth = in_float64(formula, points)
    negligible = dtype.tiny * dtype.eps
    settled = np.frompyfunc(
        lambda ball: ball.rel_accuracy_bits() > 60 or float(ball.rad()) <= negligible, 1, 1
    )
    pending = np.arange(len(points))
    for digits in _ARB_DIGITS:
        with arb_numbers(digits) as numbers:
            balls = np.array(formula.evaluate(numbers.array(points[pending]), 2, _steady(numbers)))
            done, values = settled(balls).astype(bool), balls.astype(float)
        truth[:, pending] = np.where(done & ~np.isnan(values), values, truth[:, pending])
        # More digits do not help outside the domain, or past the range of every dtype.
        hopeless = np.isnan(values[0]) & ~np.isfinite(truth[0, pending]) & (digits > _ARB_DIGITS[0])
        pending = pending[~(done.all(axis=0) | hopeless)]
        if not len(pending):
            break
    return truth


def in_mpmath(formula: Formula, points: Array) -> Array:
    decades = np.abs(np.log10(np.abs(points[points != 0])))
    with mpmath_numbers(100 * (1 + int(decades.max(initial=0) / 25))) as numbers:
        return np.array(formula.evaluate(numbers.array(points), 2, _steady(numbers))).astype(float)


def screen(formula: Formula, points: Array, anchors: Array, dtype: Format) -> tuple[Array, Array]:
    """The truth to well within the tolerance, and a mask of where it is good to a fraction of a ULP.

    Arb evaluates only the `anchors`, a sparse mask of the points. Between two anchors at which float64 agrees
    with Arb, float64 is trusted. Elsewhere the formula as written overflows or cancels, perhaps just as the
    user's code does, so Arb evaluates every point.
    """
    truth = in_float64(formula, points)
    rough, exact = truth[:2, anchors], in_arb(formula, points[anchors], dtype)
    gap, size = np.abs(rough - exact[:2]), np.abs(exact[:2])
    alike = (rough == exact[:2]) | ~(np.isfinite(rough) | np.isfinite(exact[:2]))
    alike |= ~(np.isfinite(rough[0]) | np.isfinite(exact[0]))
    cell = np.cumsum(anchors)

    def between(agreeing: Array) -> Array:
        ends = np.r_[True, (alike | agreeing).all(axis=0), True]
        both: Array = ends[cell] & ends[cell + 1]
        return both

    floor = np.array(scales(formula))[:, None]
    usable = between(gap < dtype.tolerance / 16 * np.maximum(size, floor))
    fine = between(gap < dtype.eps / 8 * np.maximum(size, dtype.tiny)) & (dtype is not FORMATS["float64"])
    redone = ~usable & ~anchors
    truth[:, anchors], truth[:, redone] = exact, in_arb(formula, points[redone], dtype)
    return truth, anchors | redone | fine


def scales(formula: Formula) -> list[float]:
    """The scales that errors of the value and of the slope are measured against.

    The scale of a bounded function is its bound. That of any other is 1, or its size on [−1, 1] if larger.
    """

    def largest(points: Array) -> Array:
        sizes = np.abs(formula.evaluate(points, 1))
        size: Array = np.where(np.isfinite(sizes), sizes, 0).max(axis=1)
        return size

    near, wide, far = (largest(MODERATE * reach / 4) for reach in (1, 32, 1e5))
    sizes = np.maximum(near, np.where(far <= 1.5 * wide, wide, np.minimum(wide, 1)))
    return [float(size) or 1.0 for size in sizes]


@cache
def _steady(numbers: Arithmetic) -> Arithmetic:
    def run(program: Program, x: Any) -> Any:
        return program.run(x, numbers)[0]

    operations = {name: partial(run, program) for name, program in _WITHOUT_OVERFLOW.items()}
    return replace(numbers, operations={**numbers.operations, **operations})
