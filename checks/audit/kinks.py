"""For an activation with a kink: a network on which Lemma 4.4 fails, and a smooth formula to use instead."""

import math
import shlex
from typing import Any

import flint
import numpy as np

from backproof.checks.audit.figures import rounded_up
from backproof.checks.exhibits import Listing, Plot, Series
from backproof.checks.findings import Finding, Verdict
from backproof.impl.backprop import Backprop
from backproof.theory.analysis.defects import Defect, DefectKind
from backproof.theory.analysis.exact import approximately
from backproof.theory.analysis.ranges import value_of
from backproof.theory.analysis.spans import float_above
from backproof.theory.assumptions.activation import decide_a1
from backproof.theory.assumptions.smoothing import smoothed
from backproof.theory.formulas.arithmetic import mpmath_numbers
from backproof.theory.formulas.formula import Formula
from backproof.theory.objective import IDENTITY, Objective

_RUNGS = 7
_WIDEST_RANGE = 1e60


def kink_findings(formula: Formula, on: tuple[float, float]) -> list[Finding]:
    """Findings that show Lemma 4.4 failing at the first kink, and offer a smooth formula, where possible."""
    found = decide_a1(formula)
    repairable = all(defect.kind in (DefectKind.KINK, DefectKind.STEEP) for defect in found.defects)
    repair = smoothed(formula, found, on) if repairable else None
    kinks = [defect for defect in found.defects if defect.kind is DefectKind.KINK]
    findings = [_broken_lemma(formula, kinks[0], repair.formula if repair else None)] if kinks else []
    if repair:
        text, distance = str(repair.formula), float_above(repair.distance)
        scope = "all of ℝ" if repair.everywhere else f"[{on[0]:.15g}, {on[1]:.15g}]"
        summary = f"{text} meets (A1), and is within {rounded_up(distance)} of the original on {scope}."
        evidence = {"formula": text, "distance": distance, "on": None if repair.everywhere else list(on)}
        command = Listing("Audit the replacement", shlex.join(["backproof", "audit", text]))
        findings.append(Finding("smoothing", formula.name, Verdict.PROVED, summary, evidence, [command]))
    return findings


def _broken_lemma(formula: Formula, kink: Defect, repair: Formula | None) -> Finding:
    """Shows that ρ, the term that Lemma 4.4 bounds by Cη², is only of order η on a step across the kink.

    The network is one unit that sees the same sample twice. Its first step, of length η·|slope|, is centred
    on the kink.
    """
    left, right = kink.sides
    assert left and right
    slopes = [float(approximately(side)) for side in (left, right)]
    jump, scale = abs(float(approximately(right - left))), max(1.0, *map(abs, slopes), abs(kink.at))
    claim = "lemma-4.4.kink"
    if not jump * _WIDEST_RANGE > scale < _WIDEST_RANGE:
        return Finding(claim, formula.name, Verdict.SKIPPED, "The kink is too slight to show on a network.")
    side = 1 if abs(slopes[1]) >= abs(slopes[0]) else -1
    first = math.floor(math.log10(min(jump, 1) / scale**3)) - 1
    rates = [10.0 ** (first - rung) for rung in range(_RUNGS)]
    digits = 40 - 3 * (first - _RUNGS)
    sizes = _residuals(formula, formula, kink, side * slopes[side > 0], side, rates, digits)
    order = math.log10(sizes[-2] / sizes[-1]) + 2 if min(sizes[-2:]) > 0 else math.nan
    series = [Series("this formula", rates, sizes, "linked")]
    if repair:
        after = _residuals(repair, formula, kink, side * slopes[side > 0], side, rates, digits)
        series.append(Series("smoothed", rates, after, "linked"))
    caption = (
        "ρ is how far a step departs from the gradient step at the cycle's start. Lemma 4.4 needs ‖ρ‖/η² to "
        "stay bounded as η falls, towards the left. Across a kink it grows as 1/η."
    )
    plot = Plot("A cycle that crosses the kink", caption, "η", "‖ρ‖ / η²", series, log_x=True, log_y=True)
    evidence = {"at": kink.at, "rates": rates, "ratios": sizes, "order": order, "digits": digits}
    if not abs(order - 1) < 0.05:
        return Finding(
            claim,
            formula.name,
            Verdict.UNDECIDED,
            "No network was found on which the kink breaks the lemma.",
            evidence,
        )
    summary = (
        f"On a unit that crosses {formula.variable} = {kink.at:.6g}, the term ρ that should be O(η²) has "
        f"order {order:.2f}: ‖ρ‖/η² grows from {sizes[0]:.3g} to {sizes[-1]:.3g} as η falls to "
        f"{rates[-1]:.0e}."
    )
    return Finding(claim, formula.name, Verdict.REFUTED, summary, evidence, [plot], expected=Verdict.REFUTED)


def _residuals(
    g: Formula, original: Formula, kink: Defect, outward: float, side: int, rates: list[float], digits: int
) -> list[float]:
    """‖ρ₂‖/η² at each rate. `outward` is the slope away from the kink, on the side where the unit starts."""
    import mpmath

    sizes = []
    with mpmath_numbers(digits) as numbers, flint.ctx.workdps(digits):
        point = mpmath.mpf(tuple(map(int, value_of(kink.point).middle.man_exp())))
        target: Any = original.evaluate(numbers.array([point]), 0, numbers)[0][0] - math.copysign(1, outward)
        objective = Objective(np.ones((2, 1)), np.array([[target], [target]]), g, IDENTITY, (1,))
        network = Backprop(objective, numbers)
        for rate in map(mpmath.mpf, rates):
            start = numbers.array([1, point + side * rate * abs(outward) / 2])
            before, after = network.online(start, rate, [0, 1])
            residual = after - before + network.sample_gradients(start)[1] * rate
            sizes.append(float(mpmath.sqrt(residual @ residual) / rate**2))
    return sizes
