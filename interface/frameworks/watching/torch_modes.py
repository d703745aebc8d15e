"""Running PyTorch code in float64 whatever types it asks for, with the random numbers of an earlier run."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from backproof.frameworks.watching.torch_state import copied, wide_type, widened

# Random operators. Their draws depend on the dtype, so a float64 replay must reuse the recorded ones.
_DRAWS = {
    *("bernoulli", "bernoulli_", "exponential_", "multinomial", "native_dropout", "normal_", "rand"),
    *("rand_like", "randint", "randint_like", "randn", "randn_like", "random_", "randperm", "uniform_"),
}
PADDING = "embedding with padding"
Draws = list[tuple[str, Any]]


@cache
def _traits(operator: Any) -> tuple[str, bool]:
    """An operator's name, and whether its result shares the memory of its first argument."""
    name = operator.overloadpacket.__name__
    return name, name != "lift_fresh" and any(result.alias_info for result in operator._schema.returns)


class Drawing(TorchDispatchMode):  # type: ignore[misc]
    """Keeps the random numbers that are drawn."""

    def __init__(self) -> None:
        super().__init__()
        self.draws: Draws = []

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = operator(*args, **(kwargs or {}))
        if (name := _traits(operator)[0]) in _DRAWS:
            self.draws.append((name, _drawn(name, result).clone()))
        return result


class Float64(TorchDispatchMode):  # type: ignore[misc]
    """Runs code in float64, including its own casts and the tensors that it makes or holds.

    With `padding`, an embedding's padding row gets a gradient too, so that finite differences agree.

    `operators` are all that have run. `on_trained` leaves out those that plainly act on fixed data, such as
    the targets. Inside a Function's forward pass autograd is off and cannot tell, so there all count.
    """

    def __init__(self, draws: Draws | tuple[()] = (), *, padding: bool = False) -> None:
        super().__init__()
        self._draws, self._padding = list(reversed(draws)), padding
        self.operators: set[str] = set()
        self.on_trained: set[str] = set()

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, aliased = _traits(operator)
        self.operators.add(name)
        if not torch.is_grad_enabled() or any(getattr(arg, "requires_grad", False) for arg in args):
            self.on_trained.add(name)
        if aliased and operator.is_view:
            return operator(*args, **(kwargs or {}))
        args = [*args[:aliased], *map(_wide, args[aliased:])]
        kwargs = {key: value if key == "out" else _wide(value) for key, value in (kwargs or {}).items()}
        if name == "embedding" and len(args) > 2 and args[2] >= 0:
            self.operators.add(PADDING)
        if name == "embedding_dense_backward" and self._padding:
            args[3] = -1
        try:
            result = operator(*args, **kwargs)
        except RuntimeError:
            if aliased:
                raise
            # Some kernels lack float64. The finite differences measure the noise of float32, and allow for
            # it.
            result = operator(*copied(args, _single), **kwargs)
        # A kernel that is fused in the loop's dtype may make draws in float64 that were never recorded.
        if (
            self._draws
            and self._draws[-1][0] == name
            and self._draws[-1][1].shape == _drawn(name, result).shape
        ):
            result = _redrawn(name, self._draws.pop()[1], result, args)
        return result if aliased else copied(result, widened)


def _wide(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return widened(value)
    if isinstance(value, torch.dtype):
        return wide_type(value)
    return [_wide(item) for item in value] if isinstance(value, list) else value


def _single(tensor: Any) -> Any:
    return tensor.float() if tensor.dtype == torch.float64 else tensor


def _drawn(name: str, result: Any) -> Any:
    return result[1] if name == "native_dropout" else result


def _redrawn(name: str, drawn: Any, result: Any, args: Sequence[Any]) -> Any:
    if name == "native_dropout":
        return (args[0] * drawn / (1 - args[1]), drawn) if args[1] < 1 else result
    return result.copy_(drawn)
