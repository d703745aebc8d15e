"""The audit of an activation: (A1), its constants, and which theorems cover it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from backproof.checks.audit.figures import curves, enclosure_text, rounded_up
from backproof.checks.audit.premises import SUPREMA, activation_premise
from backproof.checks.exhibits import Table
from backproof.checks.findings import Finding
from backproof.theory.analysis.line import bounds_on_line
from backproof.theory.analysis.spans import float_above
from backproof.theory.assumptions.activation import twice_differentiable
from backproof.theory.assumptions.shape import family
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.truth import Truth

_BOUNDED = ("g_bounded", "dg_bounded", "dg_lipschitz")
_LABELS = ("sup |g|", "sup |g′|", "Lip g′")


class _Theorem(NamedTuple):
    """A published result's conditions on g beyond (A1): `needs` as evidence keys, and `asks` in words."""

    title: str
    label: str
    needs: tuple[str, ...]
    asks: str


_THEOREMS = {
    "a3_prime": _Theorem("(A3′) in place of (A3)", "A3′", _BOUNDED, "g, g′ and Lip g′ bounded"),
    "wu_2005": _Theorem(
        "Wu et al. 2005", "2005", ("dg_lipschitz", "twice_differentiable"), "g″ at every point, and bounded"
    ),
    "xu_2009": _Theorem("Xu et al. 2009", "2009", ("dg_bounded", "dg_lipschitz"), "g′ bounded and Lipschitz"),
}
_DEFECT_NAMES = {"discontinuous": "jump", "derivative-not-lipschitz": "unbounded g″"}
_ANSWERS = {True: "yes", False: "no", None: "undecided"}


def audit_activation(formula: Formula, on: tuple[float, float]) -> Finding:
    """The finding on (A1), with the bounds on ℝ and the theorems that apply among its evidence."""
    finding = activation_premise(formula, on)
    evidence = dict(finding.evidence)
    if finding.holds:
        bounds = bounds_on_line(formula)
        evidence |= {key: bound.bounded.value for key, bound in zip(_BOUNDED, bounds, strict=True)}
        uppers = [float_above(bound.upper) if bound.upper.is_finite() else None for bound in bounds]
        evidence["on_line"] = dict(zip(SUPREMA, uppers, strict=True))
        evidence["type"] = family(formula)
        evidence["twice_differentiable"] = twice_differentiable(formula).value
        evidence |= {
            key: Truth.all(Truth(evidence[need]) for need in theorem.needs).value
            for key, theorem in _THEOREMS.items()
        }
    peaks = list(evidence.get("attained_at", {}).values())
    return replace(finding, evidence=evidence, exhibits=curves(formula, on, _defects(evidence), peaks))


def _defects(evidence: Mapping[str, Any]) -> list[tuple[float, str]]:
    pairs = zip(evidence.get("at", []), evidence.get("at_reasons", []), strict=True)
    return [(at, _DEFECT_NAMES.get(reason, reason)) for at, reason in pairs]


def _on_line(evidence: Mapping[str, Any], order: int) -> str:
    if (upper := evidence["on_line"][SUPREMA[order]]) is not None:
        return f"≤ {rounded_up(upper, 5)}"
    return {True: "bounded", False: "unbounded", None: "undecided"}[evidence[_BOUNDED[order]]]


def details(finding: Finding) -> list[Table]:
    """Tables of the constants and of the theorems that apply, if the formula meets (A1)."""
    evidence = finding.evidence
    if "on_line" not in evidence:
        return []
    low, high = evidence["on"]
    places = 6 - math.floor(math.log10(min(high - low, 1)))
    constants = [
        [
            label,
            enclosure_text(*evidence[key]),
            round(evidence["attained_at"][key], places) + 0.0,
            _on_line(evidence, order),
        ]
        for order, (key, label) in enumerate(zip(SUPREMA, _LABELS, strict=True))
    ]
    theorems = [[theorem.title, _ANSWERS[evidence[key]], theorem.asks] for key, theorem in _THEOREMS.items()]
    return [
        Table(
            "Constants",
            "Each is certified in ball arithmetic. Smaller constants give the lemmas smaller bounds.",
            ["", f"on [{low:.15g}, {high:.15g}]", "attained at", "on ℝ"],
            constants,
        ),
        Table(
            "What covers it",
            "Only each result's conditions on the activation are checked here. "
            "Each also has conditions on the learning rates.",
            ["result", "covers it", "asks for"],
            [
                ["Wu et al. 2011", "yes", "(A1)"],
                *theorems,
                ["type S or P", evidence["type"] or "undecided", "S: bounded and monotone; P: a polynomial"],
            ],
        ),
    ]


def comparison(findings: Sequence[Finding], on: tuple[float, float]) -> Table:
    """A table that sets several formulas side by side, from their findings on (A1)."""
    rows = []
    for finding in findings:
        evidence = finding.evidence
        row: list[Any] = [finding.subject, finding.verdict]
        if "on_line" in evidence:
            covering = [theorem.label for key, theorem in _THEOREMS.items() if evidence[key]]
            kind = [f"type {evidence['type']}"] * (evidence["type"] in ("S", "P"))
            row += [*(rounded_up(evidence[key][1], 5) for key in SUPREMA), ", ".join(kind + covering) or None]
        else:
            places = [f"{kind} at {at:.6g}" for at, kind in _defects(evidence)[:2]]
            row += [None, None, None, evidence.get("holds_for") or ", ".join(places) or None]
        rows.append(row)
    caption = (
        f"The constants are certified upper bounds on [{on[0]:.15g}, {on[1]:.15g}]. "
        "The notes say where (A1) fails, "
        "or else whether (A3′), Wu et al. 2005 and Xu et al. 2009 cover the formula too."
    )
    return Table("Side by side", caption, ["formula", "(A1)", *_LABELS, "notes"], rows)
