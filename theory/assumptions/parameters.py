"""For which values of its parameters a formula meets an assumption.

The decider runs with an unknown in place of each parameter, so that its verdict holds for a whole box of
values at once. Where it needs a sign that changes in the box, the box is split there.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from flint import arb

from backproof.theory.analysis.effort import OutOfWork, Undecided, check_work, effort, obstacles
from backproof.theory.analysis.exact import vanishes
from backproof.theory.analysis.pieces import pieces
from backproof.theory.analysis.points import simplest
from backproof.theory.analysis.ranges import steps, unknown, value_of
from backproof.theory.analysis.simplify import at, make
from backproof.theory.analysis.spans import Span, to_fraction
from backproof.theory.formulas.expression import VARIABLE, ZERO, Expr, number, substitute, where
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.truth import Truth

_MOST_BOXES = 300
# The share of a proof's limit on work that one box gets. Splitting a hard box is quicker than persisting.
_SHARE_PER_BOX = 0.02

Decider = Callable[[Formula], Truth]


class Interval(NamedTuple):
    """An interval of one parameter. The ends are exact constants, and by default neither is included."""

    low: Expr
    high: Expr
    includes_low: bool = False
    includes_high: bool = False

    @classmethod
    def single(cls, value: Expr) -> "Interval":
        return cls(value, value, True, True)

    @property
    def is_single(self) -> bool:
        return self.low is self.high

    @property
    def inner_value(self) -> Expr:
        """A simple number that lies well inside the interval."""
        if self.is_single:
            return self.low
        with effort():
            low, high = to_fraction(value_of(self.low).hi), to_fraction(value_of(self.high).lo)
        margin = (high - low) * Fraction(1, 8)
        return number(simplest(low + margin, high - margin)) if margin > 0 else (self.low + self.high) / 2

    def split(self, cut: Expr) -> list["Interval"]:
        return [Interval(self.low, cut), Interval.single(cut), Interval(cut, self.high)]


Box = dict[str, Interval]


@dataclass(frozen=True)
class Region:
    box: Box
    holds: Truth


def bound(formula: Formula, values: Mapping[str, Expr]) -> Formula:
    """The formula with these values for its open parameters."""
    replacements = {Expr("param", value=name): value for name, value in values.items()}
    return Formula(substitute(formula.expr, replacements), formula.variable)


def regions(formula: Formula, ranges: Mapping[str, tuple[Expr, Expr]], decide: Decider) -> list[Region]:
    """Splits the ranges into sorted boxes that each have one verdict. Neighbours that agree are joined."""
    faces = [
        [Interval.single(low), Interval(low, high), Interval.single(high)] for low, high in ranges.values()
    ]
    boxes = deque(dict(zip(ranges, face, strict=True)) for face in itertools.product(*faces))
    found = []
    with suppress(OutOfWork, Undecided), effort():
        for _ in range(_MOST_BOXES):
            if not boxes:
                break
            check_work()
            holds, parts = _examine(formula, boxes[0], decide)
            box = boxes.popleft()
            boxes += parts
            found += [] if parts else [Region(box, holds)]
    found += [Region(box, Truth.UNKNOWN) for box in boxes]
    with effort():
        return sorted(_joined(found), key=lambda region: [*map(_position, region.box.values())])


def _position(side: Interval) -> tuple[arb, bool]:
    return value_of(side.low).middle, not side.includes_low


def _joined(found: list[Region]) -> list[Region]:
    """Join boxes along one parameter at a time, until no two can be."""
    while True:
        count = len(found)
        for name in reversed(found[0].box):
            found = _joined_along(name, found)
        if len(found) == count:
            return found


def _joined_along(name: str, found: list[Region]) -> list[Region]:
    """Two boxes join only if they agree in all else, and one begins exactly where the other ends."""
    joined: list[Region] = []
    places: dict[object, int] = {}
    for region in sorted(found, key=lambda region: _position(region.box[name])):
        own = region.box[name]
        rest = (region.holds, *(side for other, side in region.box.items() if other != name))
        place = places.pop((rest, own.low, not own.includes_low), len(joined))
        if place == len(joined):
            joined.append(region)
        else:
            longer = joined[place].box[name]._replace(high=own.high, includes_high=own.includes_high)
            joined[place] = Region(region.box | {name: longer}, region.holds)
        places[rest, own.high, own.includes_high] = place
    return joined


def _examine(formula: Formula, box: Box, decide: Decider) -> tuple[Truth, list[Box]]:
    """The verdict on the whole box. If that is undecided, also the smaller boxes to try in its place."""
    widths = {
        name: value_of(make("sub", side.high, side.low)).hi
        for name, side in box.items()
        if not side.is_single
    }
    # Each parameter is written as one end of its interval, plus or minus an unknown offset above 0. The
    # decider can then see that, say, a − 1 is not 0 for 1 < a < 2. Each corner of the box is tried as origin.
    offsets = {name: unknown(Span(arb(0), width, True)) for name, width in widths.items()}
    for turn in itertools.product(("add", "sub"), repeat=len(offsets)):
        ops = dict(zip(offsets, turn, strict=True))
        origins = {name: side.high if ops.get(name) == "sub" else side.low for name, side in box.items()}
        values = origins | {name: make(ops[name], origins[name], offsets[name]) for name in offsets}
        with effort(_SHARE_PER_BOX if widths else 1), obstacles() as unsigned:
            holds = decide(bound(formula, values))
        if holds is not Truth.UNKNOWN or not widths:
            return holds, []
        for name, offset in offsets.items():
            distance = make("sub", *(VARIABLE, origins[name])[:: 1 if ops[name] == "add" else -1])
            if cut := _sign_change(unsigned, offset, distance, box[name]):
                return holds, [box | {name: part} for part in box[name].split(cut)]
    widest = max(widths, key=widths.__getitem__)
    return holds, [box | {widest: part} for part in box[widest].split(box[widest].inner_value)]


def _sign_change(constants: Iterable[Expr], offset: Expr, distance: Expr, interval: Interval) -> Expr | None:
    """Where to split `interval`: a value of the parameter at which one of `constants` changes sign.

    The constants are written in the unknown `offset`, and `distance` gives that offset from the parameter.
    """
    for constant in constants:
        free = [node for node in steps(constant) if node.op in ("unknown", "drifting")]
        with suppress(Undecided):
            if free == [offset] and not vanishes(function := at(substitute(constant, {offset: distance}))):
                row = pieces(where(Expr("lt", function, ZERO), 0, 1), interval.low, interval.high)
                for left, right in itertools.pairwise(row):
                    if left.branch and right.branch:
                        return right.low
    return None
