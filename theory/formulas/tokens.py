"""A formula's text as names, numbers and symbols, with each in the spelling that Python has for it."""

import keyword
import re
import unicodedata
from typing import Literal, NamedTuple

from backproof.theory.formulas.names import greek_name
from backproof.theory.formulas.source import refuse

_SYMBOLS = {
    "^": "**", "−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "∙": "*", "∗": "*", "⊙": "*", "÷": "/",
    "≤": "<=", "⩽": "<=", "≥": ">=", "⩾": ">=", "≠": "!=", "∣": "|",
}  # fmt: skip
# The last two pairs are what LaTeX's fractions and \left| … \right| become.
BRACKETS = {"(": ")", "[": "]", "{": "}", "⌊": "⌋", "⌈": "⌉", "⟮": "⟯", "⟦": "⟧"}
_TOKEN = re.compile(
    r"""(?P<number>0[xX][0-9a-fA-F]+|(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?(?:j\b)?)
    |(?P<positive_part>(?<=[])])(?:₊|_\+|_\{\+\}))
    |(?P<name>(?:[A-Za-z_][A-Za-z0-9_]*?(?=_\{)|[A-Za-z_][A-Za-z0-9_]*|[Α-ϵµ])
        (?:_\{[A-Za-z0-9]+\}|_[A-Za-z0-9]+|[₀-₉]+)?)
    |(?P<string>'[ -&(-~]*'|"[ !#-~]*")
    |(?P<raised>[⁰¹²³⁴-⁹⁺⁻ⁿˣᵗᵐ]+)
    |(?P<symbol>\*\*|//|[<>=!]=|\S)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    """`spaced` says whether a space comes before it."""

    kind: Literal["number", "name", "string", "symbol", "end"]
    text: str
    column: int
    spaced: bool = False


def tokens(text: str, start: int = 0) -> list[Token]:
    """The tokens from `start` on. Words such as `if` count as symbols, as they stand between operands."""
    # Italic and bold letters, as they come out of a PDF, are the plain ones.
    plain = "".join(unicodedata.normalize("NFKC", c) if _is_styled(c) else c for c in text)
    found = []
    for match in _TOKEN.finditer(plain, start):
        typed, column = match[0], match.start()
        spaced = text[column - 1 : column].isspace()
        if match["raised"]:
            exponent = tokens(f"^({unicodedata.normalize('NFKC', typed)})")
            found += [token._replace(column=column) for token in exponent]
        elif match["positive_part"]:
            found.append(Token("symbol", "₊", column, spaced))
        elif typed in "½⅓⅔¼¾⅙⅛":
            if plain[column - 1 : column].isdigit():
                refuse(text, column, "this may be added to the number before it. Put + or * between them")
            fraction = tokens(f"({unicodedata.normalize('NFKC', typed).replace('⁄', '/')})")
            found += [token._replace(column=column) for token in fraction]
        elif match["name"] and (typed.isascii() or greek_name(typed[0]) or typed[0].isascii()):
            name = (greek_name(typed[0]) or typed[0]) + re.sub("(?=[₀-₉])(?<![₀-₉])", "_", typed[1:])
            name = re.sub("[{}]", "", unicodedata.normalize("NFKC", name))
            if name == "lambda" and not re.compile(r"\s+\w+\s*:").match(plain, match.end()):
                name = "lambda_"
            word = keyword.iskeyword(name) and name not in ("True", "False", "None")
            found.append(Token("symbol" if word else "name", name, column, spaced))
        elif typed == "√":
            found.append(Token("name", "sqrt", column, spaced))
        elif match["number"] or match["string"]:
            found.append(Token("number" if match["number"] else "string", typed, column, spaced))
        elif typed in (*_SYMBOLS, *BRACKETS, *BRACKETS.values()) or re.fullmatch(r"[!$-~]+", typed):
            found.append(Token("symbol", _SYMBOLS.get(typed, typed), column, spaced))
        else:
            refuse(text, column, f"the character {typed!r} has no meaning here. Remove it")
    return found


def _is_styled(character: str) -> bool:
    return unicodedata.decomposition(character).startswith("<font>")
