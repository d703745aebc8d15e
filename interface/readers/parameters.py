"""The formulas of an audit, and their named parameters: values, and ranges such as 0.5..2."""

from collections.abc import Iterable, Mapping
from numbers import Number
from typing import Any

from backproof.theory.analysis.effort import OutOfWork, Undecided, effort
from backproof.theory.analysis.pieces import UNDEFINED, value_at
from backproof.theory.analysis.points import order
from backproof.theory.errors import InputError
from backproof.theory.formulas.expression import ZERO, Expr, varies
from backproof.theory.formulas.formula import LISTED_RATES, Formula, Parameters
from backproof.theory.formulas.names import parameter_name

MOST_FORMULAS, MOST_RANGES = 500, 3


def flattened(formulas: Iterable[Any], example: str) -> list[Any]:
    """Formulas may be given one by one, or in a list."""
    sources = [each for given in formulas for each in (given if isinstance(given, list | tuple) else [given])]
    if not 0 < len(sources) <= MOST_FORMULAS:
        raise InputError(f"Give from 1 to {MOST_FORMULAS} formulas, such as {example}.")
    return sources


def read_activation(source: Any, parameters: Parameters | None = None) -> Formula:
    formula = Formula.activation(source if isinstance(source, Formula) else str(source), parameters)
    if not varies(formula.expr):
        raise InputError(
            f"{formula.name} has no variable, so it is a constant and not an activation. "
            "Write the variable in it, as in elu(t, 0.5)."
        )
    return formula


def schedule_sources(formulas: Iterable[Any]) -> list[Any]:
    """The schedules to audit. A list of numbers is refused: finitely many rates cannot decide (A2)."""
    for given in formulas:
        if isinstance(given, list | tuple) and given and all(isinstance(each, Number) for each in given):
            raise InputError(LISTED_RATES)
    return flattened(formulas, "1/(m + 1) or noam")


def read_parameters(params: Mapping[str, Any] | None) -> tuple[dict[str, Expr], dict[str, tuple[Expr, Expr]]]:
    """Each parameter's value, and the ranges. The value of a parameter that has a range is a symbol."""
    if not isinstance(params, Mapping | None):
        raise InputError(f"params is {params!r}. Give a dict, as in params={{'alpha': 1.5}}.")
    values: dict[str, Expr] = {}
    ranges: dict[str, tuple[Expr, Expr]] = {}
    for typed, given in (params or {}).items():
        name = parameter_name(str(typed))
        ends = given if isinstance(given, tuple | list) else str(given).split("..")
        if len(ends) not in (1, 2):
            raise InputError(f"The parameter {name} is {given!r}. Give a number, or a range such as 0.5..2.")
        low, high = _constant(name, ends[0]), _constant(name, ends[-1])
        if len(ends) == 2 and not _rising(low, high):
            raise InputError(f"The range of {name} is empty or a single value. Write the lower end first.")
        values[name] = low if len(ends) == 1 else Expr("param", value=name)
        ranges |= {name: (low, high)} if len(ends) == 2 else {}
    if len(ranges) > MOST_RANGES:
        raise InputError(
            f"{len(ranges)} parameters have ranges, and the limit is {MOST_RANGES}. "
            "Give the others a single value."
        )
    return values, ranges


def check_used(names: Iterable[str], formulas: Iterable[Formula]) -> None:
    used = {name for formula in formulas for name in formula.parameters}
    if unused := [name for name in names if parameter_name(name) not in used]:
        raise InputError(
            f"No formula has a parameter named {unused[0]}. Check its spelling, or leave it out."
        )


def _constant(name: str, given: Any) -> Expr:
    problem = InputError(f"The parameter {name} is {given!r}, which is not a number. Write {name}=1.5.")
    try:
        formula = Formula.activation(str(given))
        with effort():
            value = value_at(formula.lowered, ZERO) if formula.expr.constant else UNDEFINED
    except (InputError, Undecided, OutOfWork):
        raise problem from None
    if value is UNDEFINED:
        raise problem
    return value


def _rising(low: Expr, high: Expr) -> bool:
    try:
        with effort():
            return order(low, high) < 0
    except (Undecided, OutOfWork):
        return False
