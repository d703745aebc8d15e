"""The header of a table of text or of a sheet: the line that names the target."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from backproof.readers.columns import Selection, check_size, key
from backproof.theory.errors import InputError

LINES_ABOVE_HEADER = 100
_WORD = re.compile(r"(?!\d).*?[^\W\d_]", re.DOTALL)
_NUMERAL = re.compile(r"[-+]?[.,]?\d[-+\d.,eE]*")
# Numbers aligned with spaces, among which a tab is only more space.
_ALIGNED = re.compile(r"\d {2,}[-.\d]")
# As np.savetxt puts it before a header, but not as in "# of rooms".
_COMMENT_SIGN = re.compile(r"^#\s*+(?!of )(?=.)")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Header(NamedTuple):
    """The samples start after `line`. A `commented` header starts with a #, which is not part of a name."""

    separator: str
    line: int
    names: list[str]
    commented: bool = False

    def check_width(self, cells: Sequence[str], place: str) -> None:
        """Only empty cells, and unnamed columns, may be missing or left over."""
        if any(map(str.strip, cells[len(self.names) :])) or any(self.names[len(cells) :]):
            raise InputError(
                f"{place} has {len(cells)} cell{'s' * (len(cells) != 1)}, where the table has "
                f"{len(self.names)} columns. Fill in what is missing, quote any cell that holds the "
                "separator, or remove the line."
            )


class _Likeness(NamedTuple):
    """How much a line looks like the header, with the strongest sign first."""

    names_target: bool
    # A title also splits into words at its spaces, so this is false where the separator is a space.
    several_words: bool
    no_numerals: bool
    words: int


def find_header(readings: Mapping[str, Sequence[Row]], selection: Selection) -> Header:
    """Find the header in `readings`: the first non-empty rows, as split by each possible separator.

    If no line names the target, the likeliest header is returned, so that the error can suggest its names.
    """
    if not any(readings.values()):
        raise InputError("The table is empty. Give a table with a header and some rows.")
    if not selection.header:
        return _numbered(readings)
    likeness, header = max(
        (option for item in readings.items() for option in _options(*item, key(selection.targets[0]))),
        key=lambda option: (option[0], -option[1].line),
    )
    if not (likeness.names_target or likeness.words > 1):
        raise InputError(
            f"No line is a header that names {selection.targets[0]!r} and an input. Put the columns' names "
            "in the first line, or give --no-header, which names them 1, 2, 3, …"
        )
    check_size(1, len(header.names))
    return header


def _options(separator: str, rows: Sequence[Row], target: str) -> Iterator[tuple[_Likeness, Header]]:
    widths = set()
    for row in rows:
        names = [name.strip() for name in row.cells]
        commented = names[0].startswith("#")
        names[0] = _COMMENT_SIGN.sub("", names[0])
        words, numerals = [*filter(_WORD.match, names)], [*filter(_NUMERAL.fullmatch, names)]
        if _NUMERAL.fullmatch(target):
            # The target's name is a number, which a sample may hold too. So the line must be the first of its
            # width, and its numbers must be in order, as years are.
            named = target in names and len(names) not in widths and _in_order(numerals)
            named &= not any(other in name for name in names for other in ";\t|")
            words *= named
        else:
            named = target in map(key, set(names).difference(numerals))
        widths.add(len(names))
        named &= len(names) > 1
        likeness = _Likeness(named, len(words) > 1 and separator != " ", not numerals, len(words))
        yield likeness, Header(separator, row.line, names, commented)


def _in_order(numerals: Sequence[str]) -> bool:
    whole = [int(numeral) for numeral in numerals if numeral.isdecimal() and len(numeral) < 10]
    return len(set(whole)) == len(numerals) and sorted(whole) in (whole, whole[::-1])


def _numbered(readings: Mapping[str, Sequence[Row]]) -> Header:
    """A header of 1, 2, 3, … for a table that has none.

    The separator is the first one that splits the first line. The comma is tried late, as it may be a decimal
    mark.
    """
    split = [(each, readings[each][0].cells) for each in ";\t|, " if readings.get(each)]
    separator, cells = next((option for option in split if len(option[1]) > 1), split[0])
    if separator == "\t" and any(_ALIGNED.search(cell) for cell in cells):
        separator, cells = split[-1]
    width = max(i for i, cell in enumerate(cells) if cell.strip()) + 1
    check_size(1, width)
    return Header(separator, 0, [str(i + 1) for i in range(width)])
