"""The grammar: a whitelist over Python's syntax tree, whose result is an `Expr`."""

import ast
import re
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from functools import cache, reduce

import flint

from backproof.theory.errors import suggestion
from backproof.theory.formulas import catalogue
from backproof.theory.formulas.arithmetic import arb_numbers
from backproof.theory.formulas.expression import (
    CONDITIONS,
    ONE,
    PI,
    VARIABLE,
    ZERO,
    Expr,
    fold,
    number,
    where,
    with_args,
)
from backproof.theory.formulas.primitives import INTERNAL, PRIMITIVES
from backproof.theory.formulas.program import Program
from backproof.theory.formulas.rewriting import lower
from backproof.theory.formulas.source import LAMBDA, Source

MAX_DEPTH = 200
MAX_TERMS = 5_000
MAX_DIGITS = 400
MAX_EXPONENT = 10_000

_E = Expr("exp", ONE)
_CONSTANTS = {"pi": PI, "e": _E}
_VARIABLE_WORDS = {"input", "inputs", "step", "epoch", "cycle"}
_LIBRARIES = {
    "np",
    "numpy",
    "torch",
    "f",
    "nn",
    "jnp",
    "jax",
    "lax",
    "math",
    "sympy",
    "sp",
    "scipy",
    "special",
}
_LIBRARIES |= {"mpmath", "mp", "tf", "flax", "nnx", "functional"}
_BINARY = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Mod: "mod", ast.Pow: "pow"}
_UNARY = {"abs", "sign", "floor", *PRIMITIVES} - INTERNAL
_SPECIAL = {"min", "max", "where", "piecewise", "pow", "mod", "clip"}
# These change how a library computes, and not the function that it means.
_IGNORED_KEYWORDS = {"inplace", "dtype", "device"}


class Parser:
    """Reads one formula. Afterwards `variable` is its free name, and `used` the parameters that it read."""

    def __init__(self, text: str, parameters: Mapping[str, Expr], *, schedule: bool) -> None:
        self._source = Source(text)
        self._parameters = {name.lower(): value for name, value in parameters.items()}
        self._entries = catalogue.ACTIVATIONS | catalogue.HELPERS | (catalogue.SCHEDULES if schedule else {})
        self._names = _function_names(schedule)
        self._depth = 0
        self.variable: str | None = None
        self.used: set[str] = set()

    def parse(self) -> Expr:
        if name := self._names.get(_key(self._source.python)):
            return self._apply(ast.Name(name), name, [], [], [])
        tree = self._source.tree()
        if isinstance(tree, ast.Attribute) and tree.attr.lower() not in _CONSTANTS:
            tree = ast.copy_location(ast.Call(tree, [], []), tree)
        return self._number(tree)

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
            case ast.Attribute() if _is_library(node.value) and node.attr.lower() in _CONSTANTS:
                return _CONSTANTS[node.attr.lower()]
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
                return _binary(_BINARY[type(node.op)], self._number(node.left), self._number(node.right))
            case ast.BoolOp():
                return _joined(
                    "and" if isinstance(node.op, ast.And) else "or", [*map(self._condition, node.values)]
                )
            case ast.Compare():
                sides = [self._number(side) for side in (node.left, *node.comparators)]
                return _joined(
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
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if len(name) > 1 and name not in _VARIABLE_WORDS:
            if _key(name) in self._names:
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

    def _call(self, node: ast.Call) -> Expr:
        function, args, prefix = node.func, node.args, []
        keywords = [keyword for keyword in node.keywords if keyword.arg not in _IGNORED_KEYWORDS]
        if isinstance(function, ast.Attribute) and not _is_library(function.value):
            args = [function.value, *args]
        elif isinstance(function, ast.Name | ast.Attribute):
            prefix = _path(function)[:-1]
        else:
            self._source.fail(node, "only a function's name can be called. Write a product with *")
        typed = _path(function)[-1]
        name = "pow" if typed == "power" and prefix else self._names.get(_key(typed))
        if name is None:
            advice = suggestion(typed, self._names.values())
            self._source.fail(node, f"the function {typed!r} is not known. {advice}")
        return self._apply(node, name, prefix, args, keywords)

    def _apply(
        self, node: ast.expr, name: str, prefix: list[str], args: list[ast.expr], keywords: list[ast.keyword]
    ) -> Expr:
        """A function with no argument is applied to the variable, and reads its parameters from --param."""
        if name == "gelu":
            name, keywords = self._gelu_variant(prefix, keywords)
        elif name == "sinc" and {"np", "numpy", "jnp", "torch", "scipy"} & set(prefix):
            name = "normalized_sinc"
        elif name == "leaky_relu" and "tf" in prefix and len(args) < 2 and not keywords:
            return _instance(
                self._entries[name], self._first(args), {"negative_slope": number(Fraction(1, 5))}
            )
        elif name == "clip":
            return self._clip(node, args, keywords)
        if name in self._entries:
            return _instance(
                self._entries[name], self._first(args), self._bindings(node, name, args, keywords)
            )
        if keywords:
            self._source.fail(keywords[0], f"{name} takes no keyword argument")
        match name, len(args):
            case "where", 3:
                return where(self._condition(args[0]), self._number(args[1]), self._number(args[2]))
            case "piecewise", count if count:
                return self._piecewise(node, args)
            case "min" | "max", count if count > 1:
                return _joined(name, [self._number(arg) for arg in args])
            case "pow" | "mod", 2:
                return _binary(name, self._number(args[0]), self._number(args[1]))
            case "log", 2:
                return Expr("log", self._number(args[0])) / Expr("log", self._number(args[1]))
            case _, 0 | 1 if name in _UNARY:
                return Expr(name, self._first(args))
        self._source.fail(node, f"{name} does not take {len(args)} argument{'s' * (len(args) != 1)}")

    def _first(self, args: list[ast.expr]) -> Expr:
        return self._number(args[0]) if args else VARIABLE

    def _gelu_variant(self, prefix: list[str], keywords: list[ast.keyword]) -> tuple[str, list[ast.keyword]]:
        approximate = bool({"jax", "flax", "nnx"} & set(prefix))
        match keywords:
            case [
                ast.keyword(
                    arg="approximate", value=ast.Constant(value=True | False | "tanh" | "none" as how)
                )
            ]:
                approximate, keywords = how in (True, "tanh"), []
        return "gelu_tanh" if approximate else "gelu", keywords

    def _clip(self, node: ast.expr, args: list[ast.expr], keywords: list[ast.keyword]) -> Expr:
        limits = dict(zip(("min", "max"), args[1:], strict=False))
        limits |= {(keyword.arg or "").removeprefix("a_"): keyword.value for keyword in keywords}
        if not args or len(args) > 3 or not limits or limits.keys() - {"min", "max"}:
            self._source.fail(node, "write clip(t, low, high)")
        value = self._number(args[0])
        for limit, op in (("min", "max"), ("max", "min")):
            if limit in limits and getattr(limits[limit], "value", ...) is not None:
                value = Expr(op, value, self._number(limits[limit]))
        return value

    def _bindings(
        self, node: ast.expr, name: str, args: list[ast.expr], keywords: list[ast.keyword]
    ) -> dict[str, Expr]:
        defaults = dict(self._entries[name].defaults)
        spellings = {key: key for key in defaults} | catalogue.PARAMETER_ALIASES.get(name, {})
        takes = f"{name} takes {', '.join(['the variable', *defaults])}"
        if len(args) > 1 + len(defaults):
            self._source.fail(args[-1], f"too many arguments: {takes}")
        bound = {}
        if not args:
            given = spellings.keys() & self._parameters.keys()
            self.used |= given
            bound = {spellings[key]: self._parameters[key] for key in given}
        bound |= {key: self._number(arg) for key, arg in zip(defaults, args[1:], strict=False)}
        for keyword in keywords:
            key = "lambda" if keyword.arg == LAMBDA else (keyword.arg or "").lower()
            if key not in spellings:
                self._source.fail(keyword, f"there is no argument {key!r}: {takes}")
            bound[spellings[key]] = self._number(keyword.value)
        if any(not default and key not in bound for key, default in defaults.items()):
            self._source.fail(node, f"an argument is missing: {takes}")
        return bound

    def _piecewise(self, node: ast.expr, args: list[ast.expr]) -> Expr:
        # As in sympy, the value is undefined where no condition holds.
        value = ZERO / ZERO
        for arg in reversed(args):
            if not isinstance(arg, ast.Tuple) or len(arg.elts) != 2:
                self._source.fail(node, "write Piecewise((value, condition), …, (value, True))")
            branch, condition = self._number(arg.elts[0]), self._condition(arg.elts[1])
            value = branch if condition is Expr("lt", ZERO, ONE) else where(condition, branch, value)
        return value


def _key(name: str) -> str:
    """`leaky_relu`, `LeakyReLU` and `leaky-relu` are one name."""
    return re.sub(r"(?<=[a-z]{2})[-_ ](?=[a-z]{2})", "", name.strip().lower())


@cache
def _function_names(schedule: bool) -> dict[str, str]:
    names = [*catalogue.ACTIVATIONS, *catalogue.HELPERS, *sorted(_UNARY | _SPECIAL)]
    names += catalogue.SCHEDULES if schedule else []
    aliases = {key: name for key, name in catalogue.ALIASES.items() if name in names}
    return {"power": "pow"} | {_key(name): name for name in names} | aliases


def _path(node: ast.expr) -> list[str]:
    if isinstance(node, ast.Attribute):
        return [*(_path(node.value) if _is_library(node.value) else []), node.attr.lower()]
    return [node.id.lower() if isinstance(node, ast.Name) else ""]


def _is_library(node: ast.expr) -> bool:
    while isinstance(node, ast.Attribute) and node.attr.lower() in _LIBRARIES:
        node = node.value
    return isinstance(node, ast.Name) and node.id.lower() in _LIBRARIES


def _joined(op: str, parts: list[Expr]) -> Expr:
    return reduce(lambda a, b: Expr(op, a, b), parts)


def _binary(op: str, a: Expr, b: Expr) -> Expr:
    return Expr("exp", b) if op == "pow" and a is _E else Expr(op, a, b)


@cache
def _template(entry: catalogue.Entry) -> Expr:
    """An entry with its parameters left open. Entries use primitives only, never each other."""
    parser = Parser(
        entry.formula, {key: Expr("param", value=f"${key}") for key, _ in entry.defaults}, schedule=False
    )
    parser._entries = {}
    return parser.parse()


def _instance(entry: catalogue.Entry, argument: Expr, bound: Mapping[str, Expr]) -> Expr:
    values = {f"${key}": bound.get(key) or number(Fraction(default)) for key, default in entry.defaults}

    def fill(node: Expr, args: list[Expr]) -> Expr:
        if node.op in ("var", "param"):
            return values.get(node.value, argument)
        for side in (1, 0)[: {"mul": 2, "div": 1}.get(node.op, 0)]:
            if node.args[side].op == "param" and args[side] is ONE:
                return args[1 - side]
        return -args[0] if node.op == "neg" else with_args(node, args)

    return fold(_template(entry), fill)


def _rough(constant: Expr) -> flint.arb:
    with arb_numbers(30) as numbers:
        return Program([lower(constant)]).run(None, numbers)[0][0]
