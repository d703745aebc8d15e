"""A definition's formula, with values put in for its parameters.

A definition may use more than a user's formula can. `a if c else b` and `{'word': a, …}[option]` choose by
an option when the formula is built, and `defined(a)` insists that a is defined everywhere.
"""

import ast
import operator
from collections.abc import Mapping
from functools import cache

from backproof.theory.errors import InputError
from backproof.theory.formulas import catalogue
from backproof.theory.formulas.calls import Calls
from backproof.theory.formulas.definitions import HARMLESS, VARIABLES, Definition, Misfit, Value
from backproof.theory.formulas.expression import ONE, VARIABLE, ZERO, Expr, nodes, rational, substitute
from backproof.theory.formulas.grammar import as_number
from backproof.theory.formulas.libraries import LIBRARIES
from backproof.theory.formulas.names import UNARY, key_of, modules_of
from backproof.theory.formulas.primitives import PRIMITIVES, REALS
from backproof.theory.formulas.schedulers import LIST_PARTS, PARTS
from backproof.theory.formulas.source import Source

_NAMED = catalogue.ACTIVATIONS | catalogue.HELPERS | PARTS
_NEUTRAL = {"add": ZERO, "sub": ZERO, "mul": ONE, "div": ONE, "pow": ONE}
_RELATIONS = {"lt": operator.lt, "le": operator.le, "eq": operator.eq}


def expand(row: Definition, values: Mapping[str, Value]) -> Expr:
    """The definition's formula with these arguments.

    No argument is silently ignored: one that the formula does not use must be `HARMLESS`, or have its
    default.
    """
    bound: dict[str, Value] = dict.fromkeys(VARIABLES, VARIABLE)
    for name, text in row.defaults.items():
        if name in HARMLESS:
            continue
        if not text and name not in values:
            raise Misfit(f"the argument {name} is missing")
        bound[name] = _default(text) if text else None
        if text and name not in row.mentioned and values.get(name, bound[name]) != bound[name]:
            raise Misfit(f"{name} is supported only at its default")
    reader = _Expansion(_source(row.formula), bound | dict(values), schedule=False)
    try:
        return reader.read()
    except InputError as error:
        raise Misfit(str(error).splitlines()[0].partition(": ")[2].partition(". ")[0].rstrip(".")) from None


def partial_terms(expr: Expr) -> set[Expr]:
    """The subterms that may be undefined although their arguments are defined."""

    def total(node: Expr) -> bool:
        if node.op not in ("div", "mod", "pow"):
            return node.op not in PRIMITIVES or PRIMITIVES[node.op].domain == REALS
        right = rational(node.args[1])
        return right is not None and (
            right >= 0 and right.denominator == 1 if node.op == "pow" else right != 0
        )

    return {node for node in nodes(expr) if not total(node)}


@cache
def _source(python: str) -> Source:
    return Source(python, [(python, 0)])


@cache
def _default(text: str) -> Value:
    return _Expansion(_source(text), {}, schedule=False).value(_source(text).tree)


class _Expansion(Calls):
    def read(self) -> Expr:
        return self._read(self._source.tree)

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=bool() | str() | None as option):
                return option
            case ast.Name() if node.id in self._parameters:
                return self._parameters[node.id]
            case ast.IfExp() if (truth := self._truth(node.test)) is not None:
                return self.value(node.body if truth else node.orelse)
        return self._read(node)

    def _truth(self, node: ast.expr) -> bool | None:
        """Whether a condition on options and numbers holds. None, if it depends on an open parameter."""
        match node:
            case ast.BoolOp():
                truths, decisive = [*map(self._truth, node.values)], isinstance(node.op, ast.Or)
                return decisive if decisive in truths else None if None in truths else not decisive
            case ast.Compare(ops=[ast.Is()]):
                return self.value(node.left) is None
            case ast.Compare(ops=[op]):
                comparison = self._read(node)
                if isinstance(op, ast.NotEq):
                    comparison = comparison.args[0]
                a, b = map(rational, comparison.args)
                if a is None or b is None:
                    return None
                return bool(_RELATIONS[comparison.op](a, b)) != isinstance(op, ast.NotEq)
        flag = self.value(node)
        if not isinstance(flag, bool):
            raise Misfit(f"{self._source.segment(node)} must be True or False")
        return flag

    def _translate(self, node: ast.expr) -> Expr:
        match node:
            case ast.Name() if node.id in self._parameters:
                return self._parameter(node, node.id)
            case ast.IfExp() if (truth := self._truth(node.test)) is not None:
                return self._read(node.body if truth else node.orelse)
            case ast.Subscript(value=ast.Dict() as choices):
                words = [self.value(key) for key in choices.keys if key]
                if (word := self.value(node.slice)) not in words:
                    raise Misfit(f"{self._source.segment(node.slice)} must be one of {words}")
                return self._read(choices.values[words.index(word)])
            case ast.BinOp():
                return _without_neutral(super()._translate(node))
        return super()._translate(node)

    def _call(self, node: ast.Call) -> Expr:
        function = node.func
        if isinstance(function, ast.Call):
            return substitute(self._number(function), {VARIABLE: self._number(node.args[0])})
        if isinstance(function, ast.Attribute):
            row = LIBRARIES[(modules_of(function.value) or [])[0]][function.attr]
        else:
            typed = self._source.segment(function)
            name = self._names.get(key_of(typed), typed)
            if name == "defined":
                return _defined(self._number(node.args[0]))
            if name in LIST_PARTS:
                return self._on_lists(name, [*map(self.value, node.args)])
            if name not in _NAMED or (name in UNARY and len(node.args) == 1):
                return self._builtin(node, name)
            row = _NAMED[name]
        return expand(row, row.bind([*map(self.value, node.args)], {}))

    def _on_lists(self, name: str, args: list[Value]) -> Expr:
        try:
            return as_number(LIST_PARTS[name](*args))
        except (TypeError, ValueError, AttributeError, IndexError):
            raise Misfit("one of its lists is missing, or has the wrong length or kind of item") from None


def _defined(value: Expr) -> Expr:
    if partial_terms(value):
        raise Misfit("it replaces NaN, which is no real number, by something else")
    return value


def _without_neutral(node: Expr) -> Expr:
    """Drop `+ 0`, `* 1` and the like, so that a default such as beta=1 leaves no trace in the formula."""
    neutral = _NEUTRAL.get(node.op)
    if neutral is not None and node.args[1] is neutral:
        return node.args[0]
    return node.args[1] if node.op in ("add", "mul") and node.args[0] is neutral else node
