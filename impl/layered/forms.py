"""Enclosures of the two Hessian forms of the lemmas, in the symbols of docs/mathematics.md.

Each is a centre ± a radius. Everything in a network is linear but for its formulas, so the only unknowns
are the changes of their slopes, and those are enclosed by the certified range of the second derivative.
"""

from typing import Any, NamedTuple

from backproof.impl.compiled.compiler import called, inlined
from backproof.impl.compiled.lanes import WIDTH, Lanes, fma, if_equal, load, splat, store, total
from backproof.impl.compiled.lookup import sups
from backproof.impl.compiled.vectors import copy, inner
from backproof.impl.layered.layout import Net, Station
from backproof.impl.layered.passes import of_layer, through_layer
from backproof.theory.analysis.cells import Cells
from backproof.theory.formulas.arithmetic import Array


class Tables(NamedTuple):
    """The sups of each formula."""

    g: Cells
    f: Cells
    loss: Cells
    penalty: Cells


class Scratch(NamedTuple):
    """Arrays of units."""

    slope: Array  # the centre of the enclosure of each g′ at the moved weights
    pull: Array  # and of ∂e/∂h, for the last layer
    doubt: Array  # the radius that each unit adds, for each unit of change in its z
    tangent: Array  # the derivative of h along a direction
    shift: Array  # the change of h over a cycle
    carried: Array  # that of the layer before, times the change of the weights


@called
def slope_changes(table: Cells, before: Array, after: Array, centres: Array, radii: Array) -> None:
    """Enclose each g′(after) − g′(before), by the range of g″ between the two."""
    for i in range(0, before.size, WIDTH):
        low, high = load(before, i), load(after, i)
        _, _, up, down = sups(table, low, high)
        half = (high - low) * 0.5
        store(centres, i, if_equal(half, 0.0, 0.0, (up - down) * half))
        store(radii, i, if_equal(half, 0.0, 0.0, (up + down) * abs(half)))


@inlined
def _changes(
    net: Net, table: Cells, before: Array, after: Array, layer: int, count: int, centres: Array, radii: Array
) -> tuple[Any, Any]:
    """`slope_changes` for one layer of these arrays of units. Returns its centres and radii."""
    found = of_layer(net, centres, layer, count), of_layer(net, radii, layer, count)
    slope_changes(table, of_layer(net, before, layer, count), of_layer(net, after, layer, count), *found)
    return found


@inlined
def enclose_slopes(
    net: Net, tables: Tables, origin: Station, moved: Station, count: int, share: float, work: Scratch
) -> None:
    """Fill in `slope`, `pull` and `doubt`, for `derivative_along`."""
    for layer in range(1, net.depth + 1):
        table, first = tables.f if layer == net.depth else tables.g, net.starts[layer]
        slope, doubt = _changes(net, table, origin.z, moved.z, layer, count, work.slope, work.doubt)
        for i in range(0, slope.size, WIDTH):
            store(slope, i, load(slope, i) + load(origin.slope, first + i))
            store(doubt, i, load(doubt, i) * abs(load(moved.after, first + i)))
    last, first = net.depth, net.starts[net.depth]
    if net.softmax:
        # The Hessian of cross-entropy integrates in closed form, to the change of the probabilities.
        copy(of_layer(net, work.pull, last, count), moved.after, first)
        return
    pull, radii = _changes(
        net, tables.loss, origin.residual, moved.residual, last, count, work.pull, work.carried
    )
    for i in range(first, first + pull.size, WIDTH):
        store(work.pull, i, fma(load(work.pull, i), share, load(origin.after, i)))
        radius = load(radii, i - first) * share
        store(work.doubt, i, fma(radius, abs(load(work.slope, i)), load(work.doubt, i)))


@called
def derivative_along(
    net: Net, weights: Array, moved: Station, direction: Array, count: int, work: Scratch
) -> tuple[Any, Any]:
    """Encloses the derivative of the samples' loss along a direction, at the moved weights.

    The centre has every slope at the centre of its enclosure. Putting the true slopes back one layer at a
    time, from the last, changes it by at most the radius.
    """
    radius = splat(0.0)
    for layer in range(1, net.depth + 1):
        tangent, first = of_layer(net, work.tangent, layer, count), net.starts[layer]
        through_layer(net, tangent, moved.h, direction, layer, True, 0.0)
        if layer > 1:
            through_layer(net, tangent, work.tangent, weights, layer, False, 1.0)
        for i in range(first, first + tangent.size, WIDTH):
            dz = load(work.tangent, i)
            radius = fma(load(work.doubt, i), abs(dz), radius)
            store(work.tangent, i, dz * load(work.slope, i))
    last = net.depth
    return inner(of_layer(net, work.pull, last, count), of_layer(net, work.tangent, last, count)), total(
        radius
    )


@called
def penalty_form(net: Net, centres: Array, radii: Array, direction: Array) -> tuple[Any, Any]:
    """Encloses the change of one sample's penalty's slope along a direction, from its `slope_changes`."""
    centre = radius = splat(0.0)
    for i in range(0, len(direction), WIDTH):
        weighted = load(net.decay, i) * load(direction, i)
        centre = fma(if_equal(weighted, 0.0, 0.0, load(centres, i)), weighted, centre)
        radius = fma(if_equal(weighted, 0.0, 0.0, load(radii, i)), abs(weighted), radius)
    return total(centre), total(radius)


class Remainder(NamedTuple):
    centre: float
    radius: float
    psi_square: float
    psi_bound_square: float


@inlined
def remainder(
    net: Net,
    tables: Tables,
    origin: Station,
    end: Station,
    move: Array,
    count: int,
    share: float,
    rise: float,
    work: Scratch,
) -> Remainder:
    """Encloses `rise` − ∇e·D, where the samples' loss e rises by that much as the weights `move` by D.

    Each formula adds its own remainder, which lies within half of its slope's change times its move.
    Each layer adds the product of its weights' move and its inputs'.
    """
    centre = radius = psi = psi_bound = splat(0.0)
    crossed, last = 0.0, net.depth
    for layer in range(1, last + 1):
        table, first = tables.f if layer == last else tables.g, net.starts[layer]
        size = _changes(net, table, origin.z, end.z, layer, count, work.slope, work.doubt)[0].size
        for i in range(first, first + size, WIDTH):
            dz, shift = load(end.z, i) - load(origin.z, i), load(end.h, i) - load(origin.h, i)
            change, doubt = load(work.slope, i) * 0.5, load(work.doubt, i) * 0.5
            weighted: Lanes = load(origin.after, i) * dz
            centre, radius = fma(weighted, change, centre), fma(abs(weighted), doubt, radius)
            store(work.shift, i, shift)
            if layer < last:
                most = (abs(load(origin.slope, i) + change) + doubt) * dz
                psi, psi_bound = fma(shift, shift, psi), fma(most, most, psi_bound)
        if layer > 1:
            carried = of_layer(net, work.carried, layer, count)
            through_layer(net, carried, work.shift, move, layer, False, 0.0)
            crossed += inner(carried, of_layer(net, origin.before, layer, count))
    shifts = of_layer(net, work.shift, last, count)
    if net.softmax:
        crossed += rise - inner(shifts, of_layer(net, origin.after, last, count))
    else:
        changes, radii = _changes(
            net, tables.loss, origin.residual, end.residual, last, count, work.slope, work.doubt
        )
        for i in range(0, shifts.size, WIDTH):
            half = load(shifts, i) * (share / 2)
            centre, radius = fma(half, load(changes, i), centre), fma(abs(half), load(radii, i), radius)
    return Remainder(total(centre) + crossed, total(radius), total(psi), total(psi_bound))
