"""A user's layer or loss, as the checks see it: named NumPy arrays in and out, whatever its framework."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from backproof.checks.differences import NamedArrays
from backproof.checks.kernels.kernel import KernelError
from backproof.theory.formulas.arithmetic import Array

Shape = tuple[int, ...]
# The upstream gradient of an output, from the output's place among the others and its shape.
Upstream = Callable[[int, Shape], Array]

# Passed in place of a dtype, to ask for the most precise way in which the layer runs.
REFERENCE = "reference"


class BackwardError(KernelError):
    """The forward pass ran, and the backward pass did not."""


class Handling(StrEnum):
    """Ways to call a layer that must not change its results. Each value follows "with" in a sentence."""

    PLAIN = "contiguous tensors"
    TRANSPOSED_UPSTREAM = "an upstream gradient that is transposed in memory"
    EXPANDED_UPSTREAM = "an upstream gradient that repeats one number in memory, as that of y.sum() does"
    TRANSPOSED = "inputs that are transposed in memory"
    STRIDED = "inputs that are slices of wider tensors"
    INTERLEAVED = "another forward pass between the forward and the backward pass"
    ALONE = "no other tensor requiring a gradient"


@lru_cache(maxsize=32)
def uneven(place: int, shape: Shape) -> Array:
    """The default upstream gradient: of both signs, from ¼ to 2 in size, and exact in every dtype."""
    rng = np.random.default_rng(place)
    return np.asarray(rng.integers(2, 17, shape) * rng.choice([-0.125, 0.125], shape))


def ones(place: int, shape: Shape) -> Array:
    return np.ones(shape)


@dataclass(frozen=True)
class LayerTrial:
    """One call of a layer, which differentiates the tensors that are `wanted`.

    `label` describes the call after "with" in a message. `size` is the rough magnitude of the inputs that can
    be negative. `digits` says which of "value" and "gradient" must be accurate in a narrower dtype; any other
    need only be finite. `extreme` marks inputs beyond what activations plausibly reach.
    """

    values: NamedArrays
    wanted: tuple[str, ...]
    label: str = "ordinary inputs"
    size: float = 1
    upstream: Upstream = uneven
    handling: Handling = Handling.PLAIN
    digits: tuple[str, ...] = ("value", "gradient")
    extreme: bool = False

    def having(self, values: NamedArrays) -> "LayerTrial":
        return replace(self, values={**self.values, **values})


class Response(NamedTuple):
    """A trial's results, converted to float64. A wanted tensor that gets no gradient has one of zeros."""

    outputs: NamedArrays
    gradients: NamedArrays


@dataclass(frozen=True)
class Layer:
    """A layer, and the example tensors that it came with.

    `examples` holds every array that the layer reads: its `inputs`, its trainable `parameters`, and others
    that stay as they are. Real numbers are in float64. `marked` names the inputs that had `requires_grad`
    set.

    `run(trial, dtype, backward)` makes the same random draws each time, and raises `KernelError`. `widest` is
    the dtype that `REFERENCE` stands for, and `own` the dtypes that the examples came in. `state_after` gives
    the buffers as a forward pass leaves them.
    """

    name: str
    examples: NamedArrays
    inputs: tuple[str, ...]
    parameters: tuple[str, ...]
    marked: frozenset[str]
    run: Callable[[LayerTrial, str, bool], Response]
    widest: str
    own: frozenset[str]
    handlings: tuple[Handling, ...] = ()
    is_random: bool = False
    state_after: Callable[[LayerTrial], NamedArrays] = lambda trial: {}

    def attempt(self, trial: LayerTrial, *, backward: bool = False) -> Response | None:
        """The reference's response, or None if the layer rejects the trial or an output is not finite."""
        try:
            response = self.run(trial, REFERENCE, backward)
        except BackwardError:
            raise
        except KernelError:
            return None
        return response if all(np.isfinite(y).all() for y in response.outputs.values()) else None


def first_that_runs(layer: Layer, choose: Callable[[str], None], ways: Sequence[str]) -> str:
    """The first of `ways` in which the layer runs, backward too if it does in any. `choose` sets the way."""
    rng, problems = np.random.default_rng(0), []
    given = LayerTrial(
        layer.examples, (*layer.parameters, *(n for n in layer.inputs[:1] if is_real(layer.examples[n])))
    )
    # The examples may be meant only for their shapes, and lie outside the domain, so other values are tried
    # too.
    inside = {
        name: rng.uniform(0.1, 0.9, x.shape) for name in layer.inputs if is_real(x := layer.examples[name])
    }
    for backward in (True, False):
        for way in ways:
            choose(way)
            for trial in (given, given.having(inside)):
                try:
                    layer.run(trial, REFERENCE, backward)
                    return way
                except KernelError as error:
                    problems.append(error)
    # The last error is for the values drawn here. The one before it is for the user's own examples.
    raise problems[-2]


def output_names(count: int) -> list[str]:
    return ["output"] if count == 1 else [f"output{place + 1}" for place in range(count)]


def is_real(array: Array) -> bool:
    return array.dtype.kind == "f"


def largest(array: Array) -> float:
    """The greatest magnitude, which is NaN if any entry is."""
    return float(np.abs(array).max(initial=0))


def typical(array: Array) -> float:
    """The mean magnitude of the finite entries, or 1 if that is 0."""
    finite = np.abs(array[np.isfinite(array)])
    return float(finite.sum() / max(finite.size, 1)) or 1.0


def shapes_text(values: Mapping[str, Array]) -> str:
    return ", ".join(f"{name} of shape {array.shape}" for name, array in values.items())
