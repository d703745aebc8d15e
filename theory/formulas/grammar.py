"""Numbers, names, operators and conditions: a whitelist over Python's syntax tree."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from functools import reduce

import flint

from backproof.theory.errors import suggestion
from backproof.theory.formulas.arithmetic import arb_numbers
from backproof.theory.formulas.expression import (
    CONDITIONS,
    ONE,
    PI,
    VARIABLE,
    ZERO,
    Expr,
    number,
    where,
)
from backproof.theory.formulas.names import is_library, key_of
from backproof.theory.formulas.program import Program
from backproof.theory.formulas.rewriting import lower
from backproof.theory.formulas.source import LAMBDA, Source

MAX_DEPTH = 200
MAX_TERMS = 5_000
MAX_DIGITS = 400
MAX_EXPONENT = 10_000

_E = Expr("exp", ONE)
CONSTANTS = {"pi": PI, "e": _E}
_VARIABLE_WORDS = {"input", "inputs", "step", "epoch", "cycle"}
_BINARY = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Mod: "mod", ast.Pow: "pow"}


class Grammar(ABC):
    """Reads one formula. Afterwards `variable` is its free name, and `used` the parameters that it read."""

    def __init__(self, text: str, parameters: Mapping[str, Expr], functions: Mapping[str, str]) -> None:
        self._source = Source(text)
        self._parameters = {name.lower(): value for name, value in parameters.items()}
        self._names = functions
        self._depth = 0
        self.variable: str | None = None
        self.used: set[str] = set()

    @abstractmethod
    def _call(self, node: ast.Call) -> Expr: ...

    def _number(self, node: ast.expr) -> Expr:
        value = self._read(node)
        return where(value, 1, 0) if value.op in CONDITIONS else value

    def _condition(self, node: ast.expr) -> Expr:
        if isinstance(node, ast.Constant) and isinstance(node.value, bool):
            return Expr("lt", ZERO, ONE if node.value else ZERO)
        value = self._read(node)
        return value if value.op in CONDITIONS else Expr("not", Expr("eq", value, ZERO))

    def _read(self, node: ast.expr) -> Expr:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            self._source.fail(node, f"it chains more than the limit of {MAX_DEPTH} operations. Shorten it")
        value = self._translate(node)
        self._depth -= 1
        if value.size > MAX_TERMS:
            self._source.fail(
                node, f"written out, it has more than the limit of {MAX_TERMS:,} terms. Shorten it"
            )
        if value.op in ("pow", "exp", "expm1", "sinh", "cosh", "mul", "div"):
            self._check_magnitude(node, value)
        return value

    def _translate(self, node: ast.expr) -> Expr:
        match node:
            case ast.Constant(value=int() | float()) if not isinstance(node.value, bool):
                return self._literal(node)
            case ast.Name():
                return self._name(node)
            case ast.Attribute() if is_library(node.value) and node.attr.lower() in CONSTANTS:
                return CONSTANTS[node.attr.lower()]
            case ast.Attribute(value=ast.Name(id="self")) if node.attr.lower() in self._parameters:
                return self._name(ast.copy_location(ast.Name(node.attr), node))
            case ast.UnaryOp(op=ast.USub()):
                return -self._number(node.operand)
            case ast.UnaryOp(op=ast.UAdd()):
                return self._number(node.operand)
            case ast.UnaryOp():
                return Expr("not", self._condition(node.operand))
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                sides = [self._read(node.left), self._read(node.right)]
                if any(side.op not in CONDITIONS for side in sides):
                    self._source.fail(node, "& and | join comparisons. Bracket each, as in (t > 0) & (t < 1)")
                return Expr("and" if isinstance(node.op, ast.BitAnd) else "or", *sides)
            case ast.BinOp(op=ast.FloorDiv()):
                return Expr("floor", self._number(node.left) / self._number(node.right))
            case ast.BinOp() if type(node.op) in _BINARY:
                return binary(_BINARY[type(node.op)], self._number(node.left), self._number(node.right))
            case ast.BoolOp():
                return joined(
                    "and" if isinstance(node.op, ast.And) else "or", [*map(self._condition, node.values)]
                )
            case ast.Compare():
                sides = [self._number(side) for side in (node.left, *node.comparators)]
                return joined(
                    "and", [self._compare(node, op, *sides[i : i + 2]) for i, op in enumerate(node.ops)]
                )
            case ast.IfExp():
                return where(self._condition(node.test), self._number(node.body), self._number(node.orelse))
            case ast.Call():
                return self._call(node)
        self._source.fail(node, "this is not arithmetic. Use numbers, one variable, operators and functions")

    def _literal(self, node: ast.Constant) -> Expr:
        text = self._source.segment(node)
        value = (
            None
            if len(text.lower().partition("e")[2]) > 6
            else Decimal(node.value if isinstance(node.value, int) else text)
        )
        if value is None or abs(value.adjusted()) > MAX_DIGITS or len(text) > MAX_DIGITS:
            self._source.fail(node, f"a number may have {MAX_DIGITS} digits, and lie within 1e±{MAX_DIGITS}")
        return number(Fraction(value))

    def _check_magnitude(self, node: ast.expr, value: Expr) -> None:
        """Refuse constants such as 9**9**9, which exact arithmetic would never finish with."""
        if value.constant:
            size = _rough(value)
            limit = flint.arb(10) ** MAX_DIGITS
            overflowed = not size.is_finite() and not size.mid().is_nan() and value.op != "div"
            if overflowed or abs(size) > limit or (abs(size) > 0 and abs(size) * limit < 1):
                self._source.fail(
                    node, f"this constant is outside the limit of 1e±{MAX_DIGITS}. Use a milder one"
                )
        elif value.op == "pow" and value.args[1].constant and abs(_rough(value.args[1])) > MAX_EXPONENT:
            self._source.fail(node, f"this exponent is past the limit of {MAX_EXPONENT:,}. Use a smaller one")

    def _name(self, node: ast.Name) -> Expr:
        name = "lambda" if node.id == LAMBDA else node.id.lower()
        if name in self._parameters:
            self.used.add(name)
            return self._parameters[name]
        if name in CONSTANTS:
            return CONSTANTS[name]
        if len(name) > 1 and name not in _VARIABLE_WORDS:
            if key_of(name) in self._names:
                self._source.fail(node, f"{name} is a function. Give it an argument, as in {name}(t)")
            advice = (
                f"If it is a parameter, give --param {name}=VALUE. {suggestion(name, self._names.values())}"
            )
            self._source.fail(node, f"the name {name!r} is not known. {advice}")
        if self.variable not in (None, name):
            self._source.fail(
                node,
                f"it has two free names, {self.variable} and {name}. "
                "Give the one that is not the variable a value, with --param NAME=VALUE",
            )
        self.variable = name
        return VARIABLE

    def _compare(self, node: ast.Compare, op: ast.cmpop, a: Expr, b: Expr) -> Expr:
        match op:
            case ast.Lt() | ast.LtE():
                return Expr("lt" if isinstance(op, ast.Lt) else "le", a, b)
            case ast.Gt() | ast.GtE():
                return Expr("lt" if isinstance(op, ast.Gt) else "le", b, a)
            case ast.Eq():
                return Expr("eq", a, b)
            case ast.NotEq():
                return Expr("not", Expr("eq", a, b))
        self._source.fail(node, "compare with < <= > >= == or !=")


def joined(op: str, parts: list[Expr]) -> Expr:
    return reduce(lambda a, b: Expr(op, a, b), parts)


def binary(op: str, a: Expr, b: Expr) -> Expr:
    return Expr("exp", b) if op == "pow" and a is _E else Expr(op, a, b)


def _rough(constant: Expr) -> flint.arb:
    with arb_numbers(30) as numbers:
        return Program([lower(constant)]).run(None, numbers)[0][0]
