from typing import Any, NamedTuple

import numpy as np
import pytest

import backproof

optax, jax = pytest.importorskip("optax"), pytest.importorskip("jax")
jnp, RANDOM = jax.numpy, np.random.default_rng(0)
X = RANDOM.normal(size=(12, 3)).astype(np.float32)
Y = X.argmax(axis=1)
START = {
    "hidden": RANDOM.normal(size=(3, 4)).astype(np.float32),
    "head": {"w": RANDOM.normal(size=(4, 3)).astype(np.float32)},
}


def loss_with(activation):
    def loss(params, x, y):
        return optax.softmax_cross_entropy_with_integer_labels(
            activation(x @ params["hidden"]) @ params["head"]["w"], y
        ).mean()

    return loss


LOSS, ADAM = loss_with(jax.nn.relu), optax.adam(0.01)


def stepper(optimizer=ADAM, loss=LOSS, edit=lambda g: g, apply=optax.apply_updates, keeps=True):
    def step(params, state, x, y):
        value, gradient = jax.value_and_grad(loss)(params, x, y)
        updates, new = optimizer.update(jax.tree.map(edit, gradient), state, params)
        return value, gradient, apply(params, updates), new if keeps else state

    return jax.jit(step, donate_argnums=(0, 1))


def watched(step, optimizer=ADAM, loss=LOSS, resets=False, **stated):
    params = jax.tree.map(jnp.array, START)
    state = optimizer.init(params)
    with backproof.watch(step, optimizer, X, Y, loss=loss, **stated) as run:
        for _ in range(2):
            for rows in np.split(RANDOM.permutation(12), 3):
                *_, params, state = run.step(params, state, X[rows], Y[rows])
            state = optimizer.init(params) if resets else state
    return run.report()


def test_a_sound_step_passes():
    optimizer = optax.chain(optax.clip_by_global_norm(0.1), optax.adamw(optax.cosine_decay_schedule(0.01, 6)))
    report = watched(stepper(optimizer), optimizer)
    assert report.headline["Implementation"] == "right on 6 steps"
    assert report["trainer.order"].holds
    assert report["trainer.rate"].verdict == "skipped"
    assert "inject_hyperparams" in report["trainer.rate"].summary


def test_a_stated_rule_and_schedule_are_checked():
    optimizer = optax.inject_hyperparams(optax.adamw)(optax.exponential_decay(0.1, 1, 0.5), weight_decay=0.1)
    step, stated = stepper(optimizer), {"schedule": "0.1*0.5**m", "per": "step"}
    watched(step, optimizer, rule="adamw", **stated).raise_if_refuted()
    assert "decoupled" in watched(step, optimizer, rule="adam", **stated).failures[0].summary


def test_a_train_state_with_dropout_passes():
    class State(NamedTuple):
        params: Any
        opt_state: Any

    def loss(params, batch, key, train):
        return loss_with(lambda z: z * jax.random.bernoulli(key, 0.5 if train else 1.0, z.shape))(
            params, batch["x"], batch["y"]
        ), "aside"

    def step(state, batch, key, train):
        updates, new = ADAM.update(
            jax.grad(loss, has_aux=True)(state.params, batch, key, train)[0], state.opt_state
        )
        return State(optax.apply_updates(state.params, updates), new)

    state = State(START, ADAM.init(START))
    with backproof.watch(step := jax.jit(step, static_argnums=3), ADAM, X, Y, loss=loss) as run:
        for key in jax.random.split(jax.random.key(0), 3):
            state = run.step(state, {"x": X, "y": Y}, key, True)
    run.report().raise_if_refuted()


@jax.custom_vjp
def wrong_tanh(z):
    return jnp.tanh(z)


wrong_tanh.defvjp(lambda z: (jnp.tanh(z), z), lambda z, up: (up * (1 - jnp.tanh(z)),))
WRONG = loss_with(wrong_tanh)
FAULTS = {
    "a sum for a mean": ({"edit": lambda g: 4 * g}, {}, "gradient", "multiplied by 4"),
    "a wrong custom_vjp": ({"loss": WRONG}, {"loss": WRONG}, "backward", "step 1, hidden: "),
    "updates subtracted": (
        {"apply": lambda p, u: jax.tree.map(jnp.subtract, p, u)},
        {},
        "update",
        "head.w: the optimizer's update is subtracted",
    ),
    "the old state returned": ({"keeps": False}, {}, "update", "does not return the optimizer's new state"),
    "the state made anew": ({}, {"resets": True}, "update", "step 4: the optimizer's state"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_named(fault):
    step, loop, claim, words = FAULTS[fault]
    (failure,) = watched(stepper(**step), **loop).failures
    assert failure.claim == f"trainer.{claim}"
    assert words in failure.summary


def test_what_is_needed_is_asked_for():
    with pytest.raises(backproof.InputError, match="needs loss="):
        backproof.watch(stepper(), ADAM, X, Y)
    with backproof.watch(stepper(), ADAM, X, Y, loss=LOSS) as run:
        pass
    assert "run.step" in run.report()["trainer.setup"].summary
    assert run.report().exit_status == 3
