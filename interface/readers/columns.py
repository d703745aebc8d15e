"""A table's columns as every format delivers them, and which of them are the inputs and the targets."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from backproof.theory.errors import InputError, suggestion
from backproof.theory.formulas.arithmetic import Array

MAX_MEGABYTES, MAX_CELLS, MAX_COLUMNS = 1000, 50_000_000, 100_000
_UNDECODED = re.compile("[\udc80-\udcff]")
ENCODING_REMEDY = "Name its encoding, as in --encoding cp1252 or --encoding utf-16, or save it as UTF-8."


class Contents(NamedTuple):
    """A column's cells. A number has None in `words`. Other cells have their text, and NaN in `numbers`."""

    numbers: Array
    words: NDArray[Any] | None = None

    @classmethod
    def joined(cls, parts: Sequence["Contents"]) -> "Contents":
        numbers = np.concatenate([[], *(part.numbers for part in parts)])
        if all(part.words is None for part in parts):
            return cls(numbers)
        words = [np.full(len(part.numbers), None) if part.words is None else part.words for part in parts]
        return cls(numbers, np.concatenate(words))


class Column(NamedTuple):
    """One column of a table. For messages, `rows` numbers its cells as the file does, by "line" or "row".

    `mark` is the decimal mark, if known. `is_index` is set if the file says that the column names the rows.
    """

    name: str
    cells: Contents
    rows: Sequence[int] | NDArray[Any]
    unit: str = "row"
    mark: str | None = None
    is_index: bool = False

    def place(self, row: int) -> str:
        return f"{self.unit.capitalize()} {self.rows[row]:,}, column {self.name!r}"


class Selection(NamedTuple):
    """The columns that the user named. Without a `header` their names are 1, 2, 3 and so on."""

    targets: Sequence[str]
    drop: Sequence[str] = ()
    header: bool = True

    def places(self, names: Sequence[str]) -> list[int]:
        """The indices in `names` of the input columns, followed by those of the targets."""
        targets = [_find(names, name, "--target") for name in self.targets]
        dropped = {_find(names, name, "--drop") for name in self.drop}
        for name, place in zip(self.targets, targets, strict=True):
            if place in dropped:
                raise InputError(
                    f"The column {name!r} is both the target and dropped. Leave it out of --drop."
                )
            if targets.count(place) > 1:
                raise InputError(f"The column {name!r} is the target twice. Give it once.")
        no_inputs = dropped.union(targets)
        places = [*(i for i in range(len(names)) if i not in no_inputs), *targets]
        for i in places:
            check_decoded(names[i], "The header")
        return places


def key(name: str) -> str:
    """`Petal Width`, `petal_width` and `# petal width` are one name."""
    return re.sub(r"^#(?=.)|[\s_\-\u200b\ufeff]+", " ", normalize("NFC", name)).strip().casefold()


def check_size(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"The table has more than the limit of {MAX_COLUMNS:,} columns. Use fewer.")
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"The table has more than the limit of {MAX_CELLS:,} cells. Use fewer rows or columns."
        )


def check_decoded(text: str, place: str) -> None:
    if _UNDECODED.search(text):
        shown = _UNDECODED.sub("?", text[:40])
        raise InputError(f"{place} holds {shown!r}, so the file is in another encoding. {ENCODING_REMEDY}")


def _find(names: Sequence[str], name: str, option: str) -> int:
    places = [i for i, found in enumerate(names) if found == name]
    wanted = key(name)
    places = places or [i for i, found in enumerate(names) if key(found) == wanted]
    if not places:
        for found in names:
            check_decoded(found, "The header")
        raise InputError(f"There is no column {name!r} for {option}. {suggestion(name, filter(None, names))}")
    if len(places) > 1:
        raise InputError(f"Columns {places[0] + 1} and {places[1] + 1} are both named {name!r}. Rename one.")
    return places[0]
