"""The claims that findings are about. Each is declared in a TOML file of this folder."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

# Reports follow the proof, in this order.
PARTS = ("Assumptions", "Implementation", "Lemmas", "Theorem", "Other methods", "Repairs")
LEMMAS = tuple(
    f"lemma-{number}.{strength}" for number in ("4.4", "4.5") for strength in ("paper", "local", "exact")
)


@dataclass(frozen=True)
class Claim:
    """`statement` is prose with LaTeX between dollar signs. `limit` says what a pass does not show."""

    label: str
    title: str
    part: str
    statement: str
    depends: Sequence[str] = ()
    limit: str = ""


@cache
def claims() -> dict[str, Claim]:
    sources = [file for file in files(__name__).iterdir() if file.name.endswith(".toml")]
    return {
        label: Claim(label, **fields)
        for source in sources
        for label, fields in tomllib.loads(source.read_text(encoding="utf-8")).items()
    }
