"""Lemmas 4.4 and 4.5 at all three strengths, and what follows them, for one measured run."""

import math
from dataclasses import replace
from typing import Any

from flint import arb

from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.run.exact import exact_findings
from backproof.checks.run.inequalities import judge
from backproof.checks.run.sweep import Sweep
from backproof.impl.kernel import rows as at
from backproof.impl.methods import Method
from backproof.theory.bounds.constants import Constants, constants, tabulated
from backproof.theory.bounds.spans import float_above
from backproof.theory.claims import LEMMAS


def largest_weights(run: Sweep, column: int = at.WEIGHTS) -> float:
    """An upper bound of a norm over every step, with its rounding."""
    return float(run.tally.peaks[column]) * (1 + (run.case.problem.size + 4) * 2.0**-52)


def factors(values: Constants) -> dict[str, float]:
    return {name: float_above(value) for name, value in values._asdict().items()}


def shown(values: Constants) -> dict[str, Any]:
    """Numbers, or text for those that overflow a double."""
    return {
        name: number if math.isfinite(number) else arb(getattr(values, name)).str(6, radius=False)
        for name, number in factors(values).items()
    }


def lemma_findings(run: Sweep, *, rerun: bool, confirm: bool = True) -> list[Finding]:
    """`rerun` says that the trainer can be run on other cases, as the `exact` strength needs."""
    sups = () if run.effort.tight_constants else tabulated(run.effort.table_bits)
    values = constants(run.case.problem, largest_weights(run), *sups)
    bounds, method, tally = factors(values), run.case.method, run.tally
    found = {}
    for claim in ("lemma-4.4.paper", "lemma-4.4.local", "lemma-4.5.paper", "lemma-4.5.local", "equation-66"):
        if method != Method.BATCH or "4.4" not in claim:
            found[claim] = judge(
                run, claim, bounds, confirm=confirm and (method != Method.RANDOM or "4.5" not in claim)
            )
    if rerun:
        found |= {finding.claim: finding for finding in exact_findings(run, confirm=confirm)}
    for claim in LEMMAS:
        if method == Method.BATCH and "4.4" in claim:
            why = "A batch cycle is one step, so there is nothing within it to bound."
            found[claim] = Finding(claim, run.subject, Verdict.SKIPPED, why)
        elif claim not in found:
            why = "A recorded run cannot be rerun at smaller rates."
            found[claim] = Finding(claim, run.subject, Verdict.SKIPPED, why)
        else:
            paper = claim.endswith("paper")
            informative = (
                tally.census.below(-1, 1 / bounds["C8"]) if paper and bounds["C8"] else tally.sums.informative
            )
            more = {"informative_cycles": min(informative, found[claim].evidence["cycles"])}
            more |= {"constants": shown(values)} if paper else {}
            more |= (
                {"psi_measured_in_full_cycles": run.full_psi_cycles}
                if "4.4" in claim and "exact" not in claim
                else {}
            )
            found[claim] = replace(found[claim], evidence={**found[claim].evidence, **more})
    if (local := found["lemma-4.5.local"]).holds:
        forced = f" It forces E down on {local.evidence['informative_cycles']:,}."
        found[local.claim] = replace(local, summary=local.summary + forced)
    if method == Method.RANDOM:
        found |= {claim: _outside_premise(found[claim], run) for claim in LEMMAS if "4.5" in claim}
    return [*(found[claim] for claim in (*LEMMAS, "equation-66")), *_descent(run, confirm)]


def _outside_premise(finding: Finding, run: Sweep) -> Finding:
    """Lemma 4.5 for OGM-CS: what was measured is shown, and is no verdict on the lemma."""
    why = "Samples are drawn with replacement, so a cycle is not a permutation and the lemma does not apply."
    if finding.claim.endswith("exact"):
        return Finding(finding.claim, run.subject, Verdict.SKIPPED, f"{why} δ is of order η, not η².")
    if broken := finding.evidence["broken_cycles"]:
        why += f" Its bound fails on {broken:,} of {counted(run.tally.cycles, 'cycle')}."
    evidence = {key: value for key, value in finding.evidence.items() if key != "suspect"}
    return replace(finding, verdict=Verdict.SKIPPED, summary=why, evidence=evidence, required=False)


def _descent(run: Sweep, confirm: bool) -> list[Finding]:
    """E′ ≤ E − η (1 − ηL/2) ‖∇E‖², so E cannot rise where ηL ≤ 2."""
    if run.case.method != Method.BATCH:
        return []
    finding, sums = judge(run, "batch.descent", {}, confirm=confirm), run.tally.sums
    more = f" ηL ≤ 2, which forbids a rise, on {sums.must_fall:,}; E rose on {sums.rises:,}."
    evidence = {**finding.evidence, "monotone_cycles": sums.must_fall, "rises": sums.rises}
    return [
        replace(finding, summary=finding.summary + more * finding.holds, evidence=evidence, required=True)
    ]
