"""The outputs of a step's forward passes, with their targets and the loss's gradient with respect to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from backproof.checks.differences import NamedArrays
from backproof.checks.loops.backward import Differentiated
from backproof.checks.loops.loss import LossReading
from backproof.checks.loops.stated import Stated
from backproof.frameworks.watching.torch_data import TorchData
from backproof.frameworks.watching.torch_replay import Cotangents, ForwardPass
from backproof.frameworks.watching.torch_state import tensors_in, widened
from backproof.frameworks.watching.torch_stock import StockCall

UNPAIRED = (
    "the stated loss does not fit, but the step's targets are not known for certain; give watch the "
    "DataLoader, or the data as the model sees them"
)


@dataclass
class StepLoss:
    """A step's loss, and for each pass the `cotangents` (gradients at its outputs) to replay it with.

    `direct` says that the cotangents come from the stated loss, and were not observed in the loop. `extra` is
    the gradient of the stated loss's penalty on the weights, and `extra_noise` is its rounding error.
    `function` is the stated loss, if it has a hand-written backward pass to check. `unseen` says why this
    step cannot be checked.
    """

    reading: LossReading
    cotangents: list[Cotangents]
    direct: bool = False
    extra: NamedArrays = field(default_factory=dict)
    extra_noise: dict[str, float] = field(default_factory=dict)
    function: Differentiated | None = None
    unseen: str | None = None


class StepOutputs:
    """What a step's passes gave. `value` is the step's total loss, without a GradScaler's `scaling`."""

    def __init__(
        self,
        stated: Stated,
        data: TorchData,
        passes: Sequence[ForwardPass],
        stock: Sequence[StockCall],
        value: float | None,
        scaling: float,
    ) -> None:
        self.stated, self.data, self.passes, self.stock = stated, data, passes, stock
        self.value, self.scaling = value, scaling
        self.outputs = [each.call.outputs for each in passes if each.call]
        self.found = [{i: widened(x) / scaling for i, x in each.cotangents.items()} for each in passes]
        self.targets = [data.targets_of(each) for each in passes]
        self.chained = any(each.chained for each in passes)
        self.certain = all(each.certain for each in self.targets) and not self.chained
        self.rows = sum(each.samples for each in passes if not each.chained)

    def target_sets(self) -> Iterator[list[Any]]:
        """Candidate targets for the passes: from the data, from calls of PyTorch's losses, or the inputs."""
        yield from map(list, zip(*(each.options for each in self.targets), strict=False))
        if len(self.stock) == len(self.passes):
            yield [call.target for call in self.stock]
        inputs = [next(tensors_in(each.call.arguments), None) for each in self.passes if each.call]
        if self.data.targets is None and all(tensor is not None for tensor in inputs):
            yield inputs

    @cached_property
    def single_outputs(self) -> list[tuple[Any, Any]]:
        """Each pass's output and its cotangent, if each has just one that the loss depends on."""
        if self.chained or any(len(each) != 1 for each in self.found):
            return []
        return [
            (outputs[i], x)
            for outputs, each in zip(self.outputs, self.found, strict=True)
            for i, x in each.items()
        ]
