"""Reading a trace, from a file that may be hostile or from arrays. docs/traces.md has the format."""

import math
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from backproof.impl.batching import Batching, Order
from backproof.impl.files import PathLike
from backproof.impl.precision import EPSILONS, is_widened, to_numpy
from backproof.impl.protection import protect
from backproof.impl.trace import FORMAT, LARGEST_TRACE, Trace
from backproof.readers.arguments import whole
from backproof.readers.fields import read_method
from backproof.readers.files import check_format
from backproof.readers.objective import MAX_LAYERS, check_targets, read_loss, read_momentum, read_penalty
from backproof.theory.errors import InputError, suggestion
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula
from backproof.theory.lemmas.inertia import Inertia
from backproof.theory.objective import CROSS_ENTROPY, Objective, flattened, with_ones

_REQUIRED = ("inputs", "targets", "g", "rates")
_LAYERS = tuple(f"{name}{number}" for number in range(1, MAX_LAYERS + 2) for name in "Wb")
_FIELDS = (
    *_REQUIRED,
    *("u", "V", "format", "f", "orders", "method", "schedule", "dtype", "loss_scale", "weight_decay"),
    *("decay_biases", "loss", "penalty", "batch_size", "momentum", "nesterov"),
    *_LAYERS,
)
_HEADERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
# Limits on the unpacked size, against zip bombs. Weights hardly compress, so a large file that compresses
# very well is not a trace.
_MOST_BYTES, _MOST_COMPRESSION, _SMALL = 12 * LARGEST_TRACE, 200, 2**26


def read_trace(path: PathLike) -> Trace:
    protect(path, "trace")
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
    """Read one array. NumPy allocates whatever size the header claims, so that claim is checked first."""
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
    if name.startswith("_") or name in _FIELDS:
        return not name.startswith("_")
    raise InputError(f"A trace has no field {name[:60]!r}. {suggestion(name[:60], _FIELDS)}")


def trace_from(fields: Mapping[str, Any]) -> Trace:
    fields = {name: value for name, value in fields.items() if value is not None and _known(name)}
    layered = any(name in fields for name in _LAYERS)
    required = (*_REQUIRED, *(("W1", "W2") if layered else ("u", "V")))
    if missing := [name for name in required if name not in fields]:
        raise InputError(f"The trace lacks {', '.join(missing)}. It needs {', '.join(required)}.")
    inputs, targets = read_data(fields["inputs"], fields["targets"])
    blocks, eps = _layers(fields, inputs) if layered else _u_and_V(fields, inputs, targets)
    if sum(block.size for block in blocks) > LARGEST_TRACE:
        raise InputError(f"The weights are more than {LARGEST_TRACE:,} numbers. Save fewer cycles.")
    objective, weights = _objective(fields, inputs, targets, blocks), flattened(blocks)
    if not np.isfinite(weights[0]).all():
        raise InputError(
            "The first row of the weights is not finite. It should hold the weights before the first step."
        )
    steps, batching = len(weights) - 1, _batching(fields, objective, len(weights) - 1)
    cycle, stated = batching.steps(objective.samples), "orders" in fields and batching.size == 1
    eps = max(eps, EPSILONS[_choice("dtype", fields.get("dtype", "float64"), list(EPSILONS))])
    decay_biases = read_setting("decay_biases", fields.get("decay_biases"))
    momentum, nesterov = (read_setting(name, fields.get(name, 0)) for name in ("momentum", "nesterov"))
    return Trace(
        weights,
        _rates(fields["rates"], steps, cycle),
        max(eps, EPSILONS["float32"] * is_widened(weights[:: -(-len(weights) // 1000)])),
        Inertia(*read_momentum(momentum, nesterov)),
        objective=objective,
        layered=layered,
        batching=batching,
        samples=_samples(fields["orders"], steps, objective.samples) if stated else None,
        loss_scale=read_setting("loss_scale", fields.get("loss_scale"), zero=False),
        weight_decay=read_setting("weight_decay", fields.get("weight_decay")),
        decay_biases=None if decay_biases is None else bool(decay_biases),
        schedule=Formula.schedule(_formula("schedule", fields["schedule"])) if "schedule" in fields else None,
    )


def _objective(fields: Mapping[str, Any], inputs: Array, targets: Array, blocks: list[Array]) -> Objective:
    hidden, outputs = tuple(block.shape[1] for block in blocks[:-1]), blocks[-1].shape[1]
    hidden_bias, output_bias = blocks[0].shape[2] > inputs.shape[1], blocks[-1].shape[2] > hidden[-1]
    loss = read_loss(_formula("loss", fields.get("loss", "squared")))
    if loss == CROSS_ENTROPY and targets.shape[1] == 1 and np.isin(targets, np.arange(outputs)).all():
        targets = np.eye(outputs)[targets[:, 0].astype(int)]
    if targets.shape[1] != outputs:
        raise InputError(
            f"Each sample has {targets.shape[1]} targets, and the network has {outputs} outputs. "
            "Give one target for each output."
        )
    given = fields.get("penalty", 0.0)
    number = not isinstance(given, Formula) and np.asarray(given).dtype.kind in "fi"
    penalty, shape = read_penalty(read_setting("penalty", given) if number else _formula("penalty", given))
    g, f = (Formula.activation(_formula(name, fields.get(name, "identity"))) for name in "gf")
    inputs = with_ones(inputs) if hidden_bias else inputs
    objective = Objective(inputs, targets, g, f, hidden, hidden_bias, output_bias, penalty, True, loss, shape)
    check_targets(objective)
    return objective


def _batching(fields: Mapping[str, Any], objective: Objective, steps: int) -> Batching:
    method, samples = read_method(_text("method", fields.get("method", "shuffled"))), objective.samples
    size = read_setting("batch_size", fields.get("batch_size", 1), zero=False) or 1.0
    size = min(whole("batch_size", int(size) if size.is_integer() else size, 1, 2**53), samples)
    batching = Batching.named("batch" if 1 < size == samples and method != "random" else method, size=size)
    if batching.size in (1, None):
        return batching
    cycles = -(-steps // batching.steps(samples))
    if "orders" not in fields and batching.order == Order.FIXED:
        return replace(batching, given=batching.orders(samples, 0, cycles))
    orders = numbers("orders", fields.get("orders", []))[0]
    if orders.size != cycles * samples:
        raise InputError(
            f"With mini-batches, orders must list all {samples:,} samples for each of the {cycles:,} cycles, "
            "in the order of their use."
        )
    return replace(batching, given=_samples(orders, orders.size, samples).reshape(cycles, samples))


def _layers(fields: Mapping[str, Any], inputs: Array) -> tuple[list[Array], float]:
    """Each layer's block at every step, from W1, b1, W2, …; and the machine epsilon of their type."""
    arrays = {name: numbers(name, fields[name]) for name in _LAYERS if name in fields}
    count, blocks, width = max(int(name[1:]) for name in arrays), [], inputs.shape[1]
    if "u" in fields or "V" in fields or any(f"W{number}" not in arrays for number in range(1, count + 1)):
        raise InputError(f"Give the weights as W1 to W{count}, with none left out, or else as u and V.")
    if len({f"b{number}" in arrays for number in range(1, count)}) > 1:
        raise InputError("Some hidden layers have biases and some do not. Give them for all, or for none.")
    for number in range(1, count + 1):
        W, b = arrays[f"W{number}"][0], arrays.get(f"b{number}", (None,))[0]
        shaped = W.ndim == 3 and W.size and W.shape[2] == width and len(W) == len(arrays["W1"][0])
        if not shaped or (b is not None and b.shape != W.shape[:2]):
            raise InputError(
                f"W{number} has the shape {W.shape}. With n units it should be (steps + 1, n, {width}), "
                f"and b{number} (steps + 1, n)."
            )
        blocks.append(W if b is None else np.concatenate([W, b[..., None]], axis=2))
        width = W.shape[1]
    return blocks, max(eps for _, eps in arrays.values())


def read_data(inputs: Any, targets: Any) -> tuple[Array, Array]:
    """The inputs and the targets as new float64 arrays, each with a row for every sample."""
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


def _u_and_V(fields: Mapping[str, Any], inputs: Array, targets: Array) -> tuple[list[Array], float]:
    (u, u_eps), (V, V_eps) = numbers("u", fields["u"]), numbers("V", fields["V"])
    if targets.shape[1] != 1:
        raise InputError(
            f"Each sample has {targets.shape[1]} targets. u gives one output; for more, give W1, W2, …."
        )
    width = inputs.shape[1]
    shaped = (u.ndim, V.ndim) == (2, 3) and len(u) == len(V) and V.size
    if not (shaped and u.shape[1] - V.shape[1] in (0, 1) and V.shape[2] - width in (0, 1)):
        raise InputError(
            f"u has the shape {u.shape} and V {V.shape}. With n hidden units they should be "
            f"(steps + 1, n) and (steps + 1, n, {width}), each with one more column if its layer has biases."
        )
    return [V, u[:, None]], max(u_eps, V_eps)


def _rates(given: Any, steps: int, cycle: int) -> Array:
    rates, cycles = numbers("rates", given)[0].astype(np.float64).ravel(), -(-steps // cycle)
    if len(rates) not in (1, cycles, steps) or not np.isfinite(rates).all():
        raise InputError(
            f"rates has {len(rates):,} entries. Give finite numbers: one, "
            f"one for each of the {cycles:,} cycles, "
            f"or one for each of the {steps:,} steps. "
            "The first row of the weights is the start, and does not count as a step."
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
