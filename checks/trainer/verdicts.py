"""The findings on a trainer's steps, order and rate."""

from dataclasses import replace
from typing import Any

import numpy as np

from backproof.checks.exhibits import Plot, Series, Table
from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.trainer.examination import Departure, Examination
from backproof.checks.trainer.suspects import ORDER, RATE, STEP
from backproof.impl.methods import Method
from backproof.impl.precision import dtype_name
from backproof.impl.steps import REPLACEMENT

CLAIMS = STEP, ORDER, RATE
_UNORDERED = {Method.RANDOM: REPLACEMENT, Method.BATCH: "each step takes all the samples"}
_PLOTTED_POINTS, _LISTED_WEIGHTS = 400, 8


@np.errstate(all="ignore")
def trainer_findings(examination: Examination, subject: str) -> list[Finding]:
    step, *others = (_finding(examination, claim, subject) for claim in CLAIMS)
    return [replace(step, exhibits=[*step.exhibits, _plot(examination)]), *others]


def _finding(run: Examination, claim: str, subject: str) -> Finding:
    evidence: dict[str, Any] = {
        "steps": int(run.matching.fits.sum()),
        "resolved_steps": run.resolved,
        "dtype": dtype_name(run.trace.eps),
        "loss_scale": run.convention.scale,
        "weight_decay": run.convention.decay,
        "decay_biases": run.convention.decay_biases,
    }
    if departure := run.departures.get(claim):
        return _departed(run, departure, Finding(claim, subject, Verdict.REFUTED, "", evidence))
    if claim == ORDER and run.trace.method in _UNORDERED:
        return Finding(
            claim, subject, Verdict.SKIPPED, f"By design, {_UNORDERED[run.trace.method]}.", evidence
        )
    if run.matching.wrong.any():
        why = f"The steps are not the right ones: see {next(iter(run.departures))}."
        return Finding(claim, subject, Verdict.SKIPPED, why, evidence)
    if doubt := _doubt(run, claim):
        return Finding(claim, subject, Verdict.UNDECIDED, doubt, evidence, required=True)
    return Finding(claim, subject, Verdict.OBSERVED, _observed(run, claim), evidence, required=True)


def _departed(run: Examination, departure: Departure, refuted: Finding) -> Finding:
    step, text, confirmed, sample = departure
    if not confirmed:
        why = f"Step {step + 1:,} seems wrong in float64, but not in mpmath."
        return replace(refuted, verdict=Verdict.UNDECIDED, summary=why, required=True)
    text = f"step {step + 1:,}, {text}"
    evidence = {"step": step + 1, "cycle": step // run.cycle, "diagnosis": f"from {text}"}
    evidence |= {"sample": sample, "rate": float(run.trace.rates[step]), **refuted.evidence}
    if sample is None or not run.matching.wrong[step]:
        return replace(refuted, summary=f"From {text}.", evidence=evidence)

    pairs = run.comparison.pairs(np.array([step]), np.array([sample]), quick=True)
    before, got = run.trace.weights[step : step + 2].astype(float)
    expected = before - pairs.expected(run.convention)[0]
    outputs, rows = run.trace.problem.hidden + run.trace.problem.output_bias, []
    for i in np.argsort(-np.nan_to_num(np.abs(got - expected), nan=np.inf))[:_LISTED_WEIGHTS].tolist():
        name = f"u[{i}]" if i < outputs else f"V{list(divmod(i - outputs, run.trace.problem.width))}"
        rows.append([name, *(f"{w[i]:.15g}" for w in (before, got, expected)), got[i] - expected[i]])
    caption = (
        f"The weights that end furthest from those of the right step on sample {sample}. Indices start at 0."
    )
    table = Table(f"Step {step + 1:,}", caption, ["weight", "before", "got", "expected", "difference"], rows)
    evidence |= {"got": got, "expected": expected}
    return replace(refuted, summary=f"From {text}.", evidence=evidence, exhibits=[table])


def _doubt(run: Examination, claim: str) -> str | None:
    """Why a claim from which no step departs is undecided all the same."""
    trace, fitting = run.trace, run.matching.fitting
    if fitting < run.comparison.length:
        return (
            f"The search for the sample of step {fitting + 1:,} took too long: the inputs do not tell "
            "them apart."
        )
    if not run.resolved:
        return f"No step stands out from the rounding errors of {dtype_name(trace.eps)}."
    if claim == ORDER and fitting < min(trace.cycle, trace.steps):
        return f"The weights overflow at step {fitting:,}, before a cycle is complete. Lower the rate."
    if claim == ORDER and len(run.samples) < trace.cycle:
        why = "no cycle is complete" if fitting < trace.cycle else "rounding hides which step used which"
        return f"In {counted(fitting, 'step')} on {counted(trace.cycle, 'sample')}, {why}."
    return None


def _observed(run: Examination, claim: str) -> str:
    trace, fitting = run.trace, run.matching.fitting
    if claim == RATE:
        return "Every step has its cycle's rate."
    if claim == ORDER:
        cycles = len(run.samples) // trace.cycle
        rest = " After those, rounding hides which step used which." * (cycles < fitting // trace.cycle)
        return f"Every sample is visited once in each cycle, for {counted(cycles, 'cycle')}.{rest}"
    unseen = f" Rounding could hide a fault in {fitting - run.resolved:,} of them." * (fitting > run.resolved)
    ending = " The weights then overflow." * (fitting < trace.steps)
    rounding = f"to within the rounding of {dtype_name(trace.eps)}"
    return f"Equations (9)–(18) hold {rounding}, on {counted(fitting, 'step')}.{unseen}{ending}"


def _plot(run: Examination) -> Plot:
    misfit = np.where(run.matching.fits | run.matching.wrong, run.matching.misfit, np.nan)
    starts = np.arange(0, len(misfit), -(-len(misfit) // _PLOTTED_POINTS))
    series = [
        Series("steps", starts + 1, np.fmax.reduceat(misfit, starts), "points"),
        Series("rounding", [1, len(misfit)], [1, 1], "floor"),
    ]
    caption = "Each step's distance from the right one, over what rounding allows. Right steps are below 1."
    return Plot("Steps against (9)–(18)", caption, "step", "error ÷ allowance", series, log_y=True)
