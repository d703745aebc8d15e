"""A `torch.nn.Module` as a function of a flat tensor of any dtype. The user's module is never touched."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any, cast

from backproof.checks.kernels.kernel import KernelError
from backproof.frameworks.calling import Function, user_code
from backproof.theory.errors import InputError

# Shapes of input that a module may require: rows, sequences or images. 0 marks the axis of its channels.
_PLAIN_SHAPES = ((5,), (5, 3), (2, 3, 5), (2, 3, 2, 5))
_CHANNEL_SHAPES = ((5, 0), (2, 0, 5), (2, 0, 3, 5), (2, 5, 0), (2, 3, 5, 0))


def is_module(thing: Any) -> bool:
    return "torch" in sys.modules and isinstance(thing, sys.modules["torch"].nn.Module)


def name_of(thing: Any) -> str:
    if is_module(thing):
        return f"{type(thing).__name__}({thing.extra_repr()})"
    if (
        getattr(thing, "__name__", None) == "apply"
        and (owner := getattr(thing, "__self__", None)) is not None
    ):
        return name_of(owner)
    return str(getattr(thing, "__name__", None) or name_of(getattr(thing, "func", type(thing))))


def as_function(thing: Any, *, evaluating: bool = True) -> Function:
    """The function that a module, a module's class or an autograd `Function` stands for."""
    if isinstance(thing, type) and (torch := sys.modules.get("torch")):
        if issubclass(thing, torch.autograd.Function):
            thing = cast(Any, thing).apply
        elif issubclass(thing, torch.nn.Module):
            thing = _attempt(thing, f"{thing.__name__}()", "Pass an instance of it")
    if not callable(thing):
        raise InputError(f"An implementation is a function or a module, not a {type(thing).__name__}.")
    function: Function = _flattened(thing, evaluating) if is_module(thing) else thing
    return function


def tensors_of(module: Any) -> dict[str, Any]:
    return dict([*module.named_parameters(), *module.named_buffers()])


class Flattened:
    """A module's first channel, as a function of a flat tensor.

    `shape` is that of an input that the module takes, with 0 for its `channels`. If `cut`, the module that
    runs has only the first channel's parameters, and otherwise each channel is given the same input.
    """

    def __init__(self, whole: Any, shape: tuple[int, ...], channels: int = 0, cut: bool = False) -> None:
        self.whole, self._shape, self._channels, self._cut = whole, shape, channels, cut
        self._copies: dict[Any, Any] = {}

    @property
    def example_shape(self) -> tuple[int, ...]:
        return tuple(size or self._channels for size in self._shape)

    def first_channel(self, tensor: Any) -> Any:
        return tensor[tuple(slice(1 if size == self._channels else None) for size in tensor.shape)]

    def in_dtype(self, dtype: Any) -> Any:
        if dtype not in self._copies:
            copy = deepcopy(self.whole)
            for tensor in tensors_of(copy).values() if self._cut else ():
                tensor.data = self.first_channel(tensor.data).clone()
            self._copies[dtype] = copy.to(dtype)
        return self._copies[dtype]

    def __call__(self, x: Any) -> Any:
        if not isinstance(x, sys.modules["torch"].Tensor):
            raise TypeError("a module takes a tensor")
        x = x.reshape(-1, *[1] * (len(self._shape) - 1))
        if self._cut or not self._channels:
            return self.in_dtype(x.dtype)(x).reshape(-1)
        repeated = x.repeat([1 if size else self._channels for size in self._shape])
        return self.in_dtype(x.dtype)(repeated).select(self._shape.index(0), 0).reshape(-1)

    def is_faithful(self) -> bool:
        """Whether this flat form agrees with the original module on a random input of `example_shape`."""
        import torch

        with suppress(KernelError), user_code(), torch.random.fork_rng(devices=[]), torch.no_grad():
            x = torch.randn(
                self.example_shape, generator=torch.Generator().manual_seed(0), dtype=torch.float32
            )
            y = deepcopy(self.whole).float()(x.clone())
            first = tuple(slice(None if size else 1) for size in self._shape)
            some, expected = (each[first].reshape(-1)[1:] for each in (x, y))
            got = self(some.clone())
            shaped = y.shape == x.shape and got.shape == some.shape
            return bool(shaped and torch.allclose(got, expected, 1e-4, 1e-6, equal_nan=True))
        return False


def _flattened(module: Any, evaluating: bool) -> Flattened:
    """The module in the first layout that reproduces it. If none does, it gets the flat tensor unchanged."""
    whole = _attempt(lambda: deepcopy(module).cpu(), f"Copying {name_of(module)}", "Pass its forward method")
    if evaluating:
        whole.eval()
    return next(filter(Flattened.is_faithful, _layouts(whole)), Flattened(whole, _PLAIN_SHAPES[0]))


def _layouts(whole: Any) -> Iterator[Flattened]:
    yield from (Flattened(whole, shape) for shape in _PLAIN_SHAPES)
    sizes = {size for tensor in tensors_of(whole).values() for size in tensor.shape if size > 1}
    for cut in (True, False):
        for channels in sorted(sizes, reverse=True):
            yield from (Flattened(whole, shape, channels, cut) for shape in _CHANNEL_SHAPES)


def _attempt(action: Any, what: str, remedy: str) -> Any:
    try:
        with user_code():
            return action()
    except KernelError as error:
        raise InputError(f"{what} {error}. {remedy}.") from error
