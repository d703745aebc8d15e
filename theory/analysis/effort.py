"""How a proof gives up: on a question that it cannot settle, or when it has done too much work.

Work is counted, never timed, so that the speed and the load of a machine change no verdict. One unit is
about one operation on intervals.
"""

import inspect
import math
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType

import flint

from backproof.theory.formulas.expression import Expr
from backproof.theory.formulas.global_state import own_settings

WORK_LIMIT = 1_500_000
PRECISION = 128  # bits
_CALLS_PER_UNIT = 8


class _Account(threading.local):
    """The work that this thread has done, and how far it may go. `obstacles` is None unless wanted."""

    spent: int = 0
    limit: float = math.inf
    obstacles: dict[Expr, None] | None = None


_account = _Account()


class Undecided(Exception):
    """One step was not settled. Another route may succeed."""


class OutOfWork(BaseException):
    """Not an `Exception`, so that no fallback, here or inside sympy, mistakes it for a failed step."""

    def __str__(self) -> str:
        return "the proof reached its limit of work"


@contextmanager
def effort(share: float = 1.0) -> Iterator[None]:
    """Run a block at the working precision, with this share of the work limit, within any outer limit."""
    outer = _account.limit
    _account.limit = min(outer, _account.spent + share * WORK_LIMIT)
    try:
        with own_settings(), flint.ctx.workprec(PRECISION):
            yield
    finally:
        _account.limit = outer


def spend(units: int) -> None:
    _account.spent += units


def check_work() -> None:
    if _account.spent > _account.limit:
        raise OutOfWork


@contextmanager
def metered() -> Iterator[None]:
    """Count the calls of a library's Python code as work, and stop it at the limit."""
    calls = 0

    def hook(frame: FrameType, event: str, _: object) -> None:
        nonlocal calls
        calls += 1
        if calls >= 1024 and event == "call" and _can_raise(frame.f_code):
            spend(calls // _CALLS_PER_UNIT)
            calls = 0
            check_work()

    previous = sys.getprofile()
    sys.setprofile(hook)
    try:
        yield
    finally:
        sys.setprofile(previous if callable(previous) else None)


def _can_raise(code: CodeType) -> bool:
    """Python ignores an exception in code that runs because an object is freed, and then drops the hook."""
    on_freeing = code.co_name == "__del__" or "weakref" in code.co_filename
    return not (on_freeing or code.co_flags & inspect.CO_GENERATOR)


def stuck_on(constant: Expr, reason: str) -> Undecided:
    """The exception for a constant whose sign or value is needed, which is noted for `obstacles`."""
    if _account.obstacles is not None:
        _account.obstacles[constant] = None
    return Undecided(reason)


@contextmanager
def obstacles() -> Iterator[dict[Expr, None]]:
    """Collects the constants that steps inside the block were stuck on, in order, as the keys."""
    outer, _account.obstacles = _account.obstacles, {}
    try:
        yield _account.obstacles
    finally:
        _account.obstacles = outer
