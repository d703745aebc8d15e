"""Arrays that hold an expression for each element, as the tracers of PyTorch and JAX see them."""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from backproof.checks.kernels.kernel import KernelError
from backproof.frameworks.operations import ATEN, check_no_nan_test, operand, operation
from backproof.theory.formulas.expression import VARIABLE, Expr, nodes, substitute

Elements = np.ndarray[Any, Any]
MOST_ELEMENTS = 1_000_000


def inputs(shape: tuple[int, ...]) -> Elements:
    """Each element of the input is a symbol of its own, so that any mixing of them shows."""
    return np.array([Expr("param", value=i) for i in range(int(np.prod(shape)))], object).reshape(shape)


def elementwise(result: Elements, shape: tuple[int, ...]) -> Expr:
    """The one formula that gives each element of the result from the input's at the same position."""
    if result.shape != shape:
        raise KernelError("changes the shape of its argument")
    found = {
        substitute(operand(element), {own: VARIABLE})
        for element, own in zip(result.flat, inputs(shape).flat, strict=True)
    }
    if any(node.op == "param" and isinstance(node.value, int) for node in nodes(*found)):
        raise KernelError("is not elementwise: a result depends on the inputs at other positions")
    if len(found) > 1:
        raise KernelError("is another function at each position, or computes outside its framework")
    check_no_nan_test(expr := found.pop())
    return expr


def mapped(function: Callable[..., Any], *arrays: Any) -> Elements:
    return np.asarray(np.frompyfunc(cache(function), len(arrays), 1)(*arrays), object)


def combined(name: str, *arrays: Any) -> Elements:
    """Applies PyTorch's elementwise operation of that name to arrays of expressions."""
    return mapped(lambda *elements: operation(ATEN[name], elements, {}, "float"), *arrays)


def accumulated(name: str, array: Elements, axis: int) -> Elements:
    # An axis of length 1 here may be longer in real use, as when a layer normalises over its features.
    if array.shape[axis] == 1:
        raise KernelError("is not elementwise: it reduces along an axis of its input")
    return np.stack([*accumulate(_slices(array, axis), lambda a, b: combined(name, a, b))], axis)


def reduced(name: str, array: Elements, axes: Sequence[int], keep: bool = False) -> Elements:
    for axis in axes:
        array = accumulated(name, array, axis).take([-1], axis)
    return array if keep else array.squeeze(tuple(axes))


def contracted(left: Elements, right: Elements) -> Elements:
    """The sum of the products along the last axis."""
    return reduce(lambda a, b: combined("add", a, b), _slices(combined("mul", left, right), -1))


def moved(move: Callable[[list[Any]], Sequence[Any]], arrays: Sequence[Elements]) -> list[Elements]:
    """Follow an operation that only copies elements, by running it on their serial numbers."""
    pool = np.concatenate([array.ravel() for array in arrays])
    serials = np.split(np.arange(1.0, len(pool) + 1), np.cumsum([array.size for array in arrays])[:-1])
    results = move([each.reshape(array.shape) for each, array in zip(serials, arrays, strict=True)])
    # An index that is out of range gives 0 or NaN for a serial number, and so picks this NaN.
    pool = np.concatenate([[np.nan], pool])
    return [np.asarray(pool[np.nan_to_num(np.asarray(result)).astype(int)], object) for result in results]


def _slices(array: Elements, axis: int) -> list[Elements]:
    return [np.asarray(each, object) for each in np.moveaxis(array, axis, 0)]
