import copy

import numpy as np
import pytest

import backproof

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
SAMPLES = 12


def data(dtype=torch.float32, samples=SAMPLES, width=3):
    torch.manual_seed(0)
    inputs = torch.randn(samples, width, dtype=dtype)
    return inputs, torch.sigmoid(inputs.sum(dim=1, keepdim=True).sin())


def sequential(g=nn.Tanh, f=nn.Sigmoid, biases=(True, True), width=3):
    return nn.Sequential(nn.Linear(width, 4, biases[0]), g(), nn.Linear(4, 1, biases[1]), f())


def squared(output, target):
    return (output.reshape(-1) - target.reshape(-1)).square().sum()


def train(model, optimizer, inputs, targets, cycles=4, **changes):
    """A right loop, unless one of its parts is changed."""
    parts = {
        "order": lambda count: torch.randperm(count)[:, None],
        "target_rows": lambda rows: rows,
        "zero": optimizer.zero_grad,
        "loss": squared,
        "before_step": lambda cycle: None,
        "after_step": lambda: None,
        "after_cycle": lambda: None,
    } | changes
    for cycle in range(cycles):
        order = parts["order"](len(inputs))
        for rows, others in zip(order, parts["target_rows"](order), strict=True):
            parts["zero"]()
            parts["loss"](model(inputs[rows]), targets[others]).backward()
            parts["before_step"](cycle)
            optimizer.step()
            parts["after_step"]()
        parts["after_cycle"]()


def watched(
    model=sequential,
    changes=lambda model, optimizer: {},
    optimizer=None,
    given=None,
    dtype=torch.float32,
    **stated,
):
    inputs, targets = given or data(dtype)
    model = model().to(dtype)
    optimizer = optimizer(model) if optimizer else torch.optim.SGD(model.parameters(), 0.1)
    with backproof.watch(model, optimizer, inputs, targets, **stated) as run:
        train(model, optimizer, inputs, targets, **changes(model, optimizer))
    return run.report()


def sgd(**settings):
    return lambda model: torch.optim.SGD(model.parameters(), **{"lr": 0.1, **settings})


def passes(report):
    report.raise_if_refuted()
    return all(report[claim].holds for claim in ("trainer.step", "trainer.order", "trainer.rate"))


class Custom(nn.Module):
    """Its layers are declared out of order, and it keeps a tensor from the forward pass."""

    def __init__(self):
        super().__init__()
        self.out, self.hidden = nn.Linear(3, 1), nn.Linear(3, 3, bias=False)

    def forward(self, x):
        self.kept = F.gelu(self.hidden(x.view(-1, 3)))
        return 2 * torch.tanh(self.out(self.kept))[:, 0]


class ByHand(nn.Module):
    def __init__(self):
        super().__init__()
        self.b, self.W = nn.Parameter(torch.randn(3)), nn.Parameter(torch.randn(3, 3))
        self.u = nn.Parameter(torch.randn(3))

    def forward(self, x):
        z = x @ self.W + self.b
        return (z * torch.sigmoid(z)) @ self.u


class Skip(Custom):
    def forward(self, x):
        return self.out(torch.tanh(self.hidden(x))) + x.sum()


MODELS = {
    "sequential": sequential,
    "no biases": lambda: sequential(nn.Softplus, nn.Identity, (False, False)),
    "hidden bias, in place": lambda: sequential(lambda: nn.ELU(inplace=True), biases=(True, False)),
    "output bias": lambda: sequential(nn.Mish, lambda: nn.Flatten(0), (False, True)),
    "custom": Custom,
    "by hand": ByHand,
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("model", MODELS)
def test_right_loops_pass(model, dtype):
    report = watched(MODELS[model], optimizer=sgd(lr=0.03), dtype=dtype)
    assert passes(report)
    assert report["trainer.step"].evidence["loss_scale"] == 2
    assert report["lemma-4.5.local"].holds


def with_penalty(size):
    def changes(model, optimizer):
        return {
            "loss": lambda y, target: (
                0.3 * squared(y, target) + size * sum(p.square().sum() for p in model.parameters())
            )
        }

    return changes


def sparing_biases(model):
    groups = [[p for p in model.parameters() if p.ndim == rank] for rank in (2, 1)]
    return torch.optim.SGD([{"params": groups[0], "weight_decay": 0.01}, {"params": groups[1]}], 0.1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("settings", "convention"),
    [
        ({"optimizer": sgd(weight_decay=1e-6)}, (2, 1e-6, True)),
        ({"optimizer": sparing_biases}, (2, 0.01, False)),
        ({"changes": with_penalty(0.004)}, (0.6, 0.008, True)),
        (
            {"changes": lambda *_: {"loss": lambda y, target: squared(y, target) / SAMPLES}},
            (2 / SAMPLES, 0, True),
        ),
        ({"changes": lambda *_: {"loss": lambda y, target: squared(y, target) / 7}}, (2 / 7, 0, True)),
    ],
)
def test_conventions_are_inferred(settings, convention, dtype):
    report = watched(**settings, dtype=dtype)
    assert passes(report)
    evidence = report["trainer.step"].evidence
    assert [evidence[key] for key in ("loss_scale", "weight_decay", "decay_biases")] == pytest.approx(
        convention, rel=1e-5
    )


def test_what_is_stated_is_checked():
    decaying = {"optimizer": sgd(weight_decay=1e-6), "dtype": torch.float64}
    assert "weight decay of 1e-06" in watched(**decaying, weight_decay=0)["trainer.step"].summary
    assert "2 times" in watched(loss_scale=1)["trainer.rate"].summary
    assert watched(schedule="0.1/(m + 1)")["trainer.rate"].evidence["step"] == SAMPLES + 1
    assert [finding.claim for finding in watched(schedule="0.1").failures] == ["A2"]


def clipped(model, optimizer):
    return {"before_step": lambda cycle: nn.utils.clip_grad_norm_(model.parameters(), 0.05)}


def late(model, optimizer):
    return {"before_step": lambda cycle: model[0].weight.grad[3].mul_(1.001 if cycle == 3 else 1)}


def scheduled(when):
    return lambda model, optimizer: {when: torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99).step}


def dropping(order):
    return lambda *made: {"order": lambda count: order(count)[:-1, None], **scheduled("after_cycle")(*made)}


FAULTS = {
    "never zeroed": (
        {"changes": lambda *_: {"zero": lambda: None}},
        "step",
        "step 2, the gradients are never zeroed",
    ),
    "shuffled apart": (
        {"changes": lambda *_: {"target_rows": lambda rows: rows.flip(0)}},
        "step",
        "shuffled apart",
    ),
    "dropped, fixed": ({"changes": dropping(torch.arange)}, "order", "last sample"),
    "dropped, shuffled": ({"changes": dropping(torch.randperm)}, "order", "last sample"),
    "replacement": (
        {"changes": lambda *_: {"order": lambda n: torch.randint(n, (n, 1))}},
        "order",
        "replacement",
    ),
    "scheduler": ({"changes": scheduled("after_step")}, "rate", "step 2, the rate changes within a cycle"),
    "momentum": ({"optimizer": sgd(momentum=0.9)}, "step", "step 2, the optimizer has a momentum of 0.9"),
    "ascent": ({"optimizer": sgd(maximize=True)}, "step", "up the gradient"),
    "clipping": ({"changes": clipped}, "step", "clipping limits the norm to 0.05"),
    "late": (
        {"changes": late},
        "step",
        "step 37, u's gradient is right, and V's is wrong for the hidden units [3]",
    ),
    "cross-entropy": ({"changes": lambda *_: {"loss": F.binary_cross_entropy}}, "step", "f′ is left out"),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_named(fault, dtype):
    settings, claim, words = FAULTS[fault]
    report = watched(**settings, dtype=dtype)
    assert [f.claim for f in report.failures if f.claim.startswith("trainer")] == [f"trainer.{claim}"]
    assert words in report[f"trainer.{claim}"].evidence["diagnosis"]


def test_a_change_outside_the_optimizer_is_seen():
    report = watched(changes=lambda model, _: {"after_step": lambda: model[0].weight.data.clamp_(-0.3, 0.3)})
    assert report["trainer.step"].failed


@pytest.mark.parametrize(
    "moved", [torch.clone, lambda data: data.t().contiguous().t()], ids=["copy", "layout"]
)
def test_weights_are_followed_to_new_memory(moved):
    def move(model):
        for parameter in model.parameters():
            parameter.data = moved(parameter.data)

    assert passes(watched(changes=lambda model, _: {"after_step": lambda: move(model)}))


def test_lemmas_that_cannot_be_checked_say_so():
    report = watched(optimizer=lambda model: torch.optim.Adam(model.parameters()))
    assert report["lemma-4.5.local"].verdict == "skipped"


def test_the_threshold_of_softplus_is_no_fault_and_hides_none():
    inputs, targets = data(torch.float64)
    settings = {"given": (15 * inputs, targets), "dtype": torch.float64, "optimizer": sgd(lr=1e-4)}
    report = watched(model := lambda: sequential(nn.Softplus, nn.Identity), **settings)
    assert passes(report) and "threshold" in " ".join(report.choices)
    assert watched(model, lambda *_: {"zero": lambda: None}, **settings)["trainer.step"].failed


def test_noise_is_not_taken_for_a_wrong_rate():
    def shake(model):
        model[0].weight.grad += 1e-5 * torch.randn(4, 3)

    report = watched(changes=lambda model, _: {"before_step": lambda _: shake(model)})
    assert "V's is wrong" in report["trainer.step"].summary


def test_an_optimizer_of_the_users_own_is_checked():
    class Stale(torch.optim.SGD):
        def step(self):
            V, u = self.param_groups[0]["params"]
            V.grad *= (1 - 0.1 * u.grad / u.data).T
            super().step()

    torch.optim.SGD(sequential().parameters())
    report = watched(
        lambda: sequential(biases=(False, False)), optimizer=lambda m: Stale(m.parameters(), 0.1)
    )
    assert (
        report["trainer.step"].evidence["diagnosis"] == "from step 1, V's gradient uses the already updated u"
    )


def test_all_that_is_outside_the_theorem_is_listed_at_once():
    report = watched(
        lambda: nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 1)),
        lambda *_: {"order": lambda count: torch.randperm(count).split(5)},
        lambda model: torch.optim.Adam(model.parameters()),
    )
    for words in ("(A1)", "deeper network", "Adam", "mini-batches of 5"):
        assert words in report["trainer.scope"].summary
    assert report.exit_status == 1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"optimizer": lambda model: torch.optim.RMSprop(model.parameters())}, "RMSprop"),
        ({"optimizer": lambda model: torch.optim.SGD(model[2].parameters())}, "does not train"),
        ({"changes": lambda *_: {"order": lambda count: torch.arange(count)[None]}}, "batch descent"),
        ({"model": lambda: sequential(lambda: nn.Sequential(nn.Tanh(), nn.Dropout()))}, "random numbers"),
        ({"model": lambda: nn.Linear(3, 1)}, "no hidden layer"),
        ({"model": Skip}, "skip connection"),
    ],
)
def test_one_thing_outside_the_theorem_is_no_pass(settings, words):
    report = watched(**settings)
    assert words in report["trainer.scope"].summary
    assert report.exit_status == 3


def test_relu_breaks_a1_and_its_steps_are_still_checked():
    report = watched(lambda: sequential(nn.ReLU))
    assert report["A1"].failed
    assert report["trainer.step"].holds


def test_a_block_without_steps_is_no_pass():
    assert watched(changes=lambda *_: {"cycles": 0}).exit_status == 3


def test_one_input_without_a_bias_needs_more_than_the_direction():
    assert passes(
        watched(lambda: sequential(biases=(False, False), width=1), given=data(samples=40, width=1))
    )


def test_steps_that_are_lost_in_the_weights_are_matched_by_their_gradients():
    assert watched(optimizer=sgd(lr=1e-9))["trainer.order"].holds


def test_watching_changes_nothing():
    inputs, targets = data()
    first = sequential(lambda: nn.Sequential(nn.Tanh(), nn.Dropout()))
    second, states = copy.deepcopy(first), []
    for model in (first, second):
        torch.manual_seed(1)
        optimizer = sgd()(model)
        if model is first:
            train(model, optimizer, inputs, targets)
        else:
            with backproof.watch(model, optimizer, inputs.numpy(), targets[:, 0].tolist()) as run:
                train(model, optimizer, inputs, targets)
            run.report()
        states.append([torch.get_rng_state(), *model.parameters()])
    assert all(map(torch.equal, *states))


def test_hooks_are_removed_after_an_exception():
    inputs, targets = data()
    model = sequential()
    optimizer = sgd()(model)
    with pytest.raises(ZeroDivisionError), backproof.watch(model, optimizer, inputs, targets) as run:
        train(model, optimizer, inputs, targets, after_step=lambda: 1 / 0)
    assert not any(module._forward_hooks for module in model.modules())
    assert not optimizer._optimizer_step_pre_hooks
    assert not optimizer._optimizer_step_post_hooks
    assert run.report()["trainer.step"].evidence["steps"] == 1
    assert run.report().exit_status == 3


def test_a_loop_past_the_limit_is_no_pass(monkeypatch):
    monkeypatch.setattr("backproof.frameworks.recorder.LARGEST_TRACE", 21 * 30)
    report = watched()
    assert "limit" in report["trainer.step"].summary
    assert report.exit_status == 3


def test_bad_arguments():
    inputs, targets = data()
    model = sequential()
    optimizer = sgd()(model)
    for arguments in (
        (model, inputs, targets),
        (model, None, inputs, targets),
        (len, optimizer, inputs, targets),
        (sequential(), optimizer, inputs, targets),
        (model, optimizer, inputs, targets[1:]),
        (model, optimizer, inputs * np.nan, targets),
        (model, optimizer, [[1], [1, 2]], targets),
    ):
        with pytest.raises(backproof.InputError):
            backproof.watch(*arguments)
    with pytest.raises(backproof.InputError, match="after the block"):
        backproof.watch(model, optimizer, inputs, targets).report()
    with backproof.watch(model, optimizer, inputs[:, :2], targets) as run:
        train(model, optimizer, inputs, targets, 1)
    with pytest.raises(backproof.InputError, match="one row"):
        run.report()
