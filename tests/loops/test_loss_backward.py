"""A hand-written backward pass in a stated loss is checked, wherever in the loss it stands."""

import math

import pytest
from loops.sound_loops import BFLOAT16, binary, masking
from loops.torch_kit import F, Net, accumulating, function, mlp, nn, torch, watched, with_scaler

pytestmark = pytest.mark.filterwarnings("ignore")


def double(slope):
    return function(lambda x: 2 * x, lambda x, up: slope * up)


def on_the_output(s, part):
    return lambda output, y: F.cross_entropy(part(output), y)


def with_one_hot_targets(s, part):
    return lambda output, y: F.cross_entropy(part(output), F.one_hot(y, 3).argmax(1))


def on_one_of_two(s, part):
    def loss(outputs, y):
        first, second = outputs
        return F.cross_entropy(first, y) + F.cross_entropy(part(second), y)

    return loss


def beside_a_detached_output(s, part):
    def loss(outputs, y):
        first, second = outputs
        return F.cross_entropy(first, y) + F.mse_loss(part(second), first.detach())

    return loss


def in_a_penalty(s, part):
    return lambda output, y: F.cross_entropy(output, y) + part(s.model[0].weight).abs().square().sum() / 100


def on_probabilities(s, part):
    return lambda output, y: F.binary_cross_entropy(part(output) / 2, y)


def two_heads():
    return Net(lambda m, x: (m.a(x), m.b(x)), a=mlp(), b=mlp())


def complex_model():
    first = Net(lambda m, x: (x + 0j) @ m.weight, weight=nn.Parameter(torch.randn(5, 3, dtype=torch.cfloat)))
    return nn.Sequential(first, Net(lambda _, z: z.abs()))


# The loss, the changes to the plain loop, and where a fault is reported.
PLACES = {
    "the output": (on_the_output, {}, "the loss"),
    "an argmax of the targets": (with_one_hot_targets, {}, "the loss"),
    "micro-batches": (on_the_output, {"step": accumulating(lambda a, b: len(a) / len(b), 4)}, "the loss"),
    "autocast": (on_the_output, BFLOAT16, "the loss"),
    "a GradScaler": (on_the_output, with_scaler(), "the loss"),
    "logits masked by -inf": (on_the_output, {"model": masking(-math.inf)}, "the loss"),
    "logits masked by -1e30": (on_the_output, {"model": masking(-1e30)}, "the loss"),
    "one of two outputs": (on_one_of_two, {"model": two_heads}, "the loss of output 1"),
    "beside a detached output": (beside_a_detached_output, {"model": two_heads}, "the loss of output 1"),
    "a penalty": (in_a_penalty, {}, "0.weight"),
    "a penalty on complex weights": (in_a_penalty, {"model": complex_model}, "0.weight"),
    "a loss that raises outside 0 to 1": (
        on_probabilities,
        {"data": binary, "model": lambda: mlp(outputs=1).append(nn.Sigmoid())},
        "the loss",
    ),
}


def watched_with(part, place, **more):
    loss, changes, _ = PLACES[place]

    def prepare(s):
        changes.get("prepare", id)(s)
        s.loss = loss(s, part)

    return watched(**changes | {"prepare": prepare, "stated": lambda s: {"loss": s.loss}} | more)


@pytest.mark.parametrize("place", PLACES)
def test_a_right_backward_passes(place):
    report = watched_with(double(2), place)
    assert (report.exit_status, report["trainer.backward"].verdict) == (0, "observed")


@pytest.mark.parametrize("place", PLACES)
def test_a_backward_that_is_one_percent_off_is_refuted(place):
    report = watched_with(double(2.02), place)
    assert [failure.claim for failure in report.failures] == ["trainer.backward"]
    finding = report["trainer.backward"]
    assert (finding.verdict, finding.evidence["parameter"]) == ("refuted", PLACES[place][2])
    assert "Custom.backward" in finding.summary


@pytest.mark.parametrize("place", ["the output", "micro-batches", "one of two outputs", "a penalty"])
def test_a_loss_too_rough_to_measure_is_undecided(place):
    rough = function(lambda x: x + torch.sin(1e13 * x) / 100, lambda x, up: 3 * up)
    report = watched_with(rough, place)
    assert (report.exit_status, report["trainer.backward"].verdict) == (3, "undecided")
    assert f"too irregular in {PLACES[place][2]}" in report["trainer.backward"].summary


def test_a_straight_through_estimator_in_a_penalty_is_undecided():
    rounded = function(torch.round, lambda x, up: up)
    finding = watched_with(lambda w: w - rounded(8 * w) / 16, "a penalty")["trainer.backward"]
    assert (finding.verdict, "stands in" in finding.summary) == ("undecided", True)


@pytest.mark.parametrize(("name", "slope", "status"), [("right", 2, 0), ("wrong", 3, 1)])
def test_the_backward_of_a_custom_operator_is_checked(name, slope, status):
    @torch.library.custom_op(f"losses::{name}", mutates_args=())
    def operator(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    operator.register_autograd(lambda context, up: slope * up)
    report = watched_with(operator, "the output")
    assert report.exit_status == status
    assert (f"registered for losses_{name}" in report["trainer.backward"].summary) == bool(status)
