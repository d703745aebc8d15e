"""`backproof.watch`: check a PyTorch or scikit-learn training loop, unchanged."""

import sys
from dataclasses import replace
from typing import Any, Self

from backproof.api.trace import report_on
from backproof.frameworks.activation_modules import is_module
from backproof.frameworks.recorder import Watcher
from backproof.frameworks.sklearn_loop import SklearnWatcher
from backproof.readers.trace import numbers, read_data, read_setting
from backproof.reports.report import Report
from backproof.theory.errors import InputError
from backproof.theory.formulas.formula import Formula

_USAGE = (
    "Write watch(model, optimizer, inputs, targets) for PyTorch, or watch(mlp, inputs, "
    "targets) for an MLPRegressor."
)


def watch(
    model: Any,
    *given: Any,
    schedule: str | Formula | None = None,
    loss_scale: float | None = None,
    weight_decay: float | None = None,
) -> "Run":
    """Record the steps that are taken inside a `with` block, to be checked by the result's `report()`.

    Call it as `watch(model, optimizer, inputs, targets)` for PyTorch, and as `watch(mlp, inputs, targets)`
    for scikit-learn's `MLPRegressor`. What is given is checked, and what is not is inferred: `schedule`
    is the optimizer's rate in cycle m, and the loss is `loss_scale`·½(O − y)² + ½·`weight_decay`·‖w‖².
    """
    neural = sys.modules.get("sklearn.neural_network")
    estimator = neural is not None and isinstance(model, neural.MLPRegressor)
    if not (estimator or is_module(model)) or len(given) != (2 if estimator else 3):
        raise InputError(f"Cannot watch a {type(model).__name__} with {len(given)} more arguments. {_USAGE}")
    stated = {
        "schedule": None if schedule is None else Formula.schedule(schedule),
        "loss_scale": read_setting("loss_scale", loss_scale, zero=False),
        "weight_decay": read_setting("weight_decay", weight_decay),
    }
    if estimator:
        return Run(SklearnWatcher(model), type(model).__name__, given, stated)
    from backproof.frameworks.torch_loop import TorchWatcher

    optimizer, inputs, targets = given
    watcher = TorchWatcher(model, optimizer, numbers("inputs", inputs)[0].shape[1:])
    return Run(watcher, type(model).__name__, (inputs, targets), stated)


class Run:
    """One watched block. Nothing is checked until `report()` is called."""

    def __init__(self, watcher: Watcher, subject: str, data: tuple[Any, ...], stated: dict[str, Any]) -> None:
        self._watcher, self._subject, self._stated = watcher, subject, stated
        self._data = read_data(*data)
        self._entered = self._ended = False
        self._report: Report | None = None

    def __enter__(self) -> Self:
        if self._entered:
            raise InputError("A run records one block. Call watch again for another.")
        self._entered = True
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended = True
        self._watcher.stop()

    def report(self) -> Report:
        if not self._ended:
            raise InputError(
                "Train inside `with backproof.watch(…) as run:`, and call run.report() after the block."
            )
        if self._report is None:
            recording = self._watcher.recording(*self._data)
            recording = replace(recording, trace=recording.trace and replace(recording.trace, **self._stated))
            inputs = {name: str(value) for name, value in self._stated.items() if value is not None}
            self._report = report_on(recording, self._subject, inputs)
        return self._report
