"""Which columns of a table are the inputs, and which is the target."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from backproof.theory.errors import InputError, suggestion
from backproof.theory.formulas.arithmetic import Array

MAX_CELLS = 50_000_000


class Columns(NamedTuple):
    """Those that are used, with the target last. A column is numbers, or text still to be read.

    `lines` is each row's place in the file, which `unit` names.
    """

    names: list[str]
    cells: Sequence[Array | Sequence[str]]
    lines: Sequence[int]
    unit: str
    separator: str = ","


def key(name: str) -> str:
    """`Petal Width` and `petal_width` are one name."""
    return re.sub(r"[\s_\-\u200b\ufeff]+", " ", name).strip().casefold()


def choose(header: Sequence[str], target: str, drop: Sequence[str]) -> list[int]:
    """The places of the inputs, then that of the target."""
    place, dropped = _find(header, target, "--target"), {_find(header, name, "--drop") for name in drop}
    if place in dropped:
        raise InputError(f"The column {target!r} is both the target and dropped. Leave it out of --drop.")
    return [*(i for i in range(len(header)) if i != place and i not in dropped), place]


def check_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(
            f"The table has more than the limit of {MAX_CELLS:,} cells. Use fewer rows or columns."
        )


def _find(header: Sequence[str], name: str, option: str) -> int:
    places = [i for i, found in enumerate(header) if found == name]
    places = places or [i for i, found in enumerate(header) if key(found) == key(name)]
    if not places:
        raise InputError(
            f"There is no column {name!r} for {option}. {suggestion(name, filter(None, header))}"
        )
    if len(places) > 1:
        raise InputError(f"Columns {places[0] + 1} and {places[1] + 1} are both named {name!r}. Rename one.")
    return places[0]
