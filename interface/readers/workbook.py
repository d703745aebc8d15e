"""One sheet of an Excel workbook. A formula gives the value that Excel saved with it, and is never run."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import openpyxl

from backproof.impl.files import PathLike
from backproof.readers.columns import Column, Selection, check_size, key
from backproof.readers.files import MEGABYTE, check_file
from backproof.readers.header import LINES_ABOVE_HEADER, Row, find_header
from backproof.readers.numbers import from_values
from backproof.theory.errors import InputError, suggestion

_MAX_UNPACKED_MEGABYTES = 200


def read_workbook(
    path: PathLike, selection: Selection, decimal: str | None, sheet: str | None
) -> list[Column]:
    check_file(path, megabytes=_MAX_UNPACKED_MEGABYTES)
    try:
        with warnings.catch_warnings(action="ignore"):
            rows = _read_rows(path, sheet)
    except InputError:
        raise
    # openpyxl lets through whatever its ZIP and XML parsers raise.
    except Exception as error:
        raise InputError(
            f"The file is not a readable workbook: {error}. Save it again as .xlsx or CSV."
        ) from error
    above = [Row(line, [*map(str, cells)]) for line, cells in rows.items() if line <= LINES_ABOVE_HEADER]
    header = find_header({"\t": above}, selection)
    samples = {line: cells for line, cells in rows.items() if line > header.line}
    width = max([len(header.names), *map(len, samples.values())])
    check_size(len(samples), width)
    names = header.names + [""] * (width - len(header.names))
    lines = [*samples]
    return [
        Column(
            names[i],
            from_values([cells[i] if i < len(cells) else "" for cells in samples.values()], decimal),
            lines,
            mark=decimal,
        )
        for i in selection.places(names)
    ]


def _read_rows(path: PathLike, name: str | None) -> dict[int, list[Any]]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_MEGABYTES * MEGABYTE:
            raise InputError(
                f"Unpacked, the file is past the limit of {_MAX_UNPACKED_MEGABYTES} MB. "
                "Save it as CSV or Parquet."
            )
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        if name is None:
            sheets = [
                each for each in book.worksheets if each.sheet_state == "visible" and any(_filled(each))
            ]
        elif not (sheets := [each for each in book.worksheets if key(each.title) == key(str(name))]):
            raise InputError(f"There is no sheet {name!r}. {suggestion(str(name), book.sheetnames)}")
        if len(sheets) > 1:
            titles = ", ".join(repr(each.title) for each in sheets)
            raise InputError(f"The workbook has the sheets {titles}. Choose one with --sheet.")
        return dict(_filled(sheets[0])) if sheets else {}


def _filled(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    """The rows that are not empty, with their numbers."""
    # The stored size is often wrong: too small cuts the table short, and too large pads every row.
    sheet.reset_dimensions()
    count = 0
    for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
        check_size(count := count + len(row), 1)
        cells = ["" if value is None else value for value in row]
        while cells and not str(cells[-1]).strip():
            cells.pop()
        if cells:
            yield line, cells
