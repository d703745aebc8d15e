"""The findings at `exact` strength, from ladders at a few cycles along the run."""

from typing import Any

import numpy as np

from backproof.checks.exhibits import Plot, Series
from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.progress import progress
from backproof.checks.run.climbing import Climb, climb_floats, climb_own, screen_own
from backproof.checks.run.effort import (
    MPMATH_WORK,
    PRECISE_WEIGHTS,
    affordable_samples,
    part_taken,
    step_work,
)
from backproof.checks.run.judging import median
from backproof.checks.run.sweep import Sweep
from backproof.theory.lemmas.limits import POWERS, Quantities
from backproof.theory.objective import Objective

_PAPERS_SYMBOLS, _SYMBOLS = ("(d, h)", "ψ", "(R, r)", "δ"), ("D", "ψ", "ρ", "δ")
# Places in `Quantities`, the sharpest last.
_CLAIMS = {"lemma-4.4.exact": (0, 1, 2), "lemma-4.5.exact": (3,)}


def exact_findings(run: Sweep, *, confirm: bool = True) -> list[Finding]:
    """A cycle past the budget is cut to its first samples, which make a training set like any other."""
    case, effort, theirs = run.case, run.effort, run.trajectory
    samples, work = affordable_samples(case.objective, effort.ladder_work), step_work(case.objective)
    # A trainer's conventions may depend on the sizes, so its case stays whole. Such cases are small.
    sizes = (case.objective.samples, case.objective.size) if theirs else (samples, PRECISE_WEIGHTS)
    probes = run.probes(effort.probes if samples * work < MPMATH_WORK / 4 else 1, final=False)
    climbs: dict[int, Climb] = {}
    with progress("Rerunning cycles at smaller rates", len(probes)) as advance, np.errstate(all="ignore"):
        for cycle, weights in probes:
            single = case.excerpt(cycle, weights, *sizes)
            if theirs and theirs.rerun:
                climb = climb_floats(single, theirs.rerun, theirs.eps, effort, confirm=confirm)
            elif effort.screened and (passed := screen_own(single)):
                climb, run.reruns[cycle] = passed[0], (single, passed[1])
            else:
                climb = climb_own(single, plotted=effort.illustrate and not climbs)
            if climb:
                climbs[cycle] = climb
            advance(1)
    if not climbs:
        why = "The cycle starts at a breakpoint, where a second derivative jumps and no limit need exist."
        return [Finding(claim, run.subject, Verdict.SKIPPED, why, {"cycles": 0}) for claim in _CLAIMS]
    return [_finding(run, claim, climbs, single.objective, confirm) for claim in _CLAIMS]


def _finding(run: Sweep, claim: str, climbs: dict[int, Climb], part: Objective, confirm: bool) -> Finding:
    places, symbols = _CLAIMS[claim], _PAPERS_SYMBOLS if run.case.is_papers else _SYMBOLS
    cases = [(cycle, i, climb.extrapolations[i]) for cycle, climb in climbs.items() for i in places]
    off = [entry for entry in cases if climbs[entry[0]].confirmed[entry[1]]]
    resolved = [entry for entry in cases if climbs[entry[0]].resolved[entry[1]]]
    sized = [entry for entry in resolved if entry[2].tolerance < entry[2].limit]
    cycle, place, worst = max(
        off or sized or resolved or cases, key=lambda e: e[2].gap / (e[2].limit + e[2].tolerance + 1e-300)
    )
    cycles = sorted({cycle for cycle, _, _ in resolved})
    orders = {
        Quantities._fields[i]: median(np.array([c.order for _, k, c in sized if k == i])) for i in places
    }
    evidence: dict[str, Any] = {
        "slack": median(np.array([c.limit / c.extrapolated for _, _, c in sized if c.extrapolated])),
        "cycles": len(cycles),
        "at_cycles": cycles,
        "samples": part.samples,
        "orders": orders,
        "worst": {"cycle": cycle, "quantity": symbols[place], **worst._asdict()},
        "worst_cycle": cycle,
    }
    if off and confirm:
        verdict = Verdict.REFUTED
        summary = (
            f"From the start of cycle {cycle:,}, {symbols[place]}/{'η²' if POWERS[place] == 2 else 'η'} "
            "misses its limit, of size "
            f"{worst.limit:.6g}, by {worst.gap:.3g}; the ladder allows {worst.tolerance:.2g}. "
            "Confirmed in mpmath."
        )
    elif off:
        verdict, summary = (
            Verdict.UNDECIDED,
            f"{symbols[place]} seems to miss its limit, but mpmath has not confirmed it.",
        )
    elif not cycles:
        verdict, summary = Verdict.UNDECIDED, "Rounding or steepness hides the limit at every cycle tried."
    else:
        verdict, summary = Verdict.OBSERVED, f"Reached its limit on {counted(len(cycles), 'cycle')}"
        summary += part_taken(part, run.case.objective)
        seen = [
            f"{order:.3f} for {symbols[i]}" for i, order in zip(places, orders.values(), strict=True) if order
        ]
        summary += f". Order in η: {', '.join(seen)}." if seen else "." if sized else ", which is zero."
    exhibits = [_plot(*next(iter(climbs.items())), places, symbols)] if run.effort.illustrate else []
    # Rounding may hide the limits of a trainer in floats. The other bounds still check it, so this claim is
    # not required.
    required, suspect = run.trajectory is None, bool(off) and not confirm
    return Finding(claim, run.subject, verdict, summary, evidence, exhibits, required, suspect=suspect)


def _plot(cycle: int, climb: Climb, places: tuple[int, ...], symbols: tuple[str, ...]) -> Plot:
    rates, series = np.array([rung.rate for rung in climb.rungs]), []
    for i in places:
        sizes = np.array([np.abs(rung.scaled[i]).max() for rung in climb.rungs]) * rates ** POWERS[i]
        series.append(
            Series(f"{symbols[i]}, slope {climb.extrapolations[i].order:.3f}", rates, sizes, "linked")
        )
    i = places[-1]
    series.append(
        Series(f"limit of {symbols[i]}", rates, climb.extrapolations[i].limit * rates ** POWERS[i], "dashed")
    )
    caption = (
        f"Cycle {cycle:,}, rerun at shrinking rates. As η falls, the points must settle on the dashed line."
    )
    return Plot("The η-ladder", caption, "rate η", "largest entry", series, True, True)
