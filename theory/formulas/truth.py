"""The answer to a question that may not have been settled."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from typing import NoReturn


class Truth(Enum):
    """Test one with `is`. None of the three works as a boolean, so that "not shown" cannot pass for "no".

    `&`, `|` and `~` follow Kleene's logic. `value` is the form that JSON holds: true, false or null.
    """

    YES = True
    NO = False
    UNKNOWN = None

    def __bool__(self) -> NoReturn:
        raise TypeError("A Truth may be unknown. Compare it with `is Truth.YES` or `is Truth.NO`.")

    def __invert__(self) -> Truth:
        return self if self is Truth.UNKNOWN else Truth(self is Truth.NO)

    def __and__(self, other: Truth) -> Truth:
        return self if self is Truth.NO or other is Truth.YES else other

    def __or__(self, other: Truth) -> Truth:
        return self if self is Truth.YES or other is Truth.NO else other

    @staticmethod
    def shown(yes: bool, no: bool) -> Truth:
        """YES if the statement was proved, NO if its opposite was, and otherwise UNKNOWN."""
        return Truth.YES if yes else Truth.NO if no else Truth.UNKNOWN

    @staticmethod
    def all(parts: Iterable[Truth]) -> Truth:
        found = set(parts)
        return Truth.shown(found <= {Truth.YES}, Truth.NO in found)
