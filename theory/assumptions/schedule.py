"""The decider for (A2), and for what the earlier theorems ask of a schedule.

The rate is compared with a monomial in m, log m, log log m and exponentials. An upper bound must hold for
all large m. A lower bound is needed only along a subsequence with bounded gaps, as monomials are monotone.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, reduce
from typing import NamedTuple

from flint import arb

from backproof.theory.analysis.algebra import Algebra
from backproof.theory.analysis.asymptotics import UPWARD, WAVES, Leading, leading, limit, subsequences
from backproof.theory.analysis.effort import OutOfWork, Undecided, effort
from backproof.theory.analysis.monomials import Monomial, X, compare, describe, power, product, summable
from backproof.theory.analysis.ranges import drifting, range_of, steps
from backproof.theory.analysis.simplify import at
from backproof.theory.analysis.spans import LINE, UNIT, Span
from backproof.theory.assumptions.integers import LONGEST_PERIOD, line_of, on_class, period_of, residues
from backproof.theory.assumptions.positivity import Positivity, decide_positive
from backproof.theory.formulas.expression import ONE, TWO, VARIABLE, ZERO, Expr, substitute
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.rewriting import lower
from backproof.theory.formulas.truth import Truth

_SLACK = Span(arb(-(2.0**-20)), arb(2.0**-20))
_NO_COMPARISON = "no comparison with a known sequence was found"


class Answer(NamedTuple):
    """The verdict on one condition. `why` is the comparison that decides it, or why it is undecided."""

    holds: Truth
    why: str


@dataclass(frozen=True)
class Conditions:
    """The three parts of (A2)."""

    positive: Positivity
    sum_diverges: Answer
    squares_converge: Answer

    @property
    def parts(self) -> dict[str, Positivity | Answer]:
        return {
            "positive": self.positive,
            "sum-diverges": self.sum_diverges,
            "squares-converge": self.squares_converge,
        }

    @property
    def holds(self) -> Truth:
        return Truth.all(part.holds for part in self.parts.values())


def decide_a2(schedule: Formula) -> Conditions:
    return _conditions(_unscaled(schedule))


@lru_cache(maxsize=256)
def _conditions(shape: Formula) -> Conditions:
    return Conditions(
        decide_positive(shape),
        _attempt(_sum_diverges, shape),
        _attempt(_squares_converge, shape),
    )


def meets_a2(schedule: Formula) -> Truth:
    """The verdict on (A2) alone. Unlike `decide_a2`, it stops at the first condition that fails."""
    holds = Truth.YES
    for decide in (_squares_converge, _sum_diverges):
        if (holds := holds & _attempt(decide, _unscaled(schedule)).holds) is Truth.NO:
            return holds
    return holds & decide_positive(schedule).holds


def _unscaled(schedule: Formula) -> Formula:
    """The schedule without its positive constant factors, which cannot change any part of (A2).

    Schedules that differ only by such a factor then share their cached answers.
    """

    def positive(factor: Expr) -> bool:
        span = range_of(lower(factor), LINE) if factor.constant else None
        return span is not None and span.sign == 1

    def stripped(expr: Expr) -> Expr:
        if expr.op not in ("mul", "div"):
            return ONE if positive(expr) else expr
        first, second = map(stripped, expr.args)
        return (
            first
            if second is ONE
            else second
            if (first, expr.op) == (ONE, "mul")
            else Expr(expr.op, first, second)
        )

    with effort():
        return Formula(stripped(schedule.expr), schedule.variable)


def ratio_tends_to_one(schedule: Formula) -> Answer:
    """Whether η_m/η_{m+1} → 1."""
    return _attempt(_ratio, schedule)


def at_most_harmonic(schedule: Formula) -> Answer:
    """Whether η_m = O(1/m)."""
    return _attempt(_harmonic, schedule)


def _attempt(decide: Callable[[Formula], Answer], schedule: Formula) -> Answer:
    try:
        with effort():
            return decide(schedule)
    except (OutOfWork, Undecided) as reason:
        return Answer(Truth.UNKNOWN, str(reason))


def _covers(expr: Expr) -> Iterator[tuple[str, list[Leading]]]:
    """Lists of leading terms that bound every late rate: one term for all m, or one for each residue class.

    Each list comes with the words that introduce it in a message.
    """
    if whole := leading(on_class(expr), UPWARD):
        yield "", [whole]
    if 1 < (period := period_of(expr)) <= LONGEST_PERIOD:
        found = [leading(on_class(expr, period, r), UPWARD) for r in range(period)]
        if None not in found:
            yield f"with m = {period}k + r, ", [term for term in found if term]


def _samples(expr: Expr) -> Iterator[tuple[str, str, Leading]]:
    """Leading terms along subsequences, each after the words for its subsequence and its index's name."""
    if whole := leading(on_class(expr), UPWARD):
        yield "", "m", whole
    period = period_of(expr)
    for residue in residues(expr, period):
        part, index = on_class(expr, period, residue), "k" if period > 1 else "m"
        place = f"at m = {period}k + {residue}, " * (period > 1)
        if period > 1 and (found := leading(part, UPWARD)):
            yield place, index, found
        for pinned in subsequences(part, UPWARD, _SLACK):
            if found := leading(pinned, UPWARD):
                yield f"{place}on a fixed share of the cycles, ", index, found
    # A staircase is a floor whose steps grow longer. If they grow geometrically, as those of warm restarts
    # do, a fixed share of all cycles lies near the middle of a step. If not, those cycles may be too sparse
    # to decide a sum, so their leading term is used only if it does not tend to 0.
    for floor, _ in _staircases(rate := on_class(expr)):
        inner = floor.args[0]
        halfway = leading(substitute(rate, {floor: inner - Fraction(1, 2) + drifting(_SLACK)}), UPWARD)
        pace = leading((at(inner, VARIABLE + 1) - inner) * VARIABLE, UPWARD)
        geometric = pace and pace.sharp and compare(pace.scale) == 0
        if halfway and (geometric or compare(halfway.scale) >= 0):
            yield "halfway along each step of the staircase, ", "m", halfway


def _bounded_by(expr: Expr, small: Callable[[Monomial], bool]) -> str | None:
    """Text such as "η_m = O(m^-2)", if the late rates are bounded by monomials that `small` accepts."""
    for place, terms in _covers(expr):
        if all(term.factor.sign == 0 or small(term.scale) for term in terms):
            sizes = dict.fromkeys(
                describe(t.scale, "k" if place else "m") for t in terms if t.factor.sign != 0
            )
            return f"{place}η_m = O({' + '.join(sizes)})" if sizes else "η_m is 0 from some point on"
    return None


def _exceeds(expr: Expr, small: Callable[[Monomial], bool]) -> str | None:
    for place, index, term in _samples(expr):
        if term.sharp and not small(term.scale):
            size = f"c {describe(term.scale, index)}" if term.scale else "c"
            return f"{place}|η_m| ≥ {size} for some c > 0"
    return None


def _squares_converge(schedule: Formula) -> Answer:
    def small(scale: Monomial) -> bool:
        return summable(power(scale, TWO))

    if why := _bounded_by(schedule.expr, small):
        return Answer(Truth.YES, f"{why}, whose squares have a finite sum")
    why = _exceeds(schedule.expr, small)
    return (
        Answer(Truth.NO, f"{why}, whose squares have no finite sum")
        if why
        else Answer(Truth.UNKNOWN, _NO_COMPARISON)
    )


def _harmonic(schedule: Formula) -> Answer:
    def small(scale: Monomial) -> bool:
        return compare(product(scale, X)) <= 0

    if why := _bounded_by(schedule.expr, small):
        return Answer(Truth.YES, why)
    why = _exceeds(schedule.expr, small)
    return Answer(Truth.NO, why) if why else Answer(Truth.UNKNOWN, _NO_COMPARISON)


def _sum_diverges(schedule: Formula) -> Answer:
    expr = schedule.expr
    if why := _bounded_by(expr, summable):
        return Answer(Truth.NO, f"{why}, which has a finite sum")
    for _, terms in _covers(expr):
        large = [term.factor for term in terms if not summable(term.scale)]
        if all(factor.hi <= 0 for factor in large):
            return Answer(Truth.NO, "the positive rates have a finite sum")
        if all(factor.lo >= 0 for factor in large) and (why := _exceeds(expr, summable)):
            return Answer(Truth.YES, f"{why}, which has no finite sum")
    for how, averaged in _averages(expr):
        found = _sum_diverges(Formula(averaged))
        if found.holds is not Truth.UNKNOWN:
            return Answer(found.holds, f"{how}: {found.why}")
    return Answer(Truth.UNKNOWN, _NO_COMPARISON)


def _averages(expr: Expr) -> Iterator[tuple[str, Expr]]:
    """Sequences with fewer changes of sign, whose partial sums stay within a constant of this one's."""
    if not _bounded_by(expr, lambda scale: compare(scale) <= 0):
        return
    if 1 < (period := period_of(expr)) <= LONGEST_PERIOD:
        blocks = reduce(Expr.__add__, [on_class(expr, period, r) for r in range(period)])
        if period_of(blocks) == 1:
            yield f"summed in blocks of {period}", blocks
    rate = on_class(expr)
    waves = [node for node in steps(rate) if node.op in (*WAVES, "floor", "where") and not node.constant]
    if len(waves) == 1 and waves[0].op in ("sin", "cos") and (line := line_of(waves[0].args[0])) and line[0]:
        mean = substitute(rate, {waves[0]: ZERO})
        amplitude = substitute(rate, {waves[0]: ONE}) - mean
        # An amplitude without waves is eventually monotone, as Dirichlet's test asks.
        if Algebra().reduced(mean + waves[0] * amplitude - rate) is ZERO and limit(amplitude, UPWARD) is ZERO:
            yield "without the wave, whose sum converges by Dirichlet's test", mean


def _ratio(schedule: Formula) -> Answer:
    following = substitute(schedule.expr, {VARIABLE: VARIABLE + 1})
    excess = schedule.expr / following - 1
    if _bounded_by(excess, lambda scale: compare(scale) < 0):
        return Answer(Truth.YES, "the expansion of η_m/η_{m+1} begins with 1")
    samples = ((place, term) for place, _, term in _samples(excess))
    for place, term in (*_across_steps(on_class(schedule.expr)), *samples):
        if term.sharp and compare(term.scale) >= 0:
            ratio = term.values + UNIT
            narrow = ratio.finite and ratio.hi - ratio.lo < 1e-3
            fate = f"comes near {float(ratio.middle):.4g}" if narrow else "stays away from 1"
            return Answer(Truth.NO, f"{place}η_m/η_{{m+1}} {fate}")
    return Answer(Truth.UNKNOWN, _NO_COMPARISON)


def _staircases(rate: Expr) -> Iterator[tuple[Expr, int]]:
    """The floors of something unbounded that moves ever more slowly, each with its direction."""
    for floor in (node for node in steps(rate) if node.op == "floor"):
        inner = floor.args[0]
        growth = leading(inner, UPWARD)
        slow = limit(at(inner, VARIABLE + 1) - inner, UPWARD) is ZERO
        if growth and growth.unbounded and growth.factor.sign and slow:
            yield floor, growth.factor.sign


def _across_steps(rate: Expr) -> Iterator[tuple[str, Leading]]:
    """The leading term of η_m/η_{m+1} − 1 at those m where a floor moves to its next value."""
    for floor, direction in _staircases(rate):
        # The argument crosses the whole number `edge`. The floor is edge above it, and edge − 1 below.
        edge = Expr("param", value="edge")
        first, second = (edge - 1, edge)[::direction]
        before = substitute(rate, {floor: first})
        after = substitute(substitute(rate, {floor: second}), {VARIABLE: VARIABLE + 1})
        if found := leading(substitute(before / after - 1, {edge: floor.args[0] + drifting(_SLACK)}), UPWARD):
            yield "at each step of the staircase, ", found
