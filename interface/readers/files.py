"""Opening a user's file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from backproof.impl.files import PathLike
from backproof.theory.errors import InputError

MEGABYTE = 1 << 20


@contextmanager
def opened(path: PathLike, *, megabytes: int) -> Iterator[TextIO]:
    """The file as UTF-8 text. A stray byte in a name or a comment does no harm, and stays as it is."""
    try:
        if Path(path).stat().st_size > megabytes * MEGABYTE:
            raise InputError(f"{path} is larger than the limit of {megabytes:,} MB. Use a smaller file.")
        if not Path(path).is_file():
            raise InputError(f"{path} is not an ordinary file. Give the name of one.")
        with Path(path).open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the name and the folder.") from error


def read_json(path: PathLike) -> dict[str, Any]:
    with opened(path, megabytes=200) as file:
        try:
            data = json.load(file)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path} is not JSON in UTF-8: {error}. Use the file as backproof wrote it."
            ) from error
    if not isinstance(data, dict):
        raise InputError(f"{path} does not hold a JSON object. Use a case or a report that backproof wrote.")
    return data


def check_format(path: PathLike, found: object, newest: int) -> None:
    if type(found) is not int or found < 1:
        raise InputError(f"{path} has no valid format number. It should have format {newest}.")
    if found > newest:
        raise InputError(
            f"{path} has format {found}, and this release reads up to {newest}. Upgrade backproof."
        )
