"""Watching a JAX step function with optax.

Values inside a compiled step cannot be observed, but the step is a pure function. So backproof traces a copy
that also returns the arguments and results of `optimizer.update`, and runs it beside the user's.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from backproof.checks.differences import NamedArrays
from backproof.checks.loops.arrays import along, norm, whole_norm
from backproof.checks.loops.backward import Differentiated, check_backward
from backproof.checks.loops.coverage import ModelRead
from backproof.checks.loops.following import Follower, Move
from backproof.checks.loops.ledger import Incident
from backproof.checks.loops.loop import Loop
from backproof.checks.loops.loss import LossReading
from backproof.checks.loops.order import RowEpochs
from backproof.checks.loops.rows import RowIndex
from backproof.checks.loops.step_gradients import StepGradients
from backproof.checks.loops.update import UpdateCheck, entries_to_follow
from backproof.frameworks.calling import jax_precision
from backproof.frameworks.watching.jax_trees import (
    are_equal,
    hyperparameters,
    is_float,
    is_table,
    jitted,
    named,
    parts_like,
    taken,
)
from backproof.frameworks.watching.patches import Watcher, raised
from backproof.impl.precision import to_numpy
from backproof.impl.rules import RULES, StepSettings
from backproof.theory.errors import InputError

# For each optax optimizer: backproof's rule, and the options where optax's formula differs from PyTorch's.
OPTAX_RULES: dict[str, tuple[str, dict[str, Any]]] = {name: (name, {}) for name in RULES} | {
    "amsgrad": ("amsgrad", {"largest_corrected": True}),
    "nadam": ("adam", {"nesterov": True}),
    "radam": ("radam", {"eps_at": None}),
    "adagrad": ("adagrad", {"eps_at": "root"}),
    "rmsprop": ("rmsprop", {"eps_at": "root", "rate_in_momentum": True}),
}
_INJECT = "Build the optimizer with optax.inject_hyperparams, so that its settings can be read."
# If the float64 gradient differs from the loop's by more than this fraction, it drew other random numbers.
_ANOTHER_PATH = 0.2


def optax_settings(rule: str, given: Mapping[str, Any]) -> StepSettings:
    """Translate the keywords of the optax optimizer named `rule` into backproof's settings."""
    options = {
        "alpha" if key == "decay" else key: float(value)
        for key, value in given.items()
        if np.ndim(value) == 0
    }
    betas = {"betas": (options["b1"], options["b2"])} if "b1" in options and "b2" in options else {}
    return StepSettings(options.pop("learning_rate", np.nan), options=options | betas | OPTAX_RULES[rule][1])


class _Seen(NamedTuple):
    """One call of `optimizer.update`, and the step's own result."""

    gradient: Any
    state: Any
    updates: Any
    new_state: Any
    result: Any = None


class JaxWatcher(Watcher):
    def __init__(self, loop: Loop, function: Callable[..., Any], optimizer: Any, data: Sequence[Any]) -> None:
        super().__init__(loop, getattr(function, "__name__", "step"))
        stated = loop.stated
        if not callable(stated.loss):
            raise InputError(
                "A JAX step needs loss=, a function that takes the parameters and the rest of the "
                "step's arguments."
            )
        if callable(stated.rule) or stated.scheduler is not None:
            raise InputError("For JAX, give rule= as a name and schedule= as a formula or a function.")
        self.function, self.optimizer, self._loss = function, optimizer, stated.loss
        self._spy = jitted(self._spying)
        self._slopes = jitted(jax.value_and_grad(self._value))
        self._values = jitted(self._value)
        self._index = RowIndex(to_numpy(data[0])[0]) if data and hasattr(data[0], "shape") else None
        if self._index:
            loop.epochs = RowEpochs(loop.order, self._index.kinds)
        loop.order.unseen = (
            loop.order.unseen or "Give watch the inputs as an array, to have the order checked."
        )
        loop.rate.unseen = loop.update.unseen = f"The optimizer's settings cannot be seen. {_INJECT}"
        rule = RULES[OPTAX_RULES[stated.rule][0]] if stated.rule else None
        self._update = UpdateCheck(loop.update, "optax", [Follower(rule)] if rule else [], known=bool(rule))
        loop.updates.append(self._update)
        self._place = 0
        self._last: tuple[Any, Any] | None = None

    def model_read(self) -> ModelRead:
        return ModelRead(outside=["a JAX model, whose layers backproof does not read"])

    def stop(self, *, failed: bool) -> None:
        self._last = None
        self.loop.setup.unseen = (
            self.loop.gradient.unseen or "No step was taken. Call run.step in place of the step function."
        )
        if self.loop.stated.schedule is not None and not self.loop.rate.passed:
            self.loop.rate.question(Incident(1, f"the optimizer's rate cannot be seen. {_INJECT[:-1]}"))
        super().stop(failed=failed)

    def step(self, *args: Any, **kwargs: Any) -> Any:
        if not self.active:
            return self.function(*args, **kwargs)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((args, kwargs))):
            raise InputError("run.step is called inside jit or scan. Call it from a Python loop.")
        if not (hasattr(args[0], "opt_state") if args else False) and len(args) < 2:
            raise InputError("Write run.step(params, opt_state, *batch), or run.step(train_state, *batch).")
        # Observe before the step runs, because it may donate its arguments' buffers.
        with self.guarding(self.loop.gradient), np.errstate(all="ignore"):
            self._observe(args, kwargs)
        result = self.function(*args, **kwargs)
        self._last = self._returned(args, result)
        return result

    def _value(self, params: Any, rest: Any, kwargs: Any) -> Any:
        value = self._loss(params, *rest, **kwargs)
        return value[0] if isinstance(value, tuple) else value

    def _spying(self, args: Any, kwargs: Any) -> list[_Seen]:
        code, calls, frames = self.optimizer.update.__code__, [], list[Any]()
        bound = int(hasattr(self.optimizer.update, "__self__"))

        def profile(frame: Any, event: str, value: Any) -> None:
            if frame.f_code is code and event == "call" and not frames:
                frames.append((frame, [frame.f_locals[name] for name in code.co_varnames[bound : bound + 2]]))
            elif event == "return" and frames and frame is frames[0][0]:
                calls.append(_Seen(*frames.pop()[1], *value) if value else None)

        earlier = sys.getprofile()
        sys.setprofile(profile)
        try:
            with jax.disable_jit():
                result = self.function(*args, **kwargs)
        finally:
            sys.setprofile(earlier)
        return [call._replace(result=result) for call in calls if call]

    def _observe(self, args: Any, kwargs: Any) -> None:
        loop, checking, (params, state, rest) = self.loop, self.loop.checking, taken(args)
        if self._index and isinstance(loop.epochs, RowEpochs):
            found = (self._index.find(to_numpy(x)[0]) for x in jax.tree.leaves((rest, kwargs)) if is_table(x))
            loop.epochs.add(loop.steps + 1, next((rows for rows in found if rows is not None), None))
        injected = hyperparameters(state) is not None
        seen = self._spy(args, kwargs) if checking or injected else []
        given = hyperparameters(seen[0].new_state) if seen else None
        loop.begin_step([float(given["learning_rate"])] if given and "learning_rate" in given else [])
        self._check_carried(params, state)
        if len(seen) != 1:
            if checking:
                cause = (
                    f"the step calls optimizer.update {len(seen)} times; give watch a step that calls it once"
                )
                loop.gradient.question(Incident(loop.steps, cause))
            return
        weights, got = named(params), named(seen[0].gradient)
        if loop.steps == 1:
            self._find_parameters(params, seen[0])
        after, new_state = self._returned(args, seen[0].result)
        eps = loop.eps = max(to_numpy(leaf)[1] for leaf in jax.tree.leaves(params))
        loop.norms.add(loop.steps, whole_norm(got.values()))
        if after is None or new_state is None:
            cause = "the step does not return both the new parameters and the optimizer's new state"
            loop.update.refute(Incident(loop.steps, cause))
        elif self._is_applied(weights, state, seen[0], named(after), new_state, eps):
            self._check_rule(weights, got, named(after), given, eps)
        if checking and all(np.isfinite(x).all() for x in got.values()):
            self._check_gradient(params, rest, kwargs, StepGradients(loop.steps, weights, got, got, eps))

    def _find_parameters(self, params: Any, seen: _Seen) -> None:
        """Find which result is the new parameters. Gradients or a moving average have the same shape."""
        weights, updates = named(params), named(seen.updates)
        gaps = [
            whole_norm(x - weights[name] - updates[name] for name, x in named(part).items())
            for part in parts_like(params, seen.result)
        ]
        self._place = int(np.argmin(gaps)) if gaps else 0

    def _returned(self, args: Any, result: Any) -> tuple[Any, Any]:
        """The new parameters and the new state, wherever they stand in the result."""
        params, state = (parts_like(model, result) for model in taken(args)[:2])
        return params[self._place] if params else None, state[0] if state else None

    def _check_carried(self, params: Any, state: Any) -> None:
        """Check that this step gets the optimizer state that the last one returned.

        If the parameters differ too, the loop has restored a checkpoint, which is no fault.
        """
        if not self._last or None in self._last:
            return
        same_params, same_state = are_equal(params, self._last[0]), are_equal(state, self._last[1])
        if same_params and not same_state and hyperparameters(state) is None:
            cause = (
                "the optimizer's state is not the one that the last step returned, so its moments are lost"
            )
            self.loop.update.refute(Incident(self.loop.steps, cause))
        elif not same_params:
            self.loop.note("restore")
            self.loop.epochs.restart()
            self.loop.rates.rewound = True
            self._update.restore(None if same_state else {})

    def _is_applied(
        self, weights: NamedArrays, state: Any, seen: _Seen, after: NamedArrays, new_state: Any, eps: float
    ) -> bool:
        ledger, step = self.loop.update, self.loop.steps
        if not are_equal(state, seen.state) and hyperparameters(state) is None:
            ledger.refute(
                Incident(step, "optimizer.update is not given the state that was passed to the step")
            )
        elif not are_equal(new_state, seen.new_state):
            ledger.refute(
                Incident(step, "the step does not return the optimizer's new state, so its moments are lost")
            )
        for name, update in named(seen.updates).items():
            change = after[name].astype(float) - weights[name]
            allowance = 4 * eps * (np.abs(weights[name]) + np.abs(update) + np.abs(change))
            if not (np.abs(change - update) > allowance).any():
                continue
            factor = along({name: change}, {name: update})
            if (np.abs(change - factor * update) <= allowance + 4 * eps * np.abs(weights[name]).max()).all():
                how = (
                    "subtracted" if factor < 0 else f"multiplied by {factor:.4g}" if factor else "not applied"
                )
                ledger.refute(
                    Incident(step, f"the optimizer's update is {how}; use optax.apply_updates", name)
                )
            else:
                cause = (
                    "something other than the optimizer changes this parameter; make that change a part of "
                    "the optax chain"
                )
                ledger.question(Incident(step, cause, name))
        return not (ledger.fault or ledger.doubt)

    def _check_rule(
        self, weights: NamedArrays, got: NamedArrays, after: NamedArrays, given: Any, eps: float
    ) -> None:
        loop, rule = self.loop, self.loop.stated.rule
        if not isinstance(rule, str):
            loop.update.holds(loop.steps)
            self._update.resolved += 1
            return
        if given is None:
            raise InputError(f"rule={rule!r} needs the optimizer's settings. {_INJECT}")
        indices = {
            name: entries_to_follow(w.size, whole=loop.stated.steps == "all") for name, w in weights.items()
        }
        before, gradient, moved = (
            np.concatenate([arrays[name].take(index) for name, index in indices.items()], dtype=float)
            for arrays in (weights, got, after)
        )
        sizes = tuple(map(len, indices.values()))
        loop.moved(
            self._update,
            [Move(tuple(indices), sizes, before, gradient, moved, optax_settings(rule, given), eps)],
        )

    def _check_gradient(self, params: Any, rest: Any, kwargs: Any, found: StepGradients) -> None:
        loop, structure = self.loop, jax.tree.structure(params)
        try:
            value, own = self._slopes(params, rest, kwargs)
        except Exception as error:
            raise InputError(
                f"The stated loss {raised(error)}. It must take the parameters, and then the step's "
                "arguments that follow the optimizer's state."
            ) from error
        loop.losses.add(loop.steps, float(value))
        wide = jax.tree.map(lambda x: np.asarray(x, float) if is_float(x) else x, (rest, kwargs))

        def forward(weights: NamedArrays) -> float:
            with jax_precision("float64"):
                return float(self._values(structure.unflatten(weights.values()), *wide))

        def gradient(weights: NamedArrays) -> NamedArrays:
            with jax_precision("float64"):
                return named(self._slopes(structure.unflatten(weights.values()), *wide)[1])

        weights = {name: w.astype(float) for name, w in found.weights.items()}
        slopes, own = gradient(weights), named(own)
        replayed, noise = slopes, {name: norm(own[name] - x) for name, x in slopes.items()}
        if np.hypot.reduce([*noise.values()]) > _ANOTHER_PATH * whole_norm(slopes.values()):
            replayed, noise = own, {name: 16 * found.eps * norm(x) for name, x in own.items()}
        loss = LossReading("the stated loss", stated=True)
        loop.gradients.step(replace(found, arrived=replayed, loss=loss, replayed=replayed, noise=noise))
        if not loop.backward.fault and loop.plan.wants_differences():
            hint = "look for custom_vjp, custom_jvp or stop_gradient"
            check_backward(
                loop.backward,
                loop.steps,
                Differentiated(forward, gradient, weights, slopes, suspects=lambda: hint),
            )
