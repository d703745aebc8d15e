"""Schedules as code: the formula that is read from each, and code against a formula."""

import bisect
import math
from math import sqrt

import numpy as np
import pytest
from pasted import argument_lists, library

import backproof
from backproof import Formula, InputError
from backproof.checks.audit.scheduler_code import compare_rates, steps_to_try
from backproof.frameworks.schedulers import expression_of, rates_of
from backproof.theory.formulas.schedulers import SCHEDULERS


def sgd(*rates):
    torch = library("torch")
    groups = [{"params": [torch.zeros(1, requires_grad=True)], "lr": rate} for rate in rates or [0.25]]
    return torch.optim.SGD(groups, lr=0.25, momentum=0.5)


def made(text, *roots):
    names = {root: library(root) for root in roots}
    if "torch" in roots or "transformers" in roots:
        names |= vars(library("torch.optim.lr_scheduler")) | {"optimizer": sgd()}
    return eval(text, names)


@pytest.mark.parametrize("module", SCHEDULERS)
def test_every_stock_scheduler_is_read_from_the_object_and_passes_against_its_text(module):
    for name, row in SCHEDULERS[module].items():
        for args in argument_lists(row):
            text = f"{module}.{name}({', '.join(args)})"
            code = made(text, module.partition(".")[0])
            (rates,) = rates_of(code, 0, 50)
            pasted = Formula.schedule(text, {"lr": 0.25})
            assert Formula.schedule(text.removeprefix(f"{module}."), {"lr": 0.25}) == pasted
            for formula in (pasted, Formula(expression_of(code, 0))):
                np.testing.assert_allclose(formula(np.arange(50)), rates.values, 2e-5, 1e-7, err_msg=text)
                assert compare_rates(formula, rates).holds, text


def halved(epoch):
    rate = 0.1
    for milestone in range(10, 200, 10):
        if epoch >= milestone:
            rate /= 2
    return rate


def warm(step, warmup=10):
    return min(1.0, float(step + 1) / warmup)


class Decay:
    def __init__(self):
        self.power = 0.75

    def shape(self, step):
        return math.pow(step + 1, -self.power)

    def __call__(self, step):
        return 0.5 * self.shape(step)


@pytest.mark.parametrize(
    ("function", "failed"),
    [
        (lambda m: 1 / (m + 1), []),
        (lambda m: warm(m) / sqrt(m + 1), ["squares-converge"]),
        (lambda m: 1 / (m + 1) if m < 10**9 else 0.5**m, ["sum-diverges"]),
        (lambda m: np.maximum(0.1 / (1 + np.log1p(m) * m), 0), []),
        (lambda m: [0.1, 0.01, 1 / (m + 1)][bisect.bisect([30, 60], m)], []),
        (lambda m: 0.5 ** int(m / 30), ["sum-diverges"]),
        (lambda m: 1 / m, ["positive"]),
        (lambda m: 0.1, ["squares-converge"]),
        (halved, ["squares-converge"]),
        (Decay(), []),
    ],
)
def test_a_python_function_is_decided_from_its_code_and_not_its_values(function, failed):
    evidence = backproof.schedule(function)["A2"].evidence
    assert (evidence["failed"], evidence["undecided"]) == (failed, [])


def restarting(step):
    while step >= 10:
        step -= 10
    return 1 / (step + 1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (restarting, "loop|branches"),
        (lambda m: sum(0.1 for _ in range(m)), "never decide"),
        (lambda m: {0: 1.0}.get(m, 0.5), "never decide"),
        (lambda m: 1 / (m + 1) if hasattr(m, "bit_length") else 1, "does not match"),
        (lambda: 0.1, "positional argument"),
    ],
)
def test_code_with_no_sure_formula_is_refused(function, message):
    with pytest.raises(InputError, match=message):
        backproof.schedule(function)


@pytest.mark.parametrize(
    ("text", "root", "failed"),
    [
        ("StepLR(optimizer, 30)", "torch", ["sum-diverges"]),
        ("LambdaLR(optimizer, lambda e: (e + 1) ** -0.75)", "torch", []),
        ("MultiplicativeLR(optimizer, lambda e: 0.95)", "torch", ["sum-diverges"]),
        ("CosineAnnealingLR(optimizer, 50, 0.01)", "torch", ["squares-converge"]),
        ("ChainedScheduler([LinearLR(optimizer), ExponentialLR(optimizer, 0.9)])", "torch", ["sum-diverges"]),
        (
            "transformers.get_inverse_sqrt_schedule(optimizer, 9)",
            "transformers",
            ["positive", "squares-converge"],
        ),
        ("transformers.get_wsd_schedule(optimizer, 5, 9, 30)", "transformers", ["positive", "sum-diverges"]),
        ("optax.cosine_onecycle_schedule(100, 0.1)", "optax", ["squares-converge"]),
        ("keras.optimizers.schedules.InverseTimeDecay(0.1, 10, 0.5)", "keras", []),
    ],
)
def test_scheduler_objects_are_decided(text, root, failed):
    evidence = backproof.schedule(made(text, root))["A2"].evidence
    assert (evidence["failed"], evidence["undecided"]) == (failed, [])


def test_a_scheduler_in_use_is_left_as_it_is_and_each_group_is_decided():
    class Harmonic(library("torch.optim.lr_scheduler").LRScheduler):
        def get_lr(self):
            return [rate / math.sqrt(self.last_epoch + 1) ** (i + 1) for i, rate in enumerate(self.base_lrs)]

    scheduler = Harmonic(optimizer := sgd(0.5, 0.25))
    for _ in range(3):
        optimizer.step()
        scheduler.step()
    assert [finding.verdict for finding in backproof.schedule(scheduler).findings] == ["refuted", "proved"]
    assert backproof.schedule("0.5/sqrt(m + 1)", impl=scheduler, steps=50)["impl.schedule"].holds
    assert (scheduler.last_epoch, [group["lr"] for group in optimizer.param_groups]) == (3, [0.25, 0.0625])
    with pytest.raises(InputError, match="follows the loss"):
        backproof.schedule(made("ReduceLROnPlateau(optimizer)", "torch"))


@pytest.mark.parametrize(
    ("formula", "code", "at", "diagnosis"),
    [
        ("0.1/(m + 1)", lambda m: 0.1 / (m + 2), 0, "ahead"),
        ("0.1*0.5**floor(m/30)", lambda m: 0.1 * 0.5 ** (max(m - 1, 0) // 30), 30, "behind"),
        ("0.1/(m + 1)", lambda m: 0.01 / (m + 1), 0, "0.1 times"),
        ("0.1/(m + 1)", lambda m: 0.1 / (m + 1) * (1.0001 if m == 7777 else 1), 7777, None),
        ("where(m < 60000, 0.1, 0.01)", lambda m: 0.1 if m <= 60000 else 0.01, 60000, "behind"),
        ("0.1*0.99**m", lambda m: max(0.1 * 0.99**m, 1e-9), 1833, None),
        ("0.1/(m + 1)", lambda m: np.float32(0.1 / (1 + m) ** 1.001), 1, None),
        ("0.1", lambda m: ([0.1] * 50)[m], 50, None),
        ("0.1", lambda m: math.nan if m == 3 else 0.1, 3, None),
        ("1/m", lambda m: 1 / max(m, 1), 0, None),
    ],
)
def test_the_first_step_that_differs_is_named(formula, code, at, diagnosis):
    report = backproof.schedule(formula, impl=code)
    evidence = report["impl.schedule"].evidence
    assert (report.exit_status, evidence["at"]) == (1, at)
    assert diagnosis in evidence["diagnosis"] if diagnosis else not evidence.get("diagnosis")


@pytest.mark.parametrize(
    ("text", "root"),
    [
        ("CosineAnnealingLR(optimizer, 3000)", "torch"),
        ("CosineAnnealingWarmRestarts(optimizer, 7, 3)", "torch"),
        ("OneCycleLR(optimizer, 0.1, total_steps=500)", "torch"),
        ("optax.exponential_decay(0.1, 1, 0.9999)", "optax"),
        ("optax.warmup_cosine_decay_schedule(1e-7, 0.1, 20000, 50000)", "optax"),
    ],
)
def test_rounding_over_a_long_run_is_no_fault(text, root):
    formula = Formula.schedule(text, {"lr": 0.25})
    assert compare_rates(formula, *rates_of(made(text, root), 0, steps_to_try(formula))).holds


def test_steps_may_count_from_one():
    assert "--start 1" in backproof.schedule("1/k")["A2"].summary
    assert "--start 1" in backproof.schedule("1/k^p", params={"p": (0.6, 1)})["A2"].summary
    assert "--start 1" not in backproof.schedule("a/(k + 1)", params={"a": (-1, 3)})["A2"].summary
    assert backproof.schedule("1/k", start=1, impl=lambda k: 1 / k).exit_status == 0
    assert backproof.schedule("1/(n log n)", start=2)["A2"].verdict == "proved"
    assert backproof.schedule("(k - 5)^2/k^3", start=1)["A2"].evidence["first_nonpositive"] == 5


def test_an_exponent_may_have_a_range(command):
    assert command("schedule", "1/t^p", "--start", 1, "--param", "p=0.6..1")[0] == 0
    assert command("schedule", "power", "noam", "--param", "q=0.6..1.2")[0] == 1


def test_the_command_takes_a_scheduler_or_what_builds_one(command, tmp_path):
    library("torch")
    (tmp_path / "my_rates.py").write_text(
        "import torch\n"
        "def build(optimizer): return torch.optim.lr_scheduler.StepLR(optimizer, 30)\n"
        "ready = build(torch.optim.SGD([torch.zeros(1)], lr=0.5))\n"
    )
    right = ["schedule", "0.5*0.1**floor(m/30)", "--steps", 100, "--impl"]
    assert command(*right, "my_rates.py:ready")[0] == 0
    assert command(*right, "my_rates.py:build", "--param", "lr=0.5")[0] == 0
    assert "--param lr" in command(*right, "my_rates.py:build")[2]
    status, output, _ = command("schedule", "0.5*0.1**floor(m/31)", "--impl", "my_rates.py:ready")
    assert (status, "At step 30" in output) == (1, True)
    assert command("schedule", "--impl", "my_rates.py:ready")[0] == 1


def test_a_rate_that_depends_on_the_one_before_is_not_taken_for_a_formula():
    class Late(library("torch.optim.lr_scheduler").StepLR):
        pass

    with pytest.raises(InputError, match="Cannot read a formula"):
        backproof.schedule(Late(sgd(), step_size=10**7))

    rate = 1.0

    def halving(step):
        nonlocal rate
        rate /= 2 if step % 4000 == 3999 else 1
        return rate

    with pytest.raises(InputError, match="does not match"):
        backproof.schedule(halving)
