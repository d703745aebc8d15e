"""What a layer accepts, found by trying: the values that each input may take, and the axes of any size."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

import numpy as np

from backproof.checks.differences import NamedArrays
from backproof.checks.kernels.kernel import KernelError
from backproof.checks.layers.layer import (
    REFERENCE,
    BackwardError,
    Layer,
    LayerTrial,
    Response,
    Shape,
    is_real,
    largest,
    typical,
)
from backproof.theory.formulas.arithmetic import Array

# Larger examples are cut down to this many elements for most trials, where the layer allows it.
_ELEMENTS = 4096
_TARGET = re.compile(r"target|label|mask|teacher|true|truth|^y$|^gt$")

# Axes that must have one size, each as the name of an input and a place in its shape.
Axes = tuple[tuple[str, int], ...]


class Values(StrEnum):
    """The kinds of value that an input may accept, from the widest to the narrowest."""

    REAL = "any values"
    POSITIVE = "positive values"
    UNIT = "values between 0 and 1"
    NEAR = "values near the example's"

    def draw(self, example: Array, rng: np.random.Generator) -> Array:
        normal = rng.normal(size=example.shape)
        if self is Values.NEAR:
            return np.asarray(example * (1 + 0.01 * normal))
        if self is Values.UNIT:
            return np.asarray(rng.uniform(0.05, 0.95, example.shape))
        return np.asarray(np.exp(0.7 * normal) if self is Values.POSITIVE else normal)


@dataclass(frozen=True)
class LayerDomain:
    """`base` is a trial that the layer accepts, with the parameters as they were given.

    `values` has the inputs that vary. `free` maps axes that can be resized to the number that their size must
    be a multiple of. `notes` are sentences on what was chosen for the user.
    """

    layer: Layer
    base: LayerTrial
    values: Mapping[str, Values]
    free: Mapping[Axes, int]
    notes: tuple[str, ...]

    @property
    def reals(self) -> list[str]:
        return [name for name, kind in self.values.items() if kind is Values.REAL]

    def drawn(self, trial: LayerTrial, rng: np.random.Generator) -> LayerTrial:
        """The trial with new random values for the inputs that vary."""
        return trial.having({name: kind.draw(trial.values[name], rng) for name, kind in self.values.items()})

    def moved(self, trial: LayerTrial, rng: np.random.Generator, sign: int = 1) -> LayerTrial:
        """The trial with its parameters moved at random: far if the layer accepts that, or else a little."""
        given = {name: trial.values[name] for name in self.layer.parameters}
        if not given:
            return trial
        far = {name: sign * p + typical(p) * rng.normal(0, 0.6, p.shape) for name, p in given.items()}
        near = {name: p * np.exp(rng.normal(0, 0.3, p.shape)) for name, p in given.items()}
        return next(filter(self.layer.attempt, map(trial.having, (far, near))), trial)


def domain_of(layer: Layer, rng: np.random.Generator) -> LayerDomain | None:
    """Finds the domain by trial. None means that no values were found at which the outputs are finite."""
    reals = [name for name in layer.inputs if is_real(layer.examples[name])]
    notes, varied = [], []
    if reals and (axis := _normalised_axis(layer.examples[reals[0]])) is not None:
        layer = replace(layer, run=partial(_through_log_softmax, layer.run, reals[0], axis))
        notes.append(
            f"{reals[0]} holds log-probabilities, so it is put through log_softmax before each call."
        )
    for name in reals:
        if name != layer.inputs[0] and name not in layer.marked and _is_label(name, layer.examples[name]):
            notes.append(f"{name} is taken for labels or a mask, and keeps the example's values.")
        else:
            varied.append(name)
    given = LayerTrial(layer.examples, layer.parameters)
    inside = given.having({name: Values.UNIT.draw(given.values[name], rng) for name in varied})
    # An example of all zeros or all ones may be meant only for its shape, and the layer may be finite there
    # by luck. Random values are then tried first.
    flat = any(np.ptp(given.values[name]) == 0 for name in varied if given.values[name].size)
    if (base := next(filter(layer.attempt, (inside, given) if flat else (given, inside)), None)) is None:
        return None
    free = _free_axes(layer, base)
    base = _cut_down(layer, base, free)
    values = {}
    for name in varied:
        for kind in Values:
            example = base.values[name]
            drawn = kind.draw(example, rng)
            extremes = {Values.REAL: [-3 * np.abs(drawn)], Values.POSITIVE: [2 + drawn]}.get(kind, [])
            if all(layer.attempt(base.having({name: each})) for each in [drawn, *extremes]):
                values[name], base = kind, base.having({name: drawn})
                break
        if values.get(name) is not Values.REAL:
            notes.append(
                f"{name} is given only {values.get(name, 'the values that it came with')}, "
                "as the layer raises or is not finite on others."
            )
    domain = LayerDomain(layer, base, values, free, tuple(notes))
    constant = [name for name in values if _is_constant(domain, name, rng)]
    notes += [f"{name} gets no gradient, and is taken for a constant." for name in constant]
    wanted = (*(name for name in values if name not in constant), *layer.parameters)
    return replace(domain, base=replace(base, wanted=wanted), notes=tuple(notes))


def resized(trial: LayerTrial, axes: Axes, size: int, start: int = 0) -> LayerTrial:
    """The trial with these axes cut or repeated to `size` entries, beginning at `start`."""
    values = dict(trial.values)
    for name, axis in axes:
        values[name] = values[name].take(np.arange(start, start + size), axis, mode="wrap")
    return trial.having(values)


def least_size(layer: Layer, axes: Axes) -> int:
    """The smallest safe size of these axes.

    An integer input may hold indices into them, and some kernels crash on an index that is out of range.
    """
    if not all(is_real(layer.examples[name]) for name, _ in axes):
        return 1
    wholes = [x for name in layer.inputs if (x := layer.examples[name]).dtype.kind in "iu"]
    return min(size_of(layer.examples, axes), 1 + max((int(x.max(initial=0)) for x in wholes), default=0))


def size_of(values: NamedArrays, axes: Axes) -> int:
    name, axis = axes[0]
    return int(values[name].shape[axis])


def _is_label(name: str, example: Array) -> bool:
    """Whether an input looks like labels or a mask, whose values a loss may rely on.

    Such an input holds only 0 and ±1, or has an entry that is not finite, or has rows of probabilities.
    """
    distinct = set(np.unique(example).tolist())
    if distinct <= {-1, 0, 1}:
        return len(distinct) > 1 or bool(_TARGET.search(name.lower()))
    sums = [example.sum(axis) for axis in range(example.ndim)]
    return not np.isfinite(example).all() or (
        min(distinct) >= 0 and any(np.allclose(s, 1, 0.01) for s in sums)
    )


def _normalised_axis(example: Array) -> int | None:
    """The axis along which the example holds log-probabilities, if there is one."""
    axes = [axis for axis, size in enumerate(example.shape) if size > 1 and example.size > size]
    return next((axis for axis in axes if largest(np.logaddexp.reduce(example, axis)) < 1e-4), None)


def _through_log_softmax(
    run: Callable[[LayerTrial, str, bool], Response],
    name: str,
    axis: int,
    trial: LayerTrial,
    dtype: str,
    backward: bool,
) -> Response:
    """Runs the layer with the input `name` put through log_softmax first, in both passes.

    A loss may rely on probabilities that sum to 1, as the backward pass of PyTorch's CTC loss does.
    """
    logs = trial.values[name] - np.logaddexp.reduce(trial.values[name], axis, keepdims=True)
    outputs, gradients = run(trial.having({name: logs}), dtype, backward)
    if name in gradients:
        gradients = {
            **gradients,
            name: gradients[name] - np.exp(logs) * gradients[name].sum(axis, keepdims=True),
        }
    return Response(outputs, gradients)


def _is_constant(domain: LayerDomain, name: str, rng: np.random.Generator) -> bool:
    """Whether the code gives an input no gradient, and may well mean that, as a loss does with its target."""
    layer = domain.layer
    if name == layer.inputs[0] or name in layer.marked:
        return False
    trial = domain.moved(domain.base, rng)
    try:
        response = layer.run(replace(trial, wanted=(name,)), REFERENCE, True)
    except KernelError as error:
        return not isinstance(error, BackwardError) or isinstance(error.__cause__, NotImplementedError)
    is_loss = name == layer.inputs[-1] and all(y.size == 1 for y in response.outputs.values())
    meant = is_loss or bool(layer.marked) or bool(_TARGET.search(name.lower()))
    return meant and not response.gradients[name].any()


def _free_axes(layer: Layer, base: LayerTrial) -> dict[Axes, int]:
    shapes = {name: base.values[name].shape for name in layer.inputs}
    left = [(name, axis) for name, shape in shapes.items() for axis in range(len(shape))]
    free = {}
    while left:
        name, axis = left[0]
        size = shapes[name][axis]
        # An axis of 1 is there to be broadcast, unless it is the batch.
        usable = size > 1 or (name, axis) == (layer.inputs[0], 0)
        for axes in dict.fromkeys(_companions(left, shapes)) if usable else ():
            step = next((step for step in (1, 2) if layer.attempt(resized(base, axes, size + step))), None)
            if step:
                free[axes] = step
                left = [place for place in left if place not in axes]
                break
        else:
            left.pop(0)
    return free


def _companions(left: list[tuple[str, int]], shapes: Mapping[str, Shape]) -> Iterator[Axes]:
    """Sets of axes to try resizing together: the first of `left` alone, and then with others of its size."""
    name, axis = left[0]
    alike = [(other, place) for other, place in left if shapes[other][place] == shapes[name][axis]]
    yield (left[0],)
    yield tuple(
        (other, place) for other, place in alike if place - len(shapes[other]) == axis - len(shapes[name])
    )
    yield tuple((other, place) for other, place in alike if place == axis)
    yield tuple(alike)


def _cut_down(layer: Layer, base: LayerTrial, free: Mapping[Axes, int]) -> LayerTrial:
    open_axes = list(free)
    while open_axes and sum(base.values[name].size for name in layer.inputs) > _ELEMENTS:
        sizes = {axes: size_of(base.values, axes) for axes in open_axes}
        axes = max(sizes, key=sizes.__getitem__)
        smaller = resized(base, axes, size := max(sizes[axes] // 8, 1) * 2)
        if least_size(layer, axes) <= size < sizes[axes] and layer.attempt(smaller):
            base = smaller
        else:
            open_axes.remove(axes)
    return base
