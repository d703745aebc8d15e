"""Backpropagation through any number of layers, a batch at a time, and training with momentum."""

from math import log
from typing import Any, NamedTuple

from backproof.impl.compiled.blas import PLAIN, TRANSPOSED, product
from backproof.impl.compiled.compiler import Entry, called, inlined
from backproof.impl.compiled.interpreter import Machine, evaluate
from backproof.impl.compiled.lanes import WIDTH, fma, if_equal, load, splat, store, total
from backproof.impl.compiled.memory import Indices, transfer, view
from backproof.impl.compiled.vectors import combine, copy, fewer, larger
from backproof.impl.layered.layout import POINTS, Net, Plan, Station, Training
from backproof.theory.formulas.arithmetic import Array

# Whether a pass computes each z, also keeps it in `net.kept`, or takes it from there and saves the products.
AFRESH, KEEP, RECALL = range(3)


class Samples(NamedTuple):
    """Rows of the data. The first `even` count once in E, and the others `share` times."""

    rows: Indices
    even: int
    share: float


@inlined
def batch_of(plan: Plan, m: int, k: int) -> Samples:
    """That of step k of cycle m."""
    visited, first = plan.orders.shape[1], k * plan.size
    count = fewer(plan.size, visited - first)
    return Samples(view(plan.orders, m * visited + first, count, 1), count * (first < plan.even), plan.share)


@inlined
def part_of(net: Net, samples: Samples, first: int) -> tuple[Indices, Any]:
    """As many rows from `first` on as a station holds, and the share that they have in common."""
    end, share = (samples.even, 1.0) if first < samples.even else (len(samples.rows), samples.share)
    return view(samples.rows, first, fewer(net.capacity, end - first), 1), share


@inlined
def counted(samples: Samples) -> Any:
    """The sum of the shares, which is how often the penalty counts."""
    return samples.even + (len(samples.rows) - samples.even) * samples.share


@inlined
def of_layer(net: Net, units: Array, layer: int, count: int) -> Any:
    """That layer's matrix in an array of units, for `count` samples."""
    return view(units, net.starts[layer], count, net.strides[layer])


@inlined
def _block(net: Net, weights: Array, layer: int) -> Any:
    return view(weights, net.blocks[layer], net.widths[layer], net.columns[layer])


@called
def through_layer(
    net: Net, target: Array, units: Array, weights: Array, layer: int, biases: bool, keep: float
) -> None:
    """target = h Wᵀ + keep·target, for the layer's W and the matrix h of the layer before."""
    h, columns = of_layer(net, units, layer - 1, len(target)), net.columns[layer]
    sizes = len(target), net.widths[layer], columns if biases else net.widths[layer - 1]
    product(net.blas, target, h, _block(net, weights, layer), (PLAIN, TRANSPOSED), sizes, keep)


@called
def _apply(machine: Machine, points: Array, values: Array, slopes: Array) -> None:
    for first in range(0, points.size, POINTS):
        count = fewer(POINTS, points.size - first)
        copy(view(machine.registers, 0, count, 1), points, first)
        evaluate(machine, count, True)
        copy(view(values, first, count, 1), machine.registers, machine.value)
        copy(view(slopes, first, count, 1), machine.registers, machine.slope)


@called
def _exchange(z: Array, kept: Array, column: int, rows: Indices, memory: int) -> None:
    """Between a layer's z and the samples' rows of `kept`, where that layer starts at `column`."""
    width = z.shape[1]
    for j in range(len(rows)):
        own, stored = view(z, j * width, width, 1), view(kept, rows[j] * kept.shape[1] + column, width, 1)
        copy(own if memory == RECALL else stored, stored if memory == RECALL else own, 0)


@inlined
def _forward(net: Net, weights: Array, rows: Indices, station: Station, memory: int) -> None:
    count, p, place = len(rows), net.strides[0], 0
    for j in range(count):
        transfer(view(station.h, j * p, p, 1), view(net.inputs, rows[j] * p, p, 1))
    for layer in range(1, net.depth + 1):
        z, h = of_layer(net, station.z, layer, count), of_layer(net, station.h, layer, count)
        slope, width = of_layer(net, station.slope, layer, count), net.widths[layer]
        if memory != RECALL:
            through_layer(net, z, station.h, weights, layer, True, 0.0)
        if memory != AFRESH:
            _exchange(z, net.kept, place, rows, memory)
        place += z.shape[1]
        _apply(net.f if layer == net.depth else net.g, z, h, slope)
        for column in range(width, h.shape[1]):
            bias = column == width and layer < net.depth and net.columns[layer + 1] > width
            for j in range(count):
                h[j, column], slope[j, column] = bias, 0.0


@inlined
def _loss(net: Net, rows: Indices, share: float, station: Station) -> Any:
    """The samples' loss. It leaves ∂e/∂h for the last layer."""
    count, last, width = len(rows), net.depth, net.widths[net.depth]
    h, pull = of_layer(net, station.h, last, count), of_layer(net, station.after, last, count)
    residual, terms = of_layer(net, station.residual, last, count), of_layer(net, station.terms, last, count)
    for j in range(count):
        highest = h[j, 0]
        for i in range(width * net.softmax):
            highest = larger(highest, h[j, i])
        for i in range(width):
            residual[j, i] = h[j, i] - (highest if net.softmax else net.targets[rows[j], i])
    _apply(net.loss, residual, terms, pull)
    loss = 0.0
    for j in range(count):
        own = 0.0
        for i in range(width):
            own += terms[j, i]
        if net.softmax:
            inverse, logarithm, own = 1 / own, log(own), 0.0
            for i in range(width):
                own += (logarithm - residual[j, i]) * net.targets[rows[j], i]
                pull[j, i] = terms[j, i] * inverse - net.targets[rows[j], i]
        for i in range(pull.shape[1]):
            pull[j, i] = pull[j, i] * share if i < width else 0.0
        loss += own
    return loss * share


@called
def both_passes(net: Net, weights: Array, rows: Indices, share: float, station: Station, memory: int) -> Any:
    """Fill in the station. Returns the samples' loss."""
    _forward(net, weights, rows, station, memory)
    count, loss = len(rows), _loss(net, rows, share, station)
    for layer in range(net.depth, 0, -1):
        before, first = of_layer(net, station.before, layer, count), net.starts[layer]
        for i in range(0, before.size, WIDTH):
            store(before, i, load(station.after, first + i) * load(station.slope, first + i))
        if layer > 1:
            after, sizes = (
                of_layer(net, station.after, layer - 1, count),
                (count, net.widths[layer - 1], net.widths[layer]),
            )
            product(net.blas, after, before, _block(net, weights, layer), (PLAIN, PLAIN), sizes, 0.0)
    return loss


@called
def add_gradient(net: Net, station: Station, count: int, gradient: Array, keep: bool) -> None:
    """The gradient of the loss on the station's samples, equations (4) and (5), added to what is kept."""
    for layer in range(1, net.depth + 1):
        before, h = of_layer(net, station.before, layer, count), of_layer(net, station.h, layer - 1, count)
        sizes = net.widths[layer], net.columns[layer], count
        product(net.blas, _block(net, gradient, layer), before, h, (TRANSPOSED, PLAIN), sizes, keep)


@called
def loss_gradient(
    net: Net, weights: Array, samples: Samples, station: Station, gradient: Array, memory: int
) -> Any:
    """Fill in the gradient of the samples' loss, and return that loss. The station keeps their last part."""
    loss, first = 0.0, 0
    while first < len(samples.rows):
        rows, share = part_of(net, samples, first)
        loss += both_passes(net, weights, rows, share, station, memory)
        add_gradient(net, station, len(rows), gradient, first > 0)
        first += len(rows)
    return loss


@called
def penalty_at(net: Net, weights: Array, terms: Array, gradient: Array) -> Any:
    """Fill in the gradient of one sample's penalty, and return that penalty."""
    penalty = splat(0.0)
    if net.penalty:
        _apply(net.penalty_shape, weights, terms, gradient)
        for i in range(0, len(weights), WIDTH):
            decay = load(net.decay, i)
            penalty += if_equal(decay, 0.0, 0.0, decay * load(terms, i))
            store(gradient, i, if_equal(decay, 0.0, 0.0, decay * load(gradient, i)))
    return total(penalty)


@inlined
def with_penalty(net: Net, own: Training, weights: Array, samples: Samples, gradient: Array) -> Any:
    """Add the samples' penalty to the gradient of their loss, and return that penalty."""
    if not net.penalty:
        return 0.0
    penalty = penalty_at(net, weights, own.terms, own.penalty)
    combine(gradient, gradient, counted(samples), own.penalty)
    return penalty * counted(samples)


@called
def step(net: Net, own: Training, batch: Samples, rate: float, ahead: Array) -> None:
    """One step of `rules.sgd` from `own.weights`, into `ahead`."""
    loss_gradient(net, own.weights, batch, own.station, own.gradient, AFRESH)
    with_penalty(net, own, own.weights, batch, own.gradient)
    for i in range(0, len(ahead), WIDTH):
        direction = load(own.gradient, i)
        if net.momentum:
            buffer = fma(load(own.buffer, i), net.momentum, direction)
            store(own.buffer, i, buffer)
            direction = fma(buffer, net.momentum, direction) if net.nesterov else buffer
        store(ahead, i, fma(direction, -rate, load(own.weights, i)))


@Entry
def train(net: Net, own: Training, plan: Plan, path: Array) -> None:
    """Train in place. A `path` that is not empty takes the weights after each step, one to a row."""
    for m in range(len(plan.rates)):
        for k in range(plan.steps):
            step(net, own, batch_of(plan, m, k), plan.rates[m], own.weights)
            if len(path):
                row = view(path, (m * plan.steps + k) * net.weights, net.weights, 1)
                transfer(row, view(own.weights, 0, net.weights, 1))
