import numpy as np
import pytest

from backproof.checks.findings import Verdict
from backproof.checks.paper import other_methods, repairs
from backproof.checks.paper.problems import from_small_weights, network, teacher


def test_the_printed_c6_is_exceeded_and_the_sum_is_not():
    finding = repairs.printed_c6()
    assert finding.verdict == Verdict.REFUTED
    assert finding.evidence == pytest.approx(
        {"observed": 22.49, "printed": 12.88, "repaired": 25.38}, abs=0.01
    )


def test_at_a_larger_rate_the_printed_c6_is_large_enough():
    assert repairs.printed_c6(1e-3).failed


def test_the_limit_lies_on_the_boundary():
    short, long = (repairs.limit_outside_omega(cycles) for cycles in (100, 10_000))
    assert short.verdict == Verdict.REFUTED
    assert 0 < long.evidence["final_gap"] < short.evidence["final_gap"] / 5


def test_the_adaptive_rule_can_fail_either_half_of_a2():
    findings = other_methods.adaptive_rule_fails_a2()
    assert [finding.verdict for finding in findings] == [Verdict.REFUTED] * 2


def test_a_split_unit_gives_a_line_of_stationary_points_unless_there_is_a_penalty():
    plain, penalised = (
        repairs.split_unit(from_small_weights(teacher(3, 1, penalty=penalty), "0.02", 300))
        for penalty in (0, 0.01)
    )
    assert plain.verdict == Verdict.REFUTED
    assert max(plain.evidence["gradients"]) < 1e-12
    assert penalised.failed
    assert max(penalised.evidence["gradients"]) > 1e-3


def test_the_slips_of_notation_matter_only_where_they_should():
    problem, weights = teacher(0, 1), np.array([0.3, 0.2, -0.1])
    assert repairs.targets_left_in_place(problem, weights).verdict == Verdict.REFUTED
    assert repairs.targets_left_in_place(network(problem.inputs, [1] * 12), weights).failed
    assert repairs.off_by_one(problem, weights).verdict == Verdict.REFUTED
    assert repairs.off_by_one(problem, weights * 0).failed
