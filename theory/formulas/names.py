"""The names of functions, parameters and libraries, however they are spelled."""

import ast
import re
import unicodedata
from functools import cache

from backproof.theory.formulas import catalogue
from backproof.theory.formulas.libraries import EXPORTS, IMPORTS, LIBRARIES
from backproof.theory.formulas.primitives import INTERNAL, PRIMITIVES

UNARY = {"abs", "sign", "floor", *PRIMITIVES} - INTERNAL
_SPECIAL = {"min", "max", "where", "piecewise", "pow", "mod"}
VARIABLE_WORDS = {"input", "inputs", "step", "epoch", "cycle", "round"}
# Names that are never taken for the variable: settings such as lr, and non-numbers such as nan.
SETTING = re.compile(
    r"(.*_)?(lr|rate|eta|alpha|beta|gamma|delta|lambda?|mu|sigma|tau|kappa|omega|phi|eps|epsilon|decay|slope"
    r"|scale|weight|bias|factor|size|max|min)(_.*|\d+)?|(total|warmup)_.*|warmup|self|inf|nan|true|false"
)
_ROOTS = {*IMPORTS, *(module.partition(".")[0] for module in (*LIBRARIES, *EXPORTS))}
_GREEK_LETTER = re.compile(r"GREEK (?:(CAPITAL|SMALL) LETTER |LUNATE )?(\w+)(?: SYMBOL)?")


def key_of(name: str) -> str:
    """`leaky_relu`, `LeakyReLU` and `leaky-relu` are one name."""
    return re.sub(r"(?<=[a-z]{2})[-_ ](?=[a-z]{2})", "", name.strip().lower())


def function_key(name: str) -> str:
    """σ is the sigmoid, and Φ the normal distribution function."""
    return key_of({"sigma": "sigmoid", "Phi": "ndtr"}.get(name, name))


def greek_name(character: str) -> str | None:
    """`beta` for β, and `Phi` for Φ."""
    letter = _GREEK_LETTER.fullmatch(unicodedata.name(unicodedata.normalize("NFKC", character)[0], ""))
    if letter is None:
        return None
    name = letter[2].lower().replace("lamda", "lambda")
    return name.capitalize() if letter[1] == "CAPITAL" else name


def parameter_name(typed: str) -> str:
    """`β`, `\\beta` and `Beta` are one name, as are `α₁` and `alpha_1`. `T` and `t` are two."""
    name = re.sub(r"[₀-₉]+", lambda digits: "_" + digits[0], re.sub(r"[\\{}\s]", "", typed))
    name = "".join(greek_name(character) or unicodedata.normalize("NFKC", character) for character in name)
    name = re.sub(r"^var(?=epsilon|theta|phi|rho|kappa)|(?<=^lambda)_$", "", name)
    return name if len(name.partition("_")[0]) == 1 else name.lower()


@cache
def function_names(schedule: bool) -> dict[str, str]:
    """The names that need no prefix, by their keys."""
    names = [*catalogue.SCHEDULES] if schedule else []
    names += [*catalogue.ACTIVATIONS, *catalogue.HELPERS, *sorted(UNARY | _SPECIAL)]
    own = {key_of(name): name for name in names}
    aliases = {key: name for key, name in catalogue.ALIASES.items() if name in names}
    return own | {key: name for key, name in aliases.items() if key not in own}


def gate_of(text: str) -> str | None:
    """The activation inside a gated layer, such as silu for `SwiGLU`."""
    named = re.fullmatch(r"\s*(?:\w+\.)*([\w -]+?)\s*(?:\(\s*\))?\s*", text)
    return catalogue.GATED.get(key_of(named[1])) if named else None


def modules_of(prefix: ast.expr) -> list[str] | None:
    """The modules that a prefix such as `nn.functional` may stand for. None, if it names no library."""
    if isinstance(prefix, ast.Name):
        word = prefix.id.lower()
        return IMPORTS.get(word, [word]) if word in _ROOTS else None
    if isinstance(prefix, ast.Attribute) and (outer := modules_of(prefix.value)):
        return [EXPORTS.get(path, path) for path in (f"{module}.{prefix.attr.lower()}" for module in outer)]
    return None
