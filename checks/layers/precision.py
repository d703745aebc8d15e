"""A layer's results in one dtype and one handling, set against those of a plain call in float64."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from backproof.checks.kernels.formats import Format
from backproof.checks.kernels.kernel import KernelError
from backproof.checks.layers.domain import LayerDomain
from backproof.checks.layers.layer import (
    BackwardError,
    Handling,
    LayerTrial,
    Response,
    is_real,
    largest,
    typical,
)
from backproof.checks.layers.witness import Flaw
from backproof.theory.formulas.arithmetic import Array

# An error is excused if it is at most _REACH times the change in the true result when every input moves by up
# to _BLUR times the dtype's ε. _SHAKES random moves are tried.
_BLUR, _REACH, _SHAKES = 4, 4, 24
# Sums lose more digits than one activation does, and float64 code may be cast to float32 inside.
_LEAST_TOLERANCE = 5e-5
# A result is judged only if the dtype holds this many times its size, as partial sums may exceed their total.
_HEADROOM = 4
# An allowance that only a NaN or an infinity exceeds.
_ANY = 1e308
# An error below _GROSS of the result's size counts only if more than _RARE of the entries are off.
_GROSS, _RARE = 0.25, 0.02
# A tensor is *flat* if its effect on the outputs is below _FLAT of their size, over _DRAWS random inputs.
_FLAT, _DRAWS = 2e-3, 5
# If a layer's first input is flat, its errors may be this many times the usual allowance.
_FLAT_ROOM = 16

# By quantity, "value" or "gradient", and by tensor.
Results = dict[tuple[str, str], Array]
Sizes = dict[tuple[str, str], float]


@dataclass
class Precision:
    """Judges trials in one dtype.

    `finite` counts the trials on which a NaN would have been noticed, and `accurate` those on which an
    inaccurate output would have been.
    """

    domain: LayerDomain
    dtype: Format
    seed: int
    finite: int = field(default=0, init=False)
    accurate: int = field(default=0, init=False)

    @property
    def tolerance(self) -> float:
        return max(self.dtype.tolerance, _LEAST_TOLERANCE)

    def flaw(self, trial: LayerTrial) -> Flaw | None:
        trial = trial.having({name: self._held(x) for name, x in trial.values.items() if is_real(x)})
        true = self._reference(trial) or {}
        if not (true and all(np.isfinite(x).all() for x in true.values())) and not trial.digits:
            true = self._limit(trial)
        if not true:
            return self._overflow(trial)
        if not all(self._fits(x) for x in true.values() if np.isfinite(x).all()):
            return None
        try:
            got = _results(self.domain.layer.run(trial, self.dtype.name, True))
        except KernelError as error:
            return _crash(trial, error)
        for key, x in true.items():
            if got[key].shape != x.shape:
                return Flaw(trial, *key, problem=f"gives {key[1]} the shape {got[key].shape}, not {x.shape}")
        if self._sum_overflows(trial, got, true):
            return None
        self.finite += 1
        return self._worst(trial, got, {key: x for key, x in true.items() if np.isfinite(x).all()})

    def _sum_overflows(self, trial: LayerTrial, got: Results, true: Results) -> bool:
        """Whether a NaN or an infinity may come from a mean loss whose sum does not fit the dtype."""
        terms = max((trial.values[name].size for name in self.domain.values), default=1)
        return not all(np.isfinite(x).all() for x in got.values()) and any(
            quantity == "value" and x.size == 1 and not self._fits(x * terms)
            for (quantity, _), x in true.items()
        )

    def _worst(self, trial: LayerTrial, got: Results, true: Results) -> Flaw | None:
        units = self._units(trial, true)
        errors = {
            key: np.where(np.isfinite(got[key]), np.abs(got[key] - x), np.inf) for key, x in true.items()
        }
        worst = {key: largest(error) for key, error in errors.items()}
        allowed = self._allowed(trial, true, units)
        # Among thousands of rows, sound code meets a few that are badly conditioned.
        suspects = [
            key
            for key in true
            if worst[key] > allowed[key]
            and (worst[key] > _GROSS * units[key] or (errors[key] > allowed[key] / 2).mean() > _RARE)
        ]
        suspects = [key for key in suspects if not self._is_magnified(key, worst[key] / allowed[key])]
        sway = dict.fromkeys(true, 0.0)
        for shaken in self._shaken(trial) if suspects and trial.digits else ():
            for key in suspects:
                near = shaken.get(key, np.array(np.inf))
                sway[key] = max(sway[key], largest(near - true[key]) if self._fits(near) else np.inf)
            if not (suspects := [key for key in suspects if worst[key] > allowed[key] + _REACH * sway[key]]):
                break
        self.accurate += all(
            allowed[key] + _REACH * sway[key] < units[key] / 2 for key in true if key[0] == "value"
        )
        if not suspects:
            return None
        key = min(suspects, key=lambda key: (np.isfinite(worst[key]), key[0] != "value"))
        index = tuple(map(int, np.unravel_index(errors[key].argmax(), errors[key].shape)))
        wrong, right = float(got[key][index]), float(true[key][index])
        return Flaw(trial, *key, index, wrong, right, worst[key] / units[key])

    def _is_magnified(self, key: tuple[str, str], overshoot: float) -> bool:
        """Whether an error of `overshoot` times the allowance may be magnified rounding: see `_flat`."""
        quantity, name = key
        if quantity == "gradient" and name in self._flat:
            return bool(np.isfinite(overshoot))
        return overshoot < _FLAT_ROOM and not self._flat.isdisjoint(self.domain.reals[:1])

    def _allowed(self, trial: LayerTrial, true: Results, units: Sizes) -> Sizes:
        eps, entries = self.dtype.eps, max(x.size for x in true.values())
        # Terms as large as the inputs are rounded before they cancel, so even a small result has that error.
        floor = 2 * eps * trial.size * (trial.size > 1)

        def allowed(quantity: str, name: str) -> float:
            x, unit = true[quantity, name], units[quantity, name]
            # A gradient that cancels to 0 does not show how large its terms were.
            if quantity not in trial.digits or (
                quantity == "gradient" and largest(x) < self.tolerance * unit
            ):
                return _ANY
            # A parameter's gradient is a sum over the batch, which stock kernels take in the dtype.
            terms = entries / max(x.size, 1) if name in self.domain.layer.parameters else 0
            return float((self.tolerance + eps * terms**0.5) * unit + floor)

        return {key: allowed(*key) for key in true}

    def _units(self, trial: LayerTrial, true: Results) -> Sizes:
        """The size of each result: as it is, or as it is for ordinary inputs, whichever is larger.

        A gradient that is small through cancellation has the rounding errors of its terms, which are about as
        large as the other results.
        """
        units = {key: max(largest(x), self._usual.get(key, 0), self.dtype.tiny) for key, x in true.items()}
        scales = {key: typical(trial.values[key[1]]) for key in true if key[0] == "gradient"}
        values = [units[key] for key in true if key not in scales]
        whole = max([*values, *(largest(true[key]) * scale for key, scale in scales.items())])
        return units | {key: max(units[key], whole) for key in scales}

    @cached_property
    def _usual(self) -> Sizes:
        usual = self._reference(self.domain.base) or {}
        return {key: largest(x) for key, x in usual.items() if np.isfinite(x).all()}

    @cached_property
    def _flat(self) -> set[str]:
        """The tensors whose gradient all but cancels at most entries, for ordinary inputs.

        For example, a normalisation over two entries gives ±1, whatever they are. As the two come close it
        magnifies its own rounding without limit, and `_shaken` cannot show that, since the true result does
        not move.
        """
        rng, effects = np.random.default_rng(self.seed), defaultdict(list)
        for trial in (self.domain.drawn(self.domain.base, rng) for _ in range(_DRAWS)):
            true = self._reference(trial) or {}
            size = max((np.linalg.norm(y) for (kind, _), y in true.items() if kind == "value"), default=0)
            for (kind, name), x in true.items():
                if kind == "gradient" and len(slopes := np.abs(x[x != 0])):
                    effect = np.median(slopes) * len(slopes) ** 0.5 * typical(trial.values[name])
                    effects[name].append(effect / size)
        return {name for name, each in effects.items() if np.median(each) < _FLAT}

    def _shaken(self, trial: LayerTrial) -> Iterator[Results]:
        """The true results for inputs that the dtype can hardly tell from these, across any kink nearby."""
        rng, blur = np.random.default_rng(self.seed), _BLUR * self.dtype.eps
        moving = {name: trial.values[name] for name in (*self.domain.values, *self.domain.layer.parameters)}
        for _ in range(_SHAKES):
            shaken = {name: x * (1 + rng.uniform(-blur, blur, x.shape)) for name, x in moving.items()}
            yield self._reference(trial.having(shaken)) or {}

    def _limit(self, trial: LayerTrial) -> Results:
        """The limits of the results as the inputs' zeros are approached, where float64 too gives NaN.

        A result is left out if it has no limit, unless it is a gradient that stays bounded.
        """
        rng, sides = np.random.default_rng(self.seed), []
        for size in (1e-14, 1e-17):
            moved = {}
            for name, kind in self.domain.values.items():
                x = trial.values[name]
                moved[name] = np.where(x == 0, size * kind.draw(x, rng), x)
            sides.append(self._reference(trial.having(moved)) or {})
        first, second = sides
        if not (first and second):
            return {}
        gaps = {
            key: largest(first[key] - second[key]) / unit for key, unit in self._units(trial, first).items()
        }
        if not all(gap < 1e-3 for (quantity, _), gap in gaps.items() if quantity == "value"):
            return {}
        # Beside a kink the gradient depends on the side, but it does not grow as the kink comes closer.
        return {key: x for key, x in second.items() if gaps[key] < 1e-3 or self._is_kink(key, x)}

    def _is_kink(self, key: tuple[str, str], gradient: Array) -> bool:
        return largest(gradient) <= 4 * self._usual.get(key, 0)

    def _overflow(self, trial: LayerTrial) -> Flaw | None:
        """A needless overflow in float64, which has no wider dtype to be compared with.

        The inputs are scaled down until the outputs are finite. The failure is needless if those outputs are
        modest. It is an overflow, and not the end of the layer's domain, if float32 still fails at that
        scale.
        """
        layer = self.domain.layer
        if self.dtype.name != "float64" or trial.size <= 1:
            return None

        def scaled(factor: float) -> LayerTrial:
            return trial.having({name: factor * trial.values[name] for name in self.domain.reals})

        for factor in 0.8 ** np.arange(24):
            if before := layer.attempt(scaled(0.8 * factor)):
                try:
                    narrow, got = (
                        layer.run(scaled(0.8 * factor), "float32", False),
                        layer.run(scaled(factor), "float64", False),
                    )
                except KernelError:
                    return None
                for name, y in got.outputs.items():
                    broken = not (np.isfinite(y).all() or np.isfinite(narrow.outputs[name]).all())
                    if broken and largest(before.outputs[name]) < 1e30:
                        return Flaw(
                            scaled(factor),
                            "value",
                            name,
                            problem="overflows, although the true results are small",
                        )
                break
        return None

    def _reference(self, trial: LayerTrial) -> Results | None:
        try:
            response = self.domain.layer.attempt(replace(trial, handling=Handling.PLAIN), backward=True)
        except BackwardError:
            return None
        return _results(response) if response else None

    def _fits(self, x: Array) -> bool:
        return largest(x) <= self.dtype.largest / _HEADROOM

    def _held(self, x: Array) -> Array:
        return x if self.dtype.name == "float64" else np.where(np.isfinite(x), self.dtype.round(x), x)


def _results(response: Response) -> Results:
    values = {("value", name): y for name, y in response.outputs.items()}
    return values | {("gradient", name): x for name, x in response.gradients.items()}


def _crash(trial: LayerTrial, error: KernelError) -> Flaw | None:
    """The flaw for an exception, or None if the exception says that such a call is not supported."""
    backward = isinstance(error, BackwardError)
    declared = not backward and isinstance(error.__cause__, AssertionError | ValueError)
    if isinstance(error.__cause__, NotImplementedError) or (
        declared and trial.handling is not Handling.PLAIN
    ):
        return None
    return (
        Flaw(trial, "gradient", trial.wanted[0], problem=str(error))
        if backward
        else Flaw(trial, problem=str(error))
    )
