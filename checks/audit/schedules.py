"""The audit of a schedule: (A2), and what the earlier theorems ask of the rates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backproof.checks.audit.premises import VERDICTS, schedule_premise
from backproof.checks.exhibits import Plot, Series, Table
from backproof.checks.findings import Finding
from backproof.theory.assumptions.schedule import at_most_harmonic, ratio_tends_to_one
from backproof.theory.formulas.formula import Formula

_CYCLES = 100_000
_CONDITIONS = {
    "positive": "η_m > 0",
    "sum-diverges": "Σ η_m = ∞",
    "squares-converge": "Σ η_m² < ∞",
    "ratio_to_one": "η_m/η_{m+1} → 1",
    "order_one_over_m": "η_m = O(1/m)",
}
_ASKED_BY = ("(A2)", "(A2)", "(A2)", "Xu et al. 2009", "Wu et al. 2005")


def audit_schedule(formula: Formula) -> Finding:
    finding = schedule_premise(formula)
    earlier = {"ratio_to_one": ratio_tends_to_one(formula), "order_one_over_m": at_most_harmonic(formula)}
    evidence = {**finding.evidence, **{key: answer.holds for key, answer in earlier.items()}}
    evidence["parts"] = evidence["parts"] | {key: answer._asdict() for key, answer in earlier.items()}
    return replace(finding, evidence=evidence, exhibits=_plots(formula, evidence.get("first_nonpositive")))


def _plots(formula: Formula, witness: int | None) -> list[Plot]:
    rates = formula(np.arange(_CYCLES, dtype=float))
    shown = np.unique(np.geomspace(1, _CYCLES, 400).astype(int))
    marks = [] if witness is None or witness >= _CYCLES else [(witness + 1.0, "not positive")]
    with np.errstate(all="ignore"):
        sums = [
            Series("Σ η", shown, np.cumsum(rates)[shown - 1]),
            Series("Σ η²", shown, np.cumsum(rates**2)[shown - 1]),
        ]
    rate = [Series("η", shown, rates[shown - 1])]
    falling = "(A2) allows a final slope between −1 and −½ on these axes."
    growing = (
        "Σ η must grow for ever, and Σ η² must level off. The verdict rests on the proof, not on this plot."
    )
    return [
        Plot("The rate", falling, "m + 1", "η", rate, log_x=True, log_y=True, marks=marks),
        Plot("Partial sums", growing, "m + 1", "sum", sums, log_x=True, log_y=True),
    ]


def conditions(finding: Finding) -> Table:
    """Each condition on one schedule, with its proof."""
    parts = finding.evidence["parts"]
    rows = [
        [label, asked, VERDICTS[parts[key]["holds"]], parts[key]["why"]]
        for (key, label), asked in zip(_CONDITIONS.items(), _ASKED_BY, strict=True)
    ]
    caption = "Theorem 3.1 needs only the first three. Comparisons hold for all large m."
    return Table("Conditions", caption, ["condition", "asked by", "verdict", "because"], rows)


def comparison(findings: Sequence[Finding]) -> Table:
    rows = [
        [f.subject, f.verdict, *(f.evidence["parts"][key]["holds"] for key in _CONDITIONS)] for f in findings
    ]
    caption = (
        "(A2) is the first three conditions. Xu et al. 2009 ask for the fourth, and Wu et al. 2005 the fifth."
    )
    return Table("Side by side", caption, ["schedule", "(A2)", *_CONDITIONS.values()], rows)
