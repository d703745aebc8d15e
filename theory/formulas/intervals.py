"""Interval arithmetic in float64, on thousands of intervals at a time.

An array of intervals has shape (2, n): the lower ends, then the upper. Every result is rounded outward.
NaN means that nothing is known. A condition is a pair too: where it surely holds, and where it may.

Arguments are clipped to a primitive's domain, so an enclosure covers the points where the formula is
defined and says nothing about the others.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache

import numpy as np

from backproof.theory.formulas.arithmetic import FLOAT64, Arithmetic, Array, to_float
from backproof.theory.formulas.primitives import PRIMITIVES, REALS

EPSILON = 2.0**-52
_OUTWARD = np.array([[-1.0], [1.0]])
# NumPy's own accuracy tests hold its elementary functions to 4 units in the last place.
_LIBRARY_ERROR = 8 * EPSILON * _OUTWARD
_UNDERFLOW = 1e-300 * _OUTWARD
_HUGE = np.finfo(float).max / 2
_FINITE_INSIDE = np.array([[-np.inf], [-_HUGE]]), np.array([[_HUGE], [np.inf]])


def _outward(x: Array, relative: Array = EPSILON * _OUTWARD) -> Array:
    margin: Array = np.abs(x) * relative
    margin += _UNDERFLOW
    return x + margin


def _from_library(x: Array) -> Array:
    return _outward(np.minimum(np.maximum(x, _FINITE_INSIDE[0]), _FINITE_INSIDE[1]), _LIBRARY_ERROR)


def _hull(candidates: Array) -> Array:
    candidates = candidates.reshape(-1, candidates.shape[-1])
    return np.array([np.minimum.reduce(candidates), np.maximum.reduce(candidates)])


def magnitude(x: Array) -> Array:
    """The interval of |x|."""
    return np.array([np.maximum(np.maximum(x[0], -x[1]), 0), np.maximum(-x[0], x[1])])


@lru_cache(maxsize=1024)
def _number(value: Fraction) -> Array:
    rounded = np.full((2, 1), to_float(value))
    if float(rounded[0, 0]) == value:
        return rounded
    return _from_library(rounded) if np.isinf(rounded[0, 0]) else _outward(rounded)


def _multiply(a: Array, b: Array) -> Array:
    if a.size == 2 and (factor := a.item(0)) == a.item(1) and 0 < abs(factor) < np.inf:
        return _outward((b if factor > 0 else b[::-1]) * factor)
    return _outward(_hull(a[:, None] * b))


def _divide(a: Array, b: Array) -> Array:
    return np.where((b[0] > 0) | (b[1] < 0), _outward(_hull(a[:, None] / b)), np.nan)


def _power(base: Array, exponent: Array) -> Array:
    # A negative base is in the domain only where the exponent is whole, and is not monotone there.
    unknown = (base[0] < 0) & (np.floor(exponent[1]) >= exponent[0])
    return np.where(unknown, np.nan, _from_library(_hull(np.maximum(base, 0)[:, None] ** exponent)))


def _where(condition: Array, then: Array, otherwise: Array) -> Array:
    both = np.array([np.minimum(then[0], otherwise[0]), np.maximum(then[1], otherwise[1])])
    return np.where(condition[0], then, np.where(condition[1], both, otherwise))


def _reaches(x: Array, phase: float, period: float) -> Array:
    """Whether the interval may hold phase + k·period for some whole k."""
    turns = (x - phase) / period
    turns = turns + (np.abs(turns) + 1) * (8 * EPSILON * _OUTWARD)
    return np.asarray(~(np.floor(turns[1]) < turns[0]))


def _primitive(name: str) -> Callable[[Array], Array]:
    function, outline, domain = FLOAT64.operations[name], PRIMITIVES[name].outline, PRIMITIVES[name].domain

    def enclose(x: Array) -> Array:
        if outline in ("rising", "falling"):
            inside = x if domain == REALS else np.clip(x, domain.low, domain.high)
            return _from_library(function(inside)[:: 1 if outline == "rising" else -1])
        if outline in ("valley", "peak"):
            return _from_library(function(magnitude(x))[:: 1 if outline == "valley" else -1])
        if outline == "tan":
            return np.where(_reaches(x, np.pi / 2, np.pi), np.nan, _from_library(function(x)))
        crest = np.pi / 2 if outline == "sin" else 0
        extremes = [_reaches(x, crest + np.pi, 2 * np.pi), _reaches(x, crest, 2 * np.pi)]
        return np.where(extremes, _OUTWARD, _from_library(_hull(function(x))))

    return enclose


_OPERATIONS: dict[str, Callable[..., Array]] = {
    "add": lambda a, b: _outward(a + b),
    "sub": lambda a, b: _outward(a - b[::-1]),
    "neg": lambda a: -a[::-1],
    "mul": _multiply,
    "chain": _multiply,
    "div": _divide,
    "square": lambda a: _outward(np.square(magnitude(a))),
    "pow": _power,
    "floor": np.floor,
    "where": _where,
    # `either` only breaks a tie in a condition, and a condition that may tie takes both branches.
    "either": lambda a, b: a,
    "lt": lambda a, b: np.array([a[1] < b[0], ~(a[0] > b[1])]),
    "le": lambda a, b: np.array([a[1] < b[0], ~(a[0] > b[1])]),
    "eq": lambda a, b: np.array([[False], [True]]) & ~((a[1] < b[0]) | (a[0] > b[1])),
    "and": np.logical_and,
    "or": np.logical_or,
    "not": lambda a: ~a[::-1],
    **{name: _primitive(name) for name in PRIMITIVES},
}

INTERVALS = Arithmetic(
    "intervals",
    16,
    lambda x: np.array([x, x], float),
    _number,
    lambda: _outward(np.full((2, 1), np.pi)),
    _OPERATIONS,
)
