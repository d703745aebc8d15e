"""`--certify`: train on until convergence is proved, or until it is plain that it will not be."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from backproof.checks.convergence.certificate import (
    Certificate,
    conclude,
    figures,
    inequalities,
    largest_rate,
    not_closed,
    obstacle,
)
from backproof.checks.convergence.stationary import Curvature, descend, neighbourhood, newton
from backproof.checks.convergence.strong import isolation
from backproof.checks.convergence.target import Target
from backproof.checks.exhibits import Plot, Series
from backproof.checks.findings import Finding
from backproof.checks.progress import Advance, progress
from backproof.impl.case import Case
from backproof.impl.training import train
from backproof.theory.certificate.ball import Ball, all_hold
from backproof.theory.certificate.centre import DIGITS
from backproof.theory.formulas.arithmetic import Arithmetic, Array, arb_numbers
from backproof.theory.formulas.formula import Formula
from backproof.theory.paper_network import PaperNetwork

SECONDS = 60.0
_PATIENCE = 1 / 6  # the share of the time that is spent even when no minimum seems within reach
_FEWEST_CYCLES = 64
_STEPS_BETWEEN_CLOCKS = 1 << 18
_DESCENT_STEPS = 300
_LINGER = 50  # in units of `Curvature.longest_time`; a run that can leave a saddle has left it by then


def certify(
    case: Case, weights: Array, subject: str, *, own_schedule: bool, seconds: float = SECONDS
) -> list[Finding]:
    """Train on from `weights`, where the case's run ended. With `own_schedule`, keep the case's schedule."""
    if not case.is_papers:
        covered = "one hidden layer, one output and the squared error, with no mini-batches and no momentum"
        return [not_closed(subject, f"A certificate covers only the papers' runs: {covered}.")]
    if own_schedule and case.schedule is None:
        return [not_closed(subject, "A certificate needs (A2), which a finite list of rates cannot meet.")]
    if reason := obstacle(
        PaperNetwork(case.objective), case.batching.method, case.schedule if own_schedule else None
    ):
        return [not_closed(subject, reason)]
    with arb_numbers(DIGITS) as numbers, progress("Certifying", seconds) as advance:
        search = _Pursuit(case, weights, own_schedule, seconds, numbers, advance)
        return search.run(subject)


class _Pursuit:
    """The search for a certificate, in stages.

    A stage looks ahead for the minimum, tries the proof, and trains until the distance to the minimum should
    have shrunk by about √e. Unless the schedule is the user's, a stage has a constant rate, and the
    certificate's schedule, c/(m + 1), takes over after the last. Finitely many stages leave (A2) as it is.
    The clock decides only when to stop.
    """

    def __init__(
        self, case: Case, weights: Array, own: bool, seconds: float, numbers: Arithmetic, advance: Advance
    ) -> None:
        self.case, self.weights, self.cycle = case, weights, case.cycles
        self.network = PaperNetwork(case.objective)
        self.own = case.schedule if own else None
        self.seconds, self.numbers, self.advance = seconds, numbers, advance
        self.began, self.training_seconds = time.monotonic(), 0.0
        self.ceiling = float(case.rates_from(0, min(max(case.cycles, 1), 1000)).max())
        self.target: Target | None = None
        self.rest: Curvature | None = None  # a saddle or flat point beside the run
        self.lingered = 0.0  # Σ η over the cycles spent beside `rest`
        self.stages: list[tuple[int, float]] = []
        self.trail: list[tuple[int, Array]] = []

    def run(self, subject: str) -> list[Finding]:
        while (here := Curvature.of(self.network, self.weights)) is not None:
            self.trail.append((self.cycle, self.weights))
            self._look_ahead(here)
            rate = self._rate(here)
            if closed := self._close(here, rate):
                first, *others = conclude(*closed, subject)
                return [self._with_history(first, closed[1]), *others]
            if reason := self._hopeless(here, rate):
                return [
                    self._give_up(reason, rate, subject),
                    isolation(self.network, self.weights, subject),
                ]
            self._train(rate)
        return [not_closed(subject, f"The weights or the Hessian are not finite at cycle {self.cycle:,}.")]

    def _look_ahead(self, here: Curvature) -> None:
        network, reach = self.network, neighbourhood(self.weights)
        point = newton(network, here, reach)
        self.rest = point if point and point.kind != "strict minimum" else None
        if self.rest is None:
            self.lingered = 0.0
        if point is None or self.rest:
            point = newton(network, descend(network, here, _DESCENT_STEPS), reach)
        if point is None or point.kind != "strict minimum":
            self.target = None
        elif self.target is None or not np.allclose(point.at.weights, self.target.centre, atol=1e-6):
            self.target = Target(network, self.case.batching.method, point, self.numbers)

    def _rate(self, here: Curvature) -> float:
        if self.own is not None:
            return float(self.own(float(self.cycle)))
        rate = self.ceiling / max(self.ceiling * here.largest, 1)
        if self.target and (excess := self.target.excess(here)) > 0:
            rate = min(rate, self.target.quiet_rate(excess))
        return float(f"{rate:.2g}")

    def _close(self, here: Curvature, rate: float) -> tuple[Certificate, Ball] | None:
        if not (self.target and self.target.is_near(here)):
            return None
        for ball in self.target.balls:
            scale = float(ball.radius)
            if self.target.distance(self.weights) < scale:
                start = min(rate, ball.closing_rate() / 2) * (self.cycle + 1)
                schedule = self.own or Formula.schedule(f"{start:.2g}/(m + 1)")
                if start > 0 and all_hold(ball.conditions(self.weights, largest_rate(schedule, self.cycle))):
                    run = (self.network, self.case.batching.method, schedule, self.cycle, self.weights)
                    return Certificate(*run, self.target.centre, self.target.shape, scale), ball
        return None

    def _hopeless(self, here: Curvature, rate: float) -> str | None:
        """Why to stop now, if there is a reason."""
        if self.rest and self.lingered >= _LINGER * self.rest.longest_time:
            return f"The run has come to rest at a {self.rest.kind}, and the proof needs a strict minimum"
        spent, in_time = time.monotonic() - self.began, f"in {self.seconds:g} s"
        if spent >= self.seconds:
            return f"Convergence was not proved {in_time}"
        if not self.training_seconds or spent < _PATIENCE * self.seconds:
            return None
        if self.target is None:
            return "The run is not heading for a strict minimum"
        # Twice the cycles that the time left allows, to give the run the benefit of the doubt.
        cycles_left = 2 * (self.seconds - spent) * (self.cycle - self.case.cycles) / self.training_seconds
        foldings = 1.0
        if self.target.is_near(here):
            if not (balls := self.target.balls):
                return "E is not proved strongly convex near the minimum, as happens at a kink of g or f"
            if self.own and self.own(self.cycle + cycles_left) > max(map(Ball.closing_rate, balls)):
                return f"The schedule falls too slowly for a proof {in_time}"
            foldings = math.log(max(self.target.distance(self.weights) / float(balls[0].radius), 1))
        slow = cycles_left * rate * self.target.slowest < foldings
        return f"The run nears its minimum too slowly for a proof {in_time}" if slow else None

    def _train(self, rate: float) -> None:
        case = replace(self.case, given_rates=None, batching=replace(self.case.batching, given=None))
        if self.own is None:
            case = replace(case, schedule=Formula.schedule(rate))
            if not self.stages or self.stages[-1][1] != rate:
                self.stages.append((self.cycle, rate))
        pace = rate * self.target.slowest if self.target else 0.0
        wanted = min(self.cycle, 0.5 / pace if pace > 0 else math.inf)
        end = self.cycle + max(int(wanted), _FEWEST_CYCLES, self.cycle // 16)
        while self.cycle < end and (now := time.monotonic()) < self.began + self.seconds:
            count = min(end - self.cycle, _STEPS_BETWEEN_CLOCKS // case.objective.samples)
            self.weights = train(case, self.weights, self.cycle, count)
            self.cycle += count
            self.lingered += count * rate
            self.training_seconds += time.monotonic() - now
            self.advance(time.monotonic() - now)

    def _give_up(self, reason: str, rate: float, subject: str) -> Finding:
        """An `undecided` finding that says why the search stopped, and how near it came."""
        evidence: dict[str, Any] = {"cycle": self.cycle, "rate": rate}
        if self.rest or not (self.target and self.target.balls):
            summary = f"{reason} (cycle {self.cycle:,}). Fewer units or a larger penalty may help."
            return self._with_history(not_closed(subject, summary, evidence), None)
        ball = max(self.target.balls, key=Ball.closing_rate)
        evidence |= figures(ball, rate) | {
            "centre": self.target.centre,
            "distance": float(np.linalg.norm(self.weights - self.target.centre)),
        }
        summary = (
            "{reason}: at cycle {cycle:,} the weights are {distance:.2g} from the minimum, at the rate "
            "{rate:g}. The proof would hold in a ball of radius {radius:g}, where μ = {mu:g}, at rates up to "
            "{closing_rate:g}."
        ).format(reason=reason, **evidence)
        table = inequalities(ball.conditions(self.weights, rate))
        return self._with_history(not_closed(subject, summary, evidence, [table]), ball)

    def _with_history(self, finding: Finding, ball: Ball | None) -> Finding:
        """The finding, with a plot of the search and its `stages`: each constant rate and its first cycle."""
        evidence = {**finding.evidence, "stages": self.stages} if self.stages else finding.evidence
        if ball is None or self.target is None or len(self.trail) < 2:
            return replace(finding, evidence=evidence)
        cycles = [cycle for cycle, _ in self.trail]
        series = [
            Series("the run", cycles, [self.target.distance(weights) for _, weights in self.trail], "linked"),
            Series("the ball, R", [cycles[0], cycles[-1]], [float(ball.radius)] * 2, "dashed"),
        ]
        caption = "Distance from the minimum, in the norm of H^½. The proof applies below the dashed line."
        plot = Plot("Training on, into the ball", caption, "cycle", "‖y‖", series, log_x=True, log_y=True)
        return replace(finding, evidence=evidence, exhibits=[*finding.exhibits, plot])
