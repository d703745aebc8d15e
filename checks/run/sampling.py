"""Which cycles of a run are read, for an inequality that no meter measures."""

from dataclasses import dataclass

import numpy as np

from backproof.checks.run.effort import step_work
from backproof.checks.run.readings import Reader
from backproof.checks.run.tally import BLOW_UP
from backproof.impl.case import Case

# The operations that Arb does in a second or two. A larger cycle goes to Arb only if floats leave a doubt.
_ARB_WORK = 1.5e6
_STORED_NUMBERS = 1e7


@dataclass(frozen=True)
class Sampling:
    """How many cycles of a run a user's lemma is read on.

    Up to `screened` are read in floats, for about `seconds`, as estimated from a count of operations. Of
    those, `precise` are read in Arb, and `ladders` at shrinking rates. With `any_rate` the lemma claims to
    hold at every rate, and is tried at others too. The run ends where ‖w‖ passes `ball` times 1 + ‖w_0‖.
    """

    screened: int = 2000
    seconds: float = 3.0
    precise: int = 8
    ladders: int = 3
    any_rate: bool = False
    ball: float = BLOW_UP
    only_last: bool = False


# For each of many generated cases.
FEW_CYCLES = Sampling(screened=6, precise=1, ladders=1, any_rate=True, ball=10)


class Run:
    """The starts of the cycles that are to be read, in an order that covers the run early."""

    def __init__(self, case: Case, sampling: Sampling) -> None:
        self.case, self.sampling, self.reader = case, sampling, Reader(case)
        self.random = np.random.default_rng([case.batching.seed, 3])
        most = int(min(sampling.screened, max(_STORED_NUMBERS // case.objective.size, 4), case.cycles))
        drawn = self.random.choice(case.cycles, most, replace=False).tolist()
        wanted = [*dict.fromkeys([case.cycles - 1, 0, min(1, case.cycles - 1), *drawn])][:most]
        wanted = wanted[:1] if sampling.only_last else wanted
        ball = min(sampling.ball * (1 + float(np.linalg.norm(case.start))), BLOW_UP)
        with np.errstate(all="ignore"):
            found = {start.m: start for start in self.reader.starts(wanted, ball)}
        self.starts = {m: found[m] for m in wanted if m in found}
        self.affordable = affordable_cycles(case)


def affordable_cycles(case: Case) -> int:
    """How many cycles Arb can recompute within its routine budget."""
    return int(_ARB_WORK // (step_work(case.objective) * case.objective.samples))
