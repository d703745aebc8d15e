"""Generated formulas, with and without a planted defect, against the plant and against mpmath."""

import math
from fractions import Fraction

import mpmath
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from backproof import Formula
from backproof.checks.audit.premises import SUPREMA, activation_premise, schedule_premise
from backproof.theory.formulas.arithmetic import mpmath_numbers

SEEDED = settings(deadline=None, derandomize=True, database=None)
OUTER = [
    "tanh({})", "sigmoid({})", "sin({})", "atan({})", "erf({})", "softplus({})", "exp(-({})**2)",
    "sqrt(1 + ({})**2)", "log(2 + cos({}))", "elu({})", "softsign({})", "smoothstep({})", "relu({})**2",
]  # fmt: skip
DEFECTS = {
    "kink": ["abs({x})", "relu({x})", "sqrt({x}**2)", "max({x}, 2*{x})", "elu({x}, 2)", "abs(tanh({x}))"],
    "discontinuous": ["sign({x})", "({x} > 0)", "where({x} == 0, 1, 0)", "where({x} == 0, 0, sin({x})/{x})"],
    "derivative-not-lipschitz": ["abs({x})**1.5", "sqrt(abs({x}))", "where({x} > 0, {x}**2*log({x}), 0)"],
    "undefined": ["1/{x}", "log(abs({x}))", "sin({x})/{x}", "1/expm1({x})"],
}
HARMLESS = [
    "(relu({x}) - relu(-{x}))",
    "{x}*abs({x})",
    "cos(abs({x}))",
    "abs({x})**2.5",
    "(abs({x}) - 2*relu({x}))",
]
PLACES = {
    "0": 0,
    "0.3": 0.3,
    "-1.75": -1.75,
    "1000": 1000,
    "sqrt(2)": 2**0.5,
    "pi": math.pi,
    "log(3)": math.log(3),
}

tenths = st.integers(-20, 20).map(lambda k: k / 10)
smooth_formulas = st.recursive(
    st.builds("({}*t + {})".format, tenths.filter(bool), tenths),
    lambda inner: st.one_of(
        st.builds(str.format, st.sampled_from(OUTER), inner),
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner),
    ),
    max_leaves=3,
)
places = st.sampled_from(sorted(PLACES))
sizes = st.sampled_from(["1", "-0.5", "1e-12", "-1e-40"])


def planted(smooth, size, term, place):
    return Formula.activation(f"{smooth} + {size}*{term.format(x=f'(t - {place})')}")


def sampled_sups(formula, extra):
    """Values, slopes of chords and second differences. None of them can exceed its supremum."""
    with mpmath_numbers(60) as numbers:
        step = mpmath.mpf(10) ** -15
        points = numbers.array(np.clip([*np.linspace(-4, 4, 201), *extra], -4 + 1e-14, 4 - 1e-14))
        before, here, after = (formula.evaluate(points + k * step, 0, numbers)[0] for k in (-1, 0, 1))
        quotients = here, (after - before) / (2 * step), (after - 2 * here + before) / step**2
        return [float(max(abs(values))) for values in quotients]


@settings(SEEDED, max_examples=50)
@given(smooth_formulas, sizes, st.sampled_from(HARMLESS), places)
def test_a_sound_formula_is_proved_and_no_sample_escapes(smooth, size, term, place):
    formula = planted(smooth, size, term, place)
    finding = activation_premise(formula, (-4, 4))
    assert finding.verdict == "proved"
    peaks = [at + offset for at in finding.evidence["attained_at"].values() for offset in (-1e-12, 1e-12)]
    for key, seen in zip(SUPREMA, sampled_sups(formula, peaks), strict=True):
        lower, upper = finding.evidence[key]
        # Second differences at 60 digits carry an error of 1e-30, relative to the function.
        assert lower * (1 - 1e-4) - 1e-20 <= seen <= upper + 1e-20


@settings(SEEDED, max_examples=150)
@given(smooth_formulas, sizes, st.sampled_from([(k, d) for k in DEFECTS for d in DEFECTS[k]]), places)
def test_a_planted_defect_is_found_where_it_was_put(smooth, size, defect, place):
    kind, term = defect
    finding = activation_premise(planted(smooth, size, term, place))
    assert finding.verdict == "refuted"
    assert finding.evidence["reason"] == kind
    assert np.allclose(finding.evidence["at"], [PLACES[place]], rtol=1e-12)


exponents = st.sampled_from([Fraction(k, 4) for k in range(-2, 7)])


@settings(SEEDED, max_examples=150)
@given(
    exponents,
    exponents,
    st.sampled_from(["1", "(2 + sin(m))", "(1 + m % 3)", "(3 + (-1)**m)", "tanh(m + 1)"]),
)
def test_bertrand_series(a, b, factor):
    finding = schedule_premise(Formula.schedule(f"{factor}/((m + 1)**({a})*log(m + 2)**({b}))"))
    failed = ["sum-diverges"] * ((a, b) > (1, 1)) + ["squares-converge"] * ((2 * a, 2 * b) <= (1, 1))
    assert (finding.verdict, finding.evidence["failed"]) == ("refuted" if failed else "proved", failed)
