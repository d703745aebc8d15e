"""Watching a PyTorch loop through its optimizer's hooks."""

from collections import Counter
from typing import Any

import numpy as np
import torch

from backproof.checks.trainer.comparison import Convention
from backproof.checks.trainer.recorded import Recording
from backproof.frameworks.recorder import Layout, Recorder, batch_limits, end_to_end, momentum_cause
from backproof.frameworks.torch_model import read_network
from backproof.impl.precision import to_numpy
from backproof.theory.errors import InputError
from backproof.theory.formulas.arithmetic import Array

# The batch size is read off the backward passes of the first steps only, as that slows them.
_COUNTED_STEPS = 3
_MOST_PARAMETERS = 4


class TorchWatcher:
    def __init__(self, model: Any, optimizer: Any, sample: tuple[int, ...]) -> None:
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise InputError(
                f"The optimizer is a {type(optimizer).__name__}. Write watch(model, optimizer, inputs, "
                "targets)."
            )
        self.model, self.optimizer, self.sample = getattr(model, "_orig_mod", model), optimizer, sample
        self.parameters, self.recorder = list(self.model.parameters()), Recorder()
        # A model that is too large to be the paper's is watched, but not recorded.
        self._recorded = self.parameters if len(self.parameters) <= _MOST_PARAMETERS else [torch.zeros(1)]
        if all(group is None for group in self._groups()):
            raise InputError("The optimizer has none of the model's parameters. Pass the one that trains it.")
        self._modes = [module.training for module in self.model.modules()]
        self._step_hooks: list[Any] = []
        self._forward_hooks: list[Any] = []
        self._rows: list[Counter[Any]] = [Counter()]
        self._eps = max(torch.finfo(p.dtype).eps for p in self.parameters)
        self._settings, self._rates_differ = self._groups(), False
        self._step: list[Any] = []
        self._dtype = np.result_type(*(to_numpy(p)[0] for p in self._recorded))
        self._views: list[Array] = []
        self._addresses: list[int] = []

    def start(self) -> None:
        layers = [module for module in self.model.modules() if isinstance(module, torch.nn.Linear)]
        if not isinstance(self.model, torch.jit.ScriptModule):
            # A function, because a copy of the model would take a method's whole object with it.
            self._forward_hooks = [
                m.register_forward_hook(lambda *args: self._count_rows(*args)) for m in layers or [self.model]
            ]
        self._step_hooks = [
            self.optimizer.register_step_pre_hook(self._before_step),
            self.optimizer.register_step_post_hook(self._after_step),
        ]

    def stop(self) -> None:
        for hook in (*self._forward_hooks, *self._step_hooks):
            hook.remove()
        self._keep_step()
        self.recorder.finish()

    def recording(self, inputs: Array, targets: Array) -> Recording:
        activations, outside, layout = read_network(self.model, self._modes, self.sample)
        # A backward pass before the loop, as a trial, would be counted to the first step.
        batch = max(max(rows.values(), default=0) for rows in self._rows[1:-1] or self._rows[:1])
        outside += self._optimizer_limits()
        trace, declared = None, Convention()
        if layout and (decay := self._decay(layout)) is None:
            outside.append("weight decays that differ from layer to layer")
        if layout and decay and not outside:
            if targets.shape[1] != 1:
                raise InputError("The model has one output. Give one target for each sample.")
            declared, problem = decay, layout.problem(inputs, targets[:, 0], *activations)
            trace = self.recorder.trace(problem, layout, self._eps, batch, declared)
        plain = isinstance(self.optimizer, torch.optim.SGD)
        group = max(filter(None, self._settings), key=lambda group: group.get("momentum", 0))
        cause = momentum_cause(group["momentum"], nesterov=group["nesterov"]) if plain else None
        outside += batch_limits(batch, len(inputs)) + ([cause] if cause else [])
        return Recording(trace, activations, outside, declared, cause, cut_short=self.recorder.cut_short)

    def _groups(self) -> list[dict[str, Any] | None]:
        """The optimizer's present settings for each parameter of the model that it trains."""
        groups = {id(p): dict(group) for group in self.optimizer.param_groups for p in group["params"]}
        return [groups.get(id(p)) if p.requires_grad else None for p in self.parameters]

    def _optimizer_limits(self) -> list[str]:
        """An optimizer of the user's own is taken for plain descent, and its steps will tell."""
        stock = next(
            kind for kind in type(self.optimizer).__mro__ if kind.__module__.startswith("torch.optim")
        )
        plain = stock in (torch.optim.SGD, torch.optim.Optimizer) and all(
            "lr" in g for g in filter(None, self._settings)
        )
        limits = {
            f"the optimizer {type(self.optimizer).__name__}": not plain,
            "parameters that the optimizer does not train": None in self._settings,
            "rates that differ from layer to layer": self._rates_differ,
        }
        return [limit for limit, met in limits.items() if met]

    def _decay(self, layout: Layout) -> Convention | None:
        """None, unless one decay applies to all the weights, and to all of the biases or none."""
        each = [
            np.full(p.numel(), float((group or {}).get("weight_decay", 0)))
            for p, group in zip(self.parameters, self._settings, strict=True)
        ]
        decays = end_to_end(each)
        biases = [bias for bias in (layout.hidden_bias, layout.output_bias) if bias is not None]
        on_weights, on_biases = (
            {*(decays[place.flat[0]] for place in places)} for places in ([layout.V, layout.u], biases)
        )
        if len(on_weights) > 1 or len(on_biases) > 1 or on_biases - on_weights - {0}:
            return None
        return Convention(1.0, float(min(on_weights)), on_biases <= on_weights)

    def _count_rows(self, module: Any, inputs: Any, output: Any) -> None:
        """Count the samples that the loss is then differentiated through."""

        def count(gradient: Any) -> None:
            rows = gradient.reshape(-1, getattr(module, "out_features", 1))
            self._rows[-1][module] += int(rows.ne(0).any(dim=1).sum())
            self._eps = max(self._eps, torch.finfo(gradient.dtype).eps)

        if getattr(output, "requires_grad", False):
            output.register_hook(count)

    def _before_step(self, *_: Any) -> None:
        """A step that calls its base class's comes here twice before it ends."""
        self._keep_step()
        if self._step:
            return
        if len(self._rows) <= _COUNTED_STEPS:
            self._note_early_step()
        rates = {float(group.get("lr", 0)) for group in self.optimizer.param_groups if group["params"]}
        self._rates_differ |= len(rates) > 1
        self._step = [self._weights(), None, rates.pop(), None]

    def _after_step(self, *_: Any) -> None:
        self._step[1::2] = self._gradient(), self._weights()

    def _keep_step(self) -> None:
        if self._step and self._step[-1] is not None:
            self.recorder.add(*self._step)
            self._step = []

    def _note_early_step(self) -> None:
        self._modes, self._settings = [module.training for module in self.model.modules()], self._groups()
        self._rows.append(Counter())
        if len(self._rows) > _COUNTED_STEPS:
            for hook in self._forward_hooks:
                hook.remove()

    def _weights(self) -> Array:
        """Making an array of a tensor is most of a step's cost, so arrays that share its memory are kept."""
        if [p.data_ptr() for p in self._recorded] != self._addresses:
            self._views = self._arrays([p.detach() for p in self._recorded])
            self._addresses = [view.ctypes.data for view in self._views]
        return self._joined(self._views)

    def _gradient(self) -> Array:
        gradients = [torch.zeros_like(p) if (g := p.grad) is None else g for p in self._recorded]
        return self._joined(self._arrays(gradients))

    def _arrays(self, tensors: list[Any]) -> list[Array]:
        """Views where NumPy can share the tensors' memory, and otherwise copies."""
        try:
            return [np.ascontiguousarray(tensor.numpy(), self._dtype) for tensor in tensors]
        except (TypeError, RuntimeError):
            return [np.ascontiguousarray(to_numpy(tensor)[0], self._dtype) for tensor in tensors]

    def _joined(self, arrays: list[Any]) -> Array:
        """A third of the time of `np.concatenate`."""
        return np.frombuffer(b"".join(arrays), self._dtype)
