"""Takes a run through the kernel a stretch at a time, on several cores where that pays."""

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import Protocol

import numpy as np

from backproof.checks.progress import progress
from backproof.checks.run.effort import Effort
from backproof.checks.run.tally import Tally, Witness
from backproof.impl.case import Case
from backproof.impl.measuring import Meter, Stretch
from backproof.impl.training import Compiled, stretch
from backproof.theory.formulas.arithmetic import Array

# Work is counted in weights updated, with a step's fixed cost as this many.
_STEP_OVERHEAD = 150
_STRETCH_WORK = 1.2e7
_STRETCH_CYCLES = 4, 4096
_PATH_NUMBERS = 1 << 19
_MOST_THREADS = 4
# Threads together hold at most this many values of the hidden layer, at 56 bytes each.
_SHARED_UNITS = 1.5e7

Measured = tuple[Stretch, Array, Array]


class Paths(Protocol):
    """Another trainer. It yields, for each cycle, the flat weights after each step."""

    @property
    def eps(self) -> float: ...
    def __call__(self, case: Case) -> Iterable[Array]: ...


@dataclass(frozen=True)
class Sweep:
    """A measured run. `checkpoints` are (cycle, weights) from its start to its end, or to its blow-up."""

    case: Case
    subject: str
    paths: Paths | None
    effort: Effort
    meter: Meter
    tally: Tally
    checkpoints: list[tuple[int, Array]]
    full_psi_cycles: int

    def recomputed(self, witness: Witness) -> Array:
        """The witness's row, in mpmath."""
        if witness.cycle not in self._recomputed:
            with progress(f"Recomputing cycle {witness.cycle:,} in mpmath"):
                cycle = witness.stretch.cycle(self.case.problem, witness.offset)
                self._recomputed[witness.cycle] = self.meter.measure_precisely(cycle, self.effort.digits)
        return self._recomputed[witness.cycle]

    def probes(self, *, final: bool) -> list[tuple[int, Array]]:
        """A few checkpoints, spread along the run. Without `final`, each is followed by a cycle."""
        options = self.checkpoints if final else self.checkpoints[:-1] or self.checkpoints
        chosen = np.linspace(0, len(options) - 1, self.effort.probes).round().astype(int)
        return [options[i] for i in dict.fromkeys(chosen.tolist())]

    @cached_property
    def _recomputed(self) -> dict[int, Array]:
        return {}


def sweep(case: Case, subject: str, paths: Paths | None, effort: Effort, *, smooth: bool) -> Sweep:
    problem, tally = case.problem, Tally(case.cycles)
    meter = Meter(problem, effort.table_bits, smooth=smooth)
    cycle_work = problem.samples * (problem.size + _STEP_OVERHEAD)
    full = int(effort.full_psi_work // (problem.samples**2 * (problem.size + 4 * problem.hidden + 20)))
    marks = {round(case.cycles * i / effort.checkpoints) for i in range(effort.checkpoints)}
    length = int(np.clip(_STRETCH_WORK // cycle_work, *_STRETCH_CYCLES))
    threads = min(_cores(), _MOST_THREADS, int(_SHARED_UNITS // (problem.samples * meter.layout.units)))
    if paths is not None:
        length = min(length, max(_PATH_NUMBERS // (problem.samples * problem.size), 1))
        measured = _following(case, paths, _spans(case.cycles, marks, length), meter, full)
    elif threads > 1 and cycle_work * case.cycles > 8 * _STRETCH_WORK:
        measured = _in_threads(case, _spans(case.cycles, marks, length), meter, full, threads)
    else:
        measured = _in_turn(case, _spans(case.cycles, marks, length), meter, full)

    checkpoints = []
    with progress("Training and measuring", case.cycles) as advance:
        for part, rows, weights in measured:
            if part.first in marks:
                checkpoints.append((part.first, part.start))
            tally.add(part, rows)
            advance(len(rows))
            if tally.blow_up:
                break
            if tally.cycles == case.cycles:
                checkpoints.append((case.cycles, weights))
    return Sweep(case, subject, paths, effort, meter, tally, checkpoints, min(full, tally.cycles))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _spans(cycles: int, marks: set[int], length: int) -> Iterator[tuple[int, int]]:
    """(first, count) for stretches of at most `length` cycles, one starting at each mark."""
    for start, end in pairwise(sorted(marks | {cycles})):
        for first in range(start, end, length):
            yield first, min(length, end - first)


def _in_turn(case: Case, spans: Iterator[tuple[int, int]], meter: Meter, full: int) -> Iterator[Measured]:
    weights = case.start
    for first, count in spans:
        part = Stretch(first, weights, *stretch(case, first, count))
        rows, weights = meter.measure(part, full - first)
        yield part, rows, weights


def _following(
    case: Case, paths: Paths, spans: Iterator[tuple[int, int]], meter: Meter, full: int
) -> Iterator[Measured]:
    weights, cycles = case.start, iter(paths(case))
    for first, count in spans:
        steps = np.array(list(islice(cycles, count)))
        part = Stretch(first, weights, *stretch(case, first, count), steps, paths.eps)
        rows, weights = meter.measure(part, full - first)
        yield part, rows, weights


def _in_threads(
    case: Case, spans: Iterator[tuple[int, int]], meter: Meter, full: int, threads: int
) -> Iterator[Measured]:
    """Bounds do not feed back into training, which is the smaller part. So this thread trains ahead, and
    the others each retrace a stretch from its start, measuring as they go."""
    own, spare = threading.local(), [meter]

    def take_meter() -> None:
        own.meter = spare.pop() if spare else Meter(case.problem, meter.bits, smooth=meter.smooth)

    def measure(part: Stretch) -> Measured:
        rows, weights = own.meter.measure(part, full - part.first)
        return part, rows, weights

    trainer, weights = Compiled(case.problem), case.start
    pending: deque[Future[Measured]] = deque()
    with ThreadPoolExecutor(threads, initializer=take_meter) as pool:
        for first, count in spans:
            part = Stretch(first, weights, *stretch(case, first, count))
            pending.append(pool.submit(measure, part))
            if first + count < case.cycles:
                weights = trainer.train(weights, part.rates, part.orders)
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
