"""The decider for (A1): g′ exists on all of ℝ, and is Lipschitz on every bounded interval."""

from dataclasses import dataclass
from functools import lru_cache

from backproof.theory.assumptions.faults import Fault, Kind, survey
from backproof.theory.bounds.effort import OutOfTime, effort
from backproof.theory.bounds.pieces import guard
from backproof.theory.bounds.ranges import range_of, ranges, steps
from backproof.theory.bounds.roots import Point, hull
from backproof.theory.bounds.spans import LINE, Span
from backproof.theory.formulas.expression import CONDITIONS, VARIABLE, Expr, substitute
from backproof.theory.formulas.formula import Formula

_LARGEST_PART = 120
_MOST_FAILED_PARTS = 16


@dataclass(frozen=True)
class Smoothness:
    """`holds` is None if undecided. `why` is the proof, or what was left open. The gravest fault is first."""

    holds: bool | None
    why: str
    faults: tuple[Fault, ...] = ()
    all_faults_found: bool = True


def decide_a1(formula: Formula) -> Smoothness:
    try:
        with effort():
            return _decide(formula.lowered)
    except OutOfTime as reason:
        return Smoothness(None, str(reason))


def _decide(expr: Expr) -> Smoothness:
    if (joined := smooth_parts(expr)) is not None:
        if joined:
            return Smoothness(
                True, "wherever it changes branch the values and slopes agree, and g″ is bounded"
            )
        return Smoothness(True, "it is analytic on all of ℝ")
    found = survey(expr)
    if found.faults:
        ranked = sorted(
            found.faults, key=lambda f: (list(Kind).index(f.kind), f.within is None, abs(f.at), -f.at)
        )
        return Smoothness(False, "", tuple(ranked), not found.doubts)
    if found.doubts:
        low, high, why = min(found.doubts, key=lambda doubt: doubt[2] == "one side is not known")
        return Smoothness(None, f"{_place(low, high)}, {why}")
    if found.joins:
        return Smoothness(True, "wherever it changes branch the values and slopes agree, and g″ is bounded")
    return Smoothness(True, "it is analytic on all of ℝ")


def _place(low: Point, high: Point) -> str:
    span = hull(low, high)
    first, last = f"{float(span.lo):.6g}", f"{float(span.hi):.6g}"
    return f"at {first}" if first == last else f"between {first} and {last}"


@lru_cache(maxsize=1024)
def smooth_parts(root: Expr) -> bool | None:
    """Prove (A1) part by part, as sums, products and compositions keep it. None if that fails.

    A part that depends on the variable only through a smooth h is F(h), and F is examined alone. So the
    zeros of h are never needed, however many they are. The result says whether some part has a join.
    """
    spans = ranges(root, LINE)
    smooth: set[Expr] = set()
    # For each node, those that lie on every path from the variable up to it.
    gates: dict[Expr, tuple[Expr, ...]] = {}
    joined, failures = False, 0
    for node in steps(root):
        paths = [gates[arg] for arg in node.args if not arg.constant] or [()]
        gates[node] = (*(gate for gate in paths[0] if all(gate in path for path in paths[1:])), node)
        if _keeps_smooth(node, spans, smooth):
            smooth.add(node)
        elif not (node.constant or node.op in CONDITIONS or node.size > 40 * _LARGEST_PART):
            inner = next((gate for gate in reversed(gates[node]) if gate in smooth), VARIABLE)
            outer = substitute(node, {inner: VARIABLE})
            if outer.size <= _LARGEST_PART and failures < _MOST_FAILED_PARTS:
                if (found := survey(outer)).clean:
                    smooth.add(node)
                    joined |= bool(found.joins)
                else:
                    failures += 1
    return joined if root in smooth else None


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
    if (edge := guard(node.op, node.args)) is None:
        return True
    span = spans.get(edge) or range_of(edge, LINE)
    return spans[node] is not None and span is not None and span.nonzero
