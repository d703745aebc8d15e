"""`Comparison`: what `<=` gives in a lemma. It keeps its two sides, and is true or false only if asked."""

import dis
import sys
from contextvars import ContextVar
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np

from backproof.impl.conjecture.balls import signs
from backproof.impl.conjecture.floats import current
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.lemmas.sides import Sides

# Python keeps only the last link of `a <= b <= c` and of `p and q`. A running lemma collects the others here.
EARLIER_LINKS: ContextVar[list[Sides]] = ContextVar("earlier links")
# In floats, numbers this close (relative to their size) count as equal. Only Arb can refute a lemma.
_EQUAL = 1e-12


class Comparison:
    """The statement that all of `parts` hold. NumPy sees it as an array of booleans."""

    def __init__(self, *parts: Sides) -> None:
        self.parts = parts

    def __bool__(self) -> bool:
        caller, links = sys._getframe(1), EARLIER_LINKS.get(None)
        linked = links is not None and _is_link(caller.f_code, caller.f_lasti)
        has_remainder = any(part.remainder is not None for part in self.parts)
        holds = (linked and has_remainder) or bool(self.__array__().all())
        if holds and linked and links is not None:
            links += self.parts
        return holds

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        holds = np.True_
        for part in self.parts:
            holds = holds & _holds(part)
        return np.asarray(holds, dtype)

    def __and__(self, other: Any) -> Any:
        return (
            Comparison(*self.parts, *other.parts)
            if isinstance(other, Comparison)
            else np.asarray(self) & other
        )

    def __or__(self, other: Any) -> Any:
        if np.ndim(self) or np.ndim(other):
            return np.asarray(self) | np.asarray(other)
        return self or other

    def __invert__(self) -> Any:
        return ~np.asarray(self)

    def __mul__(self, other: Any) -> Any:
        return np.asarray(self) * other

    __rmul__ = __mul__

    def __iter__(self) -> Any:
        return iter(np.asarray(self))

    def all(self, *_: Any, **__: Any) -> "Comparison":
        return self

    def __getattr__(self, name: str) -> Any:
        """Other attributes, such as `any` and `sum`, are those of the array of booleans."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)


def _holds(part: Sides) -> Any:
    if part.remainder is not None:
        raise TypeError(
            "a comparison with O(…) is neither true nor false on one cycle, so it cannot stand in `if`, "
            "`or`, `all`, `max` or a premise; return it, alone or in a list"
        )
    gap = np.subtract(part.left, part.right)
    if current().precise:
        gap = np.asarray(signs(gap), int)
    elif part.relation == "=":
        return np.abs(gap) <= _EQUAL * np.abs(part.left)
    return gap <= 0 if part.relation == "≤" else gap < 0 if part.relation == "<" else gap == 0


@lru_cache(maxsize=1024)
def _is_link(code: CodeType, offset: int) -> bool:
    """Whether the bytecode at `offset` tests an early link of `a <= b <= c` or `p and q`, used as a value.

    An `if` does not count. Python 3.11 has one instruction for such a test. Later versions copy the value,
    and jump if the copy is false.
    """
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    at = max(i for i, step in enumerate(steps) if step.offset <= offset)
    jump = steps[at + (steps[at].opname == "TO_BOOL")].opname
    copied = (steps[at - 1].opname, steps[at - 1].arg) == ("COPY", 1)
    return jump == "JUMP_IF_FALSE_OR_POP" or (copied and jump == "POP_JUMP_IF_FALSE")
