"""Text to an `Expr`: what each call of a function means."""

import ast
from collections.abc import Mapping
from fractions import Fraction
from functools import cache

from backproof.theory.errors import suggestion
from backproof.theory.formulas import catalogue
from backproof.theory.formulas.expression import (
    ONE,
    VARIABLE,
    ZERO,
    Expr,
    fold,
    number,
    where,
    with_args,
)
from backproof.theory.formulas.grammar import CONSTANTS, Grammar, binary, joined
from backproof.theory.formulas.names import UNARY, function_names, is_library, key_of, path
from backproof.theory.formulas.source import LAMBDA

# These change how a library computes, and not the function that it means.
_IGNORED_KEYWORDS = {"inplace", "dtype", "device"}


class Parser(Grammar):
    """The grammar, with calls of primitives and of the catalogue's names."""

    def __init__(self, text: str, parameters: Mapping[str, Expr], *, schedule: bool) -> None:
        super().__init__(text, parameters, function_names(schedule))
        self._entries = catalogue.ACTIVATIONS | catalogue.HELPERS | (catalogue.SCHEDULES if schedule else {})

    def parse(self) -> Expr:
        if name := self._names.get(key_of(self._source.python)):
            return self._apply(ast.Name(name), name, [], [], [])
        tree = self._source.tree()
        if isinstance(tree, ast.Attribute) and tree.attr.lower() not in CONSTANTS:
            tree = ast.copy_location(ast.Call(tree, [], []), tree)
        return self._number(tree)

    def _call(self, node: ast.Call) -> Expr:
        function, args, prefix = node.func, node.args, []
        keywords = [keyword for keyword in node.keywords if keyword.arg not in _IGNORED_KEYWORDS]
        if isinstance(function, ast.Attribute) and not is_library(function.value):
            args = [function.value, *args]
        elif isinstance(function, ast.Name | ast.Attribute):
            prefix = path(function)[:-1]
        else:
            self._source.fail(node, "only a function's name can be called. Write a product with *")
        typed = path(function)[-1]
        name = "pow" if typed == "power" and prefix else self._names.get(key_of(typed))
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
                return joined(name, [self._number(arg) for arg in args])
            case "pow" | "mod", 2:
                return binary(name, self._number(args[0]), self._number(args[1]))
            case "log", 2:
                return Expr("log", self._number(args[0])) / Expr("log", self._number(args[1]))
            case _, 0 | 1 if name in UNARY:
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
