"""How much work the checks of a run may take. Budgets count operations, so results do not depend on load."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from backproof.impl.network import Problem
from backproof.theory.formulas.arithmetic import Arithmetic, arb_numbers, mpmath_numbers


@dataclass(frozen=True)
class Effort:
    digits: int = 50
    # Cycles to rerun in mpmath; None for as many as `rerun_work` allows.
    rerun_cycles: int | None = None
    rerun_work: float = 1.5e5
    # What the rerun computes in. The step that decides the verdict is in mpmath regardless.
    rerun_numbers: Callable[[int], AbstractContextManager[Arithmetic]] = mpmath_numbers
    gradient_work: float = 6e3
    ladder_work: float = 4e4
    # For measuring ψ after every step, which takes J passes over the data in each cycle.
    full_psi_work: float = 4e7
    # How many sets of weights are kept along the run, and at how many of those the costly checks are made.
    checkpoints: int = 32
    probes: int = 3
    table_bits: int = 8
    # Whether the constants of the proof come from Arb to six digits, or from the tables.
    tight_constants: bool = True
    illustrate: bool = True


THOROUGH = Effort()
# For each of many generated cases: every check, at one place and without plots.
BRISK = Effort(
    rerun_work=0,
    gradient_work=0,
    rerun_numbers=arb_numbers,
    checkpoints=1,
    probes=1,
    table_bits=5,
    tight_constants=False,
    illustrate=False,
)


def step_work(problem: Problem) -> int:
    """Roughly the high-precision operations in one step of training."""
    return 2 * problem.size + problem.hidden * 3 * len(problem.g.program(1).instructions) + 60
