"""Backpropagation on lanes: one online step, and one pass over all of the samples."""

from typing import Any

from backproof.impl.compiled.compiler import Entry, called, inlined
from backproof.impl.compiled.interpreter import evaluate
from backproof.impl.compiled.lanes import WIDTH, Lanes, fma, load, splat, store, total
from backproof.impl.compiled.layout import Net, Point
from backproof.impl.compiled.memory import Indices
from backproof.impl.compiled.vectors import combine, fewer
from backproof.theory.formulas.arithmetic import Array


@inlined
def preactivate(net: Net, weights: Array, j: int) -> None:
    """V x for one sample, as the points of g's machine. Two sums, so that neither waits long."""
    p, x = net.width, net.inputs
    for i in range(0, net.units, WIDTH):
        even, odd = splat(0.0), splat(0.0)
        at, q = i * (p + 1), j * p
        while q + 1 < (j + 1) * p:
            even, odd = (
                fma(load(weights, at), x[q], even),
                fma(load(weights, at + WIDTH), x[q + 1], odd),
            )
            at, q = at + 2 * WIDTH, q + 2
        if p & 1:
            even = fma(load(weights, at), x[q], even)
        store(net.g.registers, i, even + odd)


@inlined
def output_push(net: Net, weights: Array, j: int, rate: float) -> Any:
    """−η f_j′(s), after `preactivate`. It leaves G and g′ in g's machine."""
    p, g, f = net.width, net.g, net.f
    evaluate(g, net.units, True)
    s = load(weights, len(weights) - WIDTH)
    for i in range(0, net.units, WIDTH):
        s = fma(load(weights, i * (p + 1) + WIDTH * p), load(g.registers, g.value + i), s)
    store(f.registers, 0, splat(total(s)))
    evaluate(f, WIDTH, True)
    return (f.registers[f.value] - net.targets[j]) * (f.registers[f.slope] * -rate)


@inlined
def unit_pushes(net: Net, weights: Array, i: int, push: Any) -> tuple[Lanes, Lanes]:
    """For a group of units, −η ∂e/∂z and −η ∂e/∂u: equations (12) and (11). Both use the old weights."""
    g, u = net.g, load(weights, i * (net.width + 1) + WIDTH * net.width)
    return u * load(g.registers, g.slope + i) * push, load(g.registers, g.value + i) * load(
        net.live, i
    ) * push


@inlined
def updated(net: Net, weights: Array, at: int, push: Lanes, x: float, rate: float) -> Lanes:
    """One row of weights after the step: equations (9) and (10)."""
    old = load(weights, at)
    return fma(push, x, fma(load(net.decay, at) * -rate, old, old) if net.penalty else old)


@inlined
def step(net: Net, weights: Array, j: int, rate: float) -> None:
    p, last = net.width, len(weights) - WIDTH
    preactivate(net, weights, j)
    push = output_push(net, weights, j, rate)
    for i in range(0, net.units, WIDTH):
        to_V, to_u = unit_pushes(net, weights, i, push)
        at = i * (p + 1)
        for q in range(j * p, (j + 1) * p):
            store(weights, at, updated(net, weights, at, to_V, net.inputs[q], rate))
            at += WIDTH
        store(weights, at, updated(net, weights, at, to_u, 1.0, rate))
    store(weights, last, updated(net, weights, last, load(net.bias_lane, 0) * push, 1.0, rate))


@inlined
def _four_samples(j: int, samples: int, p: int) -> tuple[int, int, int, int]:
    """Where the inputs of samples j to j + 3 start. The last sample stands in for those past the end."""
    last = samples - 1
    return j * p, fewer(j + 1, last) * p, fewer(j + 2, last) * p, fewer(j + 3, last) * p


@called
def project(inputs: Array, weights: Array, target: Array, samples: int, p: int, units: int) -> None:
    """V x for every sample. Four at a time, so that each row of weights is loaded once for all four."""
    for j in range(0, samples, 4):
        x0, x1, x2, x3 = _four_samples(j, samples, p)
        for i in range(0, units, WIDTH):
            a = b = c = d = splat(0.0)
            for q in range(p):
                row = load(weights, i * (p + 1) + WIDTH * q)
                a, b = fma(row, inputs[x0 + q], a), fma(row, inputs[x1 + q], b)
                c, d = fma(row, inputs[x2 + q], c), fma(row, inputs[x3 + q], d)
            store(target, j * units + i, a)
            store(target, (j + 1) * units + i, b)
            store(target, (j + 2) * units + i, c)
            store(target, (j + 3) * units + i, d)


@inlined
def _hidden_pass(net: Net, weights: Array, point: Point, slopes: bool) -> None:
    p, units, g = net.width, net.units, net.g
    project(net.inputs, weights, point.z, net.samples, p, units)
    first = 0
    while first < net.samples:
        count = fewer(net.batch, net.samples - first)
        for i in range(0, count * units, WIDTH):
            store(g.registers, i, load(point.z, first * units + i))
        evaluate(g, count * units, slopes)
        for k in range(count):
            s = load(weights, len(weights) - WIDTH)
            for i in range(0, units, WIDTH):
                G = load(g.registers, g.value + k * units + i) * load(net.live, i)
                store(point.G, (first + k) * units + i, G)
                store(point.dG, (first + k) * units + i, load(g.registers, g.slope + k * units + i))
                s = fma(load(weights, i * (p + 1) + WIDTH * p), G, s)
            point.s[first + k] = total(s)
        first += count


@inlined
def _output_pass(net: Net, point: Point) -> None:
    f, first = net.f, 0
    while first < len(point.s):
        count = fewer(net.capacity, len(point.s) - first)
        for k in range(0, count, WIDTH):
            store(f.registers, k, load(point.s, first + k))
        evaluate(f, count, True)
        for k in range(0, count, WIDTH):
            store(point.residual, first + k, load(f.registers, f.value + k) - load(net.targets, first + k))
            store(point.slope, first + k, load(f.registers, f.slope + k))
        first += count
    for j in range(net.samples, len(point.s)):
        point.residual[j] = point.slope[j] = 0.0


@inlined
def _backward_pass(net: Net, weights: Array, point: Point) -> None:
    """Equations (4) and (5), four samples at a time."""
    p, units, x, gradient, last = net.width, net.units, net.inputs, point.gradient, len(weights) - WIDTH
    for i in range(0, len(gradient), WIDTH):
        store(gradient, i, load(net.decay, i) * load(weights, i) * net.samples)
    for j in range(0, net.samples, 4):
        x0, x1, x2, x3 = _four_samples(j, net.samples, p)
        for i in range(0, units, WIDTH):
            row, at = i * (p + 1), j * units + i
            u = load(weights, row + WIDTH * p)
            a, sum_u = _signals(point, j, at, u, load(gradient, row + WIDTH * p))
            b, sum_u = _signals(point, j + 1, at + units, u, sum_u)
            c, sum_u = _signals(point, j + 2, at + 2 * units, u, sum_u)
            d, sum_u = _signals(point, j + 3, at + 3 * units, u, sum_u)
            store(gradient, row + WIDTH * p, sum_u)
            for q in range(p):
                first_two = fma(a, x[x0 + q], fma(b, x[x1 + q], load(gradient, row + WIDTH * q)))
                store(gradient, row + WIDTH * q, fma(c, x[x2 + q], fma(d, x[x3 + q], first_two)))
        signals = total(load(point.residual, j) * load(point.slope, j))
        store(gradient, last, fma(load(net.bias_lane, 0), signals, load(gradient, last)))


@inlined
def _signals(point: Point, j: int, at: int, u: Lanes, sum_u: Lanes) -> tuple[Lanes, Lanes]:
    """∂e_j/∂z, and `sum_u` with ∂e_j/∂u added."""
    signal = point.residual[j] * point.slope[j]
    return u * load(point.dG, at) * signal, fma(load(point.G, at), signal, sum_u)


@called
def survey(net: Net, weights: Array, point: Point, whole: bool) -> None:
    """Fill in the point; unless `whole`, only as far as s, and with no slopes."""
    _hidden_pass(net, weights, point, whole)
    if whole:
        _output_pass(net, point)
        _backward_pass(net, weights, point)


@Entry
def train(net: Net, weights: Array, rates: Array, orders: Indices, point: Point, path: Array) -> None:
    """Train in place, a cycle for each rate; by batch if `orders` has no columns. `path` takes each step."""
    for m in range(len(rates)):
        if orders.shape[1] == 0:
            survey(net, weights, point, True)
            combine(weights, weights, -rates[m], point.gradient)
        for k in range(orders.shape[1]):
            step(net, weights, orders[m, k], rates[m])
            for i in range(0, len(weights) if len(path) else 0, WIDTH):
                store(path, (m * orders.shape[1] + k) * len(weights) + i, load(weights, i))
