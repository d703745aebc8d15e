"""`Formula`: an activation or a schedule, with its derivatives, ready to evaluate."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from backproof.theory.errors import InputError
from backproof.theory.formulas.arithmetic import FLOAT64, Arithmetic, Array, arb_numbers
from backproof.theory.formulas.derivative import derivative
from backproof.theory.formulas.expression import (
    COMPARISONS,
    VARIABLE,
    ZERO,
    Expr,
    nodes,
    number,
    rational,
    substitute,
    where,
)
from backproof.theory.formulas.intervals import INTERVALS
from backproof.theory.formulas.parser import Parser
from backproof.theory.formulas.printing import to_text
from backproof.theory.formulas.program import Program
from backproof.theory.formulas.rewriting import lower

Parameters = Mapping[str, "str | float | Fraction | Expr"]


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

    @classmethod
    def activation(cls, source: str | Formula, parameters: Parameters | None = None) -> Formula:
        return source if isinstance(source, Formula) else _parse(source, _bound(parameters), schedule=False)

    @classmethod
    def schedule(cls, source: str | float | Formula, parameters: Parameters | None = None) -> Formula:
        return (
            source if isinstance(source, Formula) else _parse(str(source), _bound(parameters), schedule=True)
        )

    @property
    def name(self) -> str:
        return self._name or str(self)

    def __str__(self) -> str:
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
            roots = [self.lowered]
            for _ in range(order):
                roots.append(derivative(roots[-1]))
            self._programs[order] = Program([roots[0], *(self._filled_in(root) for root in roots[1:])])
        return self._programs[order]

    def evaluate(self, points: Any, order: int = 0, arithmetic: Arithmetic = FLOAT64) -> list[Array]:
        """The function and its derivatives up to `order`, at an array of numbers of that arithmetic."""
        if arithmetic is FLOAT64:
            points = FLOAT64.array(points)
            with np.errstate(all="ignore"):
                results = self.program(order).run(points, arithmetic)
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
        from backproof.theory.formulas.frameworks import torch_function

        return torch_function(self)

    @property
    def jax(self) -> Any:
        """The formula as a function that JAX can differentiate."""
        from backproof.theory.formulas.frameworks import jax_function

        return jax_function(self)

    def _like(self, points: Any, order: int) -> Any:
        """A new array of the argument's floating type, or a scalar for a scalar."""
        dtype = np.asarray(points).dtype
        return np.array(self.evaluate(points, order)[order], dtype if dtype.kind == "f" else np.float64)[()]

    def _filled_in(self, slope: Expr) -> Expr:
        """At a point that `t == c` singles out, a derivative is the limit of its neighbours' derivatives."""
        for node in nodes(self.lowered):
            if node.op == "eq" and (gradient := rational(derivative(gap := node.args[0] - node.args[1]))):
                offset = rational(substitute(gap, {VARIABLE: ZERO}))
                if offset is not None and (limit := _limit(slope, -offset / gradient)) is not None:
                    slope = where(Expr("eq", VARIABLE, number(-offset / gradient)), limit, slope)
        return slope


def _limit(expr: Expr, point: Fraction) -> Fraction | None:
    with arb_numbers(1500) as numbers:
        value = Program([expr]).run(numbers.number(point + Fraction(1, 10**150)), numbers)[0][0]
        scaled = (value * 10**100 + 0.5).floor().unique_fmpz() if abs(value) < 1e50 else None
    return None if scaled is None else Fraction(int(scaled), 10**100)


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
    return Formula(expr, parser.variable or ("m" if schedule else "t"), text.strip(), frozenset(parser.used))
