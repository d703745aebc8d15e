"""A layer's gradients, set against differences of its forward pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from backproof.checks.differences import Agreement, NamedArrays, compare_along, compare_gradients
from backproof.checks.findings import Verdict
from backproof.checks.kernels.kernel import KernelError
from backproof.checks.kernels.upstream import misreadings
from backproof.checks.layers.domain import LayerDomain
from backproof.checks.layers.layer import REFERENCE, BackwardError, LayerTrial, largest, ones, typical
from backproof.checks.layers.witness import Flaw
from backproof.theory.formulas.arithmetic import Array

# An error below this share of an ordinary output refutes nothing: where a function saturates, so small a
# slope may have no correct digit.
_NEGLIGIBLE = 1e-9
_MOST_ENTRIES = 16
_MOST_REPEATS = 1000


@dataclass(frozen=True)
class Differences:
    domain: LayerDomain
    seed: int

    def compare(self, trial: LayerTrial, names: Sequence[str]) -> dict[str, Agreement]:
        def gradient(values: NamedArrays) -> NamedArrays:
            try:
                return self._gradients(trial.having(values))
            except BackwardError:
                raise
            except KernelError:
                return {name: np.full_like(values[name], np.nan) for name in names}

        point = {name: trial.values[name] for name in trial.wanted}
        scales = {name: self._scale(trial, name) for name in point}
        rng, forward = np.random.default_rng(self.seed), partial(self._objective, trial)
        found = compare_gradients(forward, gradient, point, rng, names=names, scales=scales)
        floor = _NEGLIGIBLE * self._ordinary * largest(trial.upstream(0, (16,)))
        return {
            name: each._replace(verdict=Verdict.UNDECIDED)
            if each.verdict == Verdict.REFUTED and abs(each.claimed - each.measured) < floor
            else each
            for name, each in found.items()
        }

    def flaw(self, names: Sequence[str], trial: LayerTrial) -> Flaw | None:
        return self.outcome(names, trial)[0]

    def outcome(self, names: Sequence[str], trial: LayerTrial) -> tuple[Flaw | None, dict[str, Agreement]]:
        """The flaw in the first tensor that has one, and the verdicts on all."""
        try:
            found = self.compare(trial, names)
        except BackwardError as error:
            return Flaw(trial, "gradient", trial.wanted[0], problem=str(error)), {}
        for name, each in found.items():
            if each.verdict == Verdict.REFUTED:
                return Flaw(trial, "gradient", name, None, each.claimed, each.measured, each.error), found
        return None, found

    def steady_outcome(
        self, names: Sequence[str], trial: LayerTrial
    ) -> tuple[Flaw | None, dict[str, Agreement]]:
        """`outcome`, once the layer's buffers have stopped changing.

        A layer may refine an estimate in its buffers at each call, as spectral normalisation does. Its
        gradient is meant to be right only once the estimate has converged.
        """
        flaw, found = self.outcome(names, trial)
        layer = self.domain.layer
        if not flaw or flaw.problem:
            return flaw, found
        steady, last = trial, self._objective(trial, {})
        for repeats in range(_MOST_REPEATS):
            steady = steady.having(layer.state_after(steady))
            before, last = last, self._objective(steady, {})
            if not abs(last - before) > 1e-14 * abs(before):
                return self.outcome(names, steady) if repeats else (flaw, found)
        later, _ = self.outcome(names, steady)
        # An error that is still falling says nothing either way.
        return (flaw, found) if later and later.error > flaw.error / 4 else (None, {})

    def flaw_at_ties(self, trial: LayerTrial) -> Flaw | None:
        """A flaw in the gradient at inputs with many equal entries.

        Equal entries lie on a kink of a maximum, but the maximum still has a slope in directions that keep
        them equal.
        """
        rng = np.random.default_rng(self.seed)
        for name in [name for name in self.domain.reals if name in trial.wanted]:
            flaws = []
            for _ in range(2):
                levels, slopes = rng.normal(size=(2, 2))
                which = rng.integers(2, size=trial.values[name].shape)
                tied = replace(trial.having({name: np.asarray(levels[which])}), label=f"ties in {name}")
                if self.domain.layer.attempt(tied):
                    found = self._along(tied, name, slopes[which], self._gradients(tied))
                    if (
                        found.verdict == Verdict.REFUTED
                        and abs(found.claimed - found.measured) > 1e-3 * self._ordinary
                    ):
                        flaws.append(
                            Flaw(tied, "gradient", name, None, found.claimed, found.measured, found.error)
                        )
            if len(flaws) == 2:
                return flaws[0]
        return None

    def located(self, flaw: Flaw) -> tuple[Flaw, str | None]:
        """The flaw at a single entry, if one shows it, and a sentence on what the wrong gradient matches."""
        if flaw.problem:
            return flaw, None
        trial, name = flaw.trial, flaw.tensor
        gradients, scale = self._gradients(trial), self._scale(trial, name)
        got, rng = gradients[name], np.random.default_rng(self.seed)
        weights = scale * rng.uniform(0.5, 1, got.shape) * rng.choice([-1, 1], got.shape)

        def along(entries: Array) -> Agreement:
            direction = np.zeros(got.size)
            direction[entries] = np.ravel(weights)[entries]
            kept = np.where(direction.reshape(got.shape) == 0, 0, got)
            return self._along(trial, name, direction.reshape(got.shape), {**gradients, name: kept})

        def gap(found: Agreement) -> float:
            return float(np.nan_to_num(abs(found.claimed - found.measured), nan=np.inf)) * (
                found.verdict == Verdict.REFUTED
            )

        entries = np.arange(got.size)
        while len(entries) > _MOST_ENTRIES:
            entries = max(np.array_split(entries, 2), key=lambda half: gap(along(half)))
        singles = [along(entry) for entry in entries[:, None]]
        true = np.array([each.measured for each in singles]) / np.ravel(weights)[entries]
        worst = int(np.argmax([gap(each) for each in singles]))
        if singles[worst].verdict == Verdict.REFUTED:
            index = tuple(map(int, np.unravel_index(entries[worst], got.shape)))
            flaw = replace(flaw, index=index, got=float(got[index]), expected=float(true[worst]))
        if not got.any():
            return flaw, f"No gradient reaches {name}, although the output depends on it."
        return flaw, _multiple(np.ravel(got)[entries], true)

    def misread_upstream(self, flaw: Flaw) -> str | None:
        """A sentence on how the backward pass misuses its upstream gradient, if it does so in a known way."""
        trial, name = flaw.trial, flaw.tensor
        got = self._gradients(trial)[name]
        rng = np.random.default_rng(self.seed)
        direction = self._scale(trial, name) * rng.normal(size=got.shape)

        def readings() -> Iterator[tuple[str, LayerTrial]]:
            for which, (text, _) in enumerate(misreadings(np.ones(1))):
                yield text, replace(trial, upstream=partial(_misread, trial, which))

        return next(
            (
                text
                for text, other in readings()
                if self._along(other, name, direction, {name: got}).verdict == Verdict.OBSERVED
            ),
            None,
        )

    def _along(self, trial: LayerTrial, name: str, direction: Array, gradients: NamedArrays) -> Agreement:
        whole = max(largest(each * self._scale(trial, other)) for other, each in gradients.items())
        forward = partial(self._objective, trial)
        return compare_along(
            forward, trial.values, name, direction, gradients[name], np.nan_to_num(whole, posinf=0)
        )

    def _gradients(self, trial: LayerTrial) -> NamedArrays:
        return self.domain.layer.run(trial, REFERENCE, True).gradients

    def _objective(self, trial: LayerTrial, values: NamedArrays) -> float:
        """The scalar whose gradient the backward pass should give."""
        if (response := self.domain.layer.attempt(trial.having(values))) is None:
            return np.nan
        outputs = enumerate(response.outputs.values())
        return float(sum((trial.upstream(place, y.shape) * y).sum() for place, y in outputs))

    def _scale(self, trial: LayerTrial, name: str) -> Array | float:
        x = trial.values[name]
        if name in self.domain.layer.parameters:
            return max(typical(x), 0.01)
        # An input with a limited domain may lie close to its edge, so each entry moves by a share of itself.
        return trial.size if name in self.domain.reals else np.asarray(np.abs(x) / 8)

    @cached_property
    def _ordinary(self) -> float:
        response = self.domain.layer.attempt(replace(self.domain.base, upstream=ones))
        return max(map(largest, response.outputs.values())) if response else 0


def _misread(trial: LayerTrial, which: int, place: int, shape: tuple[int, ...]) -> Array:
    return list(misreadings(trial.upstream(place, shape)))[which][1]


def _multiple(got: Array, true: Array) -> str | None:
    """A sentence on the factor by which the gradient is off, if at least two entries share one."""
    factor = got @ true / (true @ true)
    if np.count_nonzero(true) < 2 or not largest(got - factor * true) < 1e-3 * abs(1 - factor) * largest(
        true
    ):
        return None
    return (
        "It has the wrong sign." if abs(factor + 1) < 1e-4 else f"It is {factor:.6g} times the true gradient."
    )
