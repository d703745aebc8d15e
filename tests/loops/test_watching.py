"""`watch` itself: its report, its arguments, and that it leaves the loop as it was."""

import copy
import gc
import pickle
import random
import sys
import tracemalloc

import numpy as np
import pytest
from loops.faulty_loops import in_order
from loops.sound_loops import NOISY, SOUND
from loops.torch_kit import F, Net, clip, handwritten, made, mlp, nn, torch, train, watched

import backproof

pytestmark = pytest.mark.filterwarnings("ignore")


def test_the_report_answers_both_questions():
    report = watched(before_step=clip())
    assert report.headline == {
        "Implementation": "right on 8 steps",
        "Theory": "does not apply (ReLU, AdamW, clipping)",
    }
    assert report.title == "Training loop: test_the_report_answers_both_questions"
    assert [plot.title for plot in report.exhibits] == ["Loss", "Gradient norm", "Rate"]
    assert all(report[f"trainer.{claim}"].exhibits for claim in ("gradient", "backward", "update"))
    assert any("clipped to 0.1" in choice for choice in report.choices)
    assert report["A1"].verdict == "refuted"
    assert report.expecting({"A1": "refuted"}).exit_status == 0
    assert report.expecting({"trainer.scope": "observed"}).exit_status == 1
    assert "right on 8 steps" in report.to_html()


def test_rates_with_no_stated_schedule_are_plotted_and_not_passed():
    report = watched()
    rate = report["trainer.rate"]
    assert (rate.verdict, rate.required, report.exit_status) == ("skipped", False, 0)
    assert "8 steps are plotted" in rate.summary
    assert 'schedule="0.01"' in rate.summary
    assert report.exhibits[-1].title == "Rate"
    assert watched(stated={"schedule": "0.01"})["trainer.rate"].verdict == "observed"


def test_a_negative_rate_is_refuted_with_no_stated_schedule():
    report = watched(prepare=lambda s: s.optimizer.param_groups[0].update(lr=-0.01))
    assert [finding.claim for finding in report.failures] == ["trainer.rate"]


def test_a_rate_that_cannot_be_read_is_not_put_down_to_missing_steps():
    rateless = handwritten(lambda p, g, *_: p.sub_(g / 10), lr=None)
    rate = watched(optimizer=lambda m: rateless(m.parameters()), stated={"schedule": "0.1"})["trainer.rate"]
    assert rate.verdict == "undecided"
    assert "no rate that backproof can read" in rate.summary


def test_the_step_sums_up_its_parts_without_a_second_failure():
    report = watched(**in_order("backward", "step"), stated={"name": "mine"})
    step = report["trainer.step"]
    assert (step.verdict, step.subject, step.evidence["step"], step.evidence["parameter"]) == (
        "refuted",
        "mine",
        2,
        "2.weight",
    )
    assert report.expecting({"trainer.gradient": "refuted"}).exit_status == 0


def test_steps_says_how_many_get_the_full_check():
    def late(s):
        s.model[0].weight.grad[3].mul_(2 if s.steps == 22 else 1)

    counts = [
        watched(epochs=10, stated={"steps": steps})["trainer.gradient"].evidence["steps"]
        for steps in (2, None, "all")
    ]
    assert counts == [2, 12, 40]
    assert (
        watched(epochs=6, before_step=late, stated={"steps": "all"})["trainer.gradient"].evidence["step"]
        == 23
    )


def counting(m, x):
    m.calls += 1
    m.history.append(x.sum().item())
    return m.body(x * random.random() + np.random.rand() * torch.rand(x.shape, generator=m.generator))


CHANGELESS = {
    name: SOUND[name]
    for name in ("accumulation", "lstm", "scaler and clipping", "augmentation in workers", "lazy")
}
CHANGELESS["state and chance of every kind"] = {
    "model": lambda: Net(
        counting, body=NOISY["model"](), calls=0, history=[], generator=torch.Generator().manual_seed(1)
    )
}


@pytest.mark.parametrize("name", CHANGELESS)
def test_watching_changes_nothing(name):
    def outcome(watching):
        random.seed(0)
        np.random.seed(0)
        s = made(**CHANGELESS[name])
        if watching:
            with backproof.watch(s.model, s.optimizer, *s.given(s), steps="all") as run:
                train(s)
            run.report().raise_if_refuted()
        else:
            train(s)
        tensors = [
            torch.get_rng_state(),
            *s.model.state_dict().values(),
            *(p.grad for p in s.model.parameters()),
        ]
        return (
            [t.tolist() for t in tensors],
            random.random(),
            np.random.rand(),
            getattr(s.model, "history", None),
        )

    assert outcome(True) == outcome(False)


def test_the_model_can_be_pickled_and_copied_inside_the_block():
    def duplicate(s):
        for twin, _ in (
            pickle.loads(pickle.dumps((s.model, s.optimizer))),
            copy.deepcopy((s.model, s.optimizer)),
        ):
            assert vars(twin).keys() == vars(mlp()).keys()
            twin(s.X)

    watched(**NOISY, before_step=duplicate).raise_if_refuted()


def test_two_models_are_watched_at_once():
    first, second = made(), made(1, **in_order("backward", "step"))
    with (
        backproof.watch(first.model, first.optimizer, first.X, first.y) as right,
        backproof.watch(second.model, second.optimizer, second.X, second.y) as wrong,
    ):
        train(first)
        train(second)
    assert (right.report().exit_status, wrong.report().exit_status) == (0, 1)


def test_pytorch_is_as_it_was_after_an_exception():
    def functions():
        return (
            dict(vars(nn.Sequential)),
            torch.autograd.backward,
            torch._C._nn.mse_loss,
            torch.amp.GradScaler.step,
        )

    before, s = functions(), made(after_step=lambda s: 1 / 0)
    with pytest.raises(ZeroDivisionError), backproof.watch(s.model, s.optimizer, s.X, s.y) as run:
        train(s)
    assert functions() == before
    s.step(s, s.X, s.y)
    assert run.report()["trainer.step"].evidence["steps"] == 1


def test_steps_are_still_seen_after_one_has_raised():
    def stumble(s):
        if s.steps == 1:
            with pytest.raises(ZeroDivisionError):
                s.optimizer.step(lambda: 1 / 0)

    assert watched(after_step=stumble).headline["Implementation"] == "right on 8 steps"


def bytes_kept_per_step(**changes):
    """A watch's growth in memory from step 528 to step 1,056, where its plots have equally many points."""
    s, sizes = made(epochs=132, **changes), []
    with backproof.watch(s.model, s.optimizer, s.X, s.y):
        tracemalloc.start()
        try:
            for _ in range(2):
                train(s)
                # Python caches thousands of the attribute names that C code looks up, in slots that depend
                # on their addresses. Left in, they add up to 80 bytes a step, by chance.
                sys._clear_type_cache()
                gc.collect()
                sizes.append(tracemalloc.get_traced_memory()[0])
        finally:
            tracemalloc.stop()
    return (sizes[1] - sizes[0]) / (s.steps / 2)


def test_memory_does_not_grow_with_the_steps():
    assert bytes_kept_per_step() < sys.getsizeof(0.0)


def test_one_float_kept_for_each_step_counts_as_growth():
    kept = []
    assert bytes_kept_per_step(after_step=lambda s: kept.append(s.steps / 2)) > sys.getsizeof(0.0)


def test_bad_arguments():
    s = made()
    usual = s.model, s.optimizer, s.X, s.y
    for arguments, words in (
        ((s.model, s.X, s.y), "not a torch.optim.Optimizer"),
        ((len, s.optimizer, s.X, s.y), "Cannot watch a builtin_function_or_method"),
        ((mlp(), s.optimizer, s.X, s.y), "none of the model's parameters"),
        ((s.model, s.optimizer, s.X, s.y[1:]), "24 rows of inputs and 23 of targets"),
        ((s.model, s.optimizer, s.X * np.nan, s.y), "not finite"),
        ((s.model, s.optimizer, [[1], [1, 2]], s.y), "not an array of numbers"),
        ((s.model, s.optimizer, "data.csv"), "The data is a str"),
    ):
        with pytest.raises(backproof.InputError, match=words):
            backproof.watch(*arguments)
    for stated in (
        {"loss": "crossentropi"},
        {"rule": "adamm"},
        {"per": "batch"},
        {"steps": 0},
        {"clip_norm": -1},
        {"scheduler": 3},
    ):
        with pytest.raises(backproof.InputError, match=next(iter(stated))):
            backproof.watch(*usual, **stated)
    with pytest.raises(backproof.InputError, match="after the block"):
        backproof.watch(*usual).report()
    for stated in (
        {"loss": lambda: 0},
        {"rule": lambda: 0},
        {"schedule": lambda: 0},
        {"loss": F.cross_entropy, "loss_scale": 1},
    ):
        with pytest.raises(backproof.InputError, match=next(iter(stated))):
            watched(stated=stated)
