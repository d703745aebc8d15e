"""A case as a JSON file: all of its numbers, so that it does not depend on how it was generated."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from backproof.checks.campaign.examine import Recording
from backproof.impl.case import Case
from backproof.impl.files import PathLike, plain, write_atomically
from backproof.impl.methods import Method
from backproof.impl.network import Problem, join
from backproof.impl.trainers import updates_per_cycle
from backproof.readers.arguments import real, whole
from backproof.readers.files import check_format
from backproof.theory.errors import InputError
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula

FORMAT = 1
MAX_WEIGHTS = 250_000


class StoredCase(NamedTuple):
    """`trainer` only names the trainer that failed. It is never imported: a case is data."""

    case: Case
    trainer: str | None = None
    recording: Recording | None = None


def write_case(path: PathLike, stored: StoredCase) -> None:
    case, problem = stored.case, stored.case.problem
    data = {"format": FORMAT, "kind": "case", "g": str(case.g), "f": str(case.f)}
    data |= {"schedule": case.schedule and str(case.schedule), "method": case.method, "seed": case.seed}
    data |= {
        name: getattr(problem, name) for name in ("hidden_bias", "output_bias", "penalty", "penalize_biases")
    }
    data |= {name: getattr(case, name) for name in ("inputs", "targets", "u", "V", "rates", "orders")}
    data |= {"trainer": stored.trainer, "recording": stored.recording and stored.recording._asdict()}
    write_atomically(path, json.dumps(plain(data), allow_nan=False) + "\n")


def parse_case(path: PathLike, data: Mapping[str, Any]) -> StoredCase:
    check_format(path, data.get("format"), FORMAT)
    try:
        return _parse(data)
    except KeyError as error:
        raise InputError(
            f"{path} is no case: it lacks {error}. Use a file that `backproof test` wrote."
        ) from error
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path} is not a valid case: {str(error).rstrip('.')}. Use the file as it was written."
        ) from error


def _parse(data: Mapping[str, Any]) -> StoredCase:
    inputs, rates = _array(data, "inputs", -1, -1), _array(data, "rates", -1)
    samples, width = inputs.shape
    V, orders = _array(data, "V", -1, width), _array(data, "orders", len(rates), samples)
    whole("The number of weights", V.size, 1, MAX_WEIGHTS)
    hidden_bias, output_bias, penalize_biases = (
        _typed(data, name, bool) for name in ("hidden_bias", "output_bias", "penalize_biases")
    )
    g, f = (Formula.activation(_typed(data, name, str)) for name in "gf")
    penalty, method = real("penalty", data["penalty"], 0, 1e6), Method(_typed(data, "method", str))
    problem = Problem(
        inputs,
        _array(data, "targets", samples),
        g,
        f,
        len(V),
        hidden_bias,
        output_bias,
        penalty,
        penalize_biases,
    )
    if not np.isin(orders, np.arange(samples)).all():
        raise ValueError(f"orders must hold whole numbers from 0 to {samples - 1}")
    if method != Method.RANDOM and (np.sort(orders) != np.arange(samples)).any():
        raise ValueError(f"each row of orders must be a permutation, as the method is {method}")
    schedule = None if data["schedule"] is None else Formula.schedule(_typed(data, "schedule", str))
    if schedule and not np.allclose(schedule(np.arange(len(rates))), rates, rtol=1e-9, atol=0):
        raise ValueError("the rates are not those of the schedule; set the schedule to null to use them")
    start, seed = join(_array(data, "u", len(V) + output_bias), V), whole("seed", data["seed"], 0, 2**63 - 1)
    case = Case(problem, start, len(rates), schedule, method, seed, rates, orders.astype(np.int64))
    recording = None
    if (recorded := data["recording"]) is not None:
        paths = _array(recorded, "paths", case.cycles, updates_per_cycle(case), problem.size, finite=False)
        recording = Recording(paths, real("eps", recorded["eps"], 2.0**-52, 2.0**-7))
    return StoredCase(case, None if data["trainer"] is None else _typed(data, "trainer", str), recording)


def _typed(data: Mapping[str, Any], name: str, kind: type) -> Any:
    if not isinstance(data[name], kind):
        raise TypeError(f"{name} should be {'text' if kind is str else 'true or false'}")
    return data[name]


def _array(data: Mapping[str, Any], name: str, *shape: int, finite: bool = True) -> Array:
    """A length of −1 in `shape` is free."""
    array = np.array(data[name], dtype=float)
    if (
        not array.size
        or array.ndim != len(shape)
        or any(due not in (-1, found) for due, found in zip(shape, array.shape, strict=True))
    ):
        raise ValueError(
            f"{name} has shape {array.shape}, where {' × '.join(str(n) if n > 0 else 'any' for n in shape)} is due"
        )
    if finite and not np.isfinite(array).all():
        raise ValueError(f"{name} holds something that is not a finite number")
    return array
