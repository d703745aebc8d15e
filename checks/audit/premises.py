"""(A1) and (A2) as findings. The audits and the premises of `verify` and `test` all come from here."""

from typing import Any

from backproof.checks.findings import Finding, Verdict
from backproof.theory.analysis.defects import Defect, DefectKind
from backproof.theory.analysis.effort import effort
from backproof.theory.analysis.enclosure import sup_abs
from backproof.theory.analysis.exact import approximately
from backproof.theory.analysis.points import hull
from backproof.theory.analysis.smoothness import Smoothness
from backproof.theory.assumptions.activation import decide_a1
from backproof.theory.assumptions.schedule import decide_a2
from backproof.theory.formulas.expression import Expr
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.global_state import own_settings
from backproof.theory.formulas.truth import Truth

VERDICTS = {Truth.YES: Verdict.PROVED, Truth.NO: Verdict.REFUTED, Truth.UNKNOWN: Verdict.UNDECIDED}
SUPREMA = ("sup_g", "sup_dg", "lip_dg")

_TOLERANCE, _CELLS = 1e-8, 1500
_MOST_DEFECTS = 12
_FAILURES = {
    "positive": "Not every rate is positive",
    "sum-diverges": "The rates do not sum to ∞",
    "squares-converge": "The squares sum to ∞",
}
_QUESTIONS = {
    "positive": "every rate is positive",
    "sum-diverges": "the rates sum to ∞",
    "squares-converge": "the squares have a finite sum",
}


@own_settings()
def activation_premise(formula: Formula, on: tuple[float, float] | None = None) -> Finding:
    """(A1) on all of ℝ. If it is proved, the three suprema are enclosed on the interval `on`, if given."""
    found = decide_a1(formula)
    proved = found.holds is Truth.YES
    evidence: dict[str, Any] = {"formula": str(formula)}
    if found.defects:
        summary = _refutation(found, formula.variable)
        evidence |= _defect_evidence(found)
    else:
        summary = (
            f"Holds on all of ℝ: {found.why}." if proved else f"Neither proved nor refuted: {found.why}."
        )
    if proved and on is not None:
        sups = [sup_abs(formula, order, *on, tolerance=_TOLERANCE, cells=_CELLS) for order in range(3)]
        evidence |= {"on": list(on), **{key: sup.floats for key, sup in zip(SUPREMA, sups, strict=True)}}
        evidence["attained_at"] = {key: sup.at for key, sup in zip(SUPREMA, sups, strict=True)}
    return Finding("A1", formula.name, VERDICTS[found.holds], summary, evidence, required=True)


def _float(constant: Expr | None) -> float | None:
    return None if constant is None else float(approximately(constant))


def _defect_evidence(found: Smoothness) -> dict[str, Any]:
    shown = found.defects[:_MOST_DEFECTS]
    return {
        "reason": str(shown[0].kind),
        "at": [defect.at for defect in shown],
        "at_reasons": [str(defect.kind) for defect in shown],
        "at_complete": not found.doubts and shown == found.defects and not shown[0].within,
        "sides": [[_float(side) for side in defect.sides] for defect in shown],
    }


def _refutation(found: Smoothness, variable: str) -> str:
    first, *others = found.defects
    others = [
        defect
        for defect in others
        if not (first.within and defect.point in (first.within.low, first.within.high))
    ]
    places = ", ".join(f"{defect.at:.6g}" for defect in others[:3])
    more = f" It also fails at {places}{' and elsewhere' * (len(others) > 3)}." if others else ""
    return f"{_described(first, variable)}.{more}"


def _described(defect: Defect, variable: str) -> str:
    place = f"{variable} = {defect.at:.10g}"
    if defect.within:
        with effort():
            span = hull(defect.within.low, defect.within.high)
        ends = f"{float(span.lo):.6g} and {float(span.hi):.6g}".replace("inf", "∞")
        return f"Undefined at {place}, and on the interval between {ends}"
    match defect.kind:
        case DefectKind.UNDEFINED:
            return f"Undefined at {place}"
        case DefectKind.STEEP:
            return f"The second derivative is unbounded near {place}, so the first is not Lipschitz"
        case DefectKind.KINK:
            return f"A kink at {place}: the slope is {_both_sides(*defect.sides)}"
    return (
        f"A jump at {place}: the value is {_shown(defect.value)}, and the limit {_both_sides(*defect.sides)}"
    )


def _shown(constant: Expr | None) -> str:
    if constant is None:
        return "missing"
    value = approximately(constant)
    return (
        f"{float(value):.6g}"
        if value.is_zero() or 1e-300 < abs(value) < 1e300
        else value.str(3, radius=False)
    )


def _both_sides(left: Expr | None, right: Expr | None) -> str:
    text = f"{_shown(left)} on the left and {_shown(right)} on the right"
    if left and right and _shown(left) == _shown(right) and (gap := _shown(right - left)) != "0":
        return f"{text}, which differ by {gap}"
    return text


def schedule_premise(formula: Formula) -> Finding:
    conditions = decide_a2(formula)
    parts = conditions.parts
    failed = [name for name, part in parts.items() if part.holds is Truth.NO]
    undecided = [name for name, part in parts.items() if part.holds is Truth.UNKNOWN]
    evidence: dict[str, Any] = {"formula": str(formula), "failed": failed, "undecided": undecided}
    evidence["parts"] = {name: {"holds": part.holds.value, "why": part.why} for name, part in parts.items()}
    if (positive := conditions.positive).witness is not None:
        evidence["first_nonpositive" if positive.first else "nonpositive_at"] = positive.witness
    if failed:
        summary = " ".join(f"{_FAILURES[name]}: {parts[name].why}." for name in failed)
    elif undecided:
        summary = " ".join(f"Undecided whether {_QUESTIONS[name]}: {parts[name].why}." for name in undecided)
    else:
        summary = (
            f"The rates are positive; {conditions.sum_diverges.why}; and {conditions.squares_converge.why}."
        )
    return Finding("A2", formula.name, VERDICTS[conditions.holds], summary, evidence, required=True)
