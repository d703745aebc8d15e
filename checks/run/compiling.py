"""Getting the compiled code ready, ahead of a progress bar or of the processes that will share it."""

from typing import Any

from backproof.checks.progress import announce
from backproof.impl.compiled import measure, passes, shuffle
from backproof.impl.compiled.compiler import Entry
from backproof.impl.layered import measure as layered_measure
from backproof.impl.layered import passes as layered_passes
from backproof.impl.layered import tables

_PAPERS: list[Entry[Any]] = [measure.measure, passes.train, shuffle.shuffle]
_LAYERED: list[Entry[Any]] = [layered_measure.measure, layered_passes.train, tables.look_up, shuffle.shuffle]


def compile_loop(*, papers: bool = True, layered: bool = False) -> None:
    """Load the machine code for those kinds of run, or make it, saying so."""
    entries = _PAPERS * papers + _LAYERED * layered
    if not all(entry.is_ready for entry in entries):
        announce("Compiling the training loop. This takes a few seconds, and is kept for later runs.")
    for entry in entries:
        entry.load()
