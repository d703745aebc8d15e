"""Numbers, names, operators and conditions: a whitelist over Python's syntax tree."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Mapping
from decimal import Decimal
from difflib import get_close_matches
from fractions import Fraction
from functools import reduce

import flint

from backproof.theory.errors import suggestion
from backproof.theory.formulas.arithmetic import arb_numbers
from backproof.theory.formulas.definitions import Value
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
from backproof.theory.formulas.names import (
    SETTING,
    VARIABLE_WORDS,
    function_names,
    key_of,
    modules_of,
    parameter_name,
)
from backproof.theory.formulas.program import Program
from backproof.theory.formulas.rewriting import lower
from backproof.theory.formulas.source import Source

MAX_DEPTH = 200
MAX_TERMS = 5_000
MAX_DIGITS = 400
MAX_EXPONENT = 10_000

_E = Expr("exp", ONE)
CONSTANTS = {"pi": PI, "e": _E, "E": _E}
_BINARY = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Mod: "mod", ast.Pow: "pow"}


class Grammar(ABC):
    """Reads one formula. Afterwards `variable` is its free name, and `used` the parameters that it read."""

    def __init__(self, source: Source, parameters: Mapping[str, Value], *, schedule: bool) -> None:
        self._source, self._parameters, self._schedule = source, parameters, schedule
        self._names = function_names(schedule)
        self._depth = 0
        self._values: dict[ast.expr, Expr] = {}
        self._declared = self.variable = parameter_name(source.declared) if source.declared else None
        self.used: set[str] = set()
        self.used_euler = False

    @abstractmethod
    def _call(self, node: ast.Call) -> Expr: ...

    @property
    def printed_variable(self) -> str:
        """A name under which the formula, once printed, reads the same with no parameters."""
        name = self.variable or ""
        plain = name in VARIABLE_WORDS or (len(name) == 1 and name not in CONSTANTS)
        return name if plain else "m" if self._schedule else "t"

    def _number(self, node: ast.expr) -> Expr:
        return as_number(self._read(node))

    def _condition(self, node: ast.expr) -> Expr:
        if isinstance(node, ast.Constant) and isinstance(node.value, bool):
            return Expr("lt", ZERO, ONE if node.value else ZERO)
        return as_condition(self._read(node))

    def _read(self, node: ast.expr) -> Expr:
        if node in self._values:
            return self._values[node]
        self._depth += 1
        if self._depth > MAX_DEPTH:
            self._source.fail(node, f"it chains more than the limit of {MAX_DEPTH} operations. Shorten it")
        value = self._values[node] = self._translate(node)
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
            case ast.Attribute() if modules_of(node.value) and node.attr.lower() in CONSTANTS:
                return CONSTANTS[node.attr.lower()]
            case ast.Attribute(value=ast.Name(id="self"), attr="last_epoch"):
                return self._name(ast.copy_location(ast.Name("epoch"), node))
            case ast.Attribute(value=ast.Name(id="self")):
                if (name := parameter_name(node.attr)) not in self._parameters:
                    self._source.fail(node, f"self.{node.attr} has no value. Give --param {name}=VALUE")
                return self._parameter(node, name)
            case ast.UnaryOp(op=ast.USub()):
                return -self._number(node.operand)
            case ast.UnaryOp(op=ast.UAdd()):
                return self._number(node.operand)
            case ast.UnaryOp(op=ast.Invert()):
                if (inner := self._read(node.operand)).op not in CONDITIONS:
                    self._source.fail(node, "~ negates a comparison. Bracket it, as in ~(t > 0)")
                return Expr("not", inner)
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
                return self._either(node)
            case ast.Compare():
                sides = [self._number(side) for side in (node.left, *node.comparators)]
                return joined(
                    "and", [self._compare(node, op, *sides[i : i + 2]) for i, op in enumerate(node.ops)]
                )
            case ast.IfExp():
                return where(self._condition(node.test), self._number(node.body), self._number(node.orelse))
            case ast.Call():
                return self._call(node)
            case ast.List() | ast.Tuple():
                self._source.fail(node, "this is a list. Give one formula, with a point in each decimal")
        self._source.fail(node, "this is not arithmetic. Use numbers, one variable, operators and functions")

    def _either(self, node: ast.BoolOp) -> Expr:
        """As in Python, `and` and `or` give one of their operands, which need not be a truth value."""
        op = "and" if isinstance(node.op, ast.And) else "or"

        def combine(a: Expr, b: Expr) -> Expr:
            if a.op in CONDITIONS and b.op in CONDITIONS:
                return Expr(op, a, b)
            first, second = as_number(a), as_number(b)
            return where(as_condition(a), *((second, ZERO) if op == "and" else (first, second)))

        return reduce(combine, map(self._read, node.values))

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
                    node, f"this constant is outside the limit of 1e±{MAX_DIGITS}. Use one nearer to 1"
                )
        elif value.op == "pow" and value.args[1].constant and abs(_rough(value.args[1])) > MAX_EXPONENT:
            self._source.fail(node, f"this exponent is past the limit of {MAX_EXPONENT:,}. Use a smaller one")

    def _parameter(self, node: ast.expr, name: str) -> Expr:
        value = self._parameters[name]
        if not isinstance(value, Expr):
            self._source.fail(node, f"{name} must be a number")
        self.used.add(name)
        return value

    def _name(self, node: ast.Name) -> Expr:
        name = parameter_name(node.id)
        if name == self._declared:
            return VARIABLE
        if name in self._parameters:
            return self._parameter(node, name)
        if name in CONSTANTS:
            self.used_euler |= name != "pi"
            return CONSTANTS[name]
        if len(name) > 1 and name not in VARIABLE_WORDS:
            if key_of(name) in self._names:
                self._source.fail(node, f"{name} is a function. Give it an argument, as in {name}(t)")
            unknown = f"the name {name!r} is not known. If it is a parameter, give --param {name}=VALUE"
            if SETTING.fullmatch(name):
                self._source.fail(node, f"{unknown}; if it is the variable, begin with f({name}) =")
            if node is self._source.tree or get_close_matches(name, function_names(False), n=1, cutoff=0.8):
                self._source.fail(node, f"{unknown}. {suggestion(name, self._names.values())}")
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


def as_number(value: Expr) -> Expr:
    return where(value, 1, 0) if value.op in CONDITIONS else value


def as_condition(value: Expr) -> Expr:
    return value if value.op in CONDITIONS else Expr("not", Expr("eq", value, ZERO))


def joined(op: str, parts: list[Expr]) -> Expr:
    return reduce(lambda a, b: Expr(op, a, b), parts)


def binary(op: str, a: Expr, b: Expr) -> Expr:
    return Expr("exp", b) if op == "pow" and a is _E else Expr(op, a, b)


def _rough(constant: Expr) -> flint.arb:
    with arb_numbers(30) as numbers:
        return Program([lower(constant)]).run(None, numbers)[0][0]
