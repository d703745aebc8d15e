"""`test`: attack the lemmas with generated cases."""

import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from backproof.api.lemmas import Lemmas, named_lemmas
from backproof.api.profiles import DEFAULT_PROFILE, PROFILES
from backproof.api.trainers import named_trainer
from backproof.checks.campaign.examine import Examined
from backproof.checks.campaign.failures import Save, described
from backproof.checks.campaign.isolation import Isolation, accident_finding
from backproof.checks.campaign.shards import Plan, digest
from backproof.checks.campaign.summary import Campaign
from backproof.checks.campaign.variety import FEATURES, read_supports
from backproof.checks.campaign.workers import IsolatedFailures, run_plan
from backproof.checks.exhibits import Listing
from backproof.checks.findings import Finding
from backproof.impl.case import Case
from backproof.impl.files import PathLike, check_folder
from backproof.impl.processes import cores
from backproof.impl.rules import Rule
from backproof.impl.trainers import Trainer
from backproof.readers.arguments import whole
from backproof.readers.case import FAILURES, StoredCase, save_failure
from backproof.reports.report import Report
from backproof.theory.errors import InputError, suggestion

MAX_EXAMPLES = 1_000_000
_MATRIX_EXAMPLES = 100


def test(
    trainer: Trainer | str | None = None,
    *,
    examples: int | None = None,
    profile: str = DEFAULT_PROFILE,
    seed: int = 0,
    jobs: int | None = None,
    cluster: str | None = None,
    deep: bool = False,
    supports: Iterable[str] | None = None,
    lemmas: Lemmas | None = None,
    optimizer: Any = None,
    rule: str | Rule | None = None,
    fault: str | None = None,
    faults: bool = False,
    failures: PathLike = FAILURES,
) -> Report:
    """Check a trainer, or backproof's own, on `examples` generated cases, or as many as `profile` says.

    The seed alone decides the findings, whatever `jobs` (by default, the cores) and `cluster` are. A wrong
    step ends the campaign early. A failure is shrunk, confirmed and saved in the folder `failures`.
    Cases are the papers', or vary in the ways that the trainer's `supports` names. The keyword `supports`
    chooses some of those ways, and `deep` all of them. `fault` plants one of the known faults in place of a
    trainer, and `faults` adds the matrix of which check refutes which. After Ctrl-C the report is partial.

    With `lemmas`, functions of one cycle or `"file.py:name"`, those are attacked in place of the built-in
    ones, and `rule` may give the update that they are about.

    With `optimizer`, a PyTorch class or `"module:Class"`, the cases are gradients, settings and dtypes, and
    each of its steps is set against `rule`.
    """
    if profile not in PROFILES:
        raise InputError(f"There is no profile {profile!r}. {suggestion(profile, PROFILES)}")
    examples = whole("examples", PROFILES[profile] if examples is None else examples, 1, MAX_EXAMPLES)
    own = named_lemmas(lemmas)
    if optimizer is not None or (rule is not None and not own):
        if optimizer is None or trainer or fault or faults or own:
            raise InputError(
                "--rule goes with --lemma, as the built-in lemmas do not apply to it, or with --optimizer, "
                "which is tested alone, without a trainer, a lemma or a fault."
            )
        from backproof.api.optimizer import try_optimizer

        return try_optimizer(optimizer, rule, examples, whole("seed", seed, 0, 2**63 - 1))
    seed, jobs, named = (
        whole("seed", seed, 0, 2**63 - 1),
        None if jobs is None else whole("jobs", jobs, 1, 1024),
        named_trainer(trainer, fault),
    )
    asked = read_supports(FEATURES if deep else supports)
    if asked is not None and named.trainer and (named.supports is None or asked - named.supports):
        raise InputError(
            f"{named.name} does not support all of {', '.join(sorted(asked)) or 'the layered cases'}. "
            "Say what it can do with `train.supports`, and its cases will vary in those ways."
        )
    plan = Plan(
        examples,
        seed,
        named.name,
        named.trainer,
        named.biases,
        supports=named.supports if asked is None else asked,
    )
    if named.trainer or own:
        check_folder(failures)
    hunted = None
    if own:
        from backproof.api.conjectures import hunt, read_conjectures

        hunted = hunt(plan, read_conjectures(own, rule), jobs, cluster, failures)
        if not (named.trainer or faults) or hunted.partial:
            return hunted

    def save(name: str, case: Case, examined: Examined) -> Path:
        return save_failure(
            failures, name, StoredCase(case, named.trainer and named.name, examined.trajectory)
        )

    with Isolation(plan.trainer, jobs, len(plan.shards)) as isolation:
        shards, interrupted, accident = run_plan(plan, isolation, cluster, stop_early=bool(plan.trainer))
        campaign = Campaign(plan, shards)
        handler = IsolatedFailures(plan, save, named.flags, isolation=isolation, folder=Path(failures))
        try:
            findings = campaign.findings(handler, shrinking=not (interrupted or accident))
        except KeyboardInterrupt:
            findings, interrupted = campaign.findings(handler, shrinking=False), True
    if accident := accident or next(iter(handler.accidents), None):
        found = _saved(accident_finding(accident, named.name), accident.argument, save, named.flags)
        findings = [found if f.claim == found.claim and not f.failed else f for f in findings]
    stopped = len(shards) < len(plan.shards) and not interrupted
    if faults and not interrupted:
        from backproof.checks.campaign.matrix import fault_matrix

        interrupted = True
        with suppress(KeyboardInterrupt):
            findings.append(fault_matrix(min(examples, _MATRIX_EXAMPLES), seed, jobs=jobs or cores()))
            interrupted = False
    command = [
        "backproof",
        "test",
        "--examples",
        str(examples),
        "--seed",
        str(seed),
        *named.flags,
        *(word for name in sorted(asked or ()) for word in ("--supports", name)),
        *["--faults"] * faults,
    ]
    report = Report(
        f"Generated cases: {named.name}",
        findings,
        campaign.headline(),
        campaign.exhibits(),
        {"examples": examples, "trainer": named.name, "counts": campaign.counts()},
        ["The campaign stopped early, because of the failure."] * stopped,
        seed=seed,
        command=shlex.join(command)
        if named.flags or not named.trainer
        else f"backproof.test({named.name}, examples={examples}, seed={seed})",
        partial=interrupted,
    )
    if hunted is None:
        return report
    alone = (
        "The lemmas are checked on backproof's own cycles, since the trainer's cannot be taken again in Arb."
    )
    return replace(
        report,
        findings=[*findings, *hunted.findings],
        exhibits=[*report.exhibits, *(each for each in hunted.exhibits if isinstance(each, Listing))],
        choices=[*report.choices, *[alone] * bool(named.trainer)],
        command=f"{report.command}\n{hunted.command}",
    )


def _saved(finding: Finding, case: Case | None, save: Save, flags: Sequence[str]) -> Finding:
    """The finding, with the case on which the trainer crashed or hung saved.

    It is not shrunk, as each try would cost a new process or a long wait.
    """
    if case is None:
        return finding
    path = save(f"worst-{digest(case)}.json", case, Examined([finding]))
    replay = shlex.join(["backproof", "replay", str(path), *flags])
    return replace(
        finding,
        summary=f"On {described(case)}: {finding.summary}",
        evidence={**finding.evidence, "worst_case": str(path), "replay": replay},
        exhibits=[Listing("Replay the case", replay)],
    )


# So that pytest does not collect it from a module that imports it.
vars(test)["__test__"] = False
