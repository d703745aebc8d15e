"""Text as numbers. Whether a comma or a point is the decimal mark is decided once, for the whole table."""

import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backproof.readers.columns import Contents

_TIDY = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": "'", "\u200b": None})
_GROUPING = {".": ",", ",": "."}


def _number(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{_GROUPING[mark]} ']\d{{3}})+"
    return rf"[-+]?(?:(?:{grouped}|\d++)(?:[{mark}]\d*+)?|[{mark}]\d++)(?:[eE][-+]?\d++)?"


_NUMBER = {mark: re.compile(_number(mark), re.ASCII) for mark in ".,"}
_WITHOUT_GROUPS = {mark: re.compile(rf"[-+\d{mark}eE\n]*+", re.ASCII) for mark in ".,"}
_PLAIN = {mark: str.maketrans({mark: ".", _GROUPING[mark]: None, " ": None, "'": None}) for mark in ".,"}
_CURRENCY = "[$€£¥₹]"
_QUANTITY = re.compile(
    rf"(?P<sign>[-+]?)(?P<before>{_CURRENCY}?) ?(?P<digits>[-+]?[.,]?\d(?:[\d.,']| \d|[eE][-+]?\d)*+)"
    rf"(?P<after> ?%| ?{_CURRENCY}| ?°[CF]?| [A-Za-zµ/²³]{{1,10}}|[a-zµ/²³]{{1,4}}|)",
    re.ASCII,
)


def tidy(text: str) -> str:
    return (text if text.isascii() else text.translate(_TIDY)).strip()


def number(text: str, mark: str | None) -> float | None:
    """The number that the text spells with this decimal mark, or None. With no mark, a comma gives None."""
    if mark is None:
        return None if "," in text else number(text, ".")
    return float(text.translate(_PLAIN[mark])) if _NUMBER[mark].fullmatch(text) else None


def quantity(text: str) -> tuple[str, str]:
    """Split text such as `-$5` into its number and its unit: `-5` and `$`. The unit may be empty."""
    if found := _QUANTITY.fullmatch(text):
        return found["sign"] + found["digits"], found["before"] + found["after"].strip()
    return text, ""


def possible_marks(text: str) -> list[str]:
    """The decimal marks with which the cell is a number; none if it has no comma or point. 1,234 has both."""
    if "," not in text and "." not in text:
        return []
    digits = quantity(tidy(text))[0]
    return [mark for mark, spelling in _NUMBER.items() if spelling.fullmatch(digits)]


def from_text(texts: Sequence[str], mark: str) -> Contents:
    if _WITHOUT_GROUPS[mark].fullmatch(joined := "\n".join(texts)):
        with suppress(ValueError):
            return Contents(np.array(joined.replace(mark, ".").split("\n"), float).reshape(len(texts)))
    return from_values(texts, mark)


def from_array(array: NDArray[Any], mark: str | None) -> Contents:
    if array.dtype.kind in "fiu":
        return Contents(np.ma.filled(array.astype(float), np.nan))
    return from_values(["" if value is None else value for value in array.tolist()], mark)


def from_values(values: Sequence[Any], mark: str | None) -> Contents:
    """Read cells of any type. With no decimal `mark`, text such as 1,234 is ambiguous and stays a word."""
    values = [value if type(value) in (str, float, int) else _basic(value) for value in values]
    numbers: dict[Any, float] = {}
    words: dict[Any, str | None] = {}
    for value in set(values):
        text = tidy(str(value))
        found = number(text, mark if isinstance(value, str) else None)
        numbers[value], words[value] = (np.nan, sys.intern(text)) if found is None else (found, None)
    return Contents(
        np.array([numbers[value] for value in values], float),
        np.array([words[value] for value in values], object) if set(words.values()) - {None} else None,
    )


def _basic(value: Any) -> float | str:
    """A cell as a float or as text. True and False become text, so that the report notes their conversion."""
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else str(value)
