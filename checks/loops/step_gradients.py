"""The gradient of one step, at each stage of its way to the optimizer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from backproof.checks.differences import NamedArrays
from backproof.checks.loops.arrays import MARGIN, along, misfit
from backproof.checks.loops.loss import LossReading
from backproof.checks.loops.uncertain import Grain
from backproof.impl.precision import EPSILONS

# Sums of many terms, and factors that were held in float32, err by more than one rounding.
LEAST_SLACK = 8 * EPSILONS["float32"]


@dataclass(frozen=True)
class StepGradients:
    """One step's gradients, by parameter name, already divided by a GradScaler's `scaling`.

    `held` is the gradient that was there before the step's backward passes, `arrived` is what those passes
    added, and `got` is what the optimizer was given, in a dtype of machine epsilon `eps`. `replayed` is the
    gradient recomputed in float64, and `noise` is its distance from the same replay in the loop's dtype.
    Where the backward pass cannot be seen, as in JAX, `arrived` is `replayed` itself. `other_norm` is the
    norm of the gradients of all other parameters, which may have been clipped together with these.
    """

    step: int
    weights: NamedArrays
    got: NamedArrays
    arrived: NamedArrays
    eps: float
    loss: LossReading = field(default_factory=LossReading)
    replayed: NamedArrays | None = None
    noise: Mapping[str, float] = field(default_factory=dict)
    held: NamedArrays = field(default_factory=dict)
    scaling: float = 1.0
    other_norm: float = 0.0

    @property
    def norm_slack(self) -> float:
        """The relative error of a norm, which in float32 grows with the number of entries."""
        entries = max(x.size for x in self.got.values())
        return max(MARGIN * self.eps, 16 * LEAST_SLACK, EPSILONS["float32"] * entries**0.5)

    def distance(self, due: NamedArrays, more: float = 0) -> tuple[float, str]:
        """The `misfit` of `got` to `due`, and the worst tensor's name. `more` is extra relative error."""
        slack, noise = (
            max(MARGIN * self.eps, LEAST_SLACK) + more,
            self.noise if self.arrived is self.replayed else {},
        )
        return misfit(self.got, due, slack, noise, MARGIN * Grain.of(self.eps).tiny)

    def is_got(self, due: NamedArrays, more: float = 0) -> bool:
        return self.distance(due, more)[0] <= 1

    def with_decay(
        self, base: NamedArrays, found: NamedArrays
    ) -> Iterator[tuple[dict[str, float], NamedArrays]]:
        """Fit `found` as `base` + λw, and yield each parameter's λ with the fitted gradient.

        The decay is tried on all parameters, and then on the matrices alone, since biases are often exempt.
        """
        rest = {name: found[name] - x for name, x in base.items()}
        for rank in (0, 2):
            weights = {name: w for name, w in self.weights.items() if w.ndim >= rank}
            if weights and (decay := along(rest, weights)) > 0:
                sums = {name: x + decay * weights[name] if name in weights else x for name, x in base.items()}
                yield dict.fromkeys(weights, decay), sums
