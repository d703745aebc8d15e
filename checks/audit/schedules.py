"""The audit of a schedule: (A2), and what the earlier theorems ask of the rates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backproof.checks.audit.parameters import Ranges, drawn_members, family_finding
from backproof.checks.audit.premises import VERDICTS, schedule_premise
from backproof.checks.exhibits import Plot, Series, Table
from backproof.checks.findings import Finding
from backproof.theory.assumptions.parameters import regions
from backproof.theory.assumptions.schedule import at_most_harmonic, meets_a2, ratio_tends_to_one
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.truth import Truth

_CYCLES = 100_000
_SHOWN = np.unique(np.geomspace(1, _CYCLES, 400).astype(int))
_FALLING = "On these logarithmic axes, (A2) allows a final slope between −1 and −½."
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
    evidence = {**finding.evidence, **{key: answer.holds.value for key, answer in earlier.items()}}
    evidence["parts"] = evidence["parts"] | {
        key: {"holds": answer.holds.value, "why": answer.why} for key, answer in earlier.items()
    }
    return replace(finding, evidence=evidence, exhibits=_plots(formula, evidence.get("first_nonpositive")))


def audit_schedule_family(formula: Formula, ranges: Ranges) -> Finding:
    """(A2) is proved if it holds for every value in the ranges, and refuted if it fails for some."""
    found = regions(formula, ranges, meets_a2)
    finding = family_finding("A2", formula, found, schedule_premise)
    values = {member.name: member(_SHOWN - 1.0) for member in drawn_members(formula, found)}
    rates = [Series(name, _SHOWN, own) for name, own in values.items() if (own > 0).any()]
    plots = [Plot("The rate", _FALLING, "m + 1", "η", rates, log_x=True, log_y=True)] if rates else []
    return replace(finding, exhibits=[*finding.exhibits, *plots])


def _plots(formula: Formula, witness: int | None) -> list[Plot]:
    rates = formula(np.arange(_CYCLES, dtype=float))
    marks = [] if witness is None or witness >= _CYCLES else [(witness + 1.0, "not positive")]
    with np.errstate(all="ignore"):
        sums = [
            Series("Σ η", _SHOWN, np.cumsum(rates)[_SHOWN - 1]),
            Series("Σ η²", _SHOWN, np.cumsum(rates**2)[_SHOWN - 1]),
        ]
    rate = [Series("η", _SHOWN, rates[_SHOWN - 1])]
    growing = (
        "Σ η must grow for ever, and Σ η² must level off. The verdict rests on the proof, not on this plot."
    )
    return [
        Plot("The rate", _FALLING, "m + 1", "η", rate, log_x=True, log_y=True, marks=marks),
        Plot("Partial sums", growing, "m + 1", "sum", sums, log_x=True, log_y=True),
    ]


def conditions(finding: Finding) -> Table:
    """Each condition on one schedule, with its proof."""
    parts = finding.evidence["parts"]
    rows = [
        [label, asked, VERDICTS[Truth(parts[key]["holds"])], parts[key]["why"]]
        for (key, label), asked in zip(_CONDITIONS.items(), _ASKED_BY, strict=True)
    ]
    caption = "The convergence theorem needs only the first three. The bounds given hold for all large m."
    return Table("Conditions", caption, ["condition", "asked by", "verdict", "because"], rows)


def comparison(findings: Sequence[Finding]) -> Table:
    rows = [
        [f.subject, f.verdict, *(f.evidence["parts"][key]["holds"] for key in _CONDITIONS)] for f in findings
    ]
    caption = (
        "(A2) is the first three conditions. Xu et al. 2009 ask for the fourth, and Wu et al. 2005 the fifth."
    )
    return Table("Side by side", caption, ["schedule", "(A2)", *_CONDITIONS.values()], rows)
