"""An upper bound on all of a schedule's rates from a given step on."""

import heapq

from flint import arb

from backproof.theory.analysis.asymptotics import UPWARD, values_from
from backproof.theory.analysis.effort import OutOfWork, Undecided, effort
from backproof.theory.analysis.ranges import range_of
from backproof.theory.analysis.spans import INF, LINE
from backproof.theory.assumptions.integers import cycles, on_class
from backproof.theory.formulas.expression import Expr
from backproof.theory.formulas.formula import Formula


def sup_rate(schedule: Formula, first: int) -> arb:
    """A bound on the rates from m = `first` on, usually within 0.1% of their supremum; or else +∞."""
    try:
        with effort():
            return _highest(on_class(schedule.expr), int(first))
    except (OutOfWork, Undecided):
        return INF


def _highest(rate: Expr, first: int) -> arb:
    def cell(a: int, b: int | None, known: arb) -> tuple[arb, int, int | None]:
        span = range_of(rate, cycles(a, b)) or LINE
        tail = values_from(rate, UPWARD, a) if b is None and a > 1 else LINE
        return -min(known, span.hi, tail.hi), a, b

    cells, seen = [cell(first, None, INF)], -INF
    for _ in range(200):
        bound, a, b = cells[0]
        seen = max(seen, (range_of(rate, cycles(a, a)) or LINE).lo)
        if a == b or (seen.is_finite() and -bound <= seen + abs(seen) / 1000):
            break
        middle = 2 * a + 1 if b is None else (a + b) // 2
        heapq.heapreplace(cells, cell(a, middle, -bound))
        heapq.heappush(cells, cell(middle + 1, b, -bound))
    return -cells[0][0]
