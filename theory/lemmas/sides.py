"""`Sides`: what an inequality says of one cycle."""

from typing import Any, Literal, NamedTuple


class Sides(NamedTuple):
    """Two numbers or arrays, which stand in `relation` entry by entry.

    With a `remainder`, the relation holds up to a constant times it: left ≤ right + O(remainder).
    """

    left: Any
    right: Any
    relation: Literal["≤", "<", "="] = "≤"
    remainder: Any = None
