"""A Parquet file."""

import glob
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb

from backproof.impl.files import PathLike
from backproof.readers.columns import MAX_MEGABYTES, Column, Selection, check_size
from backproof.readers.files import check_file
from backproof.readers.numbers import from_array
from backproof.theory.errors import InputError


def read_parquet(path: PathLike, selection: Selection, decimal: str | None) -> list[Column]:
    check_file(path, megabytes=MAX_MEGABYTES)
    pattern = glob.escape(str(Path(path).resolve()))
    with duckdb.connect() as database:
        try:
            table = database.read_parquet(pattern, hive_partitioning=False)
            names, types, rows = table.columns, table.types, range(1, table.shape[0] + 1)
            places = selection.places(names)
            check_size(len(rows), len(places))
            picked = [
                f"#{i + 1}::{'DOUBLE' if _is_numeric(types[i].id) else 'VARCHAR'} AS c{i}" for i in places
            ]
            arrays = table.project(", ".join(picked)).fetchnumpy().values()
            index = _pandas_index(database, pattern)
        except duckdb.Error as error:
            raise InputError(
                f"The file is not a readable Parquet table: {str(error).splitlines()[0]}. Write it again."
            ) from error
    return [
        Column(names[i], from_array(array, decimal), rows, mark=decimal, is_index=names[i] in index)
        for i, array in zip(places, arrays, strict=True)
    ]


def _is_numeric(kind: str) -> bool:
    return kind.endswith(("int", "integer")) or kind in ("float", "double", "decimal")


def _pandas_index(database: duckdb.DuckDBPyConnection, pattern: str) -> list[Any]:
    """The names of the columns in which pandas stored a data frame's index."""
    query = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'"
    for (text,) in database.execute(query, [pattern]).fetchall():
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            return list(json.loads(text)["index_columns"])
    return []
