"""The paper's two families of activation: S for sigmoid, and P for polynomial."""

import math
from contextlib import suppress
from fractions import Fraction

import flint

from backproof.theory.analysis.algebra import Algebra
from backproof.theory.analysis.asymptotics import DOWNWARD, UPWARD, leading
from backproof.theory.analysis.defects import is_analytic
from backproof.theory.analysis.effort import OutOfWork, Undecided, effort
from backproof.theory.analysis.exact import vanishes
from backproof.theory.analysis.line import bounds_on_line
from backproof.theory.analysis.monomials import CONSTANT, X, compare, power
from backproof.theory.analysis.pieces import pieces
from backproof.theory.analysis.points import sample
from backproof.theory.analysis.ranges import range_of, steps, value_of
from backproof.theory.analysis.simplify import at, make, nth_derivative
from backproof.theory.analysis.spans import LINE, NOUGHT, Span
from backproof.theory.formulas.derivative import derivative
from backproof.theory.formulas.expression import ONE, VARIABLE, ZERO, Expr, number, where
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.truth import Truth

_HIGHEST_DEGREE, _HIGHEST_DIFFERENTIATED = 64, 3


def family(formula: Formula) -> str | None:
    """For a formula that meets (A1): `S` (bounded and monotone), `P`, `neither`, or None if undecided."""
    with suppress(OutOfWork, Undecided), effort():
        bounded = bounds_on_line(formula).g.bounded
        if (polynomial := _is_polynomial(formula.lowered, bounded)) is not Truth.NO:
            return "P" if polynomial is Truth.YES else None
        sigmoid = bounded if bounded is Truth.NO else bounded & _is_monotone(formula.lowered)
        return {Truth.YES: "S", Truth.NO: "neither"}.get(sigmoid)
    return None


def _is_polynomial(expr: Expr, bounded: Truth) -> Truth:
    """The growth at ±∞ limits the degree that a polynomial could have, so only that degree is tested."""
    branches = [piece.branch for piece in pieces(expr)]

    def everywhere(candidate: Expr) -> bool:
        return all(branch and vanishes(make("sub", candidate, branch)) for branch in branches)

    if (written := next(filter(_written_as_polynomial, branches), None)) and everywhere(written):
        return Truth.YES
    degrees = [0] if bounded is Truth.YES else []
    for approach, branch in ((DOWNWARD, branches[0]), (UPWARD, branches[-1])):
        if term := leading(branch or expr, approach):
            if term.sharp and term.scale and [base for base, _ in term.scale] != [0]:
                return Truth.NO
            scales = (power(X, number(k)) if k else CONSTANT for k in range(_HIGHEST_DEGREE + 1))
            degrees += [k for k, scale in enumerate(scales) if compare(term.scale, scale) <= 0]
    if not degrees:
        return Truth.UNKNOWN
    if _exceeds_degree(expr, degree := min(degrees)):
        return Truth.NO
    whole = next((branch for branch in branches if branch and is_analytic(branch, LINE)), None)
    if whole and degree <= _HIGHEST_DIFFERENTIATED and everywhere(whole):
        return Truth.shown(vanishes(at(nth_derivative(whole, degree + 1))), False)
    return Truth.UNKNOWN


def _exceeds_degree(expr: Expr, degree: int) -> bool:
    """True only if a finite difference of order degree + 1 is not 0, which rules out such a polynomial."""
    origins = [value_of(sample(piece.low, piece.high)) for piece in pieces(expr)[:24]]
    with flint.ctx.workprec(2048):
        for origin in origins:
            for step in (Fraction(7, 19), Fraction(-101, 13)):
                total = NOUGHT
                for k in range(degree + 2):
                    value = range_of(expr, Span.of(origin.middle) + Span.of(k * step)) or LINE
                    total += value * Span.of((-1) ** k * math.comb(degree + 1, k))
                if total.sign:
                    return True
    return False


def _written_as_polynomial(branch: Expr | None) -> bool:
    """Whether the branch is visibly a polynomial, either as it is written or after cancelling terms."""

    def plain(expr: Expr) -> bool:
        return all(node.constant or _keeps_polynomial(node) for node in steps(expr))

    with suppress(Undecided):
        return branch is not None and (plain(branch) or plain(Algebra().reduced(branch)))
    return False


def _keeps_polynomial(node: Expr) -> bool:
    if node.op in ("div", "pow"):
        last = node.args[1]
        return last.constant and (node.op == "div" or (last.op == "num" and last.value % 1 == 0 < last.value))
    return node is VARIABLE or node.op in ("add", "sub", "mul", "neg")


def _is_monotone(expr: Expr) -> Truth:
    signs: set[Expr | None] = set()
    for piece in pieces(expr):
        if piece.branch is None:
            signs.add(None)
            continue
        slope = at(derivative(piece.branch))
        sign = where(Expr("lt", ZERO, slope), 1, where(Expr("eq", ZERO, slope), 0, -1))
        signs.update(part.branch for part in pieces(sign, piece.low, piece.high, 4))
    return Truth.shown(signs <= {ZERO, ONE} or signs <= {ZERO, -ONE}, signs >= {ONE, -ONE})
