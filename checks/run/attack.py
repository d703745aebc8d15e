"""Tries to break an inequality on one run: floats screen its cycles, and Arb decides."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import numpy as np

from backproof.checks.progress import progress
from backproof.checks.run.inequalities import Inequality
from backproof.checks.run.readings import Reading, Start
from backproof.checks.run.sampling import Run

DIGITS = 57
# Fractions of the cycle's own rate. The last are for a lemma that uses floats, whose rounding hides the gap
# at the others.
_JUDGING, _CONFIRMING, PLOTTED = (1e-20, 1e-24), (1e-30, 1e-35, 1e-40), (1e-1, 1e-2, 1e-4, 1e-8)
# Multiples of that rate, at which a lemma that claims to hold at every rate is tried too.
_RAISED = (4.0, 16.0, 64.0)
_SHALLOW = (1e-2, 1e-4, 1e-6, 1e-8, 1e-10)


class ShrunkReading(NamedTuple):
    shrink: float
    reading: Reading


class Attack:
    """The search for a violation of one lemma along one run, which is done in the constructor.

    It ends with a `refutation`, a `doubt`, or neither.
    """

    def __init__(self, run: Run, inequality: Inequality) -> None:
        self.run, self.inequality = run, inequality
        self.readings: dict[int, Reading] = {}
        self.missed, self.in_arb = 0, 0
        self.ladders: dict[int, list[ShrunkReading]] = {}
        self.refutation: tuple[str, dict[str, Any]] | None = None
        self.doubt = ""
        self._screen()
        self.in_floats = dict(sorted(self.readings.items()))
        self._decide()
        for start in self._to_climb():
            for factor in _RAISED if run.sampling.any_rate else ():
                self._try_at(start, factor)
            if not self.refutation:
                self._climb(start)

    def _try_at(self, start: Start, factor: float) -> None:
        rough = None if self.refutation else self.run.reader.read(self.inequality, start, shrink=factor)
        if rough and rough.broken and (reading := self.precise(start, factor)) and reading.broken:
            self._confirmed(start, factor, reading)

    def _screen(self) -> None:
        case, reader, before = self.run.case, self.run.reader, self.run.reader.passes
        step = 5e-5 + 3e-9 * case.objective.size * case.objective.samples / case.steps
        cycle = case.steps * (step / 3 if case.is_papers else step)
        for done, start in enumerate(self.run.starts.values()):
            if done > 3 and done * cycle + (reader.passes - before) * step / 8 > self.run.sampling.seconds:
                break
            self._note(start, reader.read(self.inequality, start))

    def _note(self, start: Start, reading: Reading | None) -> None:
        if reading:
            self.readings[start.m] = reading
        else:
            self.missed += 1
            self.readings.pop(start.m, None)

    def _decide(self) -> None:
        """Recompute in Arb the tightest cycles, and more of those that seem broken in floats."""
        run, tightest = self.run, sorted(self.readings, key=lambda m: -self.readings[m].tightness)
        due = min(run.sampling.precise, run.affordable)
        for done, m in enumerate(tightest):
            rough = self.readings[m]
            close = not rough.resolved or (not rough.remainder and abs(rough.gap) <= rough.error)
            if self.refutation or done >= (3 * due + 2 if rough.broken else max(due, close)):
                if rough.broken:
                    self.readings[m] = rough._replace(resolved=False)
                continue
            self.in_arb += 1
            with progress(f"Checking cycle {m:,} in Arb"):
                reading = self.precise(start := run.starts[m])
                self._note(
                    start, self._confirmed(start, 1, reading) if reading and reading.broken else reading
                )

    def precise(self, start: Start, shrink: float = 1, salt: int = 0) -> Reading | None:
        """In Arb, with more digits while the balls are too wide."""
        for more in (1, 4, 16):
            digits = _digits(shrink) * more
            reading = self.run.reader.read(self.inequality, start, digits=digits, shrink=shrink, salt=salt)
            if not reading or reading.resolved:
                break
        return reading

    def _confirmed(self, start: Start, shrink: float, reading: Reading) -> Reading:
        """A violation in Arb refutes, unless the user's rounded floats explain it.

        Then it counts as a tie.
        """
        for read in (partial(self.run.reader.read, self.inequality), self.precise):
            nudged = [read(start, shrink=shrink, salt=salt) for salt in (1, 2)]
            if all(other and other.broken and _agree(other.gap, reading.gap) for other in nudged):
                self._refute(start, shrink, reading, _failure(reading))
                return reading
        tie = reading.gap <= 1e-9 * (1 + abs(reading.left))
        if not tie and all(other and other.broken for other in nudged):
            self.doubt = (
                f"It fails in cycle {start.m:,}, by an amount that does not repeat. Is the code random?"
            )
        return reading._replace(broken=False, resolved=tie, tightness=0.0, slack=1.0, error=2 * reading.gap)

    def _refute(self, start: Start, shrink: float, reading: Reading, how: str, **more: Any) -> None:
        digits, rate = reading.digits, start.rate * shrink
        rerun = f", rerun at the rate {rate:.3g}" if shrink != 1 and not more else ""
        witness = witness_of(start.m, reading) | {
            "rate": rate,
            "confirmed_in": "Arb",
            "confirmed_digits": digits,
        }
        self.refutation = (
            f"In cycle {start.m:,}{rerun}, {how}. Confirmed in Arb at {digits} digits.",
            witness | more,
        )

    def _to_climb(self) -> list[Start]:
        """The cycles to rerun at smaller rates. If the rule has a state, the first ones.

        A rerun must then repeat every cycle before its own.
        """
        starts = [
            self.run.starts[m] for m, found in self.readings.items() if self.run.starts[m].rate > 1e-100
        ]
        if any(start.state for start in starts):
            early = [start for start in starts if start.m <= max(self.run.affordable, 1)]
            starts = sorted(early, key=lambda start: start.m)[: self.run.sampling.ladders + 1]
        order = np.random.default_rng([self.run.case.batching.seed, 4]).permutation(len(starts))
        return [starts[i] for i in order[: min(self.run.sampling.ladders, max(self.run.affordable // 3, 1))]]

    def rungs(
        self, start: Start, shrinks: tuple[float, ...], read: Callable[..., Reading | None]
    ) -> list[ShrunkReading]:
        found = [(shrink, read(start, shrink=shrink)) for shrink in shrinks]
        return [ShrunkReading(shrink, reading) for shrink, reading in found if reading and reading.resolved]

    def _climb(self, start: Start) -> None:
        """Rerun a cycle at shrinking rates, under which the constant of an O(…) term must stay bounded."""
        if not self.run.affordable:
            rungs = self.rungs(start, (1e-2, 1e-3), partial(self.run.reader.read, self.inequality))
            if self.readings[start.m].constant is None or (len(rungs) == 2 and _growth(*rungs) < 0.3):
                self.ladders[start.m] = rungs
            else:
                self._confirm_order(start)
            return
        if len(rungs := self.rungs(start, _JUDGING, self.precise)) < 2:
            return
        self.ladders[start.m], (shrink, lowest) = rungs, rungs[-1]
        if lowest.broken and self.run.sampling.any_rate:
            self._confirmed(start, shrink, lowest)
            # The largest rate at which it fails makes the plainest counterexample.
            for shrink in PLOTTED[::-1] if self.refutation else ():
                if (reading := self.precise(start, shrink)) and reading.broken:
                    self._confirmed(start, shrink, reading)
        if self.refutation or lowest.constant is None:
            return
        # A user's rounded float may hide a term that grows, or make one appear.
        if _growth(*rungs) > 1e-3 or (self.run.reader.inexact and not self._is_steady(start, rungs[-1])):
            self._confirm_order(start)

    def _is_steady(self, start: Start, rung: ShrunkReading) -> bool:
        """Whether nudging the floats leaves the gap as it is."""
        nudged = (self.precise(start, rung.shrink, salt) for salt in (1, 2))
        return all(other and _agree(other.gap, rung.reading.gap) for other in nudged)

    def _confirm_order(self, start: Start) -> None:
        is_steady = partial(self._is_steady, start)
        rungs, least = self.rungs(start, _CONFIRMING, self.precise), 1e-3
        if len(rungs) < 3 or not is_steady(rungs[-1]):
            if len(rungs := self.rungs(start, _SHALLOW, self.precise)) < 2:
                self.ladders.pop(start.m, None)
                return
            # If nudging the floats changes the gap at every rate, the gap is only their rounding.
            rungs, least = [*takewhile(is_steady, rungs)][-3:], 0.2
        self.ladders[start.m], growths = rungs, [_growth(*pair) for pair in pairwise(rungs)]
        if not growths or growths[-1] < least:
            return
        if len(growths) < 2 or not abs(growths[0] - growths[1]) < 0.05 * growths[1] < math.inf:
            self.doubt = f"In cycle {start.m:,} the constant of O(…) grows, but like no power of the rate."
            return
        (shrink, reading), order = rungs[-1], order_between(*rungs[-2:]) or 0.0
        claimed, coefficient = (
            round(order + growths[-1], 2) + 0.0,
            reading.gap / (start.rate * shrink) ** order,
        )
        how = (
            f"left − right settles to {coefficient:.3g} η^{order:g} as the rate η shrinks, and O(…) is of "
            f"order {claimed:g}, so no constant serves"
        )
        self._refute(start, shrink, reading, how, order=order, claimed_order=claimed, coefficient=coefficient)


def _digits(shrink: float) -> int:
    """Enough for a difference of order η³, in whole machine words."""
    return DIGITS + 19 * math.ceil(-3 * math.log10(min(shrink, 1)) / 19)


def _agree(nudged: float, value: float) -> bool:
    return abs(nudged - value) <= abs(value) / 4


def _slope(upper: ShrunkReading, lower: ShrunkReading, above: float, below: float) -> float:
    return (math.log(above) - math.log(below)) / math.log(upper.shrink / lower.shrink)


def _growth(upper: ShrunkReading, lower: ShrunkReading) -> float:
    """The power of 1/η with which the constant grows from one rung to the other."""
    above, below = upper.reading.constant, lower.reading.constant
    return 0.0 if not below else -_slope(upper, lower, above, below) if above else math.inf


def order_between(upper: ShrunkReading, lower: ShrunkReading) -> float | None:
    above, below = abs(upper.reading.gap), abs(lower.reading.gap)
    clear = above > 10 * upper.reading.error and below > 10 * lower.reading.error
    return round(_slope(upper, lower, above, below), 2) + 0.0 if clear else None


def witness_of(m: int, reading: Reading) -> dict[str, Any]:
    return {
        "cycle": m,
        **({} if reading.entry is None else {"entry": reading.entry}),
        "observed": reading.left,
        "bound": reading.right,
        "gap": reading.gap,
        "allowance": reading.error,
        "slack": reading.slack,
    }


def _failure(reading: Reading) -> str:
    which = "" if reading.entry is None else f" (comparison {reading.entry:,}, counted from 0)"
    places = 6 if reading.gap > 1e-4 * abs(reading.left) else 16
    sides = f"{reading.left:.{places}g} {reading.relation} {reading.right:.{places}g}"
    return f"it says {sides}{which}, which is false" + (f" by {reading.gap:.3g}" if reading.gap else "")
