"""Asymptotic expansions with proved remainders.

A germ is a list of (monomial, coefficient), the fastest first, whose sum equals the function for all
x ≥ start. A coefficient is an exact constant, or, in the last term only, a span that holds a bounded
function of x: a remainder or an oscillation. Points are reached by t = p ± 1/x, and infinities by t = ±x.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any

from flint import arb

from backproof.theory.analysis import monomials
from backproof.theory.analysis.effort import Undecided, check_work, spend
from backproof.theory.analysis.exact import accurately, sign_of, vanishes
from backproof.theory.analysis.monomials import CONSTANT, Monomial, by_growth, compare, product, quotient
from backproof.theory.analysis.ranges import node_range, range_of, steps, truth_range, value_of
from backproof.theory.analysis.simplify import at, make
from backproof.theory.analysis.spans import NOUGHT, UNIT, Span, float_above
from backproof.theory.analysis.taylor import expandable_form
from backproof.theory.formulas.derivative import derivative
from backproof.theory.formulas.expression import (
    COMPARISONS,
    CONDITIONS,
    ONE,
    PI,
    TWO,
    VARIABLE,
    ZERO,
    Expr,
    number,
)
from backproof.theory.formulas.primitives import PRIMITIVES

Coefficient = Expr | Span
Term = tuple[Monomial, Coefficient]
Germ = list[Term]

_HALF = number(Fraction(1, 2))
_LONGEST_PRODUCT = 8


def as_span(coefficient: Coefficient) -> Span:
    if isinstance(coefficient, Span):
        return coefficient
    return span if (span := value_of(coefficient)).sign is not None else accurately(coefficient)


def _plus(a: Coefficient, b: Coefficient) -> Coefficient:
    return make("add", a, b) if isinstance(a, Expr) and isinstance(b, Expr) else as_span(a) + as_span(b)


def _times(a: Coefficient, b: Coefficient) -> Coefficient:
    return make("mul", a, b) if isinstance(a, Expr) and isinstance(b, Expr) else as_span(a) * as_span(b)


def _is_zero(coefficient: Coefficient) -> bool:
    if isinstance(coefficient, Span):
        return coefficient.sign == 0
    if coefficient.op == "num":
        return coefficient is ZERO
    return not value_of(coefficient).nonzero and vanishes(coefficient)


@lru_cache(maxsize=1024)
def _taylor_coefficient(function: Expr, order: int) -> Expr:
    return (
        make("div", derivative(_taylor_coefficient(function, order - 1)), number(order))
        if order
        else function
    )


@dataclass(frozen=True)
class Germs:
    """Arithmetic on germs that keep `terms` exact terms. With no `start`, they hold for all large x."""

    start: int | None
    terms: int

    def of(self, root: Expr, variable: Germ) -> Germ:
        """The germ of a lowered expression, which is thereby shown to be defined from the start on."""
        check_work()
        found: dict[Expr, Any] = {}
        for node in steps(root):
            args = [found[arg] for arg in node.args]
            try:
                found[node] = variable if node is VARIABLE else self._node(node, args)
            except Undecided:
                found[node] = self._by_range(node, args)
        if found[root] is None:
            raise Undecided("no asymptotic expansion was found")
        return found[root]  # type: ignore[no-any-return]

    def factor(self, germ: Iterable[Term], scale: Monomial) -> Span:
        """The values of germ ÷ scale, where no term outgrows the scale."""
        total = NOUGHT
        for monomial, coefficient in germ:
            spend(2)
            total += as_span(coefficient) * monomials.extent(quotient(monomial, scale), self.start)
        return total

    def values(self, germ: Germ) -> Span:
        scale = germ[0][0] if germ else CONSTANT
        return self.factor(germ, scale) * monomials.values(scale, self.start)

    def sum(self, terms: Iterable[Term]) -> Germ:
        merged: dict[Monomial, Coefficient] = {}
        for monomial, coefficient in terms:
            spend(3)
            merged[monomial] = _plus(merged[monomial], coefficient) if monomial in merged else coefficient
        germ = [
            (m, merged[m]) for m in sorted(merged, key=by_growth, reverse=True) if not _is_zero(merged[m])
        ]
        for i, (monomial, coefficient) in enumerate(germ):
            if i == self.terms or isinstance(coefficient, Span):
                if not (rest := self.factor(germ[i:], monomial)).finite:
                    raise Undecided("a coefficient is unbounded")
                return [*germ[:i], (monomial, rest)]
        return germ

    def product(self, a: Germ, b: Germ) -> Germ:
        check_work()
        if a and b and (isinstance(a[0][1], Span) or isinstance(b[0][1], Span)):
            # Term by term, a factor that only touches 0 would lose its sign.
            return self.sum([(product(a[0][0], b[0][0]), self.factor(a, a[0][0]) * self.factor(b, b[0][0]))])
        return self.sum([(product(m, n), _times(c, d)) for m, c in a for n, d in b])

    def _by_range(self, node: Expr, args: list[Any]) -> Germ | None:
        """A node that has no expansion may still be bounded."""
        try:
            span = node_range(node, [self._range(arg) for arg in args]) if args else None
        except Undecided:
            return None
        return self.sum([(CONSTANT, span)]) if span and span.finite else None

    def _range(self, germ: Germ | None) -> Span | None:
        return None if germ is None else self.values(germ)

    def _node(self, node: Expr, args: list[Any]) -> Germ:
        op = node.op
        if not args:
            return self.sum([(CONSTANT, node.value[0] if op == "drifting" else node)])
        if op == "where" and args[0] is not None:
            args = self._where(*args)
        if None in args or op in CONDITIONS - COMPARISONS or op == "either":
            raise Undecided("an argument has no expansion")
        a, b = args[0], args[-1]
        match op:
            case "where":
                return a if len(args) == 1 else self._hull(a, b)
            case "add":
                return self.sum(a + b)
            case "sub":
                return self.sum(a + _negated(b))
            case "neg":
                return _negated(a)
            case "mul" | "chain":
                return self._power(a, TWO) if a is b else self.product(a, b)
            case "div":
                return self.product(a, self._power(b, -ONE))
            case "sqrt":
                return self._power(a, _HALF)
            case "pow":
                if len(b) == 1 and b[0][0] == CONSTANT and isinstance(b[0][1], Expr):
                    return self._power(a, b[0][1])
                return self._exp(self.product(self._log(a), b))
            case "floor":
                return self._floor(a)
            case "lt" | "le" | "eq":
                return self.sum([(CONSTANT, truth_range(op, self.values(self.sum(b + _negated(a)))))])
        return self._function(op, a)

    def _where(self, truth: Germ, then: Germ | None, otherwise: Germ | None) -> list[Any]:
        """The branches that may be chosen."""
        sign = self.values(truth).sign
        return [then, otherwise] if sign is None else [then if sign else otherwise]

    def _hull(self, a: Germ, b: Germ) -> Germ:
        shared = 0
        while shared < min(len(a), len(b)) and a[shared] == b[shared]:
            shared += 1
        rests = a[shared:], b[shared:]
        scale = max((rest[0][0] for rest in rests if rest), key=by_growth, default=CONSTANT)
        if not shared and scale == CONSTANT:
            raise Undecided("ranges know more about abs, min and max")
        return self.sum([*a[:shared], (scale, self.factor(rests[0], scale) | self.factor(rests[1], scale))])

    def _floor(self, a: Germ) -> Germ:
        span = self.values(a)
        if not span.finite:
            return self.sum([*a, (CONSTANT, -UNIT | NOUGHT)])
        levels = span.floor()
        level = levels.lo.unique_fmpz() if levels.lo == levels.hi else None
        return self.sum([(CONSTANT, levels if level is None else number(int(level)))])

    def _factored(self, a: Germ) -> tuple[Monomial, Germ]:
        """The germ's leading monomial, and the germ divided by it, which must stay away from 0."""
        if not a or not abs(self.factor(a, a[0][0])).lo > 0:
            raise Undecided("the leading term may vanish")
        return a[0][0], [(quotient(monomial, a[0][0]), coefficient) for monomial, coefficient in a]

    def _power(self, a: Germ, exponent: Expr) -> Germ:
        sign = sign_of(exponent)
        if not sign or not a:
            if sign < 0:
                raise Undecided("a division by 0")
            return a if sign else [(CONSTANT, ONE)]
        if (
            exponent.op == "num"
            and exponent.value in range(1, _LONGEST_PRODUCT)
            and isinstance(a[0][1], Expr)
        ):
            return a if exponent is ONE else self.product(a, self._power(a, number(exponent.value - 1)))
        scale = a[0][0]
        unit = [(quotient(monomial, scale), coefficient) for monomial, coefficient in a]
        return self.product(
            [(monomials.power(scale, exponent), ONE)], self._compose(VARIABLE**exponent, unit)
        )

    def _log(self, a: Germ) -> Germ:
        scale, unit = self._factored(a)
        for base, _ in scale:
            if isinstance(base, int) and self.start is not None:
                monomials.iterated_log(base + 1, self.start)
        large: Germ = [(monomials.logarithm(base), exponent) for base, exponent in scale]
        return self.sum(large + self._compose(Expr("log", VARIABLE), unit))

    def _exp(self, a: Germ) -> Germ:
        large = [term for term in a if compare(term[0]) > 0]
        scale: Monomial = CONSTANT
        share: Coefficient = ONE
        for monomial, coefficient in large:
            if isinstance(coefficient, Span):
                # Only an upper bound survives an inexact exponent.
                if not abs(coefficient.hi) < 1e300:
                    raise Undecided("an exponent is too large")
                coefficient, share = number(float_above(coefficient.hi)), Span(arb(0), arb(1), True)
            if coefficient is not ZERO:
                scale = product(scale, monomials.exponential(monomial, coefficient))
        return self.product([(scale, share)], self._compose(Expr("exp", VARIABLE), a[len(large) :]))

    def _function(self, name: str, a: Germ) -> Germ:
        if name in ("exp", "log"):
            return self._exp(a) if name == "exp" else self._log(a)
        span = self.values(a)
        if span.finite and span.within(PRIMITIVES[name].domain, strictly=True):
            return self._compose(Expr(name, VARIABLE), a)
        negative = span.sign == -1
        if form := expandable_form(name, negative):
            return self.of(form, a)
        if name not in ("atan", "erf") or not span.sign:
            raise Undecided(f"{name} oscillates")
        size = _negated(a) if negative else a
        if name == "atan":
            result = self.of(PI / 2 - Expr("atan", 1 / VARIABLE), size)
        else:
            # 2/(√π (1 + √(1 + 2/x²))) < x exp(x²) erfc x < 1/√π: Abramowitz and Stegun, 7.1.13.
            least = 2 / (1 + (1 + 2 / abs(span).lo ** 2).sqrt())
            share = Span(least, arb(1)) * Span.of(-1 / arb.const_sqrt_pi())
            tail = self.of(Expr("exp", -(VARIABLE**2)) / VARIABLE, size)
            result = self.sum([(CONSTANT, ONE), *self.product([(CONSTANT, share)], tail)])
        return _negated(result) if negative else result

    def _compose(self, function: Expr, a: Germ) -> Germ:
        """Taylor's theorem about the constant term of a bounded germ, with Lagrange's remainder."""
        centre, small = (a[0][1], a[1:]) if a and a[0][0] == CONSTANT else (ZERO, a)
        reach = as_span(centre) + (self.factor(small, CONSTANT) | NOUGHT) if small else as_span(centre)
        terms: Germ = []
        power: Germ = [(CONSTANT, ONE)]
        for order in range(self.terms + 1):
            form = _taylor_coefficient(function, order)
            if (span := range_of(form, reach)) is None:
                raise Undecided("the argument may leave the domain")
            coefficient = at(form, centre) if isinstance(centre, Expr) and order < self.terms else span
            terms += [(monomial, _times(coefficient, own)) for monomial, own in power]
            if not small:
                break
            power = self.product(power, small) if order < self.terms else power
        return self.sum(terms)


def _negated(a: Germ) -> Germ:
    return [(monomial, make("neg", c) if isinstance(c, Expr) else -c) for monomial, c in a]
