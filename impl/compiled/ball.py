"""Bounds on the ball that holds a cycle, in the symbols of docs/mathematics.md."""

from typing import Any

from backproof.impl.compiled.compiler import inlined
from backproof.impl.compiled.lanes import (
    WIDTH,
    Lanes,
    fma,
    largest,
    load,
    maximum,
    root,
    splat,
    store,
    total,
)
from backproof.impl.compiled.layout import Net, Point
from backproof.impl.compiled.lookup import sups
from backproof.impl.compiled.workspace import Samples
from backproof.theory.analysis.cells import Cells
from backproof.theory.formulas.arithmetic import Array


@inlined
def farthest_miss(value: Lanes, slope: Lanes, reach: Lanes, residual: Lanes, target: Lanes) -> Lanes:
    """The sup of |f − O| on s ± reach, given those of |f| and |f′|."""
    return -maximum(-fma(slope, reach, abs(residual)), -(value + abs(target)))


@inlined
def bound_hidden(net: Net, g: Cells, samples: Samples, start: Array, here: Point, radius: Any) -> Any:
    """The hidden layer's bounds on the ball about w_0. Returns how far out the table was read."""
    p, farthest = net.width, splat(0.0)
    for j in range(net.samples):
        norm = net.norms[j]
        size, curve, steep, high = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
        for i in range(0, net.units, WIDTH):
            z, live = load(here.z, j * net.units + i), load(net.live, i)
            value, slope, up, down = sups(g, z - radius * norm, z + radius * norm)
            value, slope, curvature = value * live, slope * live, maximum(up, down)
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
        value, slope, up, down = sups(f, s - S * radius, s + S * radius)
        miss = farthest_miss(value, slope, S * radius, load(here.residual, j), target)
        F1, F2, steep = slope * miss, fma(slope, slope, miss * maximum(up, down)), load(samples.steep, j)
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
