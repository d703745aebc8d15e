"""`backproof.watch`: check a training loop as it runs, unchanged."""

import os
import sys
from collections.abc import Callable
from typing import Any, Self

from backproof.checks.findings import counted
from backproof.checks.loops.coverage import check_coverage
from backproof.checks.loops.loop import Loop, answer
from backproof.checks.loops.stated import LOSS_NAMES, Stated
from backproof.frameworks.watching.patches import Watcher
from backproof.impl.rules import RULES, Rule
from backproof.readers.trace import read_setting
from backproof.reports.report import Report
from backproof.theory.errors import InputError, suggestion
from backproof.theory.formulas.formula import Formula

_USAGE = (
    "Write watch(model, optimizer, inputs, targets) or watch(model, optimizer, loader) for PyTorch, "
    "watch(mlp, inputs, targets) for scikit-learn's MLPClassifier and MLPRegressor, or "
    "watch(step, optimizer, inputs, targets, loss=loss) for a JAX step function with optax. Lightning and "
    "the Trainer of transformers take backproof.callback()."
)


def watch(
    model: Any,
    *given: Any,
    loss: str | Callable[..., Any] | None = None,
    rule: str | Rule | None = None,
    clip_norm: float | None = None,
    clip_value: float | None = None,
    schedule: str | Formula | Callable[[int], float] | None = None,
    scheduler: Any = None,
    per: str = "epoch",
    steps: int | str | None = None,
    name: str | None = None,
    loss_scale: float | None = None,
    weight_decay: float | None = None,
) -> "WatchedRun":
    """Check the steps that are taken inside a `with` block. The result's `report()` has the findings.

    Call it as `watch(model, optimizer, inputs, targets)` or `watch(model, optimizer, loader)` for PyTorch,
    as `watch(mlp, inputs, targets)` for scikit-learn, and as `watch(step, optimizer, inputs, targets,
    loss=loss)` for JAX. What is stated is checked, and what is not is inferred and reported.

    `loss` is a name, which means the mean over a step's samples, or `loss(output, target)`. `rule` is the
    name of an optimizer, or `rule(weights, gradient, state, settings)`. `schedule` gives the rate of epoch m,
    or with `per="step"` of step m. `scheduler` is a PyTorch scheduler that must set the rate. `clip_norm` and
    `clip_value` are the limits of gradient clipping. A squared error of output O and target y may be stated
    as `loss_scale`·½(O − y)², summed over the step's samples, plus ½·`weight_decay`·‖w‖².

    The update is checked at every step, and the gradient by default at the first few and then ever fewer.
    `steps=n` checks the gradient at the first n steps, and `steps="all"` at each. `name` titles the report.
    """
    stated = read_stated(
        loss, rule, clip_norm, clip_value, schedule, scheduler, per, steps, loss_scale, weight_decay
    )
    return watching(_watcher(Loop(stated), model, given), name)


def watching(watcher: Watcher, name: str | None) -> "WatchedRun":
    # pytest sets this variable to, for example, "tests/test_train.py::test_loop (call)".
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0].partition("::")[2]
    return WatchedRun(watcher, str(name or test or watcher.subject))


def read_stated(
    loss: Any = None,
    rule: Any = None,
    clip_norm: Any = None,
    clip_value: Any = None,
    schedule: Any = None,
    scheduler: Any = None,
    per: Any = "epoch",
    steps: Any = None,
    loss_scale: Any = None,
    weight_decay: Any = None,
) -> Stated:
    if loss is not None and loss_scale is not None:
        raise InputError("loss and loss_scale both state the loss. Give one of them.")
    if hasattr(schedule, "get_last_lr"):
        schedule, scheduler = None, schedule
    if scheduler is not None and not (hasattr(scheduler, "optimizer") and hasattr(scheduler, "get_last_lr")):
        raise InputError(
            f"The scheduler is a {type(scheduler).__name__}. Give scheduler= one from "
            "torch.optim.lr_scheduler, or give schedule= a formula or a function."
        )
    if not (steps in (None, "all") or (type(steps) is int and steps > 0)):
        raise InputError(
            f'steps is {steps!r}. Give the number of steps whose gradient is recomputed, 1 or more, or "all".'
        )
    return Stated(
        _choice("loss", loss, LOSS_NAMES),
        _choice("rule", rule, RULES),
        read_setting("clip_norm", clip_norm, zero=False),
        read_setting("clip_value", clip_value, zero=False),
        schedule if schedule is None or callable(schedule) else Formula.schedule(schedule),
        scheduler,
        _choice("per", str(per), ("epoch", "step")),
        steps,
        read_setting("loss_scale", loss_scale, zero=False),
        read_setting("weight_decay", weight_decay),
    )


def _choice(keyword: str, given: Any, names: Any) -> Any:
    if given is None or callable(given):
        return given
    if (name := str(given).strip().lower().replace("_", "-").replace(" ", "-")) not in names:
        raise InputError(f"{keyword}={given!r} is not known. {suggestion(name, names)}")
    return name


def _is(thing: Any, module: str, *classes: str) -> bool:
    """`isinstance` for classes named by text, without importing a framework that the user has not."""
    return module in sys.modules and isinstance(
        thing, tuple(getattr(sys.modules[module], c) for c in classes)
    )


def _watcher(loop: Loop, model: Any, given: tuple[Any, ...]) -> Watcher:
    if _is(model, "torch.nn", "Module") and len(given) in (2, 3):
        from backproof.frameworks.watching.torch_loop import TorchWatcher

        return TorchWatcher(loop, model, given[0], given[1:])
    if _is(model, "sklearn.neural_network", "MLPClassifier", "MLPRegressor") and len(given) == 2:
        from backproof.frameworks.watching.sklearn_loop import SklearnWatcher

        return SklearnWatcher(loop, model, *given)
    if (
        callable(model)
        and given
        and _is(given[0], "optax", "GradientTransformation", "MultiSteps")
        and len(given) <= 3
    ):
        from backproof.frameworks.watching.jax_loop import JaxWatcher

        return JaxWatcher(loop, model, given[0], given[1:])
    kind = type(model)
    raise InputError(
        f"Cannot watch a {kind.__name__} of {kind.__module__.partition('.')[0]} with "
        f"{counted(len(given), 'more argument')}. {_USAGE}"
    )


class WatchedRun:
    """What `watch` returns: a context manager for one block of training, with a `report()` after it."""

    def __init__(self, watcher: Watcher, subject: str) -> None:
        self._watcher, self._subject = watcher, subject
        self._entered = self._ended = False
        self._report: Report | None = None

    @property
    def is_open(self) -> bool:
        return self._entered and not self._ended

    def __enter__(self) -> Self:
        if self._entered:
            raise InputError(
                "This run has already been used in a `with` block. Call watch again for each block."
            )
        self._entered = True
        self._watcher.start()
        return self

    def __exit__(self, kind: object = None, *_: object) -> None:
        self._ended = True
        self._watcher.stop(failed=kind is not None)

    def step(self, *args: Any, **kwargs: Any) -> Any:
        """For JAX: call this in place of the step function."""
        return self._watcher.step(*args, **kwargs)

    def report(self) -> Report:
        if not self._ended:
            raise InputError(
                "Train inside `with backproof.watch(…) as run:`, and call run.report() after the block."
            )
        if self._watcher.error:
            raise self._watcher.error
        if self._report is None:
            loop = self._watcher.loop
            findings = loop.findings(self._subject)
            theory = check_coverage(loop, self._watcher.model_read(), findings, self._subject)
            self._report = Report(
                f"Training loop: {self._subject}",
                [*findings, *theory.findings],
                {"Implementation": answer(findings, loop.steps), "Theory": theory.answer},
                [*loop.plots(), *theory.exhibits],
                loop.stated.as_text(),
                [*loop.notes, *theory.notes],
            )
        return self._report
