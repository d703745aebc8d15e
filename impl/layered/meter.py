"""Measures stretches of any run: both sides of Lemmas 4.4 and 4.5, with their allowances for rounding."""

from typing import Any

import numpy as np

from backproof.impl.batching import Order
from backproof.impl.case import Case
from backproof.impl.compiled import rows as at
from backproof.impl.layered.forms import Scratch, Tables
from backproof.impl.layered.measure import Given, Readings, Workspace, measure
from backproof.impl.layered.noise import Sups, rounding_noise
from backproof.impl.measuring import Measured
from backproof.impl.precision import smallest_normal
from backproof.impl.training import NO_PATH, Layered
from backproof.impl.trajectory import Stretch, recovered
from backproof.theory.analysis.cells import SupTable
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.intervals import EPSILON
from backproof.theory.objective import HALF_SQUARE

# A smoothed L1 penalty bends within a thousandth of 0, so its table needs far narrower cells there.
_ZOOM, _PENALTY_ZOOM = 4.0, 4096.0
# One call of the compiled code takes steps with this many weights in all. That bounds the copy of another
# trainer's path, and the wait after Ctrl-C.
_WEIGHTS_PER_CALL = 1 << 20


class LayeredMeter:
    """It holds scratch space, so each thread needs its own. `bits` and `smooth` are as for `cells`."""

    columns = at.column(at.DELTA_OFF_CENTRE + 1, 0)
    full_cycles = 0

    def __init__(self, case: Case, bits: int, *, smooth: bool = True) -> None:
        objective, self.case, self.trainer = case.objective, case, Layered(case)
        self._batch = case.batching.size or objective.samples
        self._end = NO_PATH  # the weights at which the last stretch ended
        self._longest_input = np.einsum("jq,jq->j", objective.inputs, objective.inputs).max()
        g, f, loss = (
            SupTable(formula, bits, smooth, _ZOOM)
            for formula in (objective.g, objective.f, objective.loss.formula or HALF_SQUARE)
        )
        penalty = (
            SupTable(objective.penalty_shape, bits, smooth, _PENALTY_ZOOM) if objective.penalty else loss
        )
        self._sups, layout, batching = Sups(g, f, loss, penalty), self.trainer.layout, case.batching
        visited = objective.samples if batching.given is None else batching.given.shape[1]
        uneven = visited != objective.samples or batching.weighted_tail(visited).samples
        everything = np.arange(0 if uneven and batching.order != Order.RANDOM else objective.samples)
        scratch = Scratch(*(layout.of_units() for _ in Scratch._fields))
        fixed = self.trainer.own, layout.station(), scratch, everything, np.zeros(1, np.int64)
        self._work = Workspace._make(
            [*fixed, *(layout.of_weights() for _ in Workspace._fields[len(fixed) :])]
        )

    @np.errstate(all="ignore")
    def measure(self, stretch: Stretch) -> Measured:
        objective, sups = self.case.objective, self._sups
        if objective.penalty:
            sups.penalty.grow(np.abs(stretch.start))
        while True:
            met, z_errors = self._readings(stretch)
            reaches, radius = np.maximum(met.below, met.above), np.maximum(met.reach, met.moved).max(axis=1)
            grown = [sups.g.grow(reaches[:, 1:-1]), sups.f.grow(reaches[:, -1])]
            if objective.loss.formula:
                grown.append(sups.loss.grow(reaches[:, 0]))
            if objective.penalty:
                grown.append(sups.penalty.grow(np.abs(met.start).max(axis=1) + radius))
            # A range outside a table has an infinite bound, so the stretch is measured again.
            if not any(grown):
                self._record(met, radius, z_errors, stretch.eps + EPSILON)
                return Measured(met.rows, *self.trainer.reached())

    def _readings(self, stretch: Stretch) -> tuple[Readings, Array]:
        """Also gives, for each step, the error in its change of z from recovering the momentum buffer."""
        case, trainer, work, size = self.case, self.trainer, self._work, self.case.objective.size
        cycles, steps = len(stretch.rates), len(stretch.rates) * case.steps
        met = Readings.blank(cycles, self.columns, size, case.steps, len(case.objective.widths))
        met.rows[:], met.inputs[:, 0] = np.nan, self._longest_input
        met.rows[:, at.RATE] = case.inertia.effective(stretch.rates)
        work.surveyed[:] &= np.array_equal(self._end, stretch.start)
        trainer.resume(stretch.start, stretch.state)
        plan = trainer.layout.plan(stretch.rates, stretch.orders)
        tables = Tables(*(table.cells for table in self._sups))
        errors, length = np.full(steps + 1, stretch.buffer_error), max(_WEIGHTS_PER_CALL // size, 1)
        for first in range(0, steps, length):
            end = min(first + length, steps)
            given = self._given(stretch, first, end, errors)
            measure(trainer.net, tables, work, plan, given, case.inertia.lag, first, end, met)
        self._end = work.own.weights[:size].copy()
        lag = met.rows[:, at.RATE, None] * case.inertia.lag
        return met, lag * (errors[:-1] + errors[1:]).reshape(cycles, -1) * size**0.5

    def _given(self, stretch: Stretch, first: int, end: int, errors: Array) -> Given:
        """Another trainer's steps from `first` to `end`. The errors of their buffers go into `errors`."""
        case, own, size = self.case, self._work.own, self.case.objective.size
        if stretch.paths is None:
            return Given(NO_PATH, NO_PATH)
        path = np.ascontiguousarray(stretch.paths.reshape(-1, size)[first:end], np.float64)
        if not case.momentum:
            return Given(path, NO_PATH)
        weights, rates = (
            np.vstack([own.weights[:size], path]),
            stretch.rates[np.arange(first, end) // case.steps],
        )
        buffers, errors[first + 1 : end + 1] = recovered(
            case.inertia, weights, rates, stretch.eps, own.buffer[:size], errors[first]
        )
        return Given(path, buffers)

    def _record(self, met: Readings, radius: Array, z_errors: Array, eps: float) -> None:
        noise, rows = rounding_noise(self.case.objective, self._sups, met, radius, self._batch), met.rows
        rate, N, samples = rows[:, at.RATE], rows[:, at.GRADIENT], self.case.steps * self._batch
        travel = met.moved.max(axis=1) + met.reach.max(axis=1)
        # The momentum buffer is about as long as a step, and each of its roundings lasts for 1/(1 − μ) steps.
        storing = 2 * eps * (rows[:, at.WEIGHTS] + 4 * travel / (1 - self.case.momentum))
        storing += at.UNDERFLOW + smallest_normal(eps) * self.case.objective.size
        slip = (storing + rate * (eps + 2 * EPSILON) * noise.gradient * self._batch)[:, None] + z_errors
        drift = slip.cumsum(axis=1)
        rows[:, at.STEP_NOISE], rows[:, at.DRIFT] = slip.max(axis=1), drift[:, -1]
        rows[:, at.PSI_NOISE] = 2 * EPSILON * noise.hidden + noise.sensitivity * drift[:, -1]
        reach = (rate[:, None] * met.gradient + met.rho_bound).cumsum(axis=1)
        _record_tightest(rows, at.LOCAL_MOVE, met.moved, reach, 2 * drift)
        _record_tightest(rows, at.LOCAL_RHO, met.rho, met.rho_bound, slip)
        psi, psi_bound = np.sqrt(met.psi_square), np.sqrt(met.psi_bound_square)
        psi_noise = 4 * EPSILON * samples**0.5 * (noise.hidden + psi_bound) + at.UNDERFLOW
        _record(rows, at.LOCAL_PSI, psi, psi_bound, psi_noise)

        summed = EPSILON * samples
        terms = np.abs(rows[:, at.ERROR]) + np.abs(rows[:, at.CHANGE]) + met.form_size
        blur, delta = summed * noise.gradient + at.UNDERFLOW, rows[:, at.CHANGE] + rate * N * N
        allowance = (N + blur) * (drift[:, -1] + 4 * rate * blur) + 2 * blur * met.moved[:, -1]
        allowance += 4 * (summed * noise.error + EPSILON * samples**0.5 * terms)
        _record(rows, at.LOCAL_DELTA, np.abs(delta), np.abs(met.centre) + met.radius, allowance)
        _record(rows, at.DELTA_OFF_CENTRE, np.abs(delta - met.centre), met.radius, allowance)


def _record(
    rows: Array, inequality: int, observed: Array, bound: Array, allowance: Array, step: Any = 0
) -> None:
    for side, values in enumerate((observed, bound, allowance, step)):
        rows[:, at.column(inequality, side)] = values


def _record_tightest(rows: Array, inequality: int, observed: Array, bound: Array, allowance: Array) -> None:
    """The step that has used most of its bound and allowance."""
    steps = (observed / (bound + allowance)).argmax(axis=1)
    chosen = np.arange(len(rows)), steps
    _record(rows, inequality, observed[chosen], bound[chosen], allowance[chosen], steps + 1)
