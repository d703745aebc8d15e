"""Lemmas 4.4 and 4.5 at all three strengths, and what follows them, for one measured run."""

import math
from dataclasses import replace
from typing import Any

from flint import arb

from backproof.checks.exhibits import Table
from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.run.exact import exact_findings
from backproof.checks.run.inequalities import PERMUTATION, Premise, inequalities_of, unmet_premise
from backproof.checks.run.judging import judge
from backproof.checks.run.sweep import Sweep
from backproof.impl.case import Case
from backproof.impl.compiled import rows as at
from backproof.theory.analysis.spans import float_above
from backproof.theory.claims import LEMMAS
from backproof.theory.formulas.global_state import own_settings
from backproof.theory.lemmas.constants import Constants, constants, tabulated
from backproof.theory.paper_network import PaperNetwork


def largest_weights(run: Sweep, column: int = at.WEIGHTS) -> float:
    """An upper bound of a norm over every step, with its rounding."""
    return float(run.tally.peaks[column]) * (1 + (run.case.objective.size + 4) * 2.0**-52) + at.UNDERFLOW


def factors(values: Constants) -> dict[str, float]:
    return {name: float_above(value) for name, value in values._asdict().items()}


@own_settings()
def shown(values: Constants) -> dict[str, Any]:
    """The constants as numbers, or as text where they overflow a double."""
    return {
        name: number if math.isfinite(number) else arb(getattr(values, name)).str(6, radius=False)
        for name, number in factors(values).items()
    }


def lemma_claims(case: Case) -> list[str]:
    """The claims on the lemmas that exist for this kind of run."""
    measured = inequalities_of(case)
    return [
        *(c for c in LEMMAS if c in measured or c.endswith("exact")),
        *(c for c in measured if c not in LEMMAS),
    ]


def lemma_findings(run: Sweep, *, confirm: bool = True) -> list[Finding]:
    case, measured, values = run.case, inequalities_of(run.case), None
    if case.is_papers:
        sups = () if run.effort.tight_constants else tabulated(run.effort.table_bits)
        values = constants(PaperNetwork(case.objective), largest_weights(run), *sups)
    bounds, constants_shown = (factors(values), shown(values)) if values else ({}, {})
    rerun = run.trajectory is None or run.trajectory.rerun is not None
    exact = {finding.claim: finding for finding in exact_findings(run, confirm=confirm)} if rerun else {}

    def on(claim: str) -> Finding:
        # An `exact` claim has the same premises as the `local` one.
        premise = unmet_premise(measured[claim.replace("exact", "local")][-1], case)
        if claim in measured and premise in (None, PERMUTATION):
            finding = _annotated(
                judge(run, measured[claim], bounds, confirm=confirm and not premise),
                run,
                bounds,
                constants_shown,
            )
            return _outside_premise(finding, run, premise) if premise else finding
        if premise or not rerun:
            why = premise.unmet if premise else "A recorded run cannot be rerun at smaller rates."
            return Finding(claim, run.subject, Verdict.SKIPPED, why)
        return _annotated(exact[claim], run, bounds, constants_shown)

    return [*map(on, lemma_claims(case))]


def _annotated(finding: Finding, run: Sweep, bounds: dict[str, float], values: dict[str, Any]) -> Finding:
    """With the constants, and the count of the cycles on which Lemma 4.5 proves that E falls."""
    evidence, summary, exhibits = dict(finding.evidence), finding.summary, [*finding.exhibits]
    sums, informative = run.tally.sums, run.tally.sums.informative
    if values and finding.claim.endswith("paper"):
        evidence["constants"] = values
        informative = run.tally.census.below(-1, 1 / bounds["C8"] if bounds["C8"] else math.inf)
    if finding.claim in LEMMAS:
        evidence["informative_cycles"] = min(informative, evidence["cycles"])
    match finding.claim:
        case "lemma-4.4.paper" | "lemma-4.4.local":
            evidence["psi_measured_in_full_cycles"] = min(run.meter.full_cycles, run.tally.cycles)
        case "lemma-4.5.local" if finding.holds:
            summary += f" On {evidence['informative_cycles']:,} of them the bound proves that E falls."
        case "lemma-4.5.paper" if run.effort.illustrate:
            caption = "Certified upper bounds, computed from the data, the largest ‖w‖ and the formulas."
            names = [name for name in Constants._fields if name.startswith("C")]
            exhibits.append(
                Table("The constants", caption, names, [[evidence["constants"][name] for name in names]])
            )
        case "batch.descent":
            # E′ ≤ E − η (1 − ηL/2) ‖∇E‖², so E cannot rise where ηL ≤ 2.
            more = f" ηL ≤ 2, which forbids a rise, on {sums.must_fall:,}; E rose on {sums.rises:,}."
            summary, finding = summary + more * finding.holds, replace(finding, required=True)
            evidence |= {"monotone_cycles": sums.must_fall, "rises": sums.rises}
    return replace(finding, summary=summary, evidence=evidence, exhibits=exhibits)


def _outside_premise(finding: Finding, run: Sweep, premise: Premise) -> Finding:
    """The finding as `skipped`, with what was measured, since the lemma's premise is not met."""
    why = premise.unmet
    if broken := finding.evidence["broken_cycles"]:
        why += f" Its bound fails on {broken:,} of {counted(run.tally.cycles, 'cycle')}."
    return replace(finding, verdict=Verdict.SKIPPED, summary=why, required=False, suspect=False)
