"""The catalogue of known trainer faults. Each is a trainer, so that a check can be seen to refute it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from backproof.impl.backprop import Backprop
from backproof.impl.batching import Batching, Order
from backproof.impl.case import Case
from backproof.impl.rules import State, sgd
from backproof.impl.trainers import as_yielded
from backproof.impl.wrong_gradients import (
    MISREAD_SCHEDULES,
    REPLACEMENT,
    SHUFFLED_APART,
    VARIANTS,
    Context,
    Step,
    dropped_last,
)
from backproof.impl.wrong_rules import WRONG_RULES
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.objective import Batch


class Course(NamedTuple):
    """The rate of each step, cycles × steps, and the orders of the inputs and of the targets."""

    rates: Array
    inputs: Array
    targets: Array


def _course(case: Case, rates: Array | None = None, orders: Array | None = None) -> Course:
    """The case's own course, with the given parts replaced."""
    orders, rates = case.orders if orders is None else orders, case.rates[:, None] if rates is None else rates
    return Course(np.broadcast_to(rates, (case.cycles, case.steps)), orders, orders)


def _redrawn(case: Case, order: Order) -> Array:
    return Batching(order, seed=case.batching.seed + 1).orders(case.objective.samples, 0, case.cycles)


def _misread(index: Callable[[Array, int], Array], case: Case) -> Course:
    """The course with each rate read at a wrong index. Past the end of a list of rates, it takes the last."""
    indices = index(np.arange(case.cycles * case.steps), case.steps).reshape(case.cycles, -1)
    return _course(case, case.rates_from(0, int(indices.max()) + 1).take(indices, mode="clip"))


def _without_last(case: Case) -> Course:
    return _course(case, case.rates[:, None] * (np.arange(case.steps, 0, -1) > 1))


def _without_short(case: Case) -> Course:
    return _without_last(case) if case.objective.samples % (case.batching.size or 1) else _course(case)


def _right(step: Step, progress: float) -> Array:
    return step.gradient()


def _fourth_unit(step: Step, progress: float) -> Array:
    return step.with_matrices(lambda W: W[:, np.minimum(np.arange(W.shape[1]), 2)])


def _late(step: Step, progress: float) -> Array:
    return VARIANTS["updated-u"].direction(step, None) if progress > 0.75 else step.gradient()


def _variant(name: str, step: Step, progress: float) -> Array:
    return VARIANTS[name].direction(step, VARIANTS[name].amount)


@dataclass(frozen=True)
class Fault:
    """The right trainer with one of its three parts replaced: its gradient, its rule or its course.

    The gradient sees the share of the run that ends with this cycle. Like a user's trainer, a fault says
    what it `supports`; None stands for the papers' cases.
    """

    description: str
    gradient: Callable[[Step, float], Array] = _right
    rule: Any = sgd
    course: Callable[[Case], Course] = _course
    supports: frozenset[str] | None = None

    def __call__(self, case: Case) -> Iterator[Any]:
        weights, direction, options = case.start, np.zeros(len(case.start)), case.settings(0).options
        state: State = {}
        for cycle, (rates, inputs, targets) in enumerate(zip(*self.course(case), strict=True)):
            objective = replace(case.objective.on(inputs), targets=case.objective.targets[targets])
            backprop, (rows, shares) = Backprop(objective), case.batching.table(np.arange(len(inputs)))
            path = [weights]
            with np.errstate(all="ignore"):
                for k, rate in enumerate(rates):
                    batch = Batch(rows[k], None if shares is None else shares[k])
                    context = Context(rate, path[0], direction, state=state, options=options)
                    direction = self.gradient(
                        Step(backprop, weights, batch, context), (cycle + 1) / case.cycles
                    )
                    weights, state = self.rule(weights, direction, state, case.settings(rate, cycle, k))
                    path.append(weights)
            yield from (as_yielded(case, after) for after in path[1:])


def _rate_off(case: Case) -> Course:
    return _course(case, 1.01 * case.rates[:, None])


def _shuffled_apart(case: Case) -> Course:
    return _course(case)._replace(targets=_redrawn(case, Order.SHUFFLED))


def _replacement(case: Case) -> Course:
    return _course(case, orders=_redrawn(case, Order.RANDOM))


FAULTS: dict[str, Fault] = {
    **{
        name: Fault(
            variant.description.format(variant.amount),
            partial(_variant, name),
            supports=frozenset(variant.needs) or None,
        )
        for name, variant in VARIANTS.items()
    },
    "rate-off": Fault("the rate is 1% too large", course=_rate_off),
    **{
        name: Fault(text, course=partial(_misread, index))
        for name, (text, index) in MISREAD_SCHEDULES.items()
    },
    "dropped-last": Fault(dropped_last(Batching()), course=_without_last),
    "shuffled-apart": Fault(SHUFFLED_APART, course=_shuffled_apart),
    "replacement": Fault(REPLACEMENT, course=_replacement),
    # A small or a short test misses these two.
    "late": Fault("in the last quarter of the run, V's gradient uses the already updated u", _late),
    "fourth-unit": Fault(
        "from the fourth hidden unit on, V's gradient uses the third unit's u", _fourth_unit
    ),
    "short-batch-dropped": Fault(
        dropped_last(Batching(size=2)), course=_without_short, supports=frozenset({"batches"})
    ),
    **{
        name: Fault(wrong.description, rule=wrong.rule, supports=frozenset({"momentum", "batches"}))
        for name, wrong in WRONG_RULES.items()
    },
}
