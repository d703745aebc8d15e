"""Each check of a run, seen to fail on a fault that was planted for it."""

from dataclasses import replace

import numpy as np
import pytest
from support import refuted, small_case, verdicts

from backproof import Formula
from backproof.checks.campaign.sharp import sharp_decay
from backproof.checks.run import boundedness, gradient, judging
from backproof.checks.run.climbing import screen_own
from backproof.checks.run.effort import BRISK
from backproof.checks.run.inequalities import inequalities_of
from backproof.checks.run.precision import precision_finding
from backproof.checks.run.training import check_training
from backproof.impl.backprop import Backprop, Signals
from backproof.impl.compiled import rows as at
from backproof.impl.faults import FAULTS
from backproof.impl.trainers import record, reference
from backproof.impl.training import Compiled, train
from backproof.theory import gradients
from backproof.theory.analysis import cells
from backproof.theory.claims import LEMMAS
from backproof.theory.formulas import formula as formulas
from backproof.theory.formulas.derivative import derivative
from backproof.theory.paper_network import PaperNetwork, join

LOCAL, EXACT = {"lemma-4.4.local", "lemma-4.5.local"}, {"lemma-4.4.exact", "lemma-4.5.exact"}
PAPER = {"lemma-4.4.paper", "lemma-4.5.paper"}


def check(case, trainer=None):
    return check_training(case, "run", trainer and record(trainer, case), effort=BRISK)


def in_float32(case):
    for u, V in reference(case):
        yield u.astype(np.float32), V.astype(np.float32)


@pytest.mark.parametrize("trainer", [None, reference, in_float32])
def test_the_right_trainer_passes(trainer):
    found = verdicts(check(small_case(), trainer).findings)
    assert "refuted" not in found.values()
    assert {found[claim] for claim in PAPER | LOCAL} == {"observed"}


@pytest.mark.parametrize(
    ("fault", "strengths"),
    [
        ("ascent", LOCAL | EXACT),
        ("rate-off", {"lemma-4.4.local"} | EXACT),
        ("updated-u", LOCAL | EXACT),
        ("dropped-last", LOCAL | EXACT),
        ("wrong-g-slope", LOCAL | EXACT),
        ("batch", EXACT),
    ],
)
def test_which_strength_refutes_which_fault(fault, strengths):
    findings = check(small_case(rate=0.005), FAULTS[fault]).findings
    assert refuted(findings) & set(LEMMAS) == strengths


def test_the_proofs_constants_refute_ascent_once_the_rate_is_small():
    findings = check(small_case(rate=1e-10), FAULTS["ascent"]).findings
    assert refuted(findings) >= PAPER
    worst = next(f for f in findings if f.claim == "lemma-4.5.paper").evidence["worst"]
    assert worst["confirmed_digits"] == 50
    assert worst["observed"] > worst["bound"] + worst["allowance"]


def test_a_trainer_that_stands_still_breaks_the_summed_lemma():
    assert "summed-lemma" in refuted(
        check(small_case(), lambda case: [(case.u, case.V)] * case.orders.size).findings
    )


def test_batch_ascent_breaks_the_descent_lemma():
    def ascent(case):
        weights = case.start
        for rate in case.rates:
            weights = weights + rate * Backprop(case.objective).gradient(weights)
            yield PaperNetwork(case.objective).split(weights)

    case = small_case(method="batch", rate=0.002)
    assert verdicts(check(case).findings)["batch.descent"] == "observed"
    assert "batch.descent" in refuted(check(case, ascent).findings)


def test_a_lipschitz_constant_that_is_too_small_fails_equation_66_and_refutes_nothing(monkeypatch):
    def shrunken(*arguments, true=cells.cells, **options):
        table = true(*arguments, **options)
        return table._replace(maxima=table.maxima / 10)

    monkeypatch.setattr(cells, "cells", shrunken)
    findings = check(small_case()).findings
    assert "equation-66" in {finding.claim for finding in findings if finding.unanswered}
    assert not refuted(findings)


def test_a_suspect_that_mpmath_clears_is_not_refuted():
    run = check(small_case()).run
    run.tally.scores[at.LOCAL_DELTA], run.tally.broken[at.LOCAL_DELTA] = 2, 1
    assert judging.judge(run, inequalities_of(run.case)["lemma-4.5.local"], {}).verdict == "observed"
    run.tally.broken[at.LOCAL_DELTA] = 5
    assert judging.judge(run, inequalities_of(run.case)["lemma-4.5.local"], {}).verdict == "undecided"


def test_a_fault_in_the_hand_written_backpropagation(monkeypatch):
    def off(self, *arguments, true=Backprop.backward):
        after, (first, *others) = true(self, *arguments)
        return Signals(after, [first * (1 + 2.0**-20), *others])

    monkeypatch.setattr(Backprop, "backward", off)
    checked = check(small_case())
    assert refuted(checked.findings) == EXACT
    assert gradient.gradient_finding(checked.run).verdict == "refuted"


def test_a_fault_in_the_compiled_gradient(monkeypatch):
    run = check(small_case()).run
    assert gradient.gradient_finding(run).verdict == "observed"
    monkeypatch.setattr(
        Compiled, "gradient", lambda *arguments, true=Compiled.gradient: true(*arguments) * (1 + 1e-9)
    )
    assert "compiled gradient" in gradient.gradient_finding(run).summary


def test_a_wrong_slope_that_both_trainers_share(monkeypatch):
    monkeypatch.setattr(formulas, "derivative", lambda root: 1.001 * derivative(root))
    run = check(small_case(Formula(Formula.activation("atan(1.2345*t)").expr))).run
    assert gradient.gradient_finding(run).verdict == "refuted"


@pytest.mark.parametrize("g", ["tanh", "elu", "t + t**3"])
def test_the_screen_passes_a_sound_cycle_with_the_path_that_the_rerun_finds(g):
    case = small_case(g, cycles=1)
    climb, path = screen_own(case.excerpt(0, case.start, 99, 999))
    assert all(climb.resolved) and all(found.gap < 1e-8 * found.limit for found in climb.extrapolations)
    np.testing.assert_allclose(path, Compiled(case).path(case.start, case.rates, case.orders), atol=1e-15)


def test_a_second_derivative_that_is_slightly_wrong_gets_past_neither_the_screen_nor_the_ladder(monkeypatch):
    def bent(self, points, order=0, *arithmetic, true=Formula.evaluate):
        found = true(self, points, order, *arithmetic)
        return [*found[:2], found[2] * (1 + 2.0**-18)] if order == 2 else found

    monkeypatch.setattr(Formula, "evaluate", bent)
    checked = check(small_case())
    assert refuted(checked.findings) == EXACT
    assert not checked.run.reruns


def test_a_misprint_in_equation_5(monkeypatch):
    run, printed = check(small_case()).run, gradients.printed_gradients
    monkeypatch.setattr(
        gradients, "printed_gradients", lambda *terms: (printed(*terms)[0], -printed(*terms)[1])
    )
    monkeypatch.setattr(gradient, "derivation", gradients.derivation.__wrapped__)
    assert gradient.gradient_finding(run).verdict == "refuted"


def test_a_trainer_that_loses_digits(monkeypatch):
    run = check(small_case()).run
    assert precision_finding(run).evidence["digits"] > 14
    monkeypatch.setattr(Compiled, "path", lambda *arguments, true=Compiled.path: true(*arguments).round(11))
    assert precision_finding(run).verdict == "refuted"


def test_a_chaotic_run_parts_from_mpmath_and_is_not_refuted():
    run = check(small_case("sin(5*t)", "tanh", rate=3, cycles=30)).run
    finding = precision_finding(replace(run, effort=replace(BRISK, rerun_cycles=30)))
    assert finding.verdict == "undecided"
    assert 0 <= finding.evidence["parted_at_cycle"] < 30


def test_weights_that_jump_break_the_lemmas_under_a3_prime():
    def jumping(case):
        for step, (u, V) in enumerate(reference(case)):
            yield u, V + 1e3 * step

    case = small_case(rate=1e-4)
    assert boundedness.bounded_output_weights(check(case).run).verdict == "observed"
    assert boundedness.bounded_output_weights(check(case, jumping).run).verdict == "refuted"


def test_the_penalty_proves_nothing_of_a_run_that_leaves_its_bound():
    run = check_training(small_case(penalty=0.5), "run").run
    bound = boundedness.bounded_weights(run)
    assert bound.verdict == "proved"
    run.tally.peaks[at.WEIGHTS] = 1.01 * bound.evidence["bound"]
    assert boundedness.bounded_weights(run).verdict == "undecided"


def test_a_trainer_that_overflows_leaves_the_range():
    def overflowing(case):
        for step, (u, V) in enumerate(reference(case)):
            yield u + (np.inf if step > 20 else 0), V

    assert refuted(check(small_case(), overflowing).findings) == {"range"}


def test_the_sharp_law_fails_for_another_order():
    def reversed_order(case, weights, first, count):
        return train(replace(case, objective=case.objective.on(slice(None, None, -1))), weights, first, count)

    assert sharp_decay(1, "law").verdict == "observed"
    assert sharp_decay(1, "law", reversed_order).verdict == "refuted"


def test_a_run_that_resolves_nothing_is_no_pass():
    case = small_case()
    at_rest = replace(case, start=join(case.u * 0, case.V * 0))
    local = [f for f in check(at_rest).findings if f.claim in LOCAL]
    assert [f.unanswered for f in local] == [True, True]


def test_a_run_that_nears_the_sharp_law_slowly_does_not_refute_it():
    finding = sharp_decay(8469, "law")
    assert (finding.verdict, finding.evidence["relative_error"] > 0.05) == ("undecided", True)


@pytest.mark.parametrize(("u", "verdict"), [(1.22, "undecided"), (2.0, "refuted")])
def test_the_sharp_law_excuses_a_run_that_ends_elsewhere_only_if_its_error_is_lower(u, verdict):
    finding = sharp_decay(400, "law", lambda *_: np.array([u, -13.04, -19.7]))
    assert finding.verdict == verdict
    assert ("lower minimum" in finding.summary) == (verdict == "undecided")
