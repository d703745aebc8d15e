"""How long work tells whoever is watching how far it has come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[float], None]
Display = Callable[[str, float | None], AbstractContextManager[Advance]]


@contextmanager
def _silent(label: str, total: float | None) -> Iterator[Advance]:
    yield lambda amount: None


DISPLAY: ContextVar[Display] = ContextVar("display", default=_silent)


def progress(label: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """A block of work, which calls the yielded function with each amount that it finishes."""
    return DISPLAY.get()(label, total)


def announce(message: str) -> None:
    """A line on standard error, for a wait that has no steps to count."""
    print(message, file=sys.stderr, flush=True)
