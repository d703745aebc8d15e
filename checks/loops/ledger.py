"""What is remembered about one claim while a loop runs, in memory that does not grow with the steps."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from backproof.checks.exhibits import Exhibit, Plot, Series
from backproof.checks.findings import Finding, Verdict

_POINTS = 200


class Curve:
    """A value at each step. When there are too many, neighbours are merged by `merge`."""

    def __init__(self, merge: Callable[[float, float], float] = lambda first, _: first) -> None:
        self.steps: list[int] = []
        self.values: list[float] = []
        self._merge, self._gap = merge, 1

    def is_due(self, step: int) -> bool:
        """Whether this step would add a point to the curve, and not be merged into the last one."""
        return not self.steps or step - self.steps[-1] >= self._gap

    def add(self, step: int, value: float) -> None:
        if not self.is_due(step):
            self.values[-1] = self._merge(self.values[-1], value)
            return
        self.steps.append(step)
        self.values.append(value)
        if len(self.steps) == _POINTS:
            self.steps, self._gap = self.steps[::2], 2 * self._gap
            self.values = list(map(self._merge, self.values[::2], self.values[1::2]))


@dataclass(frozen=True)
class Incident:
    """A fault or a doubt. Steps count from 1, and `parameter` is the user's own name for one."""

    step: int
    cause: str
    parameter: str | None = None
    evidence: dict[str, Any] = field(default_factory=dict)
    exhibits: tuple[Exhibit, ...] = ()

    def __str__(self) -> str:
        return f"step {self.step:,}{f', {self.parameter}' if self.parameter else ''}: {self.cause}"


class Ledger:
    """The record of one claim: a fault refutes it, and otherwise a doubt leaves it undecided.

    Only the first fault and the first doubt are kept. `unseen` says why a step could not be checked, and is
    reported only if no step could.
    """

    def __init__(self, claim: str) -> None:
        self.claim, self.passed, self.errors = claim, 0, Curve(max)
        self.fault: Incident | None = None
        self.doubt: Incident | None = None
        self.unseen: str | None = None
        self.notes: dict[str, str] = {}
        self.evidence: dict[str, Any] = {}

    def holds(self, step: int, error: float | None = None) -> None:
        """Count a step that passed. `error` is its error divided by the error that rounding allows."""
        self.passed += 1
        if error is not None:
            self.errors.add(step, error)

    def refute(self, incident: Incident, error: float | None = None) -> None:
        self.fault = self.fault or incident
        if error is not None:
            self.errors.add(incident.step, error)

    def question(self, incident: Incident) -> None:
        self.doubt = self.doubt or incident

    def finding(self, subject: str, summary: str, *, required: bool = True) -> Finding:
        """`summary` is what to say if the claim holds."""
        evidence, exhibits = {"steps": self.passed, **self.evidence}, self._plots()
        verdict = Verdict.OBSERVED
        if incident := self.fault or self.doubt:
            verdict, summary = Verdict.REFUTED if self.fault else Verdict.UNDECIDED, f"At {incident}."
            evidence |= {"step": incident.step, "parameter": incident.parameter, "diagnosis": str(incident)}
            evidence |= incident.evidence
            exhibits = [*incident.exhibits, *exhibits]
        elif not self.passed:
            verdict, summary = Verdict.UNDECIDED, self.unseen or "No step was taken inside the block."
        return Finding(self.claim, subject, verdict, summary, evidence, exhibits, required)

    def _plots(self) -> list[Exhibit]:
        steps, errors = self.errors.steps, self.errors.values
        if not any(errors):
            return []
        series = [
            Series("error", steps, errors, "points"),
            Series("allowance", [steps[0], max(steps[-1], steps[0] + 1)], [1, 1], "floor"),
        ]
        caption = (
            "The worst error of each checked step, divided by the error that rounding allows. Right steps "
            "are below 1."
        )
        return [Plot(f"Error of {self.claim}", caption, "step", "error ÷ allowance", series, log_y=True)]
