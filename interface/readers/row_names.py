"""Columns that only name the rows: a stored index, or an identifier. A network must not learn from them."""

import re

import numpy as np

from backproof.readers.columns import Column

# A blank name, and what pandas and R's readr put in its place.
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)*|\.\.\.\d+")
_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)*|rownames")
_ROW_NUMBER = re.compile(r"(row.?)?(index|idx|id)|level_\d", re.IGNORECASE)
_IDENTIFIER = re.compile(r"(?i:.*[\s_.-]id)|.*[a-z]I[dD]")
_COUNTER = re.compile(
    r"#|((row|case|sample|serial|s|sr|sl)[\W_]*)?(no|nr|number)\.?|row|obs|case|sample|record", re.IGNORECASE
)


def is_blank(column: Column) -> bool:
    """No name and no cells, as after a separator at the end of each line."""
    numbers, words = column.cells
    return bool(
        _UNNAMED.fullmatch(column.name) and np.isnan(numbers).all() and (words is None or not any(words))
    )


def is_stored_index(column: Column, *, leading: bool) -> bool:
    """Whether pandas or R wrote the column as its row index. A `leading` column has no input before it."""
    unnamed = leading and _UNNAMED.fullmatch(column.name) and not _has_fractions(column)
    return bool(column.is_index or unnamed or _INDEX.fullmatch(column.name))


def is_identifier(column: Column) -> bool:
    """Whether the column identifies rows, by its name and its values. A store_id that repeats does not."""
    if _COUNTER.fullmatch(column.name):
        return counts_rows(column)
    is_row_number = _ROW_NUMBER.fullmatch(column.name)
    if not (is_row_number or _IDENTIFIER.fullmatch(column.name)) or _has_fractions(column):
        return False
    numbers, words = column.cells
    # Row numbers start again wherever two tables were joined.
    if column.name.lower() == "id" or (is_row_number and 2 * (np.diff(numbers) == 1).sum() > len(numbers)):
        return True
    distinct = len(np.unique(numbers[~np.isnan(numbers)])) + len({*(() if words is None else words)} - {None})
    return distinct >= 0.9 * len(numbers)


def counts_rows(column: Column) -> bool:
    numbers = column.cells.numbers
    return (
        len(numbers) > 2
        and numbers[0] in (0, 1)
        and bool((numbers == numbers[0] + np.arange(len(numbers))).all())
    )


def _has_fractions(column: Column) -> bool:
    return bool((np.floor(column.cells.numbers) < column.cells.numbers).any())
