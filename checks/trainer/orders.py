"""Whether each cycle visits every sample once, where only the steps say which samples they used."""

from collections import Counter, deque

import numpy as np

from backproof.checks.findings import counted
from backproof.checks.trainer.matching import Matching
from backproof.impl.batching import Batching
from backproof.impl.wrong_gradients import REPLACEMENT, dropped_last
from backproof.theory.formulas.arithmetic import Array


class Orders:
    """Assigns samples to steps so that each cycle is a permutation, as far as that is possible.

    The first `settled` cycles are permutations. `clash` proves that the next is not: it lists steps of that
    cycle that together fit fewer samples than there are steps. Without a clash, cycles stay unsettled if
    their steps do not fit or the search's budget ran out. `samples` has every step's sample, with equal
    samples given their own indices in the settled cycles.
    """

    def __init__(self, matching: Matching) -> None:
        self.matching, self.search, self.length = matching, matching.search, matching.trace.cycle
        first_equal = self.search.first_equal
        self.copies = np.bincount(first_equal)
        fitting = matching.fitting
        self.samples = first_equal[matching.samples[:fitting]]
        self.clash: list[int] | None = None
        cycles = self.samples[: fitting - fitting % self.length].reshape(-1, self.length)
        self.settled = len(cycles)
        doubtful = np.flatnonzero((np.sort(cycles, axis=1) != np.sort(first_equal)).any(axis=1))
        for cycle in [*doubtful.tolist(), len(cycles)]:
            if not self._rearranged(range(cycle * self.length, min((cycle + 1) * self.length, fitting))):
                self.settled = cycle
                break
        settled = cycles[: self.settled]
        places = settled.argsort(axis=1, kind="stable")
        np.put_along_axis(settled, places, first_equal.argsort(kind="stable")[None], axis=1)

    def _rearranged(self, steps: range) -> bool:
        """Give each step a sample of its own, if there is a way. This is Kuhn's bipartite matching."""
        users: dict[int, list[int]] = {}
        surplus = []
        for step in steps:
            sample = int(self.samples[step])
            if len(users.setdefault(sample, [])) < self.copies[sample]:
                users[sample].append(step)
            else:
                surplus.append(step)
        options: dict[int, list[int]] = {}
        return all(self._placed(step, users, options) for step in surplus)

    def _placed(self, first: int, users: dict[int, list[int]], options: dict[int, list[int]]) -> bool:
        """Search for a chain of steps that each give way to the one before, ending at a free sample."""
        wanted_by: dict[int, int] = {}
        queue = deque([first])
        while queue:
            step = queue.popleft()
            if step not in options:
                if not self.matching.afford(len(self.search.distinct)):
                    return False
                misfits = self.search.scan(step, self.matching.convention)
                options[step] = self.search.distinct[misfits.argsort()[: (misfits <= 1).sum()]].tolist()
            for sample in [sample for sample in options[step] if sample not in wanted_by]:
                wanted_by[sample] = step
                if len(users.setdefault(sample, [])) < self.copies[sample]:
                    self._shift(first, sample, wanted_by, users)
                    return True
                queue.extend(users[sample])
        self.clash = sorted([first, *(step for sample in wanted_by for step in users[sample])])
        return False

    def _shift(self, first: int, sample: int, wanted_by: dict[int, int], users: dict[int, list[int]]) -> None:
        while True:
            step = wanted_by[sample]
            users[sample].append(step)
            self.samples[step], sample = sample, int(self.samples[step])
            if step == first:
                return
            users[sample].remove(step)


def diagnose_order(samples: Array, first_equal: Array) -> tuple[str, int]:
    """Why these samples are not a sequence of permutations, and how many steps the trainer's cycle has."""
    total, copies = len(first_equal), Counter(first_equal.tolist())
    used = first_equal[samples]
    # An epoch ends, at the latest, where a sample first comes up too often.
    longest = min(_distinct_prefix(used, copies), total - 1)
    for length in range(longest, max(longest - 32, (total - 1) // 2), -1):
        epochs = [used[start : start + length] for start in range(0, min(len(used), 64 * length), length)]
        if len(epochs) > 1 and all(_distinct_prefix(epoch, copies) == len(epoch) for epoch in epochs):
            return _shortfall(copies - Counter(used.tolist()), first_equal, length), length
    if len(np.unique(used)) == 1:
        return f"every step uses sample {used[0]}", total
    return REPLACEMENT, total


def _distinct_prefix(used: Array, copies: Counter[int]) -> int:
    left = copies.copy()
    for place, sample in enumerate(map(int, used)):
        left[sample] -= 1
        if left[sample] < 0:
            return place
    return len(used)


def _shortfall(unused: Counter[int], first_equal: Array, length: int) -> str:
    total = len(first_equal)
    if total - length > 1:
        return f"each cycle has {counted(length, 'step')}, so {total - length} of the samples are dropped"
    if not unused or first_equal[-1] in unused:
        return dropped_last(Batching())
    return f"sample {min(unused)} is dropped from each cycle"
