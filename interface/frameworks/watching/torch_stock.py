"""Calls of PyTorch's own losses: how much each one weighs in a step's loss, and how it may be misused."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from backproof.checks.loops.loss import LossPart
from backproof.frameworks.watching.torch_state import copied, epsilon, kept, widened
from backproof.impl.precision import EPSILONS


class Stock(NamedTuple):
    """One of PyTorch's losses. `arguments` names its arguments from the third up to `reduction`."""

    title: str
    arguments: tuple[str, ...] = ("reduction",)


_KERNELS = torch._C._nn
# The kernels that the losses of `torch.nn.functional` call. Those look them up at each call, so wrapping a
# kernel catches a loss even if the loop imported it before the `with` block.
STOCK_LOSSES = {
    (_KERNELS, "cross_entropy_loss"): Stock("cross-entropy", ("weights", "reduction", "", "label smoothing")),
    (_KERNELS, "nll_loss_nd"): Stock("cross-entropy", ("weights", "reduction")),
    (_KERNELS, "binary_cross_entropy"): Stock("binary cross-entropy", ("weights", "reduction")),
    (torch, "binary_cross_entropy_with_logits"): Stock(
        "binary cross-entropy", ("weights", "pos_weight", "reduction")
    ),
    (_KERNELS, "mse_loss"): Stock("squared"),
    (_KERNELS, "l1_loss"): Stock("absolute"),
    (_KERNELS, "huber_loss"): Stock("Huber"),
    (_KERNELS, "smooth_l1_loss"): Stock("Huber"),
    (_KERNELS, "soft_margin_loss"): Stock("soft margin"),
    (_KERNELS, "multilabel_margin_loss"): Stock("multilabel margin"),
    (_KERNELS, "multi_margin_loss"): Stock("margin", ("", "", "weights", "reduction")),
    (torch, "kl_div"): Stock("Kullback–Leibler"),
    (torch, "poisson_nll_loss"): Stock("Poisson", ("", "", "", "reduction")),
    (torch, "ctc_loss"): Stock("CTC", ("", "", "", "reduction")),
    (torch, "hinge_embedding_loss"): Stock("hinge", ("", "reduction")),
    (torch, "margin_ranking_loss"): Stock("ranking", ("", "", "reduction")),
    (torch, "cosine_embedding_loss"): Stock("cosine", ("", "", "reduction")),
    (torch, "triplet_margin_loss"): Stock("triplet", ("", "", "", "", "", "reduction")),
}
_NONE, _MEAN, _SUM = range(3)
_RESHAPES = (
    "Expand",
    "View",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "ToCopy",
    "Clone",
    "Select",
    "Slice",
    "Index",
    "Transpose",
)


def broadcast(output: Any, target: Any) -> str:
    return (
        f"the loss broadcasts an output of shape {tuple(output)} against a target of shape {tuple(target)}, "
        "so it compares each output with every target; give both the same shape"
    )


class StockCall:
    """`cotangent` is the gradient of the step's loss with respect to the result, once that is known."""

    def __init__(
        self, stock: Stock, function: Callable[..., Any], args: Any, kwargs: Any, result: Any
    ) -> None:
        self.stock, self.function, self.name = stock, function, function.__name__
        self._source, self._shapes = _source(args[0]), [_before_broadcasting(tensor) for tensor in args[:2]]
        self._args, self._kwargs = copied((args, kwargs), kept)
        self.input, self.target = self._args[:2]
        self.result, self.cotangent = result.detach().clone(), None

    def part(self, scaling: float) -> LossPart | None:
        """This call's part in the step's loss, or None if the loop weights its terms unequally.

        The number of terms is found as sum ÷ mean, which allows for class weights and `ignore_index`.
        """
        terms, total = self._reduced(_NONE), float(self._reduced(_SUM))
        weights, slack = widened(self.cotangent) / scaling, 4 * max(epsilon(self.result), EPSILONS["float32"])
        mean = float(self._reduced(_MEAN))
        count = total / mean if total and mean else terms.numel() if mean == 0 else 0
        if self.result.ndim:
            used = weights[(weights != 0) & (terms != 0)]
            if not len(used) or used.max() - used.min() > slack * used.abs().max():
                return None
            weight = float(used[0])
            # A mask may leave terms out, and a plain mean counts those that `ignore_index` made 0.
            if not (weights != 0).all():
                count = int((weights != 0).sum())
        else:
            value = float(self._reduced(None))
            weight = float(weights) * (value / total if total else 1 / max(count, 1))
        named = zip(self.stock.arguments, self._args[2:], strict=False)
        options = tuple(name for name, value in named if name not in ("", "reduction") and _is_set(value))
        return LossPart(
            self.stock.title, weight, count, len(self.input) if self.input.ndim else 1, slack, options
        )

    def broadcasts(self) -> str | None:
        output, target = self._shapes
        if self.stock.title not in ("squared", "absolute", "Huber") or self.input.numel() <= max(
            output.numel(), target.numel()
        ):
            return None
        return broadcast(*(shape[1:] if shape[0] == 1 else shape for shape in self._shapes))

    def misuse(self) -> str | None:
        """An input of the wrong kind: probabilities for logits, or either for log-probabilities."""
        values = widened(self.input)
        classes = min(values.ndim - 1, 1)
        many = values.ndim and values.shape[classes] > 1
        near = 16 * max(epsilon(self.input), EPSILONS["float32"])

        def sum_to_one(shares: Any, axis: int) -> bool:
            return bool(((shares.sum(axis) - 1).abs() < near).all() and (shares >= 0).all())

        softmax = many and (self._source == "Softmax" or (values.numel() > 8 and sum_to_one(values, classes)))
        if self.name == "cross_entropy_loss" and softmax:
            return "a softmax comes before cross_entropy, which applies its own; pass it the logits"
        if self.name == "binary_cross_entropy_with_logits" and self._source in ("Sigmoid", "Softmax"):
            return (
                f"a {self._source.lower()} comes before {self.name}, which applies its own sigmoid; "
                "pass it the logits"
            )
        if self.name == "nll_loss_nd" and many and not sum_to_one(values.exp(), classes):
            if self._source == "LogSoftmax" and sum_to_one(values.exp(), 0):
                return "log_softmax runs over the batch, and not over the classes; change its dim"
            if softmax or values.max() > 1e-2:
                kind = "a softmax's probabilities" if softmax else "raw scores"
                return f"nll_loss gets {kind}, and needs log-probabilities; use log_softmax"
        return None

    def _reduced(self, reduction: int | None) -> Any:
        """The loss recomputed in float64 with this reduction, or with the call's own if that is None."""
        args = list(copied(self._args, lambda tensor: widened(tensor.detach())))
        if reduction is not None:
            args[2 + self.stock.arguments.index("reduction")] = reduction
        return self.function(*args, **self._kwargs)


def _before_broadcasting(tensor: Any) -> Any:
    return torch.Size(
        size if stride else 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )


def _is_set(option: Any) -> bool:
    return isinstance(option, torch.Tensor) or bool(option)


def _source(tensor: Any) -> str:
    """The last operation that changed the tensor's values, such as "Softmax"."""
    node = tensor.grad_fn
    while node is not None and node.name().startswith(_RESHAPES):
        node = node.next_functions[0][0]
    return "" if node is None else str(node.name().partition("Backward")[0])
