"""`lemma`, and the lemmas and the update rule that a user names."""

import inspect
import os
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from backproof.readers.code import load_function, load_module
from backproof.theory.claims import USERS_LEMMA
from backproof.theory.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])
# A function, `file.py:name`, a file or a module for all of its lemmas, or several of these.
Lemmas = Callable[..., Any] | str | os.PathLike[str] | Iterable[Callable[..., Any] | str | os.PathLike[str]]
_MARK = "backproof_lemma"


class Located(NamedTuple):
    """A user's function. `place` is its `file.py:name` for a command line, or None if it has none."""

    function: Callable[..., Any]
    place: str | None


def lemma(function: F) -> F:
    """Mark a function as a lemma. It takes one training cycle, and returns a comparison or a list of them.

    In a report its claim is `lemma.NAME`. It stays a plain function, which another lemma may call.
    """
    _check_arguments(function, "lemma", "the cycle")
    vars(function)[_MARK] = True
    return function


def named_lemmas(lemmas: Lemmas | None) -> dict[str, Located]:
    given = (
        []
        if lemmas is None
        else [lemmas]
        if isinstance(lemmas, str) or not isinstance(lemmas, Iterable)
        else lemmas
    )
    found: dict[Callable[..., Any], str | None] = {}
    for item in given:
        if not isinstance(item, str | os.PathLike):
            _check_arguments(item, "lemma", "the cycle")
            found[item] = _place(item)
        elif ":" in (spec := os.fspath(item)) and not spec.endswith(".py"):
            _check_arguments(function := load_function(spec), "lemma", "the cycle")
            found[function] = spec
        else:
            marked = {f: f"{spec}:{name}" for name, f in vars(load_module(spec)).items() if _is_marked(f)}
            if not marked:
                raise InputError(
                    f"{spec} has no lemma. Mark one with @backproof.lemma, or write {spec}:name."
                )
            found |= marked
    # Closures from one factory share a name, and are numbered.
    counts: Counter[str] = Counter()
    named = {}
    for function, place in found.items():
        counts[name := _name(function)] += 1
        named[name + f"-{counts[name]}" * (counts[name] > 1)] = Located(function, place)
    return named


def lemma_claims(lemmas: Lemmas | None) -> list[str]:
    return [USERS_LEMMA + name for name in named_lemmas(lemmas)]


def named_rule(rule: Any) -> tuple[str, Located]:
    function = load_function(rule) if isinstance(rule, str) else rule
    _check_arguments(function, "rule", "the weights", "the gradient", "its state", "the settings")
    return _name(function), Located(function, rule if isinstance(rule, str) else _place(function))


def _is_marked(value: Any) -> bool:
    return inspect.getattr_static(value, _MARK, None) is True


def _name(function: Any) -> str:
    if isinstance(function, partial) and not hasattr(function, "__name__"):
        return _name(function.func)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def _place(function: Any) -> str | None:
    """`file.py:name`, for a function at the top of a file."""
    if not inspect.isfunction(function) or "<" in function.__qualname__:
        return None
    file = function.__code__.co_filename
    return f"{file}:{function.__qualname__}" if file.endswith(".py") and os.access(file, os.R_OK) else None


def _check_arguments(function: Any, kind: str, *arguments: str) -> None:
    wanted = f"Give a function of {', '.join(arguments)}, or 'file.py:name'."
    if not callable(function):
        raise InputError(f"The {kind} is of type {type(function).__name__}. {wanted}")
    try:
        inspect.signature(function).bind(*arguments)
    except (TypeError, ValueError) as error:
        code = getattr(function, "__code__", None)
        place = f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
        raise InputError(f"The {kind} {_name(function)}{place} cannot be called: {error}. {wanted}") from None
