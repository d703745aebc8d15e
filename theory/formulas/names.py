"""The names of functions, however they are spelled or prefixed."""

import ast
import re
from functools import cache

from backproof.theory.formulas import catalogue
from backproof.theory.formulas.primitives import INTERNAL, PRIMITIVES

_LIBRARIES = {
    "np",
    "numpy",
    "torch",
    "f",
    "nn",
    "jnp",
    "jax",
    "lax",
    "math",
    "sympy",
    "sp",
    "scipy",
    "special",
}
_LIBRARIES |= {"mpmath", "mp", "tf", "flax", "nnx", "functional"}
UNARY = {"abs", "sign", "floor", *PRIMITIVES} - INTERNAL
_SPECIAL = {"min", "max", "where", "piecewise", "pow", "mod", "clip"}


def key_of(name: str) -> str:
    """`leaky_relu`, `LeakyReLU` and `leaky-relu` are one name."""
    return re.sub(r"(?<=[a-z]{2})[-_ ](?=[a-z]{2})", "", name.strip().lower())


@cache
def function_names(schedule: bool) -> dict[str, str]:
    names = [*catalogue.ACTIVATIONS, *catalogue.HELPERS, *sorted(UNARY | _SPECIAL)]
    names += catalogue.SCHEDULES if schedule else []
    aliases = {key: name for key, name in catalogue.ALIASES.items() if name in names}
    return {"power": "pow"} | {key_of(name): name for name in names} | aliases


def path(node: ast.expr) -> list[str]:
    if isinstance(node, ast.Attribute):
        return [*(path(node.value) if is_library(node.value) else []), node.attr.lower()]
    return [node.id.lower() if isinstance(node, ast.Name) else ""]


def is_library(node: ast.expr) -> bool:
    while isinstance(node, ast.Attribute) and node.attr.lower() in _LIBRARIES:
        node = node.value
    return isinstance(node, ast.Name) and node.id.lower() in _LIBRARIES
