"""A case as a JSON file: all of its numbers, so that it does not depend on how it was generated."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from backproof.checks.campaign.examine import Recording
from backproof.impl.case import Case
from backproof.impl.files import PathLike, plain, write_atomically
from backproof.impl.methods import Method
from backproof.impl.network import MAX_WEIGHTS, join
from backproof.impl.trainers import updates_per_cycle
from backproof.readers.arguments import real, whole
from backproof.readers.fields import array, reading, stored_problem, typed
from backproof.readers.files import check_format
from backproof.theory.formulas.formula import Formula

FORMAT = 1


class StoredCase(NamedTuple):
    """`trainer` only names the trainer that failed. It is never imported: a case is data."""

    case: Case
    trainer: str | None = None
    recording: Recording | None = None


def write_case(path: PathLike, stored: StoredCase) -> None:
    case, problem = stored.case, stored.case.problem
    data: dict[str, Any] = {"format": FORMAT, "kind": "case", "g": str(case.g), "f": str(case.f)}
    data |= {"schedule": case.schedule and str(case.schedule), "method": case.method, "seed": case.seed}
    data |= {
        name: getattr(problem, name) for name in ("hidden_bias", "output_bias", "penalty", "penalize_biases")
    }
    data |= {name: getattr(case, name) for name in ("inputs", "targets", "u", "V", "rates", "orders")}
    data |= {"trainer": stored.trainer, "recording": stored.recording and stored.recording._asdict()}
    write_atomically(path, json.dumps(plain(data), allow_nan=False) + "\n")


def parse_case(path: PathLike, data: Mapping[str, Any]) -> StoredCase:
    check_format(path, data.get("format"), FORMAT)
    with reading(path, "case"):
        return _parse(data)


def _parse(data: Mapping[str, Any]) -> StoredCase:
    problem, rates = stored_problem(data, len(array(data, "V", -1, -1))), array(data, "rates", -1)
    whole("The number of weights", problem.size, 1, MAX_WEIGHTS)
    samples, method = problem.samples, Method(typed(data, "method", str))
    u, V = array(data, "u", problem.hidden + problem.output_bias), array(data, "V", -1, problem.width)
    orders = array(data, "orders", len(rates), samples)
    if not np.isin(orders, np.arange(samples)).all():
        raise ValueError(f"orders must hold whole numbers from 0 to {samples - 1}")
    if method != Method.RANDOM and (np.sort(orders) != np.arange(samples)).any():
        raise ValueError(f"each row of orders must be a permutation, as the method is {method}")
    schedule = None if data["schedule"] is None else Formula.schedule(typed(data, "schedule", str))
    if schedule and not np.allclose(schedule(np.arange(len(rates))), rates, rtol=1e-9, atol=0):
        raise ValueError("the rates are not those of the schedule; set the schedule to null to use them")
    seed = whole("seed", data["seed"], 0, 2**63 - 1)
    case = Case(problem, join(u, V), len(rates), schedule, method, seed, rates, orders.astype(np.int64))
    recording = None
    if (recorded := data["recording"]) is not None:
        paths = array(recorded, "paths", case.cycles, updates_per_cycle(case), problem.size, finite=False)
        recording = Recording(paths, real("eps", recorded["eps"], 2.0**-52, 2.0**-7))
    return StoredCase(case, None if data["trainer"] is None else typed(data, "trainer", str), recording)
