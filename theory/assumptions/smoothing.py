"""A nearby formula that meets (A1), for one that does not."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from flint import arb

from backproof.theory.analysis.algebra import Algebra
from backproof.theory.analysis.defects import Defect, DefectKind
from backproof.theory.analysis.effort import OutOfWork, Undecided, effort
from backproof.theory.analysis.enclosure import sup_abs
from backproof.theory.analysis.ranges import steps, value_of
from backproof.theory.analysis.simplify import make
from backproof.theory.analysis.smoothness import Smoothness
from backproof.theory.assumptions.activation import decide_a1
from backproof.theory.errors import InputError
from backproof.theory.formulas.expression import ONE, VARIABLE, ZERO, Expr, fold, number, with_args
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.primitives import INTERNAL, PRIMITIVES
from backproof.theory.formulas.truth import Truth

_WIDTH = Fraction(1, 10)


class Smoothed(NamedTuple):
    """`distance` bounds the difference from the original: on ℝ if `everywhere`, else on the interval."""

    formula: Formula
    distance: arb
    everywhere: bool


def smoothed(formula: Formula, found: Smoothness, on: tuple[float, float]) -> Smoothed | None:
    """A formula near this one that is proved to meet (A1), or None if none is found.

    Each candidate is printed and parsed again, so that the proof is about the text that the user is shown.
    """
    try:
        with effort():
            for expr, distance in _candidates(formula, found):
                candidate = Formula.activation(str(Formula(expr, formula.variable)))
                if decide_a1(candidate).holds is Truth.YES:
                    gap = Formula(candidate.expr - formula.expr)
                    bound = sup_abs(gap, 0, *on, tolerance=1e-3).upper if distance is None else distance
                    return Smoothed(candidate, bound, distance is not None) if bound.is_finite() else None
    except (InputError, OutOfWork, Undecided):
        pass
    return None


def _candidates(formula: Formula, found: Smoothness) -> Iterator[tuple[Expr, arb | None]]:
    exact = all(node.op != "unknown" for defect in found.defects for node in steps(defect.point))
    if exact and not found.doubts and all(defect.kind is DefectKind.KINK for defect in found.defects):
        yield _patched(formula.expr, found.defects)
    yield fold(formula.expr, lambda node, args: _rounded(with_args(node, args))), None


def _patched(expr: Expr, kinks: Sequence[Defect]) -> tuple[Expr, arb]:
    """The expression with its kinks rounded off, and a bound on how much that changes it.

    At a kink p where the slope jumps by d, it adds d·max(w − |t − p|, 0)²/4w. The width w is so small that
    these patches do not overlap, and each peaks at d·w/4.
    """
    points = sorted((value_of(kink.point) for kink in kinks), key=lambda point: point.middle)
    gap = min([arb(1), *((b - a).lo for a, b in pairwise(points))])
    if not gap > 1e-100:
        raise Undecided("two kinks are too close together")
    width = min(_WIDTH, Fraction(10) ** math.floor(math.log10(float(gap) / 2.001)))
    distance = arb(0)
    for kink in sorted(kinks, key=lambda kink: kink.at):
        left, right = (side or ZERO for side in kink.sides)
        size = fold(Algebra().reduced((right - left) / (4 * width)), _writable)
        bump = (
            Expr("max", width - Expr("abs", _signed_sum(VARIABLE, make("neg", kink.point), ONE)), ZERO) ** 2
        )
        expr = _signed_sum(expr, size, bump)
        distance = max(distance, abs(value_of(size * width**2)).hi)
    return expr, distance


def _signed_sum(first: Expr, factor: Expr, second: Expr) -> Expr:
    """first + factor·second, written without a double sign."""
    negative = factor.op == "neg" or (factor.op == "num" and factor.value < 0)
    return make(
        "sub" if negative else "add", first, make("mul", make("neg", factor) if negative else factor, second)
    )


def _writable(node: Expr, args: list[Expr]) -> Expr:
    definition = PRIMITIVES[node.op].definition if node.op in INTERNAL else None
    return definition(args[0]) if definition else with_args(node, args)


def _rounded(node: Expr) -> Expr:
    """An analytic approximation of abs, sign, max, min, sqrt or where. Any other node is unchanged."""

    def size(x: Expr) -> Expr:
        return Expr("sqrt", x**2 + number(_WIDTH**2))

    if node.constant or not node.args:
        return node
    first, last = node.args[0], node.args[-1]
    match node.op:
        case "abs":
            return size(first)
        case "sign":
            return first / size(first)
        case "max" | "min":
            spread = size(make("sub", first, last))
            return make("add" if node.op == "max" else "sub", make("add", first, last), spread) / 2
        case "sqrt":
            return Expr("sqrt", first + number(_WIDTH**2))
        case "where" if first.op in ("lt", "le"):
            share = Expr("sigmoid", 1 / _WIDTH * make("sub", first.args[1], first.args[0]))
            return make("add", last, make("mul", make("sub", node.args[1], last), share))
    return node
