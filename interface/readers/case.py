"""A case (one whole training run) as JSON. Every number is stored, so no generator is needed to read it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from backproof.impl.batching import Batching, Order
from backproof.impl.case import Case
from backproof.impl.files import PathLike, check_folder, plain, write_atomically
from backproof.impl.protection import protect, unprotect
from backproof.impl.trajectory import Trajectory
from backproof.readers.arguments import real, whole
from backproof.readers.fields import array, read_method, reading, stored_objective, typed
from backproof.readers.files import check_format
from backproof.readers.objective import check_targets, read_hidden, read_loss, read_momentum
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula
from backproof.theory.objective import MAX_WEIGHTS, Objective, flattened

# Format 1 holds the papers' network, with its weights as u and V. Format 2 holds any network, layer by layer.
FORMAT = 2
FAILURES = "backproof-failures"


class StoredCase(NamedTuple):
    """A case, and the steps that a trainer took on it, if they were recorded.

    `trainer`, `lemmas` and `rule` are only names, for messages. Reading a case never imports code.
    """

    case: Case
    trainer: str | None = None
    trajectory: Trajectory | None = None
    lemmas: Sequence[str] = ()
    rule: str | None = None


def save_failure(folder: PathLike, name: str, stored: StoredCase) -> Path:
    """Write a failing case into the folder, and return its path.

    This may replace a file that the job has read. That is safe: `name` holds a digest of the case, so a file
    of the same name holds the same case.
    """
    check_folder(folder)
    Path(folder).mkdir(parents=True, exist_ok=True)
    unprotect(path := Path(folder) / name)
    write_case(path, stored)
    protect(path)
    return path


def write_case(path: PathLike, stored: StoredCase) -> None:
    case, objective, batching = stored.case, stored.case.objective, stored.case.batching
    data: dict[str, Any] = {
        "format": FORMAT if case.layered else 1,
        "kind": "case",
        "g": str(case.g),
        "f": str(case.f),
    }
    data |= {
        "schedule": case.schedule and str(case.schedule),
        "method": batching.method,
        "seed": batching.seed,
    }
    data |= {
        name: getattr(objective, name)
        for name in ("hidden_bias", "output_bias", "penalty", "penalize_biases", "inputs")
    }
    layered = ("loss", "momentum", "nesterov")
    data |= {
        name: getattr(case, name)
        for name in ("targets", "rates", "orders", *(layered if case.layered else "uV"))
    }
    if case.layered:
        data |= {"penalty_shape": str(objective.penalty_shape), "batch_size": batching.size}
        data |= {"hidden": objective.hidden, "layers": objective.blocks(case.start)}
    data |= {"trainer": stored.trainer, "recording": None}
    data |= {"lemmas": list(stored.lemmas), "rule": stored.rule} if stored.lemmas else {}
    if steps := stored.trajectory:
        data["recording"] = {
            "paths": steps.weights[1:].reshape(case.cycles, case.steps, -1),
            "eps": steps.eps,
        }
    write_atomically(path, json.dumps(plain(data), allow_nan=False) + "\n")


def parse_case(path: PathLike, data: Mapping[str, Any]) -> StoredCase:
    check_format(path, data.get("format"), FORMAT)
    with reading(path, "case"):
        case, trajectory = _case(data), None
        if (recorded := data["recording"]) is not None:
            paths = array(recorded, "paths", case.cycles, case.steps, case.objective.size, finite=False)
            eps = real("eps", recorded["eps"], 2.0**-52, 2.0**-7)
            trajectory = Trajectory(
                np.vstack([case.start, *paths]), case.rates.repeat(case.steps), eps, case.inertia
            )
        trainer, rule = (
            None if data.get(key) is None else typed(data, key, str) for key in ("trainer", "rule")
        )
        if not (isinstance(lemmas := data.get("lemmas", []), list) and all(type(n) is str for n in lemmas)):
            raise ValueError("lemmas should be a list of names")
        return StoredCase(case, trainer, trajectory, lemmas, rule)


def _case(data: Mapping[str, Any]) -> Case:
    layered, rates = data["format"] > 1, array(data, "rates", -1)
    objective, start = _layered_network(data) if layered else _papers_network(data)
    samples, method = objective.samples, read_method(typed(data, "method", str))
    size = whole("batch_size", data["batch_size"], 1, samples) if layered and method != "batch" else 1
    batching = Batching.named(method, whole("seed", data["seed"], 0, 2**63 - 1), size)
    orders = array(data, "orders", len(rates), samples)
    if not np.isin(orders, np.arange(samples)).all():
        raise ValueError(f"orders must hold whole numbers from 0 to {samples - 1}")
    if batching.order != Order.RANDOM and (np.sort(orders) != np.arange(samples)).any():
        raise ValueError(f"each row of orders must be a permutation, as the method is {method}")
    schedule = None if data["schedule"] is None else Formula.schedule(typed(data, "schedule", str))
    if schedule and not np.allclose(schedule(np.arange(len(rates))), rates, rtol=1e-9, atol=0):
        raise ValueError("the rates are not those of the schedule; set the schedule to null to use them")
    inertia = read_momentum(data["momentum"], typed(data, "nesterov", bool)) if layered else (0.0, False)
    batching = replace(batching, given=orders.astype(np.int64))
    return Case(objective, start, len(rates), schedule, batching, rates, *inertia, layered=layered)


def _papers_network(data: Mapping[str, Any]) -> tuple[Objective, Array]:
    objective = stored_objective(data, (len(array(data, "V", -1, -1)),))
    V, u = _shapes(objective)
    return objective, flattened([array(data, "V", *V), array(data, "u", u[1])[None]])


def _layered_network(data: Mapping[str, Any]) -> tuple[Objective, Array]:
    objective = stored_objective(data, read_hidden(data["hidden"]), outputs=True)
    shape = Formula.activation(typed(data, "penalty_shape", str))
    objective = replace(objective, loss=read_loss(typed(data, "loss", str)), penalty_shape=shape)
    check_targets(objective)
    layers = zip(data["layers"], _shapes(objective), strict=True)
    return objective, flattened([array({"a layer": layer}, "a layer", *due) for layer, due in layers])


def _shapes(objective: Objective) -> list[tuple[int, ...]]:
    size = whole("The number of weights", objective.size, 1, MAX_WEIGHTS)
    return [block.shape for block in objective.blocks(np.empty(size))]
