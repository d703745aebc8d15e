"""A training set from a table or from arrays. Both go through one conversion, which notes what it decides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from backproof.impl.files import PathLike
from backproof.readers.coding import Categories, read_column
from backproof.readers.columns import MAX_CELLS, Column, Selection
from backproof.readers.delimited import read_delimited
from backproof.readers.numbers import from_array
from backproof.readers.row_names import counts_rows, is_blank, is_identifier, is_stored_index
from backproof.theory.errors import InputError
from backproof.theory.formulas.arithmetic import Array

MAX_CATEGORIES, MAX_CLASSES = 50, 1000


class TrainingSet(NamedTuple):
    """`inputs` is J × p and `targets` J × outputs, one-hot if there are `classes`.

    `input_names` has a name for each of the p columns, such as `colour=red`. `notes` say what was decided
    in reading, and `headline` names the columns that were used.
    """

    inputs: Array
    targets: Array
    input_names: list[str]
    target_names: list[str]
    classes: list[str]
    notes: list[str]
    headline: dict[str, str]


def from_table(
    path: PathLike,
    targets: str | Sequence[str] | None,
    drop: str | Sequence[str] = (),
    *,
    as_classes: bool = False,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool = True,
    sheet: str | None = None,
) -> TrainingSet:
    selection = Selection(_names(targets), _names(drop), bool(header))
    if not selection.targets:
        raise InputError("The data file needs a target. Name its column with --target COLUMN.")
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal is {decimal!r}. Give '.' or ','.")
    try:
        columns = _read(path, selection, decimal, encoding, sheet)
        if not len(columns[0].rows):
            raise InputError("The table has a header and no rows. Add a row for each sample.")
        count = len(selection.targets)
        return _convert(columns[:-count], columns[-count:], as_classes, may_have_totals=True)
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from error


def from_arrays(inputs: Any, targets: Any, *, as_classes: bool = False) -> TrainingSet:
    """Arrays, lists or data frames, with a row for each sample."""
    if inputs is None or targets is None:
        raise InputError(
            "There are no data. Give --data FILE and --target COLUMN, an experiment file, or two arrays."
        )
    X, y = _array(inputs, "inputs"), _array(targets, "targets")
    if not (X.ndim in (1, 2) and y.ndim in (1, 2) and len(X) == len(y) and X.size and y.size):
        raise InputError(
            f"The inputs have shape {X.shape} and the targets {y.shape}. Give (J, p) and (J,) or "
            "(J, outputs), with J, p ≥ 1."
        )
    return _convert(_columns(inputs, X, "inputs"), _columns(targets, y, "targets"), as_classes)


def _names(names: Any) -> list[str]:
    """A column's name may be a number, as in a table with no header."""
    return [] if names is None else [str(names)] if isinstance(names, str | int) else [*map(str, names)]


def _read(
    path: PathLike, selection: Selection, decimal: str | None, encoding: str | None, sheet: str | None
) -> list[Column]:
    # Each format's library is imported only for its own files, to keep the start quick.
    suffix = Path(path).suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        from backproof.readers.workbook import read_workbook

        return read_workbook(path, selection, decimal, sheet)
    if suffix in (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".npy", ".npz", ".feather", ".pkl", ".json"):
        raise InputError(f"A {suffix} file is not read. Save the table as CSV, .xlsx or Parquet.")
    if sheet is not None:
        raise InputError("Only an .xlsx workbook has sheets. Leave out --sheet.")
    if suffix in (".parquet", ".pq"):
        from backproof.readers.parquet import read_parquet

        return read_parquet(path, selection, decimal)
    return read_delimited(path, selection, decimal, encoding or "utf-8")


def _array(values: Any, role: str) -> Any:
    try:
        array = values if isinstance(values, np.ma.MaskedArray) else np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"their type is {array.dtype}")
        return array if array.dtype.kind in "OUT" else array.astype(str if array.dtype.kind == "S" else float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The {role} must be an array of real numbers or text: {error}.") from error


def _columns(given: Any, array: Any, role: str) -> list[Column]:
    if array.ndim == 1:
        names = [getattr(given, "name", None) or role]
    else:
        names = [*getattr(given, "columns", (f"{role}[:, {i}]" for i in range(array.shape[1])))]
    return [
        Column(str(name), from_array(cells, None), range(len(array)), "index")
        for name, cells in zip(names, array.reshape(len(array), -1).T, strict=True)
    ]


def _convert(
    inputs: list[Column], targets: list[Column], as_classes: bool, *, may_have_totals: bool = False
) -> TrainingSet:
    notes: list[str] = []
    inputs, left_out = _without_row_names(inputs, notes)
    features = [read_column(column, notes) for column in inputs]
    as_one = as_classes and len(targets) == 1
    outputs = [read_column(column, notes, is_target=True, as_classes=as_one) for column in targets]
    if may_have_totals:
        _check_no_totals([each for each in (*features, *outputs) if not isinstance(each, Categories)])
    names, shown = [], []
    for column, feature in zip(inputs, features, strict=True):
        if isinstance(feature, Categories):
            _check_few(column, feature)
            notes.append(f"The column {column.name!r} becomes one-hot columns, for {feature.listed()}.")
            names += [f"{column.name}={name}" for name in feature.names]
        else:
            names.append(column.name)
        shown.append(column.name + " (one-hot)" * isinstance(feature, Categories))
    one_hot = sum(len(each.names) for each in (*features, *outputs) if isinstance(each, Categories))
    if one_hot * len(targets[0].rows) > MAX_CELLS:
        raise InputError(
            f"The one-hot columns are past the limit of {MAX_CELLS:,} cells. Use fewer rows or columns."
        )
    y, classes = _targets(targets, outputs, as_classes, notes)
    target_names = [column.name for column in targets]
    headline = {
        "inputs": _listed(shown),
        "target": _listed(target_names) + f" ({len(classes)} classes)" * bool(classes),
        **({"left out": _listed(left_out)} if left_out else {}),
    }
    X = np.column_stack([each.one_hot() if isinstance(each, Categories) else each for each in features])
    return TrainingSet(X, y, names, target_names, classes, notes, headline)


def _without_row_names(columns: list[Column], notes: list[str]) -> tuple[list[Column], list[str]]:
    kept: list[Column] = []
    left_out = []
    for number, column in enumerate(columns, 1):
        if is_blank(column):
            continue
        if is_stored_index(column, leading=not kept):
            left_out.append(column.name or "row names")
        elif column.name:
            kept.append(column)
        else:
            where = f"after {kept[-1].name!r}" if kept else str(number)
            raise InputError(
                f"The column {where} has values and no name. Name it in the header, or remove it."
            )
    if not kept:
        raise InputError("No column is left as an input. Drop fewer, or add one beside the target.")
    # A table's only input is kept, even if its name is that of an identifier.
    if len(kept) > 1:
        identifies = [*map(is_identifier, kept)]
        if not all(identifies):
            left_out += [column.name for column, found in zip(kept, identifies, strict=True) if found]
            kept = [column for column, found in zip(kept, identifies, strict=True) if not found]
        notes += [
            f"The column {column.name!r} counts the rows, and is used as an input. "
            "If it should not be, drop it."
            for column in kept
            if counts_rows(column)
        ]
    if left_out:
        notes.append(f"Left out, as it only names the rows: {_listed(left_out)}.")
    return kept, left_out


def _check_few(column: Column, values: Categories) -> None:
    if len(values.names) > min(MAX_CATEGORIES, 0.75 * len(values.codes)):
        raise InputError(
            f"The column {column.name!r} holds text with {len(values.names):,} values, such as "
            f"{values.names[0][:40]!r}. Categories must repeat, and number at most {MAX_CATEGORIES}. "
            f"Leave it out with --drop {column.name!r}, or code it as numbers."
        )


def _targets(
    columns: list[Column], outputs: list[Array | Categories], as_classes: bool, notes: list[str]
) -> tuple[Array, list[str]]:
    """The targets, and the names of their classes if they are one-hot."""
    coded = []
    for column, output in zip(columns, outputs, strict=True):
        if not isinstance(output, Categories):
            coded.append(output)
            continue
        count, subject = len(output.names), f"The target {column.name!r}"
        if count == 2 and not (as_classes and len(columns) == 1):
            notes.append(
                f"{subject} has the values {output.names[0]!r} and {output.names[1]!r}, which become 0 and 1."
            )
            coded.append(output.codes.astype(float))
        elif count == 1:
            raise InputError(f"{subject} has only the value {output.listed()}. Use data with two or more.")
        elif count > MAX_CLASSES or (not as_classes and count > max(10, 0.75 * len(output.codes))):
            raise InputError(
                f"{subject} has {count:,} values, such as {output.names[0][:40]!r}. Classes must repeat, and "
                f"number at most {MAX_CLASSES:,}. Choose another target, or give numbers and a loss for them."
            )
        elif len(columns) > 1:
            raise InputError(
                f"{subject} has {count} classes, so it must be the only target. Leave out the others."
            )
        else:
            notes.append(f"{subject} has {count} classes: {output.listed()}.")
            return output.one_hot(), output.names
    targets = np.column_stack(coded)
    if as_classes and not (np.isin(targets, (0, 1)).all() and (targets.sum(axis=1) == 1).all()):
        raise InputError(
            "Cross-entropy needs one target, whose values are the classes, or one-hot targets. "
            "Give one target, or use another loss."
        )
    return targets, [column.name for column in columns] if as_classes else []


def _check_no_totals(columns: list[Array]) -> None:
    if (
        any(np.count_nonzero(column) > 3 for column in columns)
        and len(columns[0]) > 4
        and all(
            column[-1] and np.isclose(column[-1], column[:-1].sum(), rtol=1e-4, atol=0) for column in columns
        )
    ):
        raise InputError("The last row is the total of the others, and not a sample. Remove that row.")


def _listed(names: Sequence[str]) -> str:
    shown = names if len(names) <= 20 else [*names[:10], "…", *names[-3:]]
    return ", ".join(shown) + f" ({len(names):,} in all)" * (len(names) > 20)
