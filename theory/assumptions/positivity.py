"""Whether a schedule is positive at every whole number."""

from contextlib import suppress
from typing import NamedTuple

import flint

from backproof.theory.analysis.algebra import Algebra
from backproof.theory.analysis.asymptotics import UPWARD, WAVES, leading, settled_sign
from backproof.theory.analysis.effort import PRECISION, OutOfWork, Undecided, check_work, effort
from backproof.theory.analysis.exact import sign_of
from backproof.theory.analysis.pieces import UNDEFINED, value_at
from backproof.theory.analysis.ranges import branch_on, range_of
from backproof.theory.analysis.taylor import taylor_ranges
from backproof.theory.assumptions.integers import LONGEST_PERIOD, cycles, line_of, on_class, period_of
from backproof.theory.formulas.expression import Expr, number
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.truth import Truth

_MOST_CELLS = 20_000
# The largest m at which to look for a rate ≤ 0: ordinarily, and when such a rate is known to exist.
_HORIZON, _FAR_HORIZON = 2**200, 2**1400


class Positivity(NamedTuple):
    """`witness` is an m at which the rate is not positive, and `first` says that every earlier rate is."""

    holds: Truth
    why: str
    witness: int | None = None
    first: bool = False


def decide_positive(schedule: Formula) -> Positivity:
    try:
        with effort():
            return _decide(schedule)
    except (OutOfWork, Undecided) as reason:
        return Positivity(Truth.UNKNOWN, str(reason))


def _decide(schedule: Formula) -> Positivity:
    rate = on_class(schedule.expr)
    span = range_of(rate, cycles(0))
    if span and span.sign == 1:
        return Positivity(Truth.YES, "interval arithmetic shows a rate above 0 for all m ≥ 0")
    if span and span.lo >= 0 and _never_zero(schedule.expr):
        return Positivity(
            Truth.YES,
            "the rate is never negative, and is never 0 at a whole m, since the sine or cosine of a nonzero "
            "rational is transcendental",
        )
    periods = dict.fromkeys([1, period_of(schedule.expr)])
    for period in (period for period in periods if period <= LONGEST_PERIOD):
        tails = [settled_sign(on_class(schedule.expr, period, r), UPWARD) for r in range(period)]
        if all(tail and tail.sign == 1 for tail in tails):
            start = period * max(tail.start for tail in tails if tail)
            proof = f"the leading term shows it from m = {start:,} on, and interval arithmetic before that"
            return _first_nonpositive(schedule, start) or Positivity(Truth.YES, proof)
    if (eventual := leading(rate, UPWARD)) and eventual.factor.sign in (0, -1):
        return _failing_tail(schedule)
    found = _first_nonpositive(schedule, _HORIZON)
    if found and found.holds is Truth.NO:
        return found
    return Positivity(Truth.UNKNOWN, "no rate was found at or below 0, nor a proof that none is")


def _failing_tail(schedule: Formula) -> Positivity:
    """For a schedule whose late rates are all ≤ 0: the first rate ≤ 0 if it is found, or else a later one."""
    with suppress(OutOfWork, Undecided), effort(0.7):
        if (found := _first_nonpositive(schedule, _FAR_HORIZON)) and found.holds is Truth.NO:
            return found
    tail = settled_sign(on_class(schedule.expr), UPWARD)
    if tail and (failure := _failure(schedule, tail.start)):
        return failure._replace(why=f"{failure.why}, and perhaps earlier too")
    return Positivity(Truth.NO, "the leading term keeps the rate at or below 0 from some point on")


def _failure(schedule: Formula, m: int) -> Positivity | None:
    value = value_at(schedule.lowered, number(m))
    state = "undefined" if value is UNDEFINED else {0: "0", -1: "negative"}.get(sign_of(value))
    return Positivity(Truth.NO, f"the rate at m = {m:,} is {state}", m) if state else None


def _first_nonpositive(schedule: Formula, end: int) -> Positivity | None:
    """The first rate before m = `end` that is not positive, or None if all are proved to be positive."""
    rate, cells = on_class(schedule.expr), [(0, end - 1)]
    for _ in range(_MOST_CELLS):
        if not cells:
            return None
        check_work()
        first, last = cells.pop()
        # Enough bits to tell the rates of neighbouring cycles apart.
        with flint.ctx.workprec(PRECISION * (1 + first.bit_length() // 32)):
            if _positive_on(rate, first, last):
                continue
            if first < last:
                middle = min((first + last) // 2, 2 * first + 1)
                cells += [(middle + 1, last), (first, middle)]
            elif failure := _failure(schedule, first):
                return failure._replace(first=True)
    return Positivity(
        Truth.UNKNOWN, f"the rate is positive below m = {first:,}, where the search reached its limit"
    )


def _positive_on(rate: Expr, first: int, last: int) -> bool:
    """True only if the rate is proved to be positive from m = `first` to `last`."""
    cell = cycles(first, last)
    if (span := range_of(rate, cell)) and span.sign == 1:
        return True
    branch = branch_on(rate, cell) if span and first < last < 2 * first else None
    return branch is not None and bool(taylor_ranges(branch, cell)[0] > 0)


def _never_zero(expr: Expr) -> bool:
    """True only if the expression is proved not to be 0 at any whole m ≥ 0.

    Each factor must be bounded away from 0, or be a rational function of one wave such as sin(a·m + b), with
    a and b rational. By Lindemann's theorem the wave is transcendental wherever a·m + b ≠ 0, and so is no
    root of a polynomial with rational coefficients.
    """
    if (span := range_of(on_class(expr), cycles(0))) and span.nonzero:
        return True
    if expr.op in ("mul", "div", "neg", "abs", "sqrt", "pow"):
        return all(_never_zero(factor) for factor in expr.args[: 1 + (expr.op == "mul")])
    algebra = Algebra()
    top, _ = algebra.ratio(on_class(expr))
    waves = [atom for atom, degree in zip(algebra.atoms, reversed(top.degrees()), strict=False) if degree > 0]
    line = line_of(waves[0].args[0]) if len(waves) == 1 and waves[0].op in WAVES else None
    if not line or not line[0]:
        return False
    centre = -line[1] / line[0]
    return centre < 0 or centre.denominator != 1 or bool(sign_of(value_at(on_class(expr), number(centre))))
