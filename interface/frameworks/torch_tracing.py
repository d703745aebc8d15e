"""Follows the operations that PyTorch runs, with an expression for each element of each tensor."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from backproof.checks.kernels.kernel import KernelError
from backproof.frameworks.calling import Function, dispatch_mode
from backproof.frameworks.elements import (
    MOST_ELEMENTS,
    Elements,
    accumulated,
    combined,
    contracted,
    elementwise,
    inputs,
    mapped,
    moved,
    reduced,
)
from backproof.frameworks.operations import ATEN, torch_name, torch_operation, unknown
from backproof.theory.formulas.expression import Expr

SHAPE_ONLY = {"zeros_like", "ones_like", "full_like", "empty_like", "new_zeros", "new_ones", "new_full"}
MOVES = {"cat", "stack", "flip", "repeat", "roll", "index", "index_select", "gather"}
REDUCTIONS = {
    "sum": "add",
    "mean": "add",
    "prod": "mul",
    "amax": "max",
    "amin": "min",
    "max": "max",
    "min": "min",
}
PRODUCTS = {"dot", "mv", "mm", "bmm", "addmm"}
# Stands for the indices that `max` returns. It is the symbol of no input, so a result that uses it is
# refused.
_POSITION = Expr("param", value=-1)


class _Selection(NamedTuple):
    """A tensor such as x[x < 0]. `elements` are what it would hold at every position, selected or not."""

    mask: Elements
    elements: Elements


def trace_torch(function: Function, x: Any, symbols: Mapping[Any, Elements]) -> Expr:
    """`symbols` are the elements of other tensors that are to be followed, such as parameters."""
    tracer = _Tracer()
    for tensor, elements in {x: inputs(tuple(x.shape)), **symbols}.items():
        tracer.write(tensor, elements)
    with torch.no_grad(), dispatch_mode(tracer.step):
        y = function(x)
    return elementwise(tracer.read(x if y is None else y), tuple(x.shape))


class _Tracer:
    """Keeps the expressions by storage, so that a view needs no rule, and sees writes to its base."""

    def __init__(self) -> None:
        self._storages: dict[Any, tuple[Any, Elements]] = {}
        self._selections: dict[Any, _Selection] = {}

    def follows(self, tensor: Any) -> bool:
        return tensor.untyped_storage() in self._storages or tensor.untyped_storage() in self._selections

    def read(self, tensor: Any) -> Elements:
        if tensor.untyped_storage() in self._selections:
            raise KernelError("picks elements with a mask, and does not put them back with the same mask")
        if tensor.numel() > MOST_ELEMENTS or tensor.is_complex():
            raise KernelError(f"uses a tensor that is complex, or has over {MOST_ELEMENTS:,} elements")
        numbers = np.array(tensor.tolist(), object).reshape(tuple(tensor.shape))
        if not self.follows(tensor):
            return numbers
        dtype, stored = self._storages[tensor.untyped_storage()]
        if dtype != tensor.dtype:
            raise KernelError("reads the bits of one type of number as another")
        elements = np.asarray(stored[_offsets(tensor)], object)
        return np.where(np.equal(elements, np.array(None)), numbers, elements)

    def write(self, tensor: Any, elements: Any) -> None:
        storage = tensor.untyped_storage()
        blank = np.full(storage.nbytes() // tensor.element_size(), None)
        stored = self._storages.setdefault(storage, (tensor.dtype, blank))[1]
        stored[_offsets(tensor).ravel()] = np.broadcast_to(elements, tuple(tensor.shape)).ravel()

    def step(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name, parameters = torch_name(operator), operator._schema.arguments
        given = dict(zip((p.name for p in parameters), args, strict=False)) | kwargs
        if given.get("training", torch.Tag.nondeterministic_seeded in operator.tags and "rrelu" not in name):
            raise KernelError("draws random numbers (for a module, call its eval method first)")
        viewing = operator.is_view or torch.Tag.inplace_view in operator.tags or name == "_unsafe_view"
        if viewing or name in SHAPE_ONLY or not any(map(self.follows, _tensors(given.values()))):
            return operator(*args, **kwargs)
        if name in ("_local_scalar_dense", "is_nonzero", "any", "all"):
            raise KernelError("turns a tensor into a Python number or a truth value (use torch.where)")
        given = {p.name: given.get(p.name, p.default_value) for p in parameters if not p.is_out}
        masks = given.get("indices", [])
        if len(masks) == 1 and masks[0].dtype == torch.bool:
            return self._masked(operator, args, given)
        if name in ATEN and (name not in REDUCTIONS or "other" in given):
            return self._pointwise(operator, args, kwargs, given)
        elements = self._rearranged(name, operator, given)
        result = operator(*args, **kwargs)
        results = result if isinstance(result, tuple) else [result]
        if not results[0].is_floating_point():
            raise unknown(f"{name} on whole numbers")
        for tensor, each in zip(results, [elements, _POSITION], strict=False):
            self.write(tensor, each)
        return result

    def _pointwise(self, operator: Any, args: Any, kwargs: Any, given: dict[str, Any]) -> Any:
        tensors = {key: value for key, value in given.items() if torch.is_tensor(value)}
        mask = next(
            (s.mask for t in tensors.values() if (s := self._selections.get(t.untyped_storage()))), None
        )
        arrays = [self.read(t) if mask is None else self._spread(t, mask) for t in tensors.values()]
        result = operator(*args, **kwargs)
        output = result[0] if isinstance(result, tuple) else result

        def one(*elements: Any) -> Expr:
            return torch_operation(
                operator, given | dict(zip(tensors, elements, strict=True)), str(output.dtype)
            )

        if mask is None:
            self.write(output, mapped(one, *arrays))
        else:
            self._selections[output.untyped_storage()] = _Selection(mask, mapped(one, *arrays))
        return result

    def _masked(self, operator: Any, args: Any, given: dict[str, Any]) -> Any:
        """x[mask], or x[mask] = values."""
        mask, whole = self.read(given["indices"][0]), self.read(given["self"])
        if mask.shape != whole.shape or given.get("accumulate"):
            raise unknown(torch_name(operator))
        values = self._spread(given["values"], mask) if "values" in given else None
        result = operator(*args)
        if values is None:
            self._selections[result.untyped_storage()] = _Selection(mask, whole)
        else:
            self.write(result, combined("where", mask, values, whole))
        return result

    def _spread(self, tensor: Any, mask: Elements) -> Elements:
        """The elements of a selection by this mask at every position, or a single number."""
        selection = self._selections.get(tensor.untyped_storage())
        entire = tensor.nbytes == tensor.untyped_storage().nbytes()
        if selection and entire and np.array_equal(selection.mask, mask):
            return selection.elements
        if tensor.numel() != 1:
            raise KernelError("combines elements that were picked with different masks")
        return self.read(tensor).reshape(())

    def _rearranged(self, name: str, operator: Any, given: dict[str, Any]) -> Elements:
        """The result of an operation that moves or combines elements, as in the sum of a series."""
        first, *others = _tensors(given.values())
        if name in MOVES:
            if any(self.follows(each) for each in others if not each.is_floating_point()):
                raise KernelError("looks values up at a position that depends on the input")
            key, sources = next(iter(given.items()))

            def move(serials: list[Any]) -> list[Any]:
                tensors = [torch.tensor(each, dtype=torch.float64) for each in serials]
                return [operator(**given | {key: tensors if isinstance(sources, list) else tensors[0]})]

            return moved(move, [self.read(each) for each in _tensors([sources])])[0]
        array = self.read(first)
        if name in PRODUCTS:
            left, right = [array, *map(self.read, others)][-2:]
            if right.ndim > 1:
                left, right = left[..., :, None, :], right.swapaxes(-1, -2)[..., None, :, :]
            product = contracted(left, right)
            if name != "addmm":
                return product
            return combined(
                "add", combined("mul", product, given["alpha"]), combined("mul", array, given["beta"])
            )
        axes = [*np.ravel(given["dim"])] if given.get("dim") not in (None, []) else [*range(array.ndim)]
        if name in ("cumsum", "cumprod"):
            return accumulated(REDUCTIONS[name.removeprefix("cum")], array, axes[0])
        if name in ("_softmax", "logsumexp"):
            total = reduced("add", powers := combined("exp", array), axes, given.get("keepdim", True))
            return combined("div", powers, total) if name == "_softmax" else combined("log", total)
        if name not in REDUCTIONS:
            raise unknown(name)
        result = reduced(REDUCTIONS[name], array, axes, given.get("keepdim", False))
        return combined("div", result, array.size // result.size) if name == "mean" else result


def _tensors(arguments: Any) -> list[Any]:
    listed = (each for value in arguments for each in (value if isinstance(value, list) else [value]))
    return [each for each in listed if torch.is_tensor(each)]


def _offsets(tensor: Any) -> Any:
    """Where each element lies in the storage."""
    grid = np.indices(tuple(tensor.shape))
    return np.asarray(tensor.storage_offset() + np.tensordot(tensor.stride(), grid, 1)).astype(int)
