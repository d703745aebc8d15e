"""`CycleView`: the `c` that a user's lemma gets."""

from functools import cached_property, lru_cache
from operator import index
from typing import Any

import numpy as np

from backproof.impl.conjecture.comparison import EARLIER_LINKS
from backproof.impl.conjecture.values import Value, bare, held, wrapped
from backproof.impl.cycle import Cycle
from backproof.theory.errors import suggestion
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.global_state import own_settings
from backproof.theory.formulas.truth import Truth
from backproof.theory.lemmas.lipschitz import sample_constants

# The key under which a user's rule keeps its state.
USERS_STATE = "user's"


class PremiseMissed(BaseException):
    """Raised by `assume` to leave a cycle out. Not an `Exception`, so a user's `except` misses it."""


class CycleView:
    """One training cycle, a pass over the data, as a lemma sees it.

    It is cycle number `m`, from 0, and takes `steps` steps at the learning rate `rate` through `samples`
    samples. `path` has the flat weights before the first step and after each, from `start` to `end`. `state`
    is the update rule's state at the start.
    """

    def __init__(self, cycle: Cycle) -> None:
        self._cycle, case = cycle, cycle.case
        self.m, self.steps, self.samples = cycle.m, len(cycle.batches), case.objective.samples
        self.rate, self.nesterov = wrapped(cycle.rate), case.nesterov
        self.momentum = wrapped(cycle.numbers.array(case.momentum))
        self.path: Any = wrapped(cycle.path.copy())

    @property
    def start(self) -> Value:
        return wrapped(self._cycle.start.copy())

    @property
    def end(self) -> Value:
        return wrapped(self._cycle.end.copy())

    @property
    def state(self) -> Any:
        return held(self._cycle.state.get(USERS_STATE, dict(self._cycle.state)))

    def E(self, w: Any, k: int | None = None) -> Value:
        """The error at the weights w: on all the data, or on the cycle's k-th batch, counted from 0."""
        return wrapped(self._cycle.E(self._weights(w), self._batch(k)))

    def gradient(self, w: Any, k: int | None = None) -> Value:
        """The gradient of the error at the weights w: on all the data, or on the cycle's k-th batch."""
        return wrapped(self._cycle.gradient(self._weights(w), self._batch(k)))

    def layers(self, w: Any) -> list[tuple[Value, Value | None]]:
        """(W, b) for each layer, from the first to the last. W is outputs × inputs, and b may be None."""
        layers = self._cycle.case.objective.layers(self._weights(w))
        return [(wrapped(W), None if b is None else wrapped(b)) for W, b in layers]

    @property
    def L(self) -> Value:
        """The sum of the batches' Lipschitz constants, which serves for ∇E and for every batch."""
        return self.lipschitz()

    def lipschitz(self, k: int | None = None, *, radius: Any = None) -> Value:
        """A certified Lipschitz constant of ∇E, or of the k-th batch's gradient, near `start`.

        It holds within `radius`, which by default reaches the whole path and `start − rate ∇E(start)`.
        """
        constants = self._constants if radius is None else self._within(float(bare(radius)))
        whole, batches = constants.sum(), self._cycle.batches
        sums = [constants[rows] @ np.ravel(np.ones(len(rows)) if s is None else s) for rows, s in batches]
        found = max(whole, sum(sums)) if (k := self._batch(k)) is None else sums[k]
        return wrapped(self._cycle.numbers.array(found))

    def assume(self, *premises: Any) -> None:
        """Leave this cycle out unless all the premises hold on it."""
        links = EARLIER_LINKS.get([])
        if any(link.remainder is not None for link in links):
            raise TypeError(
                "a chain or an `and` with O(…) stands in this premise or before it; a premise cannot hold "
                "O(…), so call c.assume first, and then make the comparison"
            )
        if not all(np.asarray(premise, bool).all() for premise in premises):
            raise PremiseMissed
        # The links of a premise such as `0 < a < 1` are not part of the claim.
        links.clear()

    def __getattr__(self, name: str) -> Any:
        known = [known for known in dir(self) if known[0] != "_"]
        raise AttributeError(f"a cycle has no {name!r}. {suggestion(name, known)}")

    @cached_property
    def _constants(self) -> Any:
        cycle = self._cycle
        moves = np.vstack([cycle.path - cycle.start, cycle.gradient(cycle.start) * cycle.rate])
        return self._within(float(np.linalg.norm(moves.astype(float), axis=1).max()))

    def _within(self, radius: float) -> Any:
        objective = self._cycle.case.objective
        if not (0 <= radius < np.inf and all(map(_meets_a1, objective.formulas))):
            return np.full(objective.samples, np.inf)
        return sample_constants(objective, self._cycle.start.astype(float), radius)

    def _weights(self, w: Any) -> Any:
        if np.shape(weights := bare(w)) != (due := self._cycle.start.shape):
            raise ValueError(
                f"weights have the shape {due}, as c.start does, and these have {np.shape(weights)}"
            )
        return weights

    def _batch(self, k: int | None) -> int | None:
        if k is not None and not -self.steps <= index(k) < self.steps:
            raise IndexError(f"there is no batch {k}: they run from 0 to c.steps − 1, here {self.steps - 1}")
        return k


@lru_cache(maxsize=256)
def _meets_a1(formula: Formula) -> bool:
    from backproof.theory.assumptions.activation import decide_a1

    with own_settings():
        return decide_a1(formula).holds is Truth.YES
