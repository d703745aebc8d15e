"""`replay`: check a saved case again, or recheck the certificate in a JSON report."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from backproof.api.lemmas import Lemmas, named_lemmas
from backproof.checks.findings import Finding
from backproof.impl.files import PathLike
from backproof.impl.trainers import Trainer
from backproof.readers.files import read_json
from backproof.readers.report import parse_report
from backproof.reports.report import Report
from backproof.theory.errors import InputError


def replay(
    path: PathLike,
    *,
    trainer: Trainer | str | None = None,
    fault: str | None = None,
    lemmas: Lemmas | None = None,
    rule: Any = None,
) -> Report:
    """A case is run through `trainer`. Without one, the weights that were recorded with it are checked.

    A counterexample to a lemma is data too, so it needs the `lemmas`, and the `rule` if it had one.
    """
    data = read_json(path)
    if "findings" in data:
        report = _certificate(path, data)
    elif (own := named_lemmas(lemmas)) or rule is not None or data.get("lemmas"):
        from backproof.api.conjectures import replay_lemmas

        if trainer or fault:
            raise InputError(
                "A lemma is checked on backproof's own cycles. Leave out the trainer, or give its --rule."
            )
        report = replay_lemmas(path, data, own, rule)
    else:
        report = _case(path, data, trainer, fault)
    return replace(report, inputs={"file": str(path), **report.inputs})


def _case(
    path: PathLike, data: Mapping[str, Any], trainer: Trainer | str | None, fault: str | None
) -> Report:
    from backproof.api.trainers import named_trainer
    from backproof.checks.campaign.examine import examine
    from backproof.checks.campaign.failures import described
    from backproof.checks.campaign.isolation import isolated_findings
    from backproof.checks.run.compiling import compile_loop
    from backproof.checks.run.effort import THOROUGH
    from backproof.readers.case import parse_case

    stored, named = parse_case(path, data), named_trainer(trainer, fault)
    trajectory, subject, choices = None, named.name, []
    if (stored.trainer or stored.trajectory) and not named.trainer:
        if stored.trajectory is None:
            raise InputError(
                f"{path} holds no weights, as its trainer stopped early. Name the trainer with --trainer."
            )
        trajectory, subject = stored.trajectory, f"the recorded weights of {stored.trainer or 'a trainer'}"
        choices = [
            "No trainer is named, so the recorded weights are checked. "
            "Use --trainer to run the code as it is now."
        ]
    if named.trainer and stored.case.layered != (named.supports is not None):
        has, yields = ("has no", "(u, V)") if stored.case.layered else ("has", "layers")
        raise InputError(
            f"{subject} {has} `supports`, so it yields {yields}, and {path} is a case of the other kind."
        )
    compile_loop(papers=stored.case.is_papers, layered=not stored.case.is_papers)

    def examined(trainer: Trainer | None) -> list[Finding]:
        return examine(stored.case, subject, trainer, trajectory, confirm=True, effort=THOROUGH).findings

    findings = isolated_findings(named.trainer, subject, examined)
    return Report(
        f"Replay of {Path(path).name}: {subject}",
        findings,
        {"case": described(stored.case), "cycles": f"{stored.case.cycles:,}"},
        choices=choices,
        command=shlex.join(["backproof", "replay", str(path), *named.flags]),
    )


def _certificate(path: PathLike, data: Mapping[str, Any]) -> Report:
    from backproof.readers.certificate import recheck_stored

    report = parse_report(path, data)
    stored = [f for f in report.findings if f.claim == "convergence" and f.evidence.get("certificate")]
    if not stored:
        raise InputError(
            f"{path} is a report with no certificate. Give a saved case, "
            "or the JSON of a `verify --certify` that closed."
        )
    findings = [found for finding in stored for found in recheck_stored(finding, report)]
    return Report(
        f"Recheck of the certificate in {Path(path).name}",
        findings,
        command=shlex.join(["backproof", "replay", str(path)]),
    )
