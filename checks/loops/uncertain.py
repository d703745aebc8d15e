"""Numbers that carry a running bound on the rounding error that a narrower dtype would have made."""

from typing import Any, NamedTuple

import numpy as np

from backproof.impl.precision import dtype_name, smallest_normal


class Grain(NamedTuple):
    """A dtype's rounding: an operation errs by at most `eps` times its result, plus `tiny` of underflow."""

    eps: float
    tiny: float

    @classmethod
    def of(cls, eps: float) -> "Grain":
        # Other types may be flushed to zero, but float16 always has its subnormal numbers.
        return cls(eps, smallest_normal(eps) * (eps if dtype_name(eps) == "float16" else 1))


class Uncertain:
    """A float64 value, or an array of them, and how far a computation in `grain` may lie from it.

    The error is infinite or NaN where nothing can be said. Use it under `np.errstate(all="ignore")`.
    """

    __slots__ = ("error", "grain", "value")
    __array_ufunc__ = None

    def __init__(self, value: Any, error: Any, grain: Grain) -> None:
        self.value, self.error, self.grain = value, error, grain

    def _result(self, value: Any, error: Any, other: Any = None) -> "Uncertain":
        """An array's dtype prevails over a scalar's, as in the frameworks."""
        grain = (
            other.grain
            if isinstance(other, Uncertain) and isinstance(other.value, np.ndarray)
            else self.grain
        )
        return Uncertain(value, abs(value) * grain.eps + (error + grain.tiny), grain)

    def __add__(self, other: Any) -> "Uncertain":
        value, error = _parts(other)
        return self._result(self.value + value, self.error + error, other)

    def __sub__(self, other: Any) -> "Uncertain":
        value, error = _parts(other)
        return self._result(self.value - value, self.error + error, other)

    def __mul__(self, other: Any) -> "Uncertain":
        value, error = _parts(other)
        spread = self.error * (abs(value) + error)
        if isinstance(other, Uncertain):
            spread = abs(self.value) * error + spread
        return self._result(self.value * value, spread, other)

    def __truediv__(self, other: Any) -> "Uncertain":
        value, error = _parts(other)
        quotient = np.divide(self.value, value)
        spread = (self.error + abs(quotient) * error) / np.maximum(abs(value) - error, 0)
        return self._result(quotient, spread, other)

    def __pow__(self, power: float) -> "Uncertain":
        """A square root, or a power of a number that is not negative."""
        if power == 0.5:
            root = np.sqrt(np.maximum(self.value, 0))
            return self._result(root, np.fmin(self.error / root, np.sqrt(self.error)))
        value = self.value**power
        return self._result(value, np.power(self.value + self.error, power) - value)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Any) -> "Uncertain":
        return (-self).__add__(other)

    def __rtruediv__(self, other: Any) -> "Uncertain":
        return Uncertain(other, 0.0, self.grain) / self

    def __neg__(self) -> "Uncertain":
        return Uncertain(-self.value, self.error, self.grain)

    def __abs__(self) -> "Uncertain":
        return Uncertain(abs(self.value), self.error, self.grain)

    def __float__(self) -> float:
        return float(self.value)

    def sign(self) -> "Uncertain":
        return Uncertain(np.sign(self.value), np.where(abs(self.value) > self.error, 0.0, 2.0), self.grain)

    def clamp(self, min: Any) -> "Uncertain":
        value, error = _parts(min)
        return Uncertain(np.maximum(self.value, value), np.maximum(self.error, error), self.grain)


def _parts(number: Any) -> tuple[Any, Any]:
    return (number.value, number.error) if isinstance(number, Uncertain) else (number, 0.0)
