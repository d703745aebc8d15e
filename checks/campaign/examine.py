"""Every check of one generated case."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backproof.checks.findings import Finding, Verdict
from backproof.checks.run.effort import BRISK, Effort
from backproof.checks.run.gradient import gradient_finding
from backproof.checks.run.precision import precision_finding
from backproof.checks.run.sweep import Sweep, sweep
from backproof.checks.run.training import check_training
from backproof.impl.case import Case
from backproof.impl.compiled import rows as at
from backproof.impl.trainers import Trainer, TrainerError, record
from backproof.impl.trajectory import Trajectory

# A case meets (A3) if the right trainer stays within this many times 1 + ‖w_0‖.
BALL = 10


class Examined(NamedTuple):
    findings: list[Finding]
    trajectory: Trajectory | None = None
    left_ball: bool = False


def examine(
    case: Case,
    subject: str,
    trainer: Trainer | None = None,
    trajectory: Trajectory | None = None,
    *,
    confirm: bool,
    effort: Effort = BRISK,
    brief: bool = False,
) -> Examined:
    """Check a trainer, or the trajectory that one took; with neither, backproof's own.

    If `brief`, a trainer is rerun at smaller rates only when its steps are wrong.
    """
    if trainer is None and trajectory is None:
        checked = check_training(case, subject, effort=effort, confirm=confirm)
        if (run := checked.run) is None:
            return Examined(checked.findings)
        return Examined(
            [*checked.findings, gradient_finding(run), precision_finding(run)], None, _left_ball(run)
        )

    from backproof.checks.trainer.generated import trainer_error_finding

    try:
        trajectory = record(trainer, case) if trainer else trajectory
        assert trajectory is not None
        return _examine_trajectory(case, subject, trajectory, confirm, effort, brief)
    except TrainerError as error:
        return Examined([trainer_error_finding(error, subject)])


def _examine_trajectory(
    case: Case, subject: str, trajectory: Trajectory, confirm: bool, effort: Effort, brief: bool
) -> Examined:
    from backproof.checks.trainer.generated import examine_steps
    from backproof.checks.trainer.verdicts import trainer_findings

    examination = examine_steps(case, trajectory)
    steps, scale, rerun = (
        trainer_findings(examination, subject),
        examination.convention.scale,
        trajectory.rerun,
    )

    def checked_rerun(other: Case) -> Trajectory:
        """Rerun the trainer, and check those steps too: a fault may show only at a smaller rate."""
        assert rerun
        taken = rerun(other)
        if (
            not any(finding.failed for finding in steps)
            and (again := examine_steps(other, taken, scale)).departures
        ):
            when = f"When its first cycle is rerun at the rate {other.rates[0]:.3g}: "
            found = trainer_findings(again, subject)
            steps[:] = [
                replace(new, summary=when + new.summary) if new.failed else old
                for old, new in zip(steps, found, strict=True)
            ]
        return taken

    # Restate the case with the trainer's own conventions: a mean over each batch, or a scaled loss.
    case = replace(case, batching=replace(case.batching, mean=examination.trace.batching.mean))
    case = case if scale == 1 else replace(case, given_rates=case.rates * scale)
    # Steps that are right to within rounding have the right limits, unless the code depends on the rate's
    # size.
    worth_rerunning = not brief or examination.departures
    followed = replace(trajectory, rerun=checked_rerun if rerun and worth_rerunning else None).scaled(scale)
    lemmas = check_training(case, subject, followed, effort=effort, confirm=confirm)
    # If no step is wrong, the trainer's run is the right one, and backproof need not train the case too.
    own = (
        lemmas.run
        if lemmas.run and not examination.departures
        else sweep(case, subject, None, effort, smooth=True)
    )
    return Examined([*steps, *lemmas.findings], replace(trajectory, rerun=None), _left_ball(own))


def is_suspect(finding: Finding) -> bool:
    return finding.verdict == Verdict.REFUTED or finding.suspect


def severity(finding: Finding) -> float:
    """Observed ÷ allowed where it is largest. Above 1 is a violation."""
    worst = finding.evidence.get("worst", {})
    if "observed" in worst:
        observed, allowed = worst["observed"], worst["bound"] + worst["allowance"]
    else:
        observed, allowed = worst.get("gap", 0.0), worst.get("tolerance", 1.0)
    return float(observed / allowed) if observed > 0 < allowed else 0.0


def _left_ball(run: Sweep) -> bool:
    return bool(
        run.tally.blow_up or run.tally.peaks[at.WEIGHTS] > BALL * (1 + np.linalg.norm(run.case.start))
    )
