"""No output replaces an input, or an output of another kind: readers note their files, and writers ask."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from backproof.theory.errors import InputError

PathLike = str | os.PathLike[str]

# For each file that this process has read or written, the kind of output that may replace it, if any.
PROTECTED: dict[Path, str | None] = {}
# The same files by device and inode, which finds them under a hard link or in another letter case.
_NAMES: dict[tuple[int, int], Path] = {}
_RESERVED: ContextVar[tuple[tuple[str, PathLike], ...]] = ContextVar("reserved", default=())


def protect(path: PathLike, kind: str | None = None) -> None:
    """Note a file in use. Only an output of the same `kind`, such as "json" or "trace", may replace it."""
    check_unreserved(path)
    if identity := _identity(path):
        _NAMES[identity] = _real(path)
        PROTECTED[_real(path)] = kind


def unprotect(path: PathLike) -> None:
    PROTECTED.pop(_real(path), None)


def check_replaceable(path: PathLike, kind: str | None) -> None:
    if not (identity := _identity(path)):
        return
    if _is_code(path):
        raise overwriting(path, "Python code")
    for known in (_real(path), _NAMES.get(identity)):
        if known in PROTECTED and _identity(known) == identity:
            if not PROTECTED[known]:
                raise overwriting(path, f"the input {known.name}")
            if PROTECTED[known] != kind:
                raise overwriting(path, f"the {PROTECTED[known]} file {known.name}")


@contextmanager
def reserving(outputs: Mapping[str, PathLike]) -> Iterator[None]:
    """A block whose job will write these outputs, given by kind.

    It is refused if it first reads or writes one.
    """
    token = _RESERVED.set(_RESERVED.get())
    try:
        for kind, path in outputs.items():
            check_unreserved(path)
            _RESERVED.set((*_RESERVED.get(), (kind, path)))
        yield
    finally:
        _RESERVED.reset(token)


def check_unreserved(path: PathLike) -> None:
    for kind, output in _RESERVED.get():
        if is_same_file(path, output):
            raise InputError(
                f"The {kind} output {output} would overwrite an input or another output. Choose another name."
            )


def is_same_file(one: PathLike, other: PathLike) -> bool:
    """Neither need exist yet. A device such as /dev/null holds nothing to lose, and does not count."""
    if identity := _identity(one):
        return identity == _identity(other)
    return _real(one) == _real(other) and not os.access(one, os.F_OK)


def overwriting(path: PathLike, what: str) -> InputError:
    return InputError(f"Writing {path} would overwrite {what}. Choose another name.")


def _is_code(path: PathLike) -> bool:
    """Whether it is Python code, which no output may replace.

    Going by the name also covers a module that only a worker process imports.
    """
    if {Path(path).suffix, _real(path).suffix} & {".py", ".pyw", ".ipynb", ".so", ".pyd"}:
        return True
    modules = list(sys.modules.values()) if Path(path).stat().st_nlink > 1 else [sys.modules.get("__main__")]
    sources = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
    return any(isinstance(source, str) and is_same_file(source, path) for source in sources)


def _identity(path: PathLike) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        if Path(path).is_file():
            status = Path(path).stat()
            return status.st_dev, status.st_ino
    return None


def _real(path: PathLike) -> Path:
    return Path(os.path.realpath(path))
