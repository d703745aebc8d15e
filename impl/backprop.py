"""Backpropagation written by hand, on arrays of any arithmetic. sympy's derivation is set against it."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from backproof.impl.rules import StepSettings, sgd
from backproof.theory.certificate.matrices import product as ball_product
from backproof.theory.formulas.arithmetic import FLOAT64, Arithmetic, Array
from backproof.theory.objective import (
    ALL,
    HALF_SQUARE,
    SQUARED,
    Objective,
    flattened,
    less_largest,
    with_ones,
)

# Past this many multiplications, Arb's own matrix product repays the conversions.
_LARGE_PRODUCT = 2000
_BALL_PRODUCTS = np.vectorize(ball_product, [object], signature="(i,j),(j,k)->(i,k)")


class Pass(NamedTuple):
    """The forward pass. Each list has an entry for each layer, and each array a row for each sample.

    Leading axes hold many batches, each with weights of its own.
    """

    matrices: list[Array]
    inputs: list[Array]  # with the column of ones, where the layer has biases
    z: list[Array]
    slopes: list[Array]  # g′(z), and last f′(z); none in a pass of order 0
    output: Array
    targets: Array
    pull: Any  # ∂e/∂output
    shares: Any  # how many times each sample counts, or None for once

    @property
    def hidden(self) -> list[Array]:
        """The outputs of each hidden layer."""
        return [h[..., : z.shape[-1]] for h, z in zip(self.inputs[1:], self.z, strict=False)]

    @property
    def count(self) -> Any:
        """How many samples' errors each batch sums."""
        return self.output.shape[-2] if self.shares is None else self.shares.sum(axis=-2)


class Signals(NamedTuple):
    """The backward pass: for each layer, ∂e/∂g(z) and ∂e/∂z."""

    after: list[Array]
    before: list[Array]


class Backprop:
    """E and its gradients. Weights are arrays of the same arithmetic. `rows` and `shares` are a `Batch`'s."""

    def __init__(self, objective: Objective, arithmetic: Arithmetic = FLOAT64) -> None:
        self.objective, self.arithmetic = objective, arithmetic
        self.inputs = arithmetic.array(objective.inputs)
        self.targets = arithmetic.array(objective.targets)
        self.decay = arithmetic.array(objective.decay) if objective.penalty else None

    def forward(self, weights: Array, rows: Any = ALL, shares: Any = None, *, order: int = 1) -> Pass:
        objective, values, targets = self.objective, self.inputs[rows], self.targets[rows]
        matrices, inputs, z, slopes = objective.blocks(weights), [], [], []
        for matrix, formula in zip(matrices, objective.activations, strict=True):
            inputs.append(with_ones(values) if matrix.shape[-1] > values.shape[-1] else values)
            z.append(self.product(inputs[-1], matrix.swapaxes(-1, -2)))
            values, *slope = formula.evaluate(z[-1], order, self.arithmetic)
            slopes += slope
        return Pass(
            matrices, inputs, z, slopes, values, targets, order and self._pull(values, targets), shares
        )

    def backward(self, forward: Pass) -> Signals:
        after = [forward.pull if forward.shares is None else forward.pull * forward.shares]
        before = [after[0] * forward.slopes[-1]]
        for layer in range(len(forward.z) - 1, 0, -1):
            after.insert(
                0, self.product(before[0], forward.matrices[layer][..., : self.objective.widths[layer]])
            )
            before.insert(0, after[0] * forward.slopes[layer - 1])
        return Signals(after, before)

    def loss_gradient(self, forward: Pass, signals: Signals | None = None) -> Array:
        """The gradient of the batch's loss, without the penalty: equations (4) and (5)."""
        pairs = zip((signals or self.backward(forward)).before, forward.inputs, strict=True)
        return flattened([self.product(signal.swapaxes(-1, -2), inputs) for signal, inputs in pairs])

    def with_penalty(self, gradient: Any, weights: Array, count: Any) -> Array:
        """The gradient, and that of the penalty on `count` samples."""
        if self.decay is not None:
            shape = self.objective.penalty_shape
            slopes = weights if shape == HALF_SQUARE else shape.evaluate(weights, 1, self.arithmetic)[1]
            gradient = gradient + slopes * self.decay * count
        return gradient  # type: ignore[no-any-return]

    def gradient(self, weights: Array, rows: Any = ALL, shares: Any = None) -> Array:
        """The gradient of the sum of these samples' errors."""
        forward = self.forward(weights, rows, shares)
        return self.with_penalty(self.loss_gradient(forward), weights, forward.count)

    def sample_gradients(self, weights: Array) -> Array:
        """∇e_j, with a row for each sample."""
        return self.gradient(weights, np.arange(self.objective.samples)[:, None])

    def losses(self, forward: Pass) -> Array:
        """Each sample's error without the penalty, times its share, as a column."""
        if formula := self.objective.loss.formula:
            terms = formula.evaluate(forward.output - forward.targets, 0, self.arithmetic)[0]
        else:
            exponentials = self.arithmetic.operations["exp"](shifted := less_largest(forward.output))
            total = self.arithmetic.operations["log"](exponentials.sum(axis=-1, keepdims=True))
            terms = (total - shifted) * forward.targets
        losses = terms.sum(axis=-1, keepdims=True)
        return losses if forward.shares is None else losses * forward.shares  # type: ignore[no-any-return]

    def error(self, weights: Array, forward: Pass | None = None) -> Any:
        """E, equation (3), or its part for the samples of a pass at these weights."""
        forward = forward or self.forward(weights, order=0)
        total = self.losses(forward).sum(axis=-2)
        if self.decay is not None:
            terms = self.objective.penalty_shape.evaluate(weights, 0, self.arithmetic)[0] * self.decay
            total = total + terms.sum(axis=-1, keepdims=True) * forward.count
        return total[..., 0][()]

    def step(self, weights: Array, rate: Any, rows: Any = ALL) -> Array:
        """The weights after one plain step on these samples."""
        return sgd(weights, self.gradient(weights, rows), {}, StepSettings(rate))[0]  # type: ignore[no-any-return]

    def online(self, weights: Array, rate: Any, order: Iterable[int]) -> Iterator[Array]:
        """The weights after each step of the papers' cycle, equations (9) to (18)."""
        for j in order:
            yield (weights := self.step(weights, rate, slice(j, j + 1)))

    def softmax(self, outputs: Array) -> Array:
        exponentials = self.arithmetic.operations["exp"](less_largest(outputs))
        return exponentials / exponentials.sum(axis=-1, keepdims=True)  # type: ignore[no-any-return]

    def product(self, left: Array, right: Array) -> Array:
        """left @ right, by the quickest way for their shapes."""
        if left.shape[-1] == 1:
            return left * right
        rows, columns = left.shape[-2:]
        large = rows > 4 and rows * columns * right.shape[-1] > _LARGE_PRODUCT
        return _BALL_PRODUCTS(left, right) if large and self.arithmetic.name == "Arb" else left @ right

    def _pull(self, output: Array, targets: Array) -> Array:
        loss = self.objective.loss
        if loss.formula is None:
            return self.softmax(output) - targets
        residual = output - targets
        return residual if loss == SQUARED else loss.formula.evaluate(residual, 1, self.arithmetic)[1]
