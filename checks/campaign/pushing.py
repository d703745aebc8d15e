"""Moves a case on which a lemma holds toward one on which it fails, with SciPy's L-BFGS-B."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from backproof.checks.campaign.examine import Examined
from backproof.checks.campaign.reduction import ending_at
from backproof.checks.findings import Finding
from backproof.checks.run.conjectures import Conjectures
from backproof.checks.run.readings import Reader, Reading
from backproof.checks.run.sampling import FEW_CYCLES
from backproof.impl.case import Case
from backproof.impl.rules import sgd
from backproof.theory.formulas.arithmetic import Array

# A push varies this many directions, and reads the lemma about this many times.
_DIRECTIONS, _READINGS = 16, 200
# The fraction of the rate at which floats show the terms of lower order than a remainder.
_SMALL_RATE = 1e-4
_UNUSABLE = 1e3


class _Violated(Exception):
    pass


def promising(claim: str, tried: Sequence[tuple[Case, Examined]]) -> list[tuple[Case, Finding]]:
    """The cases worth moving toward a violation.

    They are the tightest, and of those with several steps the tightest and the smallest. A tie cannot be made
    tighter, and nor can a gap that is of the same order as its O(…) term.
    """
    found = [(case, f) for case, examined in tried for f in examined.findings if f.claim == claim and f.holds]
    found = [(case, f) for case, f in found if -_UNUSABLE < f.evidence["tightness"] < 0]
    found.sort(key=lambda each: -each[1].evidence["tightness"])
    several = [each for each in found if each[0].steps > 1]
    small = sorted(several, key=lambda each: each[0].objective.size * each[0].steps)
    return [*dict([*found[:1], *several[:1], *small[:1]]).items()]


def pushed(alone: Conjectures, case: Case, finding: Finding, seed: int) -> Case:
    """The case near this one whose last cycle is nearest to a violation. A late cycle is moved earlier."""
    from scipy.optimize import minimize

    case, (inequality,), cycle = (
        replace(case, rule=alone.rule),
        alone.inequalities,
        finding.evidence["worst_cycle"],
    )
    (start,) = Reader(case).starts([cycle], np.inf)
    last = 1 if start.state else 0
    case = replace(ending_at(case, cycle, cycle - last), start=start.weights)
    size = case.objective.size + case.objective.features.size + case.objective.targets.size
    directions = np.random.default_rng(seed).normal(size=(size, min(size, _DIRECTIONS)))
    directions *= 2 / np.abs(directions).sum(axis=1, keepdims=True)
    has_remainder, tried = finding.evidence["constant"] is not None, [(_UNUSABLE, case)]

    def looseness(x: Array) -> float:
        other = _moved(case, directions @ x[1:], 1 if has_remainder else 10 ** x[0])
        reader = Reader(other)
        for start in reader.starts([last], FEW_CYCLES.ball * (1 + float(np.linalg.norm(other.start)))):
            reading = reader.read(inequality, start, shrink=_SMALL_RATE if has_remainder else 1)
            if reading and reading.resolved:
                tried.append((_looseness(reading), other))
                if reading.broken:
                    raise _Violated
                return tried[-1][0]
        return _UNUSABLE

    count = directions.shape[1] + 1
    with suppress(_Violated), np.errstate(all="ignore"):
        options = {"maxfun": _READINGS, "maxls": 8, "eps": 1e-6}
        minimize(looseness, np.zeros(count), method="L-BFGS-B", bounds=[(-1, 1)] * count, options=options)
    # The case is sent between processes, and the user's rule may not be picklable.
    return replace(min(tried, key=lambda each: each[0])[1], rule=sgd)


def _moved(case: Case, shift: Array, factor: float) -> Case:
    """The start, the inputs and any targets that are not classes are shifted, and the rates multiplied."""
    objective = case.objective
    weights, features, targets = np.split(shift, np.cumsum([objective.size, objective.features.size]))
    inputs = objective.inputs.copy()
    inputs[:, : objective.widths[0]] = np.clip(
        objective.features + features.reshape(objective.samples, -1), -2, 2
    )
    targets = objective.targets + targets.reshape(objective.targets.shape) * bool(objective.loss.formula)
    objective = replace(objective, inputs=inputs, targets=targets)
    return replace(case, objective=objective, start=case.start + weights, given_rates=case.rates * factor)


def _looseness(reading: Reading) -> float:
    """The logarithm of the slack. Where the sides differ in sign, a number above any such logarithm."""
    if reading.broken:
        return -_UNUSABLE
    if reading.remainder:
        return -math.asinh(reading.gap / reading.remainder * _SMALL_RATE)
    tightness = max(reading.tightness, -500)
    return -math.log1p(tightness) if tightness > -1 else 40 - tightness
