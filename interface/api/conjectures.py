"""A user's lemmas in `test`, `verify` and `replay`."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from backproof.api.lemmas import Located, named_rule
from backproof.checks.campaign.reduction import ending_at, smallest_failing
from backproof.checks.exhibits import Listing
from backproof.checks.findings import Finding
from backproof.checks.run.conjectures import Conjectures, declared
from backproof.checks.run.sampling import FEW_CYCLES, Sampling
from backproof.impl.case import Case
from backproof.impl.conjecture.calling import UsersLemma, UsersRule
from backproof.impl.files import PathLike
from backproof.readers.case import StoredCase, parse_case, save_failure
from backproof.reports.report import Report
from backproof.theory.errors import InputError

if TYPE_CHECKING:
    from backproof.checks.campaign.shards import Plan


def read_conjectures(lemmas: Mapping[str, Located], rule: Any) -> Conjectures:
    if not lemmas:
        raise InputError(
            "The built-in lemmas do not apply to an update rule of your own. "
            "Give your own lemmas with --lemma."
        )
    inequalities = [declared(UsersLemma(function, name)) for name, (function, _) in lemmas.items()]
    places = {
        each.claim: found.place or f"FILE.py:{name}"
        for each, (name, found) in zip(inequalities, lemmas.items(), strict=True)
    }
    if rule is None or rule == "sgd":
        return Conjectures(inequalities, places)
    name, (function, place) = named_rule(rule)
    return Conjectures(
        inequalities, {**places, "rule": place or f"FILE.py:{name}"}, UsersRule(function, name)
    )


def hunt(
    plan: "Plan", conjectures: Conjectures, jobs: int | None, cluster: str | None, folder: PathLike
) -> Report:
    """Try to refute the user's lemmas on the generated cases of `plan`."""
    from backproof.checks.campaign.failures import described
    from backproof.checks.campaign.hunt import Hunt
    from backproof.checks.campaign.isolation import Isolation, Watched
    from backproof.checks.campaign.summary import Campaign
    from backproof.checks.campaign.workers import IsolatedFailures, run_plan

    subject = _subject(conjectures)
    plan = Hunt(plan.examples, plan.seed, subject, Watched(conjectures), plan.biases, supports=plan.supports)
    with Isolation(plan.trainer, jobs, len(plan.shards)) as isolation:
        shards, interrupted, accident = run_plan(plan, isolation, cluster, stop_early=True)
        campaign = Campaign(plan, shards)
        handler = IsolatedFailures(
            plan,
            lambda name, case, _: _save(conjectures, folder, name, case),
            isolation=isolation,
            folder=Path(folder),
        )
        findings = [] if accident else campaign.findings(handler, shrinking=not interrupted)
    if accident := accident or next(iter(handler.accidents), None):
        code = ", ".join(
            [*conjectures.claims, *[f"the rule {conjectures.rule_name}"] * bool(conjectures.rule_name)]
        )
        where = f" on {described(accident.argument)}" if accident.argument else ""
        raise InputError(f"The code of {code} {accident.what}{where}. Make it return normally.")
    ways = [word for name in sorted(plan.supports or ()) for word in ("--supports", name)]
    command = [
        "backproof",
        "test",
        "--examples",
        str(plan.examples),
        "--seed",
        str(plan.seed),
        *conjectures.flags,
        *ways,
    ]
    stopped = len(campaign.outcomes) < plan.examples and not interrupted
    return Report(
        f"Generated cases: your lemmas, for {subject}",
        [_replayable(finding, conjectures) for finding in findings],
        campaign.headline(),
        [*conjectures.listings, *campaign.exhibits()],
        {
            "examples": plan.examples,
            "lemmas": conjectures.claims,
            "rule": subject,
            "counts": campaign.counts(),
        },
        ["The campaign stopped early, as every lemma is refuted."] * stopped,
        seed=plan.seed,
        command=shlex.join(command),
        partial=interrupted,
    )


def along_run(conjectures: Conjectures, case: Case, subject: str, folder: PathLike) -> list[Finding]:
    """Check the user's lemmas along one run. A counterexample is shrunk, and saved in `folder`."""
    findings = conjectures.findings(case, subject, Sampling(), illustrate=True)
    for i, finding in enumerate(findings):
        if finding.failed:
            from backproof.checks.campaign.failures import described
            from backproof.checks.campaign.shards import digest

            failing = ending_at(case, finding.evidence["worst_cycle"])
            small = smallest_failing(
                conjectures.only(finding.claim), failing, replace(FEW_CYCLES, any_rate=False)
            )
            path = _save(conjectures, folder, f"smallest-{digest(small)}.json", small)
            summary = f"{finding.summary} The saved counterexample is {described(small)}."
            evidence = {**finding.evidence, "smallest_case": str(path)}
            findings[i] = _replayable(replace(finding, summary=summary, evidence=evidence), conjectures)
    return findings


def replay_lemmas(
    path: PathLike, data: Mapping[str, Any], lemmas: Mapping[str, Located], rule: Any
) -> Report:
    from backproof.checks.campaign.failures import described

    stored = parse_case(path, data)
    if not lemmas:
        found = f"is a counterexample to {' or '.join(stored.lemmas)}" if stored.lemmas else "is a case"
        raise InputError(f"{path} {found}, and holds no code. Name the lemma with --lemma file.py:name.")
    if stored.rule and rule is None:
        raise InputError(
            f"{path} was found under the rule {stored.rule}, and holds no code. Name the rule with "
            "--rule file.py:name, or ask for plain gradient steps with --rule sgd."
        )
    conjectures, findings = read_conjectures(lemmas, rule), []
    for claim in conjectures.claims:
        # Try the last cycle first. It is the one that failed, and sampling might not pick it to confirm.
        for sampling in (Sampling(any_rate=True, only_last=True), Sampling(any_rate=True)):
            (finding,) = conjectures.only(claim).findings(
                stored.case, _subject(conjectures), sampling, illustrate=True
            )
            if finding.failed:
                break
        findings.append(finding)
    return Report(
        f"Replay of {Path(path).name}: your lemmas, for {_subject(conjectures)}",
        findings,
        {"case": described(stored.case), "cycles": f"{stored.case.cycles:,}"},
        conjectures.listings,
        command=shlex.join(["backproof", "replay", str(path), *conjectures.flags]),
    )


def _subject(conjectures: Conjectures) -> str:
    return f"the rule {conjectures.rule_name}" if conjectures.rule_name else "gradient steps"


def _save(conjectures: Conjectures, folder: PathLike, name: str, case: Case) -> Path:
    """Save a counterexample. A run beyond the papers' needs the `layered` file format."""
    plain = case.objective.is_papers and case.batching.size in (1, None) and not case.momentum
    case = replace(case, layered=case.layered or not plain)
    return save_failure(folder, name, StoredCase(case, lemmas=conjectures.claims, rule=conjectures.rule_name))


def _replayable(finding: Finding, conjectures: Conjectures) -> Finding:
    """The finding, with a command for each of its saved cases that replays this lemma alone."""
    flags = conjectures.only(finding.claim).flags
    listings = [
        Listing(f"Replay the {role} case", shlex.join(["backproof", "replay", path, *flags]))
        for role in ("smallest", "worst")
        if (path := finding.evidence.get(f"{role}_case"))
    ]
    if not listings:
        return finding
    plots = [each for each in finding.exhibits if not isinstance(each, Listing)]
    return replace(
        finding, evidence={**finding.evidence, "replay": listings[0].text}, exhibits=[*listings, *plots]
    )
