"""What the proof needs to know at the centre c of its ball, whatever the radius.

The ball is {c + T y : ‖y‖ ≤ R}, where T is close to H(c)^−½. A *scaled* quantity is one with respect to y.
docs/certificate.md has the proof, in these symbols.
"""

from enum import Enum, auto
from typing import Any

import numpy as np
from flint import arb

from backproof.theory.certificate.matrices import norm, norms, product, solve, spectral_norm
from backproof.theory.certificate.tensors import Tensors
from backproof.theory.formulas.arithmetic import Arithmetic, Array
from backproof.theory.paper_network import PaperNetwork

DIGITS = 30


class Visit(Enum):
    """How a cycle goes through the samples."""

    IN_ORDER = auto()
    ANY_PERMUTATION = auto()
    ALL_AT_ONCE = auto()


class Centre:
    """Upper bounds at c. `shape` is T: any matrix is sound, and a poor one only makes the proof fail."""

    def __init__(
        self, network: PaperNetwork, point: Array, shape: Array, visit: Visit, numbers: Arithmetic
    ) -> None:
        self.network, self.visit, self._numbers = network, visit, numbers
        self.at = at = Tensors(network, point, 3, numbers)
        self.shape = T = numbers.array(shape)
        self.stretch = spectral_norm(T)
        self.curvature = spectral_norm(at.hessian)

        # ε, θ0 and τ. The sums over the samples keep their signs.
        self.scaled_gradient = norm(at.gradient @ T)
        self.scaled_defect = spectral_norm(self._scaled(at.hessian) - numbers.array(np.eye(len(T))))
        self.scaled_third = spectral_norm(self._scaled(at.third()).reshape(len(T), -1))

        # How far u_i and v_i·x^j move in a unit step of y, and in one of w.
        z_reach = np.column_stack([norms(product(at.x, T[places[1:]])) for places in at.places])
        self.reach = {"y": (norms(T[at.places[:, 0]]), z_reach), "w": (1, norms(at.x)[:, None])}
        # The first two derivatives, along such steps, of s_j: the input of f on sample j. Unlike a bound that
        # is summed unit by unit, these keep the cancellation between units.
        bends = np.array([self._bend_norms(j) for j in range(len(at.s))])
        self.output = {"w": norms(at.slopes), "y": norms(product(at.slopes, T))}
        self.output |= dict(zip(("ww", "wy", "yy"), bends.T, strict=True))
        self._bound_cycle()

    def distance(self, weights: Array) -> Any:
        """‖y‖ at these weights."""
        return norm(solve(self.shape, self._numbers.array(weights) - self.at.weights))

    def excess(self, weights: Array) -> Any:
        """E(w) − E(c)."""
        return Tensors(self.network, weights, 0, self._numbers).error - self.at.error

    def _scaled(self, tensor: Array) -> Array:
        for _ in range(tensor.ndim):
            tensor = product(tensor.reshape(len(tensor), -1).T, self.shape).reshape(tensor.shape)
        return tensor

    def _bend_norms(self, j: int) -> Array:
        bend = self.at.bend(j)
        half = product(bend, self.shape)
        return norms(np.array([bend, half, product(self.shape.T, half)]))

    def _bound_cycle(self) -> None:
        """`partial_sum` bounds each T_k, and `bias` b = Σ H_k T_{k−1}, in the orders that can occur."""
        gradients, total = self.at.sample_gradients, norm(self.at.gradient)
        sums = np.cumsum(gradients, axis=0)
        # In any order, a partial sum is ½ (∇E + Σ ±g_j).
        self.partial_sum = {
            Visit.IN_ORDER: upper_max(norms(sums)),
            Visit.ANY_PERMUTATION: (total + norms(gradients).sum()) / 2,
            Visit.ALL_AT_ONCE: total,
        }[self.visit]
        spread = product(gradients.T, gradients) * len(gradients)
        self.sample_curvature = self.sample_drift = any_order = arb(0)
        in_order = gradients[0] * 0
        for j, before in enumerate(sums - gradients):
            hessian = self.at.sample_hessian(j)
            size = norm(hessian)
            self.sample_curvature += size
            self.sample_drift += norm(product(hessian, self.shape))
            if self.visit is Visit.IN_ORDER:
                in_order = in_order + hessian @ before
            elif self.visit is Visit.ANY_PERMUTATION:
                signed = (product(hessian, spread) * hessian).sum().abs_upper().sqrt()
                any_order += (size * total + signed) / 2
        self.bias = (norm(in_order) + any_order).min(self.sample_curvature * self.partial_sum)


def upper_max(bounds: Array) -> Any:
    """Python's `max` would drop a NaN."""
    largest = bounds[0]
    for bound in bounds[1:]:
        largest = largest.max(bound)
    return largest
