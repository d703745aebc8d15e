"""The catalogue of known trainer faults. Each is a trainer, so that a check can be seen to refute it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from backproof.impl.case import Case
from backproof.impl.methods import Method, draw_orders
from backproof.impl.steps import (
    DROPPED_LAST,
    MISREAD_SCHEDULES,
    REPLACEMENT,
    SHUFFLED_APART,
    VARIANTS,
    Context,
    Step,
)
from backproof.impl.trainers import Trainer
from backproof.theory.formulas.arithmetic import Array


@dataclass(frozen=True)
class Fault:
    name: str
    description: str
    trainer: Trainer


class Plan(NamedTuple):
    """For each step, cycles × J: its rate, its input's row and its target's row."""

    rates: Array
    inputs: Array
    targets: Array


def _plan(case: Case, rates: Array | None = None, orders: Array | None = None) -> Plan:
    """The case's own plan, but for what is given."""
    orders = case.orders if orders is None else orders
    return Plan(
        np.broadcast_to(case.rates[:, None] if rates is None else rates, orders.shape), orders, orders
    )


def _redrawn(case: Case, method: Method) -> Array:
    return draw_orders(method, case.seed + 1, case.problem.samples, 0, case.cycles)


def _misread(index: Callable[[Array, int], Array], case: Case) -> Plan:
    """A list of rates stays at its last."""
    indices = index(np.arange(case.orders.size), case.problem.samples).reshape(case.orders.shape)
    return _plan(case, case.rates_from(0, int(indices.max()) + 1).take(indices, mode="clip"))


def _without_last(case: Case) -> Plan:
    return _plan(case, case.rates[:, None] * (np.arange(case.problem.samples, 0, -1) > 1))


def _fourth_unit(step: Step, progress: float) -> Array:
    return step.gradient(u=step.u[np.minimum(np.arange(len(step.u)), 2)])


def _late(step: Step, progress: float) -> Array:
    return VARIANTS["updated-u"].direction(step, None) if progress > 0.75 else step.gradient()


@dataclass(frozen=True)
class _Planted:
    """The trainer for an entry of the tables. It holds only the name, so that it can be pickled."""

    name: str

    def __call__(self, case: Case) -> Iterator[tuple[Array, Array]]:
        problem, weights = case.problem, case.start
        direction = np.zeros(problem.size)
        plan = _PLANS[self.name][1](case) if self.name in _PLANS else _plan(case)
        for cycle, rows in enumerate(zip(*plan, strict=True), start=1):
            path = [weights]
            with np.errstate(all="ignore"):
                for rate, j, t in zip(*rows, strict=True):
                    step = Step(
                        problem, weights, case.inputs[j], case.targets[t], Context(rate, path[0], direction)
                    )
                    direction = self._direction(step, cycle / case.cycles)
                    weights = weights - rate * direction
                    path.append(weights)
            yield from map(problem.split, path[1:])

    def _direction(self, step: Step, progress: float) -> Array:
        if variant := VARIANTS.get(self.name):
            return variant.direction(step, variant.amount)
        return _HIDDEN[self.name][1](step, progress) if self.name in _HIDDEN else step.gradient()


_PLANS: dict[str, tuple[str, Callable[[Case], Plan]]] = {
    "rate-off": ("the rate is 1% too large", lambda case: _plan(case, 1.01 * case.rates[:, None])),
    **{name: (text, partial(_misread, index)) for name, (text, index) in MISREAD_SCHEDULES.items()},
    "dropped-last": (DROPPED_LAST, _without_last),
    "shuffled-apart": (
        SHUFFLED_APART,
        lambda case: _plan(case)._replace(targets=_redrawn(case, Method.SHUFFLED)),
    ),
    "replacement": (REPLACEMENT, lambda case: _plan(case, orders=_redrawn(case, Method.RANDOM))),
}

# Faults that a small or short test misses. `progress` is the share of the run that ends with this cycle.
_HIDDEN: dict[str, tuple[str, Callable[[Step, float], Array]]] = {
    "late": ("in the last quarter of the run, V's gradient uses the already updated u", _late),
    "fourth-unit": ("from the fourth hidden unit on, V's gradient uses the third unit's u", _fourth_unit),
}

_DESCRIPTIONS = {name: variant.description.format(variant.amount) for name, variant in VARIANTS.items()} | {
    name: row[0] for name, row in (_PLANS | _HIDDEN).items()
}
FAULTS = {name: Fault(name, description, _Planted(name)) for name, description in _DESCRIPTIONS.items()}
