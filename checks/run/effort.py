"""How much work the checks of a run may take. Budgets count operations, so results do not depend on load."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

from backproof.theory.formulas.arithmetic import Arithmetic, arb_numbers, mpmath_numbers
from backproof.theory.objective import Objective

# The operations that mpmath does in a second or two.
MPMATH_WORK = 4e5
# The routine checks in high precision cut a network down to this many weights.
PRECISE_WEIGHTS = 8000
# The most digits that fit in two machine words, up to which Arb allocates no memory and is a third quicker.
SCREEN_DIGITS = 37


@dataclass(frozen=True)
class Effort:
    digits: int = 50
    # Cycles to rerun in high precision; None for as many as `rerun_work` allows.
    rerun_cycles: int | None = None
    rerun_work: float = 1.5e5
    # Whether each check in high precision is first tried in Arb at `SCREEN_DIGITS`. That can pass a case, and
    # never refutes one.
    screened: bool = False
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

    def precise(self, work: float) -> AbstractContextManager[Arithmetic]:
        """mpmath, or for much work Arb, whose products of matrices are a hundred times as fast."""
        return (mpmath_numbers if work <= MPMATH_WORK else arb_numbers)(self.digits)


THOROUGH = Effort()
# For each of many generated cases: every check, at one place and without plots.
BRISK = Effort(
    rerun_work=0,
    gradient_work=0,
    screened=True,
    checkpoints=1,
    probes=1,
    table_bits=5,
    tight_constants=False,
    illustrate=False,
)


def step_work(objective: Objective) -> int:
    """Roughly the high-precision operations that training takes for one sample."""
    return 2 * objective.size + sum(objective.hidden) * 3 * len(objective.g.program(1).instructions) + 60


def affordable_samples(objective: Objective, work: float) -> int:
    """How many samples high precision can take. Past the budget it takes 16, or 4 on a large network."""
    fewest = 16 if 16 * step_work(objective) < MPMATH_WORK / 4 else 4
    return min(objective.samples, max(int(work // step_work(objective)), fewest))


def part_taken(part: Objective, whole: Objective) -> str:
    """Says in brackets how much of a run a check took, unless that is all of it."""
    taken = [f"{part.samples:,} of the {whole.samples:,} samples"] * (part.samples < whole.samples)
    taken += [f"a {part.architecture} part of the network"] * (part.size < whole.size)
    return f" (on {' and '.join(taken)})" if taken else ""
