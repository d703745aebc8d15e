"""`O`: a term of which a lemma says only that it is at most some constant times a given size."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from backproof.impl.conjecture.comparison import Comparison
from backproof.impl.conjecture.values import Value, bare, wrapped
from backproof.theory.lemmas.sides import Sides


class Estimate:
    """`known` + O(`remainder`)."""

    # This makes NumPy hand `array + estimate` and the like to the methods below.
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, known: Any, remainder: Any) -> None:
        self.known, self.remainder = wrapped(bare(known)), abs(wrapped(bare(remainder)))

    def __add__(self, other: Any) -> "Estimate":
        other = _estimate(other)
        return Estimate(self.known + other.known, self.remainder + other.remainder)

    def __neg__(self) -> "Estimate":
        return Estimate(-self.known, self.remainder)

    def __pos__(self) -> "Estimate":
        return self

    def __sub__(self, other: Any) -> "Estimate":
        return self + -_estimate(other)

    def __rsub__(self, other: Any) -> "Estimate":
        return _estimate(other) - self

    def __mul__(self, other: Any) -> "Estimate":
        return self._product(np.multiply, _estimate(other))

    def __matmul__(self, other: Any) -> "Estimate":
        return self._product(np.matmul, _estimate(other))

    def __rmatmul__(self, other: Any) -> "Estimate":
        return _estimate(other) @ self

    def __truediv__(self, other: Any) -> "Estimate":
        if isinstance(other, Estimate):
            raise TypeError("O(…) may be 0, so nothing can be divided by it")
        return Estimate(self.known / other, self.remainder / other)

    def __pow__(self, power: Any) -> "Estimate":
        if not isinstance(power, int) or power < 1:
            raise TypeError("O(…) takes only whole powers; write the power inside it")
        return self if power == 1 else self * self ** (power - 1)

    def __abs__(self) -> "Estimate":
        return Estimate(abs(self.known), self.remainder)

    __radd__, __rmul__ = __add__, __mul__

    def __le__(self, other: Any) -> Comparison:
        return self._compared(_estimate(other), "≤")

    def __ge__(self, other: Any) -> Comparison:
        return _estimate(other)._compared(self, "≤")

    def __eq__(self, other: Any) -> Any:
        return _estimate(other)._compared(self, "=")

    __lt__, __gt__ = __le__, __ge__

    def mapped(self, norm: Callable[[Value], Value]) -> "Estimate":
        return Estimate(norm(self.known), norm(self._spread()))

    def _spread(self) -> Any:
        """The remainder of each entry."""
        return self.remainder + np.zeros(self.known.shape)

    def _product(self, times: np.ufunc, other: "Estimate") -> "Estimate":
        mine, theirs = self._spread(), other._spread()
        remainder = times(mine, abs(other.known) + theirs) + times(abs(self.known), theirs)
        return Estimate(times(self.known, other.known), remainder)

    def _compared(self, other: "Estimate", relation: Literal["≤", "="]) -> Comparison:
        remainder = self.remainder + other.remainder
        return Comparison(Sides(self.known.data, other.known.data, relation, remainder.data))


def O(size: Any) -> Estimate:  # noqa: E743
    """Some term of either sign that is at most a constant times `size`, however small the rate is."""
    return Estimate(0, size)


def _estimate(value: Any) -> Estimate:
    return value if isinstance(value, Estimate) else Estimate(value, 0)
