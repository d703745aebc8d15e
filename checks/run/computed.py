"""What an attack on an inequality found, as `judging` reads it."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from backproof.checks.exhibits import Exhibit, Plot, Series
from backproof.checks.findings import counted
from backproof.checks.run.attack import PLOTTED, Attack, order_between, witness_of
from backproof.checks.run.readings import Reading
from backproof.theory.formulas.arithmetic import Array


class Computed(Attack):
    """A `judging.Part` whose sides the inequality itself computes."""

    @property
    def cycles(self) -> int:
        return len(self.readings)

    @property
    def resolved(self) -> int:
        """The cycles with a verdict. An O(…) term allows none, unless one was rerun at smaller rates."""
        if self._constant is not None and not self.ladders:
            return 0
        return len(self._held)

    @property
    def broken(self) -> int:
        return max(sum(reading.broken for reading in self.readings.values()), bool(self.refutation))

    @property
    def score(self) -> float:
        """Under a remainder, a side that stays below the other by more than that counts by their ratio."""
        lowest = [rungs[-1].reading for rungs in self.ladders.values() if rungs]
        margins = [r.gap / max(abs(r.left), abs(r.right)) for r in lowest if r.gap < -1e9 * r.remainder < 0]
        return max([*margins, *(reading.tightness for reading in self._held.values())], default=-math.inf)

    @cached_property
    def _held(self) -> dict[int, Reading]:
        return {m: found for m, found in sorted(self.readings.items()) if found.resolved and not found.broken}

    @cached_property
    def _constant(self) -> float | None:
        """The least constant for the O(…) term that serves on every cycle and rate that was read."""
        ladders = () if self.refutation else self.ladders.values()
        found = [*self._held.values(), *(rungs[0].reading for rungs in ladders if rungs)]
        return max((reading.constant for reading in found if reading.constant is not None), default=None)

    def _slack(self, reading: Reading) -> float:
        """Bound ÷ observed. An O(…) term is taken with the least constant that serves."""
        return min(reading.slack, (self._constant or 0) / reading.constant if reading.constant else math.inf)

    def slacks(self) -> Array:
        slacks = np.array([*map(self._slack, self._held.values())])
        return np.where(np.isfinite(slacks), slacks, np.nan)

    def worst(self) -> dict[str, Any] | None:
        held = self._held
        m = min(held, key=lambda m: (self._slack(held[m]), -held[m].tightness), default=None)
        return (
            None
            if m is None
            else witness_of(m, held[m]) | {"quantity": self.labels[0], "slack": self._slack(held[m])}
        )

    def violation(self, confirm: bool) -> tuple[str, dict[str, Any] | None] | None:
        """It is always confirmed, as only Arb can tell a violation from the rounding of a user's floats."""
        return self.refutation or ((self.doubt, None) if self.doubt else None)

    def evidence(self) -> dict[str, Any]:
        orders = [
            order_between(*rungs[-2:])
            for m, rungs in self.ladders.items()
            if len(rungs) > 1 and m in self._held
            if abs(self._held[m].gap) > self._held[m].error
        ]
        least = np.fmin.reduce(self.slacks(), initial=np.nan)
        return {
            "least_slack": None if np.isnan(least) else float(least),
            "order": min((order for order in orders if order is not None), default=None),
            "constant": None if self.refutation else self._constant,
            "missed_premises": self.missed,
            "cycles_in_arb": self.in_arb,
            "tightness": max(self.score, -1e3),
        }

    def remark(self) -> str:
        return remarks(self.evidence())

    def curves(self) -> tuple[Array, Array, Array, None]:
        """The sides in floats, even where Arb has read them too, so that all cycles are alike."""

        def sides(reading: Reading) -> tuple[float, float]:
            if reading.remainder:
                return reading.gap, reading.remainder * (self._constant or 0)
            return (reading.gap, reading.error) if reading.relation == "=" else (reading.left, reading.right)

        rows = np.array([(m, *sides(reading)) for m, reading in self.in_floats.items()])
        numbers, left, right = rows[np.unique(np.rint(np.geomspace(1, len(rows), 240)).astype(int) - 1)].T
        return numbers, left, right, None

    @property
    def labels(self) -> tuple[str, str]:
        found = self.in_floats.values()
        if any(reading.remainder for reading in found):
            return "left − right", "the least constant × O(…)"
        if all(reading.relation == "=" for reading in found):
            return "|left − right|", "the rounding of floats"
        return self.inequality.observed, self.inequality.bound

    def exhibits(self) -> list[Exhibit]:
        witness = self.refutation[1]["cycle"] if self.refutation else None
        m = witness if witness in self.ladders else next(iter(self.ladders), None)
        if m is None:
            return []
        start = self.run.starts[m]
        more = self.rungs(start, PLOTTED, self.precise) if self.run.affordable > 3 else []
        rungs = sorted({1.0: self.readings[m], **dict(more), **dict(self.ladders[m])}.items())
        rates = [start.rate * shrink for shrink, _ in rungs]
        gaps = [abs(reading.gap) if abs(reading.gap) > reading.error else math.nan for _, reading in rungs]
        if np.isnan(gaps).all():
            return []
        series = [Series("|left − right|", rates, gaps, "linked")]
        caption = f"Cycle {m:,}, rerun at shrinking rates. The slope is the order in η."
        if any(remainders := [reading.remainder for _, reading in rungs]):
            series.append(Series("the size inside O(…)", rates, remainders, "dashed"))
            caption += (
                " Where left exceeds right, the solid line must fall at least as steeply as the dashed one."
            )
        return [Plot("The order in η", caption, "rate η", "size", series, True, True)]


def remarks(evidence: Mapping[str, Any]) -> str:
    """Sentences on what was measured besides the slack."""
    order, constant, missed = (evidence[key] for key in ("order", "constant", "missed_premises"))
    usual = (
        f" ({evidence['median_constant']:.3g} in the median case)" if evidence.get("median_constant") else ""
    )
    return (
        (f" The sides differ at order {order:g} in η." if order is not None else "")
        + (f" The least constant that served is {constant:.3g}{usual}." if constant is not None else "")
        + (f" {counted(missed, 'cycle')} missed a premise." if missed else "")
    )
