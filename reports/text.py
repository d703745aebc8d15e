"""Values as text that is safe to show."""

import re
from typing import Any

from backproof.impl.files import plain

# Control characters, which would drive a terminal or break XML; lone surrogates; and bidirectional overrides.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text)


def cell(value: Any, *, rounded: bool = True) -> str:
    """A value as text, with floats `rounded` to six digits. Evidence is not, lest a bound turn false."""
    value = plain(value)
    match value:
        case None:
            return "–"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}" if abs(value) >= 10_000 else str(value)
        case float():
            return f"{value:.6g}" if rounded else repr(value)
        case list():
            more = f", … ({len(value):,} in all)" if len(value) > 12 else ""
            return f"[{', '.join(cell(item, rounded=rounded) for item in value[:12])}{more}]"
        case dict():
            pairs = (f"{printable(key)}: {cell(item, rounded=rounded)}" for key, item in value.items())
            return "{" + ", ".join(pairs) + "}"
    return printable(str(value))
