"""backproof's own trainer: compiled for gradient steps in float64, and otherwise on arrays."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from backproof.impl.backprop import Backprop
from backproof.impl.case import Case
from backproof.impl.compiled import passes
from backproof.impl.compiled.layout import Layout, Point
from backproof.impl.layered import passes as layered_passes
from backproof.impl.layered.layout import Layout as LayeredLayout
from backproof.impl.layered.layout import Plan
from backproof.impl.rules import State, sgd
from backproof.theory.formulas.arithmetic import FLOAT64, Arithmetic, Array
from backproof.theory.paper_network import PaperNetwork

NO_PATH = np.zeros(0)
_SAMPLES_PER_CALL = 1 << 16


class OnArrays:
    """Trains any case, in any arithmetic. As an optimizer does, it keeps its rule's `state` between calls.

    `cycle` is the number of the next cycle, which the rule is told.
    """

    def __init__(
        self, case: Case, state: State | None = None, arithmetic: Arithmetic = FLOAT64, cycle: int = 0
    ) -> None:
        self.case, self.state, self.backprop = case, state or {}, Backprop(case.objective, arithmetic)
        self.cycle = cycle

    def steps(self, weights: Array, rates: Any, orders: Array) -> Iterator[Array]:
        """The weights after each step of a cycle for each rate."""
        for rate, order in zip(rates, orders, strict=True):
            cycle, self.cycle = self.cycle, self.cycle + 1
            for step, batch in enumerate(self.case.batching.batches(order)):
                settings = self.case.settings(rate, cycle, step)
                with np.errstate(all="ignore"):
                    gradient = self.backprop.gradient(weights, *batch)
                    weights, self.state = self.case.rule(weights, gradient, self.state, settings)
                yield weights

    def train(self, weights: Array, rates: Array, orders: Array) -> Array:
        """The weights after a cycle for each rate."""
        for after in self.steps(weights, rates, orders):
            weights = after
        return weights

    def path(self, weights: Array, rates: Any, orders: Array) -> Array:
        return np.array(list(self.steps(weights, rates, orders)))

    def gradient(self, weights: Array) -> Array:
        """∇E."""
        return self.backprop.gradient(weights)


class Compiled:
    """The compiled trainer for a case of the papers, hundreds of times as fast as `OnArrays`.

    It holds scratch space, so each thread needs its own.
    """

    def __init__(self, case: Case) -> None:
        self.layout, self._whole = Layout(PaperNetwork(case.objective)), case.batching.size is None
        self.net, self.state = self.layout.net(), dict[str, Any]()

    @cached_property
    def point(self) -> Point:
        return self.layout.point()

    def arguments(self, rates: Array, orders: Array) -> tuple[Array, Array]:
        """As the loop takes them: orders with no columns mean batch descent."""
        orders = (
            np.zeros((len(rates), 0), np.int64) if self._whole else np.require(orders, np.int64, ["C", "W"])
        )
        return np.require(rates, np.float64, ["C", "W"]), orders

    def train(self, weights: Array, rates: Array, orders: Array) -> Array:
        packed = self.layout.pack(weights)
        passes.train(self.net, packed, *self.arguments(rates, orders), self.point, NO_PATH)
        return self.layout.unpack(packed)

    def path(self, weights: Array, rates: Array, orders: Array) -> Array:
        """The weights after each step of the one cycle that `rates` and `orders` describe."""
        if self._whole:
            return self.train(weights, rates, orders)[None]
        path = np.empty((orders.size, self.layout.size))
        passes.train(
            self.net, self.layout.pack(weights), *self.arguments(rates, orders), self.point, path.ravel()
        )
        return self.layout.unpack(path)

    def gradient(self, weights: Array) -> Array:
        at_rest = np.zeros(1), np.zeros((1, 0), np.int64)
        passes.train(self.net, self.layout.pack(weights), *at_rest, self.point, NO_PATH)
        return self.layout.unpack(self.point.gradient)


class Layered:
    """The compiled trainer for any other case whose rule is `sgd`. Each thread needs its own."""

    def __init__(self, case: Case, state: State | None = None) -> None:
        self.case, self.state, self.layout = case, state or {}, LayeredLayout(case)
        self.net, self.own = self.layout.net(), self.layout.training()

    def resume(self, weights: Array, state: State) -> None:
        """Put these into the buffers that the compiled code trains in."""
        size = self.net.weights
        self.own.weights[:size], self.own.buffer[:size] = weights, state.get("momentum_buffer", 0.0)

    def reached(self) -> tuple[Array, State]:
        """A copy of the weights and of the state that those buffers now hold."""
        weights, buffer = (array[: self.net.weights].copy() for array in (self.own.weights, self.own.buffer))
        return weights, {"momentum_buffer": buffer} if self.case.momentum else {}

    def _follow(self, weights: Array, plan: Plan, path: Array) -> Array:
        self.resume(weights, self.state)
        layered_passes.train(self.net, self.own, plan, path)
        weights, self.state = self.reached()
        return weights

    def train(self, weights: Array, rates: Array, orders: Array) -> Array:
        return self._follow(weights, self.layout.plan(rates, orders), NO_PATH)

    def path(self, weights: Array, rates: Array, orders: Array) -> Array:
        plan = self.layout.plan(rates, orders)
        path = np.empty((len(rates) * plan.steps, self.net.weights))
        self._follow(weights, plan, path)
        return path

    def gradient(self, weights: Array) -> Array:
        samples = self.case.objective.samples
        self.resume(weights, {})
        at_rest = Plan(np.zeros(1), np.arange(samples)[None], samples, 1, samples, 1.0)
        layered_passes.train(self.net, self.own, at_rest, NO_PATH)
        return self.own.gradient[: self.net.weights].copy()


def own_trainer(case: Case, state: State | None = None, cycle: int = 0) -> Compiled | Layered | OnArrays:
    if case.is_papers:
        return Compiled(case)
    return Layered(case, state) if case.rule is sgd else OnArrays(case, state, cycle=cycle)


def plans(case: Case, first: int, count: int) -> Iterator[tuple[Array, Array]]:
    """The rates and orders of `count` cycles, many at a time, since a draw costs the same for one."""
    most = max(_SAMPLES_PER_CALL // case.objective.samples, 1)
    for start in range(first, first + count, most):
        length = min(most, first + count - start)
        yield case.rates_from(start, length), case.orders_from(start, length)


def train(case: Case, weights: Array, first: int, count: int) -> Array:
    """The weights after `count` more cycles, from cycle `first` on. Momentum starts from rest."""
    trainer = own_trainer(case, cycle=first)
    for plan in plans(case, first, count):
        weights = trainer.train(weights, *plan)
    return weights


def paths(case: Case) -> Iterator[Array]:
    """For each cycle, the weights after each of its steps."""
    trainer, weights = own_trainer(case), case.start
    for rates, orders in plans(case, 0, case.cycles):
        for m in range(len(rates)):
            path = trainer.path(weights, rates[m : m + 1], orders[m : m + 1])
            weights = path[-1]
            yield path
