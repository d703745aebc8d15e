"""The decay of ‖∇E‖: the summed lemma, which a run can break, and the trend, which it can only show."""

import numpy as np

from backproof.checks.exhibits import Exhibit, Plot, Series
from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.run.sweep import Sweep
from backproof.impl.compiled import rows as at
from backproof.impl.rounding import gradient_allowances
from backproof.theory.formulas.arithmetic import Array

# The fall from its peak that counts as decay. It only separates `observed` from `undecided`.
_FALL = 10
# Where each span of the envelope starts, as a part of the run.
_SPANS = 10 ** (np.arange(8) / 8 - 1)
# A gradient counts as lost in rounding only once it is this small a part of the first.
_VANISHED = 1e-6


def summed_lemma(run: Sweep, each_cycle: Finding) -> Finding:
    """min ‖∇E‖² ≤ (E_0 − E_M + Σ B) ÷ Σ η, where each B includes its allowance for rounding.

    The sum can fail only if Lemma 4.5 does on some cycle, so the finding on `each_cycle` confirms that.
    """
    tally, sums = run.tally, run.tally.sums
    with np.errstate(all="ignore"):
        least, bound = sums.least_gradient**2, np.divide(sums.fall + sums.bounds, sums.rates)
    evidence = {
        "least_square": least,
        "bound": bound,
        "slack": bound / least if least else None,
        "cycles": tally.cycles,
    }
    sides = (
        f"The least ‖∇E‖² over {counted(tally.cycles, 'cycle')} is {least:.3g}, and its bound is {bound:.3g}."
    )
    holds = least <= bound * (1 + tally.cycles * 2.0**-50)
    if not np.isfinite(bound + least) or (holds and not tally.resolved[at.LOCAL_DELTA]):
        return Finding(
            "summed-lemma", run.subject, Verdict.UNDECIDED, "The bound is infinite, or lost in rounding."
        )
    if holds:
        return Finding("summed-lemma", run.subject, Verdict.OBSERVED, sides, evidence)
    if each_cycle.verdict == Verdict.REFUTED:
        return Finding("summed-lemma", run.subject, Verdict.REFUTED, sides, evidence)
    return Finding("summed-lemma", run.subject, Verdict.UNDECIDED, sides, evidence, suspect=True)


def decay(run: Sweep, unmet: str | None) -> Finding:
    """No finite run refutes a limit, so slow decay is `undecided`. `unmet` says which premise fails."""
    tally = run.tally
    numbers, rows = tally.history()
    final, peak = float(tally.last[at.FINAL_GRADIENT]), float(tally.peaks[at.GRADIENT])
    centres, envelope = _envelope(numbers + 1, rows[:, at.FINAL_GRADIENT])
    exponent = _slope(np.log(centres), np.log(envelope)) if len(centres) > 2 and envelope.all() else None
    evidence = {
        "final_error": float(tally.last[at.FINAL_ERROR]),
        "final_gradient_norm": final,
        "initial_error": float(rows[0, at.ERROR]) if len(rows) else None,
        "largest_gradient_norm": peak,
        "exponent": exponent,
        "cycles": tally.cycles,
    }
    trend = f"‖∇E‖ went from a peak of {peak:.3g} to {final:.3g} in {counted(tally.cycles, 'cycle')}"
    trend += "." if exponent is None else f", lately like m^{exponent:.2f}."
    if unmet:
        verdict, summary = Verdict.SKIPPED, f"{unmet} {trend}" if tally.cycles else unmet
    elif final <= _VANISHED * rows[0, at.GRADIENT] > 0 and _lost_in_rounding(run, final):
        verdict, summary = Verdict.OBSERVED, f"{trend} That is zero, to within rounding."
    elif exponent is not None and exponent < 0 and envelope[-1] * _FALL <= peak and not _has_risen(run):
        verdict, summary = Verdict.OBSERVED, trend
    else:
        verdict, summary = Verdict.UNDECIDED, f"{trend} That does not yet show decay; try more cycles."
    return Finding("decay", run.subject, verdict, summary, evidence)


def _has_risen(run: Sweep) -> bool:
    """Whether E ends above its start. After a blow-up ‖∇E‖ falls from its peak, and that is no decay."""
    return bool(run.tally.last[at.FINAL_ERROR] > run.tally.history()[1][0, at.ERROR])


def _lost_in_rounding(run: Sweep, gradient: float) -> bool:
    """Whether the gradient is within the rounding error at the final weights.

    The meter's allowance covers the whole last cycle, and may be far larger.
    """
    allowances = gradient_allowances(run.case.objective, run.checkpoints[-1][1])
    return any(gradient <= np.linalg.norm(allowance) < np.inf for allowance in allowances)


def training_plots(run: Sweep) -> list[Exhibit]:
    numbers, rows = run.tally.thinned()
    if not len(rows):
        return []
    gradient = [
        Series("‖∇E‖", numbers + 1, rows[:, at.FINAL_GRADIENT]),
        Series("rate η", numbers + 1, rows[:, at.RATE] * (1 - run.case.momentum), "dashed"),
    ]
    error = [Series("E", numbers + 1, rows[:, at.FINAL_ERROR])]
    return [
        Plot(
            "The error",
            "E after each cycle. Lower is better, and it need not fall every time.",
            "cycles run",
            "E",
            error,
            True,
            True,
        ),
        Plot(
            "The gradient",
            "The theorem says that ‖∇E‖ tends to 0. Falling is good.",
            "cycles run",
            "‖∇E‖ and η",
            gradient,
            True,
            True,
        ),
    ]


def _envelope(cycles: Array, norms: Array) -> tuple[Array, Array]:
    """The largest norm in each of a few spans, equal on a logarithmic axis, of the last nine tenths."""
    if not len(cycles):
        return cycles, norms
    starts = np.searchsorted(cycles, cycles[-1] * _SPANS)
    starts = np.array(sorted(set(starts.tolist())))
    return cycles[starts], np.maximum.reduceat(norms, starts)


def _slope(x: Array, y: Array) -> float:
    x = x - x.mean()
    return float(x @ y / (x @ x))
