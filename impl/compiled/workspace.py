"""The buffers that measuring a cycle needs."""

from typing import NamedTuple

from backproof.impl.compiled.layout import Layout
from backproof.impl.compiled.memory import aligned
from backproof.theory.formulas.arithmetic import Array


class Steps(NamedTuple):
    """For each step k of a cycle."""

    moved: Array  # t_k = ‖w_k − w_0‖
    remainder: Array  # ‖ρ_k‖
    gradient: Array  # a_k = ‖∇e_k(w_0)‖


class Forms(NamedTuple):
    """For each Hessian form Aᵀ H_j D of a sum."""

    along: Array  # ∇s·A at w_0
    across: Array  # ∇s·D at w_0
    bend_along: Array  # M(A), which bounds how far ∇s·A moves
    bend_across: Array  # M(D)
    centre: Array  # of an enclosure of Aᵀ ∇²s D
    radius: Array
    s: Array
    slope: Array
    residual: Array
    target: Array


class Samples(NamedTuple):
    """For each sample j: the largest ψ seen, and bounds on the ball that holds the cycle."""

    shift: Array  # ‖ψ‖, at the step where ‖ψ‖/t_l is largest
    shift_after: Array  # t_l there
    size: Array  # S²
    curve: Array  # max_i (‖x‖ γ1_i + ‖x‖² U_i γ2_i)
    steep: Array  # max_i γ1_i
    high: Array  # max_i γ0_i
    lipschitz: Array  # L_j
    gradient_noise: Array  # the rounding error of ∇e_j, in units of ε
    error_noise: Array  # likewise of e_j
    hidden_noise: Array  # likewise of G


class Workspace(NamedTuple):
    start: Array  # w_0, packed
    moved: Array  # w_k − w_0, packed
    ahead: Array  # the next weights, where they are not an online step's
    along: Array  # ∇_V E(w_0) x, for each sample and unit
    steps: Steps
    forms: Forms
    samples: Samples


def workspace(layout: Layout) -> Workspace:
    def columns(kind: type[Steps | Forms | Samples]) -> list[Array]:
        return aligned(*[layout.slots] * len(kind._fields))

    start, moved, ahead, along = aligned(*[layout.size] * 3, layout.slots * layout.units)
    return Workspace(
        start, moved, ahead, along, Steps(*columns(Steps)), Forms(*columns(Forms)), Samples(*columns(Samples))
    )
