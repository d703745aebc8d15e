"""A stated loss with a hand-written backward pass, as a function that finite differences can test."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import nan
from typing import Any

import numpy as np
import torch

from backproof.checks.differences import NamedArrays
from backproof.checks.loops.backward import Differentiated
from backproof.frameworks.watching.torch_graph import advice_on, handwritten_nodes, leaves_behind
from backproof.frameworks.watching.torch_modes import Float64
from backproof.frameworks.watching.torch_replay import MASKED, like
from backproof.frameworks.watching.torch_state import as_array
from backproof.theory.formulas.arithmetic import Array

# The loss, from each pass's outputs and the model's parameters by name.
Loss = Callable[[Sequence[Sequence[Any]], Mapping[str, Any]], Any]


class LossFunction:
    """The loss as a function of the outputs and parameters that reach its hand-written parts.

    `value` is the loss at `outputs` and `weights`, which are the leaves of its graph. The other leaves are
    held fixed, since a `detach()` in a stated loss is part of what the user has stated.
    """

    def __init__(
        self, loss: Loss, outputs: Sequence[Sequence[Any]], weights: Mapping[str, Any], value: Any
    ) -> None:
        self._loss, self._outputs, self._weights = loss, outputs, weights
        self._nodes = handwritten_nodes([value])
        reaching = leaves_behind(self._nodes)
        named = [*weights.items()] + [
            ("the loss" if len(each) == 1 else f"the loss of output {place}", output)
            for each in outputs
            for place, output in enumerate(each)
        ]
        # The same output of all passes makes one vector, so that many micro-batches need no more tests.
        self._varied: dict[str, list[Any]] = defaultdict(list)
        for name, leaf in named:
            if id(leaf) in reaching:
                self._varied[name].append(leaf)
        self._start = {name: _flat(leaves) for name, leaves in self._varied.items()}
        self._held = {name: np.zeros(len(x), bool) for name, x in self._start.items()}

    def differentiated(self, jumps: str | None) -> Differentiated | None:
        """None if nothing that is trained reaches a hand-written backward pass."""
        if not self._start:
            return None
        slopes = self._gradient(self._start)
        # Masked logits would set the size of the steps, so they stay as they are and count as 0.
        self._held = {
            name: ~np.isfinite(x) | ((np.abs(x) >= MASKED) & (slopes[name] == 0))
            for name, x in self._start.items()
        }
        start, advice = self._without_held(self._start), advice_on(self._nodes)
        return Differentiated(
            self._forward, self._gradient, start, self._without_held(slopes), {}, lambda: advice, jumps
        )

    def _forward(self, point: NamedArrays) -> float:
        try:
            return float(self._value(point)[0].detach())
        except Exception:
            # The loss ran on the step's own outputs, so this point is outside its domain.
            return nan

    def _gradient(self, point: NamedArrays) -> NamedArrays:
        try:
            value, leaves = self._value(point)
        except Exception:
            return {name: np.full_like(x, nan) for name, x in point.items()}
        with Float64():
            found = iter(
                torch.autograd.grad(
                    value, [leaf for each in leaves.values() for leaf in each], materialize_grads=True
                )
            )
        return self._without_held({name: _flat([next(found) for _ in each]) for name, each in leaves.items()})

    def _value(self, point: NamedArrays) -> tuple[Any, dict[str, list[Any]]]:
        """The loss at a point, and the leaves that hold that point."""
        moved = {}
        for name, leaves in self._varied.items():
            rest = np.where(self._held[name], self._start[name], point[name])
            for leaf in leaves:
                own = as_array(leaf)
                part, rest = rest[: own.size].reshape(own.shape), rest[own.size :]
                moved[id(leaf)] = like(part, leaf).to(leaf.device)
                if isinstance(leaf, torch.nn.Parameter):
                    moved[id(leaf)] = torch.nn.Parameter(moved[id(leaf)])
                moved[id(leaf)].requires_grad_()
        outputs = [[moved.get(id(output), output) for output in each] for each in self._outputs]
        weights = {name: moved.get(id(weight), weight) for name, weight in self._weights.items()}
        leaves_of = {name: [moved[id(leaf)] for leaf in leaves] for name, leaves in self._varied.items()}
        return self._loss(outputs, weights), leaves_of

    def _without_held(self, arrays: NamedArrays) -> NamedArrays:
        return {name: np.where(self._held[name], 0, x) for name, x in arrays.items()}


def _flat(tensors: Sequence[Any]) -> Array:
    return np.concatenate([as_array(tensor) for tensor in tensors], axis=None)
