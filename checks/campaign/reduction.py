"""Shrinks a failing case as data. One that an optimiser has moved is no draw for Hypothesis to shrink."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backproof.checks.run.conjectures import Conjectures
from backproof.checks.run.effort import PRECISE_WEIGHTS
from backproof.checks.run.sampling import Sampling, affordable_cycles
from backproof.impl.case import Case
from backproof.impl.rules import sgd
from backproof.impl.training import train
from backproof.theory.errors import InputError
from backproof.theory.formulas.formula import Formula
from backproof.theory.objective import IDENTITY, flattened, with_ones

_TRIES = 80
_TANH = Formula.activation("tanh")


def ending_at(case: Case, last: int, first: int = 0) -> Case:
    """With the rates and the orders of just these cycles."""
    count = min(last + 1, case.cycles) - first
    if count == case.cycles and case.given_rates is not None and case.batching.given is not None:
        return case
    batching = replace(case.batching, given=case.orders_from(first, count))
    return replace(
        case, cycles=count, schedule=None, given_rates=case.rates_from(first, count), batching=batching
    )


def smallest_failing(alone: Conjectures, case: Case, sampling: Sampling) -> Case:
    """The simplest case found that refutes this one lemma in its last cycle, as `case` does."""
    case, tries = replace(case, rule=alone.rule), 0

    def still_fails(candidate: Case) -> bool:
        nonlocal tries
        if not affordable_cycles(candidate):
            return False
        tries += 1
        try:
            return (
                tries <= _TRIES and alone.findings(candidate, "", replace(sampling, only_last=True))[0].failed
            )
        except InputError:
            # The lemma may be written for more steps or weights than this candidate has.
            return False

    for simpler in (
        _within_reach,
        _fewer_cycles,
        _fewer_samples,
        _fewer_units,
        _plainer,
        _fewer_samples,
        _rounder,
    ):
        while found := next(filter(still_fails, simpler(case)), None):
            case = found
    return replace(case, rule=sgd)


def _within_reach(case: Case) -> Iterator[Case]:
    """For a case that is too large to try many times: its last cycle, on a few of its samples."""
    if not affordable_cycles(case):
        start = train(case, case.start, 0, case.cycles - 1)
        for samples in (1, 4, 16, 64):
            yield ending_at(case.excerpt(case.cycles - 1, start, samples, PRECISE_WEIGHTS), 0)


def _fewer_cycles(case: Case) -> Iterator[Case]:
    last = case.cycles - 1
    for kept in (1, 2):
        if kept < case.cycles and affordable_cycles(case):
            start = train(case, case.start, 0, case.cycles - kept)
            yield replace(ending_at(case, last, case.cycles - kept), start=start)
    if case.cycles > 3:
        yield ending_at(case, last // 2)
        yield ending_at(case, last * 3 // 4)


def _plainer(case: Case) -> Iterator[Case]:
    objective = case.objective
    if case.momentum:
        yield replace(case, momentum=0.0, nesterov=False)
    if case.f != IDENTITY:
        yield replace(case, objective=replace(objective, f=IDENTITY))
    if case.g not in (IDENTITY, _TANH):
        yield from (replace(case, objective=replace(objective, g=g)) for g in (IDENTITY, _TANH))


def _halves(count: int) -> Iterator[range | list[int]]:
    """Parts of that many items to try keeping, the smallest first."""
    if count > 2:
        yield range(1)
    if count > 1:
        yield from (range(count // 2), range(count // 2, count))
    if count > 2:
        yield from (range(count - 1), range(1, count))


def _fewer_samples(case: Case) -> Iterator[Case]:
    for part in _halves(case.objective.samples):
        kept = np.sort(case.orders[-1][list(part)])
        orders = np.searchsorted(kept, case.orders[np.isin(case.orders, kept)]).reshape(case.cycles, -1)
        batching = replace(
            case.batching, given=orders, size=case.batching.size and min(case.batching.size, len(kept))
        )
        yield (fewer := replace(case, objective=case.objective.on(kept), batching=batching))
        if (share := len(kept) / case.objective.samples) <= 0.5:
            # E is a sum, so this rate moves the weights as far as before.
            yield replace(fewer, given_rates=case.rates / share)


def _fewer_units(case: Case) -> Iterator[Case]:
    """Fewer inputs, or fewer units in one hidden layer."""
    objective = case.objective
    for layer, width in enumerate(objective.widths[:-1]):
        for part in map(list, _halves(width)):
            blocks, hidden, inputs = objective.blocks(case.start), [*objective.hidden], objective.inputs
            blocks[layer] = blocks[layer][:, part + [-1] * objective.biased[layer]]
            if layer:
                blocks[layer - 1], hidden[layer - 1] = blocks[layer - 1][part], len(part)
            else:
                inputs = with_ones(inputs[:, part]) if objective.hidden_bias else inputs[:, part].copy()
            smaller = replace(objective, inputs=inputs, hidden=tuple(hidden))
            yield replace(case, objective=smaller, start=flattened(blocks))


def _rounder(case: Case) -> Iterator[Case]:
    objective = case.objective
    for places in (1, 2):
        inputs, targets, start = (x.round(places) for x in (objective.inputs, objective.targets, case.start))
        rates = np.array([float(f"{rate:.{places}g}") for rate in case.rates])
        if (start == case.start).all() and (inputs == objective.inputs).all() and (rates == case.rates).all():
            return
        rounded = replace(objective, inputs=inputs, targets=targets)
        yield replace(case, objective=rounded, start=start, given_rates=rates)
