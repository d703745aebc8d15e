"""The three claims about a trainer: its steps, the order of its samples, and its rate."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from backproof.checks.exhibits import Exhibit, Plot, Series, Table
from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.trainer.comparison import Comparison, Convention
from backproof.checks.trainer.conventions import best_matching
from backproof.checks.trainer.diagnosis import diagnose
from backproof.checks.trainer.orders import Orders, diagnose_order
from backproof.checks.trainer.samples import Samples
from backproof.impl.methods import Method
from backproof.impl.precision import EPSILONS, dtype_name
from backproof.impl.steps import MISREAD_SCHEDULES, REPLACEMENT
from backproof.impl.trace import Trace
from backproof.theory.formulas.arithmetic import Array

CLAIMS = STEP, ORDER, RATE = "trainer.step", "trainer.order", "trainer.rate"


class Departure(NamedTuple):
    """The first step, from 0, that breaks a claim. `confirmed` says whether mpmath agrees."""

    step: int
    diagnosis: str
    confirmed: bool = True
    sample: int | None = None


class Examination:
    """A trace of at least one step, checked under the best of the `usual` conventions or a fitted one.

    `samples` are those of the first steps, as far as they are known.
    """

    @np.errstate(all="ignore")
    def __init__(self, trace: Trace, usual: Sequence[Convention]) -> None:
        self.trace, self.comparison = trace, Comparison(trace)
        self.search = Samples(self.comparison)
        self.matching = best_matching(self.search, usual)
        self.convention = self.matching.convention
        self.departures: dict[str, Departure] = {}
        self.samples = self.matching.samples[: int(np.append(self.matching.fits, False).argmin())]
        self._cycle = trace.cycle
        if self.matching.wrong.any():
            self._examine_wrong_steps(usual)
        elif trace.samples is None:
            self._examine_found_order()
        else:
            self._examine_stated_order(trace.samples[: len(self.samples)])
        self._examine_stated_rates()

    @np.errstate(all="ignore")
    def findings(self, subject: str) -> list[Finding]:
        return [self._finding(claim, subject) for claim in CLAIMS]

    @cached_property
    def resolved(self) -> int:
        return int((self.matching.resolved & self.matching.fits).sum())

    def _examine_wrong_steps(self, usual: Sequence[Convention]) -> None:
        step, stated = int(self.matching.wrong.argmax()), self.trace.samples
        nearest = self._nearest_misses(step)
        claim, text, self.convention = diagnose(self.matching, usual)
        confirmed = self.comparison.confirms(step, nearest, self.matching.convention)
        self.departures[claim] = Departure(
            step, text, confirmed, int(nearest[0] if stated is None else stated[step])
        )

    def _nearest_misses(self, step: int) -> Array:
        """The few samples that come nearest to fitting the step, among those that do not fit."""
        misfits = self.search.scan(step, self.matching.convention)
        ranked = misfits.argsort()
        return np.asarray(self.search.distinct[ranked[misfits[ranked] > 1][:3]])

    def _examine_found_order(self) -> None:
        if self.trace.method == Method.RANDOM:
            return
        orders = Orders(self.matching)
        self.samples = orders.samples
        if orders.clash:
            text, self._cycle = diagnose_order(
                self.matching.samples[self.matching.fits], self.search.first_equal
            )
            confirmed = all(
                self.comparison.confirms(step, missed, self.convention)
                for step in orders.clash.steps[-8:]
                if len(missed := self._nearest_misses(step))
            )
            step = orders.clash.steps[-1]
            self.departures[ORDER] = Departure(step, text, confirmed, int(self.matching.samples[step]))
        elif orders.settled < len(self.samples) // self._cycle:
            self.samples = self.samples[: orders.settled * self._cycle]

    def _examine_stated_order(self, stated: Array) -> None:
        """Matching keeps the stated sample wherever it fits."""
        if (self.samples != stated).any():
            step = int((self.samples != stated).argmax())
            confirmed = self.comparison.confirms(step, stated[step, None], self.convention)
            self.departures[ORDER] = Departure(step, self._other_order(), confirmed, int(stated[step]))
        elif self.trace.method != Method.RANDOM and not self.comparison.batch:
            visits = np.arange(len(stated)) // self._cycle * self._cycle + stated
            by_visit = visits.argsort(kind="stable")
            if len(again := by_visit[1:][np.diff(visits[by_visit]) == 0]):
                text, self._cycle = diagnose_order(stated, np.arange(self._cycle))
                self.departures[ORDER] = Departure(int(again.min()), text, True, int(stated[again.min()]))

    def _other_order(self) -> str:
        orders = Orders(self.matching)
        if orders.clash:
            return diagnose_order(self.samples, self.search.first_equal)[0]
        return "each cycle visits every sample once, but not in the order that is stated"

    def _examine_stated_rates(self) -> None:
        """Where cycles are cut short, the rate is held against the trainer's own cycle."""
        rates, schedule = self.trace.rates, self.trace.schedule
        cycles = np.arange(len(rates)) // self._cycle
        due = rates[cycles * self._cycle]
        text = f"the rate changes within a cycle, as when {MISREAD_SCHEDULES['scheduler-per-sample'][0]}"
        if (rates == due).all() and schedule:
            due = schedule.evaluate(np.arange(cycles[-1] + 1))[0][cycles]
            text = f"the rates are not those of the schedule {schedule}"
        # A scheduler may multiply its way to a rate, in float32, with a rounding in every cycle.
        slack = (cycles + 16) * EPSILONS["float64"] + 16 * (self.trace.eps if schedule else 0)
        for broken, why in (
            (rates < 0, "the rate is negative"),
            (~(abs(rates - due) <= slack * abs(due)), text),
        ):
            if broken.any():
                self.departures.setdefault(RATE, Departure(int(broken.argmax()), why))

    def _finding(self, claim: str, subject: str) -> Finding:
        evidence: dict[str, Any] = {
            "steps": int(self.matching.fits.sum()),
            "resolved_steps": self.resolved,
            "dtype": dtype_name(self.trace.eps),
            "loss_scale": self.convention.scale,
            "weight_decay": self.convention.decay,
            "decay_biases": self.convention.decay_biases,
        }
        exhibits: list[Exhibit] = [self._plot()] if claim == STEP else []
        if departure := self.departures.get(claim):
            step, text, confirmed, sample = departure
            text = f"from step {step + 1:,}, {text}"
            evidence |= {"step": step + 1, "cycle": step // self.trace.cycle, "diagnosis": text}
            evidence |= {"sample": sample, "rate": float(self.trace.rates[step])}
            verdict, summary = Verdict.REFUTED, f"{text[0].upper()}{text[1:]}."
            if not confirmed:
                verdict, summary = (
                    Verdict.UNDECIDED,
                    f"Step {step + 1:,} seems wrong in float64, but not in mpmath.",
                )
            elif sample is not None and self.matching.wrong[step]:
                got, expected = self._after(step, sample)
                evidence |= {"got": got, "expected": expected}
                exhibits.append(self._table(step, sample, got, expected))
        else:
            verdict, summary = self._otherwise(claim)
        required = not any(departure.confirmed for departure in self.departures.values())
        required &= not (claim == ORDER and self.trace.method in (Method.RANDOM, Method.BATCH))
        return Finding(claim, subject, verdict, summary, evidence, exhibits, required)

    def _otherwise(self, claim: str) -> tuple[Verdict, str]:
        """The verdict on a claim from which no step departs."""
        fitting, dtype = int(self.matching.fits.sum()), dtype_name(self.trace.eps)
        cycles = len(self.samples) // self.trace.cycle
        if self.matching.wrong.any():
            return (
                Verdict.SKIPPED,
                f"It needs the steps to be matched, and see {next(iter(self.departures))}.",
            )
        if claim == ORDER and self.trace.method in (Method.RANDOM, Method.BATCH):
            return (
                Verdict.SKIPPED,
                f"By design, {'each step takes all the samples' if self.comparison.batch else REPLACEMENT}.",
            )
        if fitting < self.comparison.length:
            first = int(self.matching.fits.argmin()) + 1
            return (
                Verdict.UNDECIDED,
                f"The search for step {first:,}'s sample was too long. State the orders.",
            )
        if not self.resolved:
            return Verdict.UNDECIDED, f"No step is large enough to stand out from {dtype}'s rounding errors."
        if claim == STEP:
            hidden = f" Of them, {fitting - self.resolved:,} are too small to show a fault." * (
                fitting > self.resolved
            )
            ending = " The weights then overflow." * (fitting < self.trace.steps)
            return (
                Verdict.OBSERVED,
                f"All {counted(fitting, 'step')} follow (9)–(18) to within {dtype}'s rounding.{hidden}{ending}",
            )
        if claim == RATE:
            return Verdict.OBSERVED, "Each step has its cycle's rate."
        if not cycles:
            why = (
                "the samples cannot be told apart" if fitting >= self.trace.cycle else "no cycle is complete"
            )
            return (
                Verdict.UNDECIDED,
                f"In {counted(fitting, 'step')} on {counted(self.trace.cycle, 'sample')}, {why}.",
            )
        blurred = " In the rest, rounding hides which step used which." * (
            cycles < fitting // self.trace.cycle
        )
        return (
            Verdict.OBSERVED,
            f"Every sample is visited once in each of {counted(cycles, 'cycle')}.{blurred}",
        )

    def _after(self, step: int, sample: int) -> tuple[Array, Array]:
        """The weights after a step, and those that were due."""
        pairs = self.comparison.pairs(np.array([step]), np.array([sample]), quick=True)
        expected = pairs.moves.weights - pairs.expected(self.convention)
        return self.trace.weights[step + 1].astype(float), expected[0]

    def _table(self, step: int, sample: int, got: Array, expected: Array) -> Table:
        problem, before = self.trace.problem, self.trace.weights[step].astype(float)
        outputs, rows = problem.hidden + problem.output_bias, []
        for i in np.argsort(-np.nan_to_num(np.abs(got - expected), nan=np.inf))[:8].tolist():
            name = f"u[{i}]" if i < outputs else f"V{list(divmod(i - outputs, problem.width))}"
            rows.append(
                [name, *(f"{weights[i]:.15g}" for weights in (before, got, expected)), got[i] - expected[i]]
            )
        caption = f"The weights that are furthest from the right step on sample {sample} (from 0)."
        return Table(
            f"Step {step + 1:,}", caption, ["weight", "before", "got", "expected", "difference"], rows
        )

    def _plot(self) -> Plot:
        misfit = np.where(self.matching.fits | self.matching.wrong, self.matching.misfit, np.nan)
        starts = np.arange(0, len(misfit), -(-len(misfit) // 400))
        series = [
            Series("worst step", starts + 1, np.fmax.reduceat(misfit, starts), "points"),
            Series("rounding", [1, len(misfit)], [1, 1], "floor"),
        ]
        caption = (
            "Each step's distance from the right one, over what rounding allows. Right steps are below 1."
        )
        return Plot("Steps against (9)–(18)", caption, "step", "error ÷ allowance", series, log_y=True)
