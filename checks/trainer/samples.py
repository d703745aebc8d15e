"""Which sample a step used. A right step changes V by a multiple of that sample's input in every row."""

from functools import cached_property
from typing import Any

import numpy as np

from backproof.checks.trainer.comparison import Comparison, Convention
from backproof.theory.formulas.arithmetic import Array

# With this few samples, trying them all costs less than importing a search tree.
_FEW = 16


class Samples:
    """Equal samples cannot be told apart, so each is represented by the first: `first_equal[j]` for j."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.problem = comparison, comparison.problem

    @cached_property
    def first_equal(self) -> Array:
        if self.comparison.batch:
            return np.zeros(1, int)
        rows = np.column_stack([self.problem.inputs, self.problem.targets])
        _, first, group = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        return first[group.ravel()]

    @cached_property
    def distinct(self) -> Array:
        return np.unique(self.first_equal)

    def likeliest(self, steps: Array, convention: Convention, count: int) -> Array:
        """A row of up to `count` samples for each step."""
        moves = self.comparison.moves(steps)
        decay = convention.applied_to(self.problem).decay
        return self.nearest(moves.move - moves.rate * decay * moves.weights, count)

    def nearest(self, moves: Array, count: int) -> Array:
        """The samples whose inputs are nearest in direction to the rows of each move's V."""
        if count >= len(self.distinct):
            return np.broadcast_to(self.distinct, (len(moves), len(self.distinct)))
        V = _unit(self.problem.split(moves)[1], axis=(1, 2))
        longest = V[np.arange(len(V)), (V * V).sum(axis=2).argmax(axis=1)]
        # One step of the power method averages the rounding errors of all the rows.
        direction = _unit(np.einsum("knp,kn->kp", V, np.einsum("knp,kp->kn", V, longest)))
        if len(self.distinct) <= _FEW:
            found = np.argsort(-np.abs(direction @ self._directions.T), axis=1)[:, :count]
        else:
            found = self._tree.query(direction, count)[1].reshape(len(V), count) % len(self.distinct)
        return np.asarray(self.distinct[found])

    def misfits(self, steps: Array, candidates: Array, convention: Convention) -> Array:
        """Those of each step with each sample in its row of candidates."""
        repeated = np.repeat(steps, candidates.shape[1])
        return self.comparison.misfits(repeated, candidates.ravel(), convention).reshape(candidates.shape)

    def scan(self, step: int, convention: Convention) -> Array:
        """The step's misfit with each of the distinct samples."""
        return np.asarray(self.misfits(np.array([step]), self.distinct[None], convention)[0])

    @cached_property
    def _directions(self) -> Array:
        return _unit(self.problem.inputs[self.distinct])

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(np.concatenate([self._directions, -self._directions]))


def _unit(vectors: Array, axis: Any = -1) -> Array:
    """Scaled first, so that the squares neither overflow nor underflow. What has no direction becomes 0."""
    scaled = vectors / np.abs(vectors).max(axis=axis, keepdims=True)
    return np.nan_to_num(scaled / np.linalg.norm(scaled, axis=axis, keepdims=True))
