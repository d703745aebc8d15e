"""Which rungs of a `Ladder` are taken, and in which arithmetic, to pass a cycle or to confirm its miss."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from backproof.checks.run.effort import SCREEN_DIGITS, Effort
from backproof.checks.run.ladder import Extrapolation, Ladder, Rung, Trial
from backproof.checks.run.sweep import Meter, meter_for
from backproof.impl.case import Case
from backproof.impl.compiled import rows as at
from backproof.impl.defaults import curvature_bound
from backproof.impl.trajectory import Trajectory
from backproof.theory.formulas.arithmetic import Array, arb_numbers, mpmath_numbers
from backproof.theory.formulas.global_state import settings_released

# Fractions of the run's own rate: two rungs to judge by, two to confirm by, and some more for the plot.
_JUDGING, _CONFIRMING, _PLOTTED = (1e-9, 1e-10), (1e-30, 1e-31), (1.0, 1e-2, 1e-5)
_LEAST_RATE = 1e-30
_DIGITS = 50
# Roughly the meters' allowances for a step, in units of ε. They only place the rungs of a float trainer.
_ROUNDINGS, _LAYERED_ROUNDINGS = 1e3, 1e7
_ALLOWANCES = [at.DRIFT, at.PSI_NOISE, at.STEP_NOISE, at.column(at.LOCAL_DELTA, at.ALLOWANCE)]


@dataclass(frozen=True)
class Climb:
    """A `confirmed` quantity is off its limit. One that is not `resolved` could not be told from it."""

    rungs: list[Rung]
    extrapolations: list[Extrapolation]
    confirmed: list[bool]
    resolved: list[bool]


def screen_own(case: Case) -> tuple[Climb, Array] | None:
    """A quick pass, if the lowest rung alone is as near to every limit as the whole ladder would demand.

    Otherwise None. The cycle is also taken at its own rate, and that path is returned for `precision`.
    """
    rate = float(case.rates[0])
    if not (low := rate * _JUDGING[-1]) > _LEAST_RATE:
        return None
    with arb_numbers(SCREEN_DIGITS) as numbers:
        ladder = Ladder(case, numbers, rough=True)
        paths = ladder.own_paths([rate, low])
        # Too little room for rounding only sends the cycle on to the whole ladder.
        (rung,), found = ladder.rungs([low], paths[:, 1:], lost=1), []
        path = paths[:, 0].astype(float)
    for limit, scaled, noise in zip(ladder.limits, rung.scaled, rung.noise.tolist(), strict=True):
        size, reached, gap = np.abs([limit, scaled, scaled - limit]).reshape(3, -1).max(axis=1).tolist()
        found.append(Extrapolation(size, reached, gap, 4 * size * _JUDGING[0] + noise, math.nan))
    if not all(c.gap <= c.tolerance < (1e-6 * c.limit if c.limit > c.tolerance else 1e-6) for c in found):
        return None
    return Climb([rung], found, [False] * len(found), [True] * len(found)), path


def climb_own(case: Case, *, plotted: bool) -> Climb | None:
    """None at a breakpoint. Arb judges, as it is several times faster than mpmath, which confirms a miss."""
    rate = max(float(case.rates[0]), _LEAST_RATE)
    with arb_numbers(_digits(rate * _JUDGING[-1])) as numbers:
        ladder = Ladder(case, numbers)
        if ladder.at_breakpoint(rate * _JUDGING[0]):
            return None
        rungs = ladder.own_rungs([rate * part for part in _PLOTTED * plotted + _JUDGING])
        extrapolations = ladder.compare(*rungs[-2:])
    if any(found.broken for found in extrapolations):
        with mpmath_numbers(_digits(rate * _CONFIRMING[-1]) + ladder.spare_digits()) as numbers:
            ladder = Ladder(case, numbers)
            extrapolations = ladder.compare(*ladder.own_rungs([rate * part for part in _CONFIRMING]))
    resolved = [
        c.gap <= c.tolerance and (c.tolerance < c.limit / 10 or c.tolerance < 1e-6) for c in extrapolations
    ]
    # On a steep enough network, even the lowest rung is too large a step to be near the limit.
    near = all(rate * _CONFIRMING[0] * c.limit < 1e-15 for c in extrapolations)
    return Climb(rungs, extrapolations, [near and c.broken for c in extrapolations], resolved)


def _digits(rate: float) -> int:
    """Enough to leave 30 in a difference of order η², rounded up to whole machine words."""
    return 19 * math.ceil((31 - 2 * math.log10(min(rate, 1))) / 19) - 1


def climb_floats(
    case: Case, rerun: Callable[[Case], Trajectory], eps: float, effort: Effort, *, confirm: bool
) -> Climb | None:
    """For a trainer that computes in floats, whose rounding stops the ladder while η is still sizeable.

    A quantity is off only if two pairs of rungs say so in mpmath, and the right trainer passes on both.
    """
    with arb_numbers(_DIGITS) as numbers:
        ladder, meter = Ladder(case, numbers), meter_for(case, effort)
        # Truncation grows like η, and rounding like ε/η².
        speed = np.abs(ladder.limits[0]).max() * np.abs(case.objective.inputs).max()
        rounding = eps * (_ROUNDINGS if case.is_papers else _LAYERED_ROUNDINGS) / (1 - case.momentum)
        top = min(rounding ** (1 / 3) * 4, 0.2) * (1 - case.momentum)
        top /= curvature_bound(case.objective, case.start) + speed + 1e-3
        if not top > 0 or ladder.at_breakpoint(top):
            return None
        trials = [_trial(case, rerun, meter, top / 4**k) for k in range(3)]
        rungs = ladder.their_rungs(trials)
        extrapolations = ladder.compare(*rungs[:2])
        confirmed = _off(ladder, rungs)
    if any(confirmed):
        with (mpmath_numbers if confirm else arb_numbers)(_DIGITS) as numbers:
            ladder = Ladder(case, numbers)
            theirs = _off(ladder, ladder.their_rungs(trials))
            right = ladder.own_rungs([trial.rate for trial in trials])
            fair = [
                not (a.broken or b.broken)
                for a, b in zip(ladder.compare(*right[:2]), ladder.compare(*right[1:]), strict=True)
            ]
            confirmed = [off and ok for off, ok in zip(theirs, fair, strict=True)]
    return Climb(
        rungs, extrapolations, confirmed, [not c.broken and c.tolerance < c.limit / 4 for c in extrapolations]
    )


def _trial(case: Case, rerun: Callable[[Case], Trajectory], meter: Meter, rate: float) -> Trial:
    case = replace(case, given_rates=np.array([rate]))
    with settings_released():
        steps = rerun(case)
    return Trial(rate, steps.weights[1:], meter.measure(steps.stretch(case, 0, 1)).rows[0, _ALLOWANCES])


def _off(ladder: Ladder, rungs: list[Rung]) -> list[bool]:
    return [
        a.broken and b.broken
        for a, b in zip(ladder.compare(*rungs[:2]), ladder.compare(*rungs[1:]), strict=True)
    ]
