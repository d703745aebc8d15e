"""Momentum, as a change of variables that turns it back into plain descent."""

from typing import Any, NamedTuple

import numpy as np

from backproof.theory.formulas.arithmetic import Arithmetic, Array


class Inertia(NamedTuple):
    """With b_k = μ b_{k−1} + ∇e_k, a step is −η b_k, or in Nesterov's form −η (∇e_k + μ b_k).

    Either way, the point z = w − η′·`lag`·b takes exactly the plain steps −η′ ∇e_k, where η′ = η/(1 − μ).
    So the lemmas hold for z.
    """

    momentum: Any = 0.0
    nesterov: bool = False

    def exactly(self, numbers: Arithmetic) -> "Inertia":
        """A copy with μ as a number of this arithmetic, so that 1 − μ and μ² keep its precision."""
        return self._replace(momentum=numbers.array([self.momentum])[0]) if self.momentum else self

    @property
    def lag(self) -> Any:
        return self.momentum * self.momentum if self.nesterov else self.momentum

    def effective(self, rate: Any) -> Any:
        """The effective rate η′ = η/(1 − μ)."""
        return rate / (1 - self.momentum) if self.momentum else rate

    def buffers(self, directions: Array, before: Any) -> Array:
        """The buffer b after each step, from the `directions` (w_{k−1} − w_k)/η and b `before` the first.

        Every coefficient is positive, so passing bounds on the arguments' errors gives a bound on the error
        of b.
        """
        if not self.nesterov:
            return directions
        buffers = np.empty_like(directions)
        for k, direction in enumerate(directions):
            buffers[k] = before = (direction + before * self.momentum) / (1 + self.momentum)
        return buffers

    def __str__(self) -> str:
        return f"{'Nesterov ' * self.nesterov}momentum {self.momentum:g}"
