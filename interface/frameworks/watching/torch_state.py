"""What a PyTorch forward pass depends on besides its arguments, kept so that it can be run again."""

import random
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from backproof.theory.formulas.arithmetic import Array

_WIDER = {torch.complex64: torch.complex128, torch.complex128: torch.complex128}


def wide_type(dtype: Any) -> Any:
    return torch.float64 if dtype.is_floating_point else _WIDER.get(dtype, dtype)


def widened(tensor: Any) -> Any:
    return tensor.to(wide_type(tensor.dtype))


def real(tensor: Any) -> Any:
    """Dense, detached, and with a complex number as two real ones, as optimizers take it."""
    tensor = tensor.detach()
    tensor = tensor if tensor.layout == torch.strided else tensor.to_dense()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def as_array(tensor: Any) -> Array:
    """The tensor as a NumPy array, which may share its memory. Half precision becomes float32."""
    tensor = real(tensor).cpu()
    return np.asarray((tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor).numpy())


def epsilon(tensor: Any) -> float:
    return float(torch.finfo(tensor.dtype).eps)


def copied(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Containers and generators are copied and tensors converted. Other objects are shared."""
    if isinstance(value, torch.Tensor):
        return convert(value)
    if type(value) in (list, tuple):
        return type(value)(copied(item, convert) for item in value)
    if type(value) in (dict, OrderedDict):
        return type(value)((key, copied(item, convert)) for key, item in value.items())
    if isinstance(value, deque):
        return deque((copied(item, convert) for item in value), value.maxlen)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(copied(item, convert) for item in value)
    if isinstance(value, torch.Generator):
        return value.clone_state()
    return (
        deepcopy(value)
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random)
        else value
    )


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def kept(tensor: Any) -> Any:
    """A copy of a tensor for a later replay. A parameter is not copied, as replays find it by identity."""
    return (
        tensor
        if isinstance(tensor, torch.nn.Parameter) or torch.nn.parameter.is_lazy(tensor)
        else tensor.detach().clone()
    )


class Chance:
    """The states of the random generators of PyTorch, NumPy and Python."""

    def __init__(self, devices: set[Any]) -> None:
        self._devices = [device for device in devices if device.type != "cpu"]
        self._torch = self._torch_states()
        self._numpy, self._python = np.random.get_state(), random.getstate()

    def _torch_states(self) -> list[Any]:
        others = [torch.get_device_module(device).get_rng_state(device) for device in self._devices]
        return [torch.get_rng_state(), *others]

    @property
    def is_spent(self) -> bool:
        """Whether PyTorch has drawn random numbers since these states were taken."""
        return not all(map(torch.equal, self._torch, self._torch_states()))

    def restore(self) -> None:
        torch.set_rng_state(self._torch[0])
        for device, state, now in zip(self._devices, self._torch[1:], self._torch_states()[1:], strict=True):
            # Setting the state makes cuDNN draw a new seed for its recurrent layers, even if it is the same.
            if not torch.equal(state, now):
                torch.get_device_module(device).set_rng_state(state, device)
        np.random.set_state(self._numpy)
        random.setstate(self._python)


class Attributes:
    """The attributes of a model's modules at one moment: buffers, modes, and whatever else they keep.

    A replay runs on the user's own modules, so that closures and a penalty over `model.parameters()` see the
    replay's weights. Each module gets a temporary `__dict__`, so its real one is never changed.
    """

    def __init__(self, model: Any) -> None:
        self.modules = {module: _attributes(vars(module), kept) for module in model.modules()}
        # A scripted module keeps its state in C++.
        self._scripted = {
            module: {"training": module.training, **copied(_own_tensors(module), kept)}
            for module in self.modules
            if isinstance(module, torch.jit.ScriptModule)
        }

    @contextmanager
    def installed(self, convert: Callable[[Any], Any]) -> Iterator[None]:
        with ExitStack() as undo:
            for module, attributes in self.modules.items():
                if module in self._scripted:
                    for name, value in self._scripted[module].items():
                        undo.callback(setattr, module, name, getattr(module, name))
                        setattr(module, name, copied(value, convert))
                else:
                    undo.callback(object.__setattr__, module, "__dict__", vars(module))
                    object.__setattr__(module, "__dict__", _attributes(attributes, convert))
            yield


def _attributes(attributes: Mapping[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    return {name: value if "_hooks" in name else copied(value, convert) for name, value in attributes.items()}


def _own_tensors(module: Any) -> dict[str, Any]:
    return dict([*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)])
