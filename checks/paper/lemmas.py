"""Lemmas 4.1 to 4.3 as properties of generated functions and sequences.

Lemmas 4.2 and 4.3 are about limits, which no finite sequence contradicts. Each is checked through a finite
inequality that implies it, and that a wrong constant would break.
"""

from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from flint import arb
from hypothesis import strategies as st

from backproof.checks.findings import Finding
from backproof.checks.paper.evidence import check_property
from backproof.theory.analysis.enclosure import sup_abs
from backproof.theory.formulas.arithmetic import arb_numbers
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.global_state import own_settings
from backproof.theory.lemmas.sides import Sides

_DIGITS = 40
# g′ is Lipschitz in each. In the last four, g″ jumps.
_SMOOTH = ("tanh", "sigmoid", "softplus", "sin", "atan", "gelu", "cube", "exp")
_PIECEWISE = ("elu", "softsign", "squared_relu", "smoothstep")


class Tangent(NamedTuple):
    """A function, the point x0 where its tangent touches, and another point x."""

    q: str
    x0: float
    x: float

    def lipschitz(self) -> arb:
        """K, certified between the two points."""
        return sup_abs(Formula.activation(self.q), 2, min(self.x0, self.x), max(self.x0, self.x)).upper


class Walk(NamedTuple):
    """A sequence from `start`, whose step m is `moves[m]` · `speed` · η_m, where |moves[m]| ≤ 1."""

    start: float
    speed: float
    power: float
    moves: list[float]

    def rates(self) -> list[arb]:
        """η_m = (m + 1)^−power, which meets (A2)."""
        return [arb(m + 1) ** -self.power for m in range(len(self.moves))]

    def terms(self) -> list[arb]:
        """The sequence. It is reflected at 0 to stay non-negative, which lengthens no step."""
        terms = [arb(self.start)]
        for move, rate in zip(self.moves, self.rates(), strict=True):
            terms.append(abs(terms[-1] + rate * self.speed * move))
        return terms


def _multiples(step: float, low: int, high: int) -> st.SearchStrategy[float]:
    return st.integers(low, high).map(lambda count: count * step)


def tangents() -> st.SearchStrategy[Tangent]:
    nonzero = st.sampled_from([1, -1, 2, -2, 0.5, -0.5])
    term = st.builds(
        "({})*{}(({})*t + ({}))".format,
        nonzero,
        st.sampled_from(_SMOOTH + _PIECEWISE),
        nonzero,
        _multiples(0.5, -2, 2),
    )
    functions = st.lists(term, min_size=1, max_size=2).map(" + ".join)
    points = st.lists(_multiples(1 / 16, -32, 32), min_size=2, max_size=2, unique=True)
    return st.builds(lambda q, pair: Tangent(q, *pair), functions, points)


def walks() -> st.SearchStrategy[Walk]:
    """Sequences that repeat each move several times, so that long steady falls and rises both occur."""
    run = st.builds(lambda move, length: [move] * length, _multiples(-0.25, -4, 4), st.integers(1, 12))
    moves = st.lists(run, min_size=1, max_size=6).map(lambda runs: [move for run in runs for move in run])
    return st.builds(
        Walk, _multiples(0.25, 1, 16), _multiples(0.125, 1, 16), _multiples(1 / 16, 9, 16), moves
    )


def curvature_sides(tangent: Tangent) -> Sides:
    """Equation (22), halfway between the two points."""
    q, (x0, x) = Formula.activation(tangent.q), tangent[1:]
    with arb_numbers(_DIGITS) as numbers:
        (curvature,) = q.evaluate(numbers.array([(x0 + x) / 2]), 2, numbers)[2]
        return Sides(abs(curvature), tangent.lipschitz())


def taylor_sides(tangent: Tangent, factor: Fraction = Fraction(1, 2)) -> Sides:
    """Equation (23), with C = K/2."""
    q, (x0, x), K = Formula.activation(tangent.q), tangent[1:], tangent.lipschitz()
    with arb_numbers(_DIGITS) as numbers:
        (at_x0, at_x), (slope, _) = q.evaluate(numbers.array([x0, x]), 1, numbers)
        step = arb(x) - x0
        return Sides(at_x - at_x0 - slope * step, step * step * K * factor.numerator / factor.denominator)


def excursion_sides(walk: Walk, beta: float, factor: float = 1) -> Sides:
    """a_0^(β+1) − (a_0 − μ Σ η)₊^(β+1) ≤ μ (β + 1) Σ η_m a_m^β: coming down from a_0 costs that much.

    With Σ η = ∞ the second term is 0, and from a late start the right side is the tail of a finite sum.
    """

    def power(base: arb, exponent: float) -> arb:
        return base**exponent if base > 0 else arb(0, base.upper().max(0) ** exponent)

    with arb_numbers(_DIGITS):
        terms, rates = walk.terms(), walk.rates()
        cost = sum(rate * power(term, beta) for rate, term in zip(rates, terms, strict=False))
        fall = power(terms[0], beta + 1) - power(terms[0] - sum(rates) * walk.speed, beta + 1)
        return Sides(fall, cost * walk.speed * (beta + 1) * factor)


def gap_sides(walk: Walk, skipped: int, factor: float = 1) -> Sides:
    """Between the least and the largest term from k on, no gap is wider than the longest step allowed there.

    So as the steps shrink, every level between lim inf and lim sup is approached.
    """
    with arb_numbers(_DIGITS):
        first = min(skipped, len(walk.moves) - 1)
        levels = sorted(walk.terms()[first:], key=arb.mid)
        widest = max((above - below for below, above in pairwise(levels)), key=arb.mid)
        return Sides(widest, walk.rates()[first] * walk.speed * factor)


@own_settings()
def check_lemmas(count: int, seed: int) -> list[Finding]:
    with_beta = st.tuples(walks(), st.sampled_from([2, 1, 0.5, 3]))
    with_start = st.tuples(walks(), st.integers(0, 20))
    lemma_4_1 = [
        replace(check_property("lemma-4.1", "function", tangents(), sides, count, seed), subject=equation)
        for equation, sides in (("equation (22)", curvature_sides), ("equation (23)", taylor_sides))
    ]
    return [
        *lemma_4_1,
        check_property("lemma-4.2", "sequence", with_beta, lambda pair: excursion_sides(*pair), count, seed),
        check_property("lemma-4.3", "sequence", with_start, lambda pair: gap_sides(*pair), count, seed),
    ]
