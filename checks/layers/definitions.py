"""The definitions of named layers such as softmax and SwiGLU, and the comparison of code with them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from backproof.checks.audit.premises import activation_premise
from backproof.checks.findings import Finding, Verdict
from backproof.checks.layers.layer import Layer, LayerTrial, is_real, largest
from backproof.checks.layers.witness import Flaw
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.names import gate_of

_TOLERANCE = 1e-5
_EPSILONS = (1e-5, 1e-6, 1e-8, 1e-12, 1e-4, 1e-3, 2.0**-23)

# From a layer's real inputs to its first output. Raises ValueError for inputs that do not fit it.
Meaning = Callable[[Sequence[Array]], Array]


class LayerDefinition(NamedTuple):
    """What a layer should compute.

    Libraries differ on details such as the axis or ε, so `readings` holds each variant under a phrase that
    describes it.

    A gated layer has its activation as `gate`.
    """

    name: str
    readings: Mapping[str, Meaning]
    gate: Formula | None = None

    def premise(self) -> Finding:
        if self.gate is None:
            summary = "It is analytic, so its gradient is Lipschitz on bounded sets."
            return Finding("A1", self.name, Verdict.PROVED, summary, required=True)
        finding = activation_premise(self.gate)
        summary = (
            f"The layer is g(a)·b with g = {self.gate.name}, and meets (A1) exactly when g does. "
            f"{finding.summary}"
        )
        return replace(finding, subject=self.name, summary=summary)


def elementwise(formula: Formula) -> LayerDefinition:
    return LayerDefinition(formula.name, {f"{formula} of each entry": lambda xs: formula(_only(xs))})


def _gated(name: str, gate: Formula) -> LayerDefinition:
    def product(swapped: int, axis: int, inputs: Sequence[Array]) -> Array:
        a, b = (inputs if len(inputs) > 1 else np.split(inputs[0], 2, axis))[:: -1 if swapped else 1]
        return np.asarray(gate(a) * b)

    readings: dict[str, Meaning] = {
        f"{gate.name}(a)·b, where a is the {place} of two inputs or halves{where}": partial(
            product, swapped, axis
        )
        for axis, where in ((-1, ""), (1, " along axis 1"))
        for swapped, place in enumerate(("first", "second"))
    }
    return LayerDefinition(name, readings, gate)


def defined(text: Any) -> LayerDefinition | None:
    """The definition of a name such as `swiglu` or `layernorm`; None for an elementwise one or a formula."""
    if not isinstance(text, str):
        return None
    if gate := gate_of(text):
        return _gated(text, Formula.activation(gate))
    key = re.sub(r"[\s_-]|^(torch\.|jax\.)?(nn|f)\.|\(\)$", "", text.strip().lower())
    if key in _SOFT:
        axes = ((-1, "the last axis"), (1, "axis 1"), (0, "axis 0"))
        return LayerDefinition(
            text, {f"{key} along {where}": partial(_SOFT[key], axis) for axis, where in axes}
        )
    if key in ("layernorm", "rmsnorm"):
        norm = partial(_norm, key == "layernorm")
        return LayerDefinition(
            text, {f"{key} over the last axis, with ε = {eps:g}": partial(norm, eps) for eps in _EPSILONS}
        )
    return None


def like(other: Layer) -> LayerDefinition:
    """A definition that is another layer's forward pass, with that layer's own parameters."""

    def meaning(inputs: Sequence[Array]) -> Array:
        names = [name for name in other.inputs if is_real(other.examples[name])]
        trial = LayerTrial({**other.examples, **dict(zip(names, inputs, strict=True))}, ())
        if (response := other.attempt(trial)) is None:
            raise ValueError(f"{other.name} rejects these inputs")
        return next(iter(response.outputs.values()))

    return LayerDefinition(other.name, {other.name: meaning})


def closest(layer: Layer, definition: LayerDefinition, trial: LayerTrial) -> str | None:
    """The reading that comes nearest to the layer's output, of those that give its shape."""
    errors = {text: _gap(layer, meaning, trial) for text, meaning in definition.readings.items()}
    fitting = {text: flaw.error for text, flaw in errors.items() if flaw}
    return min(fitting, key=fitting.__getitem__, default=None)


def departure(layer: Layer, meaning: Meaning, trial: LayerTrial) -> Flaw | None:
    flaw = _gap(layer, meaning, trial)
    return flaw if flaw and flaw.error > _TOLERANCE else None


def _gap(layer: Layer, meaning: Meaning, trial: LayerTrial) -> Flaw | None:
    """The output's entry that is furthest from the definition, or None if the two cannot be compared.

    The parameters are reset to the values that the user gave.
    """
    trial = trial.having({name: layer.examples[name] for name in layer.parameters})
    if (response := layer.attempt(trial)) is None:
        return None
    name, got = next(iter(response.outputs.items()))
    try:
        true = meaning([trial.values[name] for name in layer.inputs if is_real(trial.values[name])])
    except (ValueError, IndexError):
        return None
    if true.shape != got.shape or not (got.size and np.isfinite(true).all()):
        return None
    errors = np.abs(got - true) / max(largest(true), 1)
    index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    return Flaw(trial, "value", name, index, float(got[index]), float(true[index]), float(errors[index]))


def _only(inputs: Sequence[Array]) -> Array:
    (x,) = inputs
    return x


def _log_softmax(axis: int, inputs: Sequence[Array]) -> Array:
    x = _only(inputs)
    return np.asarray(x - np.logaddexp.reduce(x, axis, keepdims=True))


def _norm(centred: bool, eps: float, inputs: Sequence[Array]) -> Array:
    """LayerNorm if `centred`, and otherwise RMSNorm. A second and a third input are the gain and the bias."""
    x, gain, bias = inputs[0], inputs[1] if inputs[1:] else 1, inputs[2] if inputs[2:] else 0
    x = x - x.mean(-1, keepdims=True) if centred else x
    return np.asarray(x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * gain + bias)


_SOFT: dict[str, Callable[[int, Sequence[Array]], Array]] = {
    "logsoftmax": _log_softmax,
    "softmax": lambda axis, inputs: np.exp(_log_softmax(axis, inputs)),
    "solu": lambda axis, inputs: inputs[0] * np.exp(_log_softmax(axis, inputs)),
}
