"""Observing the forward passes, the losses and the backward passes of a PyTorch loop."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from torch._dynamo import OptimizedModule, trace_rules

from backproof.checks.loops.loop import Loop
from backproof.frameworks.watching.patches import Watcher
from backproof.frameworks.watching.torch_data import TorchData
from backproof.frameworks.watching.torch_graph import leaves_behind
from backproof.frameworks.watching.torch_replay import Call, ForwardPass, flattened
from backproof.frameworks.watching.torch_setup import SetupCheck
from backproof.frameworks.watching.torch_state import tensors_in
from backproof.frameworks.watching.torch_stock import STOCK_LOSSES, Stock, StockCall
from backproof.frameworks.watching.torch_window import MOST_PASSES, Window

Function = Callable[..., Any]
_WRAPPERS = (OptimizedModule, torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


def unwrapped(model: Any) -> Any:
    while isinstance(model, _WRAPPERS):
        model = model._orig_mod if isinstance(model, OptimizedModule) else model.module
    return model


class PassWatcher(Watcher):
    """Fills `window` with what happens before the next step. `backwards` counts the backward passes."""

    # Shared by all watchers, so that none mistakes another's replay for a pass of the user's loop.
    replaying: ClassVar[bool] = False

    def __init__(self, loop: Loop, model: Any, data: Sequence[Any]) -> None:
        self.model = unwrapped(model)
        super().__init__(loop, type(self.model).__name__)
        self.data, self.setup = TorchData(loop, data), SetupCheck(loop.setup, self.model)
        loop.plan.fit(sum(p.numel() for p in self.model.parameters() if not torch.nn.parameter.is_lazy(p)))
        self.window, self.backwards = Window(loop), 0
        self._modules = {id(self.model)}
        self._in_model = self._in_backward = self._was_reached = False

    @property
    def watching(self) -> bool:
        return self.active and not PassWatcher.replaying

    def start(self) -> None:
        super().start()
        # torch.compile caches a table of PyTorch's functions. Build it now, so that it holds the originals.
        trace_rules.get_torch_obj_rule_map()
        wrap, kind = self.patches.wrap, type(self.model)
        wrap(OptimizedModule, "__call__", self._calling)
        wrap(kind, "__call__", self._calling)
        if inspect.isfunction(inspect.getattr_static(kind, "forward")):
            wrap(kind, "forward", partial(self._calling, _method="forward"))
        for (owner, name), stock in STOCK_LOSSES.items():
            wrap(owner, name, partial(self._computing_loss, stock))
        wrap(torch.autograd, "backward", torch.compiler.disable(self._differentiating))
        wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", self.data.drawing)

    def watch_parts(self) -> None:
        """Watch the model's submodules too, for a loop that calls them and never the model itself."""
        for module in self.model.modules() if len(self._modules) == 1 else ():
            if next(module.parameters(), None) is not None:
                self._modules.add(id(module))
                self.patches.wrap(type(module), "__call__", self._calling)

    def _calling(
        self, original: Function, module: Any, /, *args: Any, _method: str = "__call__", **kwargs: Any
    ) -> Any:
        if torch.compiler.is_compiling() or self._in_model or not self.watching:
            return original(module, *args, **kwargs)
        inner = unwrapped(module)
        # Activation checkpointing reruns a part of the model during backward(), which is not a new pass.
        if id(inner) not in self._modules or (self._in_backward and inner is not self.model):
            return original(module, *args, **kwargs)
        one = None
        with self.guarding(self.loop.gradient):
            one = self._begin_pass(inner, _method, args, kwargs)
        self._in_model = True
        try:
            if module is inner and module._compiled_call_impl is None:
                output = original(module, *args, **kwargs)
            else:
                # The compiler must see the code that it would see unwatched.
                with self.patches.lifted("forward"):
                    output = original(module, *args, **kwargs)
        finally:
            self._in_model = False
        if one:
            with self.guarding(self.loop.gradient):
                self._end_pass(one, output)
        return output

    def _begin_pass(self, module: Any, method: str, args: Any, kwargs: Any) -> ForwardPass | None:
        loop, window, given = self.loop, self.window, list(tensors_in((args, kwargs)))
        first, differentiable = given[0] if given else None, torch.is_grad_enabled()
        if not (module.training and differentiable):
            loop.note("a pass with gradients in evaluation mode" if differentiable else "evaluation")
            self.data.evaluated(first)
        if not differentiable:
            self.setup.evaluated(module)
            return None
        if not window.backwards:
            window.checked = loop.checking
        rows = self.data.rows_of(first)
        samples = len(rows) if rows is not None else first.size(0) if first is not None and first.ndim else 1
        one = ForwardPass(module.training, any(x.grad_fn for x in given), samples, rows, self.data.iteration)
        # The pass that gives lazy parameters their shapes cannot be repeated.
        if window.checked and (loop.steps or not any(map(torch.nn.parameter.is_lazy, module.parameters()))):
            one.call, one.batches = Call(module, method, args, kwargs), list(self.data.recent)
        return one

    def _end_pass(self, one: ForwardPass, output: Any) -> None:
        parts, assemble = flattened(output)
        if one.call:
            one.call.returned(parts, assemble)
        places = {id(part): i for i, part in enumerate(parts) if getattr(part, "grad_fn", None)}
        for i in places.values():
            _on_gradient(parts[i], partial(self._reached, self.window, one, i))

    def _reached(self, window: Window, one: ForwardPass, place: int, gradient: Any) -> None:
        if gradient is not None and self.watching:
            self._was_reached = True
            window.reach(one, place, gradient, by_backward=self._in_backward)

    def _computing_loss(self, stock: Stock, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if torch.compiler.is_compiling() or not (self.watching and self.window.checked):
            return result
        if result.grad_fn and len(args) >= 2 + len(stock.arguments):
            with self.guarding(self.loop.gradient):
                call = StockCall(stock, original, args, kwargs, result)
                _on_gradient(result, partial(self._loss_reached, self.window, call))
        return result

    def _loss_reached(self, window: Window, call: StockCall, gradient: Any) -> None:
        if gradient is None or not self._in_backward:
            return
        if call in window.stock:
            call.cotangent = call.cotangent + gradient.detach()
        elif len(window.stock) <= MOST_PASSES:
            call.cotangent = gradient.detach().clone()
            window.stock.append(call)

    def _differentiating(
        self, original: Function, tensors: Any, grad_tensors: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if self._in_backward or not self.watching:
            return original(tensors, grad_tensors, *args, **kwargs)
        window, before = self.window, {}
        with self.guarding(self.loop.gradient):
            before = window.before_backward(self.model)
        self._in_backward, self._was_reached, losses = True, False, len(window.stock)
        try:
            result = original(tensors, grad_tensors, *args, **kwargs)
        finally:
            self._in_backward = False
        with self.guarding(self.loop.gradient):
            if self._was_reached or _leads_to(tensors, self.model):
                window.after_backward(self.model, before, tensors, grad_tensors)
                self.backwards += 1
            else:
                # This backward pass belongs to another model, such as a GAN's other half.
                del window.stock[losses:]
        return result


def _on_gradient(tensor: Any, hook: Any) -> None:
    # Without this, pickling a model that keeps its output warns of the hook.
    hook.__torch_unserializable__ = True
    tensor.register_hook(hook)


def _leads_to(roots: Any, model: Any) -> bool:
    leaves = leaves_behind(root.grad_fn for root in tensors_in(roots))
    return not leaves.isdisjoint(map(id, model.parameters()))
