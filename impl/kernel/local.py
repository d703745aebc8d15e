"""The bounds at `local` strength, in the symbols of docs/mathematics.md."""

from typing import Any

from backproof.impl.kernel.compiler import inlined
from backproof.impl.kernel.lanes import (
    WIDTH,
    fma,
    item,
    largest,
    load,
    maximum,
    range_maxima,
    root,
    splat,
    store,
    total,
)
from backproof.impl.kernel.layout import Net, Point
from backproof.impl.kernel.passes import project
from backproof.impl.kernel.workspace import Forms, Samples, Workspace
from backproof.theory.bounds.cells import Cells
from backproof.theory.formulas.arithmetic import Array

Lanes = Any


@inlined
def sups(table: Cells, low: Lanes, high: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    return range_maxima(table.maxima, table.bits, table.half, low, high)  # type: ignore[no-any-return]


@inlined
def output_sups(
    f: Cells, s: Lanes, reach: Lanes, residual: Lanes, target: Lanes
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The sups of |f|, |f′|, |f − O| and |f_j″| on s ± reach. That of |f_j′| is the middle two's product."""
    value, slope, curvature = sups(f, s - reach, s + reach)
    miss = -maximum(-fma(slope, reach, abs(residual)), -(value + abs(target)))
    return value, slope, miss, fma(slope, slope, miss * curvature)


@inlined
def prepare_form(
    net: Net, g: Cells, work: Workspace, here: Point, there: Point, j: int, slot: int, closing: bool
) -> None:
    """The parts of Q_j(A, D), where D = w_k − w_0. A is D for the `closing` sum, and otherwise ∇E(w_0)."""
    p, direction = net.width, work.moved if closing else here.gradient
    along, across = load(direction, len(direction) - WIDTH), load(work.moved, len(direction) - WIDTH)
    bend_along, bend_across = splat(0.0), splat(0.0)
    for i in range(0, net.units, WIDTH):
        row, unit = i * (p + 1), j * net.units + i
        z = load(here.z, unit)
        if closing:
            y = h = load(there.z, unit) - z
        else:
            y, h = (
                project(direction, row, net.inputs, j * p, p),
                project(work.moved, row, net.inputs, j * p, p),
            )
        u, a, d = (
            load(work.start, row + WIDTH * p),
            load(direction, row + WIDTH * p),
            load(work.moved, row + WIDTH * p),
        )
        G, back = load(here.G, unit), u * load(here.dG, unit)
        along, across = fma(a, G, fma(back, y, along)), fma(d, G, fma(back, h, across))
        _, slope, curvature = sups(g, z, z + h)
        mixed = fma(slope, abs(d), (abs(u) + abs(d)) * curvature * abs(h))
        bend_along = fma(mixed, abs(y), fma(slope * abs(h), abs(a), bend_along))
        bend_across = fma(fma(slope, abs(d), mixed), abs(h), bend_across)
    forms, bend = work.forms, total(bend_along)
    forms.along[slot] = abs(total(along)) + bend
    forms.across[slot] = abs(total(across)) + total(bend_across)
    forms.bend[slot] = bend
    forms.s[slot], forms.residual[slot], forms.target[slot] = (
        item(here.s, j),
        item(here.residual, j),
        item(net.targets, j),
    )


@inlined
def sum_forms(f: Cells, forms: Forms) -> Any:
    """Σ Q, without the penalty's part."""
    result = splat(0.0)
    for k in range(0, len(forms.s), WIDTH):
        across = load(forms.across, k)
        _, slope, miss, F2 = output_sups(
            f, load(forms.s, k), across, load(forms.residual, k), load(forms.target, k)
        )
        result += fma(F2 * across, load(forms.along, k), slope * miss * load(forms.bend, k))
    return total(result)


@inlined
def bound_hidden(net: Net, g: Cells, samples: Samples, start: Array, here: Point, radius: Any) -> Any:
    """The hidden layer's bounds on the ball about w_0. Returns how far out the table was read."""
    p, farthest = net.width, splat(0.0)
    for j in range(net.samples):
        norm = item(net.norms, j)
        size, curve, steep, high = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
        for i in range(0, net.units, WIDTH):
            z, live = load(here.z, j * net.units + i), load(net.live, i)
            value, slope, curvature = sups(g, z - radius * norm, z + radius * norm)
            value, slope = value * live, slope * live
            U = (abs(load(start, i * (p + 1) + WIDTH * p)) + radius) * live * norm
            size = fma(value, value, fma(U * slope, U * slope, size))
            curve, steep, high = (
                maximum(curve, fma(U, curvature, slope)),
                maximum(steep, slope),
                maximum(high, value),
            )
            farthest = maximum(farthest, abs(z) + radius * norm)
        samples.size[j], samples.curve[j] = total(size) + net.bias, largest(curve) * norm
        samples.steep[j], samples.high[j] = largest(steep), largest(high)
    return largest(farthest)


@inlined
def bound_output(
    net: Net, g: Cells, f: Cells, samples: Samples, here: Point, radius: Any, weights: Any
) -> Any:
    """L_j, and the rounding errors for a run whose ‖w‖ is at most `weights`.

    The sums in V x and u·G err as if the weights were off by `sums`·ε‖w‖. To that are added the errors of
    g, g′, f and f′ themselves, each times what multiplies it. Returns how far out the table was read.
    """
    sums, spread, farthest = (net.hidden + net.width) / 2 + 4, net.hidden**0.5, splat(0.0)
    for j in range(0, len(samples.size), WIDTH):
        S, s, norm, target = (
            root(load(samples.size, j)),
            load(here.s, j),
            load(net.norms, j),
            load(net.targets, j),
        )
        value, slope, miss, F2 = output_sups(f, s, S * radius, load(here.residual, j), target)
        F1, steep = slope * miss, load(samples.steep, j)
        L = fma(F2, S * S, fma(F1, load(samples.curve, j), net.penalty))
        g_noise = (load(samples.high, j) + steep + g.scale) * g.noise
        f_noise = fma(value + slope + f.scale, f.noise, abs(target))
        s_noise = g_noise * (spread * weights)
        through_g = fma(F2 * S, s_noise, F1 * g_noise * fma(norm, weights, spread))
        store(samples.lipschitz, j, L)
        store(
            samples.gradient_noise,
            j,
            fma(L, weights, F1 * S) * sums + through_g + S * (slope + miss) * f_noise,
        )
        store(samples.error_noise, j, fma(F1, fma(S, sums * weights, s_noise), miss * (f_noise + miss)))
        store(samples.hidden_noise, j, fma(steep * norm, sums * weights, g_noise * (spread * sums)))
        farthest = maximum(farthest, fma(S, radius, abs(s)))
    return largest(farthest)
