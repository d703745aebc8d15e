"""Follows the program that JAX stages, with an expression for each element of each array."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from backproof.checks.kernels.kernel import KernelError
from backproof.frameworks.calling import Function, jax_precision
from backproof.frameworks.elements import Elements, contracted, elementwise, inputs, mapped, moved, reduced
from backproof.frameworks.jax_programs import interpret
from backproof.frameworks.operations import JAX_PRIMITIVES, jax_operation, selected, unknown
from backproof.theory.formulas.expression import Expr
from backproof.theory.formulas.formula import Formula

# Operations that only move elements, each with how many of its first operands are data (None for all). The
# other operands are indices.
MOVES = {"concatenate": None, "stack": None, "pad": None} | dict.fromkeys(
    ("transpose", "rev", "slice", "split", "unstack", "dynamic_slice", "gather"), 1
)
REDUCTIONS = {"reduce_sum": "add", "reduce_prod": "mul", "reduce_max": "max", "reduce_min": "min"}
_LONGEST_SCAN = 100


def trace_jax(function: Function, dtype: str, shape: tuple[int, ...]) -> Expr:
    with jax_precision(dtype):
        program = jax.make_jaxpr(function)(jax.ShapeDtypeStruct(shape, dtype))
        (result,) = interpret(program, [inputs(shape)], _results, _numbers)
    return elementwise(result, shape)


def _results(equation: Any, values: list[Elements]) -> list[Elements]:
    name, options = equation.primitive.name, equation.params
    shape = equation.outvars[0].aval.shape if equation.outvars else ()
    if name == "cond":
        branches = [interpret(branch, values[1:], _results, _numbers) for branch in options["branches"]]
        return [mapped(selected, values[0], *cases) for cases in zip(*branches, strict=True)]
    if (
        name == "scan"
        and len(equation.outvars) == options.get("num_carry")
        and options["length"] <= _LONGEST_SCAN
    ):
        return _scanned(options, values)
    if name == "broadcast_in_dim":
        added = [axis for axis in range(len(shape)) if axis not in options["broadcast_dimensions"]]
        return [np.broadcast_to(np.expand_dims(values[0], added), shape)]
    if name in ("reshape", "squeeze") and not (name == "reshape" and options["dimensions"]):
        return [values[0].reshape(shape)]
    if name == "convert_element_type" and "float" in str(options["new_dtype"]):
        return values
    if name in JAX_PRIMITIVES or name == "select_n":
        return [np.broadcast_to(mapped(lambda *elements: jax_operation(equation, elements), *values), shape)]
    if all(map(_is_constant, values)):
        return [*map(_numbers, _run(equation, [*map(_evaluated, values)]))]
    if name in MOVES:
        data = values[: MOVES[name]]
        if not all(map(_is_constant, values[len(data) :])):
            raise KernelError("looks values up at a position that depends on the input")
        positions = [*map(_evaluated, values[len(data) :])]
        return moved(lambda serials: _run(equation, [*serials, *positions], len(data)), data)
    if name in REDUCTIONS:
        return [reduced(REDUCTIONS[name], values[0], options["axes"])]
    if name == "dot_general":
        (left, right), batch = options["dimension_numbers"]
        if len(left) == 1 and not batch[0]:
            a, b = np.moveaxis(values[0], left[0], -1), np.moveaxis(values[1], right[0], -1)
            return [contracted(a.reshape(*a.shape[:-1], *[1] * (b.ndim - 1), -1), b)]
    raise unknown(name)


def _scanned(options: Any, values: list[Elements]) -> list[Elements]:
    """A loop of a fixed length, such as that of `polyval`."""
    first, last = options["num_consts"], options["num_consts"] + options["num_carry"]
    carried = values[first:last]
    for index in range(options["length"])[:: -1 if options["reverse"] else 1]:
        items = [array[index, ...] for array in values[last:]]
        carried = interpret(options["jaxpr"], [*values[:first], *carried, *items], _results, _numbers)
    return carried


def _run(equation: Any, operands: Sequence[Any], serials: int = 0) -> list[Any]:
    """Runs the equation on numbers. The first `serials` operands number the elements that are being moved,
    and are kept in float32 because a 16-bit type would round them."""
    dtypes = [np.float32] * serials + [atom.aval.dtype for atom in equation.invars[serials:]]
    arrays = [np.asarray(operand, dtype) for operand, dtype in zip(operands, dtypes, strict=True)]
    results = equation.primitive.bind(*arrays, **equation.params)
    return list(results) if equation.primitive.multiple_results else [results]


def _numbers(array: Any) -> Elements:
    return np.asarray(array).astype(float).astype(object)


def _is_constant(array: Elements) -> bool:
    return all(not isinstance(element, Expr) or element.constant for element in array.flat)


def _evaluated(array: Elements) -> Any:
    return mapped(lambda each: Formula(each)(0.0) if isinstance(each, Expr) else each, array).astype(float)
