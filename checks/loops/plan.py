"""Which steps get the full check (a replay of the gradient), which takes as long as several steps."""

from collections import Counter

# Models with more weights than this get the full check less often.
_LARGE = 2**18


class StepPlan:
    """By default the first few steps, those around events such as an epoch's end, and then ever fewer."""

    def __init__(self, steps: int | str | None) -> None:
        self._steps, self._events = steps, Counter[str]()
        self._latest: dict[str, int] = {}
        self._marked = self._checks = 0
        self._first, self._growth = 4, 2

    def fit(self, weights: int) -> None:
        if weights > _LARGE:
            self._first, self._growth = 2, 4

    def note(self, event: str, step: int) -> None:
        """Ask for a full check of `step`, the first after an event. Repeated events get ever fewer."""
        if self._latest.get(event) != step:
            self._latest[event] = step
            self._events[event] += 1
            if self._is_due(self._events[event], self._growth**2):
                self._marked = step

    def wants(self, step: int) -> bool:
        if self._steps is not None:
            return isinstance(self._steps, str) or step <= self._steps
        return step == self._marked or self._is_due(step, self._growth)

    def wants_norm(self, step: int) -> bool:
        """Whether to measure the gradient's norm. It is only plotted, so a large model skips most steps."""
        return self._growth == 2 or step % 16 == 1

    def wants_differences(self) -> bool:
        """Whether this full check also tests the backward pass by finite differences. Call once for each.

        A backward pass that is wrong is usually wrong from the start, so later checks mostly leave it out.
        """
        self._checks += 1
        return self._steps is not None or self._is_due(self._checks, self._growth)

    def _is_due(self, count: int, growth: int) -> bool:
        """True for the first few counts, and after them whenever the count has grown by this factor."""
        due = self._first
        while due < count:
            due *= growth
        return count <= self._first or count == due
