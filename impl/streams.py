"""Standard output and error, when they are closed, full, or written to by a user's native code."""

import ctypes
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, TextIO

from backproof.theory.errors import InputError


class _Outlet(io.FileIO):
    """A stream that drops what it cannot write.

    If the output matters, and its reader has not simply left, the failure is reported once.
    """

    matters = False

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if self.matters and not isinstance(error, BrokenPipeError):
                self.matters = False
                raise InputError(
                    f"Cannot write to standard output: {error.strerror}. Make room, or send it elsewhere."
                ) from error
            return len(data)


def standard_stream(descriptor: int, *, matters: bool = False) -> TextIO:
    try:
        os.fstat(descriptor)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    outlet = _Outlet(descriptor, "w", closefd=False)
    outlet.matters = matters
    encoding = getattr(sys.__stdout__, "encoding", None)
    return io.TextIOWrapper(io.BufferedWriter(outlet), encoding, "backslashreplace", line_buffering=True)


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """Send all that is printed to standard error, by Python, by native code or by a child process."""
    flush_output()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        flush_output()
        os.dup2(kept, 1)
        os.close(kept)


def flush_output() -> None:
    """Python's buffers, and the C library's."""
    for stream in filter(None, (sys.stdout, sys.stderr, sys.__stdout__)):
        with suppress(OSError, ValueError):
            stream.flush()
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)
