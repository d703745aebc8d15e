"""Cells as numbers. Whether a comma or a point is the decimal mark is decided once, for the whole table."""

import re
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from backproof.readers.columns import Columns
from backproof.theory.errors import InputError
from backproof.theory.formulas.arithmetic import Array

_MISSING = {"", "na", "n/a", "nan", "null", "none", "?", "-", "--", "."}
_TIDY = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "\u200b": None})
_GROUPING = {".": ",", ",": "."}


def _spelling(mark: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{_GROUPING[mark]} ']\d{{3}})+"
    return re.compile(rf"[-+]?(?:(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_SPELLINGS = {mark: _spelling(mark) for mark in ".,"}


def decimal_mark(table: Columns) -> str:
    """The mark of the first cell that can be read in one way only. 1,234 alone could be either."""
    doubtful = None
    for name, cells in zip(table.names, table.cells, strict=True):
        for row, text in enumerate(() if isinstance(cells, np.ndarray) else map(_tidy, cells)):
            marks = [
                mark
                for mark, spelling in _SPELLINGS.items()
                if ("," in text or "." in text) and spelling.fullmatch(text)
            ]
            if len(marks) == 1:
                return marks[0]
            if marks and not doubtful and ("," in text or table.separator == ";"):
                doubtful = f"{_place(table, row, name)} holds {text!r}"
    if doubtful:
        raise InputError(
            f"{doubtful}, which may be a fraction or thousands. "
            "Say which mark is the decimal one: --decimal . or --decimal ,"
        )
    return "."


def numbers(table: Columns, index: int, mark: str) -> Array:
    cells, spelling = table.cells[index], _SPELLINGS[mark]
    if not isinstance(cells, np.ndarray):
        plain = str.maketrans({mark: ".", _GROUPING[mark]: None, " ": None, "'": None})
        cells = np.array(
            [text.translate(plain) if spelling.fullmatch(text) else "nan" for text in map(_tidy, cells)],
            object,
        ).astype(float)
    if not np.isfinite(cells).all():
        _refuse(table, index, int(np.isfinite(cells).argmin()), mark)
    return cells


def labels(cells: Array | Sequence[str]) -> list[str]:
    """The distinct values of a column that is all words; none for any other column."""
    if isinstance(cells, np.ndarray):
        return []
    values = sorted({_tidy(text).casefold() for text in set(cells)})
    words = all(
        text not in _MISSING and text[0] != "#" and not any(s.fullmatch(text) for s in _SPELLINGS.values())
        for text in values
    )
    return values if words else []


def label_codes(cells: Array | Sequence[str], values: list[str]) -> Array:
    return np.array([values.index(_tidy(text).casefold()) for text in cells], float)


def _tidy(text: str) -> str:
    return (text if text.isascii() else text.translate(_TIDY)).strip()


def _place(table: Columns, row: int, name: str) -> str:
    return f"{table.unit.capitalize()} {table.lines[row]:,}, column {name!r}"


def _refuse(table: Columns, index: int, row: int, mark: str) -> NoReturn:
    if index == len(table.names) - 1:
        # Among a target's words, it is a gap that is wrong, and not the first word.
        row = next(
            (i for i, cell in enumerate(table.cells[index]) if _tidy(str(cell)).casefold() in _MISSING), row
        )
    name, text = table.names[index], _tidy(str(table.cells[index][row]))
    place = _place(table, row, name)
    if text.casefold() in _MISSING:
        raise InputError(
            f"{place} is missing a value{f' ({text!r})' * bool(text)}. Fill it in, or remove the row."
        )
    if values := labels(table.cells[index]):
        remedy = f"Leave it out with --drop {name!r}, or code it as numbers."
        if index == len(table.names) - 1:
            remedy = (
                f"A text target must have two values, and this has {len(values):,}. Choose another, "
                "or code it as numbers."
            )
        raise InputError(
            f"The column {name!r} holds text, such as {text[:40]!r} in {table.unit} {table.lines[row]:,}. "
            f"{remedy}"
        )
    if _SPELLINGS[_GROUPING[mark]].fullmatch(text) and not _SPELLINGS[mark].fullmatch(text):
        raise InputError(
            f"{place} holds {text[:40]!r}, but the table's decimal mark is {mark!r}. Use one mark throughout."
        )
    raise InputError(
        f"{place} holds {text[:40]!r}, which is not a finite number. Correct it, "
        "or remove the row or the column."
    )
