"""Trains, or follows another trainer's weights, and measures both sides of each lemma in the same pass."""

from math import sqrt
from typing import Any, NamedTuple

from backproof.impl.compiled import rows as at
from backproof.impl.compiled.ball import bound_hidden, bound_output
from backproof.impl.compiled.compiler import Entry, inlined
from backproof.impl.compiled.forms import prepare_form, sum_forms
from backproof.impl.compiled.lanes import WIDTH, largest, splat, store
from backproof.impl.compiled.layout import Net, Point
from backproof.impl.compiled.memory import Indices
from backproof.impl.compiled.observed import (
    Peaks,
    observe_errors,
    observe_shifts,
    observe_step,
    penalty_inner,
)
from backproof.impl.compiled.passes import preactivate, project, survey
from backproof.impl.compiled.vectors import combine, copy, distance, inner, larger
from backproof.impl.compiled.workspace import Workspace
from backproof.theory.analysis.cells import Cells
from backproof.theory.formulas.arithmetic import Array

# The four columns of one inequality.
Columns = tuple[Any, Any, Any, Any]


class Totals(NamedTuple):
    """Sums over the samples: L, and the rounding errors of ∇E and of E in units of ε."""

    lipschitz: float
    gradient_noise: float
    error_noise: float


@inlined
def record(rows: Array, m: int, inequality: int, columns: Columns) -> None:
    for side in range(4):
        rows[m, at.HEADER + 4 * inequality + side] = columns[side]


@inlined
def tighter(a: Columns, b: Columns) -> Columns:
    """Whichever has used more of its bound and allowance."""
    allowed = a[at.BOUND] + a[at.ALLOWANCE], b[at.BOUND] + b[at.ALLOWANCE]
    return b if b[at.OBSERVED] * allowed[0] > a[at.OBSERVED] * allowed[1] else a


@Entry
def measure(
    net: Net,
    g: Cells,
    f: Cells,
    work: Workspace,
    here: Point,
    there: Point,
    weights: Array,
    rates: Array,
    orders: Indices,
    path: Array,
    trainer_eps: float,
    own_eps: float,
    full_cycles: int,
    rows: Array,
) -> None:
    """Fill in a row for each rate. `weights`, `rates` and `orders` are as for `train`.

    A `path` that is not empty supplies the weights after each step. The two ε are the machine epsilons of
    the trainer and of this measurement. ψ is measured after every step of the first `full_cycles`, and at
    the end of the others.
    """
    steps, samples = orders.shape[1] if orders.shape[1] else 1, work.samples
    batch = orders.shape[1] == 0
    given = batch or len(path) > 0
    survey(net, weights, here, True)
    for m in range(len(rates)):
        rate = rates[m]
        copy(work.start, weights, 0)
        project(net.inputs, here.gradient, work.along, net.samples, net.width, net.units)
        for j in range(0, len(samples.shift), WIDTH):
            store(samples.shift, j, splat(0.0))
        zero = 0.0
        peaks = Peaks(zero, zero, inner(weights, weights), zero, splat(0.0), splat(0.0))
        floor = 1024 * own_eps * sqrt(peaks.weights)
        radius = pull = G = psi = zero

        for k in range(steps):
            j = 0 if batch else orders[m, k]
            preactivate(net, weights, j)
            prepare_form(net, g, work, here, weights, net.g.registers, 0, j, k, False)
            if net.penalty:
                combine(work.moved, weights, -1.0, work.start)
                pull += penalty_inner(net, here.gradient, work.moved)
            if len(path):
                copy(work.ahead, path, (m * steps + k) * len(weights))
            elif batch:
                combine(work.ahead, weights, -rate, here.gradient)
            peaks = observe_step(net, work, here, weights, given, j, k, rate, peaks)
            radius = larger(radius, work.steps.moved[k])
            if k == steps - 1 or m < full_cycles:
                survey(net, weights, there, k == steps - 1)
                sizes = observe_shifts(net, samples, here, there, work.steps.moved[k], floor)
                G, psi = larger(G, sizes[0]), larger(psi, sizes[1])

        combine(work.moved, weights, -1.0, work.start)
        online = (zero, zero) if batch else sum_forms(f, work.forms, pull)
        for j in range(net.samples):
            prepare_form(net, g, work, here, weights, there.z, j * net.units, j, j, True)
        closing = sum_forms(f, work.forms, net.samples * penalty_inner(net, work.moved, work.moved))
        bounds = rate * online[0] + closing[0] / 2, rate * online[1] + closing[1] / 2

        size = sqrt(peaks.weights)
        rows[m, at.RATE], rows[m, at.WEIGHTS], rows[m, at.OUTPUT_WEIGHTS] = rate, size, sqrt(peaks.u)
        rows[m, at.G_REACH] = bound_hidden(net, g, samples, work.start, here, radius)
        rows[m, at.F_REACH] = bound_output(net, g, f, samples, here, radius, size)
        drift, slip = _record_steps(net, work, orders, trainer_eps + own_eps, rows, m)
        totals = _totals(net, work)
        if batch:
            drift = slip = drift + rate * (trainer_eps + own_eps) * totals.gradient_noise
        G_noise, steepest = _record_shifts(net, work, own_eps, rows, m)
        psi_noise = 2 * G_noise + steepest * drift
        rows[m, at.STEP_NOISE], rows[m, at.DRIFT], rows[m, at.PSI_NOISE] = slip, drift, psi_noise
        record(rows, m, at.PAPER_HIDDEN, (G, zero + 1, G_noise, zero))
        record(rows, m, at.PAPER_U_MOVE, (sqrt(peaks.u_move), rate, drift, zero))
        record(rows, m, at.PAPER_V_MOVE, (sqrt(largest(peaks.v_move)), rate, drift, zero))
        record(rows, m, at.PAPER_PSI, (psi, rate, psi_noise, zero))
        record(rows, m, at.PAPER_U_RHO, (sqrt(peaks.u_rho), rate * rate, slip, zero))
        record(rows, m, at.PAPER_V_RHO, (sqrt(largest(peaks.v_rho)), rate * rate, slip, zero))
        _record_error(net, work, here, there, weights, bounds, drift, totals, own_eps, rows, m)
        here, there = there, here


@inlined
def _record_steps(
    net: Net, work: Workspace, orders: Indices, eps: float, rows: Array, m: int
) -> tuple[Any, Any]:
    """The bounds on t_l and ρ_k. Returns how far rounding may move the whole cycle, and one step."""
    rate, storing = rows[m, at.RATE], 2 * eps * rows[m, at.WEIGHTS] + at.UNDERFLOW
    before = reach = drift = worst_slip = zero = 0.0
    move = remainder = (zero - 1, zero, zero, zero)
    for k in range(orders.shape[1]):
        j, moved, rho = orders[m, k], work.steps.moved[k], work.steps.remainder[k]
        slip = storing + rate * eps * work.samples.gradient_noise[j]
        bend = rate * work.samples.lipschitz[j] * before
        reach += rate * work.steps.gradient[k] + bend
        drift, worst_slip, before = drift + slip + eps * reach, larger(worst_slip, slip), moved
        # Both bounds are equalities at the first step, which therefore counts only if it breaks one.
        if k or orders.shape[1] == 1 or rho > slip or moved > reach + drift:
            move = tighter(move, (moved, reach, drift, zero + k + 1))
            remainder = tighter(
                remainder, (rho, bend, slip + eps * bend * (len(work.start) + 8), zero + k + 1)
            )
    record(rows, m, at.LOCAL_MOVE, move)
    record(rows, m, at.LOCAL_RHO, remainder)
    return larger(drift, storing), worst_slip


@inlined
def _record_shifts(net: Net, work: Workspace, eps: float, rows: Array, m: int) -> tuple[Any, Any]:
    """The bound on ψ. Returns the rounding error of G, and the Lipschitz constant of G in V."""
    samples = work.samples
    noise = steepest = zero = 0.0
    shift = (zero - 1, zero, zero, zero)
    for j in range(net.samples):
        slope, error = (
            net.norms[j] * samples.steep[j],
            eps * samples.hidden_noise[j] + at.UNDERFLOW,
        )
        shift = tighter(shift, (samples.shift[j], slope * samples.shift_after[j], 2 * error, zero))
        noise, steepest = larger(noise, error), larger(steepest, slope)
    record(rows, m, at.LOCAL_PSI, shift)
    return noise, steepest


@inlined
def _totals(net: Net, work: Workspace) -> Totals:
    L, gradient_noise, error_noise = 0.0, 0.0, 0.0
    for j in range(net.samples):
        L += work.samples.lipschitz[j]
        gradient_noise += work.samples.gradient_noise[j]
        error_noise += work.samples.error_noise[j]
    # The errors of adding up J terms accumulate like a random walk.
    return Totals(L, gradient_noise * (1 + net.samples**0.5 / 4), error_noise)


@inlined
def _record_error(
    net: Net,
    work: Workspace,
    here: Point,
    there: Point,
    weights: Array,
    bounds: tuple[Any, Any],
    drift: Any,
    totals: Totals,
    own_eps: float,
    rows: Array,
    m: int,
) -> None:
    """Lemma 4.5, equation (66), and the descent of the batch method."""
    rate, zero = rows[m, at.RATE], 0.0
    L, gradient_noise, error_noise = totals
    before, after, change, terms = observe_errors(net, work, here, there, weights)
    N, blur = sqrt(inner(here.gradient, here.gradient)), own_eps * gradient_noise + at.UNDERFLOW
    delta = change + rate * N * N
    moved = sqrt(inner(work.moved, work.moved))
    allowance = (N + blur + L * (moved + rate * N + drift)) * drift + blur * (rate * (3 * N + blur) + moved)
    allowance += own_eps * (
        2 * error_noise + (net.samples + len(weights)) * (terms + bounds[1] + rate * N * N)
    )
    rows[m, at.ERROR], rows[m, at.FINAL_ERROR], rows[m, at.CHANGE] = before, after, change
    rows[m, at.GRADIENT], rows[m, at.FINAL_GRADIENT] = N, sqrt(inner(there.gradient, there.gradient))
    rows[m, at.LIPSCHITZ] = L
    record(rows, m, at.PAPER_DELTA, (abs(delta), rate * rate, allowance, zero))
    record(rows, m, at.LOCAL_DELTA, (abs(delta), bounds[0], allowance, zero))
    record(
        rows,
        m,
        at.DESCENT,
        (abs(delta), L * (rate * N) * (rate * N) / 2, allowance + L * rate * N * drift, zero),
    )
    record(rows, m, at.GRADIENT_CHANGE, (distance(here.gradient, there.gradient), L * moved, 2 * blur, zero))
