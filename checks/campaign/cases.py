"""Strategies for data, networks and whole cases.

Hypothesis draws the structure, and NumPy fills in the numbers from a drawn seed: drawing each one takes
longer than checking the case, and puts a near-zero weight in most vectors. The numbers are cut from
arrays of the largest size, so a case that shrinks keeps those that it had.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from backproof.checks.campaign.formulas import FAMILIES, PICK_FAMILY, Kind, draw_activation, scaled
from backproof.checks.campaign.variety import read_supports, varied
from backproof.impl.adaptive import with_adaptive_rates
from backproof.impl.backprop import Backprop
from backproof.impl.batching import METHODS, Batching
from backproof.impl.case import Case
from backproof.impl.defaults import curvature_bound
from backproof.theory.errors import InputError, suggestion
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula
from backproof.theory.objective import CROSS_ENTROPY, Objective, with_ones
from backproof.theory.paper_network import join

MAX_INPUTS, MAX_UNITS, MAX_SAMPLES = 8, 8, 16
ONLINE = ("fixed", "shuffled")
ALL_METHODS = (*ONLINE, *ONLINE, *ONLINE, "batch", "random")

_DIGITS = st.integers(0, 99)
_INPUTS, _UNITS, _SAMPLES = (st.integers(1, most) for most in (MAX_INPUTS, MAX_UNITS, MAX_SAMPLES))
_CYCLES = st.sampled_from([1, 3, 20, *[100] * 17])
_FEW_CYCLES = st.sampled_from([1, 2, 4, 4, 6, 6, 8, 12])
_TYPE_LIST: list[tuple[Kind, Kind]] = [("S", "P"), ("S", "S"), ("P", "S"), ("P", "P")]
_TYPE_LIST += [("general", "P"), ("general", "S"), ("general", "general"), ("S", "general")]
_TYPES = st.sampled_from(_TYPE_LIST)
_DATA_QUIRKS = st.sampled_from([*["none"] * 8, "duplicate samples", "zero sample"])
_START_QUIRKS = st.sampled_from([*["none"] * 16, "saturation", "saturation", "stationary start"])
# The first rate, times the curvature of E.
_STEPS = st.sampled_from([0.1, 0.3, 0.03, 1.0, 0.01, 0.6])
_PENALTIES = st.sampled_from([0.0, 0.0, 0.0, 0.0, 0.01, 0.1])
_RARELY = st.sampled_from([*[False] * 39, True])


class Dataset(NamedTuple):
    inputs: Array
    targets: Array


class Network(NamedTuple):
    """With `biases`, u has n + 1 entries and V has p + 1 columns."""

    g: Formula
    f: Formula
    u: Array
    V: Array
    biases: bool


class Labelled(NamedTuple):
    """A case, and what kind it is, for the campaign's counts."""

    case: Case
    labels: dict[str, str]


def _draw_seed(draw: st.DrawFn) -> int:
    return (draw(_DIGITS) * 100 + draw(_DIGITS)) * 100 + draw(_DIGITS)


def _dataset(seed: int, samples: int, inputs: int, quirk: str) -> Dataset:
    numbers = (
        np.random.default_rng([seed, 0]).uniform(-2, 2, (MAX_SAMPLES, MAX_INPUTS + 1)).round(3)[:samples]
    )
    if quirk == "duplicate samples":
        numbers[samples // 2 :] = numbers[0]
    elif quirk == "zero sample":
        numbers[-1] = 0
    return Dataset(numbers[:, 1 : inputs + 1].copy(), numbers[:, 0] / 2)


def _network(seed: int, g: Formula, f: Formula, units: int, inputs: int, biases: bool) -> Network:
    numbers = np.random.default_rng([seed, 1]).normal(size=(MAX_UNITS + 1, MAX_INPUTS + 2))
    u, V = numbers[: units + biases, 0], numbers[:units, 1 : inputs + biases + 1]
    return Network(g, f, (u / len(u) ** 0.5).round(3), (V * 0.7 / V.shape[1] ** 0.5).round(3), biases)


@st.composite
def datasets(draw: st.DrawFn) -> Dataset:
    """Up to 16 samples of up to 8 inputs in [−2, 2], some with duplicate or zero samples."""
    return _dataset(_draw_seed(draw), draw(_SAMPLES), draw(_INPUTS), draw(_DATA_QUIRKS))


@st.composite
def networks(draw: st.DrawFn, *, inputs: int | None = None, biases: bool | None = None) -> Network:
    """Activations and starting weights for up to 8 units and 8 inputs, of all four types and beyond."""
    g, f = (draw_activation(draw, kind) for kind in draw(_TYPES))
    biases = draw(st.booleans()) if biases is None else biases
    return _network(_draw_seed(draw), g, f, draw(_UNITS), inputs or draw(_INPUTS), biases)


@st.composite
def labelled_cases(
    draw: st.DrawFn,
    *,
    g: Formula | None = None,
    f: Formula | None = None,
    biases: bool | None = None,
    methods: Sequence[str] = ONLINE,
    penalties: bool = False,
    supports: frozenset[str] | None = None,
    adaptive: bool = False,
    salt: int = 0,
    brief: bool = False,
) -> Labelled:
    """Whole cases. Another `salt` gives the same networks and schedules, with other data and weights."""
    cycles, samples, units, inputs = (
        draw(_FEW_CYCLES if brief else _CYCLES),
        draw(_SAMPLES),
        draw(_UNITS),
        draw(_INPUTS),
    )
    method, kinds, family = (
        methods[draw(st.integers(0, len(methods) - 1))],
        draw(_TYPES),
        draw(PICK_FAMILY),
    )
    biases = draw(st.booleans()) if biases is None else biases
    penalty, step = draw(_PENALTIES) if penalties else 0.0, draw(_STEPS)
    data_quirk, start_quirk, seed = draw(_DATA_QUIRKS), draw(_START_QUIRKS), _draw_seed(draw) + 10**6 * salt
    adapts, shape = adaptive and draw(_RARELY), FAMILIES[family](draw)
    kind = "given" if g or f else "general" if "general" in kinds else "–".join(kinds)
    g, f = g or draw_activation(draw, kinds[0]), f or draw_activation(draw, kinds[1], 1)

    data = _dataset(seed, samples, inputs, data_quirk)
    biases = biases or supports is not None
    objective = _objective(data, g, f, units, biases, penalty)
    network = _network(seed, g, f, units, inputs, biases)
    case = Case(objective, join(network.u, network.V), cycles, batching=Batching.named(method, seed))
    labels = {"type": kind, "order": method, "schedule": "adaptive" if adapts else family}
    if supports is not None:
        case, more = varied(draw, case, supports, formulas=penalties)
        labels |= more
    with np.errstate(all="ignore"):
        case = _tamed(case, start_quirk)
        curvature = np.clip(np.nan_to_num(curvature_bound(case.objective, case.start)), 0.1, 1e100)
    case = replace(case, schedule=scaled(shape, float(step * (1 - case.momentum) / curvature)))
    quirks = [quirk for quirk in (start_quirk, data_quirk) if quirk != "none"]
    quirks += ["one sample"] * (samples == 1) + ["one unit"] * (1 in case.objective.hidden)
    labels |= {
        "biases": "yes" if biases else "no",
        "penalty": "yes" if penalty else "no",
        "degenerate": [*quirks, "no"][0],
    }
    return Labelled(with_adaptive_rates(case, 0.03) if adapts else case, labels)


def cases(
    *,
    g: str | Formula | None = None,
    f: str | Formula | None = None,
    biases: bool | None = False,
    methods: Sequence[str] = ONLINE,
    penalties: bool = False,
    supports: Iterable[str] | None = None,
) -> st.SearchStrategy[Case]:
    """Runs that meet (A1) and (A2), with the rate and the start scaled so that nearly all meet (A3).

    Most have 100 cycles. Among them are the degenerate ones: one sample, one unit, duplicate and zero
    samples, saturation and a stationary start. `biases=None` draws cases with and without.

    With `supports`, they are the layered cases that a trainer with that `supports` gets.
    """
    g, f = (None if source is None else Formula.activation(source) for source in (g, f))
    if unknown := [method for method in methods if method not in METHODS]:
        raise InputError(f"There is no method {unknown[0]!r}. {suggestion(str(unknown[0]), METHODS)}")
    drawn = labelled_cases(
        g=g, f=f, biases=biases, methods=methods, penalties=penalties, supports=read_supports(supports)
    )
    return drawn.map(lambda labelled: labelled.case)


@st.composite
def diverging_cases(draw: st.DrawFn) -> Case:
    """Runs that meet (A1) and (A2) and blow up: polynomial networks at a rate that is far too large."""
    data = _dataset(seed := _draw_seed(draw), draw(_SAMPLES), draw(_INPUTS), "none")
    g, f = Formula.activation(draw(st.sampled_from(["t", "t + t**3"]))), Formula.activation("t")
    network = _network(seed, g, f, draw(_UNITS), data.inputs.shape[1], True)
    objective = _objective(data._replace(targets=data.targets + 5), g, f, len(network.V), True)
    return Case(objective, join(network.u, network.V), 100, scaled(FAMILIES["power"](draw), 1000))


def _objective(
    data: Dataset, g: Formula, f: Formula, units: int, biases: bool, penalty: float = 0.0
) -> Objective:
    inputs = with_ones(data.inputs) if biases else data.inputs
    return Objective(inputs, data.targets[:, None], g, f, (units,), biases, biases, penalty)


def _tamed(case: Case, quirk: str) -> Case:
    """The case with weights that keep each later layer's z of order 1, and targets that f can reach."""
    objective, start = case.objective, case.start.copy()
    blocks, backprop = objective.blocks(start), Backprop(objective)
    blocks[0] *= 12 if quirk == "saturation" else 1
    for layer in range(1, len(blocks)):
        z = backprop.forward(start, order=0).z[layer]
        blocks[layer] *= (shrink := 2.0 ** -np.ceil(np.log2(max(np.abs(z).max() / 2, 1))))
    if objective.loss != CROSS_ENTROPY:
        targets = (
            objective.f(z * shrink)
            if quirk == "stationary start"
            else objective.f(objective.targets).round(3)
        )
        objective = replace(objective, targets=targets)
    return replace(case, objective=objective, start=start)
