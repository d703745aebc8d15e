"""A formula as a row of intervals, on each of which it is a single analytic expression."""

import heapq
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import flint

from backproof.theory.analysis.effort import Undecided, check_work, spend
from backproof.theory.analysis.exact import sign_of, vanishes
from backproof.theory.analysis.points import End, hull, sample
from backproof.theory.analysis.ranges import range_of, steps, truth_range, value_of
from backproof.theory.analysis.roots import Site, zeros
from backproof.theory.analysis.simplify import at, make
from backproof.theory.analysis.spans import Span
from backproof.theory.formulas.expression import COMPARISONS, ONE, ZERO, Expr, number
from backproof.theory.formulas.primitives import PRIMITIVES

UNDEFINED = Expr("undefined")


@dataclass(frozen=True)
class Piece:
    """An open interval. Its `branch` has no switches; it is UNDEFINED, or None if it was not found."""

    low: End
    high: End
    branch: Expr | None


class _Question(NamedTuple):
    """What must be known next: the sign of an expression, or the value of a floor."""

    about: Expr


_Answers = dict[Expr, int]
_Resolved = Expr | bool | _Question


def guards(op: str, args: Sequence[Expr]) -> list[Expr]:
    """The expressions that must stay away from 0 if a node is to be analytic."""
    if op in PRIMITIVES:
        domain = PRIMITIVES[op].domain
        return [*domain.margins(args[0]).values(), *([domain.poles(args[0])] if domain.poles else [])]
    if op == "pow" and not (_is_whole(args[1]) and args[1].value >= 0):
        return [args[0]]
    return [args[1]] if op == "div" else []


def _is_whole(exponent: Expr) -> bool:
    return exponent.op == "num" and exponent.value.denominator == 1


@lru_cache(maxsize=512)
def pieces(expr: Expr, low: End = None, high: End = None, most: int = 12) -> tuple[Piece, ...]:
    """The pieces, in order. If there are too many, about `most` for each switch are found, nearest to 0."""
    found: list[Piece] = []
    tick = itertools.count()
    work: list[tuple[float, int, End, End, _Answers]] = [(0.0, 0, low, high, {})]
    floors = 0
    while work:
        check_work()
        _, _, a, b, answers = heapq.heappop(work)
        branch = _resolve(expr, answers)
        if isinstance(branch, Expr):
            found.append(Piece(a, b, branch))
            continue
        floors += branch.about.op == "floor"
        try:
            if len(found) > 40 * most or (branch.about.op == "floor" and floors > 2 * most):
                raise Undecided("too many pieces")
            parts = _answer(branch.about, a, b, most)
        except Undecided:
            found.append(Piece(a, b, None))
            continue
        for start, end, news in parts:
            if news is None:
                found.append(Piece(start, end, None))
            else:
                distance = float(abs(hull(start, end)).lo)
                heapq.heappush(work, (distance, -next(tick), start, end, answers | news))
    return _chained(found, low)


def _chained(found: list[Piece], low: End) -> tuple[Piece, ...]:
    """Put the pieces in order. Each begins with the very point at which the one before it ends."""
    by_start = {piece.low: piece for piece in found}
    row = []
    for _ in found:
        row.append(by_start[low])
        low = row[-1].high
    return tuple(row)


@lru_cache(maxsize=2048)
def value_at(expr: Expr, point: Expr) -> Expr:
    """The exact value at a point, or UNDEFINED."""
    answers: _Answers = {}
    while isinstance(branch := _resolve(expr, answers, point), _Question):
        about = branch.about
        answers[about] = _floor(about.args[0]) if about.op == "floor" else sign_of(about)
    return branch


def _floor(constant: Expr) -> int:
    if constant.op == "num":
        return int(constant.value // 1)
    with flint.ctx.workprec(512):
        span = value_of(constant)
        level = span.hi.floor().unique_fmpz() if span.hi - span.lo < 0.5 else None
    if level is None:
        raise Undecided("a floor is too large")
    return int(level) - (sign_of(make("sub", constant, number(int(level)))) < 0)


def _answer(about: Expr, low: End, high: End, most: int) -> list[tuple[End, End, _Answers | None]]:
    """Parts of the interval, each with what is known on it, or None if nothing can be."""
    if about.op == "floor":
        inner = about.args[0]
        level = _floor(at(inner, sample(low, high)))
        below, above = (make("sub", inner, number(level + k)) for k in (0, 1))
        if vanishes(below):
            return [(low, high, {about: level})]
        edges = Expr("mul", below, above)
        return [
            (a, b, news and ({about: level} if news[edges] < 0 else {}))
            for a, b, news in _answer(edges, low, high, most)
        ]
    if about.constant:
        return [(low, high, {about: sign_of(about)})]
    if (span := range_of(about, hull(low, high))) and span.sign is not None:
        return [(low, high, {about: span.sign})]
    if vanishes(about):
        return [(low, high, {about: 0})]
    parts: list[tuple[End, End, _Answers | None]] = []
    start = low
    sites = zeros(about, low, high, most)
    if Site(low, high) in sites:
        return [(low, high, None)]
    for site in sites:
        if site.low is not start:
            parts.append((start, site.low, {about: _sign_between(about, start, site.low)}))
        if not site.is_zero:
            parts.append((*site, None))
        start = site.high
    if start is not high or not sites:
        parts.append((start, high, {about: _sign_between(about, start, high)}))
    return parts


def _sign_between(function: Expr, low: End, high: End) -> int:
    point = sample(low, high)
    rough = range_of(function, value_of(point))
    return (rough and rough.sign) or sign_of(at(function, point))


def _resolve(root: Expr, answers: _Answers, point: Expr | None = None) -> Expr | _Question:
    """The branch that the answers select. `where` looks only at the branch that it chooses."""
    spend(len(steps(root)))
    found: dict[Expr, _Resolved] = {}
    for node in steps(root):
        args = [found[arg] for arg in node.args]
        found[node] = _step(node.op, args, answers) if args else point if point and node.op == "var" else node
    branch = found[root]
    assert not isinstance(branch, bool)
    return branch


def _step(op: str, args: list[_Resolved], answers: _Answers) -> _Resolved:
    first = args[0]
    if op == "where":
        return args[1 if first else 2] if isinstance(first, bool) else first
    if op in ("and", "or") and any(arg is (op == "or") for arg in args):
        return op == "or"
    if question := next((arg for arg in args if isinstance(arg, _Question)), None):
        return question
    if any(arg is UNDEFINED for arg in args):
        return UNDEFINED
    if isinstance(first, bool):
        return first != (op == "not")
    return _arithmetic(op, [arg for arg in args if isinstance(arg, Expr)], answers)


def _arithmetic(op: str, args: list[Expr], answers: _Answers) -> _Resolved:
    if op == "floor":
        floor = Expr(op, *args)
        return number(answers[floor]) if floor in answers else _Question(floor)
    edges = [make("sub", args[1], args[0])] if op in COMPARISONS else guards(op, args)
    signs = []
    for edge in edges:
        if (sign := sign_of(edge) if edge.op == "num" else answers.get(edge)) is None:
            return _Question(edge)
        signs.append(sign)
    if op in COMPARISONS:
        return truth_range(op, Span.of(signs[0])).sign == 1
    if all(sign > 0 for sign in signs):
        return make(op, *args)
    if op in PRIMITIVES:
        return _edge_primitive(op, args[0], signs)
    if signs[0] and (op == "div" or _is_whole(args[1])):
        return make(op, *args)
    return UNDEFINED if op == "div" else _edge_power(args[0], args[1], signs[0], answers)


def _edge_primitive(op: str, x: Expr, signs: list[int]) -> Expr:
    """A primitive whose guards have these signs, which are not all positive."""
    domain = PRIMITIVES[op].domain
    if domain.poles and not signs[-1]:
        return UNDEFINED
    for end, sign in zip(domain.margins(x), signs, strict=False):
        if sign <= 0:
            return make(op, number(end)) if domain.closed and not sign else UNDEFINED
    return make(op, x)


def _edge_power(base: Expr, exponent: Expr, sign: int, answers: _Answers) -> _Resolved:
    """A power of 0, or of a negative number."""
    if not sign:
        if exponent not in answers:
            return _Question(exponent)
        return (ONE, ZERO, UNDEFINED)[answers[exponent]]
    if not exponent.constant:
        return UNDEFINED
    if (floor := Expr("floor", exponent)) not in answers:
        return _Question(floor)
    if (rest := make("sub", exponent, number(answers[floor]))) not in answers:
        return _Question(rest)
    return UNDEFINED if answers[rest] else make("pow", base, number(answers[floor]))
