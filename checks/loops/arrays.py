"""Gradients and weights as arrays by name: their sizes, and how far one set is from another."""

from collections.abc import Iterable, Mapping
from math import hypot, inf

import numpy as np

from backproof.checks.differences import NamedArrays
from backproof.theory.formulas.arithmetic import Array

# An error is allowed this many times the measured noise, or this many roundings.
MARGIN = 4


def norm(array: Array) -> float:
    flat = array.reshape(-1).astype(np.float64, copy=False)
    return float(np.sqrt(flat @ flat))


def whole_norm(arrays: Iterable[Array]) -> float:
    return hypot(*map(norm, arrays))


def peak(arrays: Iterable[Array]) -> float:
    return max(float(np.abs(x).max(initial=0)) for x in arrays)


def along(found: NamedArrays, reference: NamedArrays) -> float:
    """The multiple of `reference` that is nearest to `found`."""
    size = whole_norm(reference.values()) ** 2
    overlap = sum(float(np.vdot(found[name], x.astype(np.float64))) for name, x in reference.items())
    return overlap / size if size else 1.0


def times(factor: float, arrays: NamedArrays) -> NamedArrays:
    return arrays if factor == 1 else {name: factor * x.astype(np.float64) for name, x in arrays.items()}


def clamped(arrays: NamedArrays, bound: float) -> NamedArrays:
    return {name: x.clip(-bound, bound) for name, x in arrays.items()}


def misfit(
    found: NamedArrays, reference: NamedArrays, slack: float, noise: Mapping[str, float], tiny: float = 0
) -> tuple[float, str]:
    """The largest error of any tensor, divided by the error allowed for it; and that tensor's name.

    A result of at most 1 is a match. The error allowed is made of `slack`, a fraction of the tensor's norm;
    `noise`, each tensor's measured rounding error; and `tiny`, an absolute error for each entry.
    """
    if found is reference:
        return 0.0, list(found)[-1]
    sizes = {name: norm(x) for name, x in reference.items()}
    # A gradient that is 0 in exact arithmetic is pure rounding error, sized by the other tensors.
    floor = slack * hypot(*sizes.values()) / 16 + hypot(*noise.values()) / MARGIN
    errors = []
    for name, x in reference.items():
        allowance = MARGIN * noise.get(name, 0) + slack * sizes[name] + floor + tiny * x.size**0.5
        error = norm(found[name] - x)
        errors.append((error and (error / allowance if allowance and error < inf else inf), name))
    return max(errors)


def largest(arrays: NamedArrays) -> str:
    return max(arrays, key=lambda name: norm(arrays[name]))


def excerpt(got: NamedArrays, expected: NamedArrays, name: str) -> dict[str, Array]:
    """The entries of one tensor that differ most, as evidence."""
    worst = np.argsort(-np.abs(got[name] - expected[name]), axis=None)[:8]
    return {"got": got[name].reshape(-1)[worst], "expected": expected[name].reshape(-1)[worst]}
