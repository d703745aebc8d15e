"""Strategies for activations and schedules, valid by construction, and their broken counterparts.

Every choice is a whole number below 100. Hypothesis mixes larger constants from the loaded modules into
its draws, so that a seed would give other cases in a process that had imported something else.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Literal

from hypothesis import strategies as st

from backproof.theory.formulas.expression import ONE, VARIABLE, ZERO, Expr, number, where
from backproof.theory.formulas.formula import Formula

Shape = Callable[[Expr], Expr]
Kind = Literal["S", "P", "general"]


def _apply(name: str) -> Shape:
    return lambda x: Expr(name, x)


def _numbers(text: str) -> st.SearchStrategy[Expr]:
    """Hypothesis shrinks toward the first."""
    return st.sampled_from([number(Fraction(word)) for word in text.split()])


_SIGMOIDS: list[Shape] = [
    *map(_apply, ("tanh", "sigmoid", "atan", "erf")),
    lambda x: x / Expr("sqrt", 1 + x**2),
]
_SMOOTH: list[Shape] = [
    *map(_apply, ("softplus", "sin", "cos", "asinh")),
    lambda x: Expr("exp", -(x**2)),
    lambda x: Expr("log", 1 + x**2),
    lambda x: Expr("sqrt", 1 + x**2),
    lambda x: 1 / (1 + x**2),
]
# Each is C¹ and not C².
_JOINS: list[Shape] = [
    lambda x: where(Expr("lt", ZERO, x), x, Expr("expm1", x)),
    lambda x: Expr("max", x, ZERO) ** 2,
    lambda x: x * Expr("abs", x),
    lambda x: x / (1 + Expr("abs", x)),
    lambda x: where(Expr("lt", Expr("abs", x), ONE), x**2 / 2, Expr("abs", x) - 0.5),
    lambda x: where(Expr("le", x, ZERO), 0, where(Expr("le", ONE, x), 1, 3 * x**2 - 2 * x**3)),
]
_FACTORS = _numbers("1 0.5 2 -1 1.5 0.75 -0.5 1.25 0.3 -1.5 0.9 1.7")
_SHIFTS = _numbers("0 0 0.5 -0.5 1 -1 0.25 -0.3 0.1")
_COEFFICIENTS = _numbers("1 0.5 0.25 -0.5 0.1 -0.2 0.3 -1")
_THREE, _SMALL, _FORMS = st.integers(0, 2), st.integers(0, 3), st.integers(0, 5)
_PICK_SIGMOID, _PICK_OUTER = st.sampled_from(_SIGMOIDS), st.sampled_from(_SIGMOIDS + _SMOOTH)
_PICK_ANY = st.sampled_from(_SIGMOIDS + _SMOOTH + _JOINS)


def _times(factor: Expr, x: Expr) -> Expr:
    return x if factor is ONE else factor * x


def _affine(draw: st.DrawFn, x: Expr) -> Expr:
    x, shift = _times(draw(_FACTORS), x), draw(_SHIFTS)
    return x if shift is ZERO else x + shift if shift.value > 0 else x - -shift


def _sigmoid(draw: st.DrawFn) -> Expr:
    """Bounded and monotone."""
    inner, form = draw(_PICK_SIGMOID)(_affine(draw, VARIABLE)), draw(_SMALL)
    return inner if form < 2 else _affine(draw, inner if form == 2 else draw(_PICK_SIGMOID)(inner))


def _polynomial(draw: st.DrawFn, x: Expr = VARIABLE) -> Expr:
    form = draw(_SMALL)
    if form == 0:
        return x
    powers = {1: (2,), 2: (3,), 3: (2, 3)}[form]
    return sum((_times(draw(_COEFFICIENTS), x**power) for power in powers), _affine(draw, x))


def _general(draw: st.DrawFn, depth: int) -> Expr:
    """Sums, products and compositions keep (A1)."""
    match draw(_FORMS) if depth else 0:
        case 1:
            return _general(draw, depth - 1) + _times(draw(_COEFFICIENTS), _general(draw, depth - 1))
        case 2:
            return _general(draw, depth - 1) * _general(draw, depth - 1)
        case 3:
            return draw(_PICK_OUTER)(_affine(draw, _general(draw, depth - 1)))
        case 4:
            return VARIABLE * _general(draw, depth - 1)
        case 5:
            return _polynomial(draw, _general(draw, depth - 1))
    return draw(_PICK_ANY)(_affine(draw, VARIABLE))


KINDS: tuple[Kind, ...] = ("S", "P", "general")


# About one formula in three has been drawn before, and can keep its programs.
_shared = lru_cache(maxsize=256)(Formula)


def draw_activation(draw: st.DrawFn, kind: Kind, depth: int = 2) -> Formula:
    return _shared(
        _sigmoid(draw) if kind == "S" else _polynomial(draw) if kind == "P" else _general(draw, depth)
    )


@st.composite
def activations(draw: st.DrawFn, *, kind: Kind | None = None, depth: int = 2) -> Formula:
    """Formulas that meet (A1): sigmoids (`"S"`), polynomials (`"P"`), or `"general"` ones.

    Those are sums, products, compositions and affine maps, nested up to `depth`, of sigmoids, polynomials,
    other smooth functions, and joins that are C¹ but not C².
    """
    return draw_activation(draw, kind or draw(st.sampled_from((*KINDS, "general"))), depth)


_DEFECTS: list[Shape] = [
    _apply("abs"),
    lambda x: Expr("max", x, ZERO),
    _apply("sign"),
    lambda x: 1 / x,
    lambda x: Expr("abs", x) ** 1.5,
]


@st.composite
def broken_activations(draw: st.DrawFn) -> Formula:
    """Formulas that break (A1) at one point: by a kink, a jump, a pole or an unbounded g″."""
    defect = draw(st.sampled_from(_DEFECTS))(_affine(draw, VARIABLE))
    return Formula(
        draw(_PICK_OUTER)(_affine(draw, VARIABLE)) + _times(draw(_numbers("1 0.1 1e-6 1e-12")), defect)
    )


_OFFSETS, _POWERS = _numbers("1 2 5 10 30 100"), _numbers("1 0.75 0.6 0.9 0.51 0.55")
_WARM_UPS, _DECAYS = _numbers("5 2 10 20"), _numbers("1 0.5 0.1 0.02 2")
M = VARIABLE


def _power(draw: st.DrawFn, powers: st.SearchStrategy[Expr] = _POWERS) -> Expr:
    return 1 / (1 + M / draw(_OFFSETS)) ** draw(powers)


def _borderline(draw: st.DrawFn) -> Expr:
    offset, form = draw(_OFFSETS).value + 2, draw(_THREE)
    ratio, log = 1 + M / offset, Expr("log", M + offset)
    return [1 / (ratio * log), 1 / (Expr("sqrt", ratio) * log), log / (5 * ratio)][form]


def _warm_up(draw: st.DrawFn) -> Expr:
    length = draw(_WARM_UPS)
    return Expr("min", (M + 1) / length, (length / (M + 1)) ** draw(_POWERS))


def _oscillating(draw: st.DrawFn) -> Expr:
    factors = [(2 + number(-1) ** M) / 3, (2 + Expr("sin", M)) / 3, (1 + Expr("mod", M, number(3))) / 3]
    return factors[draw(_THREE)] * _power(draw)


# Each stays at or below 1.
FAMILIES: dict[str, Callable[[st.DrawFn], Expr]] = {
    "power": _power,
    "inverse-time": lambda draw: 1 / (1 + _times(draw(_DECAYS), M)),
    "borderline": _borderline,
    "warm-up": _warm_up,
    "oscillating": _oscillating,
}
PICK_FAMILY = st.sampled_from(list(FAMILIES))


def scaled(shape: Expr, rate: float) -> Formula:
    return Formula(Fraction(f"{rate:.2g}") * shape, "m")


@st.composite
def schedules(draw: st.DrawFn, *, rate: float = 0.1) -> Formula:
    """Formulas that meet (A2) and stay below about `rate`.

    They are powers in (½, 1], the rule 1/η_m = 1/η_{m−1} + β, logarithmic borderlines, warm-ups, and
    oscillating ones, for which η_m/η_{m+1} does not tend to 1.
    """
    return scaled(FAMILIES[draw(PICK_FAMILY)](draw), rate)


@st.composite
def broken_schedules(draw: st.DrawFn, *, rate: float = 0.1) -> Formula:
    """Formulas that break (A2): they fall too slowly, fall too fast, or are not positive."""
    match draw(_SMALL):
        case 0:
            return scaled(_power(draw, _numbers("0.5 0.25 0.4999")), rate)
        case 1:
            return scaled(_power(draw, _numbers("2 1.5 1.0001")), rate)
        case 2:
            return scaled(draw(_numbers("0.5 0.9 0.999")) ** M, rate)
    return scaled((M - draw(_OFFSETS)) / (M + 100) * _power(draw), rate)
