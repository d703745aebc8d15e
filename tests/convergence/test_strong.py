from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from backproof.checks.convergence.strong import strong_convergence
from backproof.checks.findings import Verdict
from backproof.checks.paper.problems import from_small_weights, network, teacher
from backproof.impl.training import train


def run(problem, schedule="0.05/(1 + m/100)**0.75", cycles=2048, start=None):
    case = from_small_weights(problem, schedule, cycles, "fixed")
    case = case if start is None else replace(case, start=np.array(start, float))
    checkpoints = [(0, case.start)]
    for first, last in pairwise([0, *np.unique(np.geomspace(1, cycles, 23).round().astype(int))]):
        checkpoints.append((last, train(case, checkpoints[-1][1], first, last - first)))
    return case, checkpoints


def test_a_run_into_a_strict_minimum():
    a4, convergence = strong_convergence(*run(teacher(3, 1)), "run")
    assert a4.verdict == convergence.verdict == Verdict.OBSERVED
    assert a4.evidence["rank"] == 3
    assert a4.evidence["least_eigenvalue"] > 0.01
    assert not (a4.required or convergence.required)


@pytest.mark.parametrize(
    ("problem", "start", "rank"),
    [(network([[1]], [0.5]), [1, 1], 1), (teacher(0, 2), [0.3, 0.3, 0.1, 0.2, 0.1, 0.2], 5)],
    ids=["more weights than samples", "duplicated units"],
)
def test_a_continuum_of_stationary_points_shows_in_the_rank(problem, start, rank):
    a4, _ = strong_convergence(*run(problem, start=start), "run")
    assert a4.verdict == Verdict.UNDECIDED
    assert a4.evidence["rank"] == rank


def test_weights_that_drift_like_log_m_have_not_settled():
    case, checkpoints = run(teacher(3, 1))
    drifting = [(cycle, checkpoints[-1][1] + 1e-3 * np.log((cycle + 1) / 2049)) for cycle, _ in checkpoints]
    summary = strong_convergence(case, drifting, "run")[1].summary
    assert "not settled" in summary
    assert "falling rate" not in summary


def test_moves_that_shrink_no_faster_than_the_rate_are_put_down_to_it():
    case, checkpoints = run(teacher(3, 1), "0.01/(m + 1)**2")
    slowing = [(cycle, checkpoints[-1][1] + (cycle + 1) ** -0.5) for cycle, _ in checkpoints]
    assert "falling rate alone" in strong_convergence(case, slowing, "run")[1].summary


def test_nor_have_weights_that_a_dying_rate_freezes():
    a4, convergence = strong_convergence(*run(teacher(3, 1), "0.001*0.9**m"), "run")
    assert a4.verdict == convergence.verdict == Verdict.UNDECIDED
    assert "‖∇E‖ is still" in convergence.summary


def test_a_short_run_and_a_large_network_are_undecided():
    a4, convergence = strong_convergence(*run(replace(teacher(0, 1), hidden=(4000,)), "1e-5", 2), "run")
    assert a4.verdict == convergence.verdict == Verdict.UNDECIDED
    assert "not computed" in a4.summary
    assert "too short" in convergence.summary


def test_weights_that_stop_only_because_the_rate_dies_have_not_settled():
    _, convergence = strong_convergence(*run(teacher(3, 2), "0.02/(1 + (m/30)**4) + 1e-9/(m + 1)"), "run")
    assert convergence.evidence["moves"][-1] < convergence.evidence["moves"][0] / 10
    assert convergence.verdict == Verdict.UNDECIDED
