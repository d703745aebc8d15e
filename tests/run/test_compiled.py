"""The compiled loop against the same training and the same quantities on arrays."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from support import small_case

from backproof import Case, Formula
from backproof.checks.run import sweep as sweeping
from backproof.checks.run.effort import THOROUGH
from backproof.checks.run.inequalities import inequalities_of
from backproof.checks.run.tally import Census, sides
from backproof.impl.batching import METHODS, Batching, Order
from backproof.impl.compiled import rows as at
from backproof.impl.cycle import Cycle, one_cycle
from backproof.impl.measuring import CompiledMeter
from backproof.impl.trainers import record, reference
from backproof.impl.training import Compiled, paths, train
from backproof.impl.trajectory import Stretch
from backproof.theory.analysis.cells import cells
from backproof.theory.formulas.arithmetic import FLOAT64, mpmath_numbers
from backproof.theory.formulas.catalogue import ACTIVATIONS
from backproof.theory.formulas.expression import VARIABLE, Expr
from backproof.theory.formulas.primitives import PRIMITIVES
from backproof.theory.gradients import Derivatives
from backproof.theory.objective import IDENTITY, Batch, Objective


def one_unit(formula, inputs):
    return Compiled(
        Case(Objective(inputs[:, None], np.ones((len(inputs), 1)), formula, IDENTITY, (1,)), None, 1)
    )


def whole_run(case):
    return Stretch(0, case.start, case.rates, case.orders, {})


def assert_follows_the_hand_written_trainer(case):
    expected = record(reference, case).weights[1:]
    np.testing.assert_allclose(np.concatenate(list(paths(case))), expected, rtol=0, atol=1e-13)


def test_one_step_by_hand():
    compiled = one_unit(Formula.activation("tanh"), np.ones(1))
    after = compiled.train(np.array([0.5, 0.5]), np.array([0.5]), np.zeros((1, 1), np.int64))
    assert after[1] == pytest.approx(0.651183059405008, rel=1e-14)


@pytest.mark.parametrize("name", [*ACTIVATIONS, "where(t > 1 or not t > -1, t % 2, abs(t)**2.5)"])
def test_every_activation_trains_as_on_arrays(name):
    assert_follows_the_hand_written_trainer(small_case(name, "sigmoid", shape=(3, 5, 7), biases=True))


@pytest.mark.parametrize("method", METHODS)
def test_so_does_every_method_and_every_padding_of_the_lanes(method):
    for *shape, biases, penalty in product((1, 2, 5), (1, 4, 9), (1, 4, 7), (False, True), (0, 0.02)):
        assert_follows_the_hand_written_trainer(
            small_case(
                "tanh", "sigmoid", shape=shape, cycles=2, method=method, biases=biases, penalty=penalty
            )
        )


@pytest.mark.parametrize("name", PRIMITIVES)
def test_the_loops_functions_and_their_slopes_are_accurate(name):
    random = np.random.default_rng(0)
    z = np.r_[random.normal(size=400) * 10 ** random.uniform(-12, 2, 400), 0.0, 700, -700, 709.5, -1000]
    compiled = one_unit(formula := Formula(Expr(name, VARIABLE)), z)
    compiled.gradient(np.ones(2))
    with mpmath_numbers(30) as numbers:
        value, slope = (part.astype(float) for part in formula.evaluate(numbers.array(z), 1, numbers))
    defined = np.isfinite(value) & np.isfinite(slope)
    np.testing.assert_allclose(
        compiled.point.G[::4][: len(z)][defined], value[defined], rtol=2e-15, atol=1e-300
    )
    # A slope such as exp(−t²) magnifies the rounding of its argument by t².
    error = np.abs(compiled.point.dG[::4][: len(z)][defined] - slope[defined])
    assert (error <= 4e-15 * np.abs(slope[defined]) * (1 + np.minimum(z[defined] ** 2, 800)) + 1e-300).all()


@pytest.mark.parametrize("method", ["shuffled", "batch"])
def test_a_cycle_on_arrays_finds_the_same_observed_sides(method):
    case = small_case("mish", "tanh", shape=(3, 5, 7), cycles=1, biases=True, penalty=0.05, method=method)
    row = CompiledMeter(case, 8, full_cycles=1).measure(whole_run(case)).rows[0]
    cycle = Cycle(case, 0, case.orders[0], one_cycle(case, whole_run(case), 0), FLOAT64)
    assert row[at.WEIGHTS] == pytest.approx(np.linalg.norm(cycle.path, axis=1).max())
    for claim, parts in inequalities_of(case).items():
        for part in parts if method != "batch" or "4.4" not in claim else ():
            observed, bound, _, step = sides(row, part.place)
            if part.sides:
                left, right = (
                    side[int(step) - 1] if step else np.max(side) for side in part.sides(cycle)[:2]
                )
                assert (observed, left) == pytest.approx((left, right), rel=1e-9)
                assert part.constant or bound >= right


@pytest.mark.parametrize("g", ["tanh", "elu", "t**3", "sin(3*t)"])
def test_the_lipschitz_constant_is_above_sympys_hessian_and_not_far(g):
    case = small_case(g, "tanh", shape=(2, 3, 1), cycles=1, biases=True, penalty=0.01, rate=1e-3)
    ratios = []
    for seed in range(20):
        case = replace(case, start=np.random.default_rng(seed).normal(size=case.objective.size) * 0.5)
        derived = Derivatives(case.objective, case.start, Batch(np.zeros((1, 1), int)))
        hessian = np.concatenate([derived.hessian_products(unit) for unit in np.eye(case.objective.size)])
        L = CompiledMeter(case, 8).measure(whole_run(case)).rows[0, at.LIPSCHITZ]
        ratios.append(L / np.linalg.norm(hessian, 2))
    assert 1 <= min(ratios) <= np.median(ratios) < 3


def test_a_range_outside_the_table_extends_it():
    case = small_case("softplus(t)/1000", cycles=1)
    row = (
        CompiledMeter(case, 6)
        .measure(Stretch(0, case.start * 500, case.rates * 1e-6, case.orders, {}))
        .rows[0]
    )
    assert row[at.G_REACH] > cells(case.g, 0, 6).reach
    assert np.isfinite(row[at.LIPSCHITZ])


def test_threads_change_nothing_and_the_history_is_thinned(monkeypatch):
    case = small_case(cycles=30_000)
    monkeypatch.setattr(sweeping, "_STRETCH_WORK", 1e6)
    runs = []
    for cores in (1, 3):
        monkeypatch.setattr(sweeping, "cores", lambda cores=cores: cores)
        runs.append(sweeping.sweep(case, "run", None, THOROUGH, smooth=True))
    np.testing.assert_array_equal(runs[0].tally.history()[1], runs[1].tally.history()[1])
    np.testing.assert_array_equal(runs[1].checkpoints[-1][1], train(case, case.start, 0, case.cycles))
    assert runs[1].tally.cycles == 30_000
    assert len(runs[1].tally.history()[0]) < 4500


def test_orders_are_uniform_permutations_however_they_are_asked_for():
    orders = Batching(Order.SHUFFLED, seed=5).orders(3, 0, 12_000)
    np.testing.assert_array_equal(orders[5000:6000], Batching(Order.SHUFFLED, seed=5).orders(3, 5000, 1000))
    distinct, counts = np.unique(orders, axis=0, return_counts=True)
    assert (np.sort(distinct) == [0, 1, 2]).all()
    assert counts == pytest.approx([2000] * 6, abs=200)


def test_the_census_never_counts_too_many():
    values, census = 10 ** np.random.default_rng(0).uniform(-9, 9, (1, 20_000)), Census(1)
    for part in np.array_split(values, 7, axis=1):
        census.add(part)
    assert 0.98 * (values < 3).sum() < census.below(0, 3) <= (values < 3).sum()
