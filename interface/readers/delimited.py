"""CSV and its relatives. The header is the line that names the target, which also settles the separator."""

import csv
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TextIO

import numpy as np

from backproof.impl.files import PathLike
from backproof.readers.columns import Columns, check_cells, choose, key
from backproof.readers.files import opened
from backproof.theory.errors import InputError

_SEPARATORS = ",;\t| "
_LINES_ABOVE_HEADER = 100


def read_delimited(path: PathLike, target: str, drop: Sequence[str]) -> Columns:
    with opened(path, megabytes=1000) as file:
        try:
            separator, skip, header = _find_header(file, target)
            places = choose(header, target, drop)
            names = [header[i] for i in places]
            # A semicolon hints at decimal commas, where even 1.000 needs a second look.
            if (
                separator in ",\t"
                and (plain := _plain_numbers(file, separator, skip, len(header), places)) is not None
            ):
                return Columns(names, [*plain.T[places]], range(len(plain)), "row", separator)
            lines, rows = [], []
            for line, row in _rows(file, separator):
                if line > skip and any(map(str.strip, row)):
                    lines.append(line)
                    rows.append(_fitted(row, header, line))
                    check_cells(len(rows) * len(header))
        except csv.Error as error:
            raise InputError(f"Its quotes or lines are broken ({error}). Save it again as CSV.") from error
    return Columns(names, [[row[i] for row in rows] for i in places], lines, "line", separator)


def _rows(file: TextIO, separator: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    file.seek(0)
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=strict)
    return ((reader.line_num, row) for row in reader)


def _find_header(file: TextIO, target: str) -> tuple[str, int, list[str]]:
    """The separator, the header's line and its names. If no line names the target, the likeliest."""
    if "\0" in file.read(4096):
        raise InputError("It is not UTF-8 text; perhaps it is UTF-16, or a workbook. Save it as CSV UTF-8.")
    options: list[tuple[Any, ...]] = []
    for separator in _SEPARATORS:
        with suppress(csv.Error):
            for line, row in islice(_rows(file, separator, strict=False), _LINES_ABOVE_HEADER):
                names = [name.strip() for name in row]
                words = sum(any(map(str.isalpha, name)) and not name[0].isdigit() for name in names)
                named = len(names) > 1 and key(target) in map(key, names)
                # Any title splits at its spaces, so those count only if nothing else does.
                options.append((named, words > 1 and separator != " ", words, -line, separator, names))
    if not any(any(option[-1]) for option in options):
        raise InputError("It is empty. Give a table with a header and some rows.")
    named, _, words, line, separator, names = max(options, key=lambda option: option[:4])
    if not (named or words > 1):
        raise InputError(
            f"No line is a header that names {target!r} and an input. "
            "Put the columns' names in the first line."
        )
    return separator, -line, names


def _plain_numbers(file: TextIO, separator: str, skip: int, width: int, places: list[int]) -> Any:
    """The table if it holds nothing but finite numbers, which NumPy reads several times faster."""
    file.seek(0)
    ignored: Any = dict.fromkeys(set(range(width)) - set(places), len)
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):
        table = np.loadtxt(
            file,
            delimiter=separator,
            skiprows=skip,
            comments=None,
            quotechar='"',
            converters=ignored,
            ndmin=2,
        )
        check_cells(table.size)
        if table.shape[1] == width and len(table) and np.isfinite(table).all():
            return table
    return None


def _fitted(row: list[str], header: list[str], line: int) -> list[str]:
    """The row at the header's width. Only empty cells, and unnamed columns, may be missing or left over."""
    if any(map(str.strip, row[len(header) :])) or any(header[len(row) :]):
        raise InputError(
            f"Line {line:,} has {len(row)} cell{'s' * (len(row) != 1)}, and the header has {len(header)}. "
            "Fill in what is missing, quote any cell that holds the separator, or remove the line."
        )
    return row if len(row) == len(header) else (row + [""] * len(header))[: len(header)]
