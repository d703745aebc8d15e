"""A scheduler's rates against its formula: the first step at which they differ, and how."""

from typing import NamedTuple

import numpy as np

from backproof.checks.exhibits import Plot, Series
from backproof.checks.findings import Finding, Verdict, counted
from backproof.theory.formulas.arithmetic import Array, arb_numbers
from backproof.theory.formulas.expression import nodes
from backproof.theory.formulas.formula import Formula

_LEAST_STEPS, _MOST_STEPS = 10_000, 200_000
_MOST_CONFIRMATIONS = 500
# PyTorch computes each rate from the one before, and so loses digits where a cosine passes its minimum.
_RECURSION_ERROR = 1e-11
_ROUNDINGS = 32


class Rates(NamedTuple):
    """The rates that a scheduler gave from step `first` on, in a dtype whose machine epsilon is `eps`.

    If the scheduler raised at the step after the last of `values`, `failure` describes the exception.
    """

    name: str
    first: int
    values: Array
    eps: float
    failure: str | None = None


def steps_to_try(formula: Formula) -> int:
    """How many steps to compare: enough to pass every number in the formula, as any may be a milestone."""
    largest = max((abs(node.value) for node in nodes(formula.expr) if node.op == "num"), default=0)
    return int(min(max(2 * largest, _LEAST_STEPS), _MOST_STEPS))


def compare_rates(formula: Formula, rates: Rates) -> Finding:
    steps = np.arange(rates.first, rates.first + len(rates.values), dtype=float)
    expected = formula(steps)
    allowed = _allowed(expected, rates.eps)
    suspects = np.flatnonzero(~_close(rates.values, expected, allowed))
    evidence = {"formula": str(formula), "steps": len(steps), "first_step": rates.first}

    def finding(verdict: Verdict, summary: str, at: int | None = None, **more: object) -> Finding:
        plots = [_plot(steps, rates.values, expected, at)] if len(steps) else []
        witness = {} if at is None else {"at": rates.first + at}
        return Finding("impl.schedule", rates.name, verdict, summary, evidence | witness | more, plots, True)

    unsettled = 0
    for index in map(int, suspects[:_MOST_CONFIRMATIONS]):
        got, true = float(rates.values[index]), _exact(formula, steps[index], expected[index])
        unsettled += true is None
        if true is not None and not _close(got, true, allowed[index]):
            gives = f"gives {true:.10g}" if np.isfinite(true) else "has no value"
            summary = f"At step {rates.first + index:,} the code gives {got:.10g}, and the formula {gives}."
            diagnosis = _diagnosis(formula, steps, rates)
            summary = f"{summary} {diagnosis or 'The steps before it agree.' * (index > 0)}".strip()
            return finding(Verdict.REFUTED, summary, index, got=got, expected=true, diagnosis=diagnosis)
    if rates.failure:
        summary = f"At step {rates.first + len(steps):,} the code {rates.failure}."
        if np.isfinite(formula(rates.first + len(steps))):
            return finding(Verdict.REFUTED, summary, len(steps))
        return finding(Verdict.UNDECIDED, f"{summary} The formula has no value there either.", len(steps))
    if unsettled or len(suspects) > _MOST_CONFIRMATIONS:
        summary = "At some steps the code and the formula seem to differ, and this could not be confirmed."
        return finding(Verdict.UNDECIDED, summary, int(suspects[0]))
    return finding(
        Verdict.OBSERVED, f"The code gives the formula's rate at each of {counted(len(steps), 'step')}."
    )


def _allowed(expected: Array, eps: float) -> Array:
    """The rounding error allowed at each step: a share of the peak rate, plus a drift that grows with m."""
    size = np.nan_to_num(np.abs(expected), posinf=0)
    change = np.abs(np.diff(size, prepend=size[:1]))
    # A warm-up is computed from the peak rate, and inherits its rounding. The peak is capped at 1,000 times
    # the rates so far, so that a schedule that grows without bound cannot excuse errors in early steps.
    peak = np.minimum(size.max(initial=0), 1e3 * np.maximum.accumulate(size + np.roll(change, -1)))
    drift = max(eps, _RECURSION_ERROR) * (_ROUNDINGS + np.arange(len(size)))
    return np.asarray(_ROUNDINGS * eps * peak + drift * (size + change) + np.finfo(np.float32).tiny)


def _close(got: Array | float, expected: Array | float, allowed: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(
            (np.abs(np.subtract(got, expected)) <= allowed) | ~(np.isfinite(got) | np.isfinite(expected))
        )


def _exact(formula: Formula, step: float, rough: float) -> float | None:
    """The formula's rate at one step, in Arb: NaN if it is undefined, and None if Arb cannot tell.

    `rough` is the same rate in float64. Arb cannot tell where a step lies exactly on a jump, for example.
    """
    with arb_numbers(100) as numbers:
        ball = formula.evaluate(numbers.array([step]), 0, numbers)[0][0]
        if not ball.is_finite():
            return None if np.isfinite(rough) else np.nan
        return float(ball.mid()) if ball.rad() < 1e-60 * (1 + abs(ball.mid())) else None


def _diagnosis(formula: Formula, steps: Array, rates: Rates) -> str | None:
    """A sentence on the mistake, if one constant factor or a shift by one step explains every rate."""
    expected = formula(steps)
    with np.errstate(all="ignore"):
        factor = np.nansum(rates.values * expected) / np.nansum(expected**2)
    rivals = {
        f"Every rate is {factor:.6g} times the formula's.": factor * expected,
        "The code is one step ahead of the formula.": formula(steps + 1),
        "The code is one step behind the formula.": np.concatenate([rates.values[:1], expected[:-1]]),
    }
    fits = (
        text
        for text, rival in rivals.items()
        if _close(rates.values, rival, _allowed(rival, rates.eps)).all()
    )
    return next(fits, None) if len(steps) > 2 else None


def _plot(steps: Array, got: Array, expected: Array, at: int | None) -> Plot:
    end = len(steps) if at is None else min(len(steps), max(3 * at, 20))
    shown = np.linspace(0, end - 1, min(end, 400)).astype(int)
    shown = np.union1d(shown, [at]) if at is not None and at < end else shown
    series = [
        Series("code", steps[shown], got[shown]),
        Series("formula", steps[shown], expected[shown], "dashed"),
    ]
    marks = [] if at is None else [(float(steps[0] + at), "first difference")]
    return Plot("Code and formula", "The two lines should coincide.", "step", "η", series, marks=marks)
