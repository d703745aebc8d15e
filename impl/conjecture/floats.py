"""How a user's floats enter Arb, and leave it.

A float such as `1/3`, `np.sqrt(2)` or `math.log(c.rate)` is not quite the number that was meant, and Arb
would show the difference. So a violation counts only if it stays when every such float is nudged by a hundred
units in the last place.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from backproof.theory.formulas.arithmetic import FLOAT64, Arithmetic, Array

_NUDGE = 2.0**-45
_MIXER = np.uint64(0x9E3779B97F4A7C15)
# A float whose significand ends in this many zero bits was written exactly, as 0.5 and 3.0 are.
_ROUND = np.uint64((1 << 27) - 1)


class Floats:
    """The arithmetic that a user's code is running in. With a `salt` other than 0, floats are nudged.

    `inexact` says whether the code has used a float that may be rounded.
    """

    def __init__(self, numbers: Arithmetic, salt: int = 0) -> None:
        self.numbers, self.salt, self.precise = numbers, salt, numbers is not FLOAT64
        self.inexact = False
        self._random = np.random.default_rng(salt) if salt else None

    def constant(self, values: Any) -> Any:
        """Floats as numbers of the arithmetic. Equal floats stay equal, and 0.9 is read as 9/10."""
        values = np.asarray(values, float)
        if self.salt or self.precise:
            if not (self.salt or values.ndim) and (fraction := _simple(float(values))):
                return self.numbers.number(fraction)[0]
            bits = np.abs(values).reshape(-1).view(np.uint64)
            self.inexact |= bool((bits & _ROUND).any())
        if self.salt:
            mixed = (bits + np.uint64(self.salt)) * _MIXER
            shares = ((mixed ^ mixed >> np.uint64(29)) * _MIXER).view(np.int64) / 2.0**63
            values = _nudged(values, np.where(bits & _ROUND, shares, 0).reshape(values.shape))
        return self.numbers.array(values)[()]

    def rounded(self, values: Any) -> Array:
        """Round to floats, for a function that Arb lacks, and record that the result is inexact."""
        self.inexact = True
        return self.nudged(values)

    def nudged(self, values: Any) -> Array:
        """The values, each nudged independently, as two different numbers may round to one float."""
        values = np.asarray(values, float)
        return _nudged(values, self._random.uniform(-1, 1, values.shape)) if self._random else values


_CURRENT: ContextVar[Floats] = ContextVar("floats")
_PLAIN = Floats(FLOAT64)


def current() -> Floats:
    return _CURRENT.get(_PLAIN)


@contextmanager
def computing_in(numbers: Arithmetic, salt: int = 0) -> Iterator[Floats]:
    token = _CURRENT.set(floats := Floats(numbers, salt))
    try:
        yield floats
    finally:
        _CURRENT.reset(token)


def _nudged(values: Array, shares: Array) -> Array:
    """Move each value by ½ to 1 `_NUDGE` of its size. Its share, in [−1, 1], says how far and which way."""
    return np.asarray(values * (1 + (shares + np.sign(shares)) * (_NUDGE / 2)))


@lru_cache(maxsize=1024)
def _simple(value: float) -> Fraction | None:
    """The fraction with a small denominator that rounds to this float."""
    if not 1e-4 <= abs(value) < 1e6:
        return None
    fraction = Fraction(value).limit_denominator(10_000)
    return fraction if float(fraction) == value else None
