"""Watching `MLPRegressor.fit` and `partial_fit`. scikit-learn has no hooks, so two methods are wrapped."""

from typing import Any

import numpy as np

from backproof.checks.trainer.comparison import Convention
from backproof.checks.trainer.recorded import Recording
from backproof.frameworks.recorder import (
    Layout,
    Recorder,
    batch_limits,
    end_to_end,
    momentum_cause,
    network_limits,
    positions,
)
from backproof.impl.precision import to_numpy
from backproof.theory.errors import InputError
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula

_SOLVERS = {"adam": "the optimizer Adam", "lbfgs": "the optimizer L-BFGS"}


class SklearnWatcher:
    def __init__(self, estimator: Any) -> None:
        self.estimator, self.recorder = estimator, Recorder()
        self._settings = estimator.get_params()
        self._optimizers: list[Any] = []
        self._weighted = False

    def start(self) -> None:
        """`fit` makes its optimizer anew, so that is wrapped when the first gradient is computed."""
        estimator, backprop = self.estimator, self.estimator._backprop

        def watched(*args: Any) -> Any:
            optimizer = getattr(estimator, "_optimizer", None)
            if estimator.solver == "sgd" and "update_params" not in vars(optimizer):
                self._watch_updates(optimizer)
                self._weighted |= len(args) > 6 and args[2] is not None
            return backprop(*args)

        estimator._backprop = watched

    def stop(self) -> None:
        del self.estimator._backprop
        for optimizer in self._optimizers:
            del optimizer.update_params
        self._settings = self.estimator.get_params()
        self.recorder.finish()

    def recording(self, inputs: Array, targets: Array) -> Recording:
        settings, (samples, width) = self._settings, inputs.shape
        poisson = settings.get("loss") == "poisson"
        g, f = (
            Formula.activation(settings["activation"]),
            Formula.activation("exp(t)" if poisson else "identity"),
        )
        sizes = np.ravel(settings["hidden_layer_sizes"])
        limits = {
            _SOLVERS.get(settings["solver"], ""): settings["solver"] in _SOLVERS,
            "the Poisson loss": poisson,
            "early stopping, which holds samples out": settings["early_stopping"],
            "sample weights": self._weighted,
        }
        outside = network_limits(len(sizes), targets.shape[1]) + [
            limit for limit, met in limits.items() if met
        ]
        batch = min(200 if settings["batch_size"] == "auto" else settings["batch_size"], samples)
        trace = None
        if not outside and self.recorder.steps:
            if (seen := self.estimator.n_features_in_) != width:
                raise InputError(
                    f"The estimator was fitted to {seen} columns, and the inputs have {width}. "
                    "Pass the same to both."
                )
            V, u, *biases = positions([(width, sizes[0]), (sizes[0],), (sizes[0],), (1,)])
            layout, eps = Layout(V.T, u, *biases), to_numpy(self.estimator.coefs_[0])[1]
            trace = self.recorder.trace(
                layout.problem(inputs, targets[:, 0], g, f), layout, eps, batch, Convention()
            )
        momentum = settings["momentum"] * (settings["solver"] == "sgd")
        cause = momentum_cause(momentum, nesterov=settings["nesterovs_momentum"])
        outside += batch_limits(batch, samples) + ([cause] if cause else [])
        declared = Convention(1.0, settings["alpha"] / batch, decay_biases=False)
        return Recording(
            trace, [g, f], outside, declared, cause, self._notes(samples), self.recorder.cut_short
        )

    def _notes(self, samples: int) -> list[str]:
        if (self._settings["solver"], self._settings["learning_rate"]) != ("sgd", "invscaling"):
            return []
        rate = f"{self._settings['learning_rate_init']}/({samples}*m + 1)**{self._settings['power_t']}"
        return [f"scikit-learn's invscaling counts samples, so cycle m has the rate {rate}."]

    def _watch_updates(self, optimizer: Any) -> None:
        update = optimizer.update_params

        def watched(parameters: list[Array], gradients: list[Array]) -> None:
            before = end_to_end(parameters)
            update(parameters, gradients)
            self.recorder.add(before, end_to_end(gradients), optimizer.learning_rate, end_to_end(parameters))

        optimizer.update_params = watched
        self._optimizers.append(optimizer)
