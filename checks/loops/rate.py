"""`trainer.rate`: the optimizer's rate is the stated schedule's."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf, isclose
from typing import Any

import numpy as np

from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.loops.ledger import Curve, Incident, Ledger
from backproof.checks.loops.order import Epochs
from backproof.checks.loops.stated import Stated
from backproof.impl.precision import EPSILONS
from backproof.theory.errors import InputError
from backproof.theory.formulas.formula import Formula

# The relative error allowed in a rate, which may have been held in float32. There is an absolute allowance
# too, since a cosine schedule near its end has an error relative to the largest rate.
_SLACK = 16 * EPSILONS["float32"]
_AT_A_TIME = 256


class RateCheck:
    """Checks each step's rate. `skipped` counts steps dropped by a GradScaler, which a schedule may count."""

    def __init__(self, ledger: Ledger, stated: Stated) -> None:
        self.ledger, self.stated, self.curve = ledger, stated, Curve()
        self.varies_in_epoch = self.differs_by_group = self.rewound = False
        self.skipped, self.largest = 0, 0.0
        self._last: tuple[int, float] | None = None
        self._origin = _count(stated.scheduler) if stated.scheduler else 0
        self._block, self._values = -1, np.empty(0)

    def step(self, step: int, rates: Sequence[float], epochs: Epochs) -> None:
        rate, stated = rates[0], self.stated
        self.curve.add(step, rate)
        self.largest = max(self.largest, *rates)
        self.differs_by_group |= len(set(rates)) > 1
        if self._last and self._last[0] == epochs.epoch and not isclose(rate, self._last[1], rel_tol=1e-12):
            self.varies_in_epoch = True
        self._last = epochs.epoch, rate
        if self.ledger.fault or self.ledger.doubt:
            return None
        if bad := [rate for rate in rates if not 0 <= rate < inf]:
            return self.ledger.refute(
                Incident(step, f"the rate is {bad[0]:.6g}, which is negative or not finite")
            )
        counts = [epochs.epoch] if stated.per == "epoch" else range(step - 1, step + self.skipped)
        cause = None
        if stated.schedule is not None:
            cause = self._against_schedule(step, rates, counts)
        if stated.scheduler is not None:
            cause = cause or self._against_scheduler(step, rates, counts)
        if not cause:
            return self.ledger.holds(step)
        if stated.per == "epoch" and not epochs.known:
            why = (
                'the ends of epochs cannot be seen; give watch the DataLoader, or state the rates per="step"'
            )
            return self.ledger.question(Incident(step, why))
        if self.rewound:
            return self.ledger.question(
                Incident(step, f"{cause}, but the loop has gone back to a checkpoint")
            )
        return self.ledger.refute(Incident(step, cause, evidence={"rate": rate, "cycle": epochs.epoch}))

    def finding(self, subject: str) -> Finding:
        """With no schedule stated, the claim is skipped, unless a rate is negative or not finite."""
        ledger, steps = self.ledger, counted(self.ledger.passed, "step")
        summary = f"The rates of {steps} are those that were stated."
        finding = ledger.finding(subject, summary, required=bool(ledger.doubt))
        is_stated = self.stated.schedule is not None or self.stated.scheduler is not None
        if is_stated or ledger.fault or ledger.doubt:
            return finding
        seen = f"The rates of {steps} are plotted." if ledger.passed else finding.summary
        summary = (
            f"No schedule is stated, so there is nothing to compare the rates with. {seen} To have them "
            'checked, give watch a formula in the epoch m, such as schedule="0.1/(1 + m)" or '
            'schedule="0.01", or a PyTorch scheduler as scheduler=.'
        )
        return replace(finding, verdict=Verdict.SKIPPED, summary=summary)

    def _due(self, m: int) -> float:
        schedule = self.stated.schedule
        if isinstance(schedule, Formula):
            block, place = divmod(m, _AT_A_TIME)
            if block != self._block:
                self._block, self._values = block, schedule(block * _AT_A_TIME + np.arange(_AT_A_TIME))
            return float(self._values[place])
        assert schedule is not None
        try:
            return float(schedule(m))
        except Exception as error:
            raise InputError(
                f"schedule({m}) raised {error!r}. Give a function from m to the rate."
            ) from error

    def _against_schedule(self, step: int, rates: Sequence[float], counts: Sequence[int]) -> str | None:
        """Describe how the rate departs from the schedule, or None if any parameter group follows it."""

        def gives(m: int) -> bool:
            due = self._due(m)
            return any(
                isclose(rate, due, rel_tol=_SLACK, abs_tol=_SLACK * self.largest / 16) for rate in rates
            )

        if any(map(gives, counts)):
            return None
        m, per = counts[0], self.stated.per
        cause = f"the rate is {rates[0]:.6g}, and the schedule gives {self._due(m):.6g} for {per} m = {m:,}"
        if per == "epoch" and self.varies_in_epoch:
            return (
                f"{cause}; the rate changes within an epoch, so step the scheduler once an epoch, or "
                'state per="step"'
            )
        if gives(m + 1):
            return f"{cause}; the schedule runs one {per} ahead, as when scheduler.step() comes first"
        return (
            f"{cause}; the schedule runs one {per} behind, so it is not advanced in time"
            if m and gives(m - 1)
            else cause
        )

    def _against_scheduler(self, step: int, rates: Sequence[float], counts: Sequence[int]) -> str | None:
        scheduler, per = self.stated.scheduler, self.stated.per
        if self.rewound:
            self._origin, self.rewound = _count(scheduler) - counts[0], False
        if (taken := _count(scheduler) - self._origin) not in counts:
            done = (
                f"scheduler.step() has been called {counted(taken, 'time')} after {counted(counts[0], per)}"
            )
            other = "step" if per == "epoch" else "epoch"
            return f'{done}; call it once after each {per}, or state per="{other}"'
        due = [float(rate) for rate in scheduler.get_last_lr()]
        if not all(isclose(a, b, rel_tol=_SLACK) for a, b in zip(rates, due, strict=False)):
            return (
                f"the rate is {rates[0]:.6g}, and the scheduler's is {due[0]:.6g}; something else sets the "
                "rate"
            )
        return None


def _count(scheduler: Any) -> int:
    """How often the scheduler has been stepped. A ChainedScheduler has no count, so its first is asked."""
    return int(scheduler.last_epoch) if hasattr(scheduler, "last_epoch") else _count(scheduler._schedulers[0])
