"""A question that was not settled counts as neither yes nor no, and a bound is never rounded inward."""

import itertools
import math
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from flint import arb
from support import small_case

import backproof
from backproof import Formula
from backproof.checks.audit.figures import enclosure_text
from backproof.checks.audit.premises import schedule_premise
from backproof.theory.analysis.enclosure import sup_abs
from backproof.theory.analysis.spans import largest_norm, to_fraction
from backproof.theory.assumptions import positivity
from backproof.theory.assumptions import schedule as schedules
from backproof.theory.assumptions.shape import family
from backproof.theory.certificate.tensors import Tensors
from backproof.theory.formulas.arithmetic import arb_numbers
from backproof.theory.formulas.truth import Truth
from backproof.theory.lemmas.penalty import weight_bound
from backproof.theory.paper_network import PaperNetwork

g = Formula.activation


def test_a_truth_is_no_boolean_and_follows_kleenes_logic():
    level = {Truth.NO: 0, Truth.UNKNOWN: 1, Truth.YES: 2}
    for a, b in itertools.product(Truth, repeat=2):
        assert level[a & b] == level[Truth.all([a, b])] == min(level[a], level[b])
        assert (level[a | b], level[~a]) == (max(level[a], level[b]), 2 - level[a])
        with pytest.raises(TypeError, match="unknown"):
            bool(a)


@pytest.mark.parametrize(
    ("condition", "true"),
    [
        ("t + 1e-100 > t", True),
        ("t + 1e-100 <= t", False),
        ("t + 1e-100 == t", False),
        ("t/3*3 == t", True),
        ("t/3*3 != t", False),
        ("not t/3*3 < t", True),
        ("(t > 0) & (t/3*3 >= t)", True),
        ("(t < 0) | (t - 1e-100 < t)", True),
        ("floor(t + 1e-100 - t) == 0", True),
        ("sign(t + 1e-100 - t) > 0", True),
    ],
)
def test_a_comparison_that_arb_cannot_settle_picks_no_branch(condition, true):
    with arb_numbers(30) as numbers:
        points = numbers.array([0.7])
        found = g(f"where({condition}, exp(t), -sin(t))").evaluate(points, 2, numbers)
        right = g("exp(t)" if true else "-sin(t)").evaluate(points, 2, numbers)
        assert all(a[0].overlaps(b[0]) for a, b in zip(found, right, strict=True))


def test_a_branch_that_is_not_taken_may_be_undefined():
    with arb_numbers(30) as numbers:
        formula = g("where((t > 0) & (log(t) < 1), sqrt(t), 5)")
        assert formula.evaluate(numbers.array([-1.0, 1.0]), 0, numbers)[0].tolist() == [5, 1]


def test_the_certificate_sees_the_function_that_was_written():
    case, hidden = small_case("tanh"), g("where(t + 1e-100 > t, tanh(t), sin(t))")
    with arb_numbers(30) as numbers:
        true, found = (
            Tensors(PaperNetwork(objective), case.start, 2, numbers).gradient
            for objective in (case.objective, replace(case.objective, g=hidden))
        )
        assert all(map(arb.overlaps, true, found))


@pytest.mark.parametrize(
    "schedule",
    ["0.01/(m + 1) - 1e-70", "0.01*(1.5 + sin(m) + cos(m**2))/(m + 1)", "0.01*(m - 3000)**2/(m + 9000)**3"],
)
def test_the_penalty_proves_no_bound_unless_every_rate_is_positive(schedule):
    case = small_case(penalty=0.5)
    network = PaperNetwork(case.objective)
    assert "positive" in weight_bound(network, case.start, Formula.schedule(schedule))
    assert weight_bound(network, case.start, Formula.schedule("0.01/(m + 1)")).w > 0


def test_the_penalty_proves_no_bound_while_positivity_is_undecided(monkeypatch):
    monkeypatch.setattr(positivity, "_MOST_CELLS", 3)
    case, schedule = small_case(penalty=0.5), Formula.schedule("0.01/(m + 1) - 0.01/(m + 2)")
    assert "positive" in schedule_premise(schedule).evidence["undecided"]
    assert "positive" in weight_bound(PaperNetwork(case.objective), case.start, schedule)


def test_a_witness_is_called_the_first_only_if_it_is(monkeypatch):
    schedule = Formula.schedule("1/(m + 1) - 1/(m + 2) - 1e-12")
    assert schedule_premise(schedule).evidence["first_nonpositive"] == 999_999
    monkeypatch.setattr(positivity, "_MOST_CELLS", 30)
    monkeypatch.setattr(schedules, "_conditions", schedules._conditions.__wrapped__)
    evidence = schedule_premise(schedule).evidence
    assert "first_nonpositive" not in evidence and evidence["nonpositive_at"] >= 999_999


@pytest.mark.parametrize("scale", [5e-324, 1e-310, 1e-170, 1.0, 1e170, 1e307])
def test_a_norm_is_bounded_at_any_scale(scale):
    rows = np.random.default_rng(0).uniform(-3, 3, (20, 7)) * scale
    square = max(sum(Fraction(x) ** 2 for x in row) for row in rows)
    assert square <= to_fraction(largest_norm(rows)) ** 2 <= square * Fraction(1 + 1e-12)


def test_the_penaltys_bound_scales_with_tiny_inputs():
    case, schedule = small_case(penalty=0.5), Formula.schedule("0.01/(m + 1)")
    usual, tiny = (
        weight_bound(
            PaperNetwork(replace(case.objective, inputs=case.objective.inputs * scale)),
            0 * case.start,
            schedule,
        )
        for scale in (1, 1e-170)
    )
    assert pytest.approx(1e-170, rel=1e-9, abs=0) == tiny.V / usual.V


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("softplus(t) - softplus(-t)", ["P"]),
        ("sin(t)**2 + cos(t)**2 + t**2", ["P"]),
        ("sinh(asinh(t))", ["P", None]),
        ("t**2*(sigmoid(t) + sigmoid(-t))", ["P", None]),
        ("atan(t) - asin(t/sqrt(1 + t**2))", ["P", None]),
        ("where(sin(t) + sin(pi*t) < 9, t, 0)", ["P", None]),
        ("t + 1e-100*tanh(t)", ["neither"]),
        ("t + relu(t - 1000)**2/1e9", ["neither"]),
        ("cosh(t)", ["neither"]),
    ],
)
def test_a_polynomial_is_denied_only_with_a_proof(text, kinds):
    assert family(g(text)) in kinds


@pytest.mark.parametrize(
    ("text", "covered"),
    [
        ("squared_relu", False),
        ("softsign", False),
        ("relu(sin(t))**2", False),
        ("tanh(t) + 1e-30*elu(t - 50)", False),
        ("relu(sin(t))**3", True),
        ("tanh(relu(t) - relu(-t))", True),
        ("elu(t) - elu(t)/2 - elu(t)/2 + sinc(t)", True),
        ("softplus", True),
    ],
)
def test_wu_2005_needs_a_second_derivative_everywhere(text, covered):
    assert backproof.audit(text, examples=0)["A1"].evidence["wu_2005"] is covered


def test_a_branch_taken_at_one_point_has_no_slope():
    text = "max(sin(1000*t),0)**2/1e9 + where(t == 2, 100*t - 198, t)"
    lower, upper = sup_abs(g(text), 1, 1.5, 2.5).floats
    assert 1 < lower <= 1.000001 <= upper < 1.00001


@pytest.mark.parametrize(
    "value", [4 / 27**0.5, 0.1, 0.3, math.nextafter(1, 2), math.nextafter(1, 0), 5e-324, 1.7e308]
)
def test_a_printed_enclosure_holds_the_number(value):
    lower, upper = map(Decimal, enclosure_text(value, value).strip("[]").split(", "))
    assert lower < Decimal(value) < upper
