"""The forward passes of one step, run again: in the loop's own dtype, in float64, and at other weights."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten

from backproof.checks.differences import NamedArrays
from backproof.checks.loops.arrays import norm
from backproof.checks.loops.backward import Differentiated
from backproof.frameworks.watching.torch_graph import advice_on, handwritten_nodes
from backproof.frameworks.watching.torch_modes import PADDING, Drawing, Draws, Float64
from backproof.frameworks.watching.torch_state import (
    Attributes,
    Chance,
    as_array,
    copied,
    epsilon,
    kept,
    tensors_in,
    widened,
)

# The gradient of the loss with respect to each output that has one, by its place among the outputs.
Cotangents = dict[int, Any]
_JUMPS = ("round", "floor", "ceil", "trunc", "sign", "argmax", "argmin", "bucketize", "fake_quantize")
# If a float64 replay's outputs differ from the loop's by more than this fraction, it computed something else.
_ANOTHER_PATH = 0.2
# An output at least this large is taken for a masked logit.
MASKED = 1e8


class NotRepeatable(Exception):
    """A replay of the forward pass does not give the loop's outputs."""


def flattened(output: Any) -> tuple[list[Any], Any]:
    """The parts of a model's output, and a function that puts such parts together again."""
    if isinstance(output, torch.Tensor):
        return [output], lambda parts: parts[0]
    parts, structure = tree_flatten(output)
    if structure.is_leaf() and hasattr(output, "__dict__"):
        parts, structure = tree_flatten(vars(output))
        return parts, lambda parts: SimpleNamespace(**structure.unflatten(parts))
    return parts, structure.unflatten


class Call:
    """All that is needed to repeat one call of a module."""

    def __init__(self, module: Any, method: str, args: Any, kwargs: Any) -> None:
        self.module, self.method, self.attributes = module, method, Attributes(module)
        self.arguments = copied((args, kwargs), lambda t: kept(t).requires_grad_(t.requires_grad))
        self.devices = {tensor.device for tensor in (*module.parameters(), *tensors_in((args, kwargs)))}
        kinds = {device.type for device in self.devices}
        self.autocast = {
            kind: torch.get_autocast_dtype(kind) for kind in kinds if torch.is_autocast_enabled(kind)
        }
        self.chance, self.is_random = Chance(self.devices), False
        self.outputs: list[Any] = []
        self.assemble: Any = None

    def returned(self, parts: Sequence[Any], assemble: Any) -> None:
        self.is_random, self.assemble = self.chance.is_spent, assemble
        self.outputs = [part.detach().clone() if isinstance(part, torch.Tensor) else None for part in parts]


@dataclass(eq=False)
class ForwardPass:
    """One forward pass with gradients on. It has its `call` only in a step that gets the full check.

    `chained` says that its input has a `grad_fn`, as when it is the output of another pass.
    """

    training: bool
    chained: bool
    samples: int
    rows: Any = None
    iteration: Any = None
    call: Call | None = None
    batches: Sequence[Any] = ()
    cotangents: Cotangents = field(default_factory=dict)


class Replay:
    """Runs a step's forward and backward passes again, on copies of the parameters.

    Where one output is computed from another, an observed cotangent already includes what flows back through
    the later output. `direct` cotangents do not.

    `failure` is the exception that the model raised in float64. `strays` says that its float64 outputs are
    far from the loop's, as with dropout inside a fused kernel.
    """

    def __init__(self, parameters: Mapping[str, Any], calls: Sequence[Call]) -> None:
        self.parameters, self.calls = parameters, calls
        self.trained = [name for name, parameter in parameters.items() if parameter.requires_grad]
        self.weights = {name: widened(parameter.detach().cpu()) for name, parameter in parameters.items()}
        self.operators: set[str] = set()
        self.strays = False
        self.failure: Exception | None = None
        self._draws: list[Draws] = [[] for _ in calls]
        self._advice = ""

    def leaves(self, weights: Mapping[str, Any] | None) -> dict[str, Any]:
        """Parameters to stand in for the model's: in float64 at these weights, or else copies."""
        return {
            name: torch.nn.Parameter(
                parameter.detach().clone()
                if weights is None
                else weights[name].to(parameter.device, copy=True),
                parameter.requires_grad,
            )
            for name, parameter in self.parameters.items()
        }

    def converter(self, leaves: Mapping[str, Any], *, wide: bool) -> Any:
        stand_ins = {id(self.parameters[name]): leaf for name, leaf in leaves.items()}

        def convert(tensor: Any) -> Any:
            if id(tensor) in stand_ins:
                return stand_ins[id(tensor)]
            if torch.nn.parameter.is_lazy(tensor):
                return tensor
            copy = widened(tensor.detach()).clone() if wide else tensor.detach().clone()
            if isinstance(tensor, torch.nn.Parameter):
                return torch.nn.Parameter(copy, tensor.requires_grad)
            # A model may change its input in place, which a leaf would not allow.
            return copy.requires_grad_().clone() if tensor.requires_grad else copy

        return convert

    def gradients(
        self, cotangents: Sequence[Cotangents], scaling: float, *, direct: bool
    ) -> tuple[NamedArrays, dict[str, float]]:
        """The gradient in float64, and each tensor's distance from the gradient in the loop's dtype.

        If the float64 replay fails, the gradient in the loop's dtype is returned in its place.
        """
        leaves, outputs = self.leaves(None), []
        for i, each in enumerate(cotangents):
            with self._running(i, leaves, Drawing() if self.calls[i].is_random else None) as found:
                outputs.append([found[place].detach().clone() for place in each])
                _backward(found, {place: x * scaling for place, x in each.items()}, direct=direct)
        own = self._slopes(leaves, scaling)
        try:
            wide, gaps = self._wide_gradients(cotangents, outputs, direct=direct)
        except NotRepeatable:
            self.strays, wide, gaps = True, own, [0.0] * len(outputs)
        except Exception as error:
            self.failure, wide, gaps = error, own, [0.0] * len(outputs)
        for call, each, again, gap in zip(self.calls, cotangents, outputs, gaps, strict=True):
            first = [call.outputs[place] for place in each]
            if not _distance(first, again) <= 8 * gap + 64 * max(map(epsilon, first)) * _distance(first):
                raise NotRepeatable
        return wide, {name: norm(own[name] - wide[name]) for name in own}

    def _wide_gradients(
        self, cotangents: Sequence[Cotangents], outputs: Sequence[Sequence[Any]], *, direct: bool
    ) -> tuple[NamedArrays, list[float]]:
        leaves, gaps = self.leaves(self.weights), []
        for i, (each, own) in enumerate(zip(cotangents, outputs, strict=True)):
            with self._running(i, leaves, mode := Float64(self._draws[i])) as found:
                self.operators |= mode.operators
                gaps.append(_distance(own, [found[place] for place in each]))
                _backward(found, each, direct=direct)
            if gaps[-1] > _ANOTHER_PATH * _distance(own) + 1e-3:
                raise NotRepeatable
        return self._slopes(leaves, 1), gaps

    def differentiated(
        self, cotangents: Sequence[Cotangents], slopes: NamedArrays | None, listed: set[int]
    ) -> Differentiated:
        """The outputs, weighted by the cotangents, as a function of the parameters whose ids are `listed`.

        `slopes` is their gradient, if that is known.
        """
        masks = self._masks()
        if self._hold_power_iterations() or PADDING in self.operators:
            slopes = None

        def leaves_at(point: NamedArrays) -> dict[str, Any]:
            return self.leaves(
                self.weights | {name: like(x, self.weights[name]) for name, x in point.items()}
            )

        def forward(point: NamedArrays) -> float:
            leaves, total = leaves_at(point), 0.0
            for i, each in enumerate(cotangents):
                with self._running(i, leaves, Float64(self._draws[i])) as found:
                    # A logit that is masked with −∞ has a cotangent of 0, and adds nothing.
                    terms = (found[j].detach().where(x != 0, 0) * x.conj() for j, x in each.items())
                    total += sum(float(term.real.sum()) for term in terms)
            return total

        def gradient(point: NamedArrays) -> NamedArrays:
            leaves = leaves_at(point)
            for i, each in enumerate(cotangents):
                with self._running(i, leaves, Float64(self._draws[i], padding=True)) as found:
                    self._advice = advice_on(handwritten_nodes(found[place] for place in each))
                    _backward(found, each, direct=True)
            return self._slopes(leaves, 1)

        def suspects() -> str:
            gradient(point)
            if self._advice:
                return self._advice
            if any(call.is_random for call in self.calls):
                return "look for detach() or .data, or a checkpoint that does not preserve the random state"
            return "look for detach(), .data or no_grad() in the forward pass, or a backward hook"

        point = {
            name: as_array(self.weights[name]) for name in self.trained if id(self.parameters[name]) in listed
        }
        jumps = jump_among(self.operators)
        return Differentiated(forward, gradient, point, slopes or gradient(point), masks, suspects, jumps)

    def _masks(self) -> dict[str, Any]:
        """0 on the rows of embeddings whose gradient is meant to differ from the slope, and 1 elsewhere.

        Those are the padding row, and all rows under `max_norm` or `scale_grad_by_freq`.
        """
        names = {id(parameter): name for name, parameter in self.parameters.items()}
        masks: dict[str, Any] = {}
        for module in {module for call in self.calls for module in call.attributes.modules}:
            if isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag) and id(module.weight) in names:
                rows = masks.setdefault(names[id(module.weight)], np.ones((len(module.weight), 1)))
                if module.max_norm is not None or module.scale_grad_by_freq:
                    rows[:] = 0
                elif module.padding_idx is not None:
                    rows[module.padding_idx] = 0
        return masks

    def _hold_power_iterations(self) -> bool:
        """Freeze spectral normalisation's vectors, as its gradient does. Return whether there were any."""
        held = False
        for attributes in (each for call in self.calls for each in call.attributes.modules.values()):
            if isinstance(buffers := attributes["_buffers"], dict) and {"_u", "weight_u"} & buffers.keys():
                attributes["training"], held = False, True
        return held

    @contextmanager
    def _running(self, index: int, leaves: Mapping[str, Any], mode: Any) -> Iterator[list[Any]]:
        """Run a call again, and yield its outputs.

        The modules keep their replayed state inside the block, since checkpointing reruns them in backward().
        """
        call, wide = self.calls[index], isinstance(mode, Float64)
        convert = self.converter(leaves, wide=wide)
        args, kwargs = copied(call.arguments, convert)
        with call.attributes.installed(convert), mode or nullcontext():
            call.chance.restore()
            with ExitStack() as casts:
                for kind, dtype in () if wide else call.autocast.items():
                    casts.enter_context(torch.autocast(kind, dtype, cache_enabled=False))
                output = getattr(call.module, call.method)(*args, **kwargs)
            yield flattened(output)[0]
        if isinstance(mode, Drawing):
            self._draws[index] = mode.draws

    def _slopes(self, leaves: Mapping[str, Any], scaling: float) -> NamedArrays:
        found = {name: leaves[name].grad for name in self.trained}
        slopes = {
            name: as_array(torch.zeros_like(leaves[name]) if x is None else x) for name, x in found.items()
        }
        return slopes if scaling == 1 else {name: x / scaling for name, x in slopes.items()}


@contextmanager
def undisturbed(parameters: Sequence[Any]) -> Iterator[None]:
    """A block for replays, after which the gradients and the random generators are as they were."""
    devices = {parameter.device for parameter in parameters}
    chance, gradients = Chance(devices), [parameter.grad for parameter in parameters]
    with ExitStack() as stack:
        stack.callback(chance.restore)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            stack.callback(setattr, parameter, "grad", gradient)
            parameter.grad = None
        for kind in {device.type for device in devices}:
            stack.enter_context(torch.autocast(kind, enabled=False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def jump_among(operators: Iterable[str]) -> str | None:
    """One of these operators that is piecewise constant, if there is any."""
    return min((name for name in operators if name.startswith(_JUMPS)), default=None)


def _backward(outputs: Sequence[Any], cotangents: Cotangents, *, direct: bool) -> None:
    roots = [outputs[place] for place in cotangents]
    given = [x.to(root.dtype) for root, x in zip(roots, cotangents.values(), strict=True)]
    for root, whole in () if direct or len(roots) == 1 else zip(roots, given, strict=True):
        root.register_hook(lambda _, whole=whole: whole)
    torch.autograd.backward(roots, given)


def _distance(tensors: Sequence[Any], others: Sequence[Any] | None = None) -> float:
    """The distance of `tensors` from `others`, or from 0. Huge entries, as masked logits, are left out."""
    total = 0.0
    for i, tensor in enumerate(tensors):
        first = as_array(tensor).astype(np.float64)
        gap = first if others is None else first - as_array(others[i])
        total += norm(np.where(np.abs(first) < MASKED, gap, 0)) ** 2
    return float(total**0.5)


def like(array: Any, tensor: Any) -> Any:
    """The reverse of `as_array`, for a tensor that is real or complex as this one is."""
    converted = torch.from_numpy(np.asarray(array))
    return torch.view_as_complex(converted) if tensor.is_complex() else converted
