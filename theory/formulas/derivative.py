"""Derivatives of a lowered expression, in forms that neither overflow nor cancel where avoidable.

At a switching point the derivative is the one from the right. Two kinks that cancel therefore give the
true slope there, which any fixed convention for `abs` or `max` would not.

Products use the operation `chain`, for which 0 · ∞ = 0: a factor that has saturated silences one that has
overflowed. `either(a, b)` is a, or b where a is 0.
"""

from fractions import Fraction
from functools import lru_cache

from backproof.theory.formulas.expression import (
    COMPARISONS,
    CONDITIONS,
    ONE,
    ZERO,
    Expr,
    fold,
    number,
    where,
)
from backproof.theory.formulas.primitives import PRIMITIVES

# How many derivatives of a switching function may settle its sign just right of one of its zeros.
_TIE_ORDER = 3


@lru_cache(maxsize=1024)
def derivative(root: Expr) -> Expr:
    return fold(root, _step)


def _step(node: Expr, slopes: list[Expr]) -> Expr:
    """The slope of a number; for a condition, the condition that holds just right of the point."""
    if node.op in COMPARISONS:
        return _just_right(node, slopes)
    if node.op in CONDITIONS:
        return Expr(node.op, *slopes)
    if node.constant or node.op in ("floor", "param", "either"):
        return ZERO
    if node.op == "var":
        return ONE
    a, da = node.args[0], slopes[0]
    if node.op in PRIMITIVES:
        return _times(PRIMITIVES[node.op].slope(a, node), da)
    if node.op == "neg":
        return -da
    b, db = node.args[1], slopes[1]
    match node.op:
        case "where":
            return db if db is slopes[2] else where(da, db, slopes[2])
        case "add":
            return _plus(da, db)
        case "sub":
            return _minus(da, db)
        case "mul" | "chain":
            return _plus(_times(da, b), _times(a, db))
        case "div":
            top = _minus(da, _times(node, db))
            return ZERO if top is ZERO else top / b
        case "pow":
            less = number(b.value - 1) if b.op == "num" else b - 1
            power = ONE if less is ZERO else a if less is ONE else a**less
            return _plus(_times(_times(b, power), da), _times(_times(node, Expr("log", a)), db))
    raise AssertionError(f"{node.op} should have been lowered")


def _just_right(comparison: Expr, slopes: list[Expr]) -> Expr:
    if comparison.op == "eq":
        return comparison
    left, right = comparison.args
    slope = _minus(slopes[1], slopes[0])
    if slope.op == "num":
        return comparison if slope is ZERO else Expr("le" if slope.value > 0 else "lt", left, right)
    terms = [_minus(right, left), slope]
    while len(terms) <= _TIE_ORDER and not terms[-1].constant and terms[-1].size < 60:
        terms.append(derivative(terms[-1]))
    leading = terms.pop()
    for term in reversed(terms):
        leading = Expr("either", term, leading)
    return Expr(comparison.op, ZERO, leading)


def _plus(a: Expr, b: Expr) -> Expr:
    if a.op == b.op == "num":
        return number(a.value + b.value)
    return b if a is ZERO else a if b is ZERO else a + b


def _minus(a: Expr, b: Expr) -> Expr:
    if a.op == b.op == "num":
        return number(a.value - b.value)
    return a if b is ZERO else -b if a is ZERO else a - b


def _times(a: Expr, b: Expr) -> Expr:
    if b.op == "num":
        a, b = b, a
    if a.op != "num":
        return Expr("mul" if a.constant or b.constant else "chain", a, b)
    factor: Fraction = a.value
    if b.op == "num":
        return number(factor * b.value)
    return ZERO if factor == 0 else b if factor == 1 else -b if factor == -1 else a * b
