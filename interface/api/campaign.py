"""`test`: attack the lemmas with generated cases."""

import shlex
from contextlib import suppress
from pathlib import Path

from backproof.api.profiles import DEFAULT_PROFILE, PROFILES
from backproof.api.trainers import named_trainer
from backproof.checks.campaign.examine import Examined
from backproof.checks.campaign.failures import Failures
from backproof.checks.campaign.shards import Plan
from backproof.checks.campaign.summary import Campaign
from backproof.checks.campaign.workers import run_shards
from backproof.impl.case import Case
from backproof.impl.files import PathLike, check_folder
from backproof.impl.trainers import Trainer
from backproof.readers.arguments import whole
from backproof.readers.case import StoredCase, write_case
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
    jobs: int = 1,
    cluster: str | None = None,
    fault: str | None = None,
    faults: bool = False,
    failures: PathLike = "backproof-failures",
) -> Report:
    """Check a trainer, or backproof's own, on `examples` generated cases, or as many as `profile` says.

    The seed alone decides the findings, whatever `jobs` and `cluster` are. A failure is shrunk, confirmed
    and saved in the folder `failures`. `fault` plants one of the known faults in place of a trainer, and
    `faults` adds the matrix of which check refutes which. After Ctrl-C the report is partial.
    """
    if profile not in PROFILES:
        raise InputError(f"There is no profile {profile!r}. {suggestion(profile, PROFILES)}")
    examples = whole("examples", PROFILES[profile] if examples is None else examples, 1, MAX_EXAMPLES)
    seed, jobs, named = (
        whole("seed", seed, 0, 2**63 - 1),
        whole("jobs", jobs, 1, 1024),
        named_trainer(trainer, fault),
    )
    plan = Plan(examples, seed, named.name, named.trainer, named.biases)
    if named.trainer:
        check_folder(failures)

    def save(name: str, case: Case, examined: Examined) -> Path:
        check_folder(failures)
        Path(failures).mkdir(parents=True, exist_ok=True)
        write_case(
            path := Path(failures) / name, StoredCase(case, named.trainer and named.name, examined.recording)
        )
        return path

    shards, interrupted = run_shards(plan, jobs=jobs, cluster=cluster)
    campaign, handler = Campaign(plan, shards), Failures(plan, save, named.flags)
    try:
        findings = campaign.findings(handler, shrinking=not interrupted)
    except KeyboardInterrupt:
        findings, interrupted = campaign.findings(handler, shrinking=False), True
    if faults and not interrupted:
        from backproof.checks.campaign.matrix import fault_matrix

        interrupted = True
        with suppress(KeyboardInterrupt):
            findings.append(fault_matrix(min(examples, _MATRIX_EXAMPLES), seed, jobs=jobs))
            interrupted = False
    command = [
        "backproof",
        "test",
        "--examples",
        str(examples),
        "--seed",
        str(seed),
        *named.flags,
        *["--faults"] * faults,
    ]
    return Report(
        f"Generated cases: {named.name}",
        findings,
        campaign.headline(),
        campaign.exhibits(),
        {"examples": examples, "trainer": named.name, "counts": campaign.counts()},
        seed=seed,
        command=shlex.join(command)
        if named.flags or not named.trainer
        else f"backproof.test({named.name}, examples={examples}, seed={seed})",
        partial=interrupted,
    )


# So that pytest does not collect it from a module that imports it.
vars(test)["__test__"] = False
