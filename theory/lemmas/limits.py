"""The limit, as η → 0, of each quantity of Lemmas 4.4 and 4.5 over its power of η."""

from typing import NamedTuple

import numpy as np

from backproof.theory.formulas.arithmetic import Array
from backproof.theory.gradients import Derivatives
from backproof.theory.lemmas.inertia import Inertia


class Quantities(NamedTuple):
    """What the lemmas bound, for one cycle. With momentum they concern `Inertia`'s point z and rate η′."""

    move: Array  # w_l − w_0 for each l, which holds d and h
    psi: Array  # the change of every hidden unit's output over the cycle, for each sample
    rho: Array  # ρ_k for each k, which holds R and r
    delta: Array  # δ, the change of E over the cycle plus η ‖∇E‖²


# The power of η that each of the `Quantities` shrinks like.
POWERS = (1, 1, 2, 2)


def limits(at_start: Derivatives, gradients: Array, inertia: Inertia) -> Quantities:
    """The limit of each quantity over its power of η, from each step's gradient g_k and Hessian H_k at w_0.

    With T_k = g_1 + … + g_k they are −T_l, ψ along −T_K, H_k T_{k−1}, and ∇E·Σ H_k T_{k−1} + ½ ∇Eᵀ H ∇E. With
    momentum, from b = 0, the weights lag behind z. So H_k multiplies T_{k−1} less that lag.
    """
    partial = np.cumsum(gradients, axis=0)
    total, before = partial[-1], np.concatenate([np.zeros_like(partial[:1]), partial[:-1]])
    if inertia.momentum:
        buffer = np.zeros_like(total)
        for k in range(1, len(gradients)):
            buffer = buffer * inertia.momentum + gradients[k - 1]
            before[k] -= buffer * inertia.lag
    rho, (dz, outputs) = at_start.hessian_products(before), at_start.tangents(total)
    psi = -np.concatenate(outputs[:-1], axis=None)
    delta = total @ rho.sum(axis=0) + at_start.curvature(total, dz, outputs) / 2
    return Quantities(-partial, psi, rho, np.array([delta]))
