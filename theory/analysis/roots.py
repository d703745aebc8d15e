"""Every zero of an analytic expression on an open interval."""

import heapq
from collections.abc import Iterator
from functools import cmp_to_key, lru_cache
from typing import NamedTuple

from flint import arb

from backproof.theory.analysis.asymptotics import Approach, settled_sign
from backproof.theory.analysis.effort import check_work
from backproof.theory.analysis.exact import vanishes
from backproof.theory.analysis.points import End, hull, inside, order, simplest
from backproof.theory.analysis.ranges import range_of, steps, unknown, value_of
from backproof.theory.analysis.simplify import at, make
from backproof.theory.analysis.solving import solved
from backproof.theory.analysis.spans import INF, Span, split_point, to_fraction
from backproof.theory.analysis.taylor import coefficients, taylor_ranges
from backproof.theory.formulas.expression import PI, VARIABLE, Expr, number
from backproof.theory.formulas.primitives import PRIMITIVES

_CELLS_PER_ZERO = 100
_HORIZON = arb(2**40)


class Site(NamedTuple):
    """Where a function is or may be 0: one point, if the ends are the same, or an unsettled interval."""

    low: End
    high: End

    @property
    def is_zero(self) -> bool:
        return self.low is self.high is not None


@lru_cache(maxsize=2048)
def zeros(function: Expr, low: End, high: End, most: int) -> tuple[Site, ...]:
    """The zeros, in order, of a function that is not identically 0. A search finds the `most` nearest 0."""
    span = None if function.constant else range_of(function, hull(low, high))
    if function.constant or (span and span.nonzero):
        return ()
    if function.op in ("neg", "div") or (function.op == "pow" and function.args[1].constant):
        return zeros(function.args[0], low, high, most)
    if function.op in PRIMITIVES and (zero := PRIMITIVES[function.op].zero) is not None:
        return zeros(make("sub", function.args[0], number(zero)), low, high, most)
    if function.op == "mul":
        found = [site for factor in function.args for site in zeros(factor, low, high, most)]
        if all(site.is_zero for site in found):
            return _in_order([site.low for site in found if site.low])
        if any(factor.constant for factor in function.args):
            return tuple(found)
    if (points := solved(function)) is not None:
        return _in_order([point for point in points if inside(point, low, high)])
    return _ZeroSearch(function, low, high, most).run()


def _in_order(points: list[Expr]) -> tuple[Site, ...]:
    points = sorted(points, key=cmp_to_key(order))
    return tuple(Site(p, p) for i, p in enumerate(points) if not i or order(points[i - 1], p))


class _ZeroSearch:
    """Bisection in Arb, from 0 outwards. Expansions rule out zeros at the ends and by a multiple zero."""

    def __init__(self, function: Expr, low: End, high: End, most: int) -> None:
        self.function, self.low, self.high, self.most = function, low, high, most
        self.found: list[Expr] = []
        self.gaps: list[tuple[arb, arb]] = []  # what the search could not settle
        self.cleared: list[tuple[arb, arb]] = []  # an interval about each multiple zero, with no other zero

    def run(self) -> tuple[Site, ...]:
        first, last = self._end(self.low, 1), self._end(self.high, -1)
        cells = [(0.0, 0, first, last)] if first < last else []
        for count in range(1, _CELLS_PER_ZERO * self.most):
            if not cells or len(self.found) >= self.most:
                break
            check_work()
            for i, (a, b) in enumerate(self._refine(*heapq.heappop(cells)[2:])):
                heapq.heappush(cells, (float(abs(Span(a, b)).lo), -2 * count - i, a, b))
        self.gaps += [cell[2:] for cell in cells]
        return self._sites()

    def _end(self, end: End, inward: int) -> arb:
        """Where bisection must begin at this end. What it skips goes in `gaps`, if a zero may lie there."""
        span = hull(end, end)
        outer = span.lo if inward > 0 else span.hi
        if end is not None and (value := range_of(self.function, span)) and value.sign:
            return outer
        approach = Approach(end, inward if end else -inward)
        if settled := settled_sign(self.function, approach):
            return _edge(approach, settled.start, inward)
        other = hull(self.low, self.high)
        far = max([_HORIZON, *(2 * abs(x) for x in (other.lo, other.hi) if x.is_finite())])
        edge = -inward * far if end is None else (outer + inward * 2.0**-20 * (1 + abs(outer))).mid()
        self.gaps.append((outer, edge) if inward > 0 else (edge, outer))
        return edge

    def _refine(self, a: arb, b: arb) -> list[tuple[arb, arb]]:
        """The parts of a cell that are still open to doubt."""
        for start, end in self.cleared:
            if start < b and a < end:
                return [(x, y) for x, y in ((a, start), (end, b)) if x < y]
        cell = Span(a, b)
        if (span := range_of(self.function, cell)) and span.nonzero:
            return []
        value, slope = taylor_ranges(self.function, cell)
        if abs(value) > 0:
            return []
        if abs(slope) > 0:
            signs = [self._sign(a), self._sign(b)]
            if signs[0] and signs[1]:
                if signs[0] != signs[1]:
                    self.found.append(self._simple_zero(cell, signs[0]))
                return []
        size = (b - a) / (1 + abs(a))
        if size < 2.0**-10 and self._clear_multiple_zero(cell):
            return [(a, b)]
        if size < 2.0**-70:
            self.gaps.append((a, b))
            return []
        middle = split_point(a, b)
        return [(a, middle), (middle, b)]

    def _sign(self, x: arb) -> int | None:
        value = range_of(self.function, Span(x, x))
        return None if value is None else value.sign

    def _simple_zero(self, cell: Span, left_sign: int) -> Expr:
        """Interval Newton steps, with bisection while they make no headway."""
        outer = cell
        for _ in range(200):
            x = split_point(cell.lo, cell.hi)
            step = coefficients(self.function, x, 1)[0] / coefficients(self.function, cell.ball, 2)[1]
            narrower = cell & Span.of(x - step)
            if sign := self._sign(x):
                narrower &= Span(x, INF) if sign == left_sign else Span(-INF, x)
            stalled, cell = not narrower.hi - narrower.lo < (cell.hi - cell.lo) * 0.75, narrower
            if stalled or cell.hi - cell.lo < 2.0**-130:
                break
        for point in self._guesses(cell, 10**9):
            place = value_of(point)
            if outer.lo <= place.lo and place.hi <= outer.hi and place.meets(cell) and self._is_zero(point):
                return point
        return unknown(cell, self.function)

    def _clear_multiple_zero(self, cell: Span) -> bool:
        for point in self._guesses(cell, 10**4):
            if value_of(point).meets(cell) and self._is_zero(point):
                sides = [Approach(point, side) for side in (-1, 1)]
                left, right = (settled_sign(self.function, side) for side in sides)
                if left and right:
                    self.found.append(point)
                    self.cleared.append((_edge(sides[0], left.start, -1), _edge(sides[1], right.start, 1)))
                    return True
        return False

    def _is_zero(self, point: Expr) -> bool:
        return range_of(self.function, value_of(point)) is not None and vanishes(at(self.function, point))

    def _guesses(self, cell: Span, largest: int) -> Iterator[Expr]:
        """Closed forms that a zero in the cell might have."""
        for node in steps(self.function):
            if node.op in ("add", "sub") and not node.constant and node.size < 16:
                yield from (point for point in solved(node) or [] if point.op != "unknown")
        for form, inverse in _FORMS:
            image = range_of(inverse, cell)
            if image and abs(image).hi < 2.0**200:
                pad = arb(2) ** -140
                guess = simplest(to_fraction((image.lo - pad).lower()), to_fraction((image.hi + pad).upper()))
                if guess.denominator <= largest and (guess > 0 or form.op != "log"):
                    yield at(form, number(guess))

    def _sites(self) -> tuple[Site, ...]:
        gaps: list[list[arb]] = []
        for a, b in sorted(self.gaps, key=lambda gap: gap[0]):
            if gaps and a <= gaps[-1][1]:
                gaps[-1][1] = max(gaps[-1][1], b)
            else:
                gaps.append([a, b])
        found = list(_in_order([p for p in self.found if inside(p, self.low, self.high)]))
        if not gaps:
            return tuple(found)
        if any(hull(*zero).hi - hull(*zero).lo > 2.0**-60 for zero in found):
            # A zero that moves with a parameter cannot be placed among the gaps.
            return (Site(self.low, self.high),)
        for a, b in gaps:
            found = [s for s in found if not (s.is_zero and hull(*s).meets(Span(a, b)))]
            found.append(Site(self._clamped(a, self.low), self._clamped(b, self.high)))
        return tuple(sorted(found, key=lambda site: hull(*site).lo))

    def _clamped(self, x: arb, end: End) -> End:
        point = number(to_fraction(x)) if x.is_finite() else None
        return point if point and inside(point, self.low, self.high) else end


_FORMS = (
    (VARIABLE, VARIABLE),
    (VARIABLE * PI, VARIABLE / PI),
    (Expr("sqrt", VARIABLE), VARIABLE**2),
    (-Expr("sqrt", VARIABLE), VARIABLE**2),
    (Expr("log", VARIABLE), Expr("exp", VARIABLE)),
    (Expr("exp", VARIABLE), Expr("log", VARIABLE)),
)


def _edge(approach: Approach, start: int, inward: int) -> arb:
    """An exact number within what the expansion from `start` covers."""
    span = value_of(approach.at(start))
    return span.lo if inward > 0 else span.hi
