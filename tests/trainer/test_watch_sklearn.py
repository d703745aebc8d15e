import pickle

import numpy as np
import pytest

import backproof

neural = pytest.importorskip("sklearn.neural_network")
pytestmark = pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
INPUTS = np.random.default_rng(0).normal(size=(20, 3))
TARGETS = np.sin(INPUTS.sum(axis=1))
ONLINE = {"hidden_layer_sizes": 4, "activation": "tanh", "solver": "sgd", "batch_size": 1, "momentum": 0}


def estimator(**settings):
    return neural.MLPRegressor(**{"max_iter": 4, "learning_rate_init": 0.02, "random_state": 0, **settings})


def watched(mlp, dtype=np.float64):
    with backproof.watch(mlp, INPUTS, TARGETS) as run:
        mlp.fit(INPUTS.astype(dtype), TARGETS.astype(dtype))
    return run.report()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "settings", [{}, {"activation": "logistic", "learning_rate": "invscaling", "shuffle": False}]
)
def test_online_descent_passes(settings, dtype):
    report = watched(estimator(**ONLINE | settings, alpha=0.01), dtype)
    assert report.exit_status == 0
    evidence = report["trainer.step"].evidence
    assert (evidence["weight_decay"], evidence["decay_biases"], evidence["dtype"]) == (
        0.01,
        False,
        dtype.__name__,
    )
    assert report["lemma-4.5.local"].holds


def test_invscaling_counts_samples():
    mlp, rate = estimator(**ONLINE, learning_rate="invscaling", power_t=0.75), "0.02/(20*m + 1)**0.75"
    with backproof.watch(mlp, INPUTS, TARGETS, schedule=rate) as run:
        for _ in range(3):
            mlp.partial_fit(INPUTS, TARGETS)
    assert run.report().exit_status == 0
    assert any(rate in choice for choice in run.report().choices)


def test_the_defaults_are_all_listed():
    summary = watched(estimator(hidden_layer_sizes=(3, 3), batch_size=8))["trainer.scope"].summary
    assert all(words in summary for words in ("relu", "deeper", "Adam", "mini-batches of 8"))


def test_momentum_is_named():
    report = watched(estimator(**ONLINE | {"momentum": 0.9}))
    assert (
        report["trainer.step"].evidence["diagnosis"]
        == "from step 1, the optimizer has a Nesterov momentum of 0.9"
    )


def test_batch_descent_is_checked_but_is_outside_the_theorem():
    report = watched(estimator(**ONLINE | {"batch_size": "auto"}))
    assert report["trainer.step"].holds
    assert report.exit_status == 3


def test_watching_changes_nothing():
    mlp = estimator(**ONLINE)
    watched(mlp)
    expected = estimator(**ONLINE).fit(INPUTS, TARGETS).predict(INPUTS)
    assert np.array_equal(pickle.loads(pickle.dumps(mlp)).predict(INPUTS), expected)
