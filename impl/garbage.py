"""Imports, compiling and checks make many objects and few cycles. Python's usual sweeps for garbage would
take a tenth of their time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# How many new objects there must be before a sweep.
SELDOM = 400_000


@contextmanager
def seldom_swept() -> Iterator[None]:
    usual = gc.get_threshold()
    # If another thread has raised the threshold, that thread puts it back. A threshold of 0 means no sweeps.
    raising = 0 < usual[0] < SELDOM
    if raising:
        gc.set_threshold(SELDOM)
    try:
        yield
    finally:
        if raising:
            gc.set_threshold(*usual)
