"""Values as text that is safe to show."""

import re
from typing import Any

from backproof.impl.files import plain

# Control characters, which would drive a terminal or break XML; lone surrogates; and bidirectional overrides.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text)


def cell(value: Any) -> str:
    """A value for a reader, with numbers rounded to six digits."""
    value = plain(value)
    match value:
        case None:
            return "–"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}" if abs(value) >= 10_000 else str(value)
        case float():
            return f"{value:.6g}"
        case list():
            more = f", … ({len(value):,} in all)" if len(value) > 12 else ""
            return f"[{', '.join(map(cell, value[:12]))}{more}]"
        case dict():
            return "{" + ", ".join(f"{printable(key)}: {cell(item)}" for key, item in value.items()) + "}"
    return printable(str(value))
