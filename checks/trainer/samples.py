"""Which sample a step used. A right step moves each row of the first layer along that sample's input."""

from functools import cached_property
from typing import Any

import numpy as np

from backproof.checks.trainer.comparison import Convention, StepComparison
from backproof.impl.wrong_gradients import Context, Step
from backproof.theory.formulas.arithmetic import Array

# With this few samples, trying them all costs less than importing a search tree.
_FEW = 16


class SampleSearch:
    """Finds the sample that a step used. Sample j is represented by `first_equal[j]`, the first like it."""

    def __init__(self, comparison: StepComparison) -> None:
        self.comparison, self.objective = comparison, comparison.objective

    @cached_property
    def first_equal(self) -> Array:
        if not self.comparison.online:
            return np.zeros(1, int)
        rows = np.column_stack([self.objective.inputs, self.objective.targets])
        _, first, group = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        return first[group.ravel()]

    @cached_property
    def distinct(self) -> Array:
        return np.unique(self.first_equal)

    def likeliest(self, steps: Array, convention: Convention, count: int) -> Array:
        """A row of up to `count` samples for each step."""
        moves = self.comparison.trace.moves(steps)
        decay = convention.decays(self.objective)
        return self.nearest(moves.move - moves.rate * decay * moves.weights, count)

    def nearest(self, moves: Array, count: int) -> Array:
        """The samples whose inputs are nearest in direction to the rows of each move's first layer."""
        if count >= len(self.distinct):
            return np.broadcast_to(self.distinct, (len(moves), len(self.distinct)))
        V = _unit(self.objective.blocks(moves)[0], axis=(1, 2))
        longest = V[np.arange(len(V)), (V * V).sum(axis=2).argmax(axis=1)]
        # One step of the power method averages the rounding errors of all the rows.
        direction = _unit(np.einsum("knp,kn->kp", V, np.einsum("knp,kp->kn", V, longest)))
        if len(self.distinct) <= _FEW:
            found = np.argsort(-np.abs(direction @ self._directions.T), axis=1)[:, :count]
        else:
            found = self._tree.query(direction, count)[1].reshape(len(V), count) % len(self.distinct)
        return np.asarray(self.distinct[found])

    def closest(self, steps: Array, candidates: Array, convention: Convention) -> Array:
        """Of each step's row of candidates, the one whose right step is nearest to it."""
        repeated, flat = np.repeat(steps, candidates.shape[1]), candidates.ravel()
        distances = np.empty(len(flat))
        for part in self.comparison.pieces(len(flat)):
            pairs = self.comparison.pairs(repeated[part], flat[part], quick=True)
            distances[part] = np.abs(pairs.moves.move - pairs.expected(convention)).sum(axis=1)
        places = np.nan_to_num(distances, nan=np.inf).reshape(candidates.shape).argmin(axis=1)
        return np.asarray(candidates[np.arange(len(steps)), places])

    def by_target(self, steps: Array, samples: Array, convention: Convention) -> Array:
        """Of the samples that share an input with each of these, the one whose target the step implies."""
        moves, objective = self.comparison.trace.moves(steps), self.objective
        context = Context(loss_scale=convention.scale, decay=convention.decays(objective))
        step = Step(self.comparison.backprop, moves.weights, self.comparison.batches(steps, samples), context)
        # Complex numbers sort by their real parts first.
        keys = self._input_groups + 1j * objective.targets[:, 0]
        wanted = self._input_groups[samples] + 1j * np.nan_to_num(
            step.implied_target(moves.move / moves.rate)[:, 0]
        )
        ranked = self._by_input_and_target
        neighbours = ranked.take(np.searchsorted(keys, wanted, sorter=ranked)[:, None] - [0, 1], mode="clip")
        return self.closest(steps, self.first_equal[neighbours], convention)

    def scan(self, step: int, convention: Convention) -> Array:
        """The step's misfit with each of the distinct samples."""
        return self.comparison.misfits(np.full(len(self.distinct), step), self.distinct, convention)

    @cached_property
    def _input_groups(self) -> Array:
        return np.unique(self.objective.inputs, axis=0, return_inverse=True)[1].ravel()

    @cached_property
    def _by_input_and_target(self) -> Array:
        return np.lexsort((self.objective.targets[:, 0], self._input_groups))

    @cached_property
    def _directions(self) -> Array:
        return _unit(self.objective.inputs[self.distinct])

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(np.concatenate([self._directions, -self._directions]))


def _unit(vectors: Array, axis: Any = -1) -> Array:
    """Unit vectors, or 0 where there is no direction. Scaling first keeps the squares within range."""
    scaled = vectors / np.abs(vectors).max(axis=axis, keepdims=True)
    return np.asarray(np.nan_to_num(scaled / np.linalg.norm(scaled, axis=axis, keepdims=True)))
