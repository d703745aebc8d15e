"""The range of a lowered expression over a span. A condition's range lies in [0, 1], where 1 is true."""

from functools import lru_cache
from typing import Any

import flint
from flint import arb

from backproof.theory.analysis.effort import spend, stuck_on
from backproof.theory.analysis.spans import LINE, NOUGHT, UNIT, Span
from backproof.theory.formulas.expression import ONE, VARIABLE, ZERO, Expr, nodes, number, with_args
from backproof.theory.formulas.primitives import PRIMITIVES

_EITHER = NOUGHT | UNIT
_INSIDE_UNIT = ("tanh", "erf", "sigmoid")
_CONSTANTS: dict[int, dict[Expr, Span | None]] = {}


@lru_cache(maxsize=2048)
def steps(root: Expr) -> tuple[Expr, ...]:
    return tuple(nodes(root))


def unknown(span: Span, zero_of: Expr | None = None) -> Expr:
    """A constant that is known only to lie in a span, and perhaps to be the one zero of `zero_of` there."""
    return Expr("unknown", value=(span, zero_of))


def drifting(span: Span) -> Expr:
    """A quantity that stays in a span, but that need not be constant."""
    return Expr("drifting", value=(span, None))


def ranges(root: Expr, over: Span) -> dict[Expr, Span | None]:
    """The range of every node. It is None where the node may be undefined somewhere on the span."""
    found: dict[Expr, Span | None] = {VARIABLE: over}
    constants = _constants(flint.ctx.prec)
    for node in steps(root):
        if node.constant:
            if node not in constants:
                constants[node] = (
                    node_range(node, [found[arg] for arg in node.args]) if node.args else _leaf(node)
                )
            found[node] = constants[node]
        elif node.op != "var":
            found[node] = node_range(node, [found[arg] for arg in node.args]) if node.args else LINE
    return found


def range_of(root: Expr, over: Span) -> Span | None:
    return _constants(flint.ctx.prec).get(root) or ranges(root, over)[root]


def branch_on(root: Expr, over: Span) -> Expr | None:
    """The expression without switches that equals this one on the span, if its ranges show that."""
    spans = ranges(root, over)
    found: dict[Expr, Expr | None] = {}
    for node in steps(root):
        args = [found[arg] for arg in node.args]
        if node.op == "where":
            truth = spans[node.args[0]]
            found[node] = None if truth is None or truth.sign is None else args[1 if truth.sign else 2]
        elif node.op == "floor":
            span = spans[node]
            level = span.lo.unique_fmpz() if span and span.lo == span.hi else None
            found[node] = None if level is None else number(int(level))
        else:
            known = [arg for arg in args if arg]
            found[node] = with_args(node, known) if len(known) == len(args) else None
    return found[root]


def value_of(constant: Expr) -> Span:
    if (value := range_of(constant, LINE)) is None:
        raise stuck_on(constant, "a constant could not be evaluated")
    return value


def _constants(precision: int) -> dict[Expr, Span | None]:
    """The cache of constants' values at this precision."""
    if len(_CONSTANTS.setdefault(precision, {})) > 20_000:
        _CONSTANTS[precision] = {}
    return _CONSTANTS[precision]


def _leaf(leaf: Expr) -> Span:
    if leaf.op in ("num", "pi"):
        return Span.of(arb.pi() if leaf.op == "pi" else leaf.value)
    span: Span = leaf.value[0]
    return span


def node_range(node: Expr, args: list[Any]) -> Span | None:
    """The range of a node, from those of its arguments."""
    spend(1 + flint.ctx.prec // 512)
    op, a, b = node.op, args[0], args[-1]
    if op == "where":
        return a and _chosen(node, *args)
    if op in ("and", "or"):
        decisive = 0 if op == "and" else 1
        if settled := [side for side in args if side and side.sign == decisive]:
            return settled[0]  # type: ignore[no-any-return]
    if a is None or b is None:
        return None
    return a.apply(op) if op in PRIMITIVES else _operation(node, a, b)


def _operation(node: Expr, a: Span, b: Span) -> Span | None:
    match node.op:
        case "add" | "sub":
            total = a + b if node.op == "add" else a - b
            return Span(total.lo, total.hi, True) if _short_of_one(*node.args) else total
        case "mul" | "chain":
            return a.whole_power(2) if node.args[0] is node.args[1] else a * b
        case "div":
            inverse = b.reciprocal()
            return inverse and a * inverse
        case "neg":
            return -a
        case "pow":
            return a.power(b)
        case "floor":
            return a.floor()
        case "either":
            return a if a.nonzero else a | b
        case "not":
            return UNIT - a
        case "and":
            return a.minimum(b)
        case "or":
            return a.maximum(b)
    return truth_range(node.op, b - a)


def _short_of_one(a: Expr, b: Expr) -> bool:
    """Whether one is 1 and the other, like tanh, never reaches ±1, which far from 0 no ball can show."""
    return (a is ONE and b.op in _INSIDE_UNIT) or (b is ONE and a.op in _INSIDE_UNIT)


def truth_range(op: str, excess: Span) -> Span:
    """The truth of `a op b`, where b − a lies in `excess`."""
    if op == "lt":
        return UNIT if excess.sign == 1 else NOUGHT if excess.hi <= 0 else _EITHER
    if op == "le":
        return UNIT if excess.lo >= 0 else NOUGHT if excess.sign == -1 else _EITHER
    return UNIT if excess.sign == 0 else NOUGHT if excess.nonzero else _EITHER


def _chosen(node: Expr, truth: Span, then: Span | None, otherwise: Span | None) -> Span | None:
    if truth.sign is not None:
        return then if truth.sign else otherwise
    if then is None or otherwise is None:
        return None
    condition, *branches = node.args
    if condition.op in ("lt", "le"):
        small, large = condition.args
        if branches == [large, small]:
            return then.maximum(otherwise)
        if branches == [small, large]:
            return then.minimum(otherwise)
        if (large is ZERO and branches == [-small, small]) or (small is ZERO and branches == [large, -large]):
            return abs(then)
    return then | otherwise
