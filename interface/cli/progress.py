"""Progress bars, on standard error and only when it is a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from backproof.checks.progress import DISPLAY, Advance


@contextmanager
def showing_progress() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:

        @contextmanager
        def display(label: str, total: float | None) -> Iterator[Advance]:
            task = bars.add_task(label, total=total)
            try:
                yield lambda amount: bars.advance(task, amount)
            finally:
                bars.remove_task(task)

        token = DISPLAY.set(display)
        try:
            yield
        finally:
            DISPLAY.reset(token)
