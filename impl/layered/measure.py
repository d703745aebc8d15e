"""Trains, or follows another trainer's weights, and measures the terms of both lemmas on the way.

With momentum, the lemmas are about z, and without it z is w.
"""

from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from backproof.impl.compiled import rows as at
from backproof.impl.compiled.compiler import Entry, called, inlined
from backproof.impl.compiled.lanes import WIDTH, fma, largest, load, maximum, splat, store, total
from backproof.impl.compiled.memory import Indices, transfer, view
from backproof.impl.compiled.vectors import combine, inner, larger
from backproof.impl.layered.forms import (
    Scratch,
    Tables,
    derivative_along,
    enclose_slopes,
    penalty_form,
    remainder,
    slope_changes,
)
from backproof.impl.layered.layout import Net, Plan, Station, Training
from backproof.impl.layered.passes import (
    AFRESH,
    KEEP,
    RECALL,
    Samples,
    add_gradient,
    batch_of,
    both_passes,
    counted,
    loss_gradient,
    of_layer,
    part_of,
    penalty_at,
    step,
    with_penalty,
)
from backproof.theory.formulas.arithmetic import Array


class Workspace(NamedTuple):
    """All that lasts from one step to the next is here, so a call may stop after any step."""

    own: Training
    origin: Station  # at z_0
    scratch: Scratch
    everything: Indices  # the samples of E, or none if each cycle has an E of its own
    surveyed: Indices  # one flag: `total` and `net.kept` are known, from the end of the cycle before
    start: Array  # z_0
    z: Array
    ahead: Array  # the weights after the step
    total: Array  # ∇E(z_0)
    gradient: Array  # of the batch's loss at z_0
    penalty: Array  # the gradient of one sample's penalty there
    direction: Array  # ρ_k, and at the end of the cycle z_K − z_0
    centres: Array  # of the changes of the penalty's slopes
    radii: Array


class Given(NamedTuple):
    """Another trainer's weights after each step of this call, and with momentum its buffers. Else empty."""

    weights: Array
    buffers: Array


class Readings(NamedTuple):
    """What is measured. Each has a row for each cycle, and starts at 0."""

    rows: Array  # as in `compiled.rows`
    start: Array  # z_0
    # A column for each step k.
    moved: Array  # ‖z_k − z_0‖
    reach: Array  # ‖w_{k−1} − z_0‖
    gradient: Array  # ‖∇e_k(z_0)‖
    rho: Array
    rho_bound: Array
    # A column for each layer from 0: the largest that any sample has met.
    inputs: Array  # ‖h‖², with the 1 for the biases
    signals: Array  # ‖∂e/∂h‖²
    below: Array  # −z, and in column 0 the same of the residuals
    above: Array
    # One number.
    centre: Array  # of the enclosure of δ
    radius: Array
    form_size: Array  # of the terms that `centre` sums
    psi_square: Array
    psi_bound_square: Array

    @classmethod
    def blank(cls, cycles: int, columns: int, weights: int, steps: int, layers: int) -> "Readings":
        shapes = [(columns,), (weights,), *[(steps,)] * 5, *[(layers,)] * 4, *[()] * 5]
        return cls(*(np.zeros((cycles, *shape)) for shape in shapes))


@Entry
def measure(
    net: Net,
    tables: Tables,
    work: Workspace,
    plan: Plan,
    given: Given,
    lag: float,
    first: int,
    end: int,
    out: Readings,
) -> None:
    """The plan's steps from `first` to `end`, counted across its cycles. z is w − η′·`lag`·b."""
    for number in range(first, end):
        m = number // plan.steps
        k, behind = number - m * plan.steps, -lag * out.rows[m, at.RATE]
        if k == 0:
            combine(work.start, work.own.weights, behind, work.own.buffer)
            _open_cycle(net, work, _samples_of(work, plan, m), m, out)
        batch = batch_of(plan, m, k)
        step(net, work.own, batch, plan.rates[m], work.ahead)
        if len(given.weights):
            transfer(work.ahead, view(given.weights, (number - first) * net.weights, net.weights, 1))
        if len(given.buffers):
            transfer(work.own.buffer, view(given.buffers, (number - first) * net.weights, net.weights, 1))
        _measure_step(net, tables, work, batch, behind, m, k, out)
        transfer(work.own.weights, work.ahead)
        if k == plan.steps - 1:
            _close_cycle(net, tables, work, _samples_of(work, plan, m), m, out)


@inlined
def _samples_of(work: Workspace, plan: Plan, m: int) -> Samples:
    """Those that make up E in cycle m."""
    if len(work.everything):
        return Samples(work.everything, len(work.everything), 1.0)
    visited = plan.orders.shape[1]
    return Samples(view(plan.orders, m * visited, visited, 1), plan.even, plan.share)


@inlined
def _survey(net: Net, work: Workspace, weights: Array, samples: Samples) -> Any:
    """Put ∇E in `total`, keep each z, and return E."""
    loss = loss_gradient(net, weights, samples, work.origin, work.total, KEEP)
    return loss + with_penalty(net, work.own, weights, samples, work.total)


@inlined
def _open_cycle(net: Net, work: Workspace, samples: Samples, m: int, out: Readings) -> None:
    transfer(work.z, work.start)
    transfer(view(out.start, m * net.weights, net.weights, 1), view(work.start, 0, net.weights, 1))
    if not work.surveyed[0]:
        _survey(net, work, work.start, samples)
    out.rows[m, at.GRADIENT] = sqrt(inner(work.total, work.total))
    out.rows[m, at.WEIGHTS] = sqrt(inner(work.own.weights, work.own.weights))
    out.rows[m, at.ERROR] = penalty_at(net, work.start, work.own.terms, work.penalty) * counted(samples)


@inlined
def _measure_step(
    net: Net, tables: Tables, work: Workspace, batch: Samples, behind: float, m: int, k: int, out: Readings
) -> None:
    """ρ_k and its bound, and the step's part of δ, while `own` is still at w_{k−1}."""
    weights, moved, rate = work.own.weights, work.own.station, out.rows[m, at.RATE]
    loss_gradient(net, work.start, batch, work.origin, work.gradient, RECALL)
    pulled, rho_pulled = _observe_step(net, work, counted(batch), behind, m, k, out)
    # Each pair encloses A·Δ_k: for A = ∇E, and for A = ρ_k.
    centre, radius, rho_centre, rho_radius, first = -pulled, 0.0, -rho_pulled, 0.0, 0
    while first < len(batch.rows):
        rows, share = part_of(net, batch, first)
        if len(rows) < len(batch.rows):
            both_passes(net, work.start, rows, share, work.origin, RECALL)
            both_passes(net, weights, rows, share, moved, AFRESH)
        _note_sizes(net, moved, len(rows), m, out)
        enclose_slopes(net, tables, work.origin, moved, len(rows), share, work.scratch)
        along = derivative_along(net, weights, moved, work.total, len(rows), work.scratch)
        centre, radius = centre + along[0], radius + along[1]
        along = derivative_along(net, weights, moved, work.direction, len(rows), work.scratch)
        rho_centre, rho_radius, first = rho_centre + along[0], rho_radius + along[1], first + len(rows)
    if net.penalty:
        slope_changes(tables.penalty, work.start, weights, work.centres, work.radii)
        along, count = penalty_form(net, work.centres, work.radii, work.total), counted(batch)
        centre, radius = centre + along[0] * count, radius + along[1] * count
        along = penalty_form(net, work.centres, work.radii, work.direction)
        rho_centre, rho_radius = rho_centre + along[0] * count, rho_radius + along[1] * count
    if out.rho[m, k] > at.UNDERFLOW:
        out.rho_bound[m, k] = (abs(rho_centre) + rho_radius) * rate / out.rho[m, k]
    out.centre[m] -= rate * centre
    out.radius[m] += rate * radius
    out.form_size[m] += rate * abs(pulled)


@inlined
def _observe_step(
    net: Net, work: Workspace, count: float, behind: float, m: int, k: int, out: Readings
) -> tuple[Any, Any]:
    """Move z, and record the norms. Returns the products of the batch's loss's gradient with ∇E and ρ_k."""
    rate = out.rows[m, at.RATE]
    moved = reach = size = slopes = rhos = pulled = rho_pulled = splat(0.0)
    for i in range(0, len(work.z), WIDTH):
        ahead, start, of_loss = load(work.ahead, i), load(work.start, i), load(work.gradient, i)
        z = fma(load(work.own.buffer, i), behind, ahead) if net.momentum else ahead
        gradient = fma(load(work.penalty, i), count, of_loss) if net.penalty else of_loss
        rho, move, away = (
            fma(gradient, rate, z - load(work.z, i)),
            z - start,
            load(work.own.weights, i) - start,
        )
        store(work.z, i, z)
        store(work.direction, i, rho)
        moved, reach, size = fma(move, move, moved), fma(away, away, reach), fma(ahead, ahead, size)
        slopes, rhos = fma(gradient, gradient, slopes), fma(rho, rho, rhos)
        pulled, rho_pulled = fma(load(work.total, i), of_loss, pulled), fma(rho, of_loss, rho_pulled)
    out.moved[m, k], out.reach[m, k] = sqrt(total(moved)), sqrt(total(reach))
    out.gradient[m, k], out.rho[m, k] = sqrt(total(slopes)), sqrt(total(rhos))
    out.rows[m, at.WEIGHTS] = larger(out.rows[m, at.WEIGHTS], sqrt(total(size)))
    return total(pulled), total(rho_pulled)


@inlined
def _close_cycle(net: Net, tables: Tables, work: Workspace, samples: Samples, m: int, out: Readings) -> None:
    """E at both ends, ψ, and the remainders' part of δ."""
    end, move, first, before, change = work.own.station, work.direction, 0, 0.0, 0.0
    # Whether the next cycle starts where this one ends, and has the same E.
    lasting = not net.momentum and len(work.everything) > 0
    combine(move, work.z, -1.0, work.start)
    while first < len(samples.rows):
        rows, share = part_of(net, samples, first)
        loss = both_passes(net, work.start, rows, share, work.origin, RECALL)
        rise = both_passes(net, work.z, rows, share, end, KEEP if lasting else AFRESH) - loss
        add_gradient(net, end, len(rows), work.total, first > 0)
        _note_sizes(net, work.origin, len(rows), m, out)
        _note_sizes(net, end, len(rows), m, out)
        found = remainder(net, tables, work.origin, end, move, len(rows), share, rise, work.scratch)
        _add_form(out, m, found.centre, found.radius)
        out.psi_square[m] += found.psi_square
        out.psi_bound_square[m] += found.psi_bound_square
        before, change, first = before + loss, change + rise, first + len(rows)
    if net.penalty:
        slope_changes(tables.penalty, work.start, work.z, work.centres, work.radii)
        centre, radius = penalty_form(net, work.centres, work.radii, move)
        _add_form(out, m, centre * counted(samples) / 2, radius * counted(samples) / 2)
    penalty, old_penalty = with_penalty(net, work.own, work.z, samples, work.total), out.rows[m, at.ERROR]
    out.rows[m, at.ERROR], out.rows[m, at.CHANGE] = before + old_penalty, change + (penalty - old_penalty)
    out.rows[m, at.FINAL_ERROR] = (
        _survey(net, work, work.own.weights, samples) if net.momentum else before + change + penalty
    )
    out.rows[m, at.FINAL_GRADIENT] = sqrt(inner(work.total, work.total))
    work.surveyed[0] = lasting


@inlined
def _add_form(out: Readings, m: int, centre: float, radius: float) -> None:
    out.centre[m] += centre
    out.radius[m] += radius
    out.form_size[m] += abs(centre)


@called
def _note_sizes(net: Net, station: Station, count: int, m: int, out: Readings) -> None:
    """What the allowances for rounding need to know of these passes."""
    for layer in range(net.depth + 1):
        points = (
            of_layer(net, station.z, layer, count)
            if layer
            else of_layer(net, station.residual, net.depth, count)
        )
        below, above = splat(out.below[m, layer]), splat(out.above[m, layer])
        for i in range(0, points.size, WIDTH):
            below, above = maximum(below, -load(points, i)), maximum(above, load(points, i))
        out.below[m, layer], out.above[m, layer] = largest(below), largest(above)
        if layer:
            out.inputs[m, layer] = _longest_row(of_layer(net, station.h, layer, count), out.inputs[m, layer])
            out.signals[m, layer] = _longest_row(
                of_layer(net, station.after, layer, count), out.signals[m, layer]
            )


@inlined
def _longest_row(matrix: Array, so_far: float) -> float:
    """As a squared norm."""
    for j in range(len(matrix)):
        row = view(matrix, j * matrix.shape[1], matrix.shape[1], 1)
        so_far = larger(so_far, inner(row, row))
    return so_far
