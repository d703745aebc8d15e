"""A training set from a CSV, TSV or Parquet file."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from backproof.impl.files import PathLike
from backproof.readers.columns import Columns, check_cells, choose
from backproof.readers.delimited import read_delimited
from backproof.readers.files import opened
from backproof.readers.numbers import decimal_mark, label_codes, labels, numbers
from backproof.theory.errors import InputError
from backproof.theory.formulas.arithmetic import Array

_INDEX_NAMES = {"", "Unnamed: 0", "__index_level_0__"}


class TrainingSet(NamedTuple):
    """`notes` say what was decided in reading it."""

    inputs: Array
    targets: Array
    names: list[str]
    notes: list[str]


def read_table(
    path: PathLike, target: str, drop: Sequence[str] = (), decimal: str | None = None
) -> TrainingSet:
    read = _read_parquet if Path(path).suffix.lower() in (".parquet", ".pq") else read_delimited
    try:
        return _training_set(read(path, target, drop), decimal)
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from error


def _training_set(table: Columns, decimal: str | None) -> TrainingSet:
    if not table.lines:
        raise InputError("It has a header and no rows. Add some.")
    mark, notes, inputs, names = decimal or decimal_mark(table), [], [], []
    for index, (name, cells) in enumerate(zip(table.names[:-1], table.cells, strict=False)):
        if not name and not isinstance(cells, np.ndarray) and not any(map(str.strip, cells)):
            continue
        column = numbers(table, index, mark)
        if name in _INDEX_NAMES and len(set(column)) == len(column) and (column == np.round(column)).all():
            notes.append("An unnamed column of row numbers is left out.")
        elif not name:
            raise InputError(
                f"Column {index + 1} has values and no name. Name it in the header, or remove it."
            )
        else:
            inputs.append(column)
            names.append(name)
    if not inputs:
        raise InputError("No column is left as an input. Drop fewer, or add one beside the target.")
    if len(values := labels(table.cells[-1])) == 2:
        targets = label_codes(table.cells[-1], values)
        notes.append(f"The target's values {values[0]!r} and {values[1]!r} become 0 and 1.")
    else:
        targets = numbers(table, len(table.names) - 1, mark)
    if len(targets) > 4 and all(
        column[-1] and np.isclose(column[-1], column[:-1].sum(), rtol=1e-4, atol=0)
        for column in (*inputs, targets)
    ):
        raise InputError("Its last row is the total of the others, and no sample. Remove that row.")
    return TrainingSet(np.column_stack(inputs), targets, names, notes)


def _read_parquet(path: PathLike, target: str, drop: Sequence[str]) -> Columns:
    import duckdb

    with opened(path, megabytes=1000), duckdb.connect() as database:
        try:
            table = database.read_parquet(glob.escape(str(Path(path).resolve())), hive_partitioning=False)
            places = choose(header := table.columns, target, drop)
            rows = table.shape[0]
            check_cells(rows * len(places))
            picked = [
                f"#{i + 1}::{'DOUBLE' if _is_numeric(table.types[i].id) else 'VARCHAR'} AS c{i}"
                for i in places
            ]
            columns = list(table.project(", ".join(picked)).fetchnumpy().values())
        except duckdb.Error as error:
            raise InputError(
                f"It is not a readable Parquet file: {str(error).splitlines()[0]}. Write it again."
            ) from error
    cells = [
        np.ma.filled(c, np.nan) if c.dtype.kind == "f" else [text or "" for text in c.tolist()]
        for c in columns
    ]
    return Columns([header[i] for i in places], cells, range(1, rows + 1), "row")


def _is_numeric(kind: str) -> bool:
    return kind.endswith(("int", "integer")) or kind in ("float", "double", "decimal", "boolean")
