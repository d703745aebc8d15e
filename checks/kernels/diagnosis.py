"""What a kernel computes, when it is not what was expected."""

from collections.abc import Iterator

import numpy as np

from backproof.checks.kernels.judge import Judge
from backproof.checks.kernels.kernel import Call, KernelError, Output
from backproof.checks.kernels.points import MODERATE
from backproof.checks.kernels.reference import in_float64
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.catalogue import ACTIVATIONS
from backproof.theory.formulas.formula import Formula

# Offset by 1/16, because kinks tend to lie at round numbers.
_POINTS = 2 * MODERATE[:-1] + 1 / 16


def refusal(judge: Judge, call: Call) -> str | None:
    """The code's error, if it fails on ordinary inputs in this dtype but runs in another; otherwise None."""
    points = _fair_points(judge)
    errors: dict[str, str] = {}
    for dtype in (judge.dtype.name, "float32", "float64"):
        try:
            if len(points):
                call(points, dtype)
            return errors.get(judge.dtype.name)
        except KernelError as error:
            errors[dtype] = str(error)
    return None


def through_output(judge: Judge, value: Call, slope: Call) -> Call | None:
    """For a derivative written in terms of the output, as `y*(1 - y)` is: that derivative as a function of
    the input. For any other derivative, None."""

    def composed(points: Array, dtype: str) -> Output:
        outputs = value(points, dtype).values
        return slope(judge.dtype.round(outputs) if dtype == judge.dtype.name else outputs, dtype)

    points = _fair_points(judge)
    truth = in_float64(judge.formula, points)

    def misses(call: Call) -> int:
        return int((judge.excess(points, truth, _results(call, points, judge)) > judge.dtype.tolerance).sum())

    direct = misses(slope)
    return composed if direct and 2 * misses(composed) < direct else None


def diagnose(judge: Judge, call: Call) -> str | None:
    """A sentence on what the code computes instead, if it is wrong on ordinary inputs in a known way."""
    points = _fair_points(judge)
    got = _results(call, points, judge)

    def matches(expected: Array) -> bool:
        allowed = judge.dtype.tolerance * np.maximum(np.abs(expected), judge.scale)
        return bool((np.abs(got - expected) <= allowed).all())

    if matches(judge.formula.evaluate(points, 1)[judge.order]):
        return None
    return next(
        (f"It matches {text}." for text, expected in _rivals(judge, points, got) if matches(expected)), None
    )


def _rivals(judge: Judge, points: Array, got: Array) -> Iterator[tuple[str, Array]]:
    value, slope = judge.formula.evaluate(points, 1)
    true = (value, slope)[judge.order]
    if judge.order:
        yield "g′(g(t)), the derivative applied to the activated value", judge.formula.derivative(value)
    factor, offset = got @ true / (true @ true), np.mean(got - true)
    yield f"{factor:.9g} times the true {judge.quantity}", factor * true
    yield f"the true {judge.quantity} plus {offset:.6g}", true + offset
    for name in ACTIVATIONS:
        yield f"the {judge.quantity} of {name}", Formula.activation(name).evaluate(points, 1)[judge.order]


def _fair_points(judge: Judge) -> Array:
    return _POINTS[judge.fair(_POINTS, in_float64(judge.formula, _POINTS))]


def _results(call: Call, points: Array, judge: Judge) -> Array:
    try:
        return call(points, judge.dtype.name).values if len(points) else points
    except KernelError:
        return points * np.nan
