"""`Formula`: an activation or a schedule, with its derivatives, ready to evaluate."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from backproof.theory.errors import InputError
from backproof.theory.formulas.arithmetic import FLOAT64, Arithmetic, Array
from backproof.theory.formulas.derivative import derivative
from backproof.theory.formulas.expression import (
    COMPARISONS,
    ZERO,
    Expr,
    nodes,
)
from backproof.theory.formulas.frameworks import jax_function, torch_function
from backproof.theory.formulas.intervals import INTERVALS
from backproof.theory.formulas.parser import Parser
from backproof.theory.formulas.printing import to_text
from backproof.theory.formulas.program import Program
from backproof.theory.formulas.removable import Side, cancelling_sides, filled_in, special_points, steadied
from backproof.theory.formulas.rewriting import lower

Parameters = Mapping[str, "str | float | Fraction | Expr"]
LISTED_RATES = "A list of rates says nothing of the later ones. Give their formula, such as '1/(m + 1)'."


class Formula:
    """A real function of one variable.

    `expr` is the formula as written, `str(formula)` the same as it was understood, and `name` what the
    user typed. `parameters` are the names of those that it used.
    """

    def __init__(
        self,
        expr: Expr,
        variable: str = "t",
        name: str | None = None,
        parameters: frozenset[str] = frozenset(),
    ) -> None:
        self.expr, self.variable, self.parameters = expr, variable, parameters
        self._name = name
        self._programs: dict[int, Program] = {}
        self._float_programs: dict[int, Program] = {}

    @classmethod
    def activation(cls, source: str | Formula, parameters: Parameters | None = None) -> Formula:
        return source if isinstance(source, Formula) else _parse(source, _bound(parameters), schedule=False)

    @classmethod
    def schedule(cls, source: str | float | Formula, parameters: Parameters | None = None) -> Formula:
        if isinstance(source, Formula):
            return source
        if not isinstance(source, str) and np.ndim(source):
            raise InputError(LISTED_RATES)
        if callable(source) or hasattr(source, "step"):
            raise InputError("Here a schedule is a formula, as text. backproof.schedule shows that of code.")
        return _parse(str(source), _bound(parameters), schedule=True)

    @property
    def name(self) -> str:
        return self._name or str(self)

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        return to_text(self.expr, self.variable)

    def __repr__(self) -> str:
        return f"Formula({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.expr is other.expr

    def __hash__(self) -> int:
        return hash(self.expr)

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self.expr, self.variable, self._name, self.parameters)

    @cached_property
    def lowered(self) -> Expr:
        """The same function on the same domain, whose only switches are `where` and `floor`."""
        return lower(self.expr)

    @cached_property
    def switches(self) -> tuple[Expr, ...]:
        """Expressions at whose zeros the formula may fail to be analytic, although it is defined there."""
        found = []
        for node in nodes(self.lowered):
            if node.op in COMPARISONS:
                found.append(node.args[0] if node.args[1] is ZERO else node.args[0] - node.args[1])
            elif node.op == "floor":
                found.append(Expr("sin", Expr("pi") * node.args[0]))
            elif node.op == "sqrt" or (
                node.op == "pow" and getattr(node.args[1].value, "denominator", 0) != 1
            ):
                found.append(node.args[0])
        return tuple(dict.fromkeys(switch for switch in found if not switch.constant))

    def may_switch(self, points: Array, reach: Any) -> Array:
        """Whether one of `switches` may vanish within `reach` of each point."""
        found = np.zeros(points.size, bool)
        if self.switches:
            margin = reach + np.abs(points) * 1e-12
            with np.errstate(all="ignore"):
                spans = np.array([(points - margin).ravel(), (points + margin).ravel()])
                for low, high in self._switch_program.run(spans, INTERVALS):
                    found |= ~((low > 0) | (high < 0))
        return found.reshape(points.shape)

    @cached_property
    def _switch_program(self) -> Program:
        return Program(self.switches)

    def program(self, order: int) -> Program:
        """The program whose results are the function and its derivatives up to `order`."""
        if order not in self._programs:
            root = self.lowered
            for _ in range(order):
                root = derivative(root)
            self._programs[order] = (
                Program([filled_in(root, self._special_points)], self.program(order - 1))
                if order
                else Program([root])
            )
        return self._programs[order]

    def float_program(self, order: int) -> Program:
        """The same for float64, in which a polynomial stands in where the formula cancels."""
        if order not in self._float_programs:
            program, sides = self.program(order), self._cancelling_sides
            self._float_programs[order] = (
                Program([steadied(root, sides) for root in program.roots]) if sides else program
            )
        return self._float_programs[order]

    @cached_property
    def _special_points(self) -> list[Fraction]:
        return special_points(self.program(0)) if self.switches else []

    @cached_property
    def _cancelling_sides(self) -> list[Side]:
        return cancelling_sides(self.program(1), self._special_points) if self._special_points else []

    def evaluate(self, points: Any, order: int = 0, arithmetic: Arithmetic = FLOAT64) -> list[Array]:
        """The function and its derivatives up to `order`, at an array of numbers of that arithmetic."""
        if arithmetic is FLOAT64:
            points = FLOAT64.array(points)
            with np.errstate(all="ignore"):
                results = self.float_program(order).run(points, arithmetic)
        else:
            results = self.program(order).run(points, arithmetic)
        return [
            r if r.shape == points.shape else np.full(points.shape, r.flat[0], points.dtype) for r in results
        ]

    def __call__(self, points: Any) -> Any:
        return self._like(points, 0)

    def derivative(self, points: Any) -> Any:
        return self._like(points, 1)

    @property
    def torch(self) -> Any:
        """The formula as a function that PyTorch can differentiate."""
        return torch_function(self)

    @property
    def jax(self) -> Any:
        """The formula as a function that JAX can differentiate."""
        return jax_function(self)

    def _like(self, points: Any, order: int) -> Any:
        """A new array of the argument's floating type, or a scalar for a scalar."""
        dtype = np.asarray(points).dtype
        return np.array(self.evaluate(points, order)[order], dtype if dtype.kind == "f" else np.float64)[()]


def _bound(parameters: Parameters | None) -> tuple[tuple[str, Expr], ...]:
    bound = []
    for name, value in (parameters or {}).items():
        if not isinstance(value, Expr):
            value = Parser(str(value), {}, schedule=False).parse()
            if not value.constant:
                raise InputError(f"The parameter {name} is not a number. Give it one, as in {name}=1.5.")
        bound.append((name, value))
    return tuple(bound)


@lru_cache(maxsize=512)
def _parse(text: str, parameters: tuple[tuple[str, Expr], ...], *, schedule: bool) -> Formula:
    if not isinstance(text, str):
        raise InputError(f"A formula is text such as 'tanh(t)', and this is a {type(text).__name__}.")
    parser = Parser(text, dict(parameters), schedule=schedule)
    expr = parser.parse()
    return Formula(expr, parser.printed_variable, text.strip(), frozenset(parser.used))
