"""Weights that an optimizer steps and that never move, because their dtype rounds each update away."""

from collections.abc import Sequence

import numpy as np

from backproof.checks.findings import counted
from backproof.checks.loops.following import Prediction
from backproof.checks.loops.ledger import Incident
from backproof.impl.precision import EPSILONS, dtype_name
from backproof.theory.formulas.arithmetic import Array

# A tensor is reported once its lost updates add up to _LOST × ε|w|, at least a quarter of a rounding.
_LOST, _FEWEST_ENTRIES, _FEWEST_STEPS = 1 / 8, 4, 3


class Movement:
    """For each tensor that has not moved yet, the sum of its updates in units of ε|w|."""

    def __init__(self) -> None:
        self._moved: set[str] = set()
        self._lost: dict[str, tuple[Array, float]] = {}

    @np.errstate(all="ignore")
    def add(self, predictions: Sequence[Prediction]) -> None:
        for move, weights, _ in predictions:
            for name in move.places.keys() - self._moved:
                place = move.places[name]
                before = move.before[place]
                if not np.array_equal(before, move.after[place]):
                    self._moved.add(name)
                    self._lost.pop(name, None)
                    continue
                lost = np.nan_to_num(np.abs(weights[place] - before) / np.abs(before) / move.eps)
                self._lost[name] = self._lost.get(name, (0,))[0] + lost, move.eps

    def fault(self, steps: int, *, alone: bool) -> Incident | None:
        """A tensor whose updates were all rounded away, if there is one.

        In float16 and bfloat16 one such tensor is a fault. In wider types it just has a negligible gradient,
        so there it is a fault only if no tensor moved and this optimizer is `alone` in training the model.
        """
        if steps < _FEWEST_STEPS:
            return None
        for name, (lost, eps) in sorted(self._lost.items()):
            narrow = eps > EPSILONS["float32"]
            if (narrow and len(lost) >= _FEWEST_ENTRIES and np.median(lost) > _LOST) or (
                alone and not self._moved and lost.any()
            ):
                remedy = "keep the weights in float32, and use autocast" if narrow else "raise the rate"
                cause = (
                    f"{dtype_name(eps)} rounds its updates away, so this parameter never moved in "
                    f"{counted(steps, 'step')}"
                )
                return Incident(1, f"{cause}; {remedy}", name)
        return None
