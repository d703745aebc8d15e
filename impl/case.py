"""`Case`: one training run, specified in full. It is also what a trainer under test receives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from backproof.impl.methods import Method, draw_orders
from backproof.impl.network import Problem
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula


@dataclass(frozen=True, eq=False)
class Case:
    """A problem, the flat weights to start from, and the rate and order of each cycle.

    Rates come from `schedule` and orders from `method` and `seed`, a stretch at a time, so a long run
    takes no memory. `given_rates` and `given_orders` override them.
    """

    problem: Problem
    start: Array
    cycles: int
    schedule: Formula | None = None
    method: Method = Method.FIXED
    seed: int = 0
    given_rates: Array | None = None
    given_orders: Array | None = None

    def rates_from(self, first: int, count: int) -> Array:
        if self.given_rates is not None:
            return self.given_rates[first : first + count]
        assert self.schedule is not None, "a case needs a schedule or given rates"
        return self.schedule.evaluate(np.arange(first, first + count))[0]

    def orders_from(self, first: int, count: int) -> Array:
        if self.given_orders is not None:
            return self.given_orders[first : first + count]
        return draw_orders(self.method, self.seed, self.problem.samples, first, count)

    @cached_property
    def rates(self) -> Array:
        """One for each cycle."""
        return self.rates_from(0, self.cycles)

    @cached_property
    def orders(self) -> Array:
        """cycles × J."""
        return self.orders_from(0, self.cycles)

    # Copies, so that a trainer that works in place leaves `start` as it was.
    @cached_property
    def u(self) -> Array:
        return self.problem.split(self.start)[0].copy()

    @cached_property
    def V(self) -> Array:
        return self.problem.split(self.start)[1].copy()

    @property
    def inputs(self) -> Array:
        return self.problem.inputs

    @property
    def targets(self) -> Array:
        return self.problem.targets

    @property
    def g(self) -> Formula:
        return self.problem.g

    @property
    def f(self) -> Formula:
        return self.problem.f
