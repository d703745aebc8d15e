"""Taylor coefficients of an expression without switches, at every point of a ball at once."""

from functools import cache
from typing import Any

from flint import arb, arb_series, fmpq

from backproof.theory.analysis.effort import Undecided, spend
from backproof.theory.analysis.ranges import steps, value_of
from backproof.theory.analysis.spans import Span
from backproof.theory.formulas.expression import PI, VARIABLE, Expr
from backproof.theory.formulas.global_state import SERIES_TERMS
from backproof.theory.formulas.primitives import PRIMITIVES, REALS

_ODD = ("tanh", "sinh", "asinh")


@cache
def expandable_form(name: str, negative: bool) -> Expr | None:
    """A primitive in terms of exp, log, sqrt and atan, in a form that suits an argument of this sign."""
    x = VARIABLE
    size = -x if negative else x
    small = Expr("exp", x if negative else -x)
    forms = {
        "expm1": Expr("exp", x) - 1,
        "log1p": Expr("log", 1 + x),
        "sigmoid": (small if negative else 1) / (1 + small),
        "softplus": Expr("log1p", small) if negative else x + Expr("log1p", small),
        "tanh": 2 / (1 + Expr("exp", -2 * size)) - 1,
        "sinh": (Expr("exp", size) - Expr("exp", -size)) / 2,
        "cosh": (Expr("exp", x) + Expr("exp", -x)) / 2,
        "asinh": Expr("log", size + Expr("sqrt", 1 + x**2)),
        "asin": 2 * Expr("atan", x / (1 + Expr("sqrt", (1 - x) * (1 + x)))),
        "acos": PI / 2 - Expr("asin", x),
        "acosh": Expr("log", x + Expr("sqrt", x - 1) * Expr("sqrt", x + 1)),
        "atanh": (Expr("log", 1 + x) - Expr("log", 1 - x)) / 2,
        "bell": small / (1 + small) ** 2,
        "sech2": 4 * Expr("bell", 2 * x),
    }
    return -forms[name] if negative and name in _ODD else forms.get(name)


def coefficients(branch: Expr, ball: arb, length: int) -> list[arb]:
    """The first `length` Taylor coefficients, or NaNs unless the branch is analytic on the whole ball."""
    assert length <= SERIES_TERMS
    try:
        found = _series(branch, arb_series([ball, 1], prec=length)).coeffs()
    except Undecided:
        return [arb.nan()] * length
    return [*found, *[arb(0)] * (length - len(found))]


def taylor_ranges(branch: Expr, cell: Span) -> tuple[arb, arb]:
    """The expression and its slope on a finite cell. Unlike interval arithmetic, this sees terms cancel."""
    step = cell.ball - cell.middle
    terms = [*coefficients(branch, cell.middle, 6), coefficients(branch, cell.ball, 7)[6]]
    value = slope = arb(0)
    for k in range(6, -1, -1):
        value, slope = value * step + terms[k], slope * step + k * terms[k] if k else slope
    return value, slope


def _series(root: Expr, variable: arb_series) -> arb_series:
    spend(len(steps(root)))
    found: dict[Expr, Any] = {}
    for node in steps(root):
        if node.constant:
            found[node] = arb_series([_ball(node)], prec=variable.prec)
        else:
            found[node] = _step(node, *[found[arg] for arg in node.args]) if node.args else variable
    return found[root]


def _ball(constant: Expr) -> arb:
    value = constant.value
    return arb(fmpq(value.numerator, value.denominator)) if constant.op == "num" else value_of(constant).ball


def _step(node: Expr, a: arb_series, b: arb_series = None) -> arb_series:
    match node.op:
        case "add":
            return a + b
        case "sub":
            return a - b
        case "mul" | "chain":
            return a * b
        case "neg":
            return -a
        case "div":
            return a * _inverse(b)
        case "pow":
            exponent = node.args[1]
            if exponent.op == "num" and exponent.value.denominator == 1:
                return _whole_power(a, exponent.value.numerator)
            return (_positive(a).log() * b).exp()
        case "log" | "sqrt":
            return getattr(_positive(a), node.op)()
        case "exp" | "sin" | "cos" | "tan" | "atan" | "erf":
            return getattr(a, node.op)()
    if node.op not in PRIMITIVES:
        raise Undecided(f"{node.op} has no series")
    return _primitive(node.op, a)


def _primitive(name: str, a: arb_series) -> arb_series:
    row = PRIMITIVES[name]
    if not Span.of(a[0]).within(row.domain, strictly=True):
        raise Undecided("the ball may leave the domain")
    # A function with a bounded domain, such as asin, is expanded through its slope, whose series is simpler.
    if row.domain == REALS and (form := expandable_form(name, bool(a[0].mid() < 0))):
        first, *rest = _series(form, a).coeffs() or [arb(0)]
    elif a.prec > 1:
        shorter = arb_series(a.coeffs(), prec=a.prec - 1)
        rest = (
            (_series(row.slope(VARIABLE, Expr(name, VARIABLE)), shorter) * a.derivative())
            .integral()
            .coeffs()[1:]
        )
    else:
        rest = []
    # Arb's own value does not cancel near 0, as a form's may.
    return arb_series([first if row.definition else getattr(a[0], name)(), *rest], prec=a.prec)


def _positive(a: arb_series) -> arb_series:
    if not a[0] > 0:
        raise Undecided("the ball may leave the domain")
    return a


def _inverse(a: arb_series) -> arb_series:
    if not abs(a[0]) > 0:
        raise Undecided("the ball may hold a pole")
    return a.inv()


def _whole_power(base: arb_series, exponent: int) -> arb_series:
    if exponent <= 0:
        return _whole_power(_inverse(base), -exponent) if exponent else base * 0 + 1
    power = base
    for bit in bin(exponent)[3:]:
        power = power * power * base if bit == "1" else power * power
    return power
