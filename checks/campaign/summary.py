"""From the outcomes of many cases to one finding for each claim, and the campaign's tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from backproof.checks.campaign.failures import Failures, described
from backproof.checks.campaign.shards import CaseResult, ClaimResult, Extreme, Plan, Shard
from backproof.checks.campaign.sharp import TOLERANCE
from backproof.checks.exhibits import Exhibit, Plot, Series, Table
from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.run.computed import remarks
from backproof.checks.run.judging import median, times, unchecked
from backproof.theory.formulas.arithmetic import Array

_COUNTS = ("generated", "distinct", "discarded", "non-trivial")


@dataclass(frozen=True)
class Campaign:
    plan: Plan
    shards: Sequence[Shard]

    @property
    def outcomes(self) -> list[CaseResult]:
        return [outcome for shard in self.shards for outcome in shard.outcomes]

    def extreme(self, claim: str) -> Extreme | None:
        found = [shard.extremes[claim] for shard in self.shards if claim in shard.extremes]
        return max(found, key=lambda extreme: extreme.rank, default=None)

    def findings(self, failures: Failures, *, shrinking: bool = True) -> list[Finding]:
        claims = self.plan.claims
        suspects = {claim: worst for claim in claims if (worst := self.extreme(claim)) and worst.rank[0]}
        refuted = failures.confirmed(suspects, shrinking=shrinking)
        found = {
            claim: self._sharp() if claim == "sharp-decay" else self._finding(claim, refuted.get(claim))
            for claim in claims
        }
        if (step := found.get("trainer.step")) and step.failed:
            # In a case of one or two steps, a wrong step often looks like a wrong rate. A rate that is really
            # wrong fails far more cases than that.
            rate = found["trainer.rate"]
            if 0 < rate.evidence["failing_cases"] < 5 * step.evidence["failing_cases"]:
                why = "It cannot be judged until trainer.step is put right."
                found[rate.claim] = Finding(rate.claim, rate.subject, Verdict.SKIPPED, why, {"cases": 0})
        return [*found.values()]

    def counts(self) -> dict[str, int]:
        return dict(zip(_COUNTS, _counts(self.outcomes), strict=True))

    def headline(self) -> dict[str, str]:
        outcomes = self.outcomes
        figures = {name: f"{count:,}" for name, count in self.counts().items()}
        figures["pairs of activations"] = f"{len({outcome.activations for outcome in outcomes}):,}"
        if outcomes:
            means = np.mean([outcome.size for outcome in outcomes], axis=0)
            figures["mean size"] = "{:.1f} inputs, {:.1f} units, {:.1f} samples, {:.0f} cycles".format(*means)
        return figures

    def exhibits(self) -> list[Exhibit]:
        groups: dict[tuple[int, str, str], list[CaseResult]] = {}
        for outcome in self.outcomes:
            for place, (name, value) in enumerate(outcome.labels.items()):
                groups.setdefault((place, name, value), []).append(outcome)
        rows = [[name, value, *_counts(group)] for (_, name, value), group in sorted(groups.items())]
        caption = (
            "A case is discarded if the right trainer leaves its ball. "
            "It is non-trivial if it has two samples or "
            "more, and a lemma was measured above rounding."
        )
        return [Table("Cases", caption, ["by", "", *_COUNTS], rows)]

    def _finding(self, claim: str, refuted: Finding | None) -> Finding:
        results = [outcome.results[claim] for outcome in self.outcomes if claim in outcome.results]
        held = [result for result in results if result.verdict in (Verdict.PROVED, Verdict.OBSERVED)]
        suspects, slacks = (
            sum(result.suspect for result in results),
            np.array([r.slack for r in held if r.slack], float),
        )
        evidence: dict[str, Any] = {
            "cases": len(held),
            "failing_cases": suspects,
            "verdicts": dict(
                sorted(Counter("suspect" if r.suspect else str(r.verdict) for r in results).items())
            ),
            "cycles": sum(result.cycles for result in held),
            "slack": median(slacks),
        }
        computed = any(result.missed_premises is not None for result in results)
        evidence |= _measures(results, held) if computed else {}
        if refuted:
            evidence |= {"order": refuted.evidence["order"]} if computed else {}
            summary = f"Fails on {max(suspects, 1):,} of {counted(len(results), 'case')}. {refuted.summary}"
            return replace(
                refuted, subject=self.plan.subject, summary=summary, evidence={**refuted.evidence, **evidence}
            )
        # A float trainer's rounding may hide every limit, and the other strengths still answer for it.
        required = claim.startswith(("lemma", "trainer")) and not (
            claim.endswith("exact") and self.plan.trainer
        )
        if suspects:
            summary = (
                f"It seems to fail on {counted(suspects, 'case')}, but the worst of them was not confirmed."
            )
            summary += f" {worst.finding.summary}" if computed and (worst := self.extreme(claim)) else ""
            return Finding(claim, self.plan.subject, Verdict.UNDECIDED, summary, evidence, required=True)
        if not held:
            verdict = (
                Verdict.UNDECIDED if any(r.verdict == Verdict.UNDECIDED for r in results) else Verdict.SKIPPED
            )
            summary = "No case could check it."
            if computed:
                summary = unchecked(evidence["unresolved_cycles"], evidence["missed_premises"])
            return Finding(claim, self.plan.subject, verdict, summary, evidence, required=required)
        if computed:
            return self._computed(claim, evidence, len(results), slacks)
        summary, exhibits = _held(held, results), []
        if (tightest := self.extreme(claim)) and "worst" in tightest.finding.evidence and len(slacks):
            evidence["worst"] = {**tightest.finding.evidence["worst"], "case": described(tightest.case)}
            if not claim.endswith("exact"):
                summary += (
                    f" Median slack {times(evidence['slack'])}; least {times(evidence['worst']['slack'])}."
                )
                exhibits = [_histogram(slacks, evidence["worst"])]
        return Finding(claim, self.plan.subject, Verdict.OBSERVED, summary, evidence, exhibits, required)

    def _computed(self, claim: str, evidence: dict[str, Any], cases: int, slacks: Array) -> Finding:
        """The finding on a user's lemma that held."""
        tightest = self.extreme(claim)
        assert tightest
        worst = evidence["worst"] = {**tightest.finding.evidence["worst"], "case": described(tightest.case)}
        summary, exhibits = f"Held on {counted(evidence['cases'], 'case')}", [*tightest.finding.exhibits]
        summary += f" of {cases:,}." if evidence["cases"] < cases else "."
        if len(slacks):
            evidence["least_slack"] = min(evidence["least_slack"], worst["slack"])
            summary += f" Median slack {times(evidence['slack'])}; least {times(evidence['least_slack'])}."
            exhibits += [_histogram(slacks, worst)] if slacks.max() > 1.001 * slacks.min() else []
        summary += remarks(evidence)
        return Finding(claim, self.plan.subject, Verdict.OBSERVED, summary, evidence, exhibits, required=True)

    def _sharp(self) -> Finding:
        found = [shard.sharp for shard in self.shards if shard.sharp]
        if not found:
            return Finding("sharp-decay", self.plan.subject, Verdict.SKIPPED, "No problem was built for it.")
        worst = max(found, key=lambda f: (f.failed, f.holds, f.evidence["relative_error"]))
        held = sum(finding.holds for finding in found)
        summary = (
            f"Within {TOLERANCE:.0%} on {counted(held, 'problem')} built for it; "
            f"at worst {worst.evidence['relative_error']:.2%}."
        ) + f" Undecided on {len(found) - held:,}." * (held < len(found))
        return replace(
            worst,
            summary=summary if worst.holds else worst.summary,
            evidence={**worst.evidence, "cases": len(found)},
        )


def _measures(results: list[ClaimResult], held: list[ClaimResult]) -> dict[str, Any]:
    """Evidence on a user's lemma: the median order in η, and the least constant that serves every case."""
    orders, constants, slacks = (
        sorted(value for result in held if (value := getattr(result, name)) is not None)
        for name in ("order", "constant", "least_slack")
    )
    return {
        "least_slack": min(slacks, default=None),
        "order": orders[(len(orders) - 1) // 2] if orders else None,
        "constant": max(constants, default=None),
        "median_constant": median(np.array(constants)),
        "missed_premises": sum(result.missed_premises or 0 for result in results),
        "unresolved_cycles": sum(result.unresolved_cycles or 0 for result in results),
    }


def _held(held: list[ClaimResult], results: list[ClaimResult]) -> str:
    proved = all(result.verdict == Verdict.PROVED for result in held)
    undecided = sum(result.verdict == Verdict.UNDECIDED for result in results)
    rest = f", and undecided on {undecided:,}" if undecided else ""
    return f"{'Proved for' if proved else 'Held on'} {counted(len(held), 'case')}{rest}."


def _counts(outcomes: Sequence[CaseResult]) -> list[int]:
    return [
        len(outcomes),
        len({outcome.digest for outcome in outcomes}),
        sum(not outcome.results for outcome in outcomes),
        sum(outcome.size.samples > 1 and outcome.measured for outcome in outcomes),
    ]


def _histogram(slacks: Any, tightest: Mapping[str, Any]) -> Plot:
    counts, edges = np.histogram(np.log10(np.minimum(slacks, 1e290)), bins=24)
    bars = Series("cases", 10 ** ((edges[:-1] + edges[1:]) / 2), counts, "bars")
    caption = (
        "Each case's median of bound ÷ observed, which must be at least 1. Nearer to 1 is sharper. "
        f"The tightest was cycle {tightest['cycle']:,} of {tightest['case']}."
    )
    return Plot("The distribution of slack", caption, "slack", "cases", [bars], log_x=True)
