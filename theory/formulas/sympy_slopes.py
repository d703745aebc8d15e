"""A formula's slope with no help from `derivative`: sympy differentiates each operation, and the chain
rule joins the results numerically. The time is linear in the formula's size, which `sympy.diff` of the
whole formula's is not."""

from functools import cache
from typing import Any

import mpmath
import numpy as np
import sympy

from backproof.theory.formulas.arithmetic import Arithmetic, Array
from backproof.theory.formulas.expression import CONDITIONS, Expr
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.symbolic import to_sympy

_OPERANDS = (Expr("param", value="a"), Expr("param", value="b"))
# mpmath would run out of time and memory on the exponential of a much larger number.
_MOST_BITS = 500


@cache
def _partial(op: str, arity: int, index: int, numbers: Arithmetic) -> Any:
    """sympy's derivative of the operation by one of its operands, as a function of arrays."""
    operands = [to_sympy(operand, None) for operand in _OPERANDS[:arity]]
    node = _OPERANDS[0] ** 2 if op == "square" else Expr(op, *_OPERANDS[:arity])
    slope = to_sympy(node, None).diff(operands[index])
    if numbers.name == "Arb":
        return sympy.lambdify(
            operands, slope, [{**numbers.operations, "pi": numbers.pi()}], docstring_limit=0
        )
    function = sympy.lambdify(operands, slope, "mpmath", docstring_limit=0)

    def guarded(*values: Any) -> Any:
        if any(mpmath.mag(value) > _MOST_BITS for value in values):
            return mpmath.nan
        try:
            value = function(*values)
        except (ZeroDivisionError, OverflowError):
            return mpmath.nan
        return mpmath.nan if isinstance(value, mpmath.mpc) else value

    return np.frompyfunc(guarded, arity, 1)


def sympy_slopes(formula: Formula, points: Array, numbers: Arithmetic) -> list[Array]:
    """The value and the slope, in mpmath or Arb. The slope is NaN far out, and at a switch."""
    program = formula.program(0)
    values = program.registers(points, numbers)
    slopes: dict[int, Any] = {0: numbers.array([1])}
    zero = numbers.array([0])
    for target, _, args in program.bound(numbers)[1]:
        op = program.instructions[target].op
        if op == "where":
            slopes[target] = numbers.operations[op](
                values[args[0]], *(slopes.get(arg, zero) for arg in args[1:])
            )
        elif op not in CONDITIONS and op != "floor":
            operands = [values[arg] for arg in args]
            terms = [
                _partial(op, len(args), i, numbers)(*operands) * slopes[arg]
                for i, arg in enumerate(args)
                if arg in slopes
            ]
            slopes[target] = sum(terms[1:], terms[0]) if terms else zero
    slope = np.where(
        formula.may_switch(points.astype(float), 0.0), np.nan, slopes.get(program.outputs[0], zero)
    )
    return [np.broadcast_to(values[program.outputs[0]], points.shape), slope]
