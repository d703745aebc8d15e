"""Whether g, g′ and Lip g′ are bounded on all of ℝ, and by what."""

from functools import lru_cache
from typing import NamedTuple

from flint import arb

from backproof.theory.analysis.asymptotics import DOWNWARD, STARTS, UPWARD, Approach, is_bounded, values_from
from backproof.theory.analysis.defects import Survey, is_analytic, survey
from backproof.theory.analysis.effort import OutOfWork, Undecided, effort
from backproof.theory.analysis.enclosure import sup_abs
from backproof.theory.analysis.exact import sign_of
from backproof.theory.analysis.periods import repetition
from backproof.theory.analysis.ranges import range_of, value_of
from backproof.theory.analysis.simplify import nth_derivative
from backproof.theory.analysis.smoothness import smoothness
from backproof.theory.analysis.spans import INF, LINE, Span
from backproof.theory.formulas.expression import Expr
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.truth import Truth

_TOLERANCE = 1e-4


class LineBound(NamedTuple):
    """`upper` is certified, and +∞ unless a bound was found."""

    bounded: Truth
    upper: arb = INF


class LineBounds(NamedTuple):
    """The bounds of |g|, |g′| and Lip g′. The index of each is its order of derivative."""

    g: LineBound
    dg: LineBound
    lip_dg: LineBound


@lru_cache(maxsize=128)
def bounds_on_line(formula: Formula) -> LineBounds:
    found = [LineBound(Truth.UNKNOWN)] * 3
    try:
        with effort():
            smooth = smoothness(formula.lowered).holds is Truth.YES
            for order in range(3):
                found[order] = _bound(formula, order, smooth)
    except (OutOfWork, Undecided):
        pass
    return LineBounds(*found)


def _bound(formula: Formula, order: int, smooth: bool) -> LineBound:
    found = survey(formula.lowered)
    if any(defect.kind.breaks(order) for defect in found.defects):
        return LineBound(Truth.NO)
    if smooth and (repeats := repetition(formula.lowered)):
        if order == 0 and sign_of(repeats.slope):
            return LineBound(Truth.NO)
        return LineBound(
            Truth.YES, sup_abs(formula, order, 0, value_of(repeats.period).hi, tolerance=_TOLERANCE).upper
        )
    tails = {
        approach: nth_derivative(piece.branch or formula.lowered, order)
        for approach, piece in ((DOWNWARD, found.pieces[0]), (UPWARD, found.pieces[-1]))
    }
    verdicts = [is_bounded(function, approach) for approach, function in tails.items()]
    if not smooth:
        verdicts += _at_singular_points(found, order)
    if Truth.NO in verdicts:
        return LineBound(Truth.NO)
    if smooth or not order:
        # Plain interval arithmetic copes with endless switching, which expansions do not.
        upper = abs(range_of(nth_derivative(formula.lowered, order), LINE) or LINE).hi
    else:
        upper = INF
    if Truth.UNKNOWN in verdicts:
        return LineBound(Truth.YES if upper < INF else Truth.UNKNOWN, upper)
    return LineBound(Truth.YES, min(upper, _upper_bound(formula, order, found, tails)))


def _at_singular_points(found: Survey, order: int) -> list[Truth]:
    verdicts = [Truth.UNKNOWN] * bool(found.doubts)
    for piece in found.pieces:
        for end, side in ((piece.low, 1), (piece.high, -1)):
            if end and piece.branch and not is_analytic(piece.branch, value_of(end)):
                verdicts.append(is_bounded(nth_derivative(piece.branch, order), Approach(end, side)))
    return verdicts


def _upper_bound(formula: Formula, order: int, found: Survey, tails: dict[Approach, Expr]) -> arb:
    """A bound on all of ℝ: by expansions on the two tails, and by bisection between them.

    The tails are moved outwards until their bound no longer matters, or no longer improves.
    """
    outer = (
        found.pieces[0].branch and found.pieces[0].high,
        found.pieces[-1].branch and found.pieces[-1].low,
    )
    reach = max([arb(0), *(abs(value_of(end)).hi for end in outer if end)])
    enough = max(sup_abs(formula, order, -4, 4, tolerance=0.01).lower, _tail_bound(tails, None))
    best, edge = INF, 0
    for start in (start for start in STARTS if start > reach):
        if (bound := _tail_bound(tails, start)) < best * (1 - _TOLERANCE):
            best, edge = bound, start
        if best <= enough * (1 + _TOLERANCE):
            break
    return max(best, sup_abs(formula, order, -edge, edge, tolerance=_TOLERANCE).upper)


def _tail_bound(tails: dict[Approach, Expr], start: int | None) -> arb:
    bounds = []
    for approach, function in tails.items():
        span = values_from(function, approach, start)
        if start is not None:
            span &= range_of(function, Span(arb(start), INF) * Span.of(approach.side)) or LINE
        bounds.append(abs(span).hi)
    return max(bounds)
