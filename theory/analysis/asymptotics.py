"""What an expression does as its variable approaches a point from one side, or runs off to infinity."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from backproof.theory.analysis import monomials
from backproof.theory.analysis.effort import Undecided
from backproof.theory.analysis.germs import Germ, Germs, as_span
from backproof.theory.analysis.monomials import CONSTANT, Monomial, X, compare, quotient
from backproof.theory.analysis.ranges import drifting, steps, value_of
from backproof.theory.analysis.simplify import at, slope_of
from backproof.theory.analysis.spans import LINE, NOUGHT, Span, float_above
from backproof.theory.formulas.expression import ONE, ZERO, Expr, fold, number, rational, with_args
from backproof.theory.formulas.truth import Truth

STARTS = tuple(2**k for k in (2, 4, 6, 9, 12, 16, 24, 32, 48, 64, 96))
_DEPTHS = (1, 3, 7)
_PHASES = tuple(number(Fraction(tenths, 10)) for tenths in (7, 23, 43))
WAVES = ("sin", "cos", "tan")


class Approach(NamedTuple):
    """How t nears a point from one side, t = point + side/x as x → ∞; or with no point, t = side·x."""

    point: Expr | None
    side: int

    def at(self, x: int) -> Expr:
        offset = number(self.side * (x if self.point is None else Fraction(1, x)))
        return offset if self.point is None else at(self.point + offset)

    @property
    def germ(self) -> Germ:
        if self.point is None:
            return [(X, number(self.side))]
        step: Germ = [(quotient(CONSTANT, X), number(self.side))]
        return step if self.point is ZERO else [(CONSTANT, self.point), *step]


UPWARD, DOWNWARD = Approach(None, 1), Approach(None, -1)


class Leading(NamedTuple):
    """The leading term of an expansion: the function is `scale` times a value in `factor`.

    That value tends to `exact`, if it is given. `values` holds the values of the function itself.
    """

    scale: Monomial
    factor: Span
    exact: Expr | None
    values: Span

    @property
    def sharp(self) -> bool:
        """Whether a multiple of the scale is, in the end, also a lower bound."""
        return bool(abs(self.factor).lo > 0) or (self.exact is not None and as_span(self.exact).nonzero)

    @property
    def unbounded(self) -> bool:
        return self.sharp and compare(self.scale) > 0

    @property
    def limit(self) -> Expr | None:
        growth = compare(self.scale)
        return ZERO if growth < 0 else self.exact if growth == 0 else None


@lru_cache(maxsize=4096)
def _expand(expr: Expr, approach: Approach, start: int | None, terms: int) -> tuple[Germ, Leading] | None:
    germs = Germs(start, terms)
    try:
        germ = germs.of(expr, approach.germ)
        scale, first = germ[0] if germ else (CONSTANT, ZERO)
        exact = first if isinstance(first, Expr) else None
        return germ, Leading(scale, germs.factor(germ, scale), exact, germs.values(germ))
    except Undecided:
        return None


def _expansions(expr: Expr, approach: Approach, start: int | None) -> Iterator[Leading]:
    """Expansions with more and more terms, as the first ones may cancel."""
    return (found[1] for terms in _DEPTHS if (found := _expand(expr, approach, start, terms)))


def leading(expr: Expr, approach: Approach, start: int | None = None) -> Leading | None:
    """The leading term from `start` on, or eventually."""
    found = None
    for found in _expansions(expr, approach, start):
        if found.exact or found.sharp:
            break
    return found


def limit(expr: Expr, approach: Approach) -> Expr | None:
    """The exact limit, if it is finite and can be found."""
    return next(
        (found.limit for found in _expansions(expr, approach, None) if found.limit or found.exact), None
    )


def values_from(expr: Expr, approach: Approach, start: int | None) -> Span:
    settled = (found for found in _expansions(expr, approach, start) if found.values.finite or found.exact)
    return next((found.values for found in settled), LINE)


def values_near(expr: Expr, approach: Approach, distance: Span) -> Span:
    """The values at these distances from the approach's point, if they are small enough."""
    start = max((start for start in (4, 64, 2**12) if distance.hi * start <= 1), default=0)
    found = _expand(expr, approach, start, _DEPTHS[-1]) if start else None
    if found is None:
        return LINE
    total = NOUGHT
    for monomial, coefficient in found[0]:
        if len(monomial) == 1 and monomial[0][0] == 0:
            size = distance.power(-value_of(monomial[0][1]))
        else:
            nearer = 2 ** int(-math.log2(max(float_above(distance.hi), 1e-30)) - 1e-9)
            try:
                size = monomials.values(monomial, max(start, nearer))
            except Undecided:
                return LINE
        total += as_span(coefficient) * (size or LINE)
    return total


class SettledSign(NamedTuple):
    """An expression has this sign for all x ≥ start."""

    sign: int
    start: int


def settled_sign(expr: Expr, approach: Approach) -> SettledSign | None:
    eventual = leading(expr, approach)
    if eventual and eventual.factor.sign is not None:
        for start in STARTS:
            found = leading(expr, approach, start)
            if found and found.factor.sign is not None:
                return SettledSign(found.factor.sign, start)
    return None


def is_bounded(expr: Expr, approach: Approach) -> Truth:
    """Whether the expression stays bounded on the approach."""
    for found in _expansions(expr, approach, None):
        if found.unbounded or compare(found.scale) <= 0:
            return Truth(not found.unbounded)
    for pinned in subsequences(expr, approach):
        if (term := leading(pinned, approach)) and term.unbounded:
            return Truth.NO
    return Truth.UNKNOWN


def subsequences(expr: Expr, approach: Approach, slack: Span | None = None) -> Iterator[Expr]:
    """Expressions that equal this one along a sequence of points at which its sin, cos and tan are fixed.

    A phase that is continuous and unbounded returns to each angle for ever. Waves whose phases have
    rational slopes return together; at whole numbers they do so to within any `slack`, as π is irrational.
    """
    phases = dict.fromkeys(node.args[0] for node in steps(expr) if node.op in WAVES)
    linear = [phase for phase in phases if approach.point is None and rational(slope_of(phase) or ZERO)]
    if linear:
        for angle in _PHASES:
            place = angle + drifting(slack) if slack else angle
            yield _pinned(expr, {phase: at(phase, place) for phase in linear})
    for phase in [] if slack else [phase for phase in phases if phase not in linear][:3]:
        continuous = not any(node.op in ("where", "floor") for node in steps(phase))
        if continuous and (found := leading(phase, approach)) and found.unbounded:
            yield from (_pinned(expr, {phase: angle}) for angle in (*_PHASES, ONE))


def _pinned(expr: Expr, angles: dict[Expr, Expr]) -> Expr:
    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op in WAVES and node.args[0] in angles:
            return Expr(node.op, angles[node.args[0]])
        return with_args(node, args)

    return fold(expr, visit)
