"""Whether a backward pass multiplies the slope by its upstream gradient.

The upstream gradient is that of the loss in the activation's output. Setting it to ones, as the check of the
slope does, would hide a backward pass that ignores it.
"""

from collections.abc import Iterator

import numpy as np

from backproof.checks.kernels.faults import Faults, Mismatch, faults_of
from backproof.checks.kernels.kernel import Call, KernelError, Output
from backproof.checks.kernels.points import MODERATE, spread, upstream_at
from backproof.checks.kernels.scan import Scan, tried
from backproof.theory.formulas.arithmetic import Array

_MOST_POINTS = 2**15
# For larger inputs, the slope times the upstream gradient may overflow even in correct code.
_ORDINARY = 8


def upstream_fault(slopes: Scan, faults: Faults, weighted: Call) -> Mismatch | None:
    """A witness that the backward pass misuses its upstream gradient, among inputs whose slope was right."""

    def divided(points: Array, dtype: str) -> Output:
        return Output(weighted(points, dtype).values / upstream_at(points))

    judge, readings = slopes.judge, slopes.readings
    right = spread(np.flatnonzero(readings.excess <= judge.dtype.tolerance), _MOST_POINTS)
    found = faults_of(
        tried(judge, divided, readings.points[right], readings.truth[:, right], readings.sharp[right])
    )
    seen = found.crash or found.wrong
    if not seen and found.not_finite and abs(found.not_finite.at) <= _ORDINARY and not faults.not_finite:
        seen = found.not_finite
    if seen is None:
        return None
    upstream = float(upstream_at(np.array([seen.at]))[0])
    got, expected = seen.got * upstream, seen.expected * upstream
    return seen._replace(quantity="gradient", got=got, expected=expected, upstream=upstream)


def diagnose_upstream(slopes: Scan, weighted: Call) -> str | None:
    dtype, upstream = slopes.judge.dtype, upstream_at(MODERATE)
    try:
        slope, got = (call(MODERATE, dtype.name).values for call in (slopes.call, weighted))
    except KernelError:
        return None
    finite = np.isfinite(slope)

    def matches(used: Array) -> bool:
        expected = used * slope
        allowed = dtype.tolerance * np.maximum(np.abs(expected), slopes.judge.scale)
        return bool((np.abs(got - expected) <= allowed)[finite].all())

    if matches(upstream):
        return None
    return next((text for text, used in misreadings(upstream) if matches(used)), None)


def misreadings(upstream: Array) -> Iterator[tuple[str, Array]]:
    """Known misuses of an upstream gradient: a sentence on each, and the array that is used in its place."""
    ones = np.ones_like(upstream)
    yield "The backward pass ignores its upstream gradient.", ones
    for text, used in (
        ("the absolute value", np.abs(upstream)),
        ("the sign", np.sign(upstream)),
        ("the square", upstream**2),
        ("only the positive part", np.maximum(upstream, 0)),
        ("only the part within ±1", upstream.clip(-1, 1)),
        ("only the mean", upstream.mean() * ones),
        ("only the first entry", upstream.flat[0] * ones),
    ):
        yield f"The backward pass uses {text} of its upstream gradient.", used
