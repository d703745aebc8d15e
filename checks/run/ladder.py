"""The `exact` strength: one cycle, rerun at shrinking rates, against the limits that sympy derives.

Each rate is a rung of a ladder. A quantity over its power of η tends to its limit at the rate O(η). So what
is left after extrapolating from two rungs is small beside their difference, and beside the upper one's
distance from the limit. No tolerance has to be chosen.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from backproof.impl.backprop import Backprop
from backproof.impl.case import Case
from backproof.impl.training import OnArrays
from backproof.theory.formulas.arithmetic import Arithmetic, Array
from backproof.theory.formulas.formula import Formula
from backproof.theory.gradients import Derivatives
from backproof.theory.lemmas.limits import POWERS, Quantities, limits

# Rates are trained together, which saves NumPy's cost per call, while their paths have this many numbers.
_MOST_NUMBERS = 40_000


class Rung(NamedTuple):
    """The quantities at one rate, each over its power of η, and the rounding error that each may hold."""

    rate: float
    scaled: list[Array]
    noise: Array


class Trial(NamedTuple):
    """A trainer's weights after each step at one rate, and the meter's allowances for its rounding."""

    rate: float
    path: Array
    allowances: Array


class Extrapolation(NamedTuple):
    """One quantity against its limit. Sizes are the largest entry's."""

    limit: float
    extrapolated: float
    gap: float
    tolerance: float
    order: float

    @property
    def broken(self) -> bool:
        return self.gap > self.tolerance


class Ladder:
    """One cycle of `case`, which visits its samples in their own order, in one arithmetic.

    With `rough` limits, those are computed in float64, where they may lose digits by cancellation.
    """

    def __init__(self, case: Case, numbers: Arithmetic, *, rough: bool = False) -> None:
        self.case, self.numbers, self.inertia = case, numbers, case.inertia.exactly(numbers)
        self.start, self._trainer = numbers.array(case.start), OnArrays(case, arithmetic=numbers)
        self._batches = case.batching.table(case.orders[0])
        at_start = Derivatives(case.objective, self.start, self._batches, numbers, order=1 if rough else 2)
        self._gradients = at_start.gradients()
        if rough:
            at_start = Derivatives(case.objective, case.start, self._batches)
            self.limits = [*limits(at_start, self._gradients.astype(float), case.inertia)]
        else:
            self.limits = [part.astype(float) for part in limits(at_start, self._gradients, self.inertia)]
        total = self._gradients.sum(axis=0)
        self._square, self._z = total @ total, at_start.z

    def _states(self, weights: Array) -> tuple[Array, Array]:
        """For each row of weights, E, and the output of every hidden unit on every sample."""
        backprop, (rows, shares) = self._trainer.backprop, self._batches
        forward = backprop.forward(
            weights, rows.ravel(), None if shares is None else shares.reshape(-1, 1), order=0
        )
        hidden = np.concatenate([h.reshape(len(weights), -1) for h in forward.hidden], axis=1)
        return backprop.error(weights, forward), hidden

    def at_breakpoint(self, rate: float) -> bool:
        """Whether a second derivative may jump within reach of a cycle at this rate, and void the limits."""
        objective, weights = self.case.objective, self.case.start
        if not any(formula.switches for formula in objective.formulas):
            return False
        move = 4 * self.case.inertia.effective(rate) * np.linalg.norm(self.limits[0], axis=1).max()
        forward, shift = Backprop(objective).forward(weights), np.zeros((objective.samples, 0))
        reaches: list[tuple[Formula, Array, Array]] = [
            (objective.penalty_shape, weights, np.full(weights.shape, move))
        ]
        for layer, formula in enumerate(objective.activations):
            reach = move * np.linalg.norm(forward.inputs[layer], axis=1, keepdims=True)
            reach = reach + shift @ (np.abs(forward.matrices[layer][:, : shift.shape[1]].T) + move)
            reaches.append((formula, forward.z[layer], reach))
            shift = reach * (np.abs(forward.slopes[layer]) + reach)
        if objective.loss.formula:
            reaches.append((objective.loss.formula, forward.output - forward.targets, shift))
        return any(
            (formula.may_switch(points, reach) & (reach > 0)).any() for formula, points, reach in reaches
        )

    def spare_digits(self) -> int:
        """Those that g″ or f″ may lose beside a removable point, which weights near 0 come close to."""
        sizes = np.abs(np.concatenate(self._z, axis=None).astype(float))
        return int(-6 * np.log10(sizes.min(where=sizes > 0, initial=1e-16)))

    def own_paths(self, rates: Sequence[float]) -> Array:
        """From the hand-written trainer, in this arithmetic, as steps × rates × weights."""
        self._trainer.state, starts = {}, self.start[None].repeat(len(rates), axis=0)
        return self._trainer.path(starts, self.numbers.array(rates)[None, :, None], self.case.orders)

    def own_rungs(self, rates: Sequence[float]) -> list[Rung]:
        together = max(_MOST_NUMBERS // (self.case.steps * len(self.start)), 1)
        groups = (rates[first : first + together] for first in range(0, len(rates), together))
        return [rung for group in groups for rung in self.rungs(group, self.own_paths(group))]

    def their_rungs(self, trials: Sequence[Trial]) -> list[Rung]:
        rates, paths, allowances = zip(*trials, strict=True)
        return self.rungs(rates, self.numbers.array(np.stack(paths, axis=1)), allowances)

    def rungs(
        self, rates: Sequence[float], paths: Array, allowances: Any = None, lost: int = 10
    ) -> list[Rung]:
        """`paths` are steps × rates × weights. Without `allowances`, rounding has cost `lost` digits."""
        eta = self.numbers.array(rates)[:, None]
        z = np.concatenate([np.broadcast_to(self.start, (1, *paths.shape[1:])), paths])
        effective = self.inertia.effective(eta)
        if self.case.momentum:
            buffers = self.inertia.buffers((z[:-1] - z[1:]) / eta, self.start * 0)
            z[1:] -= buffers * (self.inertia.lag * effective)
        errors, hidden = self._states(np.concatenate([self.start[None], z[-1]]))
        if allowances is None:
            size = 1 + np.abs(self.case.start).max() + abs(float(errors[0]))
            size += np.abs(hidden[0].astype(float)).max()
            allowances = [[size * 10.0 ** (lost - self.numbers.digits)] * len(POWERS)] * len(rates)
        found = Quantities(
            move=(z[1:] - self.start).swapaxes(0, 1),
            psi=hidden[1:] - hidden[0],
            rho=(z[1:] - z[:-1] + self._gradients[:, None] * effective).swapaxes(0, 1),
            delta=effective * self._square + (errors[1:] - errors[0])[:, None],
        )
        parts, powers = [part.astype(float) for part in found], effective.astype(float) ** POWERS
        return [
            Rung(
                rate,
                [part[i] / power for part, power in zip(parts, powers[i], strict=True)],
                allowances[i] / powers[i],
            )
            for i, rate in enumerate(rates)
        ]

    def compare(self, upper: Rung, lower: Rung) -> list[Extrapolation]:
        ratio, extrapolations = upper.rate / lower.rate, []
        for limit, a, b, noise, power in zip(
            self.limits, upper.scaled, lower.scaled, lower.noise, POWERS, strict=True
        ):
            extrapolated = b + (b - a) / (ratio - 1)
            size, above, below = np.abs(limit).max(), np.abs(a).max(), np.abs(b).max()
            left = min(4 * np.abs(a - b).max(), np.abs(a - limit).max() / 2)
            tolerance = left + 2 * noise + 8 * np.spacing(size)
            order = power + np.log(above / below) / math.log(ratio) if below > 100 * noise else math.nan
            gap = np.abs(extrapolated - limit).max()
            extrapolations.append(
                Extrapolation(*map(float, (size, np.abs(extrapolated).max(), gap, tolerance, order)))
            )
        return extrapolations
