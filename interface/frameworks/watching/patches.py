"""Wrapping a framework's functions for the length of a `with` block.

The wrappers are set on classes and modules, never on the user's objects. So a model can be pickled and copied
inside the block, and a copy is not watched.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple

from backproof.checks.loops.coverage import ModelRead
from backproof.checks.loops.ledger import Incident, Ledger
from backproof.checks.loops.loop import Loop
from backproof.theory.errors import InputError

_ABSENT = object()


class Patches:
    def __init__(self) -> None:
        self._placed: dict[tuple[Any, str], tuple[Any, Any]] = {}

    def wrap(self, owner: Any, name: str, handler: Callable[..., Any]) -> None:
        """Calls of `owner.name` go to `handler`, with the original function before their arguments."""
        if (owner, name) in self._placed:
            return
        original = getattr(owner, name)

        @wraps(original, updated=())
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return handler(original, *args, **kwargs)

        self._placed[owner, name] = vars(owner).get(name, _ABSENT), wrapper
        setattr(owner, name, wrapper)

    @contextmanager
    def lifted(self, name: str) -> Iterator[None]:
        """Inside this block, the wrapped functions called `name` are the originals again."""
        owners = [owner for owner, each in self._placed if each == name and self._put_back(owner, name)]
        try:
            yield
        finally:
            for owner in owners:
                setattr(owner, name, self._placed[owner, name][1])

    def remove(self) -> None:
        for owner, name in reversed(self._placed):
            self._put_back(owner, name)
        self._placed.clear()

    def _put_back(self, owner: Any, name: str) -> bool:
        """Restore the original function, and say whether that was possible.

        If other code has wrapped our wrapper since, ours has to stay, so its handler must pass calls through
        once its watcher has stopped.
        """
        own, wrapper = self._placed[owner, name]
        if vars(owner).get(name) is not wrapper:
            return False
        if own is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, own)
        return True


class Watcher:
    """Observes one framework's training, and feeds a `Loop`. `stop` undoes all that `start` did.

    A check must never stop the user's training, so an `InputError` is kept in `error` for `report()` to
    raise.
    """

    def __init__(self, loop: Loop, subject: str) -> None:
        self.loop, self.subject, self.patches, self.active = loop, subject, Patches(), False
        self.error: InputError | None = None

    def start(self) -> None:
        self.active = True

    def stop(self, *, failed: bool) -> None:
        """`failed` says that the block ended with an exception."""
        self.active = False
        self.patches.remove()
        with self.guarding(self.loop.update):
            self.loop.finish()

    def step(self, *args: Any, **kwargs: Any) -> Any:
        raise InputError(
            "run.step is only for a JAX step function. In other frameworks, run the loop unchanged "
            "inside the `with` block."
        )

    def model_read(self) -> ModelRead:
        raise NotImplementedError

    def guarding(self, ledger: Ledger) -> "_Guard":
        return _Guard(self, ledger)


class _Guard(NamedTuple):
    """Swallows a check's exception, and leaves the claim undecided.

    This is a class because it is entered at every step, and `contextmanager` is slower.
    """

    watcher: Watcher
    ledger: Ledger

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, InputError):
            self.watcher.error = self.watcher.error or error
        elif isinstance(error, Exception):
            self.ledger.question(
                Incident(max(self.watcher.loop.steps, 1), f"backproof's check of this step {raised(error)}")
            )
        return isinstance(error, Exception)


def raised(error: BaseException) -> str:
    message = next(iter(str(error).strip().splitlines()), "")[:200].rstrip(".")
    return f"raises {type(error).__name__}{f' ({message})' if message else ''}"
