"""The scales of growth as x → ∞, such as x²·exp(−3x)/log x.

A monomial is a tuple of (base, exponent), the fastest base first. A base is a whole number k, for x
with log applied k times, or a monomial m, for exp(m). Exponents are exact constants.
"""

from functools import cmp_to_key, lru_cache
from typing import Any

from flint import arb

from backproof.theory.analysis.effort import Undecided
from backproof.theory.analysis.exact import sign_of
from backproof.theory.analysis.ranges import value_of
from backproof.theory.analysis.simplify import make
from backproof.theory.analysis.spans import INF, NOUGHT, UNIT, Span
from backproof.theory.formulas.expression import ONE, Expr

Monomial = tuple[tuple[Any, Expr], ...]

CONSTANT: Monomial = ()
X: Monomial = ((0, ONE),)
# What tends to 0 is eventually as small as this.
_EVENTUALLY = Span(arb(0), arb(2) ** -(10**6), True)


def logarithm(base: Any) -> Monomial:
    return ((base + 1, ONE),) if isinstance(base, int) else base


def exponential(large: Monomial, factor: Expr) -> Monomial:
    """exp(factor · large)."""
    base, exponent = large[0]
    is_log = (
        len(large) == 1 and isinstance(base, int) and base > 0 and sign_of(make("sub", exponent, ONE)) == 0
    )
    return ((base - 1 if is_log else large, factor),)


def _compare_bases(a: Any, b: Any) -> int:
    return b - a if isinstance(a, int) and isinstance(b, int) else compare(logarithm(a), logarithm(b))


@lru_cache(maxsize=8192)
def product(a: Monomial, b: Monomial) -> Monomial:
    if not a or not b:
        return a or b
    if order := _compare_bases(a[0][0], b[0][0]):
        return (a[0], *product(a[1:], b)) if order > 0 else (b[0], *product(a, b[1:]))
    exponent, rest = make("add", a[0][1], b[0][1]), product(a[1:], b[1:])
    return ((a[0][0], exponent), *rest) if sign_of(exponent) else rest


def power(a: Monomial, exponent: Expr) -> Monomial:
    """The monomial to a power, which must not be 0."""
    return tuple([(base, make("mul", own, exponent)) for base, own in a])


@lru_cache(maxsize=8192)
def quotient(a: Monomial, b: Monomial) -> Monomial:
    return product(a, power(b, -ONE))


@lru_cache(maxsize=8192)
def compare(a: Monomial, b: Monomial = CONSTANT) -> int:
    """1 if a/b tends to ∞, −1 if it tends to 0, and 0 if it is 1."""
    ratio = quotient(a, b)
    return sign_of(ratio[0][1]) if ratio else 0


by_growth = cmp_to_key(compare)


def iterated_log(depth: int, start: int) -> arb:
    """The value at x = start of a whole-number base, which must be positive there."""
    value = arb(start)
    for _ in range(depth):
        value = value.log()
    if not value > 0:
        raise Undecided("a logarithm is not yet positive")
    return value


@lru_cache(maxsize=8192)
def extent(small: Monomial, start: int | None) -> Span:
    """The values on x ≥ start of a monomial that does not grow. With no start, for all large x."""
    if not small or start is None:
        return _EVENTUALLY if small else UNIT
    if all(isinstance(base, int) for base, _ in small):
        return _extent_of_powers(small, start)
    # The logarithm is the fastest of its terms, times a factor that is negative from the start on.
    fastest, factor = logarithm(small[0][0]), NOUGHT
    for base, exponent in small:
        factor += value_of(exponent) * extent(quotient(logarithm(base), fastest), start)
    if not factor.hi < 0:
        raise Undecided("a decaying term is not yet falling")
    return (factor * values(fastest, start)).apply("exp") or UNIT


def values(monomial: Monomial, start: int | None) -> Span:
    """The values on x ≥ start of any monomial."""
    if compare(monomial) <= 0:
        return extent(monomial, start)
    return Span(1 / extent(quotient(CONSTANT, monomial), start).hi, INF, True)


def _extent_of_powers(small: Monomial, start: int) -> Span:
    """The values of a falling product of powers of x, log x, …: at most its value at the start."""
    exponents = {base: value_of(exponent) for base, exponent in small}
    first = small[0][0]
    slope, weight, value = exponents[first].hi, arb(1), arb(1)
    for depth in range(first, small[-1][0] + 1):
        level, exponent = iterated_log(depth, start), exponents.get(depth, NOUGHT)
        value *= level**exponent.ball
        if depth > first:
            weight /= level
            slope += weight * max(exponent.hi, arb(0))
    if not slope <= 0:
        raise Undecided("a decaying term is not yet falling")
    return Span(arb(0), value, True)


def summable(monomial: Monomial) -> bool:
    """Whether Σ monomial converges, by Bertrand's test: it must fall faster than 1/(x log x log log x ⋯)."""
    return compare(product(monomial, tuple([(k, ONE) for k in range(_depth(monomial) + 2)]))) < 0


def _depth(monomial: Monomial) -> int:
    return max([base if isinstance(base, int) else _depth(base) for base, _ in monomial], default=0)


def describe(monomial: Monomial, variable: str) -> str:
    """The monomial as text, such as `m^-1 log(m)^-2`."""
    factors = []
    for base, exponent in monomial:
        size = f"{float(value_of(exponent).middle):.10g}"
        if isinstance(base, int):
            factors.append("log(" * base + variable + ")" * base + f"^{size}" * (size != "1"))
        else:
            factors.append(f"exp({size} {describe(base, variable)})")
    return " ".join(factors) or "1"
