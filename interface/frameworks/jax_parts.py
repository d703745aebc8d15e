"""The operations of a JAX layer, passed to the proof of (A1) by parts."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from backproof.checks.layers import shifts
from backproof.checks.layers.parts import Dependent, Entrywise, Parts, Shifted, Smooth, Unproved
from backproof.frameworks.jax_programs import interpret
from backproof.frameworks.operations import jax_operation

_OPERATIONS = {
    "keeps": """reshape transpose broadcast_in_dim squeeze slice dynamic_slice split rev tile stop_gradient
        reduce_sum cumsum""",
    "smooth": """sub add_any select_n concatenate stack pad gather dynamic_update_slice reduce_prod
        reduce_window_sum""",
    "product": "dot_general conv_general_dilated",
    **{name: name for name in ("add", "mul", "div", "pow")},
}
_RULES = {name: rule for rule, names in _OPERATIONS.items() for name in names.split()}
_SHIFT_INVARIANT = {"_softmax", "_softmax_deprecated", "log_softmax", "logsumexp"}


def jax_parts(program: Any) -> Parts:
    """Every argument of the program is an input or a parameter."""
    parts = Parts()
    return parts.finish(
        interpret(program, [Entrywise(Smooth()) for _ in program.in_avals], partial(_step, parts))
    )


def _step(parts: Parts, equation: Any, values: Sequence[Any]) -> list[Any]:
    name, results = equation.primitive.name, [each.aval for each in equation.outvars]
    if not any(isinstance(value, Dependent) for value in values):
        found = equation.primitive.bind(*values, **equation.params)
        return list(found) if equation.primitive.multiple_results else [found]
    if name == "stop_gradient" and _is_stock_shift(equation):
        return [np.zeros(results[0].shape, results[0].dtype)]
    operands = [value if isinstance(value, Dependent) else np.asarray(value) for value in values]
    if name == "select_n" and isinstance(which := operands[0], np.ndarray) and len(np.unique(which)) == 1:
        return [values[1 + int(which.flat[0])]]
    if found := parts.entrywise(operands, partial(jax_operation, equation)):
        return [found]
    if not all(jax.numpy.issubdtype(result.dtype, np.floating) for result in results):
        return [Unproved("computes whole numbers or conditions from several entries")] * len(results)
    if name == "reduce_max":
        return [parts.maximum("max", operands[0], results[0].shape)]
    if any(isinstance(x, Shifted) for x in operands) and (carried := _shifted(parts, equation, operands)):
        return [carried]
    return [parts.combined(name, _RULES.get(name), operands) for _ in results]


def _shifted(parts: Parts, equation: Any, operands: Sequence[Any]) -> Dependent | None:
    """The result of an operation that carries a maximum along."""
    name, x, shape = equation.primitive.name, operands[0], equation.outvars[0].aval.shape
    if name in shifts.FOLLOWED:
        return shifts.followed(parts, name, operands, shape)
    if name == "reduce_sum":
        return shifts.summed(parts, x, equation.params["axes"], shape)
    if name == "broadcast_in_dim":
        sizes = dict(zip(equation.params["broadcast_dimensions"], x.which.shape, strict=True))
        return shifts.reshaped(parts, x, tuple(sizes.get(axis, 1) for axis in range(len(shape))), shape)
    reshapes = name in ("reshape", "squeeze", "stop_gradient", "convert_element_type")
    transposes = name == "reshape" and equation.params["dimensions"] is not None
    return shifts.reshaped(parts, x, shape, shape) if reshapes and not transposes else None


def _is_stock_shift(equation: Any) -> bool:
    """Whether the equation is inside JAX's own softmax or the like, where the subtracted maximum cancels."""
    frames = getattr(equation.source_info.traceback, "frames", ())
    return any(
        frame.function_name in _SHIFT_INVARIANT and frame.file_name.startswith(jax.__path__[0])
        for frame in frames
    )
