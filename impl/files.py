"""Writing files so that a failure loses nothing."""

import math
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from backproof.theory.errors import InputError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Refuse an output path now, rather than after the work is done."""
    target = Path(os.path.realpath(path))
    try:
        if target.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Give a file's name.")
        if not _is_stream(Path(path)):
            _beside(target).touch(exist_ok=False)
            _beside(target).unlink()
    except OSError as error:
        raise _unwritable(path, error) from error


def check_folder(path: PathLike) -> None:
    """Refuse a folder that could be neither made nor written to."""
    nearest = next(
        folder for folder in (Path(path).absolute(), *Path(path).absolute().parents) if folder.exists()
    )
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(f"Cannot save files in {path}: {nearest} is not a writable folder. Choose another.")


def write_atomically(path: PathLike, content: str | bytes) -> None:
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    target = Path(os.path.realpath(path))
    draft = _beside(target, secrets.token_hex(4))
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
    except OSError as error:
        raise _unwritable(path, error) from error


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


def _beside(target: Path, tag: str = "probe") -> Path:
    return target.with_name(f".backproof-{os.getpid()}-{tag}.tmp")


def _unwritable(path: PathLike, error: OSError) -> InputError:
    return InputError(f"Cannot write {path}: {error.strerror}. Choose a folder that exists and is writable.")
