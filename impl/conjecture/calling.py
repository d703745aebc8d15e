"""Calls a user's lemma or rule. A mistake in either is bad input, and its message shows the line."""

import linecache
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from types import CodeType, FrameType
from typing import Any

import numpy as np

from backproof.impl.conjecture.balls import Unresolved
from backproof.impl.conjecture.comparison import EARLIER_LINKS, Comparison
from backproof.impl.conjecture.floats import current
from backproof.impl.conjecture.values import Value, bare, held, wrapped
from backproof.impl.conjecture.view import USERS_STATE, CycleView, PremiseMissed
from backproof.impl.cycle import Cycle
from backproof.impl.pulse import users_code
from backproof.impl.rules import State, StepSettings
from backproof.theory.errors import InputError, suggestion
from backproof.theory.lemmas.sides import Sides

# Past this many weights × samples a lemma is not watched for hangs, as `c.gradient` alone may take long.
_TIMED_SIZE = 20_000
_OWN_PACKAGES = ("backproof", "numpy", "contextlib")
_AS_A_LEMMA = (
    "Return a comparison of the cycle's numbers, such as `left <= right`, or a list of them in place of "
    "all(…). Write `==` for np.allclose, and leave a cycle out with c.assume(premise)."
)


class _WrongResult(Exception):
    """A user's function returned the wrong kind of thing. `args` are its description and the remedy."""


@dataclass(frozen=True)
class UsersCode:
    """A user's function, with its name for messages and reports."""

    function: Callable[..., Any]
    name: str

    def _called(self, kind: str, call: Callable[[], Any], where: str, *, timed: bool = True) -> Any:
        try:
            with users_code(f"The {kind} {self.name}", timed=timed):
                try:
                    return call()
                except Unresolved as signal:
                    unresolved = signal
        except InputError:
            raise
        except _WrongResult as wrong:
            what, remedy = wrong.args
            place = _shown(*self._last_return(call))
            raise InputError(f"The {kind} {self.name} returned {what}{place}\n{remedy}") from None
        except Exception as error:
            frames = [
                (frame.f_code, line)
                for frame, line in traceback.walk_tb(error.__traceback__)
                if frame.f_globals.get("__name__", "").partition(".")[0] not in _OWN_PACKAGES
            ]
            own = [frame for frame in frames if frame[0].co_filename == frames[0][0].co_filename]
            place = _shown(*own[-1]) if own else _shown(self._code, None)
            raise InputError(
                f"The {kind} {self.name} raised {type(error).__name__} {where}{place}\n{error}"
            ) from error
        raise unresolved

    @property
    def _code(self) -> CodeType | None:
        function = self.function.func if isinstance(self.function, partial) else self.function
        return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)

    def _last_return(self, call: Callable[[], Any]) -> tuple[CodeType | None, int | None]:
        """Call the function again, to find the line at which it returns."""
        lines: list[int | None] = [None]

        def note(frame: FrameType, event: str, _: Any) -> None:
            if event == "return" and frame.f_code is self._code:
                lines.append(frame.f_lineno)

        usual = sys.getprofile()
        sys.setprofile(note)
        try:
            call()
        except Exception:
            pass
        finally:
            sys.setprofile(usual)
        return self._code, lines[-1]


class UsersLemma(UsersCode):
    """A user's lemma, as the `sides` of an `Inequality`. It gives none on a cycle that fails a premise."""

    def __call__(self, cycle: Cycle) -> list[Sides]:
        objective, steps = cycle.case.objective, len(cycle.batches)
        where = f"on cycle {cycle.m}, of {steps} step{'s' * (steps != 1)}"
        timed = objective.size * objective.samples < _TIMED_SIZE
        return self._called("lemma", partial(self._stated, cycle), where, timed=timed)  # type: ignore[no-any-return]

    def _stated(self, cycle: Cycle) -> list[Sides]:
        token = EARLIER_LINKS.set(links := list[Sides]())
        try:
            parts, claimed_links = [], []
            for part in _parts(self.function(CycleView(cycle))):
                # Taken at once, or a generator's next `assume` would drop them as links of its premises.
                parts.append(part)
                claimed_links += links
                links.clear()
            return [*parts, *claimed_links, *links]
        except PremiseMissed:
            return []
        except OverflowError:
            # As from math.exp, on a cycle that blows up.
            raise Unresolved from None
        finally:
            EARLIER_LINKS.reset(token)


def _parts(result: Any) -> Iterator[Sides]:
    if isinstance(result, Comparison):
        for part in result.parts:
            np.broadcast_shapes(*map(np.shape, (part.left, part.right, part.remainder)))
            yield part
    elif isinstance(result, Iterable) and not isinstance(result, Value | str | np.ndarray):
        for item in result.values() if isinstance(result, dict) else result:
            yield from _parts(item)
    else:
        raise _WrongResult(_described(result), _AS_A_LEMMA)


class RuleSettings(StepSettings):
    """Each setting can be read as an attribute or as a key."""

    def __getitem__(self, name: str) -> Any:
        known = {"rate": self.rate, "lr": self.rate, "cycle": self.cycle, "step": self.step, **self.options}
        if name not in known:
            raise KeyError(f"there is no setting {name!r}. {suggestion(name, known)}")
        return known[name]

    def get(self, name: str, default: Any = 0) -> Any:
        try:
            return self[name]
        except KeyError:
            return default

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None


class UsersRule(UsersCode):
    """A user's update rule, as a `Rule`.

    The user's function gets copies, so it may change its arguments. Its first state is {}, or else None or 0:
    whichever it accepts first.
    """

    def __call__(
        self, weights: Any, gradient: Any, state: State, settings: StepSettings
    ) -> tuple[Any, State]:
        where = f"at step {settings.step} of cycle {settings.cycle}"
        errors = []
        for start in [state[USERS_STATE]] if state else [{}, None, 0]:
            try:
                step = partial(self._step, weights, gradient, start, settings)
                return self._called("rule", step, where)  # type: ignore[no-any-return]
            except InputError as error:
                if not isinstance(error.__cause__, Exception):
                    raise
                errors.append(error)
        raise errors[0]

    def _step(self, weights: Any, gradient: Any, state: Any, settings: StepSettings) -> tuple[Any, State]:
        arguments, rate, options = (weights.copy(), gradient), settings.rate, settings.options
        if current().precise:
            arguments, rate = tuple(map(wrapped, arguments)), wrapped(rate)  # type: ignore[assignment]
            options = {**options, "momentum": wrapped(current().numbers.array(options["momentum"]))}
        state = held(deepcopy(state)) if current().precise else deepcopy(state)
        result = self.function(*arguments, state, RuleSettings(rate, settings.cycle, settings.step, options))
        if not (
            isinstance(result, tuple | list) and len(result) == 2 and np.shape(result[0]) == weights.shape
        ):
            raise _WrongResult(_described(result), "Return (weights, state), with weights of the same shape.")
        new, state = result
        stateless = state is None or (isinstance(state, dict | tuple | list) and not state)
        return bare(new), {} if stateless else {USERS_STATE: state}


def _described(result: Any) -> str:
    if result is None or isinstance(result, bool | np.bool_):
        return "None" if result is None else f"the bool {result}"
    if isinstance(result, Value | np.ndarray | float | int):
        return "an array" if np.ndim(result) else "a number"
    return f"an object of type {type(result).__name__}"


def _shown(code: CodeType | None, line: int | None) -> str:
    if code is None:
        return "."
    line = line or code.co_firstlineno
    text = linecache.getline(code.co_filename, line).strip()
    return f", in {code.co_filename}, line {line}" + (f":\n    {text}" if text else ".")
