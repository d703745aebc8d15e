"""Sound loops exit 0, and each fault gives one failure that names it."""

import runpy

import pytest
from loops.faulty_loops import FAULTY
from loops.sound_loops import REGRESSION, SOUND, focal, step_on
from loops.torch_kit import (
    F,
    Net,
    accumulating,
    function,
    handwritten,
    mlp,
    nn,
    optimizer,
    own_adam,
    torch,
    watched,
)
from support import TESTS

import backproof

pytestmark = pytest.mark.filterwarnings("ignore")
CASES = {
    "accum_mean_of_means": ("gradient", "mean of means"),
    "adam_eps_before_correction": ("update", "eps is added before the second moment's bias correction"),
    "bf16_norm_stuck": ("setup", "1.weight: bfloat16 rounds its updates away"),
    "clip_after_step": ("gradient", "above clip_norm=0.1"),
    "cosine_quarter_period": ("rate", "step 5: the rate is 0.00987688, and the schedule gives 0.00975528"),
    "head_not_in_optimizer": ("setup", "4.weight: this parameter gets a gradient, but is not in the"),
    "left_in_eval": ("setup", "step 3, module 1 (BatchNorm1d): the model trains in evaluation mode"),
    "lion_coupled_decay": ("update", "weight decay is added to the gradient"),
    "nesterov_sign": ("update", "Nesterov's look-ahead term has the wrong sign"),
    "resume_loses_moments": ("update", "lost its state"),
    "rmsnorm_gain_twice": ("backward", "Op.backward"),
    "softmax_twice": ("setup", "a softmax comes before cross_entropy"),
}


def fails_once(report, claim, words):
    assert [finding.claim for finding in report.failures] == [f"trainer.{claim}"]
    assert words in report.headline["Implementation"]
    assert not report.unanswered


@pytest.mark.parametrize("buggy", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_reported_faults_are_told_from_their_repairs(name, buggy):
    case = runpy.run_path(str(TESTS / "cases" / "loops" / f"{name}.py"))
    made = case["make"](buggy)
    with backproof.watch(*made, **case["STATED"]) as run:
        case["train"](*made, buggy)
    assert run.report().exit_status == buggy
    if buggy:
        fails_once(run.report(), *CASES[name])


@pytest.mark.parametrize("name", SOUND)
def test_sound_loops_pass(name):
    report = watched(**SOUND[name])
    report.raise_if_refuted()
    assert report["trainer.step"].holds


@pytest.mark.parametrize(("claim", "name"), [(claim, name) for claim in FAULTY for name in FAULTY[claim]])
def test_faults_are_named(claim, name):
    changes, words = FAULTY[claim][name]
    fails_once(watched(**changes), claim, words)


def clamp(s):
    s.model[0].weight.data.clamp_(-0.1, 0.1)


def by_hand(s, x, y):
    s.model.zero_grad()
    s.loss(s.model(x), y).backward()
    for p in s.model.parameters():
        p.data -= 0.1 * p.grad


def compiled_step(s):
    s.step = step_on(torch.compile(lambda s, x, y: s.loss(s.model(x), y), backend="eager"))


def rounded_loss(output, target):
    return F.cross_entropy(function(torch.round, lambda x, up: up)(4 * output), target)


OUTSIDE = torch.Generator()
UNOBSERVABLE = {
    "another loss": ({"loss": focal}, "gradient", "loss=lambda output, target"),
    "divided by len(loader)": (
        {"loss": lambda out, y: F.cross_entropy(out, y) / 4},
        "gradient",
        "divided by 4",
    ),
    "an odd scale by hand": (
        REGRESSION | {"loss": lambda out, y: (out - y).square().sum() / 7},
        "gradient",
        "if that is meant",
    ),
    "accumulation not divided": ({"step": accumulating(lambda *_: 1)}, "gradient", "not divided by 2"),
    "another penalty": (
        {"step": step_on(lambda s, x, y: s.loss(s.model(x), y) + s.model[0].weight.abs().sum())},
        "gradient",
        "if the loss has a penalty",
    ),
    "mixup, with a stated name": (
        {
            "loss": lambda out, y: 0.7 * F.cross_entropy(out, y) + 0.3 * F.cross_entropy(out, y.flip(0)),
            "stated": {"loss": "nll"},
        },
        "gradient",
        "weighted sum of 2 standard losses",
    ),
    "a mask on the gradient": (
        {"before_step": lambda s: s.model[0].weight.grad[0].zero_()},
        "gradient",
        "is changed",
    ),
    "a generator outside the model": (
        {"model": lambda: mlp(Net(lambda _, x: x + torch.randn(x.shape, generator=OUTSIDE)))},
        "gradient",
        "other outputs when it is run again",
    ),
    "a compiled step": ({"prepare": compiled_step}, "gradient", "outside any function that torch.compile"),
    "a straight-through estimator": (
        {"model": lambda: mlp(function(torch.round, lambda x, up: up))},
        "backward",
        "stands in",
    ),
    "a straight-through estimator in the stated loss": (
        {"loss": rounded_loss, "stated": {"loss": rounded_loss}},
        "backward",
        "stands in",
    ),
    "another optimizer": (
        {"optimizer": optimizer(torch.optim.Rprop)},
        "update",
        "Rprop follows no known rule",
    ),
    "an optimizer that is nearly known": (
        {"optimizer": optimizer(own_adam("eps in root", eps=1e-3))},
        "update",
        "inside the square root",
    ),
    "an optimizer without a rate": (
        {"optimizer": lambda m: handwritten(lambda p, g, *_: p.sub_(g / 10), lr=None)(m.parameters())},
        "update",
        "has no rate",
    ),
    "weights clamped after each step": ({"after_step": clamp}, "update", "other than the optimizer"),
    "weights updated by hand": ({"step": by_hand}, "setup", "not by optimizer.step()"),
    "a run that overflows": (
        REGRESSION | {"optimizer": optimizer(torch.optim.SGD, 1e6)},
        "update",
        "lower the rate",
    ),
    "no steps": ({"epochs": 0}, "setup", "No step was taken"),
    "a model without float64": (
        {
            "model": lambda: mlp(
                Net(lambda _, x: x * torch.ones(8).view(torch.int32).view(torch.float32)), nn.ReLU()
            )
        },
        "backward",
        "need float64",
    ),
}


@pytest.mark.parametrize("name", UNOBSERVABLE)
def test_what_cannot_be_told_is_undecided_and_says_why(name):
    changes, claim, words = UNOBSERVABLE[name]
    report = watched(**changes)
    assert report.exit_status == 3
    assert report[f"trainer.{claim}"].verdict == "undecided"
    assert words in report[f"trainer.{claim}"].summary
