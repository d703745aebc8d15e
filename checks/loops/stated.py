"""What the user says that a loop does."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from backproof.impl.rules import Rule
from backproof.theory.formulas.formula import Formula

# Each name that `loss=` accepts, and the recognised losses that satisfy it.
LOSS_NAMES = {
    "squared": ("squared",),
    "mse": ("squared",),
    "cross-entropy": ("cross-entropy", "binary cross-entropy"),
    "nll": ("cross-entropy",),
    "binary-cross-entropy": ("binary cross-entropy",),
    "bce": ("binary cross-entropy",),
    "bce-with-logits": ("binary cross-entropy",),
    "l1": ("absolute",),
    "mae": ("absolute",),
    "huber": ("Huber",),
    "smooth-l1": ("Huber",),
}


@dataclass(frozen=True)
class Stated:
    """The keywords of `backproof.watch`. What is None is inferred."""

    loss: str | Callable[..., Any] | None = None
    rule: str | Rule | None = None
    clip_norm: float | None = None
    clip_value: float | None = None
    schedule: Formula | Callable[[int], float] | None = None
    scheduler: Any = None
    per: str = "epoch"
    steps: int | str | None = None
    loss_scale: float | None = None
    weight_decay: float | None = None

    @property
    def states_loss(self) -> bool:
        return self.loss is not None or self.loss_scale is not None

    def as_text(self) -> dict[str, str]:
        given = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}
        return {
            name: str(value)
            if isinstance(value, str | int | float | Formula)
            else getattr(value, "__name__", type(value).__name__)
            for name, value in given.items()
        }
