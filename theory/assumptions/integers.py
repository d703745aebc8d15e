"""Simplifications of a schedule that are valid because its variable only takes whole numbers."""

import math
from fractions import Fraction
from functools import lru_cache
from typing import Any

from flint import arb

from backproof.theory.analysis.algebra import Algebra
from backproof.theory.analysis.asymptotics import WAVES
from backproof.theory.analysis.pieces import UNDEFINED, value_at
from backproof.theory.analysis.ranges import steps
from backproof.theory.analysis.simplify import at, slope_of
from backproof.theory.analysis.spans import INF, Span
from backproof.theory.formulas.expression import (
    ONE,
    PI,
    VARIABLE,
    ZERO,
    Expr,
    fold,
    number,
    rational,
    substitute,
    with_args,
)
from backproof.theory.formulas.rewriting import lower

# For a period up to this, every residue class m = period·k + r is examined. For a longer one, only a few are.
LONGEST_PERIOD = 64


def cycles(first: int, last: int | None = None) -> Span:
    return Span(arb(first), INF if last is None else arb(last))


def line_of(expr: Expr) -> tuple[Fraction, Fraction] | None:
    """The slope and the offset, if the expression is linear with rational coefficients."""
    slope = slope_of(expr)
    if slope is None:
        return None
    line = rational(slope), rational(at(expr, ZERO))
    return None if line[0] is None or line[1] is None else (line[0], line[1])


def _turns(phase: Expr) -> Fraction | None:
    """By how many turns of 2π a linear phase advances in one step, if that number is rational."""
    slope = slope_of(phase)
    return None if slope is None or slope.op == "num" else rational(Algebra().reduced(slope / (2 * PI)))


def _denominator(expr: Expr) -> int | None:
    """A whole number d such that d·expr is whole at every step, or None if none is found."""

    def visit(node: Expr, args: list[Any]) -> int | None:
        if (value := rational(node)) is not None:
            return value.denominator
        if node.op in ("var", "floor", "sign"):
            return 1
        if node.op == "div" and args[0] and (divisor := rational(node.args[1])):
            return int(args[0] * abs(divisor.numerator))
        if node.op == "pow" and args[0] == 1 and (rational(node.args[1]) or 0) in range(1, 10):
            return 1
        closed = node.op in ("add", "sub", "mul", "neg", "mod", "abs", "min", "max")
        return (math.prod(args) if node.op == "mul" else math.lcm(*args)) if closed and all(args) else None

    found: int | None = fold(expr, visit)
    return found


def _frequency(node: Expr) -> Fraction | None:
    """How many of its own periods a periodic node goes through in one step of the variable."""
    if node.op in WAVES:
        return _turns(node.args[0])
    if node.op == "floor":
        line = line_of(node.args[0])
    elif node.op == "mod":
        line = line_of(node.args[0] / node.args[1])
    elif node.op == "pow" and (rational(node.args[0]) or 0) < 0:
        line = line_of(node.args[1] / 2)
    else:
        return None
    return line[0] if line else None


def period_of(expr: Expr) -> int:
    return math.lcm(*(frequency.denominator for node in steps(expr) if (frequency := _frequency(node))))


def residues(expr: Expr, period: int) -> list[int]:
    if period <= LONGEST_PERIOD:
        return list(range(period))
    named = [int(node.value) for node in steps(expr) if node.op == "num" and 0 < node.value < period]
    return list(dict.fromkeys([period - 1, 0, 1, period // 2, period // 3, *named[:8]]))


@lru_cache(maxsize=1024)
def on_class(expr: Expr, period: int = 1, residue: int = 0) -> Expr:
    """`expr` at m = period·k + residue, as an expression in k: simplified for whole k, and lowered."""
    if period > 1 or residue:
        expr = substitute(expr, {VARIABLE: period * VARIABLE + residue})
    if any(node.op in ("floor", "mod", "pow", *WAVES) for node in steps(expr)):
        expr = fold(expr, lambda node, args: _on_integers(with_args(node, args)))
    return lower(expr)


def _on_integers(node: Expr) -> Expr:
    if node.constant or not node.args:
        return node
    first, last = node.args[0], node.args[-1]
    frequency = _frequency(node)
    repeats = frequency is not None and frequency.denominator == 1
    if node.op == "pow" and (base := rational(first) or 0) < 0 and _denominator(last) == 1:
        sign = at((-ONE) ** last, ZERO) if repeats else Expr("cos", PI * last)
        return sign if base == -1 else sign * number(-base) ** last
    if repeats and frequency is not None and node.op != "pow":
        start = value_at(lower(node), ZERO)
        if start is not UNDEFINED:
            return start + frequency * VARIABLE if node.op == "floor" else start
    if node.op == "mod" and (modulus := rational(last) or 0) > 0:
        grain = _denominator(node)
        return Expr("min", Expr("max", node, ZERO), number(modulus - (Fraction(1, grain) if grain else 0)))
    return node
