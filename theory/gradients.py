"""The derivatives of E, from what sympy derives for one unit of a layer and for each kind of loss.

A unit is g(Z + w·h), where Z lumps its other inputs together and g is unknown. So one derivation serves
every unit of a network of any size and depth, and the chain rule joins the results numerically.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from backproof.theory.formulas.arithmetic import FLOAT64, Arithmetic, Array
from backproof.theory.formulas.formula import Formula
from backproof.theory.objective import Batch, Objective, flattened, less_largest, with_ones


class Derived(NamedTuple):
    """A slope of the error, and its rate of change along a direction, as functions of arrays."""

    slope: Callable[..., Any]
    change: Callable[..., Any]


class Derivation(NamedTuple):
    """`equals_paper` says that two units in a row give the paper's (4) and (5).

    `unit` is ∂e/∂z from a = ∂e/∂g(z): times h it is ∂e/∂w, and times w it is the unit's part of ∂e/∂h.
    `residual` is the slope of a loss ℓ(y − O), or of a penalty, and `softmax` that of cross-entropy.
    """

    equals_paper: bool
    text: dict[str, str]
    unit: Derived
    residual: Derived
    softmax: Derived


def printed_gradients(target: Any, u: Any, x: Any, G: Any, dG: Any, y: Any, df: Any) -> tuple[Any, Any]:
    """The summands of the paper's (4) and (5)."""
    return -(target - y) * df * G, -(target - y) * df * u * dG * x


@cache
def derivation() -> Derivation:
    import sympy

    def unknown(name: str) -> list[Any]:
        """A function, and its first two derivatives."""
        chain: list[Any] = []
        for primes in ("″", "′", ""):
            slope = chain[0] if chain else None
            chain.insert(
                0, type(name + primes, (sympy.Function,), {"fdiff": lambda self, _=1, d=slope: d(*self.args)})
            )
        return chain

    def numeric(slope: Any, values: list[Any], moving: list[Any], inner: dict[Any, Any]) -> Derived:
        """Both take `values`. The change also takes the rates of change of those that are `moving`."""
        rates = [sympy.Symbol(f"d{symbol}") for symbol in moving]
        change: Any = sum(slope.diff(symbol) * rate for symbol, rate in zip(moving, rates, strict=True))
        names = {value: sympy.Symbol(f"k{i}") for i, value in enumerate(values)}
        slope_function, change_function = (
            sympy.lambdify(
                [*names.values(), *more], part.xreplace(inner).xreplace(names), "math", docstring_limit=0
            )
            for part, more in ((slope, []), (change, rates))
        )
        return Derived(slope_function, change_function)

    g, f, loss = unknown("g"), unknown("f"), unknown("ℓ")
    w, h, a, z, y, target, others, total = sympy.symbols("w h a z y O Z S")
    by_weight, by_input = ((a * g[0](others + w * h)).diff(v).xreplace({others + w * h: z}) for v in (w, h))
    unit = by_weight.diff(h)
    residual = loss[0](y - target).diff(y)
    # `others` is now the sum of the other classes' exponentials.
    softmax = (sympy.log(others + sympy.exp(z)) - target * z).diff(z)

    u, x, s = sympy.symbols("u x s")
    outer = unit.xreplace({a: ((target - y) ** 2 / 2).diff(y), g[1](z): f[1](s)})
    composed = outer * g[0](z), unit.xreplace({a: outer * u}) * x
    printed = printed_gradients(target, u, x, g[0](z), g[1](z), y, f[1](s))
    pairs = [*zip(composed, printed, strict=True), (by_weight, unit * h), (by_input, unit * w)]
    slopes = {"∂e/∂w": by_weight, "∂e/∂h": by_input, "loss": residual, "cross-entropy": softmax}
    return Derivation(
        all((ours - theirs).expand() == 0 for ours, theirs in pairs),
        {name: str(slope) for name, slope in slopes.items()},
        numeric(unit, [a, g[1](z), g[2](z)], [a, z], {}),
        numeric(residual, [loss[1](y - target), loss[2](y - target)], [y], {}),
        numeric(softmax, [target, y, total], [z, others], {others + sympy.exp(z): total, z: sympy.log(y)}),
    )


Slopes = Callable[[Formula, Array], list[Array]]


class Derivatives:
    """The gradient and the Hessian of each batch's error at one set of weights, in any arithmetic.

    `batches.rows` has a row of samples for each batch. An `order` of 1 suffices for gradients. `slopes`
    gives a formula's value and derivatives at an array of points, in place of the formula's own.
    """

    def __init__(
        self,
        objective: Objective,
        weights: Array,
        batches: Batch,
        arithmetic: Arithmetic = FLOAT64,
        slopes: Slopes | None = None,
        order: int = 2,
    ) -> None:
        def at(formula: Formula, points: Array) -> list[Any]:
            found = slopes(formula, points) if slopes else formula.evaluate(points, order, arithmetic)
            return [*found, None][:3]

        self.objective, self._shares, self._matrices = objective, batches.shares, objective.blocks(weights)
        self.z: list[Array] = []
        self._inputs, self._slopes = [arithmetic.array(objective.inputs[batches.rows])], []
        for layer, (matrix, formula) in enumerate(zip(self._matrices, objective.activations, strict=True)):
            self.z.append(self._inputs[-1] @ matrix.T)
            value, *derivatives = at(formula, self.z[-1])
            self._slopes.append(derivatives)
            self._inputs.append(self._fed(layer, value, 1))
        output, targets = self._inputs.pop(), arithmetic.array(objective.targets[batches.rows])
        if objective.loss.formula:
            self._loss = at(objective.loss.formula, output - targets)[1:]
            adjoint = derivation().residual.slope(*self._loss)
        else:
            exponentials = arithmetic.operations["exp"](less_largest(output))
            self._loss = [targets, exponentials, exponentials.sum(axis=-1, keepdims=True)]
            adjoint = derivation().softmax.slope(*self._loss)
        self._adjoints = [self._shared(adjoint)]
        self._signals: list[Array] = []
        for layer in reversed(range(len(self.z))):
            self._signals.insert(0, derivation().unit.slope(self._adjoints[0], *self._slopes[layer]))
            if layer:
                self._adjoints.insert(
                    0, self._signals[0] @ self._matrices[layer][:, : objective.widths[layer]]
                )
        if objective.penalty:
            counts = self._shared(np.ones((*targets.shape[:-1], 1))).sum(axis=-2)
            self._decay = arithmetic.array(objective.decay) * counts
            self._penalty = at(objective.penalty_shape, weights)[1:]

    def gradients(self) -> Array:
        """∇e_k, a row for each batch."""
        found = flattened([_outer(*pair) for pair in zip(self._signals, self._inputs, strict=True)])
        if self.objective.penalty:
            found = found + self._decay * derivation().residual.slope(*self._penalty)
        return found

    def tangents(self, directions: Array) -> tuple[list[Array], list[Array]]:
        """The rates of change of each layer's z and of its outputs, along one direction or one a batch."""
        dz: list[Array] = []
        outputs: list[Array] = []
        for layer, block in enumerate(self.objective.blocks(directions)):
            dz.append(self._inputs[layer] @ block.swapaxes(-1, -2))
            if layer:
                dz[-1] = dz[-1] + outputs[-1] @ self._matrices[layer][:, : self.objective.widths[layer]].T
            outputs.append(derivation().unit.slope(dz[-1], *self._slopes[layer]))
        return dz, outputs

    def hessian_products(self, directions: Array) -> Array:
        """H_k times row k of `directions`, or times the one direction, a row for each batch."""
        objective, (dz, outputs), blocks = self.objective, self.tangents(directions), list[Array]()
        change = self._loss_change(outputs[-1])
        for layer, block in reversed(list(enumerate(objective.blocks(directions)))):
            signal, width = self._signals[layer], objective.widths[layer]
            change = derivation().unit.change(self._adjoints[layer], *self._slopes[layer], change, dz[layer])
            blocks.insert(0, _outer(change, self._inputs[layer]))
            if layer:
                blocks[0] = blocks[0] + _outer(signal, self._fed(layer - 1, outputs[layer - 1], 0))
                change = change @ self._matrices[layer][:, :width] + signal @ block[..., :width]
        return (
            flattened(blocks) + self._penalty_change(directions) if objective.penalty else flattened(blocks)
        )

    def curvature(self, direction: Array, dz: list[Array], outputs: list[Array]) -> Any:
        """Dᵀ H D over all of the batches, given the `tangents` along D."""
        total = (self._loss_change(outputs[-1]) * outputs[-1]).sum()
        for layer, block in enumerate(self.objective.blocks(direction)):
            bend = derivation().unit.change(self._adjoints[layer], *self._slopes[layer], 0, dz[layer])
            total += (bend * dz[layer]).sum()
            if layer:
                width = self.objective.widths[layer]
                total += 2 * ((self._signals[layer] @ block[:, :width]) * outputs[layer - 1]).sum()
        return (
            total + (self._penalty_change(direction) @ direction).sum() if self.objective.penalty else total
        )

    def _loss_change(self, change: Array) -> Array:
        if self.objective.loss.formula:
            return self._shared(derivation().residual.change(*self._loss, change))
        parts = self._loss[1] * change
        others = parts.sum(axis=-1, keepdims=True) - parts
        return self._shared(derivation().softmax.change(*self._loss, change, others))

    def _penalty_change(self, directions: Array) -> Array:
        return np.asarray(self._decay * derivation().residual.change(*self._penalty, directions))

    def _fed(self, layer: int, outputs: Array, bias: int) -> Array:
        """A layer's outputs as the next layer takes them."""
        return with_ones(outputs, bias) if any(self.objective.biased[layer + 1 : layer + 2]) else outputs

    def _shared(self, values: Array) -> Array:
        return values if self._shares is None else values * self._shares


def _outer(signals: Array, inputs: Array) -> Array:
    return np.asarray(signals.swapaxes(-1, -2) @ inputs)
