"""Lowered expressions as one straight-line program, which runs in any arithmetic."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from backproof.theory.formulas.arithmetic import Arithmetic, Operation
from backproof.theory.formulas.expression import ONE, VARIABLE, Expr
from backproof.theory.formulas.primitives import PRIMITIVES

_LARGEST_UNROLLED_POWER = 64

Binding = tuple[list[Any], list[tuple[int, Operation, tuple[int, ...]]]]


class Instruction(NamedTuple):
    """Instruction i writes register i, from the registers in `args`. Register 0 holds the variable."""

    op: str
    args: tuple[int, ...]
    value: Any


class Program:
    """Computes several expressions together, each shared subterm once.

    With a `base`, it computes that program's results and then those of `roots`, and reuses the work done
    for it.
    """

    def __init__(self, roots: Sequence[Expr], base: "Program | None" = None) -> None:
        self._base, self._bound = base, dict[Arithmetic, Binding]()
        self.roots: tuple[Expr, ...] = (*(base.roots if base else ()), *roots)
        self.instructions: list[Instruction] = (
            [*base.instructions] if base else [Instruction("var", (), None)]
        )
        self._places: dict[Expr, int] = {**base._places} if base else {VARIABLE: 0}
        self._add(roots)
        self.outputs = [self._places[root] for root in self.roots]

    def _add(self, roots: Sequence[Expr]) -> None:
        """Give each node a register, after those of its arguments. Iterative, as derivatives are deep."""
        places, waiting = self._places, [*reversed(roots)]
        while waiting:
            if (node := waiting.pop()) in places:
                continue
            spelled = _unroll_power(node) if node.op == "pow" else node
            needed = node.args if spelled is node else (spelled,)
            if missing := [arg for arg in needed if arg not in places]:
                waiting += node, *reversed(missing)
            elif spelled is node:
                places[node] = len(self.instructions)
                self.instructions.append(
                    Instruction(node.op, tuple(map(places.__getitem__, needed)), node.value)
                )
            else:
                places[node] = places[spelled]

    def run(self, points: Any, arithmetic: Arithmetic) -> list[Any]:
        """One result for each root. That of a constant root is not broadcast to the shape of `points`."""
        registers = self.registers(points, arithmetic)
        return [registers[output] for output in self.outputs]

    def registers(self, points: Any, arithmetic: Arithmetic) -> list[Any]:
        """The result of every instruction."""
        constants, steps = self.bound(arithmetic)
        registers = constants.copy()
        registers[0] = points
        for target, operation, args in steps:
            if len(args) == 2:
                registers[target] = operation(registers[args[0]], registers[args[1]])
            elif len(args) == 1:
                registers[target] = operation(registers[args[0]])
            else:
                registers[target] = operation(*[registers[arg] for arg in args])
        return registers

    def bound(self, arithmetic: Arithmetic) -> Binding:
        """The registers that are constant, None for the others, and the steps that fill those."""
        if arithmetic not in self._bound:
            self._bound[arithmetic] = self._bind(arithmetic)
        return self._bound[arithmetic]

    def _bind(self, arithmetic: Arithmetic) -> Binding:
        earlier: Binding = self._base.bound(arithmetic) if self._base else ([None], [])
        constants, steps = earlier[0].copy(), earlier[1].copy()
        for op, args, value in self.instructions[len(constants) :]:
            if not args:
                constants.append(arithmetic.pi() if op == "pi" else arithmetic.number(value))
                continue
            for arg in args:
                if constants[arg] is None:
                    steps.append((len(constants), _operation(op, arithmetic), args))
                    constants.append(None)
                    break
            else:
                constants.append(_operation(op, arithmetic)(*[constants[arg] for arg in args]))
        return constants, steps


def _operation(op: str, arithmetic: Arithmetic) -> Operation:
    if op in arithmetic.operations:
        return arithmetic.operations[op]
    return lambda x: _DEFINITIONS[op].run(x, arithmetic)[0]


def _unroll_power(node: Expr) -> Expr:
    if node.args[1].op != "num":
        return node
    base, exponent = node.args[0], node.args[1].value
    if exponent.as_integer_ratio() == (1, 2):
        return Expr("sqrt", base)
    if exponent.denominator != 1 or abs(exponent) > _LARGEST_UNROLLED_POWER:
        return node
    if exponent == 0:
        return ONE
    power = base
    for bit in bin(abs(exponent.numerator))[3:]:
        power = Expr("square", power) * base if bit == "1" else Expr("square", power)
    return power if exponent > 0 else 1 / power


_DEFINITIONS = {
    name: Program([row.definition(VARIABLE)]) for name, row in PRIMITIVES.items() if row.definition
}
