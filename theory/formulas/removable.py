"""Filled-in removable points, such as 0 in `where(t == 0, 1, sin(t)/t)`.

At one, the rules of differentiation give the wrong slope. Near one, floating point cancels.
"""

from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from backproof.theory.formulas.arithmetic import FLOAT64, Array, arb_numbers
from backproof.theory.formulas.derivative import derivative
from backproof.theory.formulas.expression import (
    COMPARISONS,
    VARIABLE,
    ZERO,
    Expr,
    nodes,
    number,
    rational,
    substitute,
    where,
)
from backproof.theory.formulas.intervals import INTERVALS
from backproof.theory.formulas.program import Program

_DEGREE, _REACHES, _ACCURACY = 9, 0.25 / 2.0 ** np.arange(12), 2e-15
_TRIAL_POINTS = np.concatenate([[1e-9, 1e-6, 1e-3], np.linspace(0.01, 1, 23)])


class Side(NamedTuple):
    """`sign` is +1 for the right side of the point, and −1 for its left."""

    point: Fraction
    sign: int


def special_points(function: Program) -> list[Fraction]:
    """The points that may be removable: those that `t == c` singles out, or where one branch is undefined."""
    points = _breakpoints(function.roots[0])
    if not points:
        return []
    with np.errstate(all="ignore"):
        defined = np.isfinite(
            sum(0.0 * part for part in function.registers(np.array([*points], float), FLOAT64))
        )
    return [point for (point, alone), fine in zip(points.items(), defined, strict=True) if alone or not fine]


def filled_in(slope: Expr, points: list[Fraction]) -> Expr:
    """At each point, a derivative is the limit of its neighbours' derivatives."""
    for point in points:
        if (limit := _limit(slope, point)) is not None:
            slope = where(Expr("eq", VARIABLE, number(point)), limit, slope)
    return slope


def cancelling_sides(program: Program, centres: list[Fraction]) -> list[Side]:
    """The sides of these points on which float64 loses the digits of some result."""
    sides = [Side(point, sign) for point in centres for sign in (1, -1)]
    points = np.array([[float(point) + sign * step for point, sign in sides] for step in (1e-6, _REACHES[0])])
    lost = np.zeros(len(sides), bool)
    with np.errstate(all="ignore"):
        for ends in program.run(INTERVALS.array(points.ravel()), INTERVALS):
            low, high = np.broadcast_to(ends, (2, points.size)).reshape(2, *points.shape)
            lost |= ~(high[0] - low[0] <= 1e-11 * np.abs(low + high).max(axis=0)) | np.isinf(high[0] - low[0])
    return [side for side, flagged in zip(sides, lost, strict=True) if flagged]


def steadied(root: Expr, sides: list[Side]) -> Expr:
    """The expression for float64: on each side, a polynomial that matches it to rounding takes its place."""
    program = Program([root])
    for point, sign in sides:
        for reach in sign * _REACHES:
            if (coefficients := _interpolant(program, point, reach)) is not None:
                x = (VARIABLE - point) * (1 / reach)
                inside = Expr("and", Expr("lt", ZERO, x), Expr("lt", x, number(1)))
                root = where(inside, reduce(lambda p, c: p * x + c, map(number, coefficients[::-1])), root)
                break
    return root


def _interpolant(program: Program, point: Fraction, reach: float) -> Array | None:
    """A polynomial that matches the program to rounding, in x = (t − point)/reach on (0, 1); or None."""

    def precisely(x: Array) -> Array:
        with arb_numbers(200) as numbers:
            values = program.run(numbers.number(point) + numbers.array(x * reach), numbers)[0]
            return np.broadcast_to(values, x.shape).astype(float)

    with np.errstate(all="ignore"):
        # The constant term is set apart, so that the interpolation's own rounding stays below it.
        truth = precisely(_TRIAL_POINTS)
        fitted = Chebyshev.interpolate(lambda x: precisely(x) - truth[0], _DEGREE, [0, 1])
        polynomial = fitted.convert(kind=Polynomial) + truth[0]
        close = np.abs(polynomial(_TRIAL_POINTS) - truth) <= _ACCURACY * np.abs(truth).max()
    return polynomial.coef if close.all() and np.isfinite(polynomial.coef).all() else None


def _breakpoints(function: Expr) -> dict[Fraction, bool]:
    """Where each comparison that is linear in the variable changes, and whether it is an `==`."""
    found: dict[Fraction, bool] = {}
    for node in nodes(function):
        if node.op in COMPARISONS and (gradient := rational(derivative(gap := node.args[0] - node.args[1]))):
            offset = rational(substitute(gap, {VARIABLE: ZERO}))
            if offset is not None and abs(point := -offset / gradient) < 1e300:
                found[point] = found.get(point) or node.op == "eq"
    return found


def _limit(expr: Expr, point: Fraction) -> Fraction | None:
    """The limit from the right. None unless the values at two very near points agree, or fall towards 0."""
    with arb_numbers(1500) as numbers:
        program = Program([expr])
        a, b = (program.run(numbers.number(point + Fraction(1, 10**k)), numbers)[0][0] for k in (150, 140))
        if abs(a) * 10**500 < 1 or abs(a) * 1000 < abs(b):
            return Fraction(0)
        if not abs(a - b) * 10**20 < abs(a) < 10**500:
            return None
        # Rounded to 100 digits, a limit such as ½ comes out exact.
        return Fraction(a.mid().str(100, radius=False))
