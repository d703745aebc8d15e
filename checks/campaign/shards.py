"""A campaign's unit of work. A shard depends only on the plan and its own number, wherever it runs."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import hypothesis
import numpy as np
from hypothesis import HealthCheck, Phase, Verbosity, given, settings, target

from backproof.checks.campaign.cases import ALL_METHODS, ONLINE, Labelled, labelled_cases
from backproof.checks.campaign.examine import Examined, examine, is_suspect, severity
from backproof.checks.campaign.sharp import sharp_decay
from backproof.checks.findings import Finding, Verdict
from backproof.impl.case import Case
from backproof.impl.trainers import Trainer
from backproof.theory.formulas.formula import Formula

SHARD_SIZE = 50
STEERED = ("lemma-4.4.local", "lemma-4.5.local")
_SHRINKING_TRIES = 250


@dataclass(frozen=True)
class Plan:
    """Without a `trainer`, backproof's own is tested, with every method, biases and penalties."""

    examples: int
    seed: int
    subject: str
    trainer: Trainer | None = None
    biases: bool = False
    g: Formula | None = None
    f: Formula | None = None

    @property
    def shards(self) -> range:
        return range(-(-self.examples // SHARD_SIZE))

    def examine(self, case: Case, *, confirm: bool = False) -> Examined:
        return examine(case, self.subject, self.trainer, confirm=confirm)


class Result(NamedTuple):
    verdict: Verdict
    suspect: bool
    slack: float | None
    cycles: int


class Outcome(NamedTuple):
    """All that is kept of a case. A discarded one has no results."""

    digest: str
    activations: str
    labels: dict[str, str]
    size: tuple[int, int, int, int]  # inputs, units, samples, cycles
    results: dict[str, Result]


class Extreme(NamedTuple):
    rank: tuple[bool, float]  # whether it is a suspect, then its severity
    case: Case
    finding: Finding


@dataclass
class Shard:
    number: int
    outcomes: list[Outcome] = field(default_factory=list)
    extremes: dict[str, Extreme] = field(default_factory=dict)
    sharp: Finding | None = None


def digest(case: Case) -> str:
    text = f"{case.g} {case.f} {case.schedule} {case.method} {case.cycles} {case.seed} {case.problem.penalty}"
    numbers = np.concatenate([case.inputs.ravel(), case.targets, case.start])
    return hashlib.sha256(text.encode() + numbers.tobytes()).hexdigest()[:12]


def run_shard(plan: Plan, number: int) -> Shard:
    """Every other shard steers toward the least slack. Steering varies one case, so the rest only explore."""
    shard, steer = Shard(number), number % 2 == 1

    def record(labelled: Labelled) -> None:
        case, examined = labelled.case, plan.examine(labelled.case)
        results = {}
        # Two findings on one claim are (A1) for g and for f, of which the worse is kept.
        for finding in (
            ()
            if examined.left_ball
            else sorted(examined.findings, key=lambda f: (is_suspect(f), not f.holds))
        ):
            rank, evidence = (is_suspect(finding), severity(finding)), finding.evidence
            results[finding.claim] = Result(
                finding.verdict, rank[0], evidence.get("slack"), evidence.get("cycles", 0)
            )
            if (rank[0] or finding.holds) and (
                finding.claim not in shard.extremes or rank > shard.extremes[finding.claim].rank
            ):
                shard.extremes[finding.claim] = Extreme(rank, case, finding)
        size = (
            case.problem.width - case.problem.hidden_bias,
            case.problem.hidden,
            case.problem.samples,
            case.cycles,
        )
        shard.outcomes.append(Outcome(digest(case), f"{case.g}; {case.f}", labelled.labels, size, results))
        if steer:
            slacks = [results[claim].slack for claim in STEERED if claim in results]
            target(max((1 / slack for slack in slacks if slack), default=0.0))

    _explore(plan, number, record, [Phase.generate, Phase.target] if steer else [Phase.generate])
    if plan.trainer is None and plan.g is None and plan.f is None:
        shard.sharp = sharp_decay(_shard_seed(plan, number), plan.subject)
    return shard


class _Failed(Exception):
    pass


def shrink(plan: Plan, number: int, claim: str) -> Case | None:
    """The smallest case that Hypothesis finds, in a bounded number of tries, on which the claim seems to fail."""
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
        _explore(plan, number, attempt, [Phase.generate, Phase.shrink])
    # Hypothesis ends by running its smallest example once more.
    return failures[-1] if failures else None


def _shard_seed(plan: Plan, number: int) -> int:
    return int(np.random.SeedSequence([plan.seed, number]).generate_state(1)[0])


def _explore(plan: Plan, number: int, visit: Callable[[Labelled], None], phases: list[Phase]) -> None:
    own, seed = plan.trainer is None, _shard_seed(plan, number)
    strategy = labelled_cases(
        g=plan.g,
        f=plan.f,
        biases=None if own or plan.biases else False,
        methods=ALL_METHODS if own else ONLINE,
        penalties=own,
        adaptive=own,
        salt=seed,
    )

    @hypothesis.seed(seed)
    @settings(
        # Named, so that neither a user's profile nor CI=true changes a campaign.
        settings.get_profile("default"),
        max_examples=min(SHARD_SIZE, plan.examples - number * SHARD_SIZE),
        phases=phases,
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
