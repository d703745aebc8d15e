"""What is done with a failure: shrink it, confirm it, and save it as data."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from backproof.checks.campaign.examine import Examined
from backproof.checks.campaign.shards import Extreme, Plan, digest
from backproof.checks.exhibits import Listing
from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.progress import progress
from backproof.impl.case import Case
from backproof.theory.objective import SQUARED

# Takes a name, a case and what was found on it, and says where it put them.
Save = Callable[[str, Case, Examined], Path]


@dataclass
class Failures:
    """`replay_flags` are those that name the trainer to `backproof replay`."""

    plan: Plan
    save: Save | None
    replay_flags: Sequence[str] = ()
    _examined: dict[str, Examined] = field(default_factory=dict)

    def confirmed(self, suspects: Mapping[str, Extreme], *, shrinking: bool) -> dict[str, Finding]:
        """For each suspected claim whose failure is confirmed, the finding on the smallest failing case."""
        if not suspects:
            return {}
        with progress("Shrinking and confirming the failure"):
            smallest = self.plan.smallest(suspects) if shrinking else {}
            found = {
                claim: self._refutation(claim, smallest.get(claim), worst.case)
                for claim, worst in suspects.items()
            }
        return {claim: finding for claim, finding in found.items() if finding}

    def _refutation(self, claim: str, smallest: Case | None, worst: Case) -> Finding | None:
        """Shrinking makes a numerical failure look marginal, so the worst case is kept too."""
        cases = {"smallest": smallest, "worst": worst}
        refuted = {
            role: (case, found)
            for role, case in cases.items()
            if case and (found := self._refuted(case, claim))
        }
        if not refuted:
            return None
        case, finding = next(iter(refuted.values()))
        summary = f"On {described(case)}: {finding.summary}"
        evidence, listings = dict(finding.evidence), []
        for role, (case, _) in refuted.items() if self.save else ():
            assert self.save
            path = self.save(f"{role}-{digest(case)}.json", case, self._examined[digest(case)])
            evidence[f"{role}_case"] = str(path)
            listings.append(
                Listing(
                    f"Replay the {role} case",
                    shlex.join(["backproof", "replay", str(path), *self.replay_flags]),
                )
            )
        if listings:
            evidence["replay"] = listings[0].text
        return replace(finding, summary=summary, evidence=evidence, exhibits=listings)

    def _refuted(self, case: Case, claim: str) -> Finding | None:
        if (key := digest(case)) not in self._examined:
            self._examined[key] = self.plan.examine(case, confirm=True)
        return next(
            (f for f in self._examined[key].findings if f.claim == claim and f.verdict == Verdict.REFUTED),
            None,
        )


def described(case: Case) -> str:
    objective, size = case.objective, case.batching.size or 1
    more = [f"the loss {case.loss}"] * (objective.loss != SQUARED) + [f"batches of {size}"] * (size > 1)
    details = [f"g = {case.g}", f"f = {case.f}", *more, *[str(case.inertia)] * (case.momentum > 0)]
    samples = counted(objective.samples, "sample")
    return f"a {objective.architecture} network with {', '.join(details)} and {samples}"
