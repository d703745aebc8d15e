"""`trainer.setup` for PyTorch: faults in how the model, the loss and the optimizer are put together."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from backproof.checks.findings import counted
from backproof.checks.loops.ledger import Incident, Ledger
from backproof.frameworks.watching.torch_replay import ForwardPass
from backproof.frameworks.watching.torch_state import real
from backproof.frameworks.watching.torch_stock import StockCall

_MODULES = torch.nn.modules


def _depends_on_mode(module: Any) -> bool:
    if isinstance(module, _MODULES.dropout._DropoutNd):
        return bool(module.p)
    return isinstance(module, _MODULES.batchnorm._NormBase) and module.track_running_stats


def _glimpse(parameter: Any) -> Any:
    """A cheap fingerprint of a parameter, to tell later whether it has changed."""
    return real(parameter).sum(dtype=torch.float32).cpu()


class SetupCheck:
    def __init__(self, ledger: Ledger, model: Any) -> None:
        self.ledger, self.model = ledger, model
        self._began_training, self._was_training, self._was_random = model.training, False, False
        self._evaluated = False
        self._orphans: dict[str, tuple[int, Any, Any]] = {}
        self._start = [(p, _glimpse(p)) for p in model.parameters() if not torch.nn.parameter.is_lazy(p)]

    def evaluated(self, module: Any) -> None:
        """Note a forward pass that runs with gradients off."""
        self._evaluated |= not module.training
        if (
            module.training
            and "evaluation" not in self.ledger.notes
            and any(map(_depends_on_mode, module.modules()))
        ):
            self.ledger.notes["evaluation"] = (
                "A pass without gradients runs in training mode, with dropout on and batch statistics "
                "updated. If that is validation, call model.eval() before it."
            )

    def step(
        self,
        step: int,
        parameters: Mapping[str, Any],
        trained: Sequence[Any],
        passes: Sequence[ForwardPass],
        stock: Sequence[StockCall],
    ) -> None:
        """`trained` are the parameters of the optimizer that steps."""
        names, listed = {id(p): name for name, p in parameters.items()}, set()
        for p in trained:
            if id(p) in listed and p.grad is not None:
                self.ledger.refute(
                    Incident(
                        step,
                        "this parameter is listed twice in the optimizer, so it is stepped twice",
                        names.get(id(p)),
                    )
                )
            listed.add(id(p))
        for name, p in parameters.items():
            if (
                id(p) not in listed
                and name not in self._orphans
                and p.grad is not None
                and real(p.grad).any()
            ):
                self._orphans[name] = step, p, _glimpse(p)
        for cause in filter(None, map(StockCall.misuse, stock)):
            self.ledger.refute(Incident(step, cause))
        if passes:
            self._check_mode(step, passes)

    def _check_mode(self, step: int, passes: Sequence[ForwardPass]) -> None:
        """Refute training in evaluation mode, unless the model was in it from the start, as if on purpose."""
        if any(each.training for each in passes):
            self._was_training = True
            self._was_random |= any(each.call and each.call.is_random for each in passes)
            return
        affected = (
            f"module {name} ({type(m).__name__})"
            for name, m in self.model.named_modules()
            if _depends_on_mode(m)
        )
        name = next(affected, None)
        if name is None and not self._was_random:
            return
        if self._was_training or (self._began_training and self._evaluated):
            cause = (
                "the model trains in evaluation mode, with dropout off and batch statistics frozen; "
                "model.train() is missing after model.eval()"
            )
            self.ledger.refute(Incident(step, cause, name))
        else:
            self.ledger.notes["mode"] = "The model trains in evaluation mode from the first step."

    def finish(self, trained: Sequence[Any], steps: int, idle_steps: int, backwards: int) -> None:
        """`trained` are the parameters of all the optimizers that stepped. An idle step had no gradient."""
        listed = set(map(id, trained))
        for name, (step, p, glimpse) in self._orphans.items():
            if id(p) not in listed and torch.equal(glimpse, _glimpse(p)):
                cause = (
                    "this parameter gets a gradient, but is not in the optimizer, so it is never trained; "
                    "add it, or set requires_grad = False"
                )
                self.ledger.refute(Incident(step, cause, name))
        if idle_steps and not (steps or backwards):
            self.ledger.refute(Incident(1, "the optimizer never gets a gradient; loss.backward() is missing"))
        if backwards and not steps:
            if all(torch.equal(glimpse, _glimpse(p)) for p, glimpse in self._start):
                cause = (
                    f"the optimizer never steps in {counted(backwards, 'call')} of backward(); "
                    "optimizer.step() is missing"
                )
                self.ledger.refute(Incident(1, cause))
            else:
                self.ledger.question(
                    Incident(
                        1, "the weights change, but not by optimizer.step(); update them in an Optimizer"
                    )
                )
