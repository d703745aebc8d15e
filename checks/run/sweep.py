"""Takes a run through a meter, a stretch at a time, on several cores where that pays."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_limits

from backproof.checks.progress import progress
from backproof.checks.run.effort import MPMATH_WORK, Effort, step_work
from backproof.checks.run.tally import Tally, Witness
from backproof.impl.case import Case
from backproof.impl.cycle import Cycle, one_cycle
from backproof.impl.layered.meter import LayeredMeter
from backproof.impl.measuring import CompiledMeter, Measured
from backproof.impl.processes import cores
from backproof.impl.training import own_trainer
from backproof.impl.trajectory import Stretch, Trajectory
from backproof.theory.formulas.arithmetic import FLOAT64, Array, mpmath_numbers

# Work is counted in weights updated, with a step's fixed cost as this many.
_STEP_OVERHEAD = 150
_STRETCH_WORK = 1.2e7
_MOST_CYCLES = 4096
_PATH_NUMBERS = 1 << 19
_MOST_THREADS, _TOGETHER = 4, 4
# In multiplications. On smaller products our threads would queue for BLAS's lock on its memory. Larger ones
# BLAS shares out better than we do, as it need not train twice.
_SMALL_PRODUCT, _LARGE_PRODUCT = 5e3, 1e7
# Threads together hold at most this many values of the hidden layer, at 56 bytes each.
_SHARED_UNITS = 1.5e7

Meter = CompiledMeter | LayeredMeter
Stream = Generator[tuple[Stretch, Measured], None, None]


@dataclass(frozen=True)
class Sweep:
    """A measured run: backproof's own, or that of `trajectory`.

    `checkpoints` are (cycle, weights) from its start to its end, or to its blow-up. `reruns` has the cycles
    that a check has already taken in high precision, each as a case and the weights after each step.
    """

    case: Case
    subject: str
    trajectory: Trajectory | None
    effort: Effort
    meter: Meter
    tally: Tally
    checkpoints: list[tuple[int, Array]]
    reruns: dict[int, tuple[Case, Array]] = field(default_factory=dict)
    _cycles: dict[int, Cycle] = field(default_factory=dict)

    @contextmanager
    def cycle(self, witness: Witness) -> Iterator[Cycle]:
        """The witness's cycle: in mpmath, or in float64 if it is too large for that."""
        case, (stretch, index, _) = self.case, witness
        small = step_work(case.objective) * case.objective.samples < MPMATH_WORK / 4
        with mpmath_numbers(self.effort.digits) if small else nullcontext(FLOAT64) as numbers:
            if witness.cycle not in self._cycles:
                steps = one_cycle(case, stretch, index)
                self._cycles[witness.cycle] = Cycle(
                    case, witness.cycle, stretch.orders[index], steps, numbers
                )
            yield self._cycles[witness.cycle]

    def probes(self, count: int, *, final: bool) -> list[tuple[int, Array]]:
        """Some checkpoints, spread along the run. Without `final`, each is followed by a cycle."""
        options = self.checkpoints if final else self.checkpoints[:-1] or self.checkpoints
        chosen = (round(i * (len(options) - 1) / max(count - 1, 1)) for i in range(count))
        return [options[i] for i in dict.fromkeys(chosen)]


def meter_for(case: Case, effort: Effort, *, smooth: bool = True) -> Meter:
    if not case.is_papers:
        return LayeredMeter(case, effort.table_bits, smooth=smooth)
    objective = case.objective
    full = int(
        effort.full_psi_work // (objective.samples**2 * (objective.size + 4 * objective.hidden[0] + 20))
    )
    return CompiledMeter(case, effort.table_bits, smooth=smooth, full_cycles=full)


def sweep(case: Case, subject: str, trajectory: Trajectory | None, effort: Effort, *, smooth: bool) -> Sweep:
    another = partial(meter_for, case, effort, smooth=smooth)
    length, threads = _pace(case, meter := another(), following=trajectory is not None)
    marks = {round(case.cycles * i / effort.checkpoints) for i in range(effort.checkpoints)}
    spans = _spans(case.cycles, marks, length)
    stream = (
        _in_threads(case, spans, meter, another, threads)
        if threads > 1
        else _in_turn(case, trajectory, spans, meter)
    )
    tally, checkpoints = Tally(case.cycles, meter.columns), []
    with closing(stream), progress("Training and measuring", case.cycles) as advance:
        for part, (rows, weights, _) in stream:
            if part.first in marks:
                checkpoints.append((part.first, part.start))
            tally.add(part, rows)
            advance(len(rows))
            if tally.blow_up:
                break
            if tally.cycles == case.cycles:
                checkpoints.append((case.cycles, weights))
    return Sweep(case, subject, trajectory, effort, meter, tally, checkpoints)


def _pace(case: Case, meter: Meter, *, following: bool) -> tuple[int, int]:
    """The most cycles in a stretch, and the threads that measure. `following` means another trainer's."""
    objective = case.objective
    cycle_work = objective.samples * (objective.size + _STEP_OVERHEAD)
    length = min(int(_STRETCH_WORK // cycle_work), _MOST_CYCLES)
    threads = min(cores(), _MOST_THREADS) if cycle_work * case.cycles > 8 * _STRETCH_WORK else 1
    if isinstance(meter, LayeredMeter):
        # It keeps each cycle's start, and a few numbers for each step.
        length = min(length, _PATH_NUMBERS // (objective.size + 8 * case.steps))
        batch = min(meter.trainer.layout.capacity, case.batching.size or objective.samples)
        products = [batch * block.size for block in objective.blocks(case.start)]
        if np.mean(products) < _SMALL_PRODUCT or max(products) > _LARGE_PRODUCT:
            threads = 1
    else:
        # Each stretch costs it one more pass over the data.
        length = max(length, 4)
        threads = min(threads, int(_SHARED_UNITS // (objective.samples * meter.layout.units)))
    if following:
        length, threads = min(length, _PATH_NUMBERS // (case.steps * objective.size)), 1
    return max(length, 1), threads


def _spans(cycles: int, marks: set[int], length: int) -> Iterator[tuple[int, int]]:
    """(first, count) for stretches of at most `length` cycles, one starting at each mark."""
    for start, end in pairwise(sorted(marks | {cycles})):
        for first in range(start, end, length):
            yield first, min(length, end - first)


def _in_turn(
    case: Case, trajectory: Trajectory | None, spans: Iterator[tuple[int, int]], meter: Meter
) -> Stream:
    last = Measured(np.empty(0), case.start, {})
    for first, count in spans:
        if trajectory:
            part = trajectory.stretch(case, first, count)
        else:
            part = Stretch(
                first, last.weights, case.rates_from(first, count), case.orders_from(first, count), last.state
            )
        yield part, (last := meter.measure(part))


def _in_threads(
    case: Case, spans: Iterator[tuple[int, int]], meter: Meter, another: Callable[[], Meter], threads: int
) -> Stream:
    """Bounds do not feed back into training, which is the smaller part. So this thread trains ahead, and
    the others each retrace a stretch from its start, measuring as they go."""
    own, spare, stopped = threading.local(), [meter], threading.Event()

    def take_meter() -> None:
        try:
            own.meter = spare.pop()
        except IndexError:
            own.meter = another()

    def measure(parts: list[Stretch]) -> list[tuple[Stretch, Measured]]:
        return [(part, own.meter.measure(part)) for part in parts if not stopped.is_set()]

    trainer, weights, parts = own_trainer(case), case.start, list[Stretch]()
    pending: deque[Future[list[tuple[Stretch, Measured]]]] = deque()
    # The layered meter saves a pass over the data where it goes on from its last stretch.
    together = 1 if case.is_papers else min(case.cycles // (4 * threads), _TOGETHER)
    # BLAS's own threads would only compete with these.
    alone = nullcontext() if case.is_papers else threadpool_limits(1, "blas")
    with alone, ThreadPoolExecutor(threads, initializer=take_meter) as pool, ExitStack() as leaving:
        # After Ctrl-C or a blow-up, the pool waits only for the stretches that have begun.
        leaving.callback(stopped.set)
        for first, count in spans:
            plan, last = (
                (case.rates_from(first, count), case.orders_from(first, count)),
                first + count == case.cycles,
            )
            parts.append(Stretch(first, weights, *plan, trainer.state))
            if last or len(parts) >= together:
                pending.append(pool.submit(measure, parts))
                parts = []
            if not last:
                weights = trainer.train(weights, *plan)
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
