"""Watching a PyTorch optimizer: its settings, and the same entries of each tensor around every step."""

import inspect
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from numbers import Real
from typing import Any

import numpy as np
import torch

from backproof.checks.loops.following import Follower, Move, RuleRunner
from backproof.checks.loops.ledger import Incident, Ledger
from backproof.checks.loops.update import OwnState, UpdateCheck, entries_to_follow
from backproof.frameworks.watching.patches import raised
from backproof.frameworks.watching.torch_state import epsilon, real
from backproof.impl.precision import dtype_name
from backproof.impl.rules import RULES, NamedRule, Rule, State, StepSettings
from backproof.theory.errors import InputError
from backproof.theory.formulas.arithmetic import Array

# Other names that hand-written optimizers give their settings.
_ALIASES = {
    "lr": ("learning_rate",),
    "betas": (),
    "beta1": ("b1", "beta_1"),
    "beta2": ("b2", "beta_2"),
    "eps": ("epsilon",),
    "weight_decay": ("wd",),
    "momentum": ("mu", "beta"),
    "nesterov": (),
    "alpha": ("rho", "beta"),
    "rho": ("alpha",),
    "bias_correction": ("correct_bias",),
}
_SAVES, _JUMPS_IN_A_ROW = 16, 3


def stock_name(optimizer: Any) -> str | None:
    """The name of the `torch.optim` class whose `step` this optimizer uses, or None if it has its own."""
    if not inspect.unwrap(type(optimizer).step).__module__.startswith("torch.optim."):
        return None
    return str(
        next(kind for kind in type(optimizer).__mro__ if kind.__module__.startswith("torch.optim.")).__name__
    )


def settings_of(optimizer: Any, group: Mapping[str, Any], *, stock: bool) -> dict[str, Any]:
    found = {
        key: number
        for key, value in group.items()
        if key != "params" and (number := _number(value)) is not None
    }
    # Only the betas are a pair in any known rule.
    found = {key: value for key, value in found.items() if isinstance(value, tuple) == (key == "betas")}
    if stock:
        return found
    given = {key: _number(value) for key, value in vars(optimizer).items() if not key.startswith("_")} | found
    for name, others in _ALIASES.items():
        # `beta` is RMSprop's decay where there is an eps, and else a momentum.
        others = tuple(key for key in others if key != "beta" or (name == "momentum") != ("eps" in found))
        if (
            value := next((given[key] for key in (name, *others) if given.get(key) is not None), None)
        ) is not None:
            found[name] = value
    if "beta1" in found and "beta2" in found:
        found.setdefault("betas", (found["beta1"], found["beta2"]))
    return found


def _number(value: Any) -> Any:
    if value is None or isinstance(value, (bool, float)):
        return value
    if isinstance(value, tuple | list):
        pair = tuple(map(_number, value)) if len(value) == 2 else (None,)
        return None if None in pair else pair
    is_number = isinstance(value, Real) or (isinstance(value, torch.Tensor) and value.numel() == 1)
    return float(value) if is_number else None


class Sampler:
    """Takes the same entries of a tensor each time. It runs at every step, so NumPy does it where it can."""

    def __init__(self, *, whole: bool) -> None:
        self._places = cache(partial(entries_to_follow, whole=whole))
        self._on_device = cache(lambda size, device: torch.from_numpy(self._places(size)).to(device))

    def count(self, tensor: Any) -> int:
        return len(self._places(real(tensor).numel()))

    def entries(self, tensors: Sequence[Any]) -> Array:
        try:
            arrays = [tensor.detach().numpy() for tensor in tensors]
            return np.concatenate([x.take(self._places(x.size)) for x in arrays], dtype=float)
        except (TypeError, RuntimeError):
            taken = [x.take(self._on_device(x.numel(), x.device)) for x in map(real, tensors)]
            return np.asarray(torch.cat(taken).cpu().double().numpy())


class OptimizerWatcher:
    """Call `before`, `gradients` and `after` around each step. `name_of` gives a parameter's name.

    Settings in `told` override those that are read from the optimizer.
    """

    def __init__(
        self,
        optimizer: Any,
        ledger: Ledger,
        rule: str | Rule | None,
        name_of: Callable[[Any], str],
        *,
        whole: bool,
    ) -> None:
        self.optimizer, self.ledger, self.name_of = optimizer, ledger, name_of
        self.stock, self._sampler = stock_name(optimizer), Sampler(whole=whole or callable(rule))
        self.title = type(optimizer).__name__
        self._shapes: dict[str, Any] = {}
        named = None
        if callable(rule):
            own = NamedRule(getattr(rule, "__name__", "the stated rule"), rule)
            followers = [Follower(own, runner=self._runner(rule))]
        else:
            named = RULES.get(rule or (self.stock or "").lower())
            rules = [named] if named else RULES.values()
            stock = self.stock and not rule
            followers = [Follower(each) for known in rules for each in ([known] if stock else known.readings)]
        self.check = UpdateCheck(ledger, self.title, followers, known=bool(rule or named))
        self.loaded = self.started = False
        self.settings: list[dict[str, Any]] = []
        self.told: dict[str, Any] = {}
        self._saves: deque[int] = deque(maxlen=_SAVES)
        self._blocks: list[tuple[int, list[Any]]] = []
        self._before: list[Array] = []
        self._moves: list[Move] = []
        self._labels: list[tuple[tuple[str, ...], tuple[int, ...]]] = []
        self._left: list[Array] = []
        self._jumps = 0

    @property
    def parameters(self) -> list[Any]:
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    def saving(self) -> None:
        self._saves.append(self._fingerprint())
        self.check.save()

    def before(self, step: int, latest: "OptimizerWatcher | None", *, explained: bool = False) -> bool:
        """Whether the weights have been replaced since the last step, as by loading a checkpoint.

        `latest` is the optimizer that stepped last. `explained` says that a change of the weights has a known
        cause, and should raise no doubt.
        """
        jumped = self._has_jumped()
        if not self.started:
            self.check.start_from(own := self._own_state())
            if latest and self._replaces(latest) and not any(state for _, state in own.values()):
                cause = "a new optimizer takes over, without the old one's state (moments and step count)"
                self.ledger.refute(
                    Incident(step, f"{cause}; make it once, or load the old one's state_dict()")
                )
        elif jumped or self.loaded:
            own = self._own_state()
            trusted = self._fingerprint() not in self._saves and (
                jumped or any(state for _, state in own.values())
            )
            self.check.restore(own if trusted else None)
        jumped = jumped and latest is self
        self._jumps, self.started, self.loaded = (self._jumps + 1) * (jumped and not explained), True, False
        if self._jumps == _JUMPS_IN_A_ROW:
            cause = (
                "something other than the optimizer changes the weights after each step; to have that "
                "checked, do it in the optimizer's step, and give rule= a function for the whole update"
            )
            self.ledger.question(Incident(step - _JUMPS_IN_A_ROW, cause))
        return jumped

    def _has_jumped(self) -> bool:
        self._before = [self._sampler.entries(tensors) for _, tensors in self._blocks]
        return any(a.tobytes() != b.tobytes() for a, b in zip(self._before, self._left, strict=False))

    def _replaces(self, other: "OptimizerWatcher") -> bool:
        """Whether this optimizer takes over `other`'s weights and settings, and so should have its state.

        One with other settings is taken to begin a new phase of training.
        """
        settings = [
            settings_of(self.optimizer, group, stock=bool(self.stock))
            for group in self.optimizer.param_groups
        ]
        return (
            (self.title, settings) == (other.title, other.settings)
            and list(map(id, self.parameters)) == list(map(id, other.parameters))
            and any(state for _, state in other._own_state().values())
            and not other._has_jumped()
        )

    def gradients(self, scaling: float) -> bool:
        """Take the gradients, and say whether they are those of the last step again."""
        groups = self.optimizer.param_groups
        self.settings = [
            settings_of(self.optimizer, group, stock=bool(self.stock)) | self.told for group in groups
        ]
        found: dict[tuple[int, Any, Any], dict[int, Any]] = {}
        for i, group in enumerate(groups):
            for p in group["params"]:
                if p.grad is not None and p.numel():
                    found.setdefault((i, p.dtype, p.device), {})[id(p)] = p
        blocks = [(key[0], list(tensors.values())) for key, tensors in found.items()]
        if _identities(blocks) != _identities(self._blocks) or not self._moves:
            self._before = [self._sampler.entries(tensors) for _, tensors in blocks]
            self._labels = [
                (tuple(map(self.name_of, ps)), tuple(map(self._sampler.count, ps))) for _, ps in blocks
            ]
            self._shapes |= {self.name_of(p): real(p).shape for _, tensors in blocks for p in tensors}
        last, self._blocks, self._moves = self._moves, blocks, []
        for (i, tensors), (names, sizes), before in zip(blocks, self._labels, self._before, strict=True):
            slopes, options = [p.grad for p in tensors], dict(self.settings[i])
            gradient, terms = (
                self._sampler.entries(slopes) / scaling,
                max(x.is_sparse and x._nnz() for x in slopes),
            )
            settings = StepSettings(options.pop("lr", np.nan), options=options)
            self._moves.append(
                Move(names, sizes, before, gradient, before, settings, epsilon(tensors[0]), terms)
            )
        pairs = [(a.gradient, b.gradient) for a, b in zip(last, self._moves, strict=False)]
        return bool(pairs) and all(a.tobytes() == b.tobytes() and a.any() for a, b in pairs)

    def after(self, step: int) -> list[Move]:
        moves = [
            replace(move, after=self._sampler.entries(tensors))
            for (_, tensors), move in zip(self._blocks, self._moves, strict=True)
        ]
        self._left = [move.after for move in moves]
        if any("lr" not in settings for settings in self.settings):
            self.ledger.question(Incident(step, f"{self.title} has no rate; keep it in param_groups, as lr"))
            return []
        return moves

    def _fingerprint(self) -> int:
        shaped = [p for p in self.parameters if not torch.nn.parameter.is_lazy(p)]
        return hash(b"".join(self._sampler.entries([p]).tobytes() for p in shaped))

    def _own_state(self) -> OwnState:
        found = {}
        for group in self.optimizer.param_groups:
            for p in group["params"]:
                state, held = dict[str, Any](), self.optimizer.state.get(p, {})
                for key, value in held.items() if isinstance(held, Mapping) else [("buffer", held)]:
                    if (
                        isinstance(value, torch.Tensor)
                        and value.shape == p.shape
                        and key not in ("step", "mu_product")
                    ):
                        state[key] = self._sampler.entries([value])
                    elif isinstance(number := _number(value), float):
                        state[key] = number
                if state and (count := _number(group.get("step"))) is not None:
                    state.setdefault("step", count)
                found[self.name_of(p)] = epsilon(p), state
        return found

    def _runner(self, rule: Rule) -> RuleRunner:
        def run(move: Move, state: State, wide: bool) -> tuple[Array, State]:
            shape = self._shapes[move.names[0]]
            dtype = torch.float64 if wide else getattr(torch, dtype_name(move.eps))
            weights, gradient = (
                torch.tensor(x, dtype=dtype).reshape(shape) for x in (move.before, move.gradient)
            )
            try:
                weights, state = rule(weights, gradient, state, move.settings)
                return np.asarray(torch.as_tensor(weights).double().reshape(len(move.before)).numpy()), state
            except Exception as error:
                raise InputError(
                    f"The stated rule {raised(error)}. Write rule(weights, gradient, state, settings), "
                    "which gives the new weights and the new state."
                ) from error

        return run


def _identities(blocks: Sequence[tuple[int, Sequence[Any]]]) -> list[list[int]]:
    return [list(map(id, tensors)) for _, tensors in blocks]
