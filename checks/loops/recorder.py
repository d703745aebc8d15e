"""The weights after every step of a small network under SGD, kept on disk for the lemmas."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from backproof.impl.spool import Spool
from backproof.theory.formulas.arithmetic import Array

# The lemmas are checked on the whole epochs that fit into this many numbers: steps × (weights + samples).
MOST_NUMBERS = 2**23


class Recorded(NamedTuple):
    """A recorded run. `weights` has a row for the start and one for each step.

    A row of `steps` is (rate, epoch, batch size), and `samples` has all steps' sample indices, end to end.
    """

    weights: Array
    steps: Array
    samples: Array


class Recorder:
    """Records each step's weights, laid end to end.

    It is `closed` to further steps once it is full, or once a step's samples are not known.
    """

    def __init__(self, start: Sequence[Array]) -> None:
        first = np.concatenate(start, axis=None)
        self._spools = Spool(len(first), first.dtype), Spool(3), Spool(1, np.int64)
        self._spools[0].append(first)
        self._room, self.closed = MOST_NUMBERS, False

    @property
    def is_full(self) -> bool:
        return self._room < 0

    def add(self, weights: Sequence[Array], rate: float, epoch: int, samples: Array | None) -> None:
        self._room -= self._spools[0].width + (0 if samples is None else len(samples))
        self.closed |= samples is None or self.is_full
        if samples is not None and not self.closed:
            rows = np.concatenate(weights, axis=None), np.array([rate, epoch, len(samples)]), samples
            for spool, row in zip(self._spools, rows, strict=True):
                spool.append(row)

    def finish(self) -> Recorded:
        weights, steps, samples = (spool.finish() for spool in self._spools)
        return Recorded(weights, steps, samples[:, 0])


def positions(shapes: Sequence[Sequence[int]]) -> list[Array]:
    """For each of some arrays, the places of its entries when all are laid end to end."""
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
    parts = np.split(np.arange(ends[-1]), ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
