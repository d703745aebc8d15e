"""`Trace`: the weights of a run after every step, with what its author states about it."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from mmap import ACCESS_READ, mmap
from typing import cast

import numpy as np

from backproof.impl.case import Case
from backproof.impl.files import PathLike, write_atomically
from backproof.impl.methods import Method
from backproof.impl.network import Problem
from backproof.impl.spool import Spool
from backproof.impl.trainers import updates_per_cycle
from backproof.theory.errors import InputError
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula

FORMAT = 1
# Steps times weights. In float64 that is 1 GiB.
LARGEST_TRACE = 2**27


@dataclass(frozen=True, eq=False)
class Trace:
    """Step k should be w − rates[k]·(loss_scale·∇e + weight_decay·w), where `problem` has no penalty.

    `weights` has a row for the start and one for each step, and `eps` is the precision that they were
    computed in. What is None is left to be inferred; `samples` is the sample of each step. `directions`
    are the vectors that an optimizer says it stepped along, which the weights' rounding has not blurred.
    """

    problem: Problem
    weights: Array
    rates: Array
    eps: float
    method: Method = Method.SHUFFLED
    samples: Array | None = None
    loss_scale: float | None = None
    weight_decay: float | None = None
    decay_biases: bool | None = None
    schedule: Formula | None = None
    directions: Array | None = None

    @property
    def steps(self) -> int:
        return len(self.rates)

    @property
    def cycle(self) -> int:
        """The number of steps in a cycle."""
        return 1 if self.method == Method.BATCH else self.problem.samples


def step_decay(case: Case) -> float:
    """The weight decay of one step, which takes the penalty once for each of its samples."""
    return case.problem.penalty * (case.problem.samples // updates_per_cycle(case))


def check_trace_size(case: Case) -> None:
    per_cycle = updates_per_cycle(case) * case.problem.size
    if (case.cycles * per_cycle + case.problem.size) > LARGEST_TRACE:
        raise InputError(
            f"The trace would hold {case.cycles * per_cycle:,} numbers, and the limit is {LARGEST_TRACE:,}. "
            f"Save at most {(LARGEST_TRACE - case.problem.size) // per_cycle:,} cycles of this network."
        )


def write_trace(path: PathLike, case: Case, paths: Iterable[Array]) -> None:
    """Save a run, given each cycle's weights after every update. It may have stopped early."""
    problem, spool = case.problem, Spool(case.problem.size)
    try:
        spool.append(case.start)
        for weights in paths:
            spool.append(weights)
        u, V = problem.split(spool.finish())
        cycles = (len(u) - 1) // updates_per_cycle(case)
        arrays = {
            "format": FORMAT,
            "inputs": problem.inputs[:, : problem.width - problem.hidden_bias],
            "targets": problem.targets,
            "g": str(problem.g),
            "f": str(problem.f),
            "u": u,
            "V": V,
            "rates": case.rates_from(0, cycles),
            "method": str(case.method),
            "orders": None if case.method == Method.BATCH else case.orders_from(0, cycles),
            "loss_scale": 1.0,
            "weight_decay": step_decay(case),
            "decay_biases": problem.penalize_biases,
            "schedule": case.schedule and str(case.schedule),
        }
        with tempfile.TemporaryFile() as file:
            np.savez(
                file, allow_pickle=False, **{k: np.asarray(v) for k, v in arrays.items() if v is not None}
            )
            file.flush()
            with mmap(file.fileno(), 0, access=ACCESS_READ) as archive:
                write_atomically(path, cast(bytes, archive))
    except OSError as error:
        raise InputError(
            f"Cannot buffer the trace: {error.strerror}. Set TMPDIR to a folder with room."
        ) from error
