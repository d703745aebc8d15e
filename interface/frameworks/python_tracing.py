"""The formula of a Python function of one number, found by calling it with a symbol.

A branch on the symbol is taken each way in turn. `math`, `float` and `int` insist on real numbers, so a copy
of the function runs, in which those names stand for versions that take a symbol too.
"""

import builtins
import math
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from fractions import Fraction
from functools import partial, reduce
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from backproof.checks.kernels.kernel import KernelError
from backproof.frameworks.operations import operand, operation
from backproof.theory.formulas.expression import ONE, VARIABLE, ZERO, Expr, rational, where
from backproof.theory.formulas.grammar import as_condition
from backproof.theory.formulas.libraries import LIBRARIES

_MOST_PATHS = 200
_MATH, _NUMPY = LIBRARIES["math"], LIBRARIES["numpy"]
_OPERATORS = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "mod": "mod"}
_OPERATORS |= {"floordiv": "floor_divide", "pow": "power", "and": "logical_and", "or": "logical_or"}
_METHODS = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal"}
_METHODS |= {"ne": "not_equal", "neg": "negative", "abs": "abs", "round": "round"}


def trace_python(function: Callable[[Any], Any]) -> Expr:
    """The function's formula, valid for arguments that are whole numbers from 0 on."""
    runs = 0

    def explore(script: list[bool], settled: int) -> Expr:
        nonlocal runs
        if (runs := runs + 1) > _MOST_PATHS:
            raise KernelError(f"branches in more than {_MOST_PATHS} ways")
        path = _Path(script)
        value = operand(_unwrapped(_Rebinder().function(function)(Symbol(VARIABLE, path))))
        taken = list(path.taken.items())
        for depth in reversed(range(settled, len(taken))):
            other = explore([*(answer for _, answer in taken[:depth]), False], depth + 1)
            value = where(taken[depth][0], value, other)
        return value

    return explore([], 0)


class _Path:
    """The branches that one call takes: its conditions get the answers in `script`, and after those True.

    It tracks the range of steps that can take these branches, so that an impossible branch is not explored.
    """

    def __init__(self, script: list[bool]) -> None:
        self._script = script
        self.taken: dict[Expr, bool] = {}
        self._low: float = 0
        self._high: float = math.inf

    def decide(self, condition: Expr) -> bool:
        if condition.op == "not":
            return not self.decide(condition.args[0])
        cut = _cut(condition)
        if cut and not self._low < cut[0] <= self._high:
            return (self._high < cut[0]) == cut[1]
        if condition not in self.taken:
            if (depth := len(self.taken)) > _MOST_PATHS:
                raise KernelError("has a loop whose length depends on the step")
            self.taken[condition] = depth >= len(self._script) or self._script[depth]
        if cut and self.taken[condition] == cut[1]:
            self._high = cut[0] - 1
        elif cut:
            self._low = cut[0]
        return self.taken[condition]


def _cut(condition: Expr) -> tuple[int, bool] | None:
    """For a condition such as `step < 100`: the step at which its truth changes, and its truth before."""
    if condition.op in ("lt", "le") and VARIABLE in condition.args:
        below = condition.args[0] is VARIABLE
        limit: Fraction | None = rational(condition.args[below])
        if limit is not None:
            return (math.ceil(limit) if (condition.op == "lt") == below else math.floor(limit) + 1), below
    return None


class Symbol:
    """Stands for a number that depends on the step."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, expr: Expr, path: _Path) -> None:
        self.expr, self.path = expr, path

    def __bool__(self) -> bool:
        if (value := rational(self.expr)) is not None:
            return value != 0
        truth = self.expr.op == "where" and self.expr.args[1:] == (ONE, ZERO)
        return self.path.decide(self.expr.args[0] if truth else as_condition(self.expr))

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **keywords: Any) -> Any:
        return (
            self.__array_function__(function, (), args, keywords) if method == "__call__" else NotImplemented
        )

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return (
            _applied(_NUMPY[function.__name__], *args, **keywords)
            if function.__name__ in _NUMPY
            else NotImplemented
        )


def _unwrapped(value: Any) -> Any:
    return value.expr if isinstance(value, Symbol) else value


def _applied(row: Any, *args: Any, **keywords: Any) -> Symbol:
    path = next(each.path for each in (*args, *keywords.values()) if isinstance(each, Symbol))
    named = {name: _unwrapped(value) for name, value in keywords.items()}
    return Symbol(operation(row, [*map(_unwrapped, args)], named, "float"), path)


for _own, _name in (_OPERATORS | _METHODS).items():
    setattr(Symbol, f"__{_own}__", lambda *args, row=_NUMPY[_name]: _applied(row, *args))
for _own, _name in _OPERATORS.items():
    setattr(Symbol, f"__r{_own}__", lambda a, b, row=_NUMPY[_name]: _applied(row, b, a))


def _either(real: Callable[..., Any], symbolic: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **keywords: (symbolic if any(isinstance(a, Symbol) for a in args) else real)(
        *args, **keywords
    )


def _extreme(name: str, *args: Any) -> Any:
    return reduce(_either(getattr(builtins, name[:3]), partial(_applied, _NUMPY[name])), args)


_SYMBOLIC_MATH = {name: _either(getattr(math, name), partial(_applied, row)) for name, row in _MATH.items()}
_SYMBOLIC_BUILTINS = vars(builtins) | {
    "float": _either(float, lambda symbol: symbol),
    "int": _either(int, partial(_applied, _MATH["trunc"])),
    "max": _either(max, partial(_extreme, "maximum")),
    "min": _either(min, partial(_extreme, "minimum")),
}


class _Rebinder:
    """Copies a function, and those that it refers to, with symbolic `math` and built-in functions."""

    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}

    def function(self, thing: Any) -> Any:
        if isinstance(thing, partial):
            return partial(self.function(thing.func), *thing.args, **thing.keywords)
        if isinstance(thing, MethodType):
            return MethodType(self._value(thing.__func__), self.instance(thing.__self__))
        return self._value(thing) if isinstance(thing, FunctionType) else self.instance(thing)

    def instance(self, thing: Any) -> Any:
        kind, twin = type(thing), copy(thing)
        members = {name: value for base in reversed(kind.__mro__) for name, value in vars(base).items()}
        own = {name: self._value(value) for name, value in members.items() if isinstance(value, FunctionType)}
        own.pop("__init_subclass__", None)
        with suppress(TypeError):
            twin.__class__ = type(kind.__name__, (kind,), own)
        return twin

    def _value(self, thing: Any) -> Any:
        if thing is math:
            return SimpleNamespace(**vars(math) | _SYMBOLIC_MATH)
        if callable(thing) and getattr(thing, "__self__", None) is math:
            return _SYMBOLIC_MATH.get(thing.__name__, thing)
        if isinstance(thing, partial):
            return self.function(thing)
        if not isinstance(thing, FunctionType) or thing.__module__ == __name__:
            return thing
        if id(thing) not in self._copies:
            names, cells = thing.__globals__ | {"__builtins__": _SYMBOLIC_BUILTINS}, thing.__closure__ or ()
            twins = tuple(CellType() for _ in cells)
            twin = self._copies[id(thing)] = FunctionType(
                thing.__code__, names, None, thing.__defaults__, twins
            )
            twin.__kwdefaults__ = thing.__kwdefaults__
            for name in names.keys() & _names_in(thing.__code__):
                names[name] = self._value(names[name])
            for cell, own in zip(cells, twins, strict=True):
                with suppress(ValueError):  # The cell is empty.
                    own.cell_contents = self._value(cell.cell_contents)
        return self._copies[id(thing)]


def _names_in(code: CodeType) -> set[str]:
    return {*code.co_names}.union(*(_names_in(part) for part in code.co_consts if isinstance(part, CodeType)))


def with_symbols(thing: Any) -> Any:
    """A shallow copy of an object, whose methods take a symbol where they take a number."""
    return _Rebinder().instance(thing)
