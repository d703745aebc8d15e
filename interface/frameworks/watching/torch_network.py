"""Reading a multilayer perceptron out of a PyTorch module, however it is written."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from backproof.checks.loops.coverage import ModelRead
from backproof.checks.loops.perceptron import Perceptron
from backproof.checks.loops.recorder import positions
from backproof.frameworks.tracing import formula_of
from backproof.frameworks.watching.torch_state import as_array, tensors_in
from backproof.impl.backprop import Backprop
from backproof.theory.errors import InputError
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula
from backproof.theory.objective import IDENTITY

_PRODUCTS = {"linear", "matmul", "__matmul__", "mm", "mv", "dot", "inner", "addmm", "addmv", "einsum"}
_TRIALS, _MOST_ARRANGEMENTS = 4, 16
# The tolerance on the outputs: enough to tell arrangements of the parameters apart, and met in float32.
_AGREEMENT = 1e-3
NO_PERCEPTRON = "a model that is no multilayer perceptron"


class _Reached(Exception):
    """Carries the input of a layer out of the forward pass."""


class _Layer(NamedTuple):
    """A matrix product's name, and the indices of the parameters used from it up to the next product."""

    product: str
    parameters: list[int]


def read_network(model: Any, modes: Sequence[bool], sample: tuple[int, ...]) -> ModelRead:
    """`modes` are the `training` flags of its modules, and `sample` is the shape of one sample's input."""
    with torch.no_grad():
        copy = _copy(model, modes)
        shape, layers, normalised = _first_pass(copy, sample)
        activations, outside = [], ["no hidden layer"] * (len(layers) < 2)
        # A last log_softmax belongs to the loss.
        for layer in range(len(layers) - normalised):
            try:
                activations.append(Formula(formula_of(_after_layer(_copy(copy, modes), shape, layer)).expr))
            except InputError:
                outside.append(NO_PERCEPTRON)
        if outside:
            return ModelRead(activations, outside)
        *hidden, f = activations + [IDENTITY] * normalised
        if len(set(hidden)) > 1:
            return ModelRead(activations, ["activations that differ from layer to layer"])
        perceptron = _arranged(copy, shape, layers, hidden[0], f, normalised=normalised)
        return ModelRead(activations, [] if perceptron else [NO_PERCEPTRON], perceptron)


def _copy(model: Any, modes: Sequence[bool]) -> Any:
    # A tensor that is kept from a forward pass cannot be copied with its history.
    kept = [value for module in model.modules() for value in vars(module).values() if torch.is_tensor(value)]
    copy = deepcopy(model, {id(tensor): tensor.detach().cpu().clone() for tensor in kept}).cpu()
    for module, training in zip(copy.modules(), modes, strict=False):
        module.training = training
    return copy if _dtype(copy) == torch.float64 else copy.float()


def _dtype(model: Any) -> Any:
    return next(model.parameters()).dtype


def _intercepting(handle: Callable[[str, Callable[[], Any], Any], Any]) -> Any:
    """A block in which `handle` gets each PyTorch call: its name, the call itself, and its arguments."""

    def dispatch(mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return handle(getattr(function, "__name__", ""), lambda: function(*args, **(kwargs or {})), args)

    return type("Interceptor", (TorchFunctionMode,), {"__torch_function__": dispatch})()


def _first_pass(model: Any, sample: tuple[int, ...]) -> tuple[tuple[int, ...], list[_Layer], bool]:
    """A shape of input that the model accepts, its layers, and whether it ends in a log_softmax."""
    places = {p.untyped_storage().data_ptr(): i for i, p in enumerate(model.parameters())}
    layers: list[_Layer] = []
    names: list[str] = []

    def note(name: str, call: Callable[[], Any], args: Any) -> Any:
        result = call()
        names.append(name)
        if name in _PRODUCTS:
            layers.append(_Layer(name, []))
        # A view of a parameter, such as its transpose, is no use of it yet.
        if layers and torch.is_tensor(result) and result.untyped_storage().data_ptr() not in places:
            used = (places.get(tensor.untyped_storage().data_ptr()) for tensor in tensors_in(args))
            layers[-1].parameters.extend(i for i in used if i is not None)
        return result

    for shape in ((1, *sample), sample, (1, *sample, 1)):
        layers.clear()
        try:
            with _intercepting(note):
                model(torch.ones(shape, dtype=_dtype(model)))
        except Exception as error:
            failure = error
        else:
            return shape, layers, names[-1] == "log_softmax"
    raise failure


def _after_layer(model: Any, shape: tuple[int, ...], layer: int) -> Callable[[Any], Any]:
    """The function from a layer's output to the next layer's input, or to the model's output.

    The model is cut down to one unit in each layer, and a bias that it adds by hand is set to 0.
    """
    for module in model.modules():
        for parameter in module.parameters(recurse=False):
            first = parameter.data[(slice(1),) * parameter.ndim]
            parameter.data = first.clone() if isinstance(module, torch.nn.PReLU) else torch.zeros_like(first)

    def activation(t: Any) -> Any:
        if not torch.is_tensor(t):
            raise TypeError("a module takes a tensor")
        passed = 0

        def replace(name: str, call: Callable[[], Any], args: Any) -> Any:
            nonlocal passed
            if name == "__getitem__" and passed > layer and not torch.is_tensor(args[1]):
                return args[0]
            if name not in _PRODUCTS:
                return call()
            passed += 1
            if passed > layer + 1:
                raise _Reached(max(filter(torch.is_tensor, args), key=torch.numel))
            return t.reshape(-1, 1).clone() if passed > layer else t.new_zeros(1, 1)

        try:
            with _intercepting(replace):
                result = model.to(t.dtype)(t.new_zeros(shape))
        except _Reached as reached:
            (result,) = reached.args
        return result.reshape(-1)

    return activation


def _arranged(
    model: Any, shape: tuple[int, ...], layers: Sequence[_Layer], g: Formula, f: Formula, *, normalised: bool
) -> Perceptron | None:
    """The arrangement of the parameters that gives the model's own outputs, at random weights and inputs."""
    random, parameters = np.random.default_rng(0), list(model.parameters())
    if sorted(i for layer in layers for i in layer.parameters) != list(range(len(parameters))):
        return None
    for parameter in parameters:
        parameter.copy_(
            torch.tensor(random.normal(size=parameter.shape) / max(parameter.shape, default=1) ** 0.5)
        )
    inputs = random.normal(size=(_TRIALS, int(np.prod(shape))))
    outputs = np.array(
        [as_array(model(torch.tensor(x, dtype=_dtype(model)).reshape(shape))).ravel() for x in inputs]
    )
    weights = np.concatenate([as_array(parameter) for parameter in parameters], axis=None).astype(float)
    places = positions([parameter.shape for parameter in parameters])
    for arrangement in _arrangements(layers, places, inputs.shape[1]):
        perceptron = Perceptron(arrangement, g, f)
        if len({b is None for _, b in arrangement[:-1]}) == 1 and len(arrangement[-1][0]) == outputs.shape[1]:
            found = (
                Backprop(perceptron.objective(inputs, outputs))
                .forward(weights[perceptron.columns], order=0)
                .output
            )
            found = found - np.logaddexp.reduce(found, axis=1, keepdims=True) if normalised else found
            if np.allclose(found, outputs, 0, _AGREEMENT * np.nanstd(outputs), equal_nan=True):
                return perceptron
    return None


def _arrangements(
    layers: Sequence[_Layer], places: Sequence[Array], width: int
) -> Iterator[Sequence[tuple[Array, Array | None]]]:
    """Each layer's (W, b), in every way that the shapes allow. A matrix may be used either way round."""
    options = []
    for layer in layers:
        W, *biases = sorted((places[i] for i in layer.parameters), key=lambda x: (-x.size, -x.ndim)) or [
            np.empty(0)
        ]
        if not W.size or W.size % width or [b.size for b in biases] not in ([], [W.size // width]):
            return
        matrices = [W.reshape(-1, width), W.reshape(width, -1).T][: 1 if layer.product == "linear" else 2]
        options.append([(matrix, biases[0] if biases else None) for matrix in matrices])
        width = W.size // width
    for _, arrangement in zip(range(_MOST_ARRANGEMENTS), product(*options), strict=False):
        yield arrangement
