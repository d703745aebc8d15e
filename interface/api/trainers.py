"""The trainer that a user names."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from backproof.impl.case import Case
from backproof.impl.trainers import Trainer
from backproof.readers.code import load_function
from backproof.theory.errors import InputError, suggestion

_load = cache(load_function)


@dataclass(frozen=True)
class _ByName:
    """Crosses to another process as text, and is loaded again there."""

    spec: str

    def __call__(self, case: Case) -> Iterable[tuple[Any, Any]]:
        return _load(self.spec)(case)  # type: ignore[no-any-return]


class Named(NamedTuple):
    """`flags` name it on a command line, where that is possible. Without `trainer`, it is backproof's own."""

    trainer: Trainer | None
    name: str
    flags: tuple[str, ...] = ()
    biases: bool = False


def named_trainer(trainer: Trainer | str | None, fault: str | None = None) -> Named:
    if fault is not None:
        from backproof.impl.faults import FAULTS

        if trainer is not None:
            raise InputError("Both a trainer and a fault are given. Give one or the other.")
        if fault not in FAULTS:
            raise InputError(f"There is no fault {fault!r}. {suggestion(fault, FAULTS)}")
        return Named(FAULTS[fault].trainer, f"the fault {fault}", ("--fault", fault))
    if trainer is None:
        return Named(None, "backproof's own trainer")
    if isinstance(trainer, str):
        return Named(
            _ByName(trainer), trainer, ("--trainer", trainer), bool(getattr(_load(trainer), "biases", False))
        )
    if not callable(trainer):
        raise InputError(
            f"The trainer is a {type(trainer).__name__}. Give a function of one argument, "
            "or 'module:function'."
        )
    name, flags = getattr(trainer, "__qualname__", type(trainer).__name__), ()
    source = inspect.getsourcefile(trainer) if inspect.isfunction(trainer) and "<" not in name else None
    return Named(
        trainer,
        name,
        ("--trainer", f"{source}:{name}") if source else flags,
        bool(getattr(trainer, "biases", False)),
    )
