"""From a user's data and settings to a case, with a sentence for each choice that is made on the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from backproof.checks.run.compiling import compile_loop
from backproof.impl.adaptive import with_adaptive_rates
from backproof.impl.batching import Batching
from backproof.impl.case import Case
from backproof.impl.defaults import (
    default_cycles,
    random_start,
    scaled_targets,
    stable_schedule,
    standardised,
)
from backproof.impl.files import PathLike
from backproof.impl.rules import Rule, sgd
from backproof.readers.arguments import real, whole
from backproof.readers.fields import read_method
from backproof.readers.objective import check_targets, read_hidden, read_loss, read_momentum, read_penalty
from backproof.readers.parameters import check_used, read_activation
from backproof.readers.training_set import TrainingSet, from_arrays, from_table
from backproof.theory.errors import InputError
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula
from backproof.theory.objective import CROSS_ENTROPY, MAX_WEIGHTS, SQUARED, Loss, Objective, with_ones

MAX_UNIT_VALUES, MAX_CYCLES = 20_000_000, 1_000_000_000


@dataclass(frozen=True)
class Settings:
    """Those of `backproof.verify`, with their defaults."""

    data: PathLike | None = None
    target: str | Sequence[str] | None = None
    drop: Sequence[str] = ()
    decimal: str | None = None
    encoding: str | None = None
    header: bool = True
    sheet: str | None = None
    hidden: int | Sequence[int] | str = 8
    g: str | Formula = "tanh"
    f: str | Formula = "identity"
    loss: str | Formula | None = None
    schedule: str | float | Formula | None = None
    params: Mapping[str, str | float] = field(default_factory=dict)
    adaptive: float | None = None
    method: str = "shuffled"
    batch_size: int = 1
    momentum: float = 0.0
    nesterov: bool = False
    cycles: int | None = None
    seed: int = 0
    seeds: int = 1
    penalty: float | str | Formula = 0.0
    bias: bool = True
    scale: bool = True
    digits: int = 50
    rerun: int | str | None = None
    certify: bool = False
    certify_seconds: float = 60.0
    save_trace: PathLike | None = None
    lemmas: Any = None
    rule: Any = None
    failures: PathLike | None = None


class Formulas(NamedTuple):
    """The loss and the schedule are None unless they are given."""

    g: Formula
    f: Formula
    loss: Loss | None
    penalty: float
    penalty_shape: Formula
    schedule: Formula | None


def read_formulas(settings: Settings) -> Formulas:
    params = settings.params
    g, f = (read_activation(source, params) for source in (settings.g, settings.f))
    loss = None if settings.loss is None else read_loss(settings.loss, params)
    schedule = None if settings.schedule is None else Formula.schedule(settings.schedule, params)
    penalty, shape = read_penalty(settings.penalty, params)
    given = Formula.activation(settings.penalty, params) if isinstance(settings.penalty, str) else shape
    check_used(params, filter(None, (g, f, loss and loss.formula, given, schedule)))
    return Formulas(g, f, loss, penalty, shape, schedule)


def training_set(inputs: Any, targets: Any, settings: Settings) -> TrainingSet:
    as_classes = read_formulas(settings).loss == CROSS_ENTROPY
    if settings.data is None:
        return from_arrays(inputs, targets, as_classes=as_classes)
    if inputs is not None or targets is not None:
        raise InputError("Both arrays and a data file are given. Give one or the other.")
    options = {name: getattr(settings, name) for name in ("decimal", "encoding", "header", "sheet")}
    return from_table(settings.data, settings.target, settings.drop, as_classes=as_classes, **options)


def build_case(data: TrainingSet, settings: Settings, rule: Rule = sgd) -> tuple[Case, list[str]]:
    g, f, loss, penalty, shape, schedule = read_formulas(settings)
    hidden, bias, choices = read_hidden(settings.hidden), bool(settings.bias), []
    if loss is None and data.classes:
        choices.append("The target is classes, so the loss is cross-entropy.")
    loss = loss or (CROSS_ENTROPY if data.classes else SQUARED)
    inputs, targets = data.inputs, data.targets
    if settings.scale:
        inputs, targets, how = _scaled(data, None if loss == CROSS_ENTROPY else f)
        choices += how
    objective = Objective(
        with_ones(inputs) if bias else inputs, targets, g, f, hidden, bias, bias, penalty, True, loss, shape
    )
    check_targets(objective)
    momentum, nesterov = read_momentum(settings.momentum, settings.nesterov)
    case = Case(
        objective,
        np.empty(0),
        0,
        None,
        _batching(settings, objective.samples),
        None,
        momentum,
        nesterov,
        rule=rule,
    )
    _check_size(case)
    # Another rule is trained on arrays, and no meter follows it.
    if rule is sgd:
        compile_loop(papers=case.is_papers, layered=not case.is_papers)
    cycles = (
        default_cycles(case) if settings.cycles is None else whole("cycles", settings.cycles, 1, MAX_CYCLES)
    )
    start, how_started = random_start(objective, case.batching.seed)
    case = replace(case, start=start, cycles=cycles)
    choices += [*_defaults_taken(settings, case), how_started]
    if schedule is None:
        schedule = stable_schedule(case)
        choices.append(f"The schedule is {schedule}, scaled to the curvature of E so that the run is stable.")
    if settings.cycles is None:
        choices.append(f"The run has {cycles:,} cycles.")
    case = replace(case, schedule=schedule)
    if settings.adaptive is not None:
        whole("cycles, with an adaptive rate,", case.cycles, 1, 1_000_000)
        case = with_adaptive_rates(case, real("adaptive", settings.adaptive, 1e-9, 1 - 1e-9))
        choices.append("The adaptive rule takes its first rate from the schedule, and no other.")
    return case, data.notes + choices


def _batching(settings: Settings, samples: int) -> Batching:
    method, seed = read_method(settings.method), whole("seed", settings.seed, 0, 2**63 - 1)
    size = min(whole("batch_size", settings.batch_size, 1, 2**53), samples)
    if method == "batch" and 1 < size < samples:
        raise InputError("The batch method takes all of the samples at once. Leave out it or the batch size.")
    return Batching.named("batch" if 1 < size == samples and method != "random" else method, seed, size)


def _defaults_taken(settings: Settings, case: Case) -> list[str]:
    named = {
        "hidden": f"{case.objective.hidden[0]} hidden units",
        "g": f"g = {case.g}",
        "f": f"f = {case.f}",
        "bias": "biases in every layer",
        "method": "a new order in each cycle (OGM-SS)",
        "seed": f"seed {case.batching.seed}",
    }
    left = [
        text for name, text in named.items() if str(getattr(settings, name)) == str(getattr(Settings, name))
    ]
    return [f"By default: {', '.join(left)}."] if left else []


def _check_size(case: Case) -> None:
    objective, units = case.objective, sum(case.objective.hidden)
    if objective.size > MAX_WEIGHTS:
        raise InputError(
            f"The network has more than the limit of {MAX_WEIGHTS:,} weights. Use fewer units or inputs."
        )
    if objective.samples * units > MAX_UNIT_VALUES:
        raise InputError(
            f"Samples × hidden units is past the limit of {MAX_UNIT_VALUES:,}. Use fewer of either."
        )


def _scaled(data: TrainingSet, f: Formula | None) -> tuple[Array, Array, list[str]]:
    """Without an f to scale them for, the targets stay as they are."""
    varies = data.inputs.max(axis=0) > data.inputs.min(axis=0)
    if not varies.any() or (data.targets.max(axis=0) == data.targets.min(axis=0)).any():
        which = (
            f"{'A' if len(data.target_names) > 1 else 'The'} target is" if varies.any() else "Every input is"
        )
        raise InputError(f"{which} constant, and cannot be scaled. Use data that vary, or --no-scale.")
    constant = [repr(name) for name, ok in zip(data.input_names, varies, strict=True) if not ok]
    choices = [f"The column {name} is constant, and is left out." for name in constant[:10]]
    choices += [f"So are {len(constant) - 10:,} more."] * (len(constant) > 10) + ["Inputs are standardised."]
    inputs = standardised(np.ascontiguousarray(data.inputs[:, varies]))
    if f is None:
        return inputs, data.targets, choices
    # One-hot targets are scaled as one, so that the largest output still names the class.
    columns = [
        scaled_targets(column, f) for column in ([data.targets.ravel()] if data.classes else data.targets.T)
    ]
    targets = np.column_stack([column for column, _ in columns]).reshape(data.targets.shape)
    return inputs, targets, [*choices, columns[0][1]]
