"""The fields of a stored JSON object, each checked as it is read."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from backproof.impl.network import Problem
from backproof.readers.arguments import real
from backproof.theory.errors import InputError
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula


@contextmanager
def reading(source: object, kind: str) -> Iterator[None]:
    """Turns what the functions below raise into bad input."""
    remedy = "Use the file as backproof wrote it."
    try:
        yield
    except KeyError as error:
        raise InputError(f"{source} is no {kind}: it lacks {error}. {remedy}") from error
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{source} is not a valid {kind}: {str(error).rstrip('.')}. {remedy}") from error


def typed(data: Mapping[str, Any], name: str, kind: type) -> Any:
    if not isinstance(data[name], kind):
        raise TypeError(f"{name} should be {'text' if kind is str else 'true or false'}")
    return data[name]


def array(data: Mapping[str, Any], name: str, *shape: int, finite: bool = True) -> Array:
    """A length of −1 in `shape` is free."""
    due = " × ".join(str(length) if length > 0 else "any" for length in shape)
    try:
        values = np.array(data[name], dtype=float)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} is not an array of {due} numbers") from error
    fits = values.ndim == len(shape) and all(
        n in (-1, got) for n, got in zip(shape, values.shape, strict=True)
    )
    if not (values.size and fits):
        raise ValueError(f"{name} has shape {values.shape}, where {due} is due")
    if finite and not np.isfinite(values).all():
        raise ValueError(f"{name} holds something that is not a finite number")
    return values


def stored_problem(data: Mapping[str, Any], hidden: int) -> Problem:
    inputs = array(data, "inputs", -1, -1)
    g, f = (Formula.activation(typed(data, name, str)) for name in "gf")
    flags = {name: typed(data, name, bool) for name in ("hidden_bias", "output_bias", "penalize_biases")}
    penalty = real("penalty", data["penalty"], 0, 1e6)
    return Problem(inputs, array(data, "targets", len(inputs)), g, f, hidden, penalty=penalty, **flags)
