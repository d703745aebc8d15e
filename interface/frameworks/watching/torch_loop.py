"""Watching a PyTorch loop: what is done at each step of an optimizer."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from traceback import walk_stack
from typing import Any

import numpy as np
import torch
from torch.optim import optimizer as optimizers

from backproof.checks.loops.coverage import ModelRead
from backproof.checks.loops.ledger import Incident, Ledger
from backproof.checks.loops.loop import Loop
from backproof.checks.loops.recorder import Recorder
from backproof.frameworks.watching.torch_check import check_window
from backproof.frameworks.watching.torch_optimizer import OptimizerWatcher
from backproof.frameworks.watching.torch_passes import Function, PassWatcher
from backproof.frameworks.watching.torch_scope import Sighting, model_limits, read_model
from backproof.frameworks.watching.torch_state import as_array, real
from backproof.frameworks.watching.torch_window import Window
from backproof.impl.rules import sgd
from backproof.theory.errors import InputError

_WIPED = "zero_grad() runs between the backward passes of one step, so only the last micro-batch counts"


class TorchWatcher(PassWatcher):
    def __init__(self, loop: Loop, model: Any, optimizer: Any, data: Sequence[Any]) -> None:
        # Lightning and Accelerate wrap an optimizer.
        while isinstance(inner := getattr(optimizer, "optimizer", None), torch.optim.Optimizer):
            optimizer = inner
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise InputError(
                f"The optimizer is a {type(optimizer).__name__}, and not a torch.optim.Optimizer. Write "
                "watch(model, optimizer, inputs, targets), or watch(model, optimizer, loader)."
            )
        group = torch.distributed
        if group.is_available() and group.is_initialized() and group.get_world_size() > 1:
            raise InputError(
                "Cannot watch distributed training, whose gradients come from other processes. Run the "
                "loop in one process."
            )
        super().__init__(loop, model, data)
        self._optimizers: dict[int, OptimizerWatcher] = {}
        self._names: dict[int, str] = {}
        if self._watcher_of(optimizer) is None:
            raise InputError("The optimizer has none of the model's parameters. Pass the one that trains it.")
        self._operators: set[str] = set()
        self._sighting: Sighting | None = None
        self._handles: list[Any] = []
        self._stepping: list[Any] = []
        self._latest: OptimizerWatcher | None = None
        self._wiped: tuple[int, Any] | None = None
        self._gradients_taken, self._idle_steps = False, 0
        # An embedding with `max_norm` changes its own weights in the forward pass.
        self._renormalises = any(getattr(module, "max_norm", None) for module in self.model.modules())
        self._restored = False

    def start(self) -> None:
        super().start()
        wrap, eager = self.patches.wrap, torch.compiler.disable
        wrap(torch.amp.GradScaler, "scale", eager(self._scaling))
        wrap(torch.amp.GradScaler, "step", eager(self._scaler_stepping))
        wrap(torch.optim.Optimizer, "state_dict", self._saving)
        wrap(torch.optim.Optimizer, "load_state_dict", self._loading)
        wrap(torch.nn.Module, "load_state_dict", self._loading)
        self._handles = [
            optimizers.register_optimizer_step_pre_hook(eager(self._before_step)),
            optimizers.register_optimizer_step_post_hook(eager(self._after_step)),
        ]

    def stop(self, *, failed: bool) -> None:
        for handle in self._handles:
            handle.remove()
        loop, self.window = self.loop, Window(self.loop)
        self.data.recent.clear()
        if loop.rates.skipped and not loop.steps:
            loop.setup.unseen = (
                "The GradScaler skipped every step. Train for longer, or lower its init_scale."
            )
        elif not failed:
            trained = [p for watcher in self._optimizers.values() for p in watcher.parameters]
            with self._checking(loop.setup):
                self.setup.finish(trained, loop.steps, self._idle_steps, self.backwards)
        super().stop(failed=failed)

    def model_read(self) -> ModelRead:
        with warnings.catch_warnings(action="ignore"):
            return read_model(self.model, self.data, self._operators, self._sighting)

    @contextmanager
    def _checking(self, ledger: Ledger) -> Iterator[None]:
        PassWatcher.replaying = True
        try:
            with self.guarding(ledger), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                yield
        finally:
            PassWatcher.replaying = False

    def _scaling(self, original: Function, scaler: Any, outputs: Any) -> Any:
        scaled = original(scaler, outputs)
        if self.watching:
            self.window.scaling = float(scaler.get_scale())
        return scaled

    def _scaler_stepping(
        self, original: Function, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any
    ) -> Any:
        loop, window = self.loop, self.window
        result = original(scaler, optimizer, *args, **kwargs)
        if self.watching and window is self.window and window.backwards and self._watcher_of(optimizer):
            loop.rates.skipped += 1
            loop.setup.notes["skipped"] = (
                f"The GradScaler skipped {loop.rates.skipped:,} of the steps, which is no fault."
            )
            with self.guarding(loop.order):
                self.data.stepped(window.passes)
            self.window = Window(loop)
        return result

    def _saving(self, original: Function, optimizer: Any) -> Any:
        if self.watching and (watcher := self._optimizers.get(id(optimizer))):
            with self.guarding(self.loop.update):
                watcher.saving()
        return original(optimizer)

    def _loading(self, original: Function, owner: Any, *args: Any, **kwargs: Any) -> Any:
        """Stands in for `load_state_dict` of an optimizer or of a module."""
        if self.watching:
            if isinstance(owner, torch.optim.Optimizer) and (watcher := self._watcher_of(owner)):
                watcher.loaded = True
            self._restored = True
            self.loop.note("restore")
            self.loop.epochs.restart()
        return original(owner, *args, **kwargs)

    def _name_of(self, parameter: Any) -> str:
        if id(parameter) not in self._names:
            self._names |= {id(p): name for name, p in self.model.named_parameters()}
        return self._names.setdefault(id(parameter), f"parameter {len(self._names)} (outside the model)")

    def _watcher_of(self, optimizer: Any) -> OptimizerWatcher | None:
        """Any optimizer that trains the model is watched, such as one that is made anew on resuming."""
        if id(optimizer) in self._optimizers:
            return self._optimizers[id(optimizer)]
        theirs = {id(p) for group in optimizer.param_groups for p in group["params"]}
        if theirs.isdisjoint(map(id, self.model.parameters())):
            return None
        first, stated = next(iter(self._optimizers.values()), None), self.loop.stated
        rule = stated.rule if first is None or type(first.optimizer) is type(optimizer) else None
        watcher = OptimizerWatcher(
            optimizer, self.loop.update, rule, self._name_of, whole=stated.steps == "all"
        )
        for key, old in list(self._optimizers.items()):
            if type(old.optimizer) is type(optimizer) and theirs.issuperset(map(id, old.parameters)):
                old.check.retire()
                del self._optimizers[key]
        self._optimizers[id(optimizer)] = watcher
        self.loop.updates.append(watcher.check)
        return watcher

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        """The hook before `optimizer.step`, which runs twice if that calls its base class's `step`.

        With a closure there is no gradient yet, so the closure is wrapped to take it once it has run.
        """
        if not self.watching:
            return None
        if self._stepping and _steps_under_way() > 1:
            self._stepping.append(optimizer)
            return None
        if (watcher := self._watcher_of(optimizer)) is None:
            return None
        self._stepping, self._gradients_taken = [optimizer], False
        if not callable(closure := kwargs.get("closure", args[1] if len(args) > 1 else None)):
            return self._take_gradients(watcher)

        def watched() -> Any:
            loss = closure()
            if not self._gradients_taken:
                self._take_gradients(watcher)
            return loss

        if "closure" in kwargs:
            return args, {**kwargs, "closure": watched}
        return (args[0], watched, *args[2:]), kwargs

    def _take_gradients(self, watcher: OptimizerWatcher) -> None:
        loop, window, optimizer = self.loop, self.window, watcher.optimizer
        # A GradScaler leaves it to a fused optimizer to unscale the gradients, and to skip the step.
        if (overflow := getattr(optimizer, "found_inf", None)) is not None and overflow:
            return
        unscale = 1.0 if (scale := getattr(optimizer, "grad_scale", None)) is None else float(scale)
        latest, self._latest, self._gradients_taken, repeated = self._latest, watcher, True, False
        with self.guarding(loop.update):
            if watcher.before(loop.steps + 1, latest, explained=self._restored or self._renormalises):
                loop.rates.rewound = True
                loop.epochs.restart()
            repeated, self._restored = watcher.gradients(unscale), False
        gradients = [p.grad for p in watcher.parameters if p.grad is not None]
        fresh = window.backwards or window.differentiated
        # Several optimizers, each with a part of the model, step in turn. That counts as one step of the
        # loop.
        if not fresh and (latest not in (None, watcher) or not gradients):
            self._idle_steps += not gradients
            return
        self._begin_step(watcher, gradients, unscale)
        if repeated and not fresh:
            cause = (
                f"the optimizer steps again on step {loop.steps - 1:,}'s gradient, with no backward() between"
            )
            loop.gradient.refute(Incident(loop.steps, cause))
        elif window.checked:
            self._check(watcher, unscale)
        if not window.differentiated:
            self.watch_parts()

    def _begin_step(self, watcher: OptimizerWatcher, gradients: Sequence[Any], unscale: float) -> None:
        loop, window = self.loop, self.window
        with self.guarding(loop.order):
            # A loop may drop a batch whose gradient it does not like.
            if window.wiped:
                loop.epochs.restart()
            self.data.stepped(window.differentiated)
        with self.guarding(loop.rate):
            loop.begin_step([settings["lr"] for settings in watcher.settings if "lr" in settings])
        with self.guarding(loop.setup):
            if loop.steps == 1 and watcher.check.follows(sgd) and not model_limits(self.model):
                loop.recorder = Recorder(self._weights())
            if window.value is not None and loop.losses.is_due(loop.steps):
                loop.losses.add(loop.steps, float(window.value) / window.scaling)
            if gradients and loop.norms.is_due(loop.steps) and loop.plan.wants_norm(loop.steps):
                size = torch.nn.utils.get_total_norm([real(x) for x in gradients], foreach=False)
                loop.norms.add(loop.steps, float(size) / unscale)

    def _check(self, watcher: OptimizerWatcher, unscale: float) -> None:
        loop, window = self.loop, self.window
        parameters = {
            name: p for name, p in self.model.named_parameters() if not torch.nn.parameter.is_lazy(p)
        }
        with self._checking(loop.setup):
            self.setup.step(loop.steps, parameters, watcher.parameters, window.passes, window.stock)
        with self._checking(loop.gradient):
            # One zeroed micro-batch may be dropped on purpose, and the same one each time may be a probe. So
            # a fault takes different ones on two steps in a row.
            if (lost := window.lost_batch(self.data)) is not None:
                if self._wiped and self._wiped[0] == loop.steps - 1 and not torch.equal(lost, self._wiped[1]):
                    loop.gradient.refute(Incident(loop.steps - 1, _WIPED))
                self._wiped = loop.steps, lost
            if not self._sighting and (calls := [each.call for each in window.differentiated if each.call]):
                self._sighting = Sighting(self.model, self.data, calls)
            trained = list({id(p): p for p in watcher.parameters}.values())
            self._operators |= check_window(loop, self.model, parameters, self.data, window, trained, unscale)

    def _weights(self) -> list[Any]:
        return [as_array(p) for p in self.model.parameters()]

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if not (self.watching and self._stepping and self._stepping[-1] is optimizer):
            return
        self._stepping.pop()
        if self._stepping or not self._gradients_taken:
            return
        watcher, loop = self._optimizers[id(optimizer)], self.loop
        with self.guarding(loop.update):
            loop.moved(watcher.check, watcher.after(loop.steps))
            if loop.recorder and not loop.recorder.closed:
                rate, visited = (
                    watcher.settings[0].get("lr", 0),
                    self.data.visited(self.window.differentiated),
                )
                loop.recorder.add(self._weights(), rate, loop.epochs.epoch, visited)
        self.window = Window(loop)


def _steps_under_way() -> int:
    """How many calls of `optimizer.step` are on the stack. Hooks miss the end of a step that raises."""
    codes = (frame.f_code for frame, _ in walk_stack(sys._getframe()))
    return sum(code.co_filename == optimizers.__file__ and code.co_name == "wrapper" for code in codes)
