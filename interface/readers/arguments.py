"""Checks of the arguments that several commands share."""

import numbers
from collections.abc import Iterable

from backproof.theory.errors import InputError


def whole(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} is {value!r}. Give a whole number from {least:,} to {most:,}.")
    return int(value)


def real(name: str, value: object, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value < least or not value <= most:
        raise InputError(f"{name} is {value!r}. Give a number from {least:g} to {most:g}.")
    return float(value)


def assignments(pairs: Iterable[str] | None, option: str, example: str) -> dict[str, str]:
    """The values of a repeated option of the form NAME=VALUE."""
    split = [pair.partition("=") for pair in pairs or []]
    for name, sign, value in split:
        if not (name.strip() and value.strip()):
            raise InputError(
                f"{option} {name}{sign}{value} lacks a name or a value. Write it as {option} {example}."
            )
    return {name.strip(): value.strip() for name, _, value in split}
