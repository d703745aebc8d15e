"""NumPy's elementary functions on arrays of Arb balls, and comparisons that must give an answer."""

from collections.abc import Callable
from typing import Any

import numpy as np
from flint import arb, ctx


class Unresolved(BaseException):
    """The balls are too wide to decide a comparison. Not an `Exception`, so a user's `except` misses it."""


def sign(x: arb) -> int:
    """−1, 0 or 1. A narrow ball around 0 counts as 0, so that one number computed two ways is equal."""
    if x > 0 or x < 0:
        return 1 if x > 0 else -1
    if x.is_finite() and x.rad() < arb(2) ** (-ctx.prec // 3):
        return 0
    raise Unresolved


def power(base: arb, exponent: arb) -> arb:
    """base ** exponent. Arb's own power is NaN for a ball that holds 0, such as a zero vector's norm."""
    if exponent == 2:
        return base * base
    if base.is_finite() and exponent > 0 and not (base > 0 or base < 0):
        return base if base.is_zero() else arb(0, (base.abs_upper() ** exponent).abs_upper())
    return base.sqrt() if exponent == 0.5 else base**exponent


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(arb, name) for name in ("exp", "expm1", "log", "log1p", "floor", "ceil")},
    **{name: getattr(arb, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "erf")},
    **{f"arc{name}": getattr(arb, f"a{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **dict.fromkeys(("maximum", "fmax"), arb.max),
    **dict.fromkeys(("minimum", "fmin"), arb.min),
    **dict.fromkeys(("power", "float_power"), power),
    "fabs": abs,
    "square": lambda x: x * x,
    "sqrt": lambda x: power(x, arb(0.5)),
    "hypot": lambda x, y: power(x * x + y * y, arb(0.5)),
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: 2**x,
    "log2": lambda x: x.log() / arb(2).log(),
    "log10": lambda x: x.log() / arb(10).log(),
    "sign": lambda x: arb(sign(x)),
}
_OWN_LOOPS = ("add", "subtract", "multiply", "divide", "negative", "positive", "absolute", "matmul")


def on_balls(ufunc: np.ufunc) -> Callable[..., Any] | None:
    """The same function for balls, if Arb has it."""
    if (name := ufunc.__name__) in _OWN_LOOPS:
        return ufunc
    return np.frompyfunc(_FUNCTIONS[name], ufunc.nin, 1) if name in _FUNCTIONS else None


signs = np.frompyfunc(sign, 1, 1)
