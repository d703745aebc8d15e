"""Where a user's trainer runs, and what is found when it dies or never yields."""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, Self, TypeVar

from backproof.checks.campaign.pickling import pickled, state_of
from backproof.checks.findings import Finding, Verdict
from backproof.checks.progress import announce
from backproof.impl.case import Case
from backproof.impl.processes import Task, Unsendable, Workers, can_fork, cores
from backproof.impl.pulse import Pulse, current_pulse, guarded
from backproof.impl.trainers import Trainer
from backproof.theory.errors import Accident

T = TypeVar("T")
# Past this, starting the processes costs a usual campaign more than they save.
_MOST_JOBS = 8


@dataclass(frozen=True)
class Watched:
    """A user's trainer that marks the pulse at each step, so that a hang is noticed.

    `load` makes the trainer again in a new process.
    """

    trainer: Trainer
    load: Callable[[], Trainer] | None = None

    def __call__(self, case: Case) -> Iterator[Any]:
        pulse, updates = current_pulse() or Pulse(), None
        pulse.give(case)
        for step in count(1):
            pulse.mark(step)
            try:
                updates = updates or iter(self.trainer(case))
                update = next(updates)
            except StopIteration:
                return
            except BaseException as error:
                # The traceback is to start in the trainer.
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
            finally:
                pulse.mark(0)
            yield update

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.trainer, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return (_loaded, (self.load,)) if self.load else (Watched, (self.trainer,))


def _loaded(load: Callable[[], Trainer]) -> Watched:
    return Watched(load(), load)


class Isolation:
    """Runs `tasks` functions of a trainer, or of None for backproof's own, on `jobs` processes.

    A user's trainer gets a process of its own even for one job, unless its caller would miss something: a
    change that it makes to a variable, a breakpoint, or a debugger's or coverage's tracing. Then it runs in
    this process, guarded as far as that is possible.
    """

    def __init__(self, trainer: Trainer | None, jobs: int | None = 1, tasks: int = 1) -> None:
        processes = min(jobs or min(cores(), _MOST_JOBS), tasks)
        self._trainer, self._spread = trainer, jobs is not None and processes > 1
        if isinstance(trainer, Watched):
            apart = self._spread or not sys.gettrace()
        else:
            apart = self._spread or (processes > 1 and can_fork())
        apart = apart and os.name == "posix"
        self._workers = Workers(trainer, processes, partial(pickled_trainer, trainer)) if apart else None

    def map(self, tasks: Iterable[Task[T]]) -> Generator[T, None, None]:
        """The tasks' results, in order. A task whose trainer crashes or hangs raises `Accident`."""
        left, users = deque(tasks), isinstance(self._trainer, Watched)
        if self._workers:
            sent = [partial(_unnoticed, task) if users and not self._spread else task for task in left]
            try:
                with closing(self._workers.map(sent)) as results:
                    for result in results:
                        left.popleft()
                        yield result
            except Unsendable as error:
                self._workers.close()
                self._workers = None
                if self._spread:
                    announce(f"{error}. It runs in this process, as one job.")
        for task in left:
            with guarded() if users else nullcontext():
                result = task(self._trainer)
            yield result

    def run(self, task: Task[T]) -> T:
        (result,) = self.map([task])
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._workers:
            self._workers.close()


def isolated_findings(trainer: Trainer | None, subject: str, task: Task[list[Finding]]) -> list[Finding]:
    """The findings of `task(trainer)`, or the one on the crash or hang that ended it."""
    try:
        with Isolation(trainer) as isolation:
            return isolation.run(task)
    except Accident as accident:
        return [accident_finding(accident, subject)]


def pickled_trainer(trainer: Trainer | None) -> bytes:
    return pickled(trainer, trainer.trainer if isinstance(trainer, Watched) and not trainer.load else None)


def _unnoticed(task: Task[T], watched: Watched) -> T:
    """In a worker: the task's result.

    It raises `Unsendable` if the trainer must run in its caller's process.
    """
    breakpoints: list[None] = []
    sys.breakpointhook = lambda *_, **__: breakpoints.append(None)
    # A trainer that was named by text has no caller to share variables with.
    state = partial(state_of, None if watched.load else watched.trainer)
    before, result = state(), task(watched)
    if breakpoints or state() != before:
        raise Unsendable("The trainer has effects on its caller")
    return result


def accident_finding(accident: Accident, subject: str) -> Finding:
    """The finding on a trainer that crashed or hung.

    Only endless computing is refuted. A crash or a wait may be the machine's fault, and shows no wrong step.
    """
    summary = (
        f"At step {accident.step:,}, the trainer {accident.what}."
        if accident.step
        else f"Between two steps of the trainer, the job {accident.what}."
    )
    verdict = Verdict.REFUTED if accident.kind == "endless" else Verdict.UNDECIDED
    evidence = {"step": accident.step, "error": accident.kind, "diagnosis": summary}
    return Finding("trainer.step", subject, verdict, summary, evidence, required=True)
