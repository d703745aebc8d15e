"""The trainer claims on a generated case, which dictates the rates, the orders and the penalty."""

from dataclasses import replace

from backproof.checks.findings import Finding, Verdict
from backproof.checks.trainer.comparison import Convention
from backproof.checks.trainer.conventions import usual_scales
from backproof.checks.trainer.examination import Examination, examine_trace
from backproof.checks.trainer.suspects import STEP
from backproof.impl.case import Case
from backproof.impl.trace import Trace
from backproof.impl.trainers import TrainerError
from backproof.impl.trajectory import Trajectory


def examine_steps(case: Case, trajectory: Trajectory, scale: float | None = None) -> Examination:
    """Check a trainer's steps on a case, at the loss `scale` if that is known, or else at a usual one."""
    online = case.batching.size == 1
    trace = Trace(
        trajectory.weights,
        trajectory.rates,
        trajectory.eps,
        case.inertia,
        objective=case.objective,
        layered=case.layered,
        batching=replace(case.batching, given=case.orders) if case.batching.size else case.batching,
        samples=case.orders.ravel() if online else None,
        # With these two stated, no unusual scale or decay is fitted to the steps.
        loss_scale=1.0,
        weight_decay=0.0,
        schedule=case.schedule if case.given_rates is None else None,
    )
    if scale:
        return Examination(trace, [Convention(scale)])
    return examine_trace(trace, lambda trace: [*map(Convention, usual_scales(trace))])


def trainer_error_finding(error: TrainerError, subject: str) -> Finding:
    evidence = {"step": error.step, "error": error.kind, "diagnosis": str(error)}
    return Finding(STEP, subject, Verdict.REFUTED, str(error), evidence)
