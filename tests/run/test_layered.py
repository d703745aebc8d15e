"""Runs beyond the papers': the bounds against exact values, and each check on a planted fault."""

from dataclasses import replace

import numpy as np
import pytest
from support import deep_case, refuted, small_case, verdicts

from backproof.checks.run import inequalities
from backproof.checks.run import sweep as sweeping
from backproof.checks.run.effort import BRISK, THOROUGH
from backproof.checks.run.gradient import gradient_finding
from backproof.checks.run.precision import precision_finding
from backproof.checks.run.sweep import sweep
from backproof.checks.run.tally import sides
from backproof.checks.run.training import check_training
from backproof.impl.backprop import Backprop
from backproof.impl.compiled import rows as at
from backproof.impl.cycle import Cycle, one_cycle
from backproof.impl.faults import FAULTS
from backproof.impl.layered import layout, meter
from backproof.impl.measuring import CompiledMeter
from backproof.impl.trainers import record, reference
from backproof.impl.training import Layered, OnArrays, paths
from backproof.impl.trajectory import Stretch
from backproof.theory.analysis import cells
from backproof.theory.formulas.arithmetic import FLOAT64, mpmath_numbers

LOCAL, EXACT = {"lemma-4.4.local", "lemma-4.5.local"}, {"lemma-4.4.exact", "lemma-4.5.exact"}
HUBER, SMOOTH_L1 = {"loss": "huber", "f": "softplus"}, {"penalty": "0.01*sqrt(w**2 + 1e-4)"}
STEEP = small_case("cos(6*t)", rate=0.003, biases=True)
KINDS = {
    "classes": {},
    "nesterov": {"nesterov": True, "g": "gelu"},
    "elu": {"g": "elu", "momentum": 0.0, "batch": 1},
    "huber": HUBER | {"g": "sin(2*t)"},
    "penalty": SMOOTH_L1 | {"loss": "squared"},
    "whole": {"method": "batch", "biases": False, "penalty": 0.1},
}


def check(case, trainer=None):
    return check_training(case, "run", trainer and record(trainer, case), effort=BRISK)


def rows_of(case, trainer=None):
    return sweep(case, "run", trainer and record(trainer, case), THOROUGH, smooth=True).tally.history()[1]


@pytest.mark.parametrize("kind", KINDS)
def test_the_trainer_is_pytorchs_sgd(kind):
    torch = pytest.importorskip("torch")
    case = deep_case(**KINDS[kind])
    objective, weights = case.objective, torch.tensor(case.start, requires_grad=True)
    optimizer = torch.optim.SGD([weights], momentum=case.momentum, nesterov=case.nesterov)
    for rate, batches in zip(case.rates, case.batches, strict=True):
        optimizer.param_groups[0]["lr"] = rate
        for rows in batches:
            h, targets = torch.tensor(case.inputs[rows]), torch.tensor(case.targets[rows])
            for (W, b), formula in zip(objective.layers(weights), objective.activations, strict=True):
                h = formula.torch(torch.nn.functional.linear(h, W, b))
            losses = {"cross-entropy": "cross_entropy", "squared": "mse_loss"}
            loss = getattr(torch.nn.functional, losses.get(case.loss, "huber_loss"))(
                h, targets, reduction="sum"
            )
            penalty = objective.penalty * len(rows) * objective.penalty_shape.torch(weights).sum()
            optimizer.zero_grad()
            (loss / (1 + (case.loss == "squared")) + penalty).backward()
            optimizer.step()
    np.testing.assert_allclose([*paths(case)][-1][-1], weights.detach(), rtol=0, atol=1e-13)


@pytest.mark.parametrize("seed", range(40))
def test_the_compiled_trainer_and_meter_agree_with_arrays_on_any_shape(seed, monkeypatch):
    """Widths fall on both sides of whole lanes, and batches on both sides of what a pass takes at a time."""
    random = np.random.default_rng(seed)
    monkeypatch.setattr(layout, "_MOST_UNITS", int(random.choice([60, 200, 10**6])))
    case = deep_case(**[*KINDS.values()][seed % len(KINDS)], cycles=3, rate=0.003)
    samples, (inputs, outputs, *hidden) = (
        int(random.integers(1, 40)),
        random.integers(1, 10, 3 + seed % 4).tolist(),
    )
    biases = (random.random(3) < 0.6).tolist()
    objective = replace(
        case.objective,
        inputs=np.c_[random.normal(size=(samples, inputs)), np.ones((samples, int(biases[0])))],
        targets=np.eye(outputs)[random.integers(outputs, size=samples)],
        hidden=tuple(hidden),
        hidden_bias=biases[0],
        output_bias=biases[1],
        penalize_biases=biases[2],
    )
    batching = replace(case.batching, size=int(random.integers(1, samples + 1)), mean=seed % 3 == 0)
    case = replace(case, objective=objective, start=random.normal(size=objective.size) / 2, batching=batching)
    plan, stretch = (case.start, case.rates, case.orders), Stretch(0, case.start, case.rates, case.orders, {})
    np.testing.assert_allclose(Layered(case).path(*plan), OnArrays(case).path(*plan), rtol=0, atol=1e-13)
    np.testing.assert_allclose(
        Layered(case).gradient(plan[0]), Backprop(objective).gradient(plan[0]), atol=1e-12
    )
    row = meter.LayeredMeter(case, 8).measure(stretch).rows[2]
    cycle = Cycle(case, 2, case.orders[2], one_cycle(case, stretch, 2), FLOAT64)
    expected = (
        cycle.E(cycle.z[0]),
        cycle.E(cycle.end),
        np.linalg.norm(cycle.gradient(cycle.end)),
        abs(cycle.delta),
    )
    found = *row[[at.ERROR, at.FINAL_ERROR, at.FINAL_GRADIENT]], sides(row, at.LOCAL_DELTA)[0]
    assert found == pytest.approx(expected, rel=1e-9, abs=1e-11)
    for place in (at.LOCAL_MOVE, at.LOCAL_PSI, at.LOCAL_RHO, at.LOCAL_DELTA, at.DELTA_OFF_CENTRE):
        observed, bound, allowance, _ = sides(row, place)
        assert observed <= bound + allowance < np.inf


def test_a_range_outside_a_table_extends_it():
    case = deep_case(loss="huber", g="softplus", penalty="0.01*sqrt(w**2 + 1e-4)", rate=1e-9, cycles=1)
    row = (
        meter.LayeredMeter(case, 6).measure(Stretch(0, case.start * 50, case.rates, case.orders, {})).rows[0]
    )
    assert np.isfinite(row[at.column(at.LOCAL_MOVE, 0) :]).all()


@pytest.mark.parametrize("rate", [1e-4, 0.03])
@pytest.mark.parametrize("kind", KINDS)
def test_the_enclosures_hold_what_mpmath_finds(kind, rate):
    case = deep_case(**KINDS[kind], rate=rate, cycles=3)
    row, stretch = rows_of(case)[2], Stretch(0, case.start, case.rates, case.orders, {})
    with mpmath_numbers(40) as numbers:
        cycle = Cycle(case, 2, case.orders[2], one_cycle(case, stretch, 2), numbers)
        delta, rho = float(cycle.intended_delta), cycle.rho(cycle.intended).astype(float)
    observed, bound, allowance, _ = sides(row, at.LOCAL_DELTA)
    off_centre, radius = sides(row, at.DELTA_OFF_CENTRE)[:2]
    assert observed == pytest.approx(abs(delta), abs=allowance)
    assert off_centre <= radius + allowance < (0.2 if rate < 0.01 else 20) * bound
    _, bound, allowance, step = sides(row, at.LOCAL_RHO)
    assert np.linalg.norm(rho[int(step) - 1]) <= bound + allowance


@pytest.mark.parametrize("kind", KINDS)
def test_the_right_trainer_passes_in_both_precisions(kind):
    def in_float32(case):
        return (
            [(np.float32(W), b if b is None else np.float32(b)) for W, b in layers]
            for layers in reference(case)
        )

    case = deep_case(**KINDS[kind])
    own = check(case)
    found = verdicts([*own.findings, gradient_finding(own.run), precision_finding(own.run)])
    assert {found[claim] for claim in (*LOCAL, *EXACT, "summed-lemma", "gradient", "precision")} == {
        "observed"
    }
    assert not [f.claim for f in check(case, in_float32).findings if f.failed or f.suspect]


def test_the_papers_run_gets_the_same_sides_on_arrays():
    case = small_case("mish", "tanh", biases=True, penalty=0.05)
    stretch = Stretch(0, case.start, case.rates, case.orders, {})
    compiled, layered = (kind(case, 8).measure(stretch).rows for kind in (CompiledMeter, meter.LayeredMeter))
    np.testing.assert_allclose(layered[:, : at.STEP_NOISE], compiled[:, : at.STEP_NOISE], rtol=1e-9)
    assert sides(layered, at.LOCAL_DELTA)[0] == pytest.approx(sides(compiled, at.LOCAL_DELTA)[0])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("trainer", [None, reference])
def test_a_run_that_is_measured_in_small_parts_and_threads_gets_the_same_rows(kind, trainer, monkeypatch):
    whole = rows_of(case := deep_case(**KINDS[kind], cycles=100), trainer)
    monkeypatch.setattr(layout, "_MOST_UNITS", 1)
    monkeypatch.setattr(meter, "_WEIGHTS_PER_CALL", 1)
    monkeypatch.setattr(sweeping, "_STRETCH_WORK", 1)
    monkeypatch.setattr(sweeping, "_SMALL_PRODUCT", 1)
    monkeypatch.setattr(sweeping, "cores", lambda: 2)
    columns = [*range(at.STEP_NOISE), *(at.column(at.LOCAL_DELTA, side) for side in (at.OBSERVED, at.BOUND))]
    np.testing.assert_allclose(rows_of(case, trainer)[:, columns], whole[:, columns], rtol=1e-7)


@pytest.mark.parametrize("changes", [{"mean": True}, {"given": np.tile([5, 1, 7, 2, 0, 3], (6, 1))}])
def test_a_cycle_of_means_or_of_some_samples_has_its_own_error(changes):
    case = deep_case()
    findings = check(replace(case, batching=replace(case.batching, **changes)), reference).findings
    assert {verdicts(findings)[claim] for claim in LOCAL | EXACT} == {"observed"}


@pytest.mark.parametrize("fault", ["rate-off", "updated-layer", "momentum-averaged", "short-batch-padded"])
def test_both_strengths_refute_a_fault(fault):
    assert refuted(check(deep_case(), FAULTS[fault]).findings) >= {"lemma-4.4.local", "lemma-4.4.exact"}


def test_the_enclosure_of_lemma_45_has_two_sides():
    """Batch descent leaves |δ| below its bound here, and misses the centre."""
    findings = check(deep_case(momentum=0.0, method="fixed", seed=1), FAULTS["batch"]).findings
    worst = next(f for f in findings if f.claim == "lemma-4.5.local").evidence["worst"]
    assert (worst["quantity"], worst["confirmed_in"]) == ("|δ − c|", "mpmath")


def test_a_trainer_that_stands_still_breaks_the_summed_lemma():
    case = deep_case()
    assert "summed-lemma" in refuted(check(case, lambda c: [c.layers] * c.cycles * c.steps).findings)


def without_curvature(true):
    def flattened(*arguments, **options):
        table = true(*arguments, **options)
        return table._replace(maxima=np.where([1, 1, 0, 0], table.maxima.reshape(-1, 4), 0).ravel())

    return flattened


@pytest.mark.parametrize("trainer", [None, reference])
@pytest.mark.parametrize("case", [STEEP, deep_case()], ids=["papers", "deep"])
def test_a_meter_that_lacks_its_second_derivatives_is_doubted_and_refutes_nothing(case, trainer, monkeypatch):
    monkeypatch.setattr(cells, "cells", without_curvature(cells.cells))
    findings = check(case, trainer).findings
    assert [f for f in findings if f.suspect and f.unanswered]
    assert not refuted(findings)


@pytest.mark.parametrize("case", [STEEP, deep_case()], ids=["papers", "deep"])
def test_nor_does_a_second_bound_that_is_too_small_even_together_with_the_first(case, monkeypatch):
    monkeypatch.setattr(Cycle, "intended", property(lambda cycle: cycle.z[:1] + 0 * cycle.z))
    monkeypatch.setattr(Cycle, "intended_delta", 0.0)
    monkeypatch.setattr(
        inequalities, "_norms", lambda vectors: np.linalg.norm(vectors.astype(float), axis=-1)
    )
    assert not [f for f in check(case).findings if f.failed or f.suspect]
    monkeypatch.setattr(cells, "cells", without_curvature(cells.cells))
    assert not refuted(check(case).findings)


@pytest.mark.parametrize(
    ("kind", "method", "wrong"),
    [
        ("classes", "softmax", lambda true: lambda self, z: true(self, z * 1.000001)),
        ("huber", "_pull", lambda true: lambda self, output, targets: output - targets),
        ("penalty", "with_penalty", lambda true: lambda self, gradient, w, count: true(self, gradient, w, 2)),
    ],
)
def test_a_fault_in_the_hand_written_loss_or_penalty(kind, method, wrong, monkeypatch):
    run = check(deep_case(**KINDS[kind])).run
    monkeypatch.setattr(Backprop, method, wrong(getattr(Backprop, method)))
    assert gradient_finding(replace(run, effort=replace(BRISK, gradient_work=1e5))).verdict == "refuted"


def test_a_compiled_trainer_that_loses_digits(monkeypatch):
    run = check(deep_case()).run
    monkeypatch.setattr(Layered, "path", lambda *arguments, true=Layered.path: true(*arguments).round(10))
    assert precision_finding(run).verdict == "refuted"


def test_a_fault_in_the_compiled_gradient_refutes_the_gradient_alone(monkeypatch):
    monkeypatch.setattr(
        Layered, "gradient", lambda *arguments, true=Layered.gradient: true(*arguments) * (1 + 1e-9)
    )
    checked = check(deep_case())
    finding = gradient_finding(checked.run)
    assert refuted([*checked.findings, finding, precision_finding(checked.run)]) == {"gradient"}
    assert "compiled gradient" in finding.summary
