"""Proved bounds on how far a quadratic is from a formula, where intervals in float64 overflow or cancel."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import floor, log2

from flint import arb

from backproof.theory.analysis.asymptotics import Approach, values_from
from backproof.theory.analysis.effort import OutOfWork, Undecided, effort
from backproof.theory.analysis.ranges import range_of
from backproof.theory.analysis.spans import LINE, Span
from backproof.theory.formulas.derivative import derivative
from backproof.theory.formulas.expression import VARIABLE, ZERO, Expr
from backproof.theory.formulas.formula import Formula

# The share of the limit on a proof's work that one range gets.
_SHARE = 0.01


@dataclass(frozen=True)
class Parabola:
    """`value + slope·d + bend·d²/2`, where d is the distance from the middle of [low, high]."""

    low: float
    high: float
    value: float
    slope: float
    bend: float


@dataclass(frozen=True)
class Remainders:
    """Bounds for f, the formula (`order` 0) or its slope (`order` 1), on ranges that do not contain 0."""

    formula: Formula
    order: int

    def bound(self, parabola: Parabola, at_ends: float, smooth: bool, enough: float) -> float:
        """A bound on |f − parabola| that is at most `enough`, or else infinity.

        `at_ends` bounds that gap at the range's two ends. `smooth` says that the formula keeps to one branch
        there.
        """
        try:
            with effort(_SHARE):
                bounds = (float(abs(gap).hi) for gap in self._gaps(parabola, at_ends, smooth))
                return next((bound for bound in bounds if bound <= enough), float("inf"))
        except (OutOfWork, Undecided):
            return float("inf")

    def _gaps(self, parabola: Parabola, at_ends: float, smooth: bool) -> Iterator[Span]:
        def exact(x: float) -> Span:
            return Span.of(arb(x))

        cell = Span(arb(parabola.low), arb(parabola.high))
        middle = exact((parabola.low + parabola.high) / 2)
        value, slope, bend = exact(parabola.value), exact(parabola.slope), exact(parabola.bend)
        offset = cell - middle
        sag = abs(offset) * abs(offset) * exact(0.5)
        f, curvature = self._derivatives
        if smooth and (inverse := (cell * cell).reciprocal()):
            # A function departs from its chord by at most its second derivative times `sag`.
            scaled = _expanded(curvature * VARIABLE**2, parabola)
            yield abs(scaled * inverse - bend) * sag + exact(at_ends)
        for values in (_expanded(f, parabola), range_of(f, cell) or LINE):
            yield values - (value + slope * offset + bend * sag)
        # A ripple on a line, as in t + sin(t)², has a large curvature and still hardly shows in f/t.
        yield (_expanded(f / VARIABLE, parabola) - slope) * cell - (value - slope * middle + bend * sag)

    @cached_property
    def _derivatives(self) -> tuple[Expr, Expr]:
        """f and f″."""
        f = derivative(self.formula.lowered) if self.order else self.formula.lowered
        return f, derivative(derivative(f))


def _expanded(expr: Expr, parabola: Parabola) -> Span:
    """An enclosure of `expr` on the parabola's range, from its asymptotic expansion at infinity or at 0.

    An expansion sees terms cancel, which intervals do not.
    """
    nearest, furthest = sorted(map(abs, (parabola.low, parabola.high)))
    side = 1 if parabola.high > 0 else -1
    if nearest >= 4:
        return values_from(expr, Approach(None, side), 2 ** floor(log2(nearest)))
    if furthest <= 1 / 4:
        return values_from(expr, Approach(ZERO, side), 2 ** floor(-log2(furthest)))
    return LINE
