"""Where (A1) fails: each point between two pieces of a formula is examined exactly."""

from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, TypeGuard

from backproof.theory.analysis.asymptotics import Approach, is_bounded, leading, limit, subsequences
from backproof.theory.analysis.effort import Undecided
from backproof.theory.analysis.exact import approximately, sign_of
from backproof.theory.analysis.pieces import UNDEFINED, Piece, guards, pieces, value_at
from backproof.theory.analysis.points import End, sample
from backproof.theory.analysis.ranges import range_of, steps, value_of
from backproof.theory.analysis.simplify import at, make, nth_derivative
from backproof.theory.analysis.spans import Span
from backproof.theory.formulas.expression import PI, Expr
from backproof.theory.formulas.truth import Truth


class DefectKind(StrEnum):
    """The gravest first."""

    UNDEFINED = "undefined"
    JUMP = "discontinuous"
    KINK = "kink"
    STEEP = "derivative-not-lipschitz"

    def breaks(self, order: int) -> bool:
        """Whether this defect leaves |g|, |g′| or Lip g′ without a bound, for order 0, 1 or 2."""
        return order >= min(list(DefectKind).index(self), 2)


@dataclass(frozen=True)
class Defect:
    """`sides` are the limits from the left and the right: of g at a jump, and of g′ at a kink.

    A limit that does not exist is None. `value` is g at a jump, and `within` a whole undefined interval.
    """

    kind: DefectKind
    point: Expr
    sides: tuple[Expr | None, ...] = ()
    value: Expr | None = None
    within: Piece | None = None

    @property
    def at(self) -> float:
        return float(approximately(self.point))


class Doubt(NamedTuple):
    """A place where (A1) was neither proved nor refuted."""

    low: End
    high: End
    why: str


@dataclass(frozen=True)
class Survey:
    """What examining a formula found. `joins` are the points between pieces at which (A1) was proved."""

    pieces: tuple[Piece, ...]
    defects: tuple[Defect, ...]
    joins: tuple[Expr, ...]
    doubts: tuple[Doubt, ...]

    @property
    def clean(self) -> bool:
        return not self.defects and not self.doubts


@lru_cache(maxsize=1024)
def survey(expr: Expr, low: End = None, high: End = None, most: int = 12) -> Survey:
    """Examine a lowered expression on an open interval."""
    row = pieces(expr, low, high, most)
    defects, joins, doubts = [], [], []
    for piece in row:
        if piece.branch is UNDEFINED and (witness := _undefined_point(expr, piece)):
            defects.append(Defect(DefectKind.UNDEFINED, witness, within=piece))
        elif not _known(piece.branch):
            doubts.append(
                Doubt(
                    piece.low,
                    piece.high,
                    "the points at which the formula changes branch could not all be found",
                )
            )
    for left, right in pairwise(row):
        assert left.high is not None
        try:
            defect = _examine(expr, left.high, left.branch, right.branch)
        except Undecided as reason:
            doubts.append(Doubt(left.high, left.high, str(reason)))
            continue
        if defect:
            defects.append(defect)
        elif _known(left.branch) and _known(right.branch):
            joins.append(left.high)
    return Survey(row, tuple(defects), tuple(joins), tuple(doubts))


def _known(branch: Expr | None) -> TypeGuard[Expr]:
    return branch is not None and branch is not UNDEFINED


def _undefined_point(expr: Expr, piece: Piece) -> Expr | None:
    try:
        first = sample(piece.low, piece.high)
        # A negative base is defined at whole exponents, so an irrational point is tried too.
        second = sample(first, piece.high)
        for point in (first, first + (second - first) / PI):
            if value_at(expr, point) is UNDEFINED:
                return point
    except Undecided:
        pass
    return None


def is_analytic(branch: Expr, over: Span) -> bool:
    """Whether an expression without switches is certainly analytic on a closed span."""
    edges = (edge for node in steps(branch) if not node.constant for edge in guards(node.op, node.args))
    spans = (range_of(edge, over) for edge in edges if not edge.constant)
    return all(span and span.sign for span in spans)


def _examine(expr: Expr, point: Expr, left: Expr | None, right: Expr | None) -> Defect | None:
    if (value := value_at(expr, point)) is UNDEFINED:
        return Defect(DefectKind.UNDEFINED, point)
    if not (_known(left) and _known(right)):
        return None
    sides = (_Flank(left, Approach(point, -1)), _Flank(right, Approach(point, 1)))
    limits = tuple(side.limit(0) for side in sides)
    try:
        if any(side.strays_from(value) for side in sides):
            return Defect(DefectKind.JUMP, point, limits, value)
    except Undecided:
        # Slopes that differ refute (A1), whether or not the values agree.
        if kink := _kink(point, *sides):
            return kink
        raise
    if None in limits:
        raise Undecided("a limit could not be found")
    if kink := _kink(point, *sides):
        return kink
    bounded = Truth.all(side.bounded(2) for side in sides)
    if bounded is Truth.NO:
        return Defect(DefectKind.STEEP, point)
    if bounded is Truth.UNKNOWN or any(side.limit(1) is None for side in sides):
        raise Undecided("the second derivative could be neither bounded nor shown to be unbounded")
    return None


def has_curvature(point: Expr, left: Expr, right: Expr) -> Truth:
    """Whether g″ exists where two branches join and (A1) holds: its limits from both sides must agree."""
    first, second = _Flank(left, Approach(point, -1)).limit(2), _Flank(right, Approach(point, 1)).limit(2)
    try:
        return Truth(sign_of(make("sub", first, second)) == 0) if first and second else Truth.UNKNOWN
    except Undecided:
        return Truth.UNKNOWN


def _kink(point: Expr, left: "_Flank", right: "_Flank") -> Defect | None:
    slopes = first, second = left.limit(1), right.limit(1)
    return (
        Defect(DefectKind.KINK, point, slopes)
        if first and second and sign_of(make("sub", first, second))
        else None
    )


class _Flank:
    """A branch as it comes up to a point. An analytic one is evaluated there; any other is expanded."""

    def __init__(self, branch: Expr, approach: Approach) -> None:
        assert approach.point is not None
        self.branch, self.approach, self.point = branch, approach, approach.point
        self.analytic = is_analytic(branch, value_of(self.point))

    def limit(self, order: int) -> Expr | None:
        if self.analytic:
            return at(nth_derivative(self.branch, order), self.point)
        return limit(nth_derivative(self.branch, order), self.approach)

    def bounded(self, order: int) -> Truth:
        return Truth.YES if self.analytic else is_bounded(nth_derivative(self.branch, order), self.approach)

    def strays_from(self, value: Expr) -> bool:
        """Whether the branch certainly does not tend to the value."""
        if reached := self.limit(0):
            return bool(sign_of(make("sub", reached, value)))
        excess = make("sub", self.branch, value)
        routes = (leading(form, self.approach) for form in (excess, *subsequences(excess, self.approach)))
        return any(found and abs(found.values).lo > 0 for found in routes)
