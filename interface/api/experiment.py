"""From a user's data and settings to a case, with a sentence for each choice that is made on the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from backproof.impl.adaptive import with_adaptive_rates
from backproof.impl.case import Case
from backproof.impl.defaults import (
    default_cycles,
    random_start,
    scaled_targets,
    stable_schedule,
    standardised,
)
from backproof.impl.files import PathLike
from backproof.impl.methods import Method
from backproof.impl.network import MAX_WEIGHTS, Problem, with_ones
from backproof.readers.arguments import real, whole
from backproof.readers.table import TrainingSet, read_table
from backproof.theory.errors import InputError, suggestion
from backproof.theory.formulas.formula import Formula

MAX_HIDDEN, MAX_UNIT_VALUES, MAX_CYCLES = 4096, 20_000_000, 1_000_000_000
_METHOD_NAMES = {"ogm-f": "fixed", "ogm-ss": "shuffled", "ogm-cs": "random"}


@dataclass(frozen=True)
class Settings:
    """Those of `backproof.verify`, with their defaults."""

    data: PathLike | None = None
    target: str | None = None
    drop: Sequence[str] = ()
    decimal: str | None = None
    hidden: int = 8
    g: str | Formula = "tanh"
    f: str | Formula = "identity"
    schedule: str | float | Formula | None = None
    params: Mapping[str, str | float] = field(default_factory=dict)
    adaptive: float | None = None
    method: str = "shuffled"
    cycles: int | None = None
    seed: int = 0
    penalty: float = 0.0
    bias: bool = True
    scale: bool = True
    digits: int = 50
    rerun: int | str | None = None
    certify: bool = False
    certify_seconds: float = 60.0
    save_trace: PathLike | None = None


def training_set(inputs: Any, targets: Any, settings: Settings) -> TrainingSet:
    if settings.data is None:
        return _from_arrays(inputs, targets)
    if inputs is not None or targets is not None:
        raise InputError("Both arrays and a data file are given. Give one or the other.")
    if settings.target is None:
        raise InputError("The data file needs a target. Name its column with --target COLUMN.")
    if settings.decimal not in (None, ".", ","):
        raise InputError(f"decimal is {settings.decimal!r}. Give '.' or ','.")
    drop = [settings.drop] if isinstance(settings.drop, str) else settings.drop
    return read_table(settings.data, settings.target, drop, settings.decimal)


def formulas(settings: Settings) -> tuple[Formula, Formula, Formula | None]:
    """g, f, and the schedule if one is given."""
    g, f = (Formula.activation(source, settings.params) for source in (settings.g, settings.f))
    schedule = None if settings.schedule is None else Formula.schedule(settings.schedule, settings.params)
    used = g.parameters | f.parameters | (schedule.parameters if schedule else set())
    if unused := [name for name in settings.params if name.lower() not in used]:
        raise InputError(f"No formula has the parameter {unused[0]!r}. Use it in one, or leave it out.")
    return g, f, schedule


def build_case(data: TrainingSet, settings: Settings) -> tuple[Case, list[str]]:
    g, f, schedule = formulas(settings)
    hidden, seed = whole("hidden", settings.hidden, 1, MAX_HIDDEN), whole("seed", settings.seed, 0, 2**63 - 1)
    method, penalty = _method(settings.method), real("penalty", settings.penalty, 0, 1e6)
    cycles = None if settings.cycles is None else whole("cycles", settings.cycles, 1, MAX_CYCLES)
    _check_size(len(data.inputs), data.inputs.shape[1], hidden)
    inputs, targets, choices = _scaled(data, f) if settings.scale else (data.inputs, data.targets, [])
    bias = bool(settings.bias)
    problem = Problem(with_ones(inputs) if bias else inputs, targets, g, f, hidden, bias, bias, penalty)
    start = random_start(problem, seed)
    defaults = Settings()
    named = {
        "hidden": f"{hidden} hidden units",
        "g": f"g = {g}",
        "f": f"f = {f}",
        "bias": "biases in both layers",
    }
    named |= {"method": "a new order in each cycle (OGM-SS)", "seed": f"seed {seed}"}
    if left := [text for name, text in named.items() if getattr(settings, name) == getattr(defaults, name)]:
        choices.append(f"By default: {', '.join(left)}.")
    choices.append("The starting weights are normal, with standard deviation ½ ÷ √(inputs of the unit).")
    if schedule is None:
        schedule = stable_schedule(problem, start, method, seed)
        choices.append(f"The schedule is {schedule}, scaled to the curvature of E so that the run is stable.")
    if cycles is None:
        cycles = default_cycles(problem)
        choices.append(f"The run has {cycles:,} cycles.")
    case = Case(problem, start, cycles, schedule, method, seed)
    if settings.adaptive is not None:
        case = _adapted(case, real("adaptive", settings.adaptive, 1e-9, 1 - 1e-9))
        choices.append("The adaptive rule takes its first rate from the schedule, and no other.")
    return case, data.notes + choices


def _adapted(case: Case, amount: float) -> Case:
    whole("cycles, with an adaptive rate,", case.cycles, 1, 1_000_000)
    return with_adaptive_rates(case, amount)


def _from_arrays(inputs: Any, targets: Any) -> TrainingSet:
    if inputs is None or targets is None:
        raise InputError(
            "There are no data. Give --data FILE and --target COLUMN, an experiment file, or two arrays."
        )
    try:
        X, y = (
            np.asarray(inputs).astype(float, casting="same_kind" if np.iscomplexobj(inputs) else "unsafe"),
            np.asarray(targets),
        )
        values, notes = np.unique(y).tolist() if y.dtype.kind in "OU" else [], []
        if len(values) == 2 and isinstance(values[0], str):
            y, notes = (
                y == values[1],
                [f"The target's values {values[0]!r} and {values[1]!r} become 0 and 1."],
            )
        y = y.astype(float, casting="same_kind" if np.iscomplexobj(y) else "unsafe")
    except (TypeError, ValueError) as error:
        raise InputError(f"The inputs and targets must be arrays of real numbers: {error}.") from error
    X, y = X[:, None] if X.ndim == 1 else X, y[:, 0] if y.shape[1:] == (1,) else y
    if X.ndim != 2 or y.shape != X.shape[:1] or not X.size:
        raise InputError(
            f"The inputs have shape {X.shape} and the targets {y.shape}. Give (J, p) and (J,), with J, p ≥ 1."
        )
    for name, array in (("inputs", X), ("targets", y)):
        if not np.isfinite(array).all():
            place = ", ".join(map(str, np.argwhere(~np.isfinite(array))[0]))
            raise InputError(f"{name}[{place}] is not a finite number. Fill it in, or remove the row.")
    return TrainingSet(X, y, [f"inputs[:, {i}]" for i in range(X.shape[1])], notes)


def _method(name: str) -> Method:
    word = str(name).strip().lower()
    try:
        return Method(_METHOD_NAMES.get(word, word))
    except ValueError:
        raise InputError(f"There is no method {name!r}. {suggestion(word, map(str, Method))}") from None


def _check_size(samples: int, inputs: int, hidden: int) -> None:
    if hidden * (inputs + 2) > MAX_WEIGHTS:
        raise InputError(
            f"The network has more than the limit of {MAX_WEIGHTS:,} weights. Use fewer units or inputs."
        )
    if samples * hidden > MAX_UNIT_VALUES:
        raise InputError(
            f"Samples × hidden units is past the limit of {MAX_UNIT_VALUES:,}. Use fewer of either."
        )


def _scaled(data: TrainingSet, f: Formula) -> tuple[Any, Any, list[str]]:
    varies = data.inputs.max(axis=0) > data.inputs.min(axis=0)
    if not varies.any() or data.targets.max() == data.targets.min():
        which = "The target is" if varies.any() else "Every input is"
        raise InputError(f"{which} constant, and cannot be scaled. Use data that vary, or --no-scale.")
    choices = [
        f"The column {name!r} is constant, and is left out."
        for name, ok in zip(data.names, varies, strict=True)
        if not ok
    ]
    targets, how = scaled_targets(data.targets, f)
    return (
        standardised(np.ascontiguousarray(data.inputs[:, varies])),
        targets,
        [*choices, "Inputs are standardised.", how],
    )
