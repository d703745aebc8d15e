"""`backproof.callback`: watch the training of Lightning, or of the Trainer of `transformers`."""

import sys
from typing import Any

from backproof.api.watch import WatchedRun, read_stated, watching
from backproof.checks.loops.loop import Loop
from backproof.reports.report import Report
from backproof.theory.errors import InputError

_BASES = {"lightning.pytorch": "Callback", "pytorch_lightning": "Callback", "transformers": "TrainerCallback"}


def callback(*, name: str | None = None, **stated: Any) -> "WatchCallback":
    """A callback to give a trainer. It takes the keywords of `watch`, and has a `report()` after training.

    The clipping that the trainer is set to, and the scheduler of a Hugging Face Trainer, count as stated.
    """
    bases = [getattr(sys.modules[module], base) for module, base in _BASES.items() if module in sys.modules]
    if not bases:
        raise InputError(
            "backproof.callback is for Lightning or the Trainer of transformers, and neither is imported. "
            "Import one first."
        )
    read_stated(**stated)
    made: WatchCallback = type("WatchCallback", (WatchCallback, *bases), {})(name, stated)
    return made


class WatchCallback:
    """Lightning calls `on_train_start`, and `transformers` calls `on_train_begin`."""

    def __init__(self, name: str | None, stated: dict[str, Any]) -> None:
        self._name, self._stated = name, stated
        self._run: WatchedRun | None = None

    def report(self) -> Report:
        if self._run is None:
            raise InputError("The callback has seen no training. Give it to the trainer, and train first.")
        self._end(failed=True)
        return self._run.report()

    def on_train_start(self, trainer: Any, module: Any) -> None:
        algorithm = getattr(trainer.gradient_clip_algorithm, "value", "norm")
        clipping = {f"clip_{algorithm}": trainer.gradient_clip_val} if trainer.gradient_clip_val else {}
        if not trainer.optimizers:
            raise InputError("The LightningModule has no optimizer. Return one from configure_optimizers.")
        self._begin(module, trainer.optimizers[0], trainer.train_dataloader, clipping)

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        declared = {"clip_norm": args.max_grad_norm} if args.max_grad_norm else {}
        scheduler = getattr(parts["lr_scheduler"], "scheduler", parts["lr_scheduler"])
        # ReduceLROnPlateau, which has a `patience`, is stepped after evaluations and not after each step.
        if (
            "schedule" not in self._stated
            and hasattr(scheduler, "last_epoch")
            and not hasattr(scheduler, "patience")
        ):
            declared |= {"scheduler": scheduler, "per": "step"}
        self._begin(parts["model"], parts["optimizer"], parts["train_dataloader"], declared)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._end(failed=False)

    def on_exception(self, *_: Any) -> None:
        self._end(failed=True)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled copy, as in a checkpoint, has watched nothing."""
        return WatchCallback, (self._name, {})

    def _begin(self, model: Any, optimizer: Any, data: Any, declared: dict[str, Any]) -> None:
        from backproof.frameworks.watching.torch_loop import TorchWatcher

        self._end(failed=True)
        watcher = TorchWatcher(Loop(read_stated(**declared | self._stated)), model, optimizer, [data])
        watcher.data.trainer_decides = True
        self._run = watching(watcher, self._name).__enter__()
        # A LightningModule's training_step need not call its forward.
        if hasattr(model, "training_step"):
            watcher.watch_parts()

    def _end(self, *, failed: bool) -> None:
        if self._run and self._run.is_open:
            self._run.__exit__(Exception if failed else None)
