"""Following a maximum through a layer until it cancels, as it does in exp(x − max x)/Σ exp(x − max x).

The maximum is treated as an unknown number. If the result does not depend on that number, it may be set to 0,
and then only the layer's other operations need to meet (A1).
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from backproof.checks.layers.layer import Shape
from backproof.checks.layers.parts import Dependent, Entrywise, Parts, Shifted, single
from backproof.theory.formulas.expression import Expr

_SIGNS = {"add": 1, "sub": -1, "mul": 1, "div": -1}
FOLLOWED = {*_SIGNS, "exp", "log", "neg"}


def followed(parts: Parts, name: str, operands: Sequence[Any], shape: Shape) -> Dependent | None:
    """The result of an operation in `FOLLOWED`, or None if its dependence on the maximum has another form."""
    shifted = [x for x in operands if isinstance(x, Shifted)]
    first, scaled = shifted[0], name in ("mul", "div", "log")
    which = np.broadcast_to(first.which, shape)
    if name in ("mul", "div") and not first.scaled:
        return _tempered(parts, name, operands, replace(first, which=which))
    if not all(x.source is first.source and x.scaled == scaled and (x.which == which).all() for x in shifted):
        return None
    rests = [x.rest if isinstance(x, Shifted) else x for x in operands]
    times = [x.times if isinstance(x, Shifted) else Fraction(0) for x in operands]
    if name in _SIGNS:
        rest = parts.combined(name, "smooth" if name == "sub" else name, rests)
        total = times[0] + _SIGNS[name] * times[1]
    else:
        rest = Entrywise(first.rest.base, Expr(name, first.rest.expr))
        total, scaled = -first.times if name == "neg" else first.times, name == "exp"
    if total and isinstance(rest, Entrywise):
        return replace(first, rest=rest, which=which, times=total, scaled=scaled)
    return rest


def _tempered(parts: Parts, name: str, operands: Sequence[Any], x: Shifted) -> Dependent | None:
    """A product with one number, or a quotient by it, as for a softmax's temperature."""
    factor = single(operands[1] if isinstance(operands[0], Shifted) or name == "div" else operands[0])
    if not (isinstance(factor, int | float) and 0 < abs(factor) < np.inf):
        return None
    rest = parts.combined(name, name, [x.rest, factor])
    times = x.times * Fraction(factor) ** _SIGNS[name]
    return replace(x, rest=rest, times=times) if isinstance(rest, Entrywise) else rest


def summed(parts: Parts, x: Shifted, axes: Sequence[int], shape: Shape) -> Dependent | None:
    """A sum or a mean keeps a factor that all of its terms share."""
    which = x.which.max(tuple(axes), keepdims=True)
    if not (x.scaled and (x.which == which).all()):
        return None
    rest = parts.combined("sum", "keeps", [x.rest])
    return replace(x, rest=rest, which=which.reshape(shape)) if isinstance(rest, Entrywise) else rest


def reshaped(parts: Parts, x: Shifted, shape: Shape, repeated_to: Shape) -> Dependent:
    rest = parts.combined("reshape", "keeps", [x.rest])
    which = np.broadcast_to(x.which.reshape(shape), repeated_to)
    return replace(x, rest=rest, which=which) if isinstance(rest, Entrywise) else rest
