"""The findings on a trainer's steps, order and rate."""

from dataclasses import replace
from typing import Any

import numpy as np

from backproof.checks.exhibits import Plot, Series, Table
from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.trainer.examination import Departure, Examination
from backproof.checks.trainer.suspects import ORDER, RATE, STEP
from backproof.impl.precision import dtype_name
from backproof.impl.trace import Trace
from backproof.impl.wrong_gradients import REPLACEMENT

CLAIMS = STEP, ORDER, RATE
_UNORDERED = {"random": REPLACEMENT, "batch": "each step takes all the samples"}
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
    if claim == ORDER and run.trace.batching.method in _UNORDERED:
        return Finding(
            claim, subject, Verdict.SKIPPED, f"By design, {_UNORDERED[run.trace.batching.method]}.", evidence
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
        why = f"Step {step + 1:,} seems wrong in float64, but not in high precision."
        return replace(refuted, verdict=Verdict.UNDECIDED, summary=why, required=True)
    text = f"step {step + 1:,}, {text}"
    evidence = {"step": step + 1, "cycle": step // run.cycle, "diagnosis": f"from {text}"}
    evidence |= {
        "sample": sample if run.comparison.online else None,
        "rate": float(run.trace.rates[step]),
        **refuted.evidence,
    }
    if sample is None or not run.matching.wrong[step]:
        return replace(refuted, summary=f"From {text}.", evidence=evidence)

    pairs = run.comparison.pairs(np.array([step]), np.array([sample]), quick=True)
    before, got = run.trace.weights[step : step + 2].astype(float)
    # A step is linear in its gradient, which Nesterov's form takes 1 + μ times.
    gain = 1 + run.trace.inertia.momentum * run.trace.inertia.nesterov
    expected = before - pairs.expected(run.convention)[0]
    if run.trace.inertia.momentum:
        expected = got + gain * (pairs.moves.move - pairs.expected(run.convention))[0]
    rows = []
    for i in np.argsort(-np.nan_to_num(np.abs(got - expected), nan=np.inf))[:_LISTED_WEIGHTS].tolist():
        rows.append(
            [
                _weight_name(run.trace, i),
                *(f"{w[i]:.15g}" for w in (before, got, expected)),
                got[i] - expected[i],
            ]
        )
    on = f" on sample {sample}" * run.comparison.online
    caption = f"The weights that end furthest from those of the right step{on}. Indices start at 0."
    table = Table(f"Step {step + 1:,}", caption, ["weight", "before", "got", "expected", "difference"], rows)
    evidence |= {"got": got, "expected": expected}
    return replace(refuted, summary=f"From {text}.", evidence=evidence, exhibits=[table])


def _weight_name(trace: Trace, index: int) -> str:
    objective = trace.objective
    blocks = objective.blocks(np.arange(objective.size) == index)
    layer = next(layer for layer, block in enumerate(blocks) if block.any())
    row, column = np.argwhere(blocks[layer])[0].tolist()
    if not trace.layered:
        return f"u[{column}]" if layer else f"V[{row}, {column}]"
    return f"W{layer + 1}[{row}, {column}]" if column < objective.widths[layer] else f"b{layer + 1}[{row}]"


def _doubt(run: Examination, claim: str) -> str | None:
    """Why a claim from which no step departs is undecided all the same."""
    trace, fitting = run.trace, run.matching.fitting
    if fitting < run.comparison.length:
        return (
            f"The search for the sample of step {fitting + 1:,} took too long, because the samples' inputs "
            "are too alike. Record the order of the samples in the trace, as orders."
        )
    if not run.resolved:
        return (
            f"No step changes the weights by much more than the rounding error of {dtype_name(trace.eps)}, "
            "so a fault would not show."
        )
    if claim == ORDER and fitting < min(trace.cycle, trace.steps):
        return f"The weights overflow at step {fitting:,}, before a cycle is complete. Lower the rate."
    if claim == ORDER and len(run.samples) < trace.cycle:
        why = "no cycle is complete" if fitting < trace.cycle else "rounding hides each step's sample"
        return f"In {counted(fitting, 'step')} on {counted(trace.cycle, 'sample')}, {why}."
    return None


def _observed(run: Examination, claim: str) -> str:
    trace, fitting = run.trace, run.matching.fitting
    if claim == RATE:
        return "Every step has its cycle's rate."
    if claim == ORDER:
        cycles = len(run.samples) // trace.cycle
        rest = " After those, rounding hides each step's sample." * (cycles < fitting // trace.cycle)
        return f"Every sample is visited once in each cycle, for {counted(cycles, 'cycle')}.{rest}"
    unseen = f" Rounding could hide a fault in {fitting - run.resolved:,} of them." * (fitting > run.resolved)
    ending = " The weights then overflow." * (fitting < trace.steps)
    rounding = f"to within the rounding of {dtype_name(trace.eps)}"
    holds = "Equations (9)–(18) hold" if trace.objective.is_papers else "Each update is the right one"
    return f"{holds} {rounding}, on {counted(fitting, 'step')}.{unseen}{ending}"


def _plot(run: Examination) -> Plot:
    misfit = np.where(run.matching.fits | run.matching.wrong, run.matching.misfit, np.nan)
    starts = np.arange(0, len(misfit), -(-len(misfit) // _PLOTTED_POINTS))
    series = [
        Series("steps", starts + 1, np.fmax.reduceat(misfit, starts), "points"),
        Series("rounding", [1, len(misfit)], [1, 1], "floor"),
    ]
    caption = (
        "Each step's distance from the right one, divided by the error that rounding allows. Right steps "
        "are below 1."
    )
    return Plot("Steps against the right ones", caption, "step", "error ÷ allowance", series, log_y=True)
