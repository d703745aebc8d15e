"""sympy's gradient against the hand-written ones, at the run's own weights."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from backproof.checks.exhibits import Listing
from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.run.effort import PRECISE_WEIGHTS, SCREEN_DIGITS, Effort, part_taken, step_work
from backproof.checks.run.sweep import Sweep
from backproof.impl.backprop import Backprop
from backproof.impl.rounding import gradient_allowances
from backproof.theory.formulas.arithmetic import FLOAT64, Arithmetic, Array, arb_numbers, mpmath_numbers
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.intervals import EPSILON
from backproof.theory.gradients import Derivatives, Slopes, derivation
from backproof.theory.objective import Batch, Objective

_MORE_DIGITS = 400
_ROWS_AT_A_TIME = 4096


def gradient_finding(run: Sweep) -> Finding:
    """In float64 on every sample, and in high precision on as many as the budget allows."""
    objective = run.case.objective
    samples = min(max(int(run.effort.gradient_work // step_work(objective)), 1), objective.samples)
    evidence: dict[str, Any] = {"equals_equations_4_and_5": derivation().equals_paper}
    derived = "\n".join(f"{name}: {slope}" for name, slope in derivation().text.items())
    exhibits = [
        Listing("sympy's slopes, for a unit g(z) with z = Z + w h and a = ∂e/∂g, and for each loss", derived)
    ]

    def finding(verdict: Verdict, summary: str) -> Finding:
        return Finding("gradient", run.subject, verdict, summary, evidence, exhibits)

    if not derivation().equals_paper:
        return finding(Verdict.REFUTED, "sympy's derivatives of E are not the paper's (4) and (5).")
    in_floats, in_mpmath, cycles = [], [], []
    for cycle, weights in run.probes(run.effort.probes, final=True):
        rows = (np.arange(samples) + (cycle + run.case.batching.seed) % objective.samples) % objective.samples
        with np.errstate(all="ignore"):
            part, its_weights = objective.on(rows).narrowed(weights, PRECISE_WEIGHTS)
            fine, wrong, evidence["digits"] = _in_high_precision(part, its_weights, run.effort)
            rough, off = (fine, False) if wrong else _in_floats(run, weights)
        if wrong or off:
            evidence |= {"cycle": cycle, "difference": rough}
            which = "compiled" if off else "hand-written"
            return finding(
                Verdict.REFUTED,
                f"At cycle {cycle:,} the {which} gradient is {rough:.3g} away from sympy's, "
                "which was computed in high precision.",
            )
        if np.isfinite([rough, fine]).all():
            in_floats.append(rough)
            in_mpmath.append(fine)
            cycles.append(cycle)
    if not cycles:
        return finding(
            Verdict.UNDECIDED, "The gradient or its rounding error is not finite at the run's weights."
        )
    evidence |= {
        "difference": max(in_floats),
        "difference_mpmath": max(in_mpmath),
        "at_cycles": cycles,
        "mpmath_samples": samples,
    }
    source = "equals (4) and (5)" if objective.is_papers else "is derived for each layer and for the loss"
    return finding(
        Verdict.OBSERVED,
        f"sympy's gradient {source}. At {counted(len(cycles), 'point')} of the run, the hand-written one "
        f"is within {max(in_floats):.1e} of it in float64, and within {max(in_mpmath):.1e} at "
        f"{evidence['digits']} digits{part_taken(part, objective)}.",
    )


def _derived(
    objective: Objective, weights: Array, numbers: Arithmetic, slopes: Slopes | None = None
) -> Array:
    everything = np.arange(objective.samples)
    parts = (everything[first : first + _ROWS_AT_A_TIME] for first in everything[::_ROWS_AT_A_TIME])
    weights = numbers.array(weights)
    gradients = [
        Derivatives(objective, weights, Batch(rows[None]), numbers, slopes, 1).gradients() for rows in parts
    ]
    return np.concatenate(gradients).sum(axis=0)  # type: ignore[no-any-return]


def _in_floats(run: Sweep, weights: Array) -> tuple[float, bool]:
    """The largest error of the gradient that training uses, and whether it is past rounding.

    The error is NaN if rounding has no finite bound, so that the point counts neither way.
    """
    objective, used = run.case.objective, run.meter.trainer.gradient(weights)
    gaps = np.abs(used - _derived(objective, weights, FLOAT64))
    if gaps.max() <= 4 * EPSILON * np.abs(used).max() < np.inf:
        return float(gaps.max()), False
    for allowance in gradient_allowances(objective, weights):
        if not np.isfinite(allowance + gaps).all():
            return np.nan, False
        if (gaps <= allowance).all():
            return float(gaps.max()), False
    with run.effort.precise(step_work(objective) * objective.samples) as numbers:
        gaps = np.abs(used - FLOAT64.array(_derived(objective, weights, numbers)))
    return float(gaps.max()), bool((gaps > allowance).any())


def _in_high_precision(objective: Objective, weights: Array, effort: Effort) -> tuple[float, bool, int]:
    """The largest difference, whether it is real, and the digits that it was found at.

    A difference that rounding caused shrinks with more digits.
    """
    for library, digits in [(arb_numbers, SCREEN_DIGITS)] * effort.screened + [
        (mpmath_numbers, effort.digits)
    ]:
        difference, size = _difference(objective, weights, library(digits))
        if difference <= size * 10.0 ** (8 - digits):
            return difference, False, digits
    more = mpmath_numbers(digits + _MORE_DIGITS)
    real = not np.isnan(difference + size) and _difference(objective, weights, more)[0] > difference / 2
    return difference, real, digits


def _difference(
    objective: Objective, weights: Array, precision: AbstractContextManager[Arithmetic]
) -> tuple[float, float]:
    from backproof.theory.formulas.sympy_slopes import sympy_slopes

    with precision as numbers:

        def slopes(formula: Formula, points: Array) -> list[Array]:
            value, slope = sympy_slopes(formula, points, numbers)
            if (unknown := np.isnan(slope.astype(float))).any():
                slope = np.where(unknown, formula.evaluate(points, 1, numbers)[1], slope)
            return [value, slope]

        derived = _derived(objective, weights, numbers, slopes)
        gap = derived - Backprop(objective, numbers).gradient(numbers.array(weights))
        if numbers.name == "Arb":
            gap = np.array([ball.abs_upper() for ball in gap])
        return float(np.abs(gap.astype(float)).max()), float(np.abs(derived.astype(float)).max())
