"""Bounds that hold on the whole ball, and the conditions under which training never leaves it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from flint import arb

from backproof.theory.certificate.centre import Centre, Visit
from backproof.theory.certificate.sups import Sups
from backproof.theory.formulas.arithmetic import Array


class Condition(NamedTuple):
    """One inequality of the proof, between two balls."""

    name: str
    formula: str
    left: Any
    right: Any

    @property
    def holds(self) -> bool:
        return bool(self.left < self.right)


class Ball:
    """The ball of scaled radius R. Where g or f is not smooth on it, no bound is finite."""

    def __init__(self, centre: Centre, radius: float) -> None:
        self.centre = centre
        self.radius = R = arb(radius)
        self.euclidean_radius = R * centre.stretch
        sups = Sups(centre, R)
        self.smooth = sups.finite
        self.scaled_fourth = sups.error("yyyy")
        self.distortion = centre.scaled_defect + centre.scaled_third * R + self.scaled_fourth * R * R / 2
        self.mu = (1 - self.distortion) / centre.stretch**2
        self.L = centre.curvature * (1 + self.distortion) / (1 - centre.scaled_defect)

        # How far the Hessians (V) and the gradients (D) of the e_j stray, in all, from those at c.
        V = sups.error("wwy") * R
        D = centre.sample_drift * R + sups.error("wyy") * R * R / 2
        self.A = centre.partial_sum + D
        online = centre.bias + V * centre.partial_sum + (centre.sample_curvature + V) * D
        self.K = arb(0) if centre.visit is Visit.ALL_AT_ONCE else online

    @property
    def convexity(self) -> Condition:
        return Condition("E is strongly convex on the ball", "θ < 1", self.distortion, arb(1))

    def inner_radius(self, rate: float) -> Any:
        """r: a cycle that starts within it stays within R."""
        centre = self.centre
        return self.radius - self.A * rate * (centre.curvature / (1 - centre.scaled_defect)).sqrt()

    def level(self, rate: float) -> Any:
        """ℓ: between r and R, E − E(c) is at least this."""
        centre, r = self.centre, self.inner_radius(rate)
        bending = centre.scaled_defect / 2 + centre.scaled_third * r / 6 + self.scaled_fourth * r * r / 24
        return r * r * (0.5 - bending) - centre.scaled_gradient * r

    def rate_conditions(self, rate: float) -> list[Condition]:
        """The conditions on η̄, the largest rate to come. Under them no cycle leaves E − E(c) ≤ ℓ."""
        pull = self.K * rate
        return [
            self.convexity,
            Condition("A cycle does not overshoot", "η̄ L < 1", self.L * rate, arb(1)),
            Condition("A cycle stays inside the ball", "0 < r", arb(0), self.inner_radius(rate)),
            Condition("Descent beats the bias", "η̄² K² < 2 μ ℓ", pull * pull, 2 * self.mu * self.level(rate)),
        ]

    def conditions(self, weights: Array, rate: float) -> list[Condition]:
        """All that the certificate asks, apart from (A2)."""
        return [
            *self.rate_conditions(rate),
            Condition("The run is inside the ball", "‖y‖ < R", self.centre.distance(weights), self.radius),
            Condition(
                "The run is in the trap", "E − E(c) < ℓ", self.centre.excess(weights), self.level(rate)
            ),
        ]

    def closing_rate(self) -> float:
        """The largest η̄ that meets the rate conditions, to within 1%, or 0."""
        low, high = -1000.0, 1000.0
        while high - low > 0.01:
            middle = (low + high) / 2
            low, high = (middle, high) if all_hold(self.rate_conditions(2**middle)) else (low, middle)
        return 2**low if low > -1000 else 0.0


def all_hold(conditions: Sequence[Condition]) -> bool:
    return all(condition.holds for condition in conditions)
