"""The observed sides of the lemmas. They are read off the trainer's weights, whoever the trainer is."""

from math import sqrt
from typing import Any, NamedTuple

from backproof.impl.compiled.compiler import inlined
from backproof.impl.compiled.lanes import WIDTH, Lanes, fma, load, maximum, splat, store, total
from backproof.impl.compiled.layout import Net, Point
from backproof.impl.compiled.passes import output_push, unit_pushes, updated
from backproof.impl.compiled.vectors import larger
from backproof.impl.compiled.workspace import Samples, Workspace
from backproof.theory.formulas.arithmetic import Array


class Squares(NamedTuple):
    """Sums of squares, for each unit."""

    moved: Lanes  # of w_k − w_0
    rho: Lanes
    gradient: Lanes  # of ∇e_k(w_0)
    weights: Lanes


class Peaks(NamedTuple):
    """The largest squared norms so far in a cycle."""

    u_move: float  # d
    u_rho: float  # R
    weights: float
    u: float
    v_move: Lanes  # h_i
    v_rho: Lanes  # r_i


@inlined
def penalty_inner(net: Net, a: Array, b: Array) -> Any:
    """λ a·b."""
    result = splat(0.0)
    for i in range(0, len(a) if net.penalty else 0, WIDTH):
        result = fma(load(a, i) * load(net.decay, i), load(b, i), result)
    return total(result)


@inlined
def _move_row(
    net: Net,
    work: Workspace,
    weights: Array,
    at: int,
    given: bool,
    push: Lanes,
    slope: Lanes,
    x: Any,
    rate: Any,
    sums: Squares,
) -> Squares:
    """`push` times x is the trainer's step for this row, and `slope` times x its part of ∇e_k(w_0)."""
    new = load(work.ahead, at) if given else updated(net, weights, at, push, x, rate)
    start = load(work.start, at)
    slope = fma(slope, x, load(net.decay, at) * start) if net.penalty else slope * x
    moved, remainder = new - start, fma(slope, rate, new - load(weights, at))
    store(weights, at, new)
    return Squares(
        fma(moved, moved, sums.moved),
        fma(remainder, remainder, sums.rho),
        fma(slope, slope, sums.gradient),
        fma(new, new, sums.weights),
    )


@inlined
def observe_step(
    net: Net,
    work: Workspace,
    here: Point,
    weights: Array,
    given: bool,
    j: int,
    k: int,
    rate: Any,
    peaks: Peaks,
) -> Peaks:
    """Step k, on sample j, after `preactivate`; and equations (29) to (32), while the weights are at hand.

    If the step is `given`, it leads to `work.ahead`.
    """
    p, signal, zero = net.width, here.residual[j] * here.slope[j], splat(0.0)
    push = 0.0 if given else output_push(net, weights, j, rate)
    d, R, w, u, h, r = peaks
    nothing, bias = Squares(zero, zero, zero, zero), load(net.bias_lane, 0)
    outer = _move_row(
        net, work, weights, len(weights) - WIDTH, given, bias * push, bias * signal, 1.0, rate, nothing
    )
    moved, remainder, slope, size = nothing
    for i in range(0, net.units, WIDTH):
        at, unit, sums = i * (p + 1), j * net.units + i, nothing
        to_V, to_u = unit_pushes(net, weights, i, push)
        back = load(work.start, at + WIDTH * p) * load(here.dG, unit) * signal
        for q in range(j * p, (j + 1) * p):
            sums = _move_row(net, work, weights, at, given, to_V, back, net.inputs[q], rate, sums)
            at += WIDTH
        outer = _move_row(net, work, weights, at, given, to_u, load(here.G, unit) * signal, 1.0, rate, outer)
        h, r = maximum(h, sums.moved), maximum(r, sums.rho)
        moved, remainder, slope, size = (
            moved + sums.moved,
            remainder + sums.rho,
            slope + sums.gradient,
            size + sums.weights,
        )
    work.steps.moved[k] = sqrt(total(moved + outer.moved))
    work.steps.remainder[k] = sqrt(total(remainder + outer.rho))
    work.steps.gradient[k] = sqrt(total(slope + outer.gradient))
    return Peaks(
        larger(d, total(outer.moved)),
        larger(R, total(outer.rho)),
        larger(w, total(size + outer.weights)),
        larger(u, total(outer.weights)),
        h,
        r,
    )


@inlined
def observe_shifts(
    net: Net, samples: Samples, here: Point, there: Point, moved: Any, floor: Any
) -> tuple[Any, Any]:
    """Equation (33) for one l and every j. Returns the largest ‖G‖ and ‖ψ‖.

    `floor` keeps a move that is mere rounding from looking like the steepest.
    """
    highest = farthest = 0.0
    for j in range(net.samples):
        size, shift = splat(0.0), splat(0.0)
        for unit in range(j * net.units, (j + 1) * net.units, WIDTH):
            G = load(there.G, unit)
            change = G - load(here.G, unit)
            size, shift = fma(G, G, size), fma(change, change, shift)
        psi = sqrt(total(shift))
        highest, farthest = larger(highest, total(size)), larger(farthest, psi)
        if psi * (samples.shift_after[j] + floor) >= samples.shift[j] * (moved + floor):
            samples.shift[j], samples.shift_after[j] = psi, moved
    return sqrt(highest + net.bias), farthest


@inlined
def observe_errors(
    net: Net, work: Workspace, here: Point, there: Point, weights: Array
) -> tuple[Any, Any, Any, Any]:
    """E before and after; their difference, summed sample by sample; and the size of that sum's terms."""
    before = penalty_inner(net, work.start, work.start) * net.samples
    terms = (
        penalty_inner(net, work.moved, work.start) * net.samples,
        penalty_inner(net, work.moved, weights) * net.samples,
    )
    after = penalty_inner(net, weights, weights) * net.samples
    change, size = (
        terms[0] + terms[1],
        sqrt((before + after) * penalty_inner(net, work.moved, work.moved) * net.samples) * 2,
    )
    for j in range(net.samples):
        old, new = here.residual[j], there.residual[j]
        before, after = before + old * old, after + new * new
        change, size = change + (new - old) * (new + old), size + abs((new - old) * (new + old))
    return before / 2, after / 2, change / 2, size / 2
