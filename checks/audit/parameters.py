"""The audit of a family of formulas, over ranges of its parameters."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from backproof.checks.audit.figures import overlay
from backproof.checks.audit.premises import VERDICTS, activation_premise
from backproof.checks.exhibits import Table
from backproof.checks.findings import Finding
from backproof.theory.analysis.exact import approximately
from backproof.theory.analysis.ranges import steps
from backproof.theory.assumptions.activation import decide_a1
from backproof.theory.assumptions.parameters import Box, Interval, Region, bound, regions
from backproof.theory.formulas.expression import Expr
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.truth import Truth

Ranges = Mapping[str, tuple[Expr, Expr]]

_MOST_LISTED, _MOST_ROWS, _MOST_DRAWN = 4, 40, 5
_KEYS = {Truth.YES: "holds_for", Truth.NO: "fails_for", Truth.UNKNOWN: "undecided_for"}


def audit_family(formula: Formula, ranges: Ranges, on: tuple[float, float]) -> Finding:
    """(A1) is proved if it holds for every value in the ranges, and refuted if it fails for some."""
    found = regions(formula, ranges, lambda member: decide_a1(member).holds)
    finding = family_finding("A1", formula, found, activation_premise)
    return replace(finding, exhibits=[*finding.exhibits, *overlay(drawn_members(formula, found), on)])


def family_finding(
    claim: str, formula: Formula, found: list[Region], premise: Callable[[Formula], Finding]
) -> Finding:
    """One finding for all the regions of parameter values.

    A *member* of the family is the formula with one value for each parameter. `premise` judges a member, and
    is used to explain why a region fails.
    """
    texts = {holds: _listed([region.box for region in found if region.holds is holds]) for holds in _KEYS}
    holding, failing, undecided = texts.values()
    evidence: dict[str, Any] = {
        "formula": str(formula),
        **{key: texts[holds] for holds, key in _KEYS.items()},
    }
    evidence["regions"] = [
        {
            "verdict": str(VERDICTS[region.holds]),
            "parameters": {name: _data(side) for name, side in region.box.items()},
        }
        for region in found
    ]
    if holding:
        sentences = [f"Holds{' only' if failing and not undecided else ''} for {holding}."]
    else:
        sentences = ["Holds for no value that was decided." if undecided else f"Fails for all of {failing}."]
    if failing:
        witness = _member(formula, next(region.box for region in found if region.holds is Truth.NO))
        fault = premise(witness)
        evidence = dict(fault.evidence) | evidence | {"witness": witness.name}
        sentences.append(f"Take {witness.name}. {fault.summary}")
    if undecided:
        sentences.append(f"Undecided for {undecided}.")
    rows = [[_listed([region.box]), VERDICTS[region.holds]] for region in found[:_MOST_ROWS]]
    caption = "Each verdict covers every value in its row, not only a sample of them."
    if len(found) > _MOST_ROWS:
        caption += f" These are the first {_MOST_ROWS} of {len(found)} regions; the evidence has them all."
    table = Table(f"({claim}) by parameter", caption, ["values", f"({claim})"], rows)
    verdict = VERDICTS[Truth.all(region.holds for region in found)]
    return Finding(claim, formula.name, verdict, " ".join(sentences), evidence, [table], required=True)


def drawn_members(formula: Formula, found: list[Region]) -> list[Formula]:
    """A few of the family's formulas to plot: from inside each region, and from the ends that it includes."""
    boxes: list[Box] = []
    for box in (region.box for region in found):
        lowest = {name: Interval.single(side.low) for name, side in box.items() if side.includes_low}
        highest = {name: Interval.single(side.high) for name, side in box.items() if side.includes_high}
        boxes += [box | lowest, box, box | highest]
    members = dict.fromkeys(_member(formula, box) for box in boxes)
    drawable = [member for member in members if all(node.op != "unknown" for node in steps(member.expr))]
    return drawable[:: len(drawable) // (_MOST_DRAWN + 1) + 1]


def _float(value: Expr) -> float:
    return float(approximately(value))


def _member(formula: Formula, box: Box) -> Formula:
    values = {name: side.inner_value for name, side in box.items()}
    label = ", ".join(f"{name} = {_shown(value)}" for name, value in values.items())
    return Formula(bound(formula, values).expr, formula.variable, label)


def _data(side: Interval) -> dict[str, float | bool]:
    return side._asdict() | {"low": _float(side.low), "high": _float(side.high)}


def _listed(boxes: list[Box]) -> str:
    texts = [" with ".join(_inequality(name, side) for name, side in box.items()) for box in boxes]
    more = f" and {len(texts) - _MOST_LISTED} more" if len(texts) > _MOST_LISTED else ""
    return ", ".join(texts[:_MOST_LISTED]) + more


def _inequality(name: str, side: Interval) -> str:
    if side.is_single:
        return f"{name} = {_shown(side.low)}"
    below, above = ("≤" if included else "<" for included in (side.includes_low, side.includes_high))
    return f"{_shown(side.low)} {below} {name} {above} {_shown(side.high)}"


def _shown(value: Expr) -> str:
    """A parameter's value as text. A short rational is exact, as rounding could move it to another region."""
    text = str(Formula(value)) if value.op == "num" else ""
    return text if 0 < len(text) <= 80 else f"{_float(value):.10g}"
