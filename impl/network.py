"""The network and its error function E, equations (1) to (3)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula

MAX_WEIGHTS = 250_000


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything that E depends on, apart from the weights.

    Weights are one flat vector w = (u, v_1, …, v_n). With `hidden_bias`, the last column of `inputs` is
    all ones, so the last column of V is the biases. With `output_bias`, u has the bias as entry n + 1.
    The penalty adds ½ λ‖w‖² to each sample's error.
    """

    inputs: Array
    targets: Array
    g: Formula
    f: Formula
    hidden: int
    hidden_bias: bool = False
    output_bias: bool = False
    penalty: float = 0.0
    penalize_biases: bool = True

    @property
    def samples(self) -> int:
        """J."""
        return len(self.targets)

    @property
    def width(self) -> int:
        """p, with the column of ones."""
        return int(self.inputs.shape[1])

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.hidden * (self.width + 1) + self.output_bias

    @cached_property
    def decay(self) -> Array:
        """λ for each weight."""
        decay = np.full(self.size, float(self.penalty))
        if not self.penalize_biases:
            u, V = self.split(decay)
            u[self.hidden :] = 0
            V[:, self.width - self.hidden_bias :] = 0
        return decay

    def on(self, rows: Array | slice) -> "Problem":
        """The same network on these samples, in this order."""
        return replace(self, inputs=self.inputs[rows], targets=self.targets[rows])

    def split(self, weights: Array) -> tuple[Array, Array]:
        """Views of u and V. Leading axes, such as the steps of a path, are kept."""
        outputs = self.hidden + self.output_bias
        return weights[..., :outputs], weights[..., outputs:].reshape(
            *weights.shape[:-1], self.hidden, self.width
        )


def join(u: Array, V: Array) -> Array:
    """The inverse of `Problem.split`."""
    return np.concatenate([u, V.reshape(*u.shape[:-1], -1)], axis=-1)


def with_ones(inputs: Array) -> Array:
    """The inputs, and the column that carries the hidden biases."""
    return np.column_stack([inputs, np.ones(len(inputs))])
