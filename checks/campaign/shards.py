"""A campaign's unit of work. A shard depends only on the plan and its own number, wherever it runs."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count, takewhile
from typing import NamedTuple

import hypothesis
import numpy as np
from hypothesis import HealthCheck, Phase, Verbosity, given, settings, target

from backproof.checks.campaign.cases import ALL_METHODS, ONLINE, Labelled, labelled_cases
from backproof.checks.campaign.claims import claims_checked
from backproof.checks.campaign.examine import Examined, examine, is_suspect, severity
from backproof.checks.campaign.sharp import sharp_decay
from backproof.checks.findings import Finding, Verdict
from backproof.checks.run.inequalities import steering_claims
from backproof.impl.case import Case
from backproof.impl.trainers import Trainer
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.global_state import own_settings

SHARD_SIZE = 50
_BURST, _STEERED_BURST, _FEW_LONG_RUNS = 10, 3, 3
_SHRINKING_TRIES = 250


@dataclass(frozen=True)
class Plan:
    """Without a `trainer`, backproof's own is tested, with every method, biases and penalties.

    Cases go beyond the papers' in the ways of `supports`.
    """

    examples: int
    seed: int
    subject: str
    trainer: Trainer | None = None
    biases: bool = False
    g: Formula | None = None
    f: Formula | None = None
    supports: frozenset[str] | None = None

    @property
    def shards(self) -> range:
        return range(-(-self.examples // SHARD_SIZE))

    def examine(self, case: Case, *, confirm: bool = False, brief: bool = False) -> Examined:
        # Entering `own_settings` once is quicker than in each check. A user's trainer must run outside it.
        with nullcontext() if self.trainer else own_settings():
            return examine(case, self.subject, self.trainer, confirm=confirm, brief=brief)

    @property
    def claims(self) -> Sequence[str]:
        return claims_checked(own_trainer=self.trainer is None, layered=self.supports is not None)

    def bursts(self, number: int, seeds: Iterator[int]) -> Iterator[Burst]:
        """The short runs of Hypothesis that make up a shard. A long run mostly varies its earlier cases.

        A user's steps are costly, and nearly every fault shows in a few of them. So a trainer gets some long
        cases, for the faults that come late, and then short ones. Those take each network twice, with other
        numbers, so that a framework compiles half as often.
        """
        if self.trainer is None:
            yield from steered_bursts(seeds)
        yield Burst(seed := next(seeds), seed, _FEW_LONG_RUNS if number else _BURST)
        for seed in seeds:
            yield from (Burst(seed, salt, _BURST + 2, brief=True) for salt in (seed, seed + 1))

    def severity(self, finding: Finding) -> float:
        return severity(finding)

    def tightness(self, findings: Sequence[Finding]) -> float | None:
        """The score that Hypothesis is asked to raise: Σ 1/slack, or None if no inequality was measured."""
        slacks = [f.evidence.get("slack") for f in findings if f.claim in steering_claims()]
        return sum(1 / slack for slack in slacks if slack) if any(slacks) else None

    def settled(self, shards: Sequence[Shard]) -> bool:
        """Whether further shards would add nothing, as a step is wrong."""
        last = [each for shard in shards[-1:] for each in shard.extremes.items()]
        return any(claim.startswith("trainer.") and extreme.finding.failed for claim, extreme in last)

    def is_over(self, shard: Shard) -> bool:
        """Whether a shard may end before it has all of its cases."""
        return False

    def finish(self, shard: Shard, seed: int, tried: Sequence[tuple[Case, Examined]]) -> None:
        """What is done once for each shard, after the cases that were `tried`."""
        if self.trainer is None and self.g is None and self.f is None and self.supports is None:
            shard.sharp = sharp_decay(seed, self.subject)

    def smallest(self, suspects: Mapping[str, Extreme]) -> Mapping[str, Case | None]:
        """A small failing case for each claim.

        One that breaks a lemma has a wrong step, so it serves them all.
        """
        claim = min(
            suspects, key=lambda claim: (not claim.endswith("local"), not claim.startswith("lemma"), claim)
        )
        return dict.fromkeys(suspects, _shrunk(self, suspects[claim].burst, claim))


class Burst(NamedTuple):
    """A few cases, whose structure comes from `seed` and whose numbers also from `salt`.

    The second half of a `steered` burst is drawn toward the least slack. A `brief` one has short runs.
    """

    seed: int
    salt: int
    cases: int = _BURST
    steered: bool = False
    brief: bool = False


class ClaimResult(NamedTuple):
    verdict: Verdict
    suspect: bool
    slack: float | None
    cycles: int
    # Only a user's lemma has the remaining fields.
    order: float | None
    constant: float | None
    least_slack: float | None
    missed_premises: int | None
    unresolved_cycles: int | None


class Size(NamedTuple):
    inputs: int
    units: int
    samples: int
    cycles: int


class CaseResult(NamedTuple):
    """All that is kept of a case. A discarded one has no results."""

    digest: str
    activations: str
    labels: dict[str, str]
    size: Size
    results: dict[str, ClaimResult]
    measured: bool


class Extreme(NamedTuple):
    rank: tuple[bool, float]  # whether it is a suspect, then its severity
    case: Case
    finding: Finding
    burst: Burst  # that found it


@dataclass
class Shard:
    number: int
    outcomes: list[CaseResult] = field(default_factory=list)
    extremes: dict[str, Extreme] = field(default_factory=dict)
    sharp: Finding | None = None

    def add(self, plan: Plan, key: str, labelled: Labelled, examined: Examined, burst: Burst) -> float:
        """Record a case, and return its score for steering.

        That is 0 for one step, where any bound is tight.
        """
        case, results = labelled.case, {}
        # Two findings on one claim are (A1) for g and for f, of which the worse is kept.
        for finding in (
            ()
            if examined.left_ball
            else sorted(examined.findings, key=lambda f: (is_suspect(f), not f.holds))
        ):
            claim, rank, evidence = (
                finding.claim,
                (is_suspect(finding), plan.severity(finding)),
                finding.evidence,
            )
            results[claim] = ClaimResult(
                finding.verdict,
                rank[0],
                evidence.get("slack"),
                evidence.get("cycles", 0),
                *map(evidence.get, ClaimResult._fields[4:]),
            )
            if (rank[0] or finding.holds) and (
                claim not in self.extremes or rank > self.extremes[claim].rank
            ):
                self.extremes[claim] = Extreme(rank, case, finding, burst)
        size = Size(case.objective.widths[0], sum(case.objective.hidden), case.objective.samples, case.cycles)
        tightness = plan.tightness(examined.findings) if results else None
        activations = f"{case.g}; {case.f}"
        self.outcomes.append(
            CaseResult(key, activations, labelled.labels, size, results, tightness is not None)
        )
        return tightness if tightness and case.steps > 1 else 0.0


def digest(case: Case) -> str:
    objective, batching = case.objective, case.batching
    settings = (case.schedule, case.cycles, batching.method, batching.seed, batching.size, case.inertia)
    text = " ".join(
        map(str, (case.g, case.f, case.loss, objective.penalty, objective.penalty_shape, *settings))
    )
    rates = np.zeros(0) if case.given_rates is None else case.given_rates
    numbers = np.concatenate([objective.inputs, objective.targets, case.start, rates], axis=None)
    return hashlib.sha256(text.encode() + numbers.tobytes()).hexdigest()[:12]


def steered_bursts(seeds: Iterator[int]) -> Iterator[Burst]:
    """Fresh cases, and one longer burst that is steered."""
    for place, seed in enumerate(seeds):
        yield Burst(seed, seed, 2 * _BURST + 1, True) if place == _STEERED_BURST else Burst(seed, seed)


def run_shard(plan: Plan, number: int) -> Shard:
    shard, due = Shard(number), min(SHARD_SIZE, plan.examples - number * SHARD_SIZE)
    scores: dict[str, float] = {}
    tried: list[tuple[Case, Examined]] = []

    def is_open() -> bool:
        return len(scores) < due and not plan.is_over(shard)

    def score(burst: Burst, labelled: Labelled) -> float:
        if (key := digest(labelled.case)) not in scores and is_open():
            examined = plan.examine(labelled.case, brief=burst.brief)
            tried.append((labelled.case, examined._replace(trajectory=None)))
            scores[key] = shard.add(plan, key, labelled, examined, burst)
        return scores.get(key, 0.0)

    def steer(burst: Burst, visits: Iterator[int], labelled: Labelled) -> None:
        if next(visits):
            target(score(burst, labelled))

    # Every burst opens with the same structure, the simplest, which is passed over.
    seeds = (_seed(plan, number, burst) for burst in count())
    for burst in takewhile(lambda _: is_open(), plan.bursts(number, seeds)):
        examples = 1 + (burst.cases if burst.steered or burst.brief else min(burst.cases, due - len(scores)))
        if burst.steered:
            _explore(plan, burst, partial(steer, burst, count()), examples, [Phase.target])
            continue
        # Drawing them all first keeps each job's code in the processor's cache, and saves a tenth.
        drawn: list[Labelled] = []
        _explore(plan, burst, drawn.append, examples, [])
        for labelled in drawn[1:]:
            score(burst, labelled)
    plan.finish(shard, _seed(plan, number, 0), tried)
    return shard


class _Failed(Exception):
    pass


def _shrunk(plan: Plan, burst: Burst, claim: str) -> Case | None:
    """The smallest case on which the claim seems to fail that Hypothesis finds in a few hundred tries."""
    known: dict[str, bool] = {}
    failures: list[Case] = []
    tries = 0

    def attempt(labelled: Labelled) -> None:
        nonlocal tries
        if (key := digest(labelled.case)) not in known and tries < _SHRINKING_TRIES:
            examined = plan.examine(labelled.case)
            known[key] = not examined.left_ball and any(
                f.claim == claim and is_suspect(f) for f in examined.findings
            )
            tries += bool(failures)
        if known.get(key):
            failures.append(labelled.case)
            raise _Failed

    with suppress(_Failed, hypothesis.errors.Flaky):
        _explore(plan, burst, attempt, SHARD_SIZE, [Phase.shrink])
    # Hypothesis ends by running its smallest example once more.
    return failures[-1] if failures else None


def _seed(plan: Plan, number: int, burst: int) -> int:
    return int(np.random.SeedSequence([number, burst, plan.seed]).generate_state(1)[0])


def _explore(
    plan: Plan, burst: Burst, visit: Callable[[Labelled], None], examples: int, phases: list[Phase]
) -> None:
    own = plan.trainer is None
    strategy = labelled_cases(
        g=plan.g,
        f=plan.f,
        biases=None if own or plan.biases else False,
        methods=ALL_METHODS if own else ONLINE,
        penalties=own,
        adaptive=own,
        supports=plan.supports,
        salt=burst.salt,
        brief=burst.brief,
    )

    @hypothesis.seed(burst.seed)
    @settings(
        # The default profile is named, so that neither a user's profile nor CI=true changes a campaign.
        settings.get_profile("default"),
        max_examples=examples,
        phases=[Phase.generate, *phases],
        database=None,
        deadline=None,
        derandomize=False,
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @given(strategy)
    def explore(labelled: Labelled) -> None:
        visit(labelled)

    explore()
