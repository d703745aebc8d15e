"""Parts of the run again in high precision, with the same rates and orders, to see what float64 keeps."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import flint
import numpy as np

from backproof.checks.exhibits import Plot, Series
from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.progress import progress
from backproof.checks.run.effort import (
    PRECISE_WEIGHTS,
    SCREEN_DIGITS,
    affordable_samples,
    part_taken,
    step_work,
)
from backproof.checks.run.sweep import Sweep
from backproof.impl.case import Case
from backproof.impl.cycle import StepError, step_error
from backproof.impl.rules import Rule, State, StepSettings
from backproof.impl.training import OnArrays, own_trainer
from backproof.impl.trajectory import Trajectory
from backproof.theory.formulas.arithmetic import Arithmetic, Array
from backproof.theory.formulas.intervals import EPSILON
from backproof.theory.objective import Batch, Objective

_FLOAT_DIGITS = 16.0
# The two runs have parted once half of float64's digits are gone.
_PARTED = 8.0
# With this many kept, the weights are within a few units in the last place, and no step can have erred.
_ALL_KEPT = 15.0
# The most places along the run from which the rerun starts.
_PLACES = 4
_CENTRES = np.frompyfunc(flint.arb.mid, 1, 1)


class _Rerun(NamedTuple):
    """Some cycles of `case` from its cycle `first` on, which is cycle `shown` of the run.

    `known` is the precise path of a single cycle, if another check has computed it.
    """

    case: Case
    first: int
    cycles: int
    shown: int
    known: Array | None = None


class _Step(NamedTuple):
    """The step of a cycle that most widened the gap between the two runs, by `jump`, before they parted.

    `digits` are the fewest that agree in the whole cycle.
    """

    cycle: int
    digits: float
    jump: float
    objective: Objective
    trajectory: Trajectory
    step: int
    batch: Batch


def precision_finding(run: Sweep) -> Finding:
    reruns = _affordable(run)
    digits = run.effort.digits if reruns[0].known is None else SCREEN_DIGITS
    kept: dict[int, float] = {}
    parted, steepest = None, None
    work = sum(r.cycles * r.case.objective.samples * step_work(r.case.objective) for r in reruns)
    with (
        run.effort.precise(math.inf if run.effort.screened else work) as numbers,
        progress(f"Rerunning at {digits} digits", sum(rerun.cycles for rerun in reruns)) as advance,
    ):
        for step in (step for rerun in reruns for step in _compared(rerun, numbers)):
            if parted is None:
                steepest = step if steepest is None or step.jump > steepest.jump else steepest
                parted = step.cycle if step.digits < _PARTED else None
            advance(1)
            kept[step.cycle] = step.digits
    if steepest is None:
        return Finding(
            "precision", run.subject, Verdict.UNDECIDED, "The weights are not finite after one step."
        )
    least, slip = min(kept.values()), StepError(0.0, 0.0, 0.0)
    if least < _ALL_KEPT:
        # Errors that are merely amplified do not show in a single step from the same weights.
        with run.effort.precise(step_work(steepest.objective) * len(steepest.batch.rows)) as numbers:
            slip = step_error(steepest.objective, steepest.trajectory, steepest.step, steepest.batch, numbers)
    evidence = {
        "digits": least,
        "working_digits": digits,
        "cycles": len(kept),
        "from_cycles": [rerun.shown for rerun in reruns],
        "samples": steepest.objective.samples,
        "parted_at_cycle": parted,
    }
    span = f"{len(kept):,} of {counted(run.case.cycles, 'cycle')}"
    span = f"the first {span}" if len(reruns) == 1 else f"{span}, spread along the run"
    span += part_taken(steepest.objective, run.case.objective)
    if slip.misfit > 1 and math.isfinite(slip.error) and steepest.cycle < run.tally.cycles:
        verdict = Verdict.REFUTED
        evidence |= {"one_step_error": slip.error, "one_step_allowance": slip.allowance}
        summary = (
            f"One step of cycle {steepest.cycle:,} is {slip.error:.3g} away from {numbers.name}'s; "
            f"rounding allows {slip.allowance:.2g}."
        )
    elif parted is None:
        verdict, summary = (
            Verdict.OBSERVED,
            f"float64 kept {least:.1f} digits of a {digits}-digit rerun of {span}.",
        )
    else:
        verdict = Verdict.UNDECIDED
        summary = (
            f"float64 and high precision part in cycle {parted:,}, as the run amplifies rounding; "
            f"{least:.1f} digits are left after {span}."
        )
    plots = [_plot(kept)] if len(kept) > 3 and run.effort.illustrate else []
    return Finding("precision", run.subject, verdict, summary, evidence, plots)


def _affordable(run: Sweep) -> list[_Rerun]:
    """The parts of the run to repeat. Each starts from the float64 run's weights, with momentum at rest."""
    case, effort, samples = run.case, run.effort, run.case.objective.samples
    if run.reruns and not effort.rerun_cycles:
        return [_Rerun(single, 0, 1, cycle, path) for cycle, (single, path) in run.reruns.items()]
    cycles = effort.rerun_cycles or int(effort.rerun_work // (step_work(case.objective) * samples))
    if effort.rerun_cycles or cycles >= case.cycles:
        return [_Rerun(case, 0, min(cycles, case.cycles), 0)]
    places = run.probes(int(np.clip(cycles, 2, _PLACES)), final=False)
    if cycles < len(places):
        samples = affordable_samples(case.objective, effort.rerun_work / len(places))
        return [
            _Rerun(case.excerpt(cycle, weights, samples, PRECISE_WEIGHTS), 0, 1, cycle)
            for cycle, weights in places
        ]
    ends = [*(cycle for cycle, _ in places[1:]), case.cycles]
    return [
        _Rerun(replace(case, start=weights), cycle, min(cycles // len(places), end - cycle), cycle)
        for (cycle, weights), end in zip(places, ends, strict=True)
    ]


def _compared(rerun: _Rerun, numbers: Arithmetic) -> Iterator[_Step]:
    """A step of each cycle, until one of the two runs is no longer finite."""
    case, earlier, weights = rerun.case, 0.0, rerun.case.start
    rough = own_trainer(case)
    precise = _precise_paths(rerun, numbers) if rerun.known is None else iter([rerun.known])
    for offset in range(rerun.cycles):
        rates, orders = case.rates_from(rerun.first + offset, 1), case.orders_from(rerun.first + offset, 1)
        buffer: Array | None = rough.state.get("momentum_buffer")
        path = np.vstack([weights, rough.path(weights, rates, orders)])
        trajectory = Trajectory(path, rates.repeat(case.steps), EPSILON, case.inertia, buffer=buffer)
        weights, rounded = path[-1], next(precise)
        gaps = np.abs(path[1:] - rounded).max(axis=1)
        if not (finite := int(np.isfinite([*gaps, math.nan]).argmin())):
            return
        gaps, sizes = gaps[:finite], np.abs(rounded[:finite]).max(axis=1)
        digits = np.clip(-np.log10(gaps / (sizes + 1e-300) + 1e-300), 0.0, _FLOAT_DIGITS)
        together = np.append(digits < _PARTED, True).argmax() + 1
        k = int((jumps := np.diff(gaps, prepend=earlier))[:together].argmax())
        batch = case.batching.batches(orders[0])[k]
        yield _Step(rerun.shown + offset, float(digits.min()), jumps[k], case.objective, trajectory, k, batch)
        if finite < case.steps:
            return
        earlier = gaps[-1]


def _precise_paths(rerun: _Rerun, numbers: Arithmetic) -> Iterator[Array]:
    """For each cycle, the weights after each step, rounded to float64 only once they are computed."""
    case = rerun.case
    rule = _centred(case.rule) if numbers.name == "Arb" else case.rule
    trainer, weights = OnArrays(replace(case, rule=rule), arithmetic=numbers), numbers.array(case.start)
    for cycle in range(rerun.first, rerun.first + rerun.cycles):
        rounded, rates = np.empty((case.steps, len(weights))), numbers.array(case.rates_from(cycle, 1))
        for k, after in enumerate(trainer.steps(weights, rates, case.orders_from(cycle, 1))):
            rounded[k] = weights = after
        yield rounded


def _centred(rule: Rule) -> Rule:
    """The rule on the centres of Arb's balls, whose radii would otherwise grow with every step."""

    def centred(weights: Any, gradient: Any, state: State, settings: StepSettings) -> tuple[Any, State]:
        weights, state = rule(weights, gradient, state, settings)
        return _CENTRES(weights), {name: _CENTRES(value) for name, value in state.items()}

    return centred


def _plot(kept: dict[int, float]) -> Plot:
    cycles = list(kept)[:: -(-len(kept) // 300)]
    series = [Series("digits that agree", np.add(cycles, 1), [kept[cycle] for cycle in cycles], "points")]
    return Plot("Digits kept", "Higher is better; float64 holds about 16.", "cycles run", "digits", series)
