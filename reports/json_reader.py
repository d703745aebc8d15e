"""A report from its JSON. Each field is checked against its declared type, so every format can show it."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np

from backproof.checks.exhibits import Exhibit, Series, Table
from backproof.checks.findings import Verdict
from backproof.reports.report import Report

_MAX_NESTING = 30
_KINDS = {kind.__name__.lower(): kind for kind in get_args(Exhibit)}
_WORDS = {str: "text", bool: "true or false", int: "a whole number", float: "a number"}
# How strict JSON holds a float that is not finite.
_NOT_FINITE = (None, "inf", "-inf")
_types = cache(get_type_hints)


def from_data(data: Mapping[str, Any]) -> Report:
    """The report in parsed JSON. A malformed field raises a ValueError that names the field."""
    stored = {key: value for key, value in data.items() if key not in ("format", "summary", "exit_status")}
    report: Report = _record(Report, stored, "report")
    return report


def _build(kind: Any, value: Any, place: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return _shallow(value, place, _MAX_NESTING)
    if kind == Exhibit:
        stored = dict(_expect(value, dict, place, "an object"))
        return _record(_KINDS[_one_of(stored.pop("kind", None), [*_KINDS], f"{place}.kind")], stored, place)
    if is_dataclass(kind):
        return _record(kind, _expect(value, dict, place, "an object"), place)
    if origin is UnionType:
        return None if value is None and NoneType in arguments else _build(arguments[0], value, place)
    if origin is Mapping:
        items = _expect(value, dict, place, "an object").items()
        return {key: _build(arguments[1], item, f"{place}.{key}") for key, item in items}
    if origin in (Sequence, tuple):
        kinds = arguments if origin is tuple else arguments * len(_expect(value, list, place, "a list"))
        if len(_expect(value, list, place, "a list")) != len(kinds):
            raise ValueError(f"{place} should have {len(kinds)} items")
        return [_build(kinds[i], item, f"{place}[{i}]") for i, item in enumerate(value)]
    if origin is Literal:
        return _one_of(value, arguments, place)
    if kind is Verdict:
        return Verdict(_one_of(value, [*map(str, Verdict)], place))
    if kind is float and (type(value) is int or value in _NOT_FINITE):
        return _points([value], place)[0]
    return _expect(value, kind, place, _WORDS[kind])


def _record(kind: Any, stored: Mapping[str, Any], place: str) -> Any:
    types = _types(kind)
    if unknown := stored.keys() - types.keys():
        raise ValueError(f"{place} has the unknown field {min(unknown)!r}")
    for field in fields(kind):
        if field.name not in stored and field.default is field.default_factory is MISSING:
            raise ValueError(f"{place} lacks {field.name!r}")
    if kind is Series:
        _check_series(stored, place)
    record = kind(**{name: _build(types[name], value, f"{place}.{name}") for name, value in stored.items()})
    if isinstance(record, Table) and any(len(row) != len(record.columns) for row in record.rows):
        raise ValueError(f"{place} has a row of another length than its columns")
    return record


def _check_series(stored: Mapping[str, Any], place: str) -> None:
    names = ["x", "y"] + ["top"] * (stored.get("style") == "band" or stored.get("top") is not None)
    if len({len(_points(stored.get(name), f"{place}.{name}")) for name in names}) > 1:
        raise ValueError(f"in {place}, {' and '.join(names)} differ in length")


def _points(values: Any, place: str) -> list[Any]:
    try:
        if np.array(values, float).ndim == 1:
            return list(values)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{place} should be a list of numbers")


def _expect(value: Any, kind: type, place: str, words: str) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{place} should be {words}")
    return value


def _one_of(value: Any, choices: Sequence[str], place: str) -> str:
    if value not in choices:
        raise ValueError(f"{place} should be one of {', '.join(choices)}")
    return str(value)


def _shallow(value: Any, place: str, depth: int) -> Any:
    if isinstance(value, list | dict):
        if not depth:
            raise ValueError(f"{place} is nested past the limit of {_MAX_NESTING}")
        for item in value.values() if isinstance(value, dict) else value:
            _shallow(item, place, depth - 1)
    return value
