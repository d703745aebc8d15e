"""Functions that are defined by a line of text, and the binding of a call's arguments to one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from backproof.theory.formulas.expression import Expr

T = TypeVar("T")
# What an argument can be: a number or a formula, an option such as `staircase=True`, or a list of these.
Value = Expr | bool | str | None | tuple["Value", ...]

VARIABLES = ("t", "m")
# Arguments that change how a library computes or stores a result, and not the function.
HARMLESS = {"inplace", "name", "device", "dtype", "num_parameters", "optimizer"}
HARMLESS |= {"cycle_momentum", "base_momentum", "max_momentum"}
_INPUT_KEYWORDS = ("input", "x", "features")


class Misfit(Exception):
    """A call's arguments do not fit the function, or have values that cannot be turned into a formula."""


@dataclass(frozen=True)
class Definition:
    """`name(signature) = formula`. The signature is Python's, and calls the function's input `t` or `m`.

    A constructor, such as `LeakyReLU(negative_slope=0.01)`, has no input among its parameters: it builds a
    function, of which `formula` is the value at `t` or `m`.
    """

    name: str
    signature: str
    formula: str

    def __str__(self) -> str:
        return f"{self.name}({self.signature})"

    @cached_property
    def defaults(self) -> dict[str, str]:
        """Each parameter's default as text, which is empty if it has none."""
        parts = (part.partition("=") for part in self.signature.split(", "))
        return {name: default for name, _, default in parts if name not in ("", "*")}

    @cached_property
    def input(self) -> str | None:
        return next((name for name in self.defaults if name in VARIABLES), None)

    @cached_property
    def mentioned(self) -> frozenset[str]:
        return frozenset(re.findall(r"[A-Za-z_]\w*", self.formula))

    def bind(self, args: Sequence[T], keywords: Mapping[str, T]) -> dict[str, T]:
        """The arguments by their parameters' names, as Python would match them, but in any letter case."""
        positional = list(self.defaults)[: self.signature.count(",", 0, self.signature.find("*, "))]
        names = positional if "*, " in self.signature else list(self.defaults)
        if len(args) > len(names):
            raise Misfit("it has too many arguments")
        bound = dict(zip(names, args, strict=False))
        spellings = dict.fromkeys(_INPUT_KEYWORDS, self.input) | {key.lower(): key for key in self.defaults}
        for keyword, value in keywords.items():
            if (name := spellings.get(keyword.lower())) is None:
                raise Misfit(f"there is no argument {keyword!r}")
            if name in bound:
                raise Misfit(f"{keyword} is given twice")
            bound[name] = value
        return bound


def definitions(text: str) -> dict[str, Definition]:
    """Read lines such as `abs|absolute(t) = abs(t)`. An indented line continues the one before.

    Without `= formula`, a line means the function of that name that needs no prefix, with the same arguments.
    """
    found = {}
    for line in filter(None, re.sub(r"\n +", " ", text).splitlines()):
        head, _, formula = line.partition(" = ")
        names, _, signature = head.removesuffix(")").partition("(")
        for name in names.split("|"):
            passed = [key for key in Definition(name, signature, "").defaults if key not in HARMLESS]
            found[name] = Definition(name, signature, formula or f"{name}({', '.join(passed)})")
    return found
