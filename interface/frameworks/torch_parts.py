"""The operations that a PyTorch layer runs, passed to the proof of (A1) by parts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch.utils import _pytree as pytree

from backproof.checks.layers import shifts
from backproof.checks.layers.parts import Dependent, Entrywise, Parts, Shifted, Smooth, Unproved
from backproof.frameworks.calling import dispatch_mode
from backproof.frameworks.operations import torch_name, torch_operation
from backproof.impl.precision import to_numpy

_OPERATIONS = {
    "keeps": """view _unsafe_view _reshape_alias t transpose permute expand squeeze unsqueeze slice select
        split split_with_sizes unsafe_split unbind narrow diagonal unfold flip roll repeat
        index index_select gather embedding sum mean cumsum""",
    "smooth": """sub rsub neg addcmul lerp where masked_fill copy fill cat stack tril triu prod glu
        constant_pad_nd reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d avg_pool2d
        avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d upsample_nearest1d upsample_nearest2d
        upsample_linear1d upsample_bilinear2d pixel_shuffle pixel_unshuffle im2col col2im _log_softmax
        logsumexp var_mean mse_loss huber_loss soft_margin_loss binary_cross_entropy_with_logits""",
    "product": """mm bmm addmm baddbmm mv addmv dot _trilinear convolution
        _scaled_dot_product_flash_attention_for_cpu""",
    "positive": "_softmax",
    "nonnegative": "_safe_softmax var",
    **{name: name for name in ("add", "mul", "div", "pow")},
}
_RULES = {name: rule for rule, names in _OPERATIONS.items() for name in names.split()}
# These are smooth if the argument named here is positive.
_GUARDED = dict.fromkeys(("native_layer_norm", "native_group_norm", "native_batch_norm"), "eps")
_GUARDED["smooth_l1_loss"] = "beta"
_SHAPE_ONLY = {
    "zeros_like",
    "ones_like",
    "full_like",
    "new_zeros",
    "new_ones",
    "new_full",
    "rand_like",
    "randn_like",
}
_RESHAPES = {"view", "_unsafe_view", "squeeze", "unsqueeze", "expand", "_to_copy"}
_FILLS = {"bernoulli", "exponential", "uniform", "normal", "zero", "fill", "copy"}
_ESCAPES = {
    "numpy",
    "tolist",
    "__array__",
    "__dlpack__",
    "data_ptr",
    "item",
    "__bool__",
    "__float__",
    "__int__",
}
_UNSEEN = Unproved("computes outside PyTorch, or turns a tensor into a Python number")


def torch_parts(call: Callable[[], Sequence[Any]], sources: Sequence[Any]) -> Parts:
    """`call` runs the layer, whose inputs and parameters are `sources`."""
    tracer = _PartsTracer()
    for tensor in sources:
        tracer.write(tensor, Entrywise(Smooth()))

    def escape(mode: Any, function: Any, types: Any, args: Sequence[Any] = (), keywords: Any = None) -> Any:
        if getattr(function, "__name__", "") in _ESCAPES and tracer.depends(args[0]):
            tracer.parts.doubt = _UNSEEN
        return function(*args, **(keywords or {}))

    watch = type("Escapes", (torch.overrides.TorchFunctionMode,), {"__torch_function__": escape})
    with watch(), dispatch_mode(tracer.step):
        outputs = call()
    return tracer.parts.finish([tracer.read(y) for y in outputs])


class _PartsTracer:
    """Records what is known of each tensor by its storage and view, so that a write reaches every view."""

    def __init__(self) -> None:
        self.parts = Parts()
        self._known: dict[Any, dict[Any, Dependent]] = defaultdict(dict)

    def depends(self, x: Any) -> bool:
        return isinstance(x, torch.Tensor) and bool(self._known[x.untyped_storage()])

    def read(self, x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        if not (views := self._known[x.untyped_storage()]):
            return to_numpy(x)[0]
        return views.get(_view(x)) or self.parts.combined("a view", "smooth", [*views.values()])

    def write(self, x: Any, value: Dependent) -> None:
        self._known[x.untyped_storage()][_view(x)] = value

    def step(self, operator: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        names = [parameter.name for parameter in operator._schema.arguments]
        given = dict(zip(names, args, strict=False)) | keywords
        with torch._C.DisableTorchFunction():
            value = self._value(operator, given)
            operands = [self.read(given[key]) for key in ("self", "other") if key in given and value]
            result = operator(*args, **keywords)
            tensors = [y for y in pytree.tree_leaves(result) if isinstance(y, torch.Tensor)]
            if isinstance(value, Unproved) and operands and tensors and tensors[0].is_floating_point():
                value = self._shifted(operator, given, operands, tuple(tensors[0].shape)) or value
            if value and not tensors:
                self.parts.doubt = _UNSEEN
            for y in tensors:
                if operator._schema.is_mutable:
                    self._overwrite(y, value)
                elif value:
                    self.write(y, _stored(value, y, len(tensors)))
        return result

    def _shifted(
        self, operator: Any, given: dict[str, Any], operands: list[Any], shape: tuple[int, ...]
    ) -> Dependent | None:
        """The result of an operation that takes a maximum, or that carries one along."""
        name, x = torch_name(operator), operands[0]
        if name in ("max", "amax") and "other" not in given:
            return self.parts.maximum(name, x, shape)
        if not any(isinstance(each, Shifted) for each in operands) or "dtype" in operator._overloadname:
            return None
        if name in shifts.FOLLOWED and given.get("alpha", 1) == 1 and not given.get("rounding_mode"):
            return shifts.followed(self.parts, name, operands, shape)
        if name in ("sum", "mean"):
            return shifts.summed(self.parts, x, given.get("dim") or range(x.which.ndim), shape)
        if name in _RESHAPES:
            return shifts.reshaped(self.parts, x, x.which.shape if name == "expand" else shape, shape)
        return None

    def _overwrite(self, y: Any, value: Dependent | None) -> None:
        """Records a write to `y` in place, after which other views of its storage mix old and new entries."""
        views = self._known[y.untyped_storage()]
        whole = y.is_contiguous() and y.numel() * y.element_size() == y.untyped_storage().nbytes()
        if whole:
            views.clear()
        elif views or value:
            mixed = self.parts.combined("assignment", "smooth", [*views.values(), value])
            views.clear()
            views[None] = mixed
        if value:
            self.write(y, _stored(value, y, 1))

    def _value(self, operator: Any, given: dict[str, Any]) -> Dependent | None:
        """What is known of an operation's result, or None if the result is a constant.

        Random draws count as constants, since (A1) is claimed for each fixed draw.
        """
        name = torch_name(operator)
        if "empty" in name:
            return _UNSEEN
        given = given | {"self": 0.0} if name in _FILLS and operator._schema.is_mutable else given
        if name in _SHAPE_ONLY or not any(map(self.depends, pytree.tree_leaves(given))):
            return None
        operands = pytree.tree_map(self.read, given)
        if name in ("detach", "alias", "clone") or (name == "slice" and _is_whole(given)):
            return cast(Dependent, operands["self"])
        real = "dtype" not in given or given["dtype"] is None or given["dtype"].is_floating_point
        rule = _RULES.get(name) if real and "dtype" not in operator._overloadname else None
        # With no second tensor, max and min reduce over entries, and are not elementwise.
        mixes = rule == "keeps" or operator.is_view or (name in ("max", "min") and "other" not in given)
        if real and not (mixes or given.get("training") or any(isinstance(x, list) for x in given.values())):
            found = self.parts.entrywise(
                list(operands.values()),
                lambda each: torch_operation(operator, dict(zip(given, each, strict=True))),
            )
            if found:
                return found
        if name in _GUARDED and given.get(_GUARDED[name], 1) > 0:
            rule = "smooth"
        if name.startswith("nll_loss") and not self.depends(given["weight"]):
            rule = "smooth"
        if given.get("rounding_mode") or (name == "add" and given.get("alpha", 1) != 1):
            rule = "smooth" if name == "add" else None
        numbers = [x for key, x in operands.items() if key != "alpha"]
        return self.parts.combined(name.strip("_").removeprefix("native_"), rule, pytree.tree_leaves(numbers))


def _stored(value: Dependent, y: Any, count: int) -> Dependent:
    """What to record for `y`, one of an operation's `count` results. Several results are different tensors,
    so each gets its own `Smooth`."""
    if isinstance(value, Unproved):
        return value if y.is_floating_point() else Unproved(value.why)
    if not (y.is_floating_point() or value.expr.op == "where"):
        return Unproved("computes whole numbers from its inputs")
    return Entrywise(Smooth(value.base.sign)) if count > 1 and value.expr.op == "var" else value


def _is_whole(given: dict[str, Any]) -> bool:
    """Whether a slice takes every entry. Older versions of PyTorch make one for the colon of `x[:, None]`."""
    size: int = given["self"].shape[given.get("dim", 0)]
    return len(range(size)[given.get("start") : given.get("end") : given.get("step")]) == size


def _view(x: Any) -> tuple[Any, ...]:
    return x.storage_offset(), tuple(x.shape), x.stride(), x.dtype
