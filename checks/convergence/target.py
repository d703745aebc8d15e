"""A strict minimum that a run is heading for, and the balls about it that a certificate could use."""

from functools import cached_property

import numpy as np

from backproof.checks.convergence.certificate import VISITS
from backproof.checks.convergence.stationary import Curvature
from backproof.theory.certificate.ball import Ball
from backproof.theory.certificate.centre import Centre
from backproof.theory.formulas.arithmetic import Arithmetic, Array
from backproof.theory.paper_network import PaperNetwork

# The radii to try, as shares of an estimate of the largest on which E is convex.
_SHARES = 0.75 ** np.arange(1, 7)
_LARGEST_SCALE = 10.0
_RETREATS = 16


class Target:
    """A strict minimum. Only `balls` is proved: the rest are estimates in floats, which steer the search."""

    def __init__(self, network: PaperNetwork, method: str, point: Curvature, numbers: Arithmetic) -> None:
        self.network, self.method, self.point, self._numbers = network, method, point, numbers
        self.centre: Array = point.at.weights
        self.shape: Array = point.vectors / np.sqrt(point.values)
        self.slowest = float(point.values[0])

    def distance(self, weights: Array) -> float:
        """The distance from the minimum, in the norm of H^½ in which the balls' radii are measured."""
        return float(
            np.linalg.norm((weights - self.centre) @ self.point.vectors * np.sqrt(self.point.values))
        )

    def excess(self, here: Curvature) -> float:
        return float(here.at.error - self.point.at.error)

    def is_near(self, here: Curvature) -> bool:
        """Whether E is already much like its quadratic model."""
        model = self.distance(here.at.weights) ** 2 / 2
        return bool(abs(self.excess(here) - model) <= model / 2 + 1e-12 * (1 + here.at.error))

    def quiet_rate(self, excess: float) -> float:
        """The rate at which the run would hover at a quarter of this excess of E, so that it falls fastest.

        A cycle differs from a full gradient step by η² b, where b = Σ H_k T_{k−1} as in docs/certificate.md.
        The mean of b holds a run η H⁻¹ b from the minimum, and the part that varies with the order is noise.
        """
        bias, noise = self._disturbance
        with np.errstate(divide="ignore"):
            return float(min(np.sqrt(excess / 2 / bias), np.cbrt(excess / noise)))

    @cached_property
    def balls(self) -> list[Ball]:
        """Balls where E is proved strongly convex, largest first. A smaller one may allow a larger rate."""
        centre = Centre(self.network, self.centre, self.shape, VISITS[self.method], self._numbers)
        scale = 1 / max(float(centre.scaled_third), 1 / _LARGEST_SCALE)
        for _ in range(_RETREATS):
            if Ball(centre, scale * _SHARES[2]).convexity.holds:
                balls = [Ball(centre, float(f"{scale * share:.3g}")) for share in _SHARES]
                return [ball for ball in balls if ball.convexity.holds]
            scale *= _SHARES[2]
        return []

    @cached_property
    def _disturbance(self) -> tuple[np.float64, np.float64]:
        at, none = self.point.at, np.float64(0)
        if self.method == "batch":
            return none, none
        gradients, fixed = at.sample_gradients, self.method == "fixed"
        before = np.cumsum(gradients, axis=0) - gradients if fixed else -gradients / 2
        b = sum(at.sample_hessian(j) @ partial for j, partial in enumerate(before))
        noise = none if fixed else np.square(gradients @ at.hessian).sum() / 6
        return np.square(b @ self.shape).sum(), noise
