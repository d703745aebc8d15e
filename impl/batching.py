"""`Batching`: which samples each step of each cycle takes."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from backproof.theory.formulas.arithmetic import Array
from backproof.theory.objective import Batch

# Orders are drawn for this many samples at a time, so that any cycle's order can be had without those before.
_SAMPLES_PER_DRAW = 1 << 14


class Order(StrEnum):
    FIXED = "fixed"  # OGM-F
    SHUFFLED = "shuffled"  # OGM-SS
    RANDOM = "random"  # OGM-CS, which draws with replacement


METHODS = (*map(str, Order), "batch")


class Tail(NamedTuple):
    """The last `samples` of a cycle, each of which counts `share` times."""

    samples: int
    share: float


@dataclass(frozen=True, eq=False)
class Batching:
    """Each cycle's order of the samples is cut into batches of `size`, of which the last may be short.

    A size of 1 is online training, and None is batch descent: one step on all of the samples. The orders
    come from `order` and `seed`, unless they are `given`, a row for each cycle; such a row may leave some
    samples out. A step takes the sum over its batch. With `mean` it takes `size` times the mean, which
    differs only in a short batch.
    """

    order: Order = Order.FIXED
    size: int | None = 1
    seed: int = 0
    given: Array | None = None
    mean: bool = False

    @classmethod
    def named(cls, method: str, seed: int = 0, size: int = 1) -> "Batching":
        """From one of `METHODS`."""
        return cls(size=None, seed=seed) if method == "batch" else cls(Order(method), size, seed)

    @property
    def method(self) -> str:
        return "batch" if self.size is None else str(self.order)

    def orders(self, samples: int, first: int, count: int) -> Array:
        """The samples visited in each of `count` cycles from `first` on, one cycle to a row."""
        if self.given is not None:
            return self.given[first : first + count]
        if self.order == Order.FIXED:
            return np.tile(np.arange(samples), (count, 1))
        cycles = max(_SAMPLES_PER_DRAW // samples, 1)
        draws = [
            np.random.default_rng([self.seed, draw]).random(
                (min(cycles, first + count - draw * cycles), samples)
            )
            for draw in range(first // cycles, -(-(first + count) // cycles))
        ]
        uniform = np.concatenate(draws)[first % cycles :]
        if self.order == Order.RANDOM:
            return (uniform * samples).astype(np.int64)
        from backproof.impl.compiled.shuffle import shuffle

        shuffle(uniform, orders := np.empty(uniform.shape, np.int64))
        return orders

    def steps(self, samples: int) -> int:
        """K, the number of steps in a cycle."""
        return -(-(samples if self.given is None else self.given.shape[1]) // (self.size or samples))

    def weighted_tail(self, visited: int) -> Tail:
        """The samples that count more than once in a cycle of this many: a short batch, under `mean`."""
        size = self.size or visited
        count = visited % size if self.mean else 0
        return Tail(count, size / count if count else 1.0)

    def batches(self, order: Array) -> list[Batch]:
        """The batch of each step of one cycle."""
        size = self.size or len(order)
        batches = [Batch(order[start : start + size]) for start in range(0, len(order), size)]
        if (tail := self.weighted_tail(len(order))).samples:
            batches[-1] = Batch(batches[-1].rows, np.full((tail.samples, 1), tail.share))
        return batches

    def table(self, orders: Array) -> Batch:
        """The same as one array, steps × size. A short batch is padded with the cycle's first samples."""
        visited = orders.shape[-1]
        size = self.size or visited
        if not (short := visited % size):
            return Batch(orders.reshape(*orders.shape[:-1], -1, size))
        places = np.arange(visited + size - short).reshape(-1, size)
        shares = (places < visited)[..., None].astype(float)
        shares[-1] *= self.weighted_tail(visited).share
        rows = orders.take(places, axis=-1, mode="wrap")
        return Batch(rows, np.broadcast_to(shares, (*rows.shape, 1)))

    def in_order(self, size: int | None) -> "Batching":
        """Batches of this size, with the samples in their own order."""
        return replace(self, order=Order.FIXED, size=size, given=None)
