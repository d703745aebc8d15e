"""Findings for the two kinds of evidence in `backproof paper`: tested properties, and counterexamples."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis.strategies import SearchStrategy

from backproof.checks.exhibits import Exhibit, Plot, Series
from backproof.checks.findings import Finding, Verdict, counted
from backproof.theory.lemmas.sides import Sides

T = TypeVar("T")


def counterexample(
    claim: str,
    subject: str,
    confirmed: Any,
    summary: str,
    evidence: Mapping[str, Any] | None = None,
    exhibits: Sequence[Exhibit] = (),
) -> Finding:
    """An expected refutation. Unless exact or ball arithmetic has `confirmed` it, the job fails."""
    verdict = Verdict.REFUTED if confirmed else Verdict.UNDECIDED
    summary = summary if confirmed else f"This was not confirmed: {summary}"
    return Finding(claim, subject, verdict, summary, evidence or {}, exhibits, expected=Verdict.REFUTED)


def check_property(
    claim: str, noun: str, examples: SearchStrategy[T], sides: Callable[[T], Sides], count: int, start: int
) -> Finding:
    """Try an inequality on `count` examples, from the seed `start`. Hypothesis shrinks a failure."""
    ratios: dict[str, float] = {}
    broken: list[tuple[T, Sides]] = []

    @seed(start)
    @settings(
        max_examples=count,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    @given(examples)
    def holds(example: T) -> None:
        left, right, *_ = found = sides(example)
        if left > right:
            broken.append((example, found))
            raise _Broken
        if left <= right and right > 0:
            ratios[repr(example)] = max(float(left / right), 0.0)

    subject = f"generated {noun}s"
    try:
        holds()
    except _Broken:
        example, (left, right, *_) = broken[-1]
        evidence = {"example": repr(example), "left": float(left), "right": float(right)}
        summary = f"{float(left):.6g} exceeds the bound {float(right):.6g} for {example}."
        return Finding(claim, subject, Verdict.REFUTED, summary, evidence)
    if not ratios:
        return Finding(claim, subject, Verdict.UNDECIDED, f"No {noun} gave a positive bound.", required=True)
    used = np.sort(list(ratios.values()))
    plot = Plot(
        "How much of the bound is used",
        "Each example is at or below 1. Those that come close show that the check could fail.",
        f"{noun}s, in order",
        "left side ÷ bound",
        [
            Series("examples", np.arange(1, len(used) + 1), used),
            Series("bound", [1, len(used)], [1, 1], "dashed"),
        ],
    )
    summary = (
        f"It held on {counted(len(used), f'distinct {noun}')}; the closest used {used[-1]:.1%} of its bound."
    )
    evidence = {"examples": len(used), "closest": max(ratios, key=ratios.__getitem__), "ratio": used[-1]}
    return Finding(claim, subject, Verdict.OBSERVED, summary, evidence, [plot])


class _Broken(Exception):
    pass
