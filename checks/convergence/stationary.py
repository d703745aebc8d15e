"""Stationary points of E near a run, in floats. Nothing here is a proof: it tells the proof where to look."""

from dataclasses import dataclass

import numpy as np

from backproof.theory.certificate.tensors import Tensors
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.paper_network import PaperNetwork

_NEWTON_STEPS = 10
_SETTLED = 1e-9


@dataclass(frozen=True)
class Curvature:
    """The Hessian of E at a point, diagonalised. Eigenvalues ascend."""

    at: Tensors
    values: Array
    vectors: Array

    @classmethod
    def of(cls, network: PaperNetwork, weights: Array) -> "Curvature | None":
        """None where the Hessian is not finite."""
        with np.errstate(all="ignore"):
            at = Tensors(network, weights, 2)
            finite = np.isfinite(at.hessian).all() and np.isfinite(at.gradient).all()
        return cls(at, *np.linalg.eigh(at.hessian)) if finite else None

    @property
    def largest(self) -> float:
        return float(np.abs(self.values).max())

    @property
    def floor(self) -> float:
        """Eigenvalues below this are lost in the rounding of a sum over samples and weights."""
        return float(16 * np.finfo(float).eps * self.largest * (len(self.values) + len(self.at.s)))

    @property
    def rank(self) -> int:
        return int((np.abs(self.values) > self.floor).sum())

    @property
    def regular(self) -> bool:
        return self.rank == len(self.values)

    @property
    def longest_time(self) -> float:
        """The Σ η over which the slowest direction that is not flat grows or shrinks e-fold."""
        return float(1 / np.abs(self.values).min(initial=np.inf, where=np.abs(self.values) > self.floor))

    @property
    def kind(self) -> str:
        """What kind of stationary point has this Hessian."""
        return (
            "saddle" if self.values[0] < -self.floor else "strict minimum" if self.regular else "flat point"
        )

    def solve(self, vector: Array) -> Array:
        """H⁻¹ times the vector, leaving out the flat directions."""
        values = np.where(np.abs(self.values) > self.floor, self.values, np.inf)
        solution: Array = self.vectors @ (vector @ self.vectors / values)
        return solution


def newton(network: PaperNetwork, start: Curvature, reach: float) -> Curvature | None:
    """The stationary point on which Newton's method settles, if it does so within `reach` of the start."""
    here: Curvature | None = start
    settled = False
    for _ in range(_NEWTON_STEPS):
        if here is None or settled:
            return here
        step = here.solve(here.at.gradient)
        weights = here.at.weights - step
        if not np.linalg.norm(weights - start.at.weights) <= reach:
            return None
        settled = bool(np.linalg.norm(step) <= _SETTLED * (1 + np.linalg.norm(weights)))
        here = Curvature.of(network, weights)
    return None


def neighbourhood(weights: Array) -> float:
    """How far from the weights a point may be, and still count as where the run ended."""
    return 0.1 * (1 + float(np.linalg.norm(weights)))


def descend(network: PaperNetwork, start: Curvature, steps: int) -> Curvature:
    """Where damped Newton steps lead. Like training, and unlike `newton`, they only go downhill."""
    here, damping = start, start.largest / 100
    for _ in range(steps):
        shifted = np.abs(here.values) + damping + np.finfo(float).tiny
        step = here.vectors @ (here.at.gradient @ here.vectors / shifted)
        if np.linalg.norm(step) <= _SETTLED:
            break
        there = Curvature.of(network, here.at.weights - step)
        if there is not None and there.at.error < here.at.error:
            here, damping = there, damping / 3
        else:
            damping *= 4
    return here
