"""A formula as papers print it, rewritten as Python: `x tanh(e^x)`, `|x|`, `sin^2 x`. Code passes unchanged.

Where readers of the notation would disagree, as on `1/2x`, the formula is refused.
"""

import re
from collections.abc import Collection, Iterator
from itertools import islice, pairwise
from typing import NoReturn

from backproof.theory.formulas.latex import is_latex, linear_text
from backproof.theory.formulas.libraries import CONSTRUCTORS
from backproof.theory.formulas.names import (
    SETTING,
    UNARY,
    VARIABLE_WORDS,
    function_key,
    function_names,
    parameter_name,
)
from backproof.theory.formulas.source import Source, refuse
from backproof.theory.formulas.tokens import BRACKETS, Token, tokens

MAX_LENGTH = 10_000
MAX_NESTING = 100

_HEAD = re.compile(
    r"""\s*(?:lambda\s+(\w+)\s*:
    |(\w+)\s*(?:↦|->)
    |def\s+\w+\(\s*(?:self\s*,\s*)?(\w+)[^,()]*\)[^:]*:\s*return\s
    |return\s
    |[\w{}]+(?:[ -][\w{}]+)?\s*(?:\(\s*(\w+)\s*(?:[,;][\w\s,]*)?\)\s*)?(?::?=(?!=)|[≈≔≜]))?""",
    re.VERBOSE,
)
_ENCLOSING = {"⌊": "floor", "⌈": "ceil", "⟦": "abs", "|": "abs"}
_COMPARISONS = {"<", "<=", ">", ">=", "==", "!="}
_INVERTIBLE = {"sin", "cos", "tan", "sinh", "cosh", "tanh"}
# Two letters are usually a product, as in `kx`. These are names instead.
_SHORT_WORDS = {"it", "ep", "pi", "nu", "xi", "idx"}


def source_of(text: str, parameters: Collection[str], *, schedule: bool) -> Source:
    if len(text) > MAX_LENGTH:
        refuse(text, MAX_LENGTH, f"it is longer than the limit of {MAX_LENGTH:,} characters. Shorten it")
    functions = function_names(schedule)
    if is_latex(text):
        text = linear_text(
            text, lambda word: function_key(word) in functions or parameter_name(word) in parameters
        )
    head = _HEAD.match(text)
    assert head
    declared = next((tokens(name)[0].text for name in head.groups() if name), None)
    body = tokens(text.rstrip().rstrip(",;").removesuffix("."), head.end())
    return Source(text, _Rewriter(text, body, parameters, functions, declared).pieces(), declared)


class _Rewriter:
    def __init__(
        self,
        text: str,
        body: list[Token],
        parameters: Collection[str],
        functions: Collection[str],
        declared: str | None,
    ) -> None:
        self._text, self._parameters, self._functions = text, parameters, functions
        self._variables = {declared} | {b.text for a, b in pairwise(body) if a.text == "lambda"}
        end = Token("end", "", len(text))
        marked = [end, *body, end]
        self._tokens = [part for i in range(len(body)) for part in self._split(*marked[i : i + 3])] + [
            end
        ] * 4
        self._at = self._depth = 0
        self._out: list[tuple[str, int]] = []
        # Whether the last factor ended in an exponent that has no brackets, and whether that has a sign.
        self._open_exponent = self._signed_exponent = False

    def pieces(self) -> list[tuple[str, int]]:
        self._sequence("")
        return self._out

    def _split(self, before: Token, token: Token, after: Token) -> list[Token]:
        """`kx` and `xtanh` are two factors each."""
        name, parts = token.text, [token.text]
        if token.kind == "name" and "." not in (before.text, after.text) and after.text != "=":
            known = self._is_function(name) or parameter_name(name) in self._parameters
            if known or name in (*self._variables, *_SHORT_WORDS) or SETTING.fullmatch(name.lower()):
                return [token]
            if name[0] == "x" and name[1:] in (*UNARY, "ln"):
                parts = ["x", name[1:]]
            elif re.fullmatch("[A-Za-z]{2}x?", name):
                parts = list(name)
        return [
            Token(token.kind, part, token.column + i, token.spaced and not i) for i, part in enumerate(parts)
        ]

    def _is_function(self, name: str) -> bool:
        return function_key(name) in self._functions or bool(re.fullmatch(r"log_\d+", name))

    def _peek(self, ahead: int = 0) -> Token:
        return self._tokens[self._at + ahead]

    def _take(self, python: str | None = None) -> Token:
        token = self._peek()
        self._at += 1
        self._write(token.text if python is None else python, token)
        return token

    def _write(self, python: str, token: Token) -> None:
        self._out.append((python, token.column))

    def _fail(self, problem: str) -> NoReturn:
        refuse(self._text, self._peek().column, problem)

    def _level(self, start: int) -> Iterator[int]:
        """The places from `start` that no further bracket encloses, up to the one where its own closes."""
        depth = 0
        for at in range(start, len(self._tokens)):
            text = self._tokens[at].text
            if depth == 0 or not text:
                yield at
            depth += (text in BRACKETS) - (text in BRACKETS.values())
            if depth < 0 or not text:
                return

    def _has(self, start: int, wanted: Collection[str | None], times: int = 1) -> bool:
        found = (at for at in self._level(start) if self._tokens[at].text in wanted)
        return len([*islice(found, times)]) == times

    def _starts_factor(self, ahead: int = 0) -> bool:
        token = self._peek(ahead)
        return token.kind in ("number", "name", "string") or token.text in (*BRACKETS, "|")

    def _sequence(self, closer: str) -> None:
        """Factors and operators, up to the closer. Two factors side by side are a product."""
        last: int | None = None
        divided = False
        while (token := self._peek()).text and not (
            token.text == closer and (closer != "|" or last is not None)
        ):
            if last is not None and token.text == "mod":
                self._take("%")
            elif self._starts_factor() and not (token.text == "|" and last is not None and self._is_or(last)):
                if last is not None:
                    self._product(divided)
                last = self._at
                self._factor()
                continue
            elif token.text == "=" and not closer:
                self._fail("only one formula can follow the function's name. Keep one side of this =")
            elif token.text in BRACKETS.values():
                self._fail("this bracket closes none of its kind. Match each bracket and each bar")
            else:
                self._take(
                    f" {token.text} "
                    if token.text.isalpha() and self._out
                    else token.text + " " * token.text.isalpha()
                )
            signs = divided and last is None and token.text in "+-"
            last, divided = None, token.text in ("/", "//", "%") or signs

    def _is_or(self, last: int) -> bool:
        """Whether the next bar means "or": it has no partner, or is as in `(x < 0) | (x > 1)`."""
        compares = self._tokens[last].text == "(" and self._has(last + 1, _COMPARISONS)
        return compares or not self._has(self._at + 1, {"|"})

    def _product(self, divided: bool) -> None:
        token, previous = self._peek(), self._tokens[self._at - 1]
        if divided:
            self._fail("this may be above or below the / before it. Add brackets, or a *")
        if self._signed_exponent or (self._open_exponent and not token.spaced and token.text not in BRACKETS):
            self._fail("this may be part of the exponent before it. Add brackets, or a *")
        if token.kind == previous.kind == "number":
            self._fail("two numbers stand side by side. Put an operator between them, or join them")
        self._write("*", token)

    def _factor(self) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            self._fail(f"it nests deeper than the limit of {MAX_NESTING}. Flatten it")
        token, start = self._peek(), len(self._out)
        if token.kind == "name":
            self._name()
        elif token.kind == "symbol":
            self._group()
        else:
            self._take()
        while self._peek().text == "." and self._peek(1).kind == "name":
            self._take()
            self._called(self._indexed())
        if self._peek().text == "₊":
            self._out.insert(start, ("max(0,", token.column))
            self._take(")")
        self._open_exponent = self._signed_exponent = False
        if self._peek().text == "**":
            self._exponent()
        self._depth -= 1

    def _exponent(self) -> None:
        self._take()
        signed = self._peek().text in ("+", "-")
        while self._peek().text in ("+", "-"):
            self._take()
        if self._starts_factor():
            self._factor()
            self._open_exponent = self._tokens[self._at - 1].text not in BRACKETS.values()
            self._signed_exponent = self._open_exponent and signed

    def _group(self) -> None:
        opener = self._peek().text
        literal = opener == "{" and self._has(self._at + 1, {":"})
        if opener == "[" and self._tokens[self._at - 1].text in ("", "(", ",", "="):
            literal = self._tokens[max(self._level(self._at + 1)) + 1].text in ("", ")", ",")
        self._take(opener if literal else f"{_ENCLOSING.get(opener, '')}(")
        closer = BRACKETS.get(opener, opener)
        self._sequence(closer)
        if self._peek().text != closer:
            self._fail(f"a {opener} was never closed. Match each bracket and each bar")
        self._take(closer if literal else ")")
        joined = self._starts_factor() and not self._peek().spaced and self._peek().text != "|"
        if opener == "|" and joined and self._has(self._at, {"|"}, times=2):
            self._fail("these bars can be paired in two ways. Write abs( )")

    def _indexed(self) -> str:
        """`w[1]` is the parameter w_1."""
        name = self._peek().text
        if self._peek(1).text == "[" and self._peek(2).text.isdigit() and self._peek(3).text == "]":
            if parameter_name(name := f"{name}_{self._peek(2).text}") not in self._parameters:
                self._fail(f"this element has no value. If it is a parameter, give --param {name}=VALUE")
            self._at += 3
        self._take(name)
        return name

    def _name(self) -> None:
        name, following = self._peek().text, self._peek(1).text
        bound = parameter_name(name) in self._parameters
        value = bound or name in (*self._variables, *VARIABLE_WORDS, "pi") or len(name.partition("_")[0]) == 1
        if following == "(" and self._is_function(name):
            value = bound and name == "sigma"
        if (not value and self._is_function(name) and following not in ("(", "=", ".")) or (
            name.startswith("log_") and self._is_function(name)
        ):
            self._function()
        elif value or (SETTING.fullmatch(name) and not (self._is_function(name) or name in CONSTRUCTORS)):
            self._indexed()
        else:
            self._called(self._indexed())

    def _called(self, name: str) -> None:
        """The arguments, if any follow; and for a constructor, what the layer is then applied to."""
        if self._peek().text == "(":
            start = self._at
            self._group()
            inputs = self._has(start + 1, {"x", "t", "z", *self._variables})
            if name in CONSTRUCTORS and not inputs and self._peek().text == "(":
                self._group()

    def _function(self) -> None:
        """`sin x`, `sin^2(x)`, `tanh^{-1} x`, `log_2 x` and `max{0, x}`."""
        token, start = self._peek(), len(self._out)
        name, _, base = (
            token.text.partition("_") if re.fullmatch(r"log_\d+", token.text) else (token.text, "", "")
        )
        self._take(name)
        power: list[tuple[str, int]] = []
        if self._peek().text == "**":
            self._exponent()
            power, self._out[start + 1 :] = self._out[start + 1 :], []
            self._open_exponent = self._signed_exponent = False
            if re.sub("[()]", "", "".join(python for python, _ in power)) == "**-1":
                if name not in _INVERTIBLE:
                    refuse(
                        self._text, token.column, f"{name}^-1 may be an inverse or a reciprocal. Write it out"
                    )
                power, self._out[start] = [], (f"a{name}", token.column)
        if self._starts_factor():
            self._argument()
            self._out[-1] = (f",{base})" if base else ")", self._out[-1][1])
        if power:
            self._out[start:] = [("(", token.column), *self._out[start:], *power, (")", token.column)]

    def _argument(self) -> None:
        """Read a function's argument. Without brackets, it runs up to the next function: `sin 2x cos x`."""
        first, root = self._peek(), self._tokens[self._at - 1].text == "sqrt"
        if first.text in ("(", "[", "{"):
            self._group()
            return
        self._write("(", first)
        self._factor()
        while self._peek().kind in ("name", "number") and not self._is_function(self._peek().text):
            if root:
                self._fail("this may be under the root before it. Add brackets")
            self._product(divided=False)
            self._factor()
        operator, after = self._peek().text, self._peek(1)
        scaled = (
            after.kind == "number"
            if operator == "/"
            else operator == "*" and not self._is_function(after.text)
        )
        if not root and (scaled or operator in BRACKETS):
            self._fail("this may be part of the function's argument. Put the argument in brackets")
        self._write(")", first)
