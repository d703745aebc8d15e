"""The fields of a stored JSON object, each checked as it is read."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from backproof.impl.batching import METHODS
from backproof.readers.arguments import real
from backproof.theory.errors import InputError, suggestion
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula
from backproof.theory.objective import Objective


@contextmanager
def reading(source: object, kind: str) -> Iterator[None]:
    """Turn a missing or malformed field, met inside the block, into an `InputError` that names the source."""
    remedy = "Use the file as backproof wrote it."
    try:
        yield
    except KeyError as error:
        raise InputError(f"{source} is not a {kind}: it lacks {error}. {remedy}") from error
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{source} is not a valid {kind}: {str(error).rstrip('.')}. {remedy}") from error


def typed(data: Mapping[str, Any], name: str, kind: type) -> Any:
    if not isinstance(data[name], kind):
        raise TypeError(f"{name} should be {'text' if kind is str else 'true or false'}")
    return data[name]


def array(data: Mapping[str, Any], name: str, *shape: int, finite: bool = True) -> Array:
    """The field as an array of this shape, in which −1 stands for any length."""
    due = " × ".join(str(length) if length > 0 else "any" for length in shape)
    try:
        values = np.array(data[name], dtype=float)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} is not an array of {due} numbers") from error
    fits = values.ndim == len(shape) and all(
        n in (-1, got) for n, got in zip(shape, values.shape, strict=True)
    )
    if not (values.size and fits):
        raise ValueError(f"{name} has shape {values.shape}, and should have {due}")
    if finite and not np.isfinite(values).all():
        raise ValueError(f"{name} holds something that is not a finite number")
    return values


def stored_objective(data: Mapping[str, Any], hidden: tuple[int, ...], *, outputs: bool = False) -> Objective:
    """The stored objective. With `outputs` its targets are a matrix, and otherwise a vector."""
    inputs = array(data, "inputs", -1, -1)
    targets = array(data, "targets", len(inputs), *[-1] * outputs).reshape(len(inputs), -1)
    g, f = (Formula.activation(typed(data, name, str)) for name in "gf")
    flags = {name: typed(data, name, bool) for name in ("hidden_bias", "output_bias", "penalize_biases")}
    return Objective(inputs, targets, g, f, hidden, penalty=real("penalty", data["penalty"], 0, 1e6), **flags)


def read_method(name: object) -> str:
    """One of `METHODS`, which also go by the 2011 paper's names."""
    word = str(name).strip().lower()
    word = {"ogm-f": "fixed", "ogm-ss": "shuffled", "ogm-cs": "random"}.get(word, word)
    if word not in METHODS:
        raise InputError(f"There is no method {str(name)[:60]!r}. {suggestion(word[:60], METHODS)}")
    return word
