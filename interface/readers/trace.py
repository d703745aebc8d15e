"""Reading a trace, from a file that may be hostile or from arrays. docs/training-loops.md has the format."""

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from backproof.impl.files import PathLike
from backproof.impl.methods import Method
from backproof.impl.network import Problem, join, with_ones
from backproof.impl.precision import EPSILONS, is_widened, to_numpy
from backproof.impl.trace import FORMAT, LARGEST_TRACE, Trace
from backproof.readers.files import check_format
from backproof.theory.errors import InputError, suggestion
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula

_REQUIRED = ("inputs", "targets", "g", "u", "V", "rates")
_OPTIONAL = (
    "format",
    "f",
    "orders",
    "method",
    "schedule",
    "dtype",
    "loss_scale",
    "weight_decay",
    "decay_biases",
)
_HEADERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
# Room for the largest trace and its data. Weights hardly compress, so a file that does is no trace.
_MOST_BYTES, _MOST_COMPRESSION, _SMALL = 12 * LARGEST_TRACE, 200, 2**26


def read_trace(path: PathLike) -> Trace:
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise InputError(f"{path} is not an ordinary file. Give the name of an .npz file.")
        with zipfile.ZipFile(path) as archive:
            arrays = _unpacked(archive, path)
    except InputError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the name and the folder.") from error
    except Exception as error:
        # zipfile, zlib and NumPy's header parser raise a dozen kinds of exception between them.
        raise InputError(
            f"{path} is not a readable .npz file ({error}). Write it with numpy.savez."
        ) from error
    return trace_from(arrays)


def _unpacked(archive: zipfile.ZipFile, path: PathLike) -> dict[str, Array]:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    size = sum(member.file_size for member in members.values())
    if size > min(_MOST_BYTES, max(_SMALL, _MOST_COMPRESSION * Path(path).stat().st_size)):
        raise InputError(
            f"{path} unpacks to {size >> 20:,} MiB. The limits are {_MOST_BYTES >> 20:,} MiB, and "
            f"{_MOST_COMPRESSION} times the file's size. Save fewer cycles, without compression."
        )
    version = _array(archive, members["format"]) if "format" in members else np.empty(0)
    number = version.item() if version.size == 1 else None
    check_format(path, int(number) if isinstance(number, float) and number.is_integer() else number, FORMAT)
    return {name: _array(archive, member) for name, member in members.items() if _known(name)}


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    """NumPy allocates whatever a header announces, so that is held against the member's size first."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{member.filename} is neither stored nor deflated")
    with archive.open(member) as file:
        shape, _, dtype = _HEADERS[npy.read_magic(file)](file)
        if dtype.hasobject:
            raise ValueError(f"{member.filename} holds pickled objects, which are never loaded")
        if math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
            raise ValueError(f"{member.filename} is shorter than its header says")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _known(name: str) -> bool:
    if name.startswith("_") or name in _REQUIRED + _OPTIONAL:
        return not name.startswith("_")
    raise InputError(f"A trace has no field {name[:60]!r}. {suggestion(name[:60], _REQUIRED + _OPTIONAL)}")


def trace_from(fields: Mapping[str, Any]) -> Trace:
    fields = {name: value for name, value in fields.items() if value is not None and _known(name)}
    if missing := [name for name in _REQUIRED if name not in fields]:
        raise InputError(f"The trace lacks {', '.join(missing)}. It needs {', '.join(_REQUIRED)}.")
    inputs, targets = read_data(fields["inputs"], fields["targets"])
    (u, u_eps), (V, V_eps) = numbers("u", fields["u"]), numbers("V", fields["V"])
    _check_shapes(u, V, inputs, targets)
    hidden_bias, output_bias = V.shape[2] > inputs.shape[1], u.shape[1] > V.shape[1]
    problem = Problem(
        with_ones(inputs) if hidden_bias else inputs,
        targets[:, 0],
        Formula.activation(_formula("g", fields["g"])),
        Formula.activation(_formula("f", fields.get("f", "identity"))),
        V.shape[1],
        hidden_bias,
        output_bias,
    )
    weights = join(u, V)
    if not np.isfinite(weights[0]).all():
        raise InputError(
            "The first rows of u and V are not finite. They are the weights before the first step."
        )
    method = Method(_choice("method", fields.get("method", Method.SHUFFLED), [*map(str, Method)]))
    steps, cycle = len(u) - 1, 1 if method == Method.BATCH else problem.samples
    eps = max(u_eps, V_eps, EPSILONS[_choice("dtype", fields.get("dtype", "float64"), list(EPSILONS))])
    decay_biases = read_setting("decay_biases", fields.get("decay_biases"))
    return Trace(
        problem,
        weights,
        _rates(fields["rates"], steps, cycle),
        max(eps, EPSILONS["float32"] * is_widened(weights[:: -(-len(weights) // 1000)])),
        method,
        _samples(fields["orders"], steps, cycle) if "orders" in fields and method != Method.BATCH else None,
        read_setting("loss_scale", fields.get("loss_scale"), zero=False),
        read_setting("weight_decay", fields.get("weight_decay")),
        None if decay_biases is None else bool(decay_biases),
        Formula.schedule(_formula("schedule", fields["schedule"])) if "schedule" in fields else None,
    )


def read_data(inputs: Any, targets: Any) -> tuple[Array, Array]:
    """Copies in float64, each with a row for every sample."""
    tables = []
    for name, given in (("inputs", inputs), ("targets", targets)):
        values = numbers(name, given.toarray() if hasattr(given, "toarray") else given)[0]
        if not (values.ndim and values.size and np.isfinite(values).all()):
            raise InputError(
                f"The {name} are empty or not finite. Give a row of finite numbers for each sample."
            )
        tables.append(values.astype(np.float64, order="C").reshape(len(values), -1))
    if len(tables[0]) != len(tables[1]):
        raise InputError(
            f"There are {len(tables[0]):,} rows of inputs and {len(tables[1]):,} of targets. "
            "Give each sample one of each."
        )
    return tables[0], tables[1]


def read_setting(name: str, given: Any, *, zero: bool = True) -> float | None:
    if given is None:
        return None
    values = numbers(name, given)[0]
    if values.size != 1 or not 0 <= (value := float(values.item())) < np.inf or not (value or zero):
        raise InputError(f"{name} must be one finite number, {'0 or more' if zero else 'above 0'}.")
    return value


def numbers(name: str, given: Any) -> tuple[Array, float]:
    """The array, and the machine epsilon of its type."""
    try:
        values, eps = to_numpy(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of real numbers: {error}.") from error
    kept = values.dtype.kind == "f" and values.itemsize <= 8
    return values if kept else values.astype(np.float64), eps


def _check_shapes(u: Array, V: Array, inputs: Array, targets: Array) -> None:
    if targets.shape[1] != 1:
        raise InputError(f"Each sample has {targets.shape[1]} targets. The paper's network has one output.")
    width = inputs.shape[1]
    shaped = (u.ndim, V.ndim) == (2, 3) and len(u) == len(V) and V.size
    if not (shaped and u.shape[1] - V.shape[1] in (0, 1) and V.shape[2] - width in (0, 1)):
        raise InputError(
            f"u has the shape {u.shape} and V {V.shape}. With n hidden units they should be (steps + 1, "
            "n) and "
            f"(steps + 1, n, {width}), each with one more column if its layer has biases."
        )
    if u.size + V.size > LARGEST_TRACE:
        raise InputError(f"u and V hold more than {LARGEST_TRACE:,} numbers. Save fewer cycles.")


def _rates(given: Any, steps: int, cycle: int) -> Array:
    rates, cycles = numbers("rates", given)[0].astype(np.float64).ravel(), -(-steps // cycle)
    if len(rates) not in (1, cycles, steps) or not np.isfinite(rates).all():
        raise InputError(
            f"rates has {len(rates):,} entries. Give finite numbers: one, "
            f"one for each of the {cycles:,} cycles, "
            f"or one for each of the {steps:,} steps. The first rows of u and V are the start, and no step."
        )
    return rates if len(rates) == steps else np.repeat(rates, steps if len(rates) == 1 else cycle)[:steps]


def _samples(given: Any, steps: int, samples: int) -> Array:
    orders = numbers("orders", given)[0].ravel()
    if len(orders) != steps or not ((orders >= 0) & (orders < samples) & (orders == orders.round())).all():
        raise InputError(
            f"orders must give a sample, from 0 to {samples - 1:,}, for each of the {steps:,} steps."
        )
    return orders.astype(np.int64)


def _formula(name: str, given: Any) -> str | Formula:
    return given if isinstance(given, Formula) else _text(name, given)


def _choice(name: str, given: Any, valid: list[str]) -> str:
    if (text := _text(name, given)) not in valid:
        raise InputError(f"The {name} {text[:60]!r} is unknown. {suggestion(text[:60], valid)}")
    return text


def _text(name: str, given: Any) -> str:
    """A string, or its UTF-8 bytes, for languages whose .npy writers have only numbers."""
    array = np.asarray(given)
    if array.dtype.kind == "U" and array.size == 1:
        return (
            array.astype(array.dtype.newbyteorder("<")).tobytes().decode("utf-32-le", "replace").strip("\0")
        )
    if array.dtype.kind == "S" or (array.dtype.kind in "iu" and array.itemsize == 1):
        return array.tobytes().decode(errors="replace").strip("\0")
    raise InputError(f"{name} is not text. Store it as a string, or as its UTF-8 bytes in an array of uint8.")
