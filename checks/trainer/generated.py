"""The trainer claims on a generated case, which dictates the rates, the orders and the penalty."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backproof.checks.findings import Finding, Verdict
from backproof.checks.trainer.comparison import Convention
from backproof.checks.trainer.conventions import usual_scales
from backproof.checks.trainer.examination import Examination
from backproof.checks.trainer.suspects import STEP
from backproof.checks.trainer.verdicts import trainer_findings
from backproof.impl.case import Case
from backproof.impl.methods import Method
from backproof.impl.trace import Trace, step_decay
from backproof.impl.trainers import TrainerError, updates_per_cycle
from backproof.theory.formulas.arithmetic import Array


def step_findings(case: Case, paths: Sequence[Array], eps: float, subject: str) -> list[Finding]:
    """`paths` has at least one cycle. Every finding's `loss_scale` is the factor on the case's rates."""
    problem, cycles, decay = case.problem, len(paths), step_decay(case)
    trace = Trace(
        replace(problem, penalty=0.0),
        np.concatenate([case.start[None], *paths]),
        np.repeat(case.rates[:cycles], updates_per_cycle(case)),
        eps,
        case.method,
        None if case.method == Method.BATCH else case.orders[:cycles].ravel(),
        # Stating these two leaves nothing to be fitted: only the usual scales are open to the trainer.
        loss_scale=1.0,
        weight_decay=decay,
        schedule=case.schedule if case.given_rates is None else None,
    )
    usual = [
        Convention(scale, scale * decay, problem.penalize_biases) for scale in usual_scales(problem.samples)
    ]
    return trainer_findings(Examination(trace, usual), subject)


def trainer_error_finding(error: TrainerError, subject: str) -> Finding:
    evidence = {"step": error.step, "error": error.kind, "diagnosis": str(error)}
    return Finding(STEP, subject, Verdict.REFUTED, str(error), evidence)
