"""Expressions in sympy."""

import operator
from collections.abc import Callable
from typing import Any

import sympy

from backproof.theory.formulas.expression import Expr, fold
from backproof.theory.formulas.rewriting import elementary, lower


def _power(base: Any, exponent: Any) -> Any:
    # sympy would write 0.9999**1000000 out as a fraction.
    return sympy.Pow(base, exponent, evaluate=not (exponent.is_Rational and exponent.p.bit_length() > 7))


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "pow": _power,
    "expm1": lambda x: sympy.exp(x) - 1,
    "log1p": lambda x: sympy.log(1 + x),
    "lt": sympy.Lt,
    "le": sympy.Le,
    "eq": sympy.Eq,
    "and": sympy.And,
    "or": sympy.Or,
    "not": sympy.Not,
    "where": lambda condition, then, otherwise: sympy.Piecewise((then, condition), (otherwise, True)),
}


def to_sympy(root: Expr, variable: Any) -> Any:
    """The expression with `variable` for its variable. sympy simplifies, so the domain may grow."""

    def visit(node: Expr, args: list[Any]) -> Any:
        match node.op:
            case "var":
                return variable
            case "pi":
                return sympy.pi
            case "param":
                return sympy.Symbol(node.value, real=True)
            case "num":
                return sympy.Rational(node.value.numerator, node.value.denominator)
        return (_OPERATIONS.get(node.op) or getattr(sympy, node.op))(*args)

    return fold(elementary(lower(root)), visit)
