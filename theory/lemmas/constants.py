"""The constants of the proofs of Lemmas 4.4 and 4.5, as certified upper bounds.

The paper gives no value for C7 or for four of the five terms of C8; these follow its argument. Its (51)
takes C6 as the larger of two terms, where the argument gives their sum.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from flint import arb

from backproof.theory.analysis.cells import cells
from backproof.theory.analysis.spans import float_above, largest_norm
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.global_state import own_settings
from backproof.theory.paper_network import PaperNetwork


class Constants(NamedTuple):
    """Upper bounds, in the paper's symbols. Each is an `arb`, as it may overflow a double."""

    C1: arb  # the data
    C2: arb  # the weights
    C3: arb  # ‖G‖
    C4: arb  # ‖d‖ ≤ C4 η
    Ch: arb  # ‖h_i‖ ≤ Ch η
    C5: arb  # ‖ψ‖ ≤ C5 η
    C6: arb  # ‖R‖ ≤ C6 η²
    C7: arb  # ‖r_i‖ ≤ C7 η²
    C8: arb  # |δ| ≤ C8 η²
    g0: arb  # |g|
    g1: arb  # |g′|
    g2: arb  # Lip g′
    F1: arb  # |f_j′|, where f_j = ½ (O^j − f)²
    F2: arb  # Lip f_j′


HiddenSups = Callable[[Formula, arb], list[arb]]
OutputSups = Callable[[Formula, float, arb], list[arb]]


def hidden_sups(g: Formula, reach: arb) -> list[arb]:
    """sup|g|, sup|g′| and Lip g′ on [−reach, reach]."""
    from backproof.theory.analysis.enclosure import sup_abs

    return [sup_abs(g, order, -reach, reach, tolerance=1e-6).upper for order in range(3)]


def output_sups(f: Formula, target: float, reach: arb) -> list[arb]:
    """sup|f_j′| and Lip f_j′ on [−reach, reach], for a sample with this target."""
    from backproof.theory.analysis.enclosure import sup_abs

    error = Formula((target - f.expr) ** 2 / 2)
    return [sup_abs(error, order, -reach, reach, tolerance=1e-6).upper for order in (1, 2)]


def tabulated(bits: int) -> tuple[HiddenSups, OutputSups]:
    """Table lookups in place of `hidden_sups` and `output_sups`: looser, and a hundred times as quick."""

    def hidden(g: Formula, reach: arb) -> list[arb]:
        bounds = cells(g, float_above(reach), bits).over(-float_above(reach), float_above(reach))
        return (
            [*map(arb, [*bounds[:2], bounds[2:].max()])]
            if np.isfinite(bounds).all()
            else hidden_sups(g, reach)
        )

    def output(f: Formula, target: float, reach: arb) -> list[arb]:
        value, slope, curvature = hidden(f, reach)
        return [(value + abs(target)) * slope, slope * slope + (value + abs(target)) * curvature]

    return hidden, output


def largest_input(network: PaperNetwork) -> arb:
    """max ‖x^j‖."""
    return largest_norm(network.inputs)


def hidden_norm(network: PaperNetwork, g0: arb) -> arb:
    """C3, the bound on ‖G‖."""
    return (network.hidden * g0 * g0 + int(network.output_bias)).sqrt().upper()


@own_settings()
def constants(
    network: PaperNetwork, weights: float, hidden: HiddenSups = hidden_sups, output: OutputSups = output_sups
) -> Constants:
    """The constants for a run whose ‖w‖ never exceeds `weights`."""
    J, n, penalty = len(network.targets), network.hidden, network.penalty
    C1, C2 = largest_input(network).max(float(np.abs(network.targets).max())).upper(), arb(weights)
    g0, g1, g2 = hidden(network.g, (C1 * C2).upper())
    C3 = hidden_norm(network, g0)
    # f_j′ and f_j″ are affine in the target, so the extreme targets decide.
    low, high = (
        output(network.f, float(end(network.targets)), (C2 * C3).upper()) for end in (np.min, np.max)
    )
    F1, F2 = low[0].max(high[0]), low[1].max(high[1])
    C4 = J * (F1 * C3 + penalty * C2)
    Ch = J * (F1 * C2 * g1 * C1 + penalty * C2)
    C5 = n * g1 * C1 * Ch
    Cs = C3 * C4 + C2 * C5
    C6 = F2 * C3 * Cs + F1 * C5 + penalty * C4
    C7 = C1 * (F2 * Cs * C2 * g1 + F1 * C4 * g1 + F1 * C2 * g2 * C1 * Ch) + penalty * Ch
    C8 = J * (
        C4 * C6 + n * Ch * C7 + n * C2 * F1 * g2 * Ch * Ch * C1 * C1 / 2 + F1 * C4 * C5 + F2 * Cs * Cs / 2
    )
    C8 += J * penalty * (C4 * C4 + n * Ch * Ch) / 2
    values = (C1, C2, C3, C4, Ch, C5, C6, C7, C8, g0, g1, g2, F1, F2)
    return Constants(*(value.upper() if value.is_finite() else arb.pos_inf() for value in values))
