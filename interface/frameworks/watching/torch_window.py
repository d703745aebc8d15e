"""What happens between two steps of a PyTorch optimizer."""

from collections.abc import Mapping
from typing import Any

import torch

from backproof.checks.loops.loop import Loop
from backproof.frameworks.watching.torch_data import TorchData
from backproof.frameworks.watching.torch_replay import ForwardPass
from backproof.frameworks.watching.torch_state import real, tensors_in
from backproof.frameworks.watching.torch_stock import StockCall

# A loop that never steps must not fill the memory.
MOST_PASSES = 1024


class Window:
    """What was observed since the last step. `value` is the total loss, times a GradScaler's `scaling`.

    `passes` are the forward passes, and `stock` the calls of PyTorch's losses, that a backward() went
    through. `loose` passes were differentiated by `torch.autograd.grad`, and `wiped` ones had their gradient
    zeroed before the step. If the step gets the full check (`checked`), `held` has each parameter's gradient
    from before the backward passes and `arrived` what they added, both by the parameter's id.
    """

    def __init__(self, loop: Loop) -> None:
        self.checked, self.plotted = loop.checking, loop.losses.is_due(loop.steps + 1)
        self.backwards, self.scaling = 0, 1.0
        self.value: Any = None
        self.passes: list[ForwardPass] = []
        self.loose: list[ForwardPass] = []
        self.wiped: list[ForwardPass] = []
        self.stock: list[StockCall] = []
        self.held: dict[int, Any] = {}
        self.arrived: dict[int, Any] = {}

    @property
    def differentiated(self) -> list[ForwardPass]:
        return self.passes if self.backwards else self.loose

    def reach(self, one: ForwardPass, place: int, gradient: Any, *, by_backward: bool) -> None:
        """A gradient has come to an output of the pass."""
        if self.backwards and not by_backward:
            return
        if by_backward and one in self.loose:
            self.loose.remove(one)
            one.cotangents = {}
        passes = self.passes if by_backward else self.loose
        if one not in passes and len(passes) <= MOST_PASSES:
            passes.append(one)
        if one.call:
            one.cotangents[place] = one.cotangents.get(place, 0) + gradient.detach()

    def before_backward(self, model: Any) -> dict[int, Any]:
        """Copies of the gradients that are there already."""
        if self.backwards and not any(map(_has_gradient, model.parameters())) and not self._adds_nothing():
            self.wiped = self.passes
            for each in self.passes:
                each.cotangents = {}
            self.passes, self.stock, self.arrived, self.value = [], [], {}, None
        there = {
            id(p): real(p.grad).clone()
            for p in (model.parameters() if self.checked else ())
            if _has_gradient(p)
        }
        if not self.arrived:
            self.held = there
        return there

    def _adds_nothing(self) -> bool:
        """Whether the gradient is 0 because the passes so far gave none."""
        return self.checked and not any(x.any() for x in self.arrived.values())

    def after_backward(self, model: Any, before: Mapping[int, Any], roots: Any, weights: Any) -> None:
        """`roots` and `weights` are the arguments of `torch.autograd.backward`."""
        self.backwards, weights = self.backwards + 1, list(tensors_in(weights))
        for i, root in enumerate(tensors_in(roots) if self.checked or self.plotted else ()):
            value = (real(root) * real(weights[i]) if i < len(weights) else real(root)).sum()
            value = value.to(torch.promote_types(value.dtype, torch.float32))
            self.value = value if self.value is None else self.value + value
        for p in model.parameters() if self.checked else ():
            if p.grad is not None:
                added = real(p.grad) - before[id(p)] if id(p) in before else real(p.grad).clone()
                self.arrived[id(p)] = self.arrived[id(p)] + added if id(p) in self.arrived else added

    def lost_batch(self, data: TorchData) -> Any:
        """The inputs of a micro-batch of the data whose gradient was zeroed, if there is one.

        It does not count if the gradient was taken with respect to the inputs, as in adversarial training, or
        if the same samples were used again in the step.
        """
        kept = [x for x in map(_inputs, self.passes) if x is not None]
        for each in self.wiped:
            if (inputs := _inputs(each)) is None or not each.training or inputs.requires_grad:
                continue
            alike = any(each.samples <= 2 * other.samples for other in self.passes)
            ours = each.rows is not None or data.targets_of(each).certain
            if alike and ours and not any(torch.equal(inputs, other) for other in kept):
                return inputs
        return None


def _has_gradient(parameter: Any) -> bool:
    return parameter.grad is not None and bool(real(parameter.grad).any())


def _inputs(one: ForwardPass) -> Any:
    return next(tensors_in(one.call.arguments), None) if one.call else None
