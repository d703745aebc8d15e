"""The floating-point types that trainers work in, and their arrays as NumPy's."""

from typing import Any

import numpy as np

from backproof.theory.formulas.arithmetic import Array

EPSILONS = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_SMALLEST_NORMAL = {"float64": 2.0**-1022, "float32": 2.0**-126, "float16": 2.0**-14, "bfloat16": 2.0**-126}
_BY_SIZE = {2: EPSILONS["float16"], 4: EPSILONS["float32"]}


def dtype_name(eps: float) -> str:
    return min(EPSILONS, key=lambda name: abs(EPSILONS[name] - eps))


def smallest_normal(eps: float) -> float:
    """Below this, a framework may flush a result to zero."""
    return _SMALLEST_NORMAL[dtype_name(eps)]


def to_numpy(values: Any) -> tuple[Array, float]:
    """A NumPy, PyTorch or JAX array, or lists, and the machine epsilon of its type. It may share memory."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if str(values.dtype) == "torch.bfloat16":
            return values.float().numpy(), EPSILONS["bfloat16"]
        values = values.numpy()
    array = np.asarray(values)
    if array.dtype.kind in "biuf":
        return array, _BY_SIZE.get(array.itemsize * (array.dtype.kind == "f"), EPSILONS["float64"])
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32), EPSILONS["bfloat16"]
    raise TypeError(f"found values of type {array.dtype}")


def is_widened(values: Array) -> bool:
    """Whether float64 values came from float32, as those of `tolist()` may. Round numbers show nothing."""
    with np.errstate(over="ignore"):
        return np.array_equal(values, values.astype(np.float32), equal_nan=True) and not np.array_equal(
            values, values.astype(np.float16), equal_nan=True
        )
