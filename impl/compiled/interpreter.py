"""Runs a formula's program across many points at a time, so that a new formula needs no compilation."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from backproof.impl.compiled.compiler import called, inlined
from backproof.impl.compiled.functions import exponentials, hyperbolic, logistic, softplus
from backproof.impl.compiled.lanes import WIDTH, floor, if_equal, if_less, load, root, store, through_c
from backproof.impl.compiled.memory import Indices, aligned, view
from backproof.theory.formulas.arithmetic import FLOAT64, Array
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.primitives import PRIMITIVES

HYPERBOLIC, LOGISTIC, SOFTPLUS, EXPONENTIALS, ADD, SUB, MUL, DIV, NEG, CHAIN = range(10)
WHERE, EITHER, LT, LE, EQ, NOT, SQRT, FLOOR, C_LIBRARY = range(10, 19)
# A condition is 0 where it is false and positive where it is true, so `and` is a product and `or` a sum.
_SINGLE = {
    "add": ADD, "sub": SUB, "mul": MUL, "square": MUL, "div": DIV, "neg": NEG, "chain": CHAIN, "where": WHERE,
    "either": EITHER, "lt": LT, "le": LE, "eq": EQ, "and": MUL, "or": ADD, "not": NOT,
    "sqrt": SQRT, "floor": FLOOR,
}  # fmt: skip
# One instruction computes both of a pair, as they share their exponential.
_PAIRS = {
    SOFTPLUS: ("softplus", "sigmoid"),
    LOGISTIC: ("sigmoid", "bell"),
    HYPERBOLIC: ("tanh", "sech2"),
    EXPONENTIALS: ("exp", "expm1"),
}
_IN_C = [
    "pow",
    *(name for name in PRIMITIVES if name not in _SINGLE and all(name not in p for p in _PAIRS.values())),
]
_from_c = through_c(_IN_C)


class Machine(NamedTuple):
    """A program and its registers, each a stretch of `registers`. The points go in at offset 0.

    A row of `code` is an operation, the offset of its result, and those of three operands. The last
    serves a pair as its second result.
    """

    code: Indices
    registers: Array
    value: int
    slope: int
    value_rows: int  # how many rows of `code`, from the first, compute the value


def machine(formula: Formula, capacity: int) -> Machine:
    """A machine for the formula and its slope, at up to `capacity` points at a time."""
    code, constants, outputs, value_rows = _assemble(formula)
    # The odd lanes keep registers from falling on the same cache sets.
    stride = capacity + 2 * WIDTH
    (registers,) = aligned(len(constants) * stride)
    registers.reshape(-1, stride)[:] = constants[:, None]
    return Machine(
        code * [1, stride, stride, stride, stride],
        registers,
        outputs[0] * stride,
        outputs[1] * stride,
        value_rows,
    )


@lru_cache(maxsize=64)
def _assemble(formula: Formula) -> tuple[Array, Array, list[int], int]:
    program = formula.float_program(1)
    with np.errstate(all="ignore"):
        known, steps = program.bound(FLOAT64)
    unused = len(known)
    places = {program.instructions[target][:2]: target for target, _, _ in steps}
    code, value_rows = [], 0
    for target, _, args in steps:
        op = program.instructions[target].op
        if (op, args) not in places:
            continue
        pairs = [(opcode, pair) for opcode, pair in _PAIRS.items() if op in pair]
        if pairs:
            opcode, pair = max(
                pairs,
                key=lambda option: (sum((name, args) in places for name in option[1]), option[0] != SOFTPLUS),
            )
            first, second = (places.pop((name, args), unused) for name in pair)
            code.append([opcode, first, args[0], args[0], second])
        else:
            opcode = _SINGLE[op] if op in _SINGLE else C_LIBRARY + _IN_C.index(op)
            code.append([opcode, target, *(args * 3)[:3]])
        # The value's instructions come before those that only the slope needs.
        value_rows += target <= program.outputs[0]
    constants = np.array([0.0 if value is None else float(value) for value in [*known, None]])
    return np.array(code, dtype=np.int64).reshape(-1, 5), constants, program.outputs, value_rows


@inlined
def evaluate(machine: Machine, count: int, slope: bool) -> None:
    """Fill in the value, and if asked the slope, at the first `count` points."""
    rows = len(machine.code) if slope else machine.value_rows
    if rows:
        _run(view(machine.code, 0, rows, 5), machine.registers, count)


@called
def _run(code: Indices, registers: Array, count: int) -> None:
    for row in range(len(code)):
        op, target, first, second, third = (
            code[row, 0],
            code[row, 1],
            code[row, 2],
            code[row, 3],
            code[row, 4],
        )
        i = 0
        while i < count:
            a = load(registers, first + i)
            if op <= EXPONENTIALS:
                if op == HYPERBOLIC:
                    result, other = hyperbolic(a)
                elif op == LOGISTIC:
                    result, other = logistic(a)
                elif op == SOFTPLUS:
                    result, other = softplus(a)
                else:
                    result, other = exponentials(a)
                store(registers, third + i, other)
            else:
                b = load(registers, second + i)
                if op == ADD:
                    result = a + b
                elif op == SUB:
                    result = a - b
                elif op == MUL:
                    result = a * b
                elif op == DIV:
                    result = a / b
                elif op == NEG:
                    result = -a
                elif op == CHAIN:
                    result = if_equal(a, 0.0, 0.0, if_equal(b, 0.0, 0.0, a * b))
                elif op == WHERE:
                    result = if_equal(a, 0.0, load(registers, third + i), b)
                elif op == EITHER:
                    result = if_equal(a, 0.0, b, a)
                elif op == LT:
                    result = if_less(a, b, 1.0, 0.0)
                elif op == LE:
                    result = if_less(a, b, 1.0, if_equal(a, b, 1.0, 0.0))
                elif op == EQ:
                    result = if_equal(a, b, 1.0, 0.0)
                elif op == NOT:
                    result = if_equal(a, 0.0, 1.0, 0.0)
                elif op == SQRT:
                    result = root(a)
                elif op == FLOOR:
                    result = floor(a)
                else:
                    result = _from_c(op - C_LIBRARY, a, b)
            store(registers, target + i, result)
            i += WIDTH
