"""scikit-learn's `MLPRegressor`, set to the paper's method and checked by `backproof.watch`."""

import numpy as np
from sklearn.neural_network import MLPRegressor

import backproof

inputs = np.random.default_rng(0).normal(size=(40, 3))
targets = np.sin(inputs[:, 0]) + 0.5 * inputs[:, 1] * inputs[:, 2]

mlp = MLPRegressor(
    hidden_layer_sizes=(6,),
    activation="tanh",
    solver="sgd",
    batch_size=1,
    momentum=0,
    learning_rate="invscaling",
    learning_rate_init=0.1,
    power_t=0.6,
    tol=1e-3,
    random_state=0,
)
with backproof.watch(mlp, inputs, targets) as run:
    mlp.fit(inputs, targets)

print(run.report())
run.report().raise_if_refuted()
