"""Watching `fit` and `partial_fit` of scikit-learn's `MLPClassifier` and `MLPRegressor`."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn.neural_network import _stochastic_optimizers as optimizers

from backproof.checks.differences import NamedArrays
from backproof.checks.loops.arrays import norm, whole_norm
from backproof.checks.loops.backward import Differentiated, check_backward
from backproof.checks.loops.coverage import ModelRead
from backproof.checks.loops.following import Follower, Move
from backproof.checks.loops.loop import Loop
from backproof.checks.loops.loss import LossPart, read_parts
from backproof.checks.loops.order import RowEpochs
from backproof.checks.loops.perceptron import Perceptron
from backproof.checks.loops.recorder import Recorder, positions
from backproof.checks.loops.rows import RowIndex
from backproof.checks.loops.step_gradients import StepGradients
from backproof.checks.loops.update import UpdateCheck, entries_to_follow
from backproof.frameworks.watching.patches import Watcher
from backproof.impl.rules import RULES, StepSettings
from backproof.theory.errors import InputError
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula
from backproof.theory.objective import IDENTITY, MAX_WEIGHTS

# By the output's activation: the loss's name, and its terms as a function of the scores z and the targets y.
_LOSSES: dict[str, tuple[str, Callable[[Array, Array], Any]]] = {
    "identity": ("squared", lambda z, y: (z - y) ** 2 / 2),
    "softmax": ("cross-entropy", lambda z, y: -log_softmax(z, axis=1) * y),
    "logistic": ("binary cross-entropy", lambda z, y: np.logaddexp(0, z) - z * y),
    "exp": ("Poisson", lambda z, y: np.exp(z) - z * y),
}


class SklearnWatcher(Watcher):
    def __init__(self, loop: Loop, estimator: Any, inputs: Any, targets: Any) -> None:
        super().__init__(loop, type(estimator).__name__)
        if estimator.solver == "lbfgs":
            raise InputError(
                'Cannot watch the solver "lbfgs", which has no rule for a step. Use "adam" or "sgd".'
            )
        if declared := loop.stated.as_text().keys() & {"rule", "scheduler"} or (
            callable(loop.stated.loss) and {"loss"}
        ):
            raise InputError(
                "A scikit-learn estimator is checked against its own settings, so leave out "
                f"{min(declared)}=."
            )
        self.estimator, self._targets = estimator, np.asarray(_dense(targets))
        self._inputs = _table(inputs, len(self._targets) if self._targets.ndim else 0)
        self._index = RowIndex(self._inputs)
        loop.epochs = self._epochs = RowEpochs(loop.order, self._index.kinds)
        loop.kinds = self._index.kinds
        self._optimizer: Any = None
        self._rows: Array | None = None
        self._weighted = False

    def start(self) -> None:
        super().start()
        self.patches.wrap(type(self.estimator), "_backprop", self._differentiating)
        self.patches.wrap(optimizers.BaseOptimizer, "update_params", self._updating)

    def model_read(self) -> ModelRead:
        estimator, g = self.estimator, Formula.activation(self.estimator.activation)
        if not self.loop.steps:
            return ModelRead([g])
        places = positions([w.shape for w in estimator.coefs_ + estimator.intercepts_])
        depth = len(estimator.coefs_)
        limits = {
            "no hidden layer": depth < 2,
            f"more than {MAX_WEIGHTS:,} weights": places[-1].max() >= MAX_WEIGHTS,
            "early stopping, which holds samples out": estimator.early_stopping,
            "sample weights": self._weighted,
        }
        targets = self._targets
        if hasattr(estimator, "classes_") and targets.size == len(targets):
            targets = np.searchsorted(estimator.classes_, targets)
        perceptron = Perceptron([(W.T, b) for W, b in zip(places, places[depth:], strict=False)], g, IDENTITY)
        return ModelRead(
            [g], [limit for limit, met in limits.items() if met], perceptron, self._inputs, targets
        )

    def _differentiating(
        self, original: Callable[..., Any], estimator: Any, X: Any, y: Array, *args: Any
    ) -> Any:
        result = loss, coefs, intercepts = original(estimator, X, y, *args)
        if not self.active or estimator is not self.estimator:
            return result
        loop, checking, optimizer = self.loop, self.loop.checking, estimator._optimizer
        # Before version 1.7 there are no sample weights among the arguments.
        shares = args[0] if len(args) > 4 else None
        with self.guarding(loop.order):
            self._rows = None if estimator.early_stopping else self._index.find(_dense(X))
            if optimizer is not self._optimizer:
                self._follow(optimizer)
            self._epochs.add(loop.steps + 1, self._rows)
            if estimator.early_stopping:
                loop.order.unseen = "Early stopping holds samples out, which backproof cannot see."
            loop.sample = int(self._rows[0]) if self._rows is not None and len(y) == 1 else None
            loop.begin_step([_settings(optimizer).rate])
        loop.losses.add(loop.steps, float(loss))
        if loop.norms.is_due(loop.steps):
            loop.norms.add(loop.steps, whole_norm(coefs + intercepts))
        self._weighted |= shares is not None
        if checking:
            with self.guarding(loop.gradient), np.errstate(all="ignore"):
                self._check(original, X, y, shares, _named(coefs + intercepts), weighted=len(args) > 4)
        return result

    def _follow(self, optimizer: Any) -> None:
        """Start checking a new optimizer. Each `fit` makes one, and `partial_fit` keeps the last."""
        loop, estimator = self.loop, self.estimator
        adam = isinstance(optimizer, optimizers.AdamOptimizer)
        rule, weights = RULES["adam" if adam else "sgd"], estimator.coefs_ + estimator.intercepts_
        self._optimizer, self._check_update = (
            optimizer,
            UpdateCheck(loop.update, rule.title, [Follower(rule)], known=True),
        )
        self._indices = [entries_to_follow(w.size, whole=loop.stated.steps == "all") for w in weights]
        state = {}
        for i, (name, w) in enumerate(_named(weights).items()):
            held = (
                {"exp_avg": optimizer.ms[i], "exp_avg_sq": optimizer.vs[i]}
                if adam
                else {"momentum_buffer": -optimizer.velocities[i]}
            )
            taken = {key: x.take(self._indices[i]).astype(float) for key, x in held.items()}
            state[name] = float(np.finfo(w.dtype).eps), taken | ({"step": optimizer.t} if adam else {})
        self._check_update.start_from(state)
        loop.updates.append(self._check_update)
        self._epochs.restart()
        if not (adam or loop.steps) and sum(w.size for w in weights) <= MAX_WEIGHTS:
            loop.recorder = Recorder(weights)
        if getattr(optimizer, "lr_schedule", None) == "invscaling":
            rate = f"{optimizer.learning_rate_init}/({len(self._inputs)}*m + 1)**{optimizer.power_t}"
            loop.rate.notes["invscaling"] = (
                f"scikit-learn's invscaling counts samples, so epoch m has the rate {rate}."
            )

    def _updating(
        self, original: Callable[..., Any], optimizer: Any, weights: list[Array], gradients: list[Array]
    ) -> None:
        if not self.active or optimizer is not self._optimizer:
            original(optimizer, weights, gradients)
            return
        loop, settings = self.loop, _settings(optimizer)
        before, gradient = self._entries(weights), self._entries(gradients)
        original(optimizer, weights, gradients)
        with self.guarding(loop.update):
            names, sizes, eps = (
                tuple(_named(weights)),
                tuple(map(len, self._indices)),
                float(np.finfo(weights[0].dtype).eps),
            )
            loop.moved(
                self._check_update,
                [Move(names, sizes, before, gradient, self._entries(weights), settings, eps)],
            )
            if loop.recorder and not loop.recorder.closed:
                loop.recorder.add(weights, settings.rate, loop.epochs.epoch, self._rows)

    def _entries(self, arrays: Sequence[Array]) -> Array:
        return np.concatenate(
            [x.take(index) for x, index in zip(arrays, self._indices, strict=True)], dtype=float
        )

    def _check(
        self, backprop: Callable[..., Any], X: Any, y: Array, shares: Any, got: NamedArrays, *, weighted: bool
    ) -> None:
        """The estimator's own backward pass, on a copy in float64, against the loss that it declares."""
        loop, estimator, double = self.loop, self.estimator, copy(self.estimator)
        own, depth = _named(estimator.coefs_ + estimator.intercepts_), len(estimator.coefs_)
        name, terms = _LOSSES[estimator.out_activation_]
        count = len(y) if shares is None else float(shares.sum())
        if not all(np.isfinite(x).all() for x in got.values()):
            return

        def at(weights: NamedArrays, output: str) -> Any:
            arrays = list(weights.values())
            double.coefs_, double.intercepts_, double.out_activation_ = arrays[:depth], arrays[depth:], output
            return double

        def forward(weights: NamedArrays) -> float:
            errors = terms(at(weights, "identity")._forward_pass_fast(X, check_input=False), y).sum(axis=1)
            penalty = estimator.alpha / 2 * whole_norm(double.coefs_) ** 2
            return float(((errors if shares is None else errors * shares).sum() + penalty) / count)

        def gradient(weights: NamedArrays) -> NamedArrays:
            room = [X, *[None] * depth], *([None] * depth for _ in range(3))
            _, coefs, intercepts = backprop(
                at(weights, estimator.out_activation_), X, y, *[shares] * weighted, *room
            )
            return _named(coefs + intercepts)

        weights = {key: w.astype(float) for key, w in own.items()}
        slopes, again, eps = gradient(weights), gradient(own), float(np.finfo(estimator.coefs_[0].dtype).eps)
        squared = name == "squared"
        part = LossPart(
            name, 1 / count / (1 + squared), count * y.shape[1] ** (name != "cross-entropy"), len(y), 1e-6
        )
        loss = read_parts([part], loop.stated, len(y) if shares is None else count)
        noise = {key: norm(again[key] - x) for key, x in slopes.items()}
        loop.gradients.step(StepGradients(loop.steps, own, got, got, eps, loss, slopes, noise))
        if loop.steps == 1 and estimator.alpha:
            loop.gradients.penalty = dict.fromkeys(list(own)[:depth], estimator.alpha / count)
        if not loop.backward.fault and loop.plan.wants_differences():
            check_backward(loop.backward, loop.steps, Differentiated(forward, gradient, weights, slopes))


def _named(arrays: Sequence[Array]) -> dict[str, Array]:
    depth = len(arrays) // 2
    return {f"{'coefs_' if i < depth else 'intercepts_'}[{i % depth}]": x for i, x in enumerate(arrays)}


def _dense(table: Any) -> Any:
    return table.toarray() if hasattr(table, "toarray") else table


def _table(inputs: Any, rows: int) -> Array:
    try:
        table = np.array(_dense(inputs), float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The inputs are not a table of numbers: {error}.") from error
    if table.ndim != 2 or not table.size or len(table) != rows:
        raise InputError(
            f"The inputs have the shape {table.shape}, for {rows:,} targets. "
            "Give each sample a row and a target."
        )
    return table


def _settings(optimizer: Any) -> StepSettings:
    """scikit-learn adds Adam's ε before the bias correction, and keeps the rate inside the momentum."""
    if isinstance(optimizer, optimizers.AdamOptimizer):
        options = {
            "betas": (optimizer.beta_1, optimizer.beta_2),
            "eps": optimizer.epsilon,
            "eps_at": "uncorrected",
        }
        return StepSettings(optimizer.learning_rate_init, options=options)
    options = {"momentum": optimizer.momentum, "nesterov": optimizer.nesterov, "rate_in_momentum": True}
    return StepSettings(float(optimizer.learning_rate), options=options)
