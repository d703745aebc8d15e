"""Running a PyTorch layer in any dtype and memory layout. The user's module is never touched."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from backproof.checks.kernels.kernel import OVERWRITES_UPSTREAM, KernelError
from backproof.checks.layers.layer import (
    REFERENCE,
    BackwardError,
    Handling,
    Layer,
    LayerTrial,
    Response,
    first_that_runs,
    is_real,
    largest,
    output_names,
)
from backproof.checks.layers.parts import Parts
from backproof.frameworks.activation_modules import is_module
from backproof.frameworks.calling import dispatch_mode, user_code
from backproof.frameworks.torch_parts import torch_parts
from backproof.impl.precision import to_numpy
from backproof.theory.formulas.arithmetic import Array

# A way to run a layer: in float64, with the layer's own casts to narrower types replaced by casts to float64.
_WIDENED = "widened"
_LAYOUTS = (Handling.TRANSPOSED, Handling.STRIDED)
# A parameter larger than this is not copied in again if it has not changed.
_LARGE = 2**14


class TorchLayer:
    def __init__(self, code: Any, name: str, arguments: Mapping[str, Any], by_keyword: bool) -> None:
        self._by_keyword, self._way, self._drew, self._narrowed = by_keyword, "float64", False, False
        paths, self._structure = pytree.tree_flatten_with_path(dict(arguments))
        self._leaves = {_path_name(path): _as_tensor(leaf) for path, leaf in paths}
        inputs = {key: leaf for key, leaf in self._leaves.items() if isinstance(leaf, torch.Tensor)}
        self._copies: dict[str, Any] = {}
        self._loaded: dict[tuple[str, str], tuple[Array, int]] = {}
        self._module, self._call = self._own_copy(code)
        # A parameter may share its name with an argument.
        self._state = {
            f"self.{key}" if key in inputs else key: key
            for key, _ in (*self._module.named_parameters(), *self._module.named_buffers())
        }
        state = {key: _tensor_at(self._module, place) for key, place in self._state.items()}
        self._tensors = inputs | state
        layer = Layer(
            name,
            {key: _array(tensor) for key, tensor in self._tensors.items()},
            tuple(inputs),
            tuple(
                key for key, tensor in state.items() if tensor.requires_grad and tensor.is_floating_point()
            ),
            frozenset(key for key, tensor in inputs.items() if tensor.requires_grad),
            self._run,
            "float64",
            frozenset(str(tensor.dtype).removeprefix("torch.") for tensor in self._tensors.values()),
        )
        self._layer = self._settled(layer)

    def layer(self) -> Layer:
        return self._layer

    def parts(self, trial: LayerTrial) -> Parts:
        dtype = "float64" if self._way == "float64" else "float32"
        with self._isolated(), user_code():
            module, tensors = self._prepared(trial, dtype)
            copies = {name: tensors[name].clone() for name in self._layer.inputs}
            sources = [copies.get(name, tensors[name]) for name in trial.wanted]
            return torch_parts(lambda: self._outputs(module, copies), sources)

    def _own_copy(self, code: Any) -> tuple[Any, Callable[..., Any]]:
        """A module that holds the parameters, and a function of a copy of it and of the arguments."""
        owner: Any = getattr(code, "__self__", None)
        if not (is_module(code) or is_module(owner)):
            return torch.nn.Module(), lambda module, *args, **keywords: code(*args, **keywords)
        method = "__call__" if is_module(code) else code.__name__
        self._call = lambda module, *args, **keywords: getattr(module, method)(*args, **keywords)
        with self._isolated(), user_code():
            module = _copied(code if is_module(code) else owner).cpu()
            if any(map(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
                self._outputs(module, {})
        return module, self._call

    def _settled(self, layer: Layer) -> Layer:
        """The layer with the facts that only running it shows: its widest dtype, and whether it is random."""
        ways = ("float64", _WIDENED, "float32")
        way = first_that_runs(layer, lambda way: setattr(self, "_way", way), ways)
        if way == "float64":
            rng = np.random.default_rng(0)
            inputs = {name: x for name in layer.inputs if is_real(x := layer.examples[name])}
            given = LayerTrial(layer.examples, layer.parameters)
            inside = given.having({name: rng.uniform(0.1, 0.9, x.shape) for name, x in inputs.items()})
            self._way = _WIDENED if self._widening_helps(layer, [inside, given]) else way
        handlings = tuple(
            each for each in Handling if each is not Handling.PLAIN and not (self._drew and each in _LAYOUTS)
        )
        widest = "float32" if way == "float32" else "float64"
        return replace(
            layer, widest=widest, handlings=handlings, is_random=self._drew, state_after=self._state_after
        )

    def _state_after(self, trial: LayerTrial) -> dict[str, Array]:
        self._run(trial, REFERENCE, False)
        buffers = dict(self._copies[self._layer.widest].named_buffers())
        return {name: _array(buffers[place]) for name, place in self._state.items() if place in buffers}

    def _widening_helps(self, layer: Layer, trials: Sequence[LayerTrial]) -> bool:
        """Whether the code casts to a narrower type, and is the same function without those casts."""
        for trial in trials:
            self._way = "float64"
            if plain := layer.attempt(trial):
                self._way = _WIDENED
                try:
                    wide = layer.attempt(
                        replace(trial, wanted=(*trial.wanted, *layer.inputs[:1])), backward=True
                    )
                except BackwardError:
                    return False
                pairs = zip(plain.outputs.values(), wide.outputs.values(), strict=True) if wide else ()
                return (
                    bool(wide) and self._narrowed and all(largest(a - b) <= largest(a) / 16 for a, b in pairs)
                )
        return False

    def _run(self, trial: LayerTrial, dtype: str, backward: bool) -> Response:
        way = self._way if dtype == REFERENCE else dtype
        dtype = "float64" if way == _WIDENED else way
        with self._isolated(), dispatch_mode(self._widen) if way == _WIDENED else nullcontext():
            with user_code():
                module, tensors = self._prepared(trial, dtype)
                # Code that works in place gets a copy, since PyTorch refuses to overwrite a leaf.
                laid = {
                    name: _laid_out(tensors[name], trial.handling) for name in self._leaves if name in tensors
                }
                outputs = self._outputs(module, laid)
                values = dict(zip(output_names(len(outputs)), map(_array, outputs), strict=True))
                if trial.handling is Handling.INTERLEAVED:
                    self._outputs(module, {name: _another(tensors[name]) for name in laid})
            wanted = {name: tensors[name] for name in trial.wanted if tensors[name].requires_grad}
            return Response(values, _gradients(trial, outputs, wanted) if backward else {})

    def _prepared(self, trial: LayerTrial, dtype: str) -> tuple[Any, dict[str, Any]]:
        """The module in this dtype with the trial's parameters, and every tensor by name."""
        kind = getattr(torch, dtype)
        if dtype not in self._copies:
            self._copies[dtype] = _copied(self._module).to(kind)
        module, tensors = self._copies[dtype], {}
        for name, x in trial.values.items():
            own = kind if self._tensors[name].is_floating_point() else self._tensors[name].dtype
            if name not in self._state:
                tensors[name] = torch.tensor(x, dtype=own)
                continue
            tensors[name] = tensor = _tensor_at(module, self._state[name])
            before, version = self._loaded.get((dtype, name), (None, 0))
            if not (x is before and x.size > _LARGE and version == tensor._version):
                tensor.data = torch.tensor(x, dtype=own)
                self._loaded[dtype, name] = x, tensor._version
        for name, tensor in tensors.items():
            if tensor.is_leaf and tensor.is_floating_point():
                tensor.requires_grad_(name in trial.wanted)
        return module, tensors

    def _outputs(self, module: Any, tensors: Mapping[str, Any]) -> list[Any]:
        leaves = [tensors.get(name, leaf) for name, leaf in self._leaves.items()]
        arguments = pytree.tree_unflatten(leaves, self._structure)
        result = (
            self._call(module, **arguments) if self._by_keyword else self._call(module, *arguments.values())
        )
        outputs = [
            y for y in pytree.tree_leaves(result) if isinstance(y, torch.Tensor) and y.is_floating_point()
        ]
        if not outputs:
            raise KernelError("returns no real PyTorch tensor") from TypeError()
        return outputs

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        """Each call makes the same random draws, and the user's generator is left as it was."""
        generator = torch.default_generator
        users = generator.get_state()
        start = generator.manual_seed(0).get_state()
        try:
            with torch.inference_mode(False), torch.enable_grad():
                yield
        finally:
            self._drew = self._drew or not torch.equal(start, generator.get_state())
            generator.set_state(users)

    def _widen(self, operator: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        def widened(value: Any) -> Any:
            kind = value.dtype if isinstance(value, torch.Tensor) else value
            if kind not in (torch.float32, torch.float16, torch.bfloat16):
                return value
            self._narrowed = True
            return value.double() if isinstance(value, torch.Tensor) else torch.float64

        # An operation that overwrites or views its first argument must get that tensor, not a widened copy.
        kept = 1 if operator._schema.is_mutable or operator.is_view else 0
        rest, keywords = pytree.tree_map_only((torch.Tensor, torch.dtype), widened, (args[kept:], keywords))
        return operator(*args[:kept], *rest, **keywords)


def _gradients(trial: LayerTrial, outputs: Sequence[Any], wanted: Mapping[str, Any]) -> dict[str, Array]:
    reached = {place: y for place, y in enumerate(outputs) if y.requires_grad}
    upstream = [
        torch.tensor(trial.upstream(place, tuple(y.shape)), dtype=y.dtype) for place, y in reached.items()
    ]
    given = [_upstream_laid_out(each, trial.handling) for each in upstream]
    found = [None] * len(wanted)
    if reached and wanted:
        try:
            with user_code():
                found = _backward(list(reached.values()), list(wanted.values()), given)
        except KernelError as error:
            raise BackwardError(str(error)) from error.__cause__
    if not all(map(torch.equal, given, upstream)):
        raise BackwardError(OVERWRITES_UPSTREAM)
    zeros = {name: np.zeros(trial.values[name].shape) for name in trial.wanted}
    return zeros | {name: _array(each) for name, each in zip(wanted, found, strict=True) if each is not None}


def _backward(outputs: list[Any], wanted: list[Any], upstream: list[Any]) -> Any:
    """The gradients of `wanted`, by `autograd.grad` where possible.

    `autograd.backward` would also fill the `grad` of the user's tensors that a function has captured. It is
    used only for a reentrant checkpoint, which does not support `autograd.grad`.
    """
    if not _is_reentrant(outputs):
        return torch.autograd.grad(outputs, wanted, upstream, allow_unused=True)
    for tensor in wanted:
        tensor.grad = None
    torch.autograd.backward(outputs, upstream)
    return [tensor.grad for tensor in wanted]


def _is_reentrant(outputs: Sequence[Any]) -> bool:
    nodes, seen = {y.grad_fn for y in outputs}, {None}
    while nodes := nodes - seen:
        seen |= nodes
        nodes = {earlier for node in nodes for earlier, _ in node.next_functions}
    return any(type(node).__name__ == "CheckpointFunctionBackward" for node in seen)


def _laid_out(x: Any, handling: Handling) -> Any:
    if handling is Handling.TRANSPOSED and x.ndim > 1:
        return x.transpose(0, -1).contiguous().transpose(0, -1)
    if handling in _LAYOUTS and x.ndim:
        # Taking the odd columns gives the tensor both a stride of 2 and a storage offset.
        return x.new_ones(*x.shape[:-1], 2 * x.shape[-1] + 1)[..., 1::2].copy_(x)
    return x.clone()


def _upstream_laid_out(upstream: Any, handling: Handling) -> Any:
    if handling is Handling.EXPANDED_UPSTREAM and upstream.numel():
        return upstream.flatten()[0].clone().expand(upstream.shape)
    return _laid_out(
        upstream, Handling.TRANSPOSED if handling is Handling.TRANSPOSED_UPSTREAM else Handling.PLAIN
    )


def _another(x: Any) -> Any:
    """An input for a second forward pass: the same values reordered, so that they stay in the domain."""
    return x.flatten().roll(1).reshape(x.shape) if x.requires_grad else x.clone()


def _copied(module: Any) -> Any:
    """A deep copy. `deepcopy` alone refuses a module that keeps a computed tensor, as `weight_norm` does."""
    held = [x for part in module.modules() for x in vars(part).values() if isinstance(x, torch.Tensor)]
    return deepcopy(module, {id(x): x.detach().clone() for x in held if not x.is_leaf})


def _tensor_at(module: Any, place: str) -> Any:
    for part in place.split("."):
        module = getattr(module, part)
    return module


def _as_tensor(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return torch.tensor(leaf)
    return leaf.cpu() if isinstance(leaf, torch.Tensor) else leaf


def _array(tensor: Any) -> Array:
    if tensor.is_complex():
        raise KernelError("uses complex tensors, which cannot be audited")
    values = to_numpy(tensor.to_dense() if tensor.is_sparse else tensor)[0]
    return values.astype(np.float64 if tensor.is_floating_point() else values.dtype)


def _path_name(path: Sequence[Any]) -> str:
    return f"{path[0].key}{pytree.keystr(tuple(path[1:]))}"
