"""The bound B of Lemma 4.5 at `local` strength, in the symbols of docs/mathematics.md.

δ is two sums of Hessian forms Aᵀ H_j D, each taken somewhere between w_0 and w_0 + D. Every form is
bounded twice: in absolute value, by Q; and as a centre with a radius, which lets the forms of a sum cancel.
"""

from typing import Any

from backproof.impl.compiled.ball import farthest_miss
from backproof.impl.compiled.compiler import inlined
from backproof.impl.compiled.lanes import WIDTH, fma, load, maximum, splat, total
from backproof.impl.compiled.layout import Net, Point
from backproof.impl.compiled.lookup import sups
from backproof.impl.compiled.workspace import Forms, Workspace
from backproof.theory.analysis.cells import Cells
from backproof.theory.formulas.arithmetic import Array


@inlined
def prepare_form(
    net: Net,
    g: Cells,
    work: Workspace,
    here: Point,
    weights: Array,
    new_z: Array,
    first: int,
    j: int,
    slot: int,
    closing: bool,
) -> None:
    """The hidden layer's part of a form, where D = `weights` − w_0.

    A is D in the `closing` sum, and otherwise ∇E(w_0).
    The sample's pre-activations at `weights` are in `new_z`, from `first` on.
    """
    p, last = net.width, len(weights) - WIDTH
    across = load(weights, last) - load(work.start, last)
    along = across if closing else load(here.gradient, last)
    bend_along = bend_across = centre = radius = splat(0.0)
    for i in range(0, net.units, WIDTH):
        at, unit = i * (p + 1) + WIDTH * p, j * net.units + i
        z, u = load(here.z, unit), load(work.start, at)
        h, d = load(new_z, first + i) - z, load(weights, at) - u
        y, a = (h, d) if closing else (load(work.along, unit), load(here.gradient, at))
        G, dG = load(here.G, unit), load(here.dG, unit)
        along, across = fma(a, G, fma(u * dG, y, along)), fma(d, G, fma(u * dG, h, across))
        _, slope, up, down = sups(g, z, load(new_z, first + i))
        curvature = maximum(up, down)
        ah, dy, yh, curved = abs(a * h), abs(d * y), abs(y * h), (abs(u) + abs(d)) * curvature
        bend_along = fma(slope, ah + dy, fma(curved, yh, bend_along))
        bend_across = fma(slope, abs(d * h) * 2.0, fma(curved, h * h, bend_across))
        centre = fma(dG, a * h + d * y, fma(u * (up - down), y * h * 0.5, centre))
        radius = fma(
            curvature, fma(abs(h), ah + dy, abs(d) * yh), fma(abs(u) * (up + down), yh * 0.5, radius)
        )
    forms = work.forms
    forms.along[slot], forms.across[slot] = total(along), total(across)
    forms.bend_along[slot], forms.bend_across[slot] = total(bend_along), total(bend_across)
    forms.centre[slot], forms.radius[slot] = total(centre), total(radius)
    forms.s[slot], forms.slope[slot] = here.s[j], here.slope[j]
    forms.residual[slot], forms.target[slot] = here.residual[j], net.targets[j]


@inlined
def sum_forms(f: Cells, forms: Forms, penalty: Any) -> tuple[Any, Any]:
    """A bound on the size of the sum, and the cruder Σ Q. `penalty` is the sum of the terms λ A·D."""
    sizes = centres = radii = splat(0.0)
    for k in range(0, len(forms.s), WIDTH):
        along, across, s = load(forms.along, k), load(forms.across, k), load(forms.s, k)
        bend_along, bend_across = load(forms.bend_along, k), load(forms.bend_across, k)
        sigma_along, sigma = abs(along) + bend_along, abs(across) + bend_across
        residual, df = load(forms.residual, k), load(forms.slope, k)
        value, slope, up, down = sups(f, s - sigma, s + sigma)
        miss, curvature = (
            farthest_miss(value, slope, sigma, residual, load(forms.target, k)),
            maximum(up, down),
        )
        F2 = fma(slope, slope, miss * curvature)
        sizes += fma(F2 * sigma, sigma_along, slope * miss * bend_along)
        # f_j″ = f′² + (f − O) f″ lies within `spread` of `second`, and f_j′ within F2 σ of `first`.
        first, second = residual * df, fma(df, df, residual * (up - down) * 0.5)
        spread = fma(curvature * sigma, abs(df) + slope * 2.0, abs(residual) * (up + down) * 0.5)
        centres += fma(second * along, across, first * load(forms.centre, k))
        radii += fma(
            spread * sigma, sigma_along, abs(second) * fma(bend_along, sigma, abs(along) * bend_across)
        )
        radii += fma(F2 * sigma, bend_along, abs(first) * load(forms.radius, k))
    crude, signed = total(sizes) + abs(penalty), abs(total(centres) + penalty) + total(radii)
    return signed if signed < crude else crude, crude
