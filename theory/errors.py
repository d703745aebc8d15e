"""The one exception that means bad input."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy; the command exits with 2."""


def suggestion(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or lists some if none is near."""
    by_lower = {choice.lower(): choice for choice in valid}
    if near := get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5):
        return f"Did you mean {by_lower[near[0]]!r}?"
    listed = ", ".join(map(repr, list(by_lower.values())[:12]))
    return f"Choose from {listed}{', …' if len(by_lower) > 12 else '.'}"
