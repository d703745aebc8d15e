"""Whether g′ exists on all of ℝ and is Lipschitz on every bounded interval, which is (A1)."""

from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from backproof.theory.analysis.defects import Defect, DefectKind, Doubt, Survey, survey
from backproof.theory.analysis.periods import repetition
from backproof.theory.analysis.pieces import guards
from backproof.theory.analysis.points import End, hull
from backproof.theory.analysis.ranges import range_of, ranges, steps
from backproof.theory.analysis.simplify import at
from backproof.theory.analysis.solving import solved
from backproof.theory.analysis.spans import LINE, Span
from backproof.theory.formulas.expression import COMPARISONS, CONDITIONS, VARIABLE, Expr, substitute
from backproof.theory.formulas.primitives import PRIMITIVES
from backproof.theory.formulas.truth import Truth

_LARGEST_PART = 120
_MOST_FAILED_PARTS = 16
_JOINED = "wherever it changes branch, the values and slopes agree and the second derivative is bounded"


@dataclass(frozen=True)
class Smoothness:
    """Whether (A1) holds. `why` gives the proof, or what was left open. The gravest defect is first."""

    holds: Truth
    why: str
    defects: tuple[Defect, ...] = ()
    doubts: tuple[Doubt, ...] = ()


@lru_cache(maxsize=1024)
def smoothness(expr: Expr) -> Smoothness:
    if (parts := smooth_parts(expr)) is None:
        found = survey_line(expr)
        if defects := found.defects or _distant_defects(expr, found.doubts):
            return Smoothness(Truth.NO, "", tuple(sorted(defects, key=_gravity)), survey(expr).doubts)
        if found.doubts:
            first = min(found.doubts, key=lambda doubt: abs(hull(doubt.low, doubt.high)).lo)
            return Smoothness(
                Truth.UNKNOWN, f"{_place(first.low, first.high)}, {first.why}", (), found.doubts
            )
        parts = [found]
    return Smoothness(Truth.YES, _JOINED if any(part.joins for part in parts) else "it is analytic")


def _gravity(defect: Defect) -> tuple[int, bool, float, float]:
    return list(DefectKind).index(defect.kind), defect.within is None, abs(defect.at), -defect.at


def survey_line(expr: Expr) -> Survey:
    """If the expression repeats itself, a little more than one period stands for the line."""
    found = survey(expr)
    if found.doubts and not found.defects and (repeats := repetition(expr)):
        return survey(expr, at(repeats.period * Fraction(-4, 7)), at(repeats.period * Fraction(4, 7)), 60)
    return found


def _distant_defects(expr: Expr, doubts: tuple[Doubt, ...]) -> tuple[Defect, ...]:
    """Defects beyond the reach of a search with too many switches, at those that have a closed form."""
    edges = (
        edge
        for node in (steps(expr) if doubts else ())
        for edge in ([node.args[0] - node.args[1]] if node.op in COMPARISONS else guards(node.op, node.args))
    )
    points = [point for edge in edges if not edge.constant for point in solved(at(edge)) or []]
    open_points = [
        p for p in dict.fromkeys(points) if any(hull(d.low, d.high).meets(hull(p, p)) for d in doubts)
    ]
    margin = Fraction(1, 7)
    return tuple(
        defect for p in open_points for defect in survey(expr, at(p - margin), at(p + margin)).defects
    )


def _place(low: End, high: End) -> str:
    span = hull(low, high)
    first, last = f"{float(span.lo):.6g}", f"{float(span.hi):.6g}"
    return f"at {first}" if first == last else f"between {first} and {last}"


def smooth_parts(root: Expr) -> list[Survey] | None:
    """Prove (A1) part by part, as sums, products and compositions keep it. None if that fails.

    A part that depends on the variable only through a smooth h is F(h), and F is examined alone. So the
    zeros of h are never needed, however many they are. The result is the survey of each such F.
    """
    spans = ranges(root, LINE)
    smooth: set[Expr] = set()
    # A node's gates are the nodes that lie on every path from the variable up to it.
    gates: dict[Expr, tuple[Expr, ...]] = {}
    surveys, failures = [], 0
    for node in steps(root):
        paths = [gates[arg] for arg in node.args if not arg.constant] or [()]
        gates[node] = (*(gate for gate in paths[0] if all(gate in path for path in paths[1:])), node)
        if _keeps_smooth(node, spans, smooth):
            smooth.add(node)
        elif not (node.constant or node.op in CONDITIONS or node.size > 40 * _LARGEST_PART):
            inners = [gate for gate in reversed(gates[node]) if gate in smooth] or [VARIABLE]
            # asin(tanh(h)) is smooth only as a function of h, since asin alone is undefined beyond ±1.
            for inner in inners[: 2 if node.op in PRIMITIVES else 1]:
                outer = substitute(node, {inner: VARIABLE})
                if outer.size <= _LARGEST_PART and failures < _MOST_FAILED_PARTS:
                    if (found := survey_line(outer)).clean:
                        smooth.add(node)
                        surveys.append(found)
                        break
                    failures += 1
    return surveys if root in smooth else None


def _keeps_smooth(node: Expr, spans: dict[Expr, Span | None], smooth: set[Expr]) -> bool:
    if node.op == "where":
        truth = spans[node.args[0]]
        return truth is not None and truth.sign is not None and node.args[2 - truth.sign] in smooth
    if spans[node] is None and node.constant:
        return False
    if node.constant or not node.args:
        return True
    if node.op == "floor" or node.op in CONDITIONS or not smooth.issuperset(node.args):
        return False
    margins = [spans.get(edge) or range_of(edge, LINE) for edge in guards(node.op, node.args)]
    return not margins or (spans[node] is not None and all(span and span.nonzero for span in margins))
