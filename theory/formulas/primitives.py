"""The analytic functions that formulas are built from. A new primitive is one row of `PRIMITIVES`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from backproof.theory.formulas.expression import PI, Expr

Shape = Literal["rising", "valley", "peak", "sin", "cos", "tan"]


@dataclass(frozen=True)
class Primitive:
    """A function of one argument, analytic inside its domain.

    `slope(x, y)` is its derivative at x, where y is its value. `shape` says where its extremes on an
    interval lie: a `valley` or `peak` is even, and monotone on each side of 0. `definition` spells it in
    other primitives, for libraries that lack it. Without one, NumPy, mpmath, Arb, sympy and the C library
    all have it under its own name. `float64` replaces NumPy's version.
    """

    slope: Callable[[Expr, Expr], Expr]
    shape: Shape
    definition: Callable[[Expr], Expr] | None = None
    float64: Callable[[Any], Any] | None = None


def _erf(x: Any) -> Any:
    """SciPy's is quicker, but takes longer to import than all of a usual job's calls take."""
    return np.fromiter(map(math.erf, np.ravel(x)), np.result_type(x, 1.0), np.size(x)).reshape(np.shape(x))


def _sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


def _bell(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return small / (1 + small) ** 2


PRIMITIVES: dict[str, Primitive] = {
    "exp": Primitive(lambda x, y: y, "rising"),
    "expm1": Primitive(lambda x, y: Expr("exp", x), "rising"),
    "log": Primitive(lambda x, y: 1 / x, "rising"),
    "log1p": Primitive(lambda x, y: 1 / (1 + x), "rising"),
    "sqrt": Primitive(lambda x, y: 0.5 / y, "rising"),
    "sin": Primitive(lambda x, y: Expr("cos", x), "sin"),
    "cos": Primitive(lambda x, y: -Expr("sin", x), "cos"),
    "tan": Primitive(lambda x, y: 1 + y**2, "tan"),
    "atan": Primitive(lambda x, y: 1 / (1 + x**2), "rising"),
    "sinh": Primitive(lambda x, y: Expr("cosh", x), "rising"),
    "cosh": Primitive(lambda x, y: Expr("sinh", x), "valley"),
    "tanh": Primitive(lambda x, y: Expr("sech2", x), "rising"),
    "asinh": Primitive(lambda x, y: 1 / Expr("sqrt", 1 + x**2), "rising"),
    "erf": Primitive(lambda x, y: 2 / Expr("sqrt", PI) * Expr("exp", -(x**2)), "rising", float64=_erf),
    "sigmoid": Primitive(
        lambda x, y: Expr("bell", x), "rising", lambda x: 1 / (1 + Expr("exp", -x)), _sigmoid
    ),
    "softplus": Primitive(
        lambda x, y: Expr("sigmoid", x),
        "rising",
        lambda x: Expr("log1p", Expr("exp", x)),
        lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    ),
    # The slopes of tanh and sigmoid. As 1 − y² and y − y² they would cancel in the tails.
    "sech2": Primitive(
        lambda x, y: -2 * Expr("tanh", x) * y,
        "peak",
        lambda x: 1 / Expr("cosh", x) ** 2,
        lambda x: 4 * _bell(2 * x),
    ),
    "bell": Primitive(
        lambda x, y: -Expr("tanh", 0.5 * x) * y, "peak", lambda x: 0.25 / Expr("cosh", 0.5 * x) ** 2, _bell
    ),
}

# These two arise only in derivatives; users cannot write them.
INTERNAL = frozenset({"sech2", "bell"})
