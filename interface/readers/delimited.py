"""CSV and its relatives, read in blocks of lines so that a large file never stands in memory as text."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from backproof.impl.files import PathLike
from backproof.readers.columns import ENCODING_REMEDY, MAX_MEGABYTES, Column, Contents, Selection, check_size
from backproof.readers.files import MEGABYTE, opened
from backproof.readers.header import LINES_ABOVE_HEADER, Header, Row, find_header
from backproof.readers.numbers import from_text, number, possible_marks
from backproof.theory.errors import InputError

_SEPARATORS = ",;\t| "
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SAMPLE_CHARACTERS = 4 * MEGABYTE
_SAMPLE_ROWS = 20


class _Block(NamedTuple):
    """Whole rows, of which the first is on line `start`."""

    start: int
    lines: list[str]


def read_delimited(path: PathLike, selection: Selection, decimal: str | None, encoding: str) -> list[Column]:
    opener = _OPENERS.get(Path(path).suffix.lower(), open)
    try:
        with opened(path, megabytes=MAX_MEGABYTES, encoding=_codec(encoding), opener=opener) as file:
            header = _header(file, selection)
            places = selection.places(header.names)
            _check_length(file, header)
            mark = decimal or _decimal_mark(file, header, places)
            return _columns(file, header, places, mark)
    except csv.Error as error:
        raise InputError(f"The file's quotes or lines are broken ({error}). Save it again as CSV.") from error
    except UnicodeError as error:
        raise InputError(f"The file is not {encoding} text. {ENCODING_REMEDY}") from error
    except (EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"The file cannot be unpacked ({error}). Compress the table again.") from error


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"There is no text encoding {encoding!r}. {ENCODING_REMEDY}") from None
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding


def _split(block: _Block, separator: str, *, strict: bool = True) -> Iterator[Row]:
    """The rows that are not empty."""
    lines = (line.replace("\t", " ").strip() for line in block.lines) if separator == " " else block.lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    return (Row(block.start + reader.line_num - 1, cells) for cells in reader if any(map(str.strip, cells)))


def _header(file: TextIO, selection: Selection) -> Header:
    text = file.read(_SAMPLE_CHARACTERS)
    if "\0" in text[:4096]:
        raise InputError(f"The file is not text, or it is UTF-16. {ENCODING_REMEDY}")
    lines = [*islice(io.StringIO(text, newline=""), LINES_ABOVE_HEADER + _SAMPLE_ROWS)]
    if sum(map(len, lines)) == _SAMPLE_CHARACTERS and not lines[:-1]:
        raise InputError(f"The first line is past the limit of {len(text):,} characters. Use fewer columns.")
    sample = _Block(1, lines[:-1] if sum(map(len, lines)) == _SAMPLE_CHARACTERS else lines)
    readings: dict[str, list[Row]] = {separator: [] for separator in _SEPARATORS}
    for separator, rows in readings.items():
        with suppress(csv.Error):
            rows.extend(_split(sample, separator, strict=False))
    header = find_header(readings, selection)
    below = {each: [row for row in rows if row.line > header.line] for each, rows in readings.items()}
    if header.commented:
        return _after_comment_sign(header, below)
    if _has_row_names(header, below[header.separator], sample):
        return header._replace(names=["", *header.names])
    return header


def _after_comment_sign(header: Header, below: dict[str, list[Row]]) -> Header:
    """Match a header that starts with # to its rows: np.savetxt may separate the two differently."""
    for names in (header.names, header.names[1:])[: 1 + (header.names[0] == "#")]:
        for separator in (header.separator, *_SEPARATORS):
            first = next((row for row in below[separator] if not _is_comment(row)), None)
            if first and len(first.cells) == len(names):
                return header._replace(separator=separator, names=names)
    return header


def _is_comment(row: Row) -> bool:
    return row.cells[0] == "#" or row.cells[0].startswith("# ")


def _has_row_names(header: Header, rows: Sequence[Row], sample: _Block) -> bool:
    """R's write.table starts each row with its name, and gives that column no place in the header."""
    if not rows or any(len(row.cells) != len(header.names) + 1 or not row.cells[-1].strip() for row in rows):
        return False
    names = [row.cells[0] for row in rows]
    return len(set(names)) == len(names) and (
        all(sample.lines[row.line - 1].startswith('"') for row in rows)
        or names == [str(i + 1) for i in range(len(names))]
        or all(number(name, ".") is None for name in names)
    )


def _check_length(file: TextIO, header: Header) -> None:
    """Refuse a table with too many cells, before parsing it.

    Empty lines inflate the count of lines, and quoted separators that of separators, so the smaller of the
    two estimates is used.
    """
    file.seek(0)
    characters = lines = separators = 0
    while text := file.read(MEGABYTE):
        characters += len(text)
        if characters > MAX_MEGABYTES * MEGABYTE:
            raise InputError(
                f"Unpacked, the file is past the limit of {MAX_MEGABYTES:,} MB. Use a smaller file."
            )
        codes = np.frombuffer(text.encode("utf-8", "replace"), np.uint8)
        lines += int(max(np.count_nonzero(codes == ord(end)) for end in "\n\r"))
        separators += int(np.count_nonzero(codes == ord(header.separator)))
        rows = min(lines, (lines + separators) // len(header.names))
        check_size(rows - header.line, len(header.names))


def _blocks(file: TextIO, header: Header) -> Iterator[_Block]:
    file.seek(0)
    start = 1 + sum(1 for _ in zip(range(header.line), file, strict=False))
    # Each column costs a little in each block, so a wide table gets longer blocks.
    size = max(MEGABYTE // 4, 200 * len(header.names))
    while lines := file.readlines(size):
        if '"' in "".join(lines):
            _finish_row(lines, file, header.separator)
        yield _Block(start, lines)
        start += len(lines)


def _finish_row(lines: list[str], file: TextIO, separator: str) -> None:
    """If the last row has a quoted cell that continues on later lines, append those lines."""

    def source() -> Iterator[str]:
        yield from lines
        for line in file:
            lines.append(line)
            yield line

    reader = csv.reader(source(), delimiter=separator, skipinitialspace=True)
    for _ in reader:
        if reader.line_num == len(lines):
            return


def _rows(block: _Block, header: Header) -> list[Row]:
    """The samples, each at least as wide as the header."""
    rows = [row for row in _split(block, header.separator) if not (header.commented and _is_comment(row))]
    for line, cells in rows:
        if len(cells) != len(header.names):
            header.check_width(cells, f"Line {line:,}")
            cells += [""] * (len(header.names) - len(cells))
        if cells == header.names and not all(map(str.isdecimal, filter(None, cells))):
            raise InputError(f"Line {line:,} repeats the header. Remove it.")
    return rows


def _decimal_mark(file: TextIO, header: Header, places: Sequence[int]) -> str:
    """The mark of the first cell that can be read in one way only. 1,234 or 1.234 alone could be either."""
    doubtful, commas_separate = None, header.separator == ","
    for block in _blocks(file, header):
        text = "".join(block.lines)
        if "." not in text and ('"' if commas_separate else ",") not in text:
            continue
        for line, cells in _rows(block, header):
            for i in places:
                if len(marks := possible_marks(cells[i])) == 1:
                    return marks[0]
                if marks and not doubtful and ("," in cells[i] or not commas_separate):
                    doubtful = f"Line {line:,}, column {header.names[i]!r} holds {cells[i].strip()!r}"
    if doubtful:
        raise InputError(
            f"{doubtful}, which may be a fraction or thousands. "
            "Say which mark is the decimal one: --decimal . or --decimal ,"
        )
    return "."


def _columns(file: TextIO, header: Header, places: Sequence[int], mark: str) -> list[Column]:
    lines: list[Any] = [np.zeros(0, int)]
    parts: list[list[Contents]] = [[] for _ in places]
    for block in _blocks(file, header):
        if mark == "." and (table := _plain_numbers(block, header, places)) is not None:
            lines.append(block.start + np.arange(len(table)))
            cells = [Contents(table[:, i]) for i in places]
        elif rows := _rows(block, header):
            lines.append([row.line for row in rows])
            texts = [*zip(*(row.cells for row in rows), strict=False)]
            cells = [from_text(texts[i], mark) for i in places]
        else:
            continue
        for part, found in zip(parts, cells, strict=True):
            part.append(found)
    numbered = np.concatenate(lines)
    return [
        Column(header.names[i], Contents.joined(part), numbered, "line", mark)
        for i, part in zip(places, parts, strict=True)
    ]


def _plain_numbers(block: _Block, header: Header, places: Sequence[int]) -> Any:
    """The block as an array, by NumPy's much faster reader. None unless every cell is a finite number."""
    ignored: Any = dict.fromkeys(set(range(len(header.names))) - set(places), len)
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):
        table = np.loadtxt(
            block.lines,
            delimiter=None if header.separator == " " else header.separator,
            comments=None,
            quotechar='"',
            converters=ignored,
            ndmin=2,
        )
        if table.shape == (len(block.lines), len(header.names)) and np.isfinite(table).all():
            return table
    return None
