"""The decider for (A1), and for whether g″ exists everywhere, which Wu et al. 2005 also require."""

from itertools import pairwise

from backproof.theory.analysis.defects import Survey, has_curvature
from backproof.theory.analysis.effort import OutOfWork, Undecided, effort
from backproof.theory.analysis.smoothness import Smoothness, smooth_parts, smoothness, survey_line
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.truth import Truth


def decide_a1(formula: Formula) -> Smoothness:
    try:
        with effort():
            return smoothness(formula.lowered)
    except (OutOfWork, Undecided) as reason:
        return Smoothness(Truth.UNKNOWN, str(reason))


def twice_differentiable(formula: Formula) -> Truth:
    """Whether g″ exists everywhere, for a formula that meets (A1)."""
    try:
        with effort():
            parts = smooth_parts(formula.lowered)
            if parts is not None and Truth.all(map(_curved_throughout, parts)) is Truth.YES:
                return Truth.YES
            return _curved_throughout(survey_line(formula.lowered))
    except (OutOfWork, Undecided):
        return Truth.UNKNOWN


def _curved_throughout(found: Survey) -> Truth:
    answer = Truth.YES if found.clean else Truth.UNKNOWN
    for left, right in pairwise(found.pieces):
        if left.high in found.joins and left.high and left.branch and right.branch:
            answer &= has_curvature(left.high, left.branch, right.branch)
    return answer
