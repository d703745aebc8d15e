"""Measures stretches of a run of the papers' network, in the compiled loop."""

from typing import Any, NamedTuple

import numpy as np

from backproof.impl.case import Case
from backproof.impl.compiled import rows as at
from backproof.impl.compiled.measure import measure
from backproof.impl.compiled.workspace import workspace
from backproof.impl.rules import State
from backproof.impl.training import NO_PATH, Compiled
from backproof.impl.trajectory import Stretch
from backproof.theory.analysis.cells import SupTable
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.intervals import EPSILON


class Measured(NamedTuple):
    """A row for each cycle of a stretch, and the weights and the rule's state after it."""

    rows: Array
    weights: Array
    state: State


class CompiledMeter:
    """It holds scratch space, so each thread needs its own.

    `bits` and `smooth` are as for the tables of sups. ψ is measured after every step of the run's first
    `full_cycles`, and at the end of the others.
    """

    columns = at.column(at.DELTA_OFF_CENTRE, 0)

    def __init__(self, case: Case, bits: int, *, smooth: bool = True, full_cycles: int = 0) -> None:
        self.case, self.full_cycles = case, full_cycles
        self.trainer = Compiled(case)
        self.layout = self.trainer.layout
        self.buffers = workspace(self.layout), self.trainer.point, self.layout.point()
        self._g, self._f = SupTable(case.g, bits, smooth), SupTable(case.f, bits, smooth)

    def measure(self, stretch: Stretch) -> Measured:
        rows, path = np.empty((len(stretch.rates), self.columns)), self._packed(stretch.paths)
        plan = self.trainer.arguments(stretch.rates, stretch.orders)
        while True:
            weights = self.layout.pack(stretch.start)
            run = (weights, *plan, path, stretch.eps, EPSILON, self.full_cycles - stretch.first, rows)
            arguments: tuple[Any, ...] = (self.trainer.net, self._g.cells, self._f.cells, *self.buffers, *run)
            measure(*arguments)
            bounded = np.isfinite(rows[:, at.LIPSCHITZ] + rows[:, at.column(at.LOCAL_DELTA, at.BOUND)])
            if bounded.all() or not self._grow_tables(rows):
                break
        # A range that no table could bound leaves the whole cycle unchecked.
        rows[~np.isfinite(rows[:, at.LIPSCHITZ]), at.column(0, at.ALLOWANCE) :: 4] = np.inf
        return Measured(rows, self.layout.unpack(weights), {})

    def _packed(self, paths: Array | None) -> Array:
        if paths is None:
            return NO_PATH
        packed = np.zeros((*paths.shape[:2], self.layout.size))
        packed[..., self.layout.places] = paths
        return packed.ravel()

    def _grow_tables(self, rows: Array) -> bool:
        """Whether a table has grown. The 2 is a margin, as the rows leave out what the forms read."""
        return self._g.grow(2 * rows[:, at.G_REACH]) | self._f.grow(2 * rows[:, at.F_REACH])
