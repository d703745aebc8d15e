"""Schedules as code: PyTorch's schedulers, and functions of the step, as in optax and Keras."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from typing import Any

import numpy as np

from backproof.checks.audit.scheduler_code import Rates
from backproof.checks.kernels.kernel import KernelError
from backproof.frameworks.activation_modules import name_of
from backproof.frameworks.calling import user_code
from backproof.frameworks.operations import operand
from backproof.frameworks.python_tracing import trace_python, with_symbols
from backproof.impl.precision import EPSILONS, is_widened, to_numpy
from backproof.impl.pulse import users_code
from backproof.theory.errors import InputError
from backproof.theory.formulas.definitions import HARMLESS, Definition, Value
from backproof.theory.formulas.expansion import expand
from backproof.theory.formulas.expression import VARIABLE, Expr, varies
from backproof.theory.formulas.schedulers import LIST_PARTS, NO_FORMULA, SCHEDULERS

_TORCH, _KERAS = SCHEDULERS["torch.optim.lr_scheduler"], SCHEDULERS["keras.optimizers.schedules"]
# Steps are run in groups of this many. The watch for code that hangs times each group as one call.
_STRETCH = 1_000


def is_scheduler(thing: Any) -> bool:
    """A scheduler changes its optimizer's rates at each `step()`."""
    return not isinstance(thing, type) and hasattr(thing, "step") and hasattr(thing, "optimizer")


def built(code: Any, lr: float | None) -> Any:
    """The scheduler or function of the step that `code` is, or that it returns when called.

    A function whose first parameter is an optimizer is called with an SGD whose rate is `lr`.
    """
    if is_scheduler(code):
        return code
    if not callable(code):
        raise InputError(f"An implementation is a scheduler or a function, not a {type(code).__name__}.")
    try:
        first = next(iter(inspect.signature(code).parameters), None)
    except ValueError:
        return code
    arguments = [_optimizer(name_of(code), lr)] if first in ("optimizer", "optim", "opt") else []
    if first and not arguments and not isinstance(code, type):
        return code
    try:
        with users_code(name_of(code), timed=False), user_code():
            made = code(*arguments)
    except KernelError as error:
        raise InputError(
            f"Calling {name_of(code)} {error}. Name a function that builds the scheduler."
        ) from error
    made = next(filter(is_scheduler, made), made) if isinstance(made, tuple) else made
    if not (is_scheduler(made) or callable(made)):
        raise InputError(f"{name_of(code)} returns a {type(made).__name__}. Make it return the scheduler.")
    return made


def groups_of(code: Any) -> int:
    return len(code.optimizer.param_groups) if is_scheduler(code) else 1


def rates_of(code: Any, start: int, count: int) -> list[Rates]:
    """Up to `count` rates for each parameter group. A copy of a scheduler goes on from its current step."""
    name = name_of(code)
    if not is_scheduler(code):
        return _at_once(code, start, count) or _collected(name, start, count, lambda step: [code(step)])
    _check_has_rates(code)
    done, twin = _steps_done(code), _copied(code)

    def rates(step: int) -> list[Any]:
        if step > start + done:
            twin.step()
        return [float(group["lr"]) for group in twin.optimizer.param_groups]

    return _collected(
        name, start + done, max(min(count, getattr(code, "total_steps", done + count) - done), 1), rates
    )


def expression_of(code: Any, group: int) -> Expr:
    """The rate as a formula in the number of steps taken. The caller checks it against the rates."""
    _check_has_rates(code)
    try:
        with users_code(name_of(code)), user_code():
            return _of_scheduler(code, group) if is_scheduler(code) else _of_function(code)
    except KernelError as error:
        raise InputError(
            f"Cannot read a formula from {name_of(code)}: given a symbol for the step, it {error}. "
            "Sampled rates never decide (A2), so give the formula as text; "
            "schedule --impl can then check the code against it."
        ) from error


def is_stock_keras(code: Any) -> bool:
    return type(code).__module__.startswith("keras") and type(code).__name__ in _KERAS


def _check_has_rates(code: Any) -> None:
    if type(code).__name__ == "ReduceLROnPlateau":
        raise InputError(f"{NO_FORMULA}.")


def _optimizer(name: str, lr: float | None) -> Any:
    if lr is None or lr < 0:
        raise InputError(f"{name} needs an optimizer. Give the optimizer's rate, as in --param lr=0.1.")
    import torch

    return torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=lr, momentum=0.9)


def _steps_done(scheduler: Any) -> int:
    parts = getattr(scheduler, "_schedulers", None) or [scheduler]
    return max(int(getattr(scheduler, "last_epoch", None) or getattr(parts[0], "last_epoch", 0)), 0)


def _copied(scheduler: Any) -> Any:
    """A deep copy that shares the weights and the optimizer's state, which a scheduler never changes."""
    optimizer = scheduler.optimizer
    shared = [optimizer.state, *(weight for group in optimizer.param_groups for weight in group["params"])]
    try:
        with user_code():
            return deepcopy(scheduler, {id(each): each for each in shared})
    except KernelError as error:
        raise InputError(f"Copying {name_of(scheduler)} {error}. Give a function of the step.") from error


def _at_once(function: Callable[[Any], Any], start: int, count: int) -> list[Rates]:
    """All the rates in one call if the function returns JAX arrays, as single steps are slow; else []."""
    if jax := sys.modules.get("jax"):
        with suppress(KernelError), users_code(name_of(function)), user_code():
            if isinstance(function(start), jax.Array):
                values, eps = to_numpy(jax.vmap(function)(np.arange(start, start + count)))
                return [Rates(name_of(function), start, values.astype(float).reshape(count), eps)]
    return []


def _collected(name: str, first: int, count: int, rates: Callable[[int], list[Any]]) -> list[Rates]:
    rows: list[Any] = []
    failure, eps = None, EPSILONS["float64"]
    try:
        while len(rows) < count:
            with users_code(name), user_code():
                for step in range(first + len(rows), first + min(len(rows) + _STRETCH, count)):
                    given = rates(step)
                    eps = max(eps, eps if type(given[0]) in (int, float) else to_numpy(given[0])[1])
                    rows.append([*map(float, given)])
    except KernelError as error:
        if not rows and isinstance(error.__cause__, TypeError):
            raise InputError(
                f"At its first step, {name} {error}. Make it take the step's number and return the rate."
            ) from error
        failure = str(error)
    columns = np.array(rows, float).T if rows else np.empty((1, 0))
    return [
        Rates(name, first, each, EPSILONS["float32"] if is_widened(each) else eps, failure)
        for each in columns
    ]


def _of_function(function: Any) -> Expr:
    if is_stock_keras(function):
        return _expanded(_KERAS[type(function).__name__], function.get_config())
    try:
        with user_code():
            return trace_python(function)
    except KernelError as error:
        if "jax" not in sys.modules:
            raise
        from backproof.frameworks.jax_tracing import trace_jax

        try:
            with user_code():
                return trace_jax(function, "float64", ())
        except KernelError:
            raise error from None


def _of_scheduler(scheduler: Any, group: int) -> Expr:
    kind, settings = type(scheduler), scheduler.optimizer.param_groups[group]
    name = kind.__name__ if kind.__module__ == "torch.optim.lr_scheduler" else None
    lr = operand(
        float(scheduler.base_lrs[group] if hasattr(scheduler, "base_lrs") else settings["initial_lr"])
    )
    parts = (
        [_of_scheduler(part, group) for part in scheduler._schedulers]
        if hasattr(scheduler, "_schedulers")
        else []
    )
    known = vars(scheduler) | {"lr": lr}
    match name:
        case "ChainedScheduler":
            return reduce(lambda product, part: product * (part / lr), parts)
        case "SequentialLR":
            return LIST_PARTS["joined"](parts, [*map(operand, scheduler._milestones)])
        case "LambdaLR":
            known["lr_lambda"] = _of_function(scheduler.lr_lambdas[group])
        case "MultiplicativeLR":
            if varies(factor := _of_function(scheduler.lr_lambdas[group])):
                raise KernelError("multiplies by another factor at each step")
            return lr * factor**VARIABLE
        case "MultiStepLR":
            known["milestones"] = sorted(scheduler.milestones.elements())
        case "CyclicLR" if scheduler._scale_fn_custom is None:
            up = round(scheduler.total_size * scheduler.step_ratio, 6)
            known |= {"base_lr": lr, "max_lr": scheduler.max_lrs[group], "step_size_up": up}
            known |= {"step_size_down": scheduler.total_size - up, "scale_mode": "cycle"}
        case "OneCycleLR":
            phases, top = scheduler._schedule_phases, operand(settings["max_lr"])
            known |= {
                "max_lr": top,
                "div_factor": top / lr,
                "final_div_factor": lr / operand(settings["min_lr"]),
            }
            known |= {"pct_start": operand(phases[0]["end_step"] + 1) / scheduler.total_steps}
            known |= {"anneal_strategy": scheduler._anneal_func_type, "three_phase": len(phases) == 3}
        case _ if name not in _TORCH or name == "CyclicLR":
            return trace_python(lambda step: _rate_at(scheduler, step, group))
    return _expanded(_TORCH[kind.__name__], known)


def _rate_at(scheduler: Any, step: Any, group: int) -> Any:
    """The rate that a user's own scheduler gives, by calling its `get_lr` with a symbol for the step."""
    if type(scheduler).step.__module__ != "torch.optim.lr_scheduler":
        raise KernelError("has a step method of its own")
    twin = with_symbols(scheduler)
    twin.optimizer = _copied(scheduler).optimizer
    # A rate computed from the previous rate has no formula in the step. None makes such code raise.
    twin._last_lr = None
    for settings in twin.optimizer.param_groups:
        settings["lr"] = None
    twin.last_epoch, twin._step_count = step, step + 1
    return twin.get_lr()[group]


def _expanded(row: Definition, known: dict[str, Any]) -> Expr:
    def value(given: Any) -> Value:
        if isinstance(given, list | tuple):
            return tuple(map(value, given))
        return given if isinstance(given, bool | str | None) else operand(given)

    wanted = (row.defaults.keys() | {"lr"}) & row.mentioned - HARMLESS
    return expand(row, {name: value(known[name]) for name in wanted & known.keys()})
