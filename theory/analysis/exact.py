"""Exact arguments about expressions without switches. Each presumes that the expression is defined.

A ball can show that a number is not 0, but never that it is. That is shown here: first as an identity
of rational functions, whose variables are the function values that occur, and failing that by sympy.
"""

from contextlib import suppress
from fractions import Fraction
from functools import lru_cache

import flint

from backproof.theory.analysis.algebra import Algebra
from backproof.theory.analysis.effort import OutOfWork, Undecided, check_work, effort, metered, stuck_on
from backproof.theory.analysis.ranges import range_of, steps, value_of
from backproof.theory.analysis.simplify import at, make
from backproof.theory.analysis.spans import LINE, NOUGHT, Span, split_point, to_fraction
from backproof.theory.formulas.derivative import derivative
from backproof.theory.formulas.expression import VARIABLE, ZERO, Expr, fold, number, substitute

_SYMPY_SHARE, _LONGEST_FOR_SYMPY = 0.3, 10_000
_PROBES = (Span.of(0.7390625), Span.of(-1.3671875), Span.of(11.53125))


def sign_of(constant: Expr) -> int:
    if constant.op == "num":
        return int(constant.value.numerator > 0) - int(constant.value.numerator < 0)
    rough = range_of(constant, LINE) or LINE
    if (sign := rough.sign or accurately(constant).sign) is None:
        raise stuck_on(
            constant, "a number is too near 0 to tell its sign, and no identity shows that it is 0"
        )
    return sign


def accurately(constant: Expr) -> Span:
    """A span for a constant, from which cancellation has been removed where that is possible."""
    span = range_of(constant, LINE) or LINE
    if span.hi - span.lo <= abs(span).lo * 2.0**-60 and span.finite:
        return span
    if vanishes(constant):
        return NOUGHT
    with flint.ctx.workprec(4096):
        span &= range_of(constant, LINE) or LINE
        if span.sign is None:
            with suppress(Undecided):
                span &= range_of(Algebra().reduced(constant), LINE) or LINE
    return span if span.sign else span & _by_mean_value(constant)


def approximately(constant: Expr) -> flint.arb:
    """A constant's value for a message, not for a proof: rough, if removing cancellation takes too long."""
    with effort(0.2):
        with suppress(OutOfWork):
            return accurately(constant).middle
        return (range_of(constant, LINE) or LINE).middle


def _by_mean_value(constant: Expr) -> Span:
    """A span for a constant c(δ) with one unknown δ and c(0) = 0, as δ·c′(ξ). A tiny δ keeps its sign."""
    free = [node for node in steps(constant) if node.op == "unknown"]
    if len(free) != 1 or free[0].value[1]:
        return LINE
    function, offset = substitute(constant, {free[0]: VARIABLE}), value_of(free[0])
    slope = range_of(derivative(function), offset | NOUGHT) if range_of(function, offset | NOUGHT) else None
    return offset * slope if slope and vanishes(at(function, ZERO)) else LINE


@lru_cache(maxsize=4096)
def vanishes(root: Expr) -> bool:
    """True only if the expression is 0 wherever it is defined."""
    if root.op == "num" or _seen_nonzero(root, flint.ctx.prec):
        return root is ZERO
    with suppress(Undecided):
        if (root := Algebra().reduced(root)) is ZERO:
            return True
    # sympy is slow, so it is asked only where an identity is all but certain.
    stand_ins = {
        node: number(to_fraction(split_point(node.value[0].lo, node.value[0].hi)))
        for node in steps(root)
        if node.op == "unknown"
    }
    if _seen_nonzero(substitute(root, stand_ins), 1024):
        return False
    # An identity that sympy cannot find must leave work for the routes that need none.
    with suppress(OutOfWork), effort(_SYMPY_SHARE):
        return _sympy_zero(root)
    check_work()
    return False


def _seen_nonzero(root: Expr, precision: int) -> bool:
    with flint.ctx.workprec(precision):
        values = (range_of(root, probe) for probe in (_PROBES[:1] if root.constant else _PROBES))
        return any(value and value.nonzero for value in values)


def _is_short(value: Fraction) -> bool:
    return max(abs(value.numerator), value.denominator) <= _LONGEST_FOR_SYMPY


def _sympy_zero(root: Expr) -> bool:
    import sympy

    from backproof.theory.formulas.symbolic import to_sympy

    units: list[Fraction] = []

    def named(node: Expr, args: list[Expr]) -> Expr:
        """sympy turns N·log 2 into log 2ᴺ in one step that nothing can interrupt. So a long number becomes a
        short multiple of a symbol, for which an identity then has to hold whatever its value."""
        if node.op == "num" and not _is_short(node.value):
            if (unit := next((unit for unit in units if _is_short(node.value / unit)), None)) is None:
                units.append(unit := abs(node.value))
            return number(node.value / unit) * Expr("param", value=f"unit{units.index(unit)}")
        if node.op == "unknown":
            return Expr("param", value=f"unknown{steps(root).index(node)}")
        return make(node.op, *args) if args else node

    with metered():
        try:
            form = to_sympy(fold(root, named), sympy.Symbol("t", real=True))
            return any(
                rewrite(form) == 0
                for rewrite in (
                    lambda e: sympy.expand(sympy.numer(sympy.together(sympy.expand(e.rewrite(sympy.exp))))),
                    sympy.simplify,
                )
            )
        except (ArithmeticError, ValueError, TypeError, NotImplementedError, RecursionError):
            return False
