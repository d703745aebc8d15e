"""Running a PyTorch optimizer alone, on generated gradients, settings and dtypes."""

import inspect
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from backproof.checks.loops.ledger import Incident, Ledger
from backproof.frameworks.watching.patches import raised
from backproof.frameworks.watching.torch_optimizer import OptimizerWatcher
from backproof.impl.rules import RULES, Rule
from backproof.theory.errors import InputError

_STEPS, _RESTORED_BEFORE = 9, 6
_DTYPES = ("float32", "float64", "float32", "bfloat16", "float64", "float16")
_SHAPES = ((3, 2), (5,), (1,), (), (2, 3, 2), (67,), (1031,))
_CHOICES: dict[str, tuple[Any, ...]] = {
    "lr": (1e-3, 0.01, 0.1, 0.5),
    "betas": ((0.9, 0.999), (0.9, 0.95), (0.5, 0.8), (0.95, 0.98)),
    "eps": (1e-8, 1e-6, 1e-3),
    "weight_decay": (0.0, 0.01, 0.3),
    "momentum": (0.0, 0.5, 0.9),
    "dampening": (0.0, 0.0, 0.3),
    "alpha": (0.99, 0.9, 0.5),
    "rho": (0.9, 0.95, 0.5),
    "lr_decay": (0.0, 0.1),
    "initial_accumulator_value": (0.0, 0.1),
    "momentum_decay": (0.004, 0.1),
    **dict.fromkeys(
        ("nesterov", "amsgrad", "centered", "maximize", "decoupled_weight_decay"), (False, False, True)
    ),
}


@dataclass(frozen=True)
class OptimizerCase:
    """One generated trial. The first are plain, so that a fault shows in the simplest setting that has it."""

    number: int
    dtype: str = "float32"
    settings: tuple[tuple[str, Any], ...] = ()
    missing: bool = False
    restored: bool = False
    groups: bool = False

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.settings) or "the default settings"
        extras = {"some gradients missing": self.missing, "two groups and a changing rate": self.groups}
        extras[f"a save and restore before step {_RESTORED_BEFORE}"] = self.restored
        return ", ".join(
            [f"case {self.number}", self.dtype, settings, *(words for words, on in extras.items() if on)]
        )


class Refused(Exception):
    """The optimizer does not take these settings, or this dtype."""


def trials(
    kind: Any, rule: str | Rule | None, count: int, random: np.random.Generator
) -> Iterator[OptimizerCase]:
    try:
        taken = set(inspect.signature(kind).parameters)
    except ValueError:
        taken = {"lr"}
    fixed = RULES[rule].fixed if isinstance(rule, str) else {}
    for number in range(1, count + 1):
        names = [
            name for name in _CHOICES if name in taken and name not in fixed and (number > 1 or name == "lr")
        ]
        settings = {name: _CHOICES[name][random.integers(len(_CHOICES[name]))] for name in names}
        settings |= {name: value for name, value in fixed.items() if name in taken}
        if settings.get("nesterov") and "momentum" in settings:
            settings["momentum"] = 0.9
            settings.pop("dampening", None)
        extras = (random.random(3) < 0.5 * (number > 8)).tolist()
        yield OptimizerCase(
            number, _DTYPES[number % len(_DTYPES) * (number > 4)], tuple(settings.items()), *extras
        )


def run_trial(
    kind: Callable[..., Any], rule: str | Rule | None, trial: OptimizerCase, random: np.random.Generator
) -> tuple[Ledger, str | None]:
    """What was found, and the name of the rule that the optimizer followed."""
    dtype, ledger, given = getattr(torch, trial.dtype), Ledger("trainer.update"), dict(trial.settings)
    # float16 can hold the square of neither a large gradient nor a small one.
    least, most = (-1, 0.5) if trial.dtype == "float16" else (-9, 2)
    shapes = [_SHAPES[i] for i in random.choice(len(_SHAPES), 3)] if trial.number > 4 else _SHAPES[:2]
    parameters = [torch.nn.Parameter(torch.tensor(random.normal(size=shape)).to(dtype)) for shape in shapes]
    names = {id(p): f"parameter {i}" for i, p in enumerate(parameters)}
    sizes = [10 ** random.uniform(least, most, shape) for shape in shapes]
    others: dict[str, Any] = {key: given[key] / 2 for key in ("lr", "weight_decay") if key in given}

    def made() -> Any:
        groups = [{"params": parameters[:1]}, {"params": parameters[1:], **others}]
        try:
            optimizer = kind(groups if trial.groups else parameters, **given)
        except Exception as error:
            raise Refused(f"the constructor {raised(error)}") from error
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise InputError(
                f"The optimizer is a {type(optimizer).__name__}. Name a subclass of torch.optim.Optimizer."
            )
        return optimizer

    watcher = OptimizerWatcher(made(), ledger, rule, lambda p: names[id(p)], whole=True)
    # Check against the settings passed to the constructor, in case the optimizer stores them wrongly.
    watcher.told = {key: value for key, value in given.items() if not (trial.groups and key in others)}
    for step in range(1, _STEPS + 1):
        for p, size in zip(parameters, sizes, strict=True):
            gradient = size * random.normal(size=p.shape) * (random.random(p.shape) > 0.05)
            p.grad = None if trial.missing and random.random() < 0.3 else torch.tensor(gradient).to(dtype)
        idle = [(p, p.detach().clone()) for p in parameters if p.grad is None]
        try:
            if trial.restored and step == _RESTORED_BEFORE:
                saved, watcher.optimizer = deepcopy(watcher.optimizer.state_dict()), made()
                watcher.optimizer.load_state_dict(saved)
            for group in watcher.optimizer.param_groups if trial.groups and "lr" in given else ():
                group["lr"] *= 0.8
            watcher.before(step, watcher)
            watcher.gradients(1.0)
            watcher.optimizer.step()
        except (Refused, InputError):
            raise
        except Exception as error:
            if step == 1 and not idle:
                raise Refused(f"its first step {raised(error)}") from error
            ledger.refute(Incident(step, f"the optimizer {raised(error)}"))
            break
        watcher.check.add(step, watcher.after(step))
        watcher.check.catch_up()
        for p, before in idle:
            if not torch.equal(p.nan_to_num(), before.nan_to_num()):
                ledger.refute(
                    Incident(step, "this parameter has no gradient, but is moved all the same", names[id(p)])
                )
    if ledger.fault:
        ledger.fault = replace(ledger.fault, cause=f"{ledger.fault.cause} ({trial})")
    return ledger, watcher.check.rule.title if watcher.check.rule else None
