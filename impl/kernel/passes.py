"""Backpropagation on lanes: one online step, and one pass over all of the samples."""

from typing import Any

from backproof.impl.kernel.compiler import called, entry, inlined
from backproof.impl.kernel.interpreter import evaluate
from backproof.impl.kernel.lanes import WIDTH, fma, item, load, splat, store, total
from backproof.impl.kernel.layout import Net, Point
from backproof.theory.formulas.arithmetic import Array

Lanes = Any


@inlined
def project(weights: Array, row: int, inputs: Array, first: int, width: int) -> Lanes:
    """v_i·x for the group of units whose rows start at `row`. Two sums, so that neither waits long."""
    even, odd = splat(0.0), splat(0.0)
    q = 1
    while q < width:
        even = fma(load(weights, row + WIDTH * (q - 1)), item(inputs, first + q - 1), even)
        odd = fma(load(weights, row + WIDTH * q), item(inputs, first + q), odd)
        q += 2
    if q == width:
        even = fma(load(weights, row + WIDTH * (q - 1)), item(inputs, first + q - 1), even)
    return even + odd


@inlined
def add_outer(target: Array, row: int, factor: Lanes, inputs: Array, first: int, width: int) -> None:
    """v_i += factor_i x."""
    for q in range(width):
        store(target, row + WIDTH * q, fma(factor, item(inputs, first + q), load(target, row + WIDTH * q)))


@inlined
def add_scaled(target: Array, factor: float, source: Array) -> None:
    for i in range(0, len(target), WIDTH):
        store(target, i, fma(load(source, i), factor, load(target, i)))


@inlined
def add_decay(target: Array, factor: float, decay: Array, weights: Array) -> None:
    for i in range(0, len(target), WIDTH):
        store(target, i, fma(load(decay, i) * factor, load(weights, i), load(target, i)))


@inlined
def step(net: Net, weights: Array, j: int, rate: float) -> None:
    """Equations (9) to (18), in place. Both layers use the old weights."""
    p, g, f, last = net.width, net.g, net.f, len(weights) - WIDTH
    for i in range(0, net.units, WIDTH):
        store(g.registers, i, project(weights, i * (p + 1), net.inputs, j * p, p))
    evaluate(g, net.units)
    s = load(weights, last)
    for i in range(0, net.units, WIDTH):
        s = fma(load(weights, i * (p + 1) + WIDTH * p), load(g.registers, g.value + i), s)
    store(f.registers, 0, splat(total(s)))
    evaluate(f, WIDTH)
    push = (item(f.registers, f.value) - item(net.targets, j)) * (item(f.registers, f.slope) * -rate)
    for i in range(0, net.units, WIDTH):
        store(net.scratch, i, load(weights, i * (p + 1) + WIDTH * p) * load(g.registers, g.slope + i))
    if net.penalty:
        add_decay(weights, -rate, net.decay, weights)
    for i in range(0, net.units, WIDTH):
        row = i * (p + 1)
        add_outer(weights, row, load(net.scratch, i) * push, net.inputs, j * p, p)
        G = load(g.registers, g.value + i) * load(net.live, i)
        store(weights, row + WIDTH * p, fma(G, push, load(weights, row + WIDTH * p)))
    weights[last] += push * net.bias


@called
def hidden_pass(net: Net, weights: Array, point: Point) -> None:
    """Fill in z, G, dG and s."""
    p, units, g = net.width, net.units, net.g
    batch = net.capacity // units
    for first in range(0, net.samples, batch):
        count = min(batch, net.samples - first)
        for i in range(0, units, WIDTH):
            for k in range(count):
                store(
                    g.registers, k * units + i, project(weights, i * (p + 1), net.inputs, (first + k) * p, p)
                )
        evaluate(g, count * units)
        for k in range(count):
            s = load(weights, len(weights) - WIDTH)
            for i in range(0, units, WIDTH):
                here, there = k * units + i, (first + k) * units + i
                G = load(g.registers, g.value + here) * load(net.live, i)
                store(point.z, there, load(g.registers, here))
                store(point.G, there, G)
                store(point.dG, there, load(g.registers, g.slope + here))
                s = fma(load(weights, i * (p + 1) + WIDTH * p), G, s)
            point.s[first + k] = total(s)


@called
def survey(net: Net, weights: Array, point: Point) -> None:
    """Fill in all of the point: equations (2), (4) and (5)."""
    p, units, f, gradient = net.width, net.units, net.f, point.gradient
    hidden_pass(net, weights, point)
    for first in range(0, len(point.s), net.capacity):
        count = min(net.capacity, len(point.s) - first)
        for k in range(0, count, WIDTH):
            store(f.registers, k, load(point.s, first + k))
        evaluate(f, count)
        for k in range(0, count, WIDTH):
            store(point.residual, first + k, load(f.registers, f.value + k) - load(net.targets, first + k))
            store(point.slope, first + k, load(f.registers, f.slope + k))
    for i in range(0, len(gradient), WIDTH):
        store(gradient, i, load(net.decay, i) * load(weights, i) * net.samples)
    for j in range(net.samples):
        signal = item(point.residual, j) * item(point.slope, j)
        for i in range(0, units, WIDTH):
            row = i * (p + 1)
            back = load(weights, row + WIDTH * p) * load(point.dG, j * units + i) * signal
            add_outer(gradient, row, back, net.inputs, j * p, p)
            store(
                gradient,
                row + WIDTH * p,
                fma(load(point.G, j * units + i), signal, load(gradient, row + WIDTH * p)),
            )
        gradient[len(gradient) - WIDTH] += signal * net.bias


@entry
def train(net: Net, weights: Array, rates: Array, orders: Array, point: Point, path: Array) -> None:
    """Train in place, a cycle for each rate; by batch if `orders` has no columns. A `path` takes each step."""
    for m in range(len(rates)):
        if orders.shape[1] == 0:
            survey(net, weights, point)
            add_scaled(weights, -rates[m], point.gradient)
        for k in range(orders.shape[1]):
            step(net, weights, orders[m, k], rates[m])
            if len(path):
                for i in range(0, len(weights), WIDTH):
                    store(path, (m * orders.shape[1] + k) * len(weights) + i, load(weights, i))
