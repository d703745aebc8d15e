"""LaTeX as one line of plain text. latex2mathml parses it, and nothing in it is ever run."""

import re
from collections.abc import Callable, Sequence
from html import unescape
from itertools import groupby
from xml.etree.ElementTree import Element

from backproof.theory.formulas.source import refuse

_WRAPPING = re.compile(
    r"\$|(?<!\\)\\[][()]|\\(begin|end)\{(equation|displaymath|align)\*?\}|\\(label|tag)\{[^{}]*\}|\\nonumber|&(?=\s*=)"
)
_MACRO = re.compile(r"\\((re)?new(command|environment)|def|let|DeclareMathOperator)(?![a-zA-Z])")
_CONNECTIVE = re.compile(r"^[\s,:;]*(if|for|when)?\b|^[\s,:;]+|[\s,.;]+$")
_WORDS = str.maketrans({"\xa0": " ", "~": " ", "∧": " and ", "∨": " or "})


class _Unreadable(Exception):
    """Carries what the formula has that cannot be read."""


def is_latex(text: str) -> bool:
    return "\\" in text or "$" in text


def linear_text(latex: str, is_word: Callable[[str], bool]) -> str:
    """The LaTeX as plain text. Letters side by side are a product, unless `is_word` knows them as a name."""
    from latex2mathml.converter import convert_to_element

    if macro := _MACRO.search(latex):
        refuse(latex, macro.start(), "it defines a macro. Write out what that stands for")
    braces = re.sub(r"\\.|[^{}]", "", latex)
    if braces.count("{") != braces.count("}"):
        refuse(latex, 0, "a brace has no partner. Check its braces")
    # TeX reads x^10 as x¹·0, and 1e-3 as 1·e − 3, which nobody means.
    meant = re.sub(r"([_^])(\d+(?:\.\d+)?)", r"\1{\2}", _WRAPPING.sub(" ", latex))
    meant = re.sub(r"(?<![\d.])(\d[\d.]*)[eE]([-+]?\d+)", r"{\1\\cdot 10^{\2}}", meant)
    try:
        root = convert_to_element(meant)
    except Exception as error:  # latex2mathml's errors have no common base class.
        refuse(latex, 0, f"this is not LaTeX that can be parsed ({type(error).__name__}). Check its braces")
    try:
        return _Reader(is_word).row(root[0]).strip()
    except _Unreadable as error:
        refuse(latex, max(latex.find(str(error)), 0), f"{error} has no meaning here. Write it another way")
    except RecursionError:
        refuse(latex, 0, "it nests too deeply. Flatten it")


class _Reader:
    def __init__(self, is_word: Callable[[str], bool]) -> None:
        self._is_word = is_word

    def row(self, elements: Sequence[Element] | Element) -> str:
        parts = []
        for style, run in groupby(elements, _letter_style):
            letters = [self._one(each) for each in run]
            word = "".join(letters)
            parts += [word] if style == "normal" or (style and self._is_word(word)) else letters
        return re.sub(r"(?<=[<>!:]) =", "=", " ".join(parts))

    def _one(self, element: Element) -> str:
        parts: list[Element] = list(element)
        match element.tag, len(parts):
            case "mi" | "mo" | "mn" | "mtext", 0:
                text = _text(element)
                if text.startswith("\\") or text == "%":
                    raise _Unreadable(text)
                return text.replace(" ", "") if self._is_word(text.strip()) else text
            case "mspace", 0:
                return " "
            case "mrow" | "mstyle" | "mpadded", _:
                return self._group(element)
            case "mfrac", 2 if "linethickness" not in element.attrib:
                return f"⟮({self._one(parts[0])})/({self._one(parts[1])})⟯"
            case "msqrt", _:
                return f"⟮sqrt({self.row(parts)})⟯"
            case "mroot", 2:
                radicand, degree = map(self._one, parts)
                return (
                    f"⟮cbrt({radicand})⟯" if degree.strip("{}") == "3" else f"⟮({radicand})^(1/({degree}))⟯"
                )
            case "msup", 2:
                return f"{self._one(parts[0])}^({self._one(parts[1])})"
            case "msub", 2:
                return self._subscripted(*parts)
            case "msubsup", 3:
                return f"{self._subscripted(*parts[:2])}^({self._one(parts[2])})"
        raise _Unreadable(
            {"mtable": "a table without a brace before it"}.get(element.tag, "an accent, a limit or a stack")
        )

    def _group(self, element: Element) -> str:
        parts = list(element)
        if len(parts) > 1 and parts[1].tag == "mtable" and _text(parts[0]) == "{":
            return f"Piecewise({', '.join(map(self._case, parts[1]))}) {self.row(parts[2:])}"
        if len(parts) > 1 and parts[0].get("fence") == "true":
            bars = _text(parts[0]) == _text(parts[-1]) == "|"
            return f"⟦{self.row(parts[1:-1])}⟧" if bars else self.row(parts)
        if all(_letter_style(part) == "normal" or part.tag == "mn" for part in parts) and any(
            map(_letter_style, parts)
        ):
            return "".join(map(_text, parts))
        text = self.row(parts)
        if text == ",":
            raise _Unreadable("{,}")
        grouped = element.tag == "mrow" and (len(parts) > 1 or text.isdigit()) and not self._is_word(text)
        return f"{{{text}}}" if grouped else text

    def _subscripted(self, base: Element, script: Element) -> str:
        name, index = self._one(base).strip("{}"), re.sub(r"[{}\s]", "", self._one(script))
        if name in ("1", "I", "𝟙", "𝟏", "𝕀") and re.search("[<>≤≥⩽⩾]", index):
            return f"⟮{self._one(script)}⟯"
        if index == "+" and name.endswith((")", "]")):
            return f"{name}₊"
        if not (name[-1:].isalpha() and index.isalnum() and index.isascii()):
            raise _Unreadable(f"the subscript {index}")
        return f"{name}_{index}"

    def _case(self, row: Element) -> str:
        cells = [text for cell in row if (text := _CONNECTIVE.sub("", self.row(cell)).strip())]
        if len(cells) == 1:
            cells = [_CONNECTIVE.sub("", part) for part in cells[0].rsplit(",", 1)]
        if len(cells) != 2:
            raise _Unreadable("a case that is not `value & condition`")
        value, condition = cells
        condition = (
            "True"
            if condition.lower() in ("otherwise", "else")
            else re.sub("(?<![<>!=])=(?!=)", "==", condition)
        )
        return f"({value}, {condition})"


def _text(element: Element) -> str:
    return unescape(element.text or "").replace("\\_", "_").translate(_WORDS)


def _letter_style(element: Element) -> str | None:
    letter = element.tag == "mi" and re.fullmatch("[A-Za-z_]", _text(element))
    return element.get("mathvariant", "italic") if letter else None
