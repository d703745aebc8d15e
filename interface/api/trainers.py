"""The trainer that a user names."""

import inspect
from functools import partial
from typing import NamedTuple

from backproof.checks.campaign.isolation import Watched
from backproof.checks.campaign.variety import read_supports
from backproof.impl.trainers import Trainer
from backproof.readers.code import load_function
from backproof.theory.errors import InputError, suggestion


class Named(NamedTuple):
    """A trainer and its name. `trainer` is None for backproof's own. `flags` select it on a command line."""

    trainer: Trainer | None
    name: str
    flags: tuple[str, ...] = ()

    @property
    def biases(self) -> bool:
        return bool(getattr(self.trainer, "biases", False))

    @property
    def supports(self) -> frozenset[str] | None:
        return read_supports(getattr(self.trainer, "supports", None))


def named_trainer(trainer: Trainer | str | None, fault: str | None = None) -> Named:
    if fault is not None:
        from backproof.impl.faults import FAULTS

        if trainer is not None:
            raise InputError("Both a trainer and a fault are given. Give one or the other.")
        if fault not in FAULTS:
            raise InputError(f"There is no fault {fault!r}. {suggestion(fault, FAULTS)}")
        return Named(FAULTS[fault], f"the fault {fault}", ("--fault", fault))
    if trainer is None:
        return Named(None, "backproof's own trainer")
    if isinstance(trainer, str):
        load = partial(load_function, trainer)
        watched = Watched(load(), load)
        return Named(watched, trainer, ("--trainer", trainer))
    if not callable(trainer):
        raise InputError(
            f"The trainer is a {type(trainer).__name__}. Give a function of one argument, "
            "or 'module:function'."
        )
    name, flags = getattr(trainer, "__qualname__", type(trainer).__name__), ()
    source = inspect.getsourcefile(trainer) if inspect.isfunction(trainer) and "<" not in name else None
    return Named(
        Watched(trainer),
        name,
        ("--trainer", f"{source}:{name}") if source else flags,
    )
