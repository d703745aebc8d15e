"""`compare`: several reports on one page."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from backproof.impl.files import PathLike
from backproof.impl.protection import protect
from backproof.readers.report import load_report
from backproof.reports.comparison import compared
from backproof.reports.report import Report
from backproof.theory.errors import InputError

MAX_RUNS = 200


def compare(*reports: Report | PathLike | Iterable[Report | PathLike]) -> Report:
    """Set reports or JSON reports side by side. The exit status is the worst of theirs.

    Give them one by one, in a list, or in a dict by the names that they should have. Those that differ only
    in their seed make one curve with a band. Nothing is rechecked.
    """
    named = [pair for item in reports for pair in _named(item)]
    if not 2 <= len(named) <= MAX_RUNS:
        raise InputError(f"A comparison takes from 2 to {MAX_RUNS} reports, and was given {len(named)}.")
    return compared([_loaded(item) for _, item in named], [name for name, _ in named])


def over_seeds(reports: Sequence[Report]) -> Report:
    """One page for the runs of one experiment, each with its own seed."""
    return reports[0] if len(reports) == 1 else replace(compared(reports), seed=reports[0].seed)


def _named(item: object) -> list[tuple[str | None, object]]:
    if isinstance(item, Mapping):
        return [(str(name), each) for name, each in item.items()]
    items = item if isinstance(item, Iterable) and not isinstance(item, str) else [item]
    return [(Path(each).stem if isinstance(each, str | os.PathLike) else None, each) for each in items]


def _loaded(item: object) -> Report:
    if isinstance(item, Report):
        return item
    if not isinstance(item, str | os.PathLike):
        raise InputError(
            f"A {type(item).__name__} cannot be compared. Give a report, or its JSON file's name."
        )
    report = load_report(item)
    # `load_report` lets a report be saved over its own file. A comparison must not overwrite its inputs.
    protect(item)
    return report
