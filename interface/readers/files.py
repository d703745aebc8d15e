"""Opening a user's file."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from backproof.impl.files import PathLike
from backproof.impl.protection import protect
from backproof.theory.errors import InputError

MEGABYTE = 1 << 20


def check_file(path: PathLike, *, megabytes: int) -> None:
    """Refuse a file that is missing or too large, and protect it from being overwritten by an output."""
    try:
        if Path(path).stat().st_size > megabytes * MEGABYTE:
            raise InputError(f"{path} is larger than the limit of {megabytes:,} MB. Use a smaller file.")
    except OSError as error:
        raise _unreadable(path, error) from error
    if not Path(path).is_file():
        raise InputError(f"{path} is not an ordinary file. Give the name of one.")
    protect(path)


@contextmanager
def opened(
    path: PathLike, *, megabytes: int, encoding: str = "utf-8-sig", opener: Callable[..., Any] = open
) -> Iterator[TextIO]:
    """The file as text. A stray byte in a comment or in an unused cell does no harm, and stays as it is."""
    check_file(path, megabytes=megabytes)
    try:
        with opener(path, "rt", encoding=encoding, errors="surrogateescape", newline="") as file:
            yield file
    except OSError as error:
        raise _unreadable(path, error) from error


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


def _unreadable(path: PathLike, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror or error}. Check the name and the folder.")
