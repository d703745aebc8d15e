"""Certified suprema of |g|, |g′| and |g″|, by branch and bound on Taylor models."""

import heapq
import itertools
import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from flint import arb

from backproof.theory.analysis.asymptotics import Approach, values_near
from backproof.theory.analysis.defects import Survey, is_analytic, survey
from backproof.theory.analysis.effort import OutOfWork, Undecided, check_work, effort
from backproof.theory.analysis.exact import vanishes
from backproof.theory.analysis.periods import repetition
from backproof.theory.analysis.pieces import UNDEFINED, Piece, value_at
from backproof.theory.analysis.points import hull
from backproof.theory.analysis.ranges import range_of, value_of
from backproof.theory.analysis.simplify import nth_derivative
from backproof.theory.analysis.smoothness import smoothness
from backproof.theory.analysis.spans import (
    INF,
    LINE,
    Span,
    float_above,
    float_below,
    split_point,
    to_fraction,
)
from backproof.theory.analysis.taylor import coefficients
from backproof.theory.formulas.expression import Expr, number
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.global_state import SERIES_TERMS
from backproof.theory.formulas.truth import Truth

_MOST_LOCAL_ZEROS = 100
_BISECTIONS_PER_SURVEY = 8


@dataclass(frozen=True)
class Enclosure:
    """lower ≤ sup ≤ upper, and the function comes up to `lower` near `at`. Both bounds are exact numbers."""

    lower: arb
    upper: arb
    at: float

    @property
    def floats(self) -> list[float]:
        """[lower, upper], rounded outward."""
        return [float_below(self.lower), float_above(self.upper)]


def sup_abs(
    formula: Formula,
    order: int,
    low: float | arb,
    high: float | arb,
    *,
    tolerance: float = 1e-6,
    cells: int = 400,
) -> Enclosure:
    """The sup on [low, high] of |g|, |g′| or Lip g′, for order 0, 1 or 2. Ends that are balls count in full.

    The width is at most `tolerance` relative to the sup, unless that takes more than `cells` bisections.
    The upper bound is +∞ if there is none, as for Lip g′ on an interval that touches a kink.
    """
    with effort():
        search = _SupSearch(formula.lowered, order, Span(arb(low), arb(high)))
        try:
            search.keep_to_one_period()
            upper = search.run(tolerance, cells)
        except (Undecided, OutOfWork):
            upper = INF
        return Enclosure(search.lower, upper, float(search.at))


def ball_derivatives(formula: Formula, ball: arb, order: int) -> list[arb]:
    """Enclosures of g, g′, … g^(order) over a ball; NaN where there is none.

    Across a switch they are the hull of the branches up to order 2, whether or not the branches join
    smoothly, and NaN from order 3 on.
    """
    unbounded = [arb.nan()] * (order + 1)
    with effort():
        try:
            span = Span.of(ball)
            near = [
                piece
                for piece in _survey(formula.lowered, span).pieces
                if span.meets(hull(piece.low, piece.high))
            ]
            if not span.finite or any(piece.branch is UNDEFINED for piece in near):
                return unbounded
            parts = [_Portion(formula.lowered, piece, span) for piece in near]
            found = [part.derivatives(order if len(parts) == 1 else min(order, 2)) for part in parts]
            found += [[value.ball, *found[0][1:]] for _, value in _join_values(formula.lowered, near)]
        except (Undecided, OutOfWork):
            return unbounded
        hulls = found[0]
        for other in found[1:]:
            hulls = [a.union(b) for a, b in zip(hulls, other, strict=True)]
        return hulls + unbounded[len(hulls) :]


def _survey(expr: Expr, span: Span) -> Survey:
    """The survey of the whole line, unless a survey of the span alone may reach further."""
    found = survey(expr)
    if abs(span).hi < 1e9 and any(span.meets(hull(doubt.low, doubt.high)) for doubt in found.doubts):
        low, high = (
            to_fraction(end.floor()) + Fraction(pad, 7) for end, pad in ((span.lo, -1), (span.hi, 8))
        )
        return survey(expr, number(low), number(high), _MOST_LOCAL_ZEROS)
    return found


def _join_values(expr: Expr, row: list[Piece]) -> list[tuple[Span, Span]]:
    """The points between the pieces, with the formula's values there."""
    points = [piece.low for piece in row[1:] if piece.low]
    values = [value_at(expr, point) for point in points]
    return [
        (value_of(p), LINE if v is UNDEFINED else value_of(v)) for p, v in zip(points, values, strict=True)
    ]


class _Portion:
    """The part of a piece that lies in a span. With no known branch, interval arithmetic bounds it."""

    def __init__(self, expr: Expr, piece: Piece, span: Span) -> None:
        self.function, self.analytic = piece.branch or expr, piece.branch is not None
        self.outer = hull(piece.low, piece.high) & span
        low, high = hull(piece.low, piece.low), hull(piece.high, piece.high)
        self.inner = Span(low.hi if piece.low else -INF, high.lo if piece.high else INF) & span
        self.singular = [
            Approach(end, side)
            for end, side in ((piece.low, 1), (piece.high, -1))
            if end and self.analytic and not is_analytic(self.function, value_of(end))
        ]

    def taylor(self, ball: arb, length: int) -> list[arb]:
        return coefficients(self.function, ball, length) if self.analytic else [arb.nan()] * length

    def range(self, order: int, cell: Span) -> Span:
        """By interval arithmetic, and by an expansion about a singular end that is near."""
        return (range_of(nth_derivative(self.function, order), cell) or LINE) & self.expanded(order, cell)

    def expanded(self, order: int, cell: Span) -> Span:
        span = LINE
        for approach in self.singular:
            assert approach.point is not None
            span &= values_near(
                nth_derivative(self.function, order), approach, abs(cell - value_of(approach.point))
            )
        return span

    def derivatives(self, order: int) -> list[arb]:
        """The mean-value form of each derivative, or its range where that is narrower."""
        cell = self.outer
        centre, over = self.taylor(cell.middle, order + 1), self.taylor(cell.ball, order + 2)
        found = []
        for k in range(order + 1):
            centred = centre[k] + over[k + 1] * (k + 1) * (cell.ball - cell.middle)
            span = Span.of(centred * math.factorial(k)) & Span.of(over[k] * math.factorial(k))
            if k <= 2 and (self.singular or not span.hi - span.lo < 0.01):
                span &= self.range(k, cell)
            found.append(span.ball)
        return found


@dataclass(frozen=True)
class _Cell:
    """On a heap, the cell with the highest bound comes first, and of equal ones the newest."""

    bound: arb
    made: int
    span: Span
    part: _Portion
    depth: int  # how many bisections made it

    def __lt__(self, other: "_Cell") -> bool:
        return (self.bound, self.made) > (other.bound, other.made)


class _SupSearch:
    """The cell with the highest bound is bisected, until that bound is near the best value seen."""

    def __init__(self, expr: Expr, order: int, span: Span) -> None:
        self.expr, self.order, self.span = expr, order, span
        self.lower, self.at = arb(0), span.middle
        self._at_joins = arb(0)
        self._cells: list[_Cell] = []
        self._tick = itertools.count()

    def keep_to_one_period(self) -> None:
        """Narrow the search to one period, if the formula repeats and has too many switches to find."""
        if not survey(self.expr).doubts or not (repeats := repetition(self.expr)):
            return
        span, period = self.span, value_of(repeats.period).hi
        if span.hi - span.lo > 4 * period and (self.order or vanishes(repeats.slope)):
            start = max(span.lo, min(arb(0), (span.hi - 2 * period).lower()))
            self.span = Span(start, (start + period).upper())
            self.at = self.span.middle

    def run(self, tolerance: float, most: int) -> arb:
        if not self._begin():
            return INF
        for _ in range(most):
            if not self._cells or self._cells[0].bound <= self.lower * (1 + arb(tolerance) / 2):
                break
            top = self._cells[0]
            cell = top.span
            if not cell.lo < (middle := split_point(cell.lo, cell.hi)) < cell.hi:
                break
            heapq.heappop(self._cells)
            try:
                check_work()
                if self._resurveyed(top):
                    continue
                for half in sorted([Span(cell.lo, middle), Span(middle, cell.hi)], key=lambda c: -abs(c).lo):
                    self._add(half, top.part, top.bound, top.depth + 1)
            except OutOfWork:
                heapq.heappush(self._cells, top)
                break
        return max([self.lower, self._at_joins, *(cell.bound for cell in self._cells[:1])])

    def _resurveyed(self, cell: _Cell) -> bool:
        """Where there were too many switches to find, a small cell may hold few. If so, queue its pieces."""
        if cell.part.analytic or not self._smooth or (cell.depth + 1) % _BISECTIONS_PER_SURVEY:
            return False
        low, high = (number(to_fraction(end)) for end in (cell.span.lo, cell.span.hi))
        if not (found := survey(self.expr, low, high, 4)).clean:
            return False
        for piece in found.pieces:
            self._begin_part(_Portion(self.expr, piece, cell.span))
        return True

    @cached_property
    def _smooth(self) -> bool:
        """True only if (A1) is proved."""
        return smoothness(self.expr).holds is Truth.YES

    def _begin(self) -> bool:
        """Queue the pieces. False if a defect or a doubt leaves no bound."""
        span, found = self.span, _survey(self.expr, self.span)
        if not (span.finite and span.lo <= span.hi):
            return False
        places = [value_of(defect.point) for defect in found.defects if defect.kind.breaks(self.order)]
        if self.order and found.doubts and not self._smooth:
            places += [hull(doubt.low, doubt.high) for doubt in found.doubts]
        near = [piece for piece in found.pieces if span.meets(hull(piece.low, piece.high))]
        if any(span.meets(place) for place in places) or any(piece.branch is UNDEFINED for piece in near):
            return False
        for place, value in [] if self.order else _join_values(self.expr, near):
            self._at_joins = max(self._at_joins, abs(value).hi)
            if span.lo <= place.lo and place.hi <= span.hi:
                self._offer(abs(value).lo, place.middle)
        for part in (_Portion(self.expr, piece, span) for piece in near):
            if part.outer.lo < part.outer.hi or span.lo == span.hi:
                self._begin_part(part)
        return True

    def _begin_part(self, part: _Portion) -> None:
        for end in (part.inner.hi, part.inner.lo) if part.inner.lo <= part.inner.hi else ():
            value = part.taylor(end, self.order + 1)[-1] * math.factorial(self.order)
            self._offer(value.abs_lower(), end)
        bound = abs(part.range(self.order, part.outer)).hi
        if self.lower > 0 or not (part.analytic and vanishes(nth_derivative(part.function, self.order))):
            self._add(part.outer, part, bound)

    def _offer(self, value: arb, place: arb) -> None:
        if value.is_finite() and value.lower() > self.lower:
            self.lower, self.at = value.lower(), place

    def _add(self, cell: Span, part: _Portion, bound: arb, depth: int = 0) -> None:
        if (bound := min(bound, abs(part.expanded(self.order, cell)).hi)) <= self.lower:
            return
        upper, error = self._taylor_bound(cell, part)
        if not (upper <= self.lower or error < upper / 16):
            span = abs(part.range(self.order, cell))
            upper = min(upper, span.hi)
            if part.inner.lo < cell.middle < part.inner.hi:
                self._offer(span.lo, cell.middle)
                if not part.analytic:
                    # A branch that is chosen at one point alone has a slope that is not the formula's. So
                    # look at an interval, however short: on nearly all of it the slopes are the formula's.
                    sliver = Span.of(cell.middle + arb(0, (cell.hi - cell.lo).upper() * 2.0**-60))
                    self._offer(abs(part.range(self.order, sliver)).lo, cell.middle)
        if (upper := min(upper, bound)) > self.lower:
            heapq.heappush(self._cells, _Cell(upper, next(self._tick), cell, part, depth))

    def _taylor_bound(self, cell: Span, part: _Portion) -> tuple[arb, arb]:
        """A bound on the cell, from the Taylor parabola about its middle; and the remainder's part in it."""
        k, centre = self.order, cell.middle
        last = SERIES_TERMS - 1 if part.singular else k + 5
        terms = [*part.taylor(centre, last), part.taylor(cell.ball, last + 1)[last]]
        a, b, c, *rest = (term * math.perm(j, k) for j, term in enumerate(terms) if j >= k)
        radius = max((cell.hi - centre).upper(), (centre - cell.lo).upper())

        def error(step: arb) -> arb:
            total = arb(0)
            for term in reversed(rest):
                total = total * step + term.abs_upper()
            return total * step * step * step

        if part.inner.lo <= centre <= part.inner.hi:
            self._offer(a.abs_lower(), centre)
        if not (slack := error(radius)).is_finite():
            return INF, INF
        # The parabola through the midpoints of the coefficients has an exact vertex.
        slack += a.rad() + (b.rad() + c.rad() * radius) * radius
        a, b, c = a.mid(), b.mid(), c.mid()
        steps = [cell.lo - centre, cell.hi - centre]
        if not c.is_zero() and not abs(vertex := -b / (2 * c)) > radius:
            steps.append(vertex)
        size, step = max(((abs(a + (b + c * s) * s), s) for s in steps), key=lambda pair: pair[0].upper())
        place = (centre + step).mid()
        if size > self.lower and part.inner.lo <= place <= part.inner.hi:
            self._offer(part.taylor(place, k + 1)[k].abs_lower() * math.factorial(k), place)
        upper = (size + slack).upper()
        return (upper, slack) if upper.is_finite() else (INF, INF)
