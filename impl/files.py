"""Writing files so that a failure loses nothing."""

import math
import os
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from backproof.impl.protection import PathLike as PathLike
from backproof.impl.protection import (
    check_replaceable,
    check_unreserved,
    protect,
    reserving,
)
from backproof.theory.errors import DISK_FULL, InputError


def check_outputs(outputs: Mapping[str, PathLike], sources: Iterable[PathLike] = ()) -> None:
    """Refuse all of the outputs, given by kind, before any is written. `sources` are what they came from."""
    for kind, path in outputs.items():
        check_writable(path, kind)
    with reserving(outputs):
        for source in sources:
            check_unreserved(source)


def check_writable(path: PathLike, kind: str | None = None) -> None:
    """Refuse an output path now, rather than after the work is done."""
    check_unreserved(path)
    check_replaceable(path, kind)
    target = Path(os.path.realpath(path))
    try:
        if target.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Give a file's name.")
        if not _is_stream(Path(path)):
            (probe := _beside(target)).touch(exist_ok=False)
            probe.unlink()
    except OSError as error:
        raise _unwritable(path, error) from error


def check_folder(path: PathLike) -> None:
    """Refuse a folder that could be neither made nor written to."""
    nearest = next(
        folder for folder in (Path(path).absolute(), *Path(path).absolute().parents) if folder.exists()
    )
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(f"Cannot save files in {path}: {nearest} is not a writable folder. Choose another.")


def write_atomically(path: PathLike, content: str | bytes, kind: str | None = None) -> None:
    """Write the whole file, or leave it as it was.

    A file that this process has read or written may be replaced only by an output of the same `kind`.
    """
    check_unreserved(path)
    check_replaceable(path, kind)
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    target = Path(os.path.realpath(path))
    draft = _beside(target)
    try:
        if _is_stream(Path(path)):
            Path(path).write_bytes(data)
            return
        try:
            draft.touch(target.stat().st_mode & 0o777 if target.exists() else 0o666, exist_ok=False)
            draft.write_bytes(data)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        return  # Its reader has seen enough.
    except OSError as error:
        raise _unwritable(path, error) from error
    if kind:
        protect(path, kind)


def plain(value: Any) -> Any:
    """The value in the types of strict JSON: NaN becomes null, and an infinity the text `inf` or `-inf`."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def _is_stream(path: Path) -> bool:
    """A device or a pipe, which a rename would replace."""
    return path.exists() and not path.is_file() and not path.is_dir()


def _beside(target: Path) -> Path:
    return target.with_name(f".backproof-{secrets.token_hex(8)}.tmp")


def _unwritable(path: PathLike, error: OSError) -> InputError:
    full = error.errno in DISK_FULL
    remedy = "Make room, or write elsewhere." if full else "Choose a folder that exists and is writable."
    return InputError(f"Cannot write {path}: {error.strerror}. {remedy}")
