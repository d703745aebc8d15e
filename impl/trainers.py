"""Trainers: generators that yield the weights after every update, and how their output is collected."""

import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from backproof.impl.backprop import Backprop
from backproof.impl.case import Case
from backproof.impl.methods import Method
from backproof.impl.network import Problem
from backproof.impl.precision import EPSILONS, is_widened, to_numpy
from backproof.impl.steps import DROPPED_LAST
from backproof.theory.formulas.arithmetic import Array

Trainer = Callable[[Case], Iterable[tuple[Any, Any]]]
# The CPU seconds that a trainer may spend on one cycle, compiling included.
PATIENCE = 20.0


class TrainerError(Exception):
    """A trainer broke the protocol. `kind` is `exception`, `shape`, `too-few` or `endless`."""

    def __init__(self, kind: str, step: int, message: str) -> None:
        super().__init__(kind, step, message)
        self.kind, self.step, self.message = kind, step, message

    def __str__(self) -> str:
        return f"At step {self.step:,}, the trainer {self.message}"


def reference(case: Case) -> Iterator[tuple[Array, Array]]:
    """The right trainer."""
    backprop, weights = Backprop(case.problem), case.start
    for rate, order in zip(case.rates, case.orders, strict=True):
        with np.errstate(all="ignore"):
            if case.method == Method.BATCH:
                path = [weights - rate * backprop.gradient(weights)]
            else:
                path = list(backprop.online(weights, rate, order))
        weights = path[-1]
        yield from map(case.problem.split, path)


def updates_per_cycle(case: Case) -> int:
    return 1 if case.method == Method.BATCH else case.problem.samples


class Paths:
    """Runs a trainer, and yields for each cycle the flat float64 weights after each of its updates.

    `eps` is the machine epsilon of the coarsest type that the latest run has yielded.
    """

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.eps = EPSILONS["float64"]

    def __call__(self, case: Case) -> Iterator[Array]:
        problem, length = case.problem, updates_per_cycle(case)
        updates, due = self._updates(case), case.cycles * length
        eps, widened = EPSILONS["float64"], True
        for cycle in range(case.cycles):
            path = np.empty((length, problem.size))
            with _time_limit():
                for step, u, V in zip(count(cycle * length + 1), *problem.split(path)):
                    update = next(updates, None)
                    if update is None:
                        raise TrainerError("too-few", step, _shortfall(step - 1, case.cycles, length))
                    u[:], V[:], coarsest = update
                    eps = max(eps, coarsest)
                surplus = cycle == case.cycles - 1 and next(updates, None)
            widened = widened and is_widened(path)
            self.eps = max(eps, EPSILONS["float32"]) if widened else eps
            if surplus:
                message = f"was still yielding, although only {due:,} updates were due. It may be endless."
                raise TrainerError("endless", due + 1, message)
            yield path

    def _updates(self, case: Case) -> Iterator[tuple[Array, Array, float]]:
        step = 1
        try:
            for update in self.trainer(_private(case)):
                yield _unpack(update, case.problem, step)
                step += 1
        except _OutOfTime:
            message = f"had computed for {PATIENCE:g} seconds without ending a cycle. It may be endless."
            raise TrainerError("endless", step, message) from None
        except TrainerError:
            raise
        except (Exception, SystemExit) as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
            place = f" ({frames[0].filename}, line {frames[0].lineno})" if frames else ""
            raise TrainerError("exception", step, f"raised {type(error).__name__}: {error}{place}") from error


class _OutOfTime(BaseException):
    """Not an `Exception`, so that a trainer's own handlers let it through."""


@contextmanager
def _time_limit() -> Iterator[None]:
    """Interrupt a loop that never yields. It counts CPU time, and needs the main thread on POSIX."""
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise _OutOfTime

    handler = signal.signal(signal.SIGVTALRM, interrupt)
    timer = signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
        signal.signal(signal.SIGVTALRM, handler)


def _shortfall(given: int, cycles: int, length: int) -> str:
    causes = {
        cycles: " That is one a cycle, as in batch descent, or with the yield outside the inner loop.",
        cycles * (length - 1): f" That is one too few in each cycle, as when {DROPPED_LAST}.",
        0: "",
    }
    return f"had stopped, after {given:,} of the {cycles * length:,} updates.{causes.get(given, '')}"


def _private(case: Case) -> Case:
    """A copy that a trainer may overwrite."""
    return replace(
        case,
        problem=replace(case.problem, inputs=case.inputs.copy(), targets=case.targets.copy()),
        start=case.start.copy(),
        given_rates=copy(case.given_rates),
        given_orders=copy(case.given_orders),
    )


def _unpack(update: Any, problem: Problem, step: int) -> tuple[Array, Array, float]:
    try:
        (u, u_eps), (V, V_eps) = map(to_numpy, update)
    except (TypeError, ValueError) as error:
        message = f"yielded a {type(update).__name__} that is not a pair (u, V) of real arrays: {error}."
        raise TrainerError("shape", step, message) from error
    shapes = (problem.hidden + problem.output_bias,), (problem.hidden, problem.width)
    if (u.shape, V.shape) != shapes:
        message = (
            f"yielded u and V of the wrong shape: {u.shape} and {V.shape}, for {shapes[0]} and {shapes[1]}."
        )
        raise TrainerError("shape", step, message)
    return u, V, max(u_eps, V_eps)
