"""Where a trace first breaks `trainer.step`, `trainer.order` and `trainer.rate`, and why."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backproof.checks.trainer.comparison import Convention, StepComparison
from backproof.checks.trainer.conventions import best_matching
from backproof.checks.trainer.diagnosis import diagnose
from backproof.checks.trainer.orders import Orders, diagnose_order
from backproof.checks.trainer.samples import SampleSearch
from backproof.checks.trainer.suspects import ORDER, RATE, VARYING_RATE, Diagnosis
from backproof.impl.batching import Order
from backproof.impl.precision import EPSILONS
from backproof.impl.trace import Trace
from backproof.impl.wrong_gradients import REPLACEMENT
from backproof.theory.formulas.arithmetic import Array


class Departure(NamedTuple):
    """The first step, from 0, that breaks a claim. `confirmed` says whether mpmath agrees."""

    step: int
    diagnosis: str
    confirmed: bool = True
    sample: int | None = None


class Examination:
    """A trace of at least one step, checked under the best of the `usual` conventions or a fitted one.

    `samples` are those of the first steps, as far as they are known, and `cycle` is the number of steps
    that the trainer's cycle really has.
    """

    @np.errstate(all="ignore")
    def __init__(self, trace: Trace, usual: Sequence[Convention]) -> None:
        self.trace, self.comparison = trace, StepComparison(trace)
        self.search = SampleSearch(self.comparison)
        self.matching = best_matching(self.search, usual)
        self.convention, self.cycle = self.matching.convention, trace.cycle
        self.resolved = int((self.matching.resolved & self.matching.fits).sum())
        self.samples = self.matching.samples[: self.matching.fitting]
        self.departures: dict[str, Departure] = {}
        if self.matching.wrong.any():
            self._note_wrong_steps(diagnose(self.matching, usual))
        elif not self.comparison.online:
            self._examine_batches()
        elif trace.samples is not None:
            self._examine_stated_order(trace.samples[: len(self.samples)])
        elif trace.batching.order != Order.RANDOM:
            self._examine_found_order()
        self._examine_stated_rates()

    def _note_wrong_steps(self, diagnosis: Diagnosis) -> None:
        step, stated = int(self.matching.wrong.argmax()), self.trace.samples
        confirmed = self._confirms_misses(step)
        self.convention, self.samples = diagnosis.convention, self.samples[:0]
        sample = self._misses(step)[0] if stated is None else stated[step]
        self.departures[diagnosis.claim] = Departure(step, diagnosis.text, confirmed, int(sample))

    def _misses(self, step: int) -> Array:
        """The samples that do not fit the step, nearest first."""
        misfits = self.search.scan(step, self.convention)
        return np.asarray(
            self.search.distinct[misfits.argsort()[min((misfits <= 1).sum(), len(misfits) - 1) :]]
        )

    def _confirms_misses(self, step: int) -> bool:
        """Whether high precision confirms the three nearest misses. Further ones cannot be rounding."""
        return self.comparison.confirms(step, self._misses(step)[:3], self.convention)

    def _examine_batches(self) -> None:
        batching = self.trace.batching
        if batching.given is not None and batching.order != Order.RANDOM:
            repeats = (np.diff(np.sort(batching.given, axis=1), axis=1) == 0).any(axis=1)
            if repeats.any():
                self.departures[ORDER] = Departure(int(repeats.argmax()) * self.cycle, REPLACEMENT)

    def _examine_found_order(self) -> None:
        orders = Orders(self.matching)
        self.samples = orders.samples
        # A step hardly larger than rounding may fit the wrong sample, so a clash needs some larger steps.
        if orders.clash and self.resolved:
            text, self.cycle = diagnose_order(
                self.matching.samples[: self.matching.fitting], self.search.first_equal
            )
            step, confirmed = orders.clash[-1], all(map(self._confirms_misses, orders.clash[-8:]))
            self.departures[ORDER] = Departure(step, text, confirmed, int(self.matching.samples[step]))
        elif orders.settled < len(self.samples) // self.cycle:
            self.samples = self.samples[: orders.settled * self.cycle]

    def _examine_stated_order(self, stated: Array) -> None:
        """Check the stated order. A step is matched to another sample only if its stated one does not fit."""
        if (self.samples != stated).any():
            step = int((self.samples != stated).argmax())
            text = "each cycle visits every sample once, but not in the order that is stated"
            if Orders(self.matching).clash:
                text = diagnose_order(self.samples, self.search.first_equal)[0]
            confirmed = self.comparison.confirms(step, stated[step, None], self.convention)
            self.departures[ORDER] = Departure(step, text, confirmed, int(stated[step]))
        elif self.trace.batching.order != Order.RANDOM:
            visits = np.arange(len(stated)) // self.cycle * self.cycle + stated
            by_visit = visits.argsort(kind="stable")
            if len(again := by_visit[1:][np.diff(visits[by_visit]) == 0]):
                text, self.cycle = diagnose_order(stated, np.arange(self.cycle))
                self.departures[ORDER] = Departure(int(again.min()), text, True, int(stated[again.min()]))

    def _examine_stated_rates(self) -> None:
        rates, schedule = self.trace.rates, self.trace.schedule
        cycles = np.arange(len(rates)) // self.cycle
        self._note_rates(rates < 0, "the rate is negative")
        # Computing the same rate again for each step may change its last digits.
        self._note_rates(abs(rates - rates[cycles * self.cycle]) > 4 * self.trace.eps * rates, VARYING_RATE)
        if schedule:
            due = schedule.evaluate(np.arange(cycles[-1] + 1))[0][cycles]
            # A scheduler may multiply its way to a rate, and round in every cycle.
            slack = 16 * self.trace.eps + 2 * cycles * EPSILONS["float64"]
            self._note_rates(
                ~np.isclose(rates, due, slack, 0), f"the rates are not those of the schedule {schedule}"
            )

    def _note_rates(self, broken: Array, why: str) -> None:
        if broken.any():
            self.departures.setdefault(RATE, Departure(int(broken.argmax()), why))


def examine_trace(trace: Trace, usual: Callable[[Trace], Sequence[Convention]]) -> Examination:
    """A loop may take each batch's mean, which is no fault. That is tried if the sum does not fit."""
    examination = Examination(trace, usual(trace))
    if examination.matching.wrong.any() and trace.objective.samples % (trace.batching.size or 1):
        by_means = replace(trace, batching=replace(trace.batching, mean=True))
        other = Examination(by_means, usual(by_means))
        return max(examination, other, key=lambda each: (not each.departures, each.matching.fitting))
    return examination
