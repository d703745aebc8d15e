"""A campaign on a user's lemmas. It leaves out the built-in checks, and pushes its tightest cases further."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from backproof.checks.campaign.examine import Examined
from backproof.checks.campaign.pushing import promising, pushed
from backproof.checks.campaign.reduction import ending_at, smallest_failing
from backproof.checks.campaign.shards import Burst, Extreme, Plan, Shard, steered_bursts
from backproof.checks.findings import Finding
from backproof.checks.run.conjectures import Conjectures
from backproof.checks.run.sampling import FEW_CYCLES
from backproof.impl.case import Case
from backproof.impl.pulse import current_pulse, guarded

_LAST_CYCLE = replace(FEW_CYCLES, only_last=True)
_PLOTTED = replace(FEW_CYCLES, screened=100, seconds=0.1)
# Steering takes no notice of a tightness below minus this.
_LOOSEST = 20.0


@dataclass(frozen=True)
class Hunt(Plan):
    """A campaign on a user's lemmas. They take the place of `trainer`, so they run in the same workers."""

    @property
    def conjectures(self) -> Conjectures:
        found = getattr(self.trainer, "trainer", self.trainer)
        assert isinstance(found, Conjectures)
        return found

    @property
    def claims(self) -> Sequence[str]:
        return self.conjectures.claims

    def bursts(self, number: int, seeds: Iterator[int]) -> Iterator[Burst]:
        """Only the papers' runs are cheap to train for long.

        For others, just the first burst has long runs.
        """
        slow = self.supports is not None or self.conjectures.rule_name is not None
        for place, burst in enumerate(steered_bursts(seeds)):
            yield burst._replace(brief=slow and place > 0)

    def examine(self, case: Case, *, confirm: bool = False, brief: bool = False) -> Examined:
        """A case that is to be confirmed ends with the cycle that failed."""
        if pulse := current_pulse():
            pulse.give(case)
        return Examined(self.conjectures.findings(case, self.subject, _LAST_CYCLE if confirm else FEW_CYCLES))

    def severity(self, finding: Finding) -> float:
        """Of cases that are equally tight, one with more cycles has more to plot."""
        return (
            1e6
            if finding.failed
            else float(finding.evidence["tightness"] + 1e-12 * finding.evidence["cycles"])
        )

    def tightness(self, findings: Sequence[Finding]) -> float | None:
        scores = [f.evidence["tightness"] for f in findings if f.holds or f.failed]
        return sum(max(_LOOSEST + score, 1.0) for score in scores) if scores else None

    def settled(self, shards: Sequence[Shard]) -> bool:
        refuted = {
            claim for shard in shards for claim, worst in shard.extremes.items() if worst.finding.failed
        }
        return refuted >= set(self.claims)

    def is_over(self, shard: Shard) -> bool:
        return self.settled([shard])

    def finish(self, shard: Shard, seed: int, tried: Sequence[tuple[Case, Examined]]) -> None:
        for claim, worst in shard.extremes.items():
            alone, plotted = self.conjectures.only(claim), None
            if worst.finding.holds:
                (plotted,) = alone.findings(worst.case, self.subject, _PLOTTED, illustrate=True)
                worst = self._tighter(worst, worst.case, plotted)
            for case, finding in promising(claim, tried):
                if worst.finding.holds:
                    with guarded():
                        case = pushed(alone, case, finding, seed)
                    worst = self._tighter(worst, case, *alone.findings(case, self.subject, _LAST_CYCLE))
            if worst.finding.failed:
                worst = worst._replace(case=ending_at(worst.case, worst.finding.evidence["worst_cycle"]))
            elif plotted:
                worst = worst._replace(finding=replace(worst.finding, exhibits=plotted.exhibits))
            shard.extremes[claim] = worst

    def _tighter(self, worst: Extreme, case: Case, finding: Finding) -> Extreme:
        rank = finding.failed, self.severity(finding)
        better = rank > worst.rank and (finding.failed or finding.holds)
        return Extreme(rank, case, finding, worst.burst) if better else worst

    def smallest(self, suspects: Mapping[str, Extreme]) -> Mapping[str, Case | None]:
        return {
            claim: smallest_failing(self.conjectures.only(claim), worst.case, FEW_CYCLES)
            for claim, worst in suspects.items()
            if worst.finding.failed
        }
