"""What a column holds: numbers, or words that stand for categories."""

import re
from collections import Counter
from itertools import islice
from typing import NamedTuple, NoReturn
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from backproof.readers.columns import Column, check_decoded
from backproof.readers.numbers import number, quantity
from backproof.theory.errors import InputError
from backproof.theory.formulas.arithmetic import Array

_MISSING = {"", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "none", "?", "-", "--", "–", "—", "."}
_NOT_FINITE = re.compile(r"#[\w/]+[!?]|#n/a|#nv|#+|[-+]?(inf|infinity|∞)|err:\d+")
_TRUTHS = {"false": 0.0, "true": 1.0}
# A column with more distinct words than this is free text, and is refused without reading it further.
_FREE_TEXT = 10_000
_CERTAIN_UNITS = set("%$€£¥₹")


class Categories(NamedTuple):
    """A column of categories. `codes` has, for each row, the index of its category in `names`."""

    names: list[str]
    codes: NDArray[np.intp]

    def one_hot(self) -> Array:
        return np.array(self.codes[:, None] == np.arange(len(self.names)), float)

    def listed(self) -> str:
        """The first ten names, for a message. One that occurs only once may be misspelt, and is marked."""
        counts = zip(self.names[:10], np.bincount(self.codes).tolist(), strict=False)
        shown = ", ".join(repr(name[:40]) + " (only once)" * (count == 1) for name, count in counts)
        return shown + (f" and {len(self.names) - 10:,} more" if len(self.names) > 10 else "")


def read_column(
    column: Column, notes: list[str], *, is_target: bool = False, as_classes: bool = False
) -> Array | Categories:
    """The column's numbers, or its categories if every cell is a word or if `as_classes` is set.

    Each decision that the user should know of is appended to `notes`.
    """
    counts = Counter([] if column.cells.words is None else column.cells.words.tolist())
    counts.pop(None, 0)
    is_number = ~np.isnan(column.cells.numbers)
    if len(counts) > _FREE_TEXT and all(_unit(word) is None for word in islice(counts, _FREE_TEXT)):
        raise InputError(
            f"The column {column.name!r} holds text with {len(counts):,} values, such as "
            f"{next(iter(counts))[:40]!r}. Leave it out with --drop {column.name!r}, or code it as numbers."
        )
    # "none" and "-" can be categories. Among numbers, or beside a target's yes and no, they mean "missing".
    allowed = {"none": as_classes or not is_target, "-": "+" in counts} if not is_number.any() else {}
    for word in counts:
        check_decoded(word, f"The column {column.name!r}")
        if _is_gap(word) and not allowed.get(word.casefold()):
            _refuse(column, _row_of(column, word))
    if (wrong := np.isinf(column.cells.numbers) if counts else ~np.isfinite(column.cells.numbers)).any():
        _refuse(column, int(wrong.argmax()))
    if as_classes:
        return _categories(column, notes)
    if not counts:
        return column.cells.numbers
    if all(word.casefold() in _TRUTHS for word in counts) and set(column.cells.numbers[is_number]) <= {0, 1}:
        notes.append(f"In the column {column.name!r}, false and true become 0 and 1.")
        return _replaced(column, {word: _TRUTHS[word.casefold()] for word in counts})
    units = {word: unit for word in counts if (unit := _unit(word)) is not None}
    kinds = Counter(units.values())
    # 1st, 2nd and 3rd are categories. 5 kg, 6 kg, 7 kg and "heavy" are numbers with a stray word.
    if not (
        is_number.any()
        or any(not unit or unit in _CERTAIN_UNITS for unit in kinds)
        or any(count == len(counts) or count > max(2, len(counts) / 2) for count in kinds.values())
    ):
        return _categories(column, notes)
    return _quantities(column, counts, units, notes)


def _is_gap(word: str) -> bool:
    return word.casefold() in _MISSING or bool(_NOT_FINITE.fullmatch(word.casefold()))


def _unit(word: str) -> str | None:
    """The unit after a number, which may be empty. None if the word is not a number at all."""
    digits, unit = quantity(word)
    return None if number(digits, ".") is None and number(digits, ",") is None else unit


def _quantities(column: Column, counts: Counter[str], units: dict[str, str], notes: list[str]) -> Array:
    """The numbers of a column whose cells share one unit. If they do not, the error names an odd one out."""
    numbers = column.cells.numbers
    cells: Counter[str | None] = Counter({"": int((~np.isnan(numbers)).sum())})
    for word, count in counts.items():
        cells[units.get(word)] += count
    unit = cells.most_common(1)[0][0]
    if unit is None:
        row = _row_of(column, next(iter(units))) if units else int(np.isnan(numbers).argmin())
        raise InputError(
            f"{column.place(row)} holds {_text(column, row)!r}, where most cells are words. Make them all "
            f"words or all numbers, or leave the column out with --drop {column.name!r}."
        )
    values = {}
    for word in counts:
        if units.get(word) != unit or (value := number(quantity(word)[0], column.mark)) is None:
            _refuse(column, _row_of(column, word), unit)
        values[word] = value / 100 if unit == "%" else value
    # Zero is the same in any unit, but a bare 10 among percentages may be 10% or 1,000%.
    if unit and (bare := np.abs(numbers) > 0).any():
        _refuse(column, int(bare.argmax()), unit)
    if unit:
        how = "as fractions: 5% is 0.05" if unit == "%" else f"without their unit {unit!r}"
        notes.append(f"The values of the column {column.name!r} are read {how}.")
    return _replaced(column, values)


def _replaced(column: Column, values: dict[str, float]) -> Array:
    numbers, words = column.cells
    assert words is not None
    numbers = np.where(np.isnan(numbers), [values.get(word, 0.0) for word in words.tolist()], numbers)
    if not np.isfinite(numbers).all():
        _refuse(column, int(np.isfinite(numbers).argmin()))
    return numbers


def _categories(column: Column, notes: list[str]) -> Categories:
    """Numbers come first, in their order, and then words in the alphabet's."""
    numbers, words = column.cells
    is_number = ~np.isnan(numbers)
    codes = np.zeros(len(numbers), np.intp)
    values, codes[is_number] = np.unique(numbers[is_number], return_inverse=True)
    names = [_numeral(value) for value in values.tolist()]
    if words is not None:
        found = words[~is_number].tolist()
        spelling = _usual_spellings(Counter(found))
        if merged := [word for word, usual in spelling.items() if word != usual]:
            notes.append(f"In the column {column.name!r}, {merged[0]!r} counts as {spelling[merged[0]]!r}.")
        names += sorted(set(spelling.values()), key=lambda word: (word.casefold(), word))
        places = {name: i for i, name in enumerate(names)}
        codes[~is_number] = [places[spelling[word]] for word in found]
    return Categories(names, codes)


def _usual_spellings(counts: Counter[str]) -> dict[str, str]:
    """Each word's most common spelling, so that `Yes.` and `yes` are one category.

    In short codes such as Aa and aa the letter case counts, unless ignoring it leaves just two categories.
    """
    plain = {word: " ".join(normalize("NFKC", word).split()).removesuffix(".") for word in counts}
    is_pair = len({text.casefold() for text in plain.values()}) == 2
    usual: dict[str, str] = {}
    return {
        word: usual.setdefault(
            plain[word].casefold() if is_pair or len(plain[word]) > 2 else plain[word], word
        )
        for word, _ in counts.most_common()
    }


def _numeral(value: float) -> str:
    return repr(value + 0.0).removesuffix(".0")


def _row_of(column: Column, word: str) -> int:
    return int(np.argmax(column.cells.words == word))


def _text(column: Column, row: int) -> str:
    numbers, words = column.cells
    return _numeral(float(numbers[row])) if words is None or words[row] is None else str(words[row][:40])


def _refuse(column: Column, row: int, unit: str = "") -> NoReturn:
    place, text = column.place(row), _text(column, row)
    if text.casefold() in _MISSING:
        raise InputError(
            f"{place} is missing a value{f' ({text!r})' * bool(text)}. Fill it in, or remove the row."
        )
    if (own := _unit(text)) is not None and own != unit:
        others = f"the unit {unit!r}" if unit else "no unit"
        raise InputError(f"{place} holds {text!r}, where most cells have {others}. Write them all alike.")
    if own is not None and number(quantity(text)[0], column.mark) is None:
        raise InputError(
            f"{place} holds {text!r}, but the table's decimal mark is {column.mark!r}. "
            "Use one mark throughout."
            if column.mark
            else f"{place} holds the text {text!r}. "
            "Say which mark is the decimal one: --decimal . or --decimal ,"
        )
    raise InputError(
        f"{place} holds {text!r}, which is not a finite number. Correct it, or remove the row or the column."
    )
