"""Setting a step's loss against one that the user states as a function."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from math import inf, isclose, isfinite
from typing import Any, NamedTuple

import torch

from backproof.checks.differences import NamedArrays
from backproof.checks.loops.arrays import norm
from backproof.checks.loops.loss import ROUGH, LossReading, unequal
from backproof.frameworks.watching.patches import raised
from backproof.frameworks.watching.torch_forms import Fit, fit, precision, shaken
from backproof.frameworks.watching.torch_loss_backward import LossFunction
from backproof.frameworks.watching.torch_modes import Float64
from backproof.frameworks.watching.torch_outputs import UNPAIRED, StepLoss, StepOutputs
from backproof.frameworks.watching.torch_replay import Cotangents, Replay, jump_among
from backproof.frameworks.watching.torch_state import Attributes, as_array, widened
from backproof.theory.errors import InputError


class _Slopes(NamedTuple):
    """The stated loss at some `outputs`, and its gradient at them (`due`) and at the weights (`extra`)."""

    value: Any
    outputs: list[list[Any]]
    due: list[Cotangents]
    extra: NamedArrays


class StatedFunction:
    def __init__(self, step: StepOutputs) -> None:
        self.step = step

    def read(self, model: Any, replay: Replay) -> StepLoss:
        if self.step.chained:
            return StepLoss(
                LossReading(
                    doubt="the step feeds one pass's output into another, or calls the model's modules "
                    "one by one, so there is no single output to give the stated loss"
                ),
                self.step.found,
            )
        losses, errors = [], []
        for targets in self.step.target_sets():
            for shaped in self._shapings(targets):
                try:
                    losses.append(self._stated(model, replay, shaped))
                except Exception as error:
                    errors.append(error)
                    continue
                if not (losses[-1].reading.fault or losses[-1].reading.mismatch):
                    return losses[-1]
        if losses and (self.step.certain or losses[0].reading.fault):
            return losses[0]
        if errors and not losses and self.step.certain and len(self.step.passes) == 1:
            raise InputError(
                f"The stated loss {raised(errors[0])}. Write loss(output, target), which gives one number."
            )
        cause = (
            f"on all of the step's samples together, the stated loss {raised(errors[0])}"
            if errors and not losses
            else UNPAIRED
        )
        return StepLoss(LossReading(doubt=cause), self.step.found)

    def _shapings(self, targets: list[Any]) -> Iterator[list[Any]]:
        """The targets in the shape that the data has, and in those that the loop may have given them."""
        yield targets
        if all(isinstance(target, torch.Tensor) for target in targets) and (
            single := self.step.single_outputs
        ):
            pairs = [(target, output) for target, (output, _) in zip(targets, single, strict=True)]
            if all(
                t.numel() == z.numel() and (t.shape != z.shape or not t.is_floating_point()) for t, z in pairs
            ):
                yield [t.reshape(z.shape).double() for t, z in pairs]
            elif len(targets) == 1 and targets[0].shape[:1] == (1,):
                yield [targets[0][0]]

    def _stated(self, model: Any, replay: Replay, targets: list[Any]) -> StepLoss:
        function, call = self.step.stated.loss, self.step.passes[0].call
        assert callable(function) and call
        # A sample that the model took alone has no axis for the batch.
        alone = (
            len(self.step.passes) > 1
            and self.step.rows == len(self.step.passes)
            and all(output.shape[:1] != (1,) for output, _ in self.step.single_outputs[:1])
            and bool(self.step.single_outputs)
        )
        leaves, target = replay.leaves(replay.weights), _joined(targets, stack=False)
        operators: set[str] = set()

        def evaluated(outputs: Sequence[Sequence[Any]], weights: Mapping[str, Any]) -> Any:
            output = call.assemble([_joined(parts, stack=alone) for parts in zip(*outputs, strict=True)])
            with Attributes(model).installed(replay.converter(weights, wide=True)), Float64() as mode:
                value = function(output, target).reshape(())
            operators.update(mode.on_trained)
            return value

        def slopes(convert: Any, weights: Mapping[str, Any]) -> _Slopes:
            outputs = [
                [
                    convert(x).clone().requires_grad_() if x is not None and x.is_floating_point() else x
                    for x in each
                ]
                for each in self.step.outputs
            ]
            places = [
                (k, i)
                for k, each in enumerate(outputs)
                for i, x in enumerate(each)
                if x is not None and x.requires_grad
            ]
            value = evaluated(outputs, weights)
            sources = [outputs[k][i] for k, i in places] + [weights[name] for name in replay.trained]
            with Float64():
                found = torch.autograd.grad(value, sources, allow_unused=True)
            due: list[Cotangents] = [{} for _ in outputs]
            for (k, i), x in zip(places, found, strict=False):
                due[k] |= {} if x is None else {i: x}
            extra = zip(replay.trained, found[len(places) :], strict=True)
            return _Slopes(value, outputs, due, {name: as_array(x) for name, x in extra if x is not None})

        value, outputs, due, extra = slopes(widened, leaves)
        eps = max(precision(own[i]) for own, each in zip(self.step.outputs, due, strict=True) for i in each)
        loss = self._compared(float(value.detach()), due, slopes(shaken, leaves).due, eps)
        factor = 1 / loss.reading.factors[0]
        loss.extra = {name: x * factor for name, x in extra.items()}
        # A penalty's gradient may cancel, as that of ‖WᵀW − I‖² does, so its rounding error is measured too.
        # Under autocast it may be computed in the outputs' dtype. Weights that are moved out of the penalty's
        # domain measure nothing.
        moved = {name: torch.nn.Parameter(shaken(replay.parameters[name].detach(), eps)) for name in extra}
        with suppress(Exception):
            for name, other in slopes(widened, leaves | moved).extra.items() if moved else ():
                if isfinite(noise := norm(other * factor - loss.extra[name])):
                    loss.extra_noise[name] = noise
        loss.function = LossFunction(evaluated, outputs, leaves, value).differentiated(jump_among(operators))
        return loss

    def _compared(
        self, value: float, due: list[Cotangents], others: list[Cotangents], eps: float
    ) -> StepLoss:
        """Compare the gradients of the loop's loss and of the stated loss at the model's outputs.

        They may differ there and still agree at the parameters, so a mismatch is left for the replay to
        judge.
        """
        fits = [
            fit(
                list(map(found.get, each)),
                list(each.values()),
                list(other.values()),
                eps,
                1 / len(due) / self.step.rows**0.5,
            )
            if found.keys() == each.keys()
            else Fit(1.0, 0.0, False)
            for found, each, other in zip(self.step.found, due, others, strict=True)
        ]
        slack, words = 2 * max(each.slack for each in fits), "the stated loss over the step's samples"
        if not all(each.fits for each in fits):
            mismatch = "the gradient is not that of the stated loss"
            return StepLoss(LossReading(words, slack=slack / 2, mismatch=mismatch), due, direct=True)
        best = min(fits, key=lambda each: each.slack)
        if not all(isclose(each.weight, best.weight, rel_tol=each.slack + best.slack) for each in fits):
            return StepLoss(LossReading(fault=unequal()), self.step.found)
        scale = 1.0 if isclose(best.weight, 1, rel_tol=2 * best.slack) else best.weight or inf
        more = self.step.value is not None and not isclose(
            self.step.value, scale * value, rel_tol=16 * eps, abs_tol=16 * eps
        )
        reading = LossReading(
            words,
            [1 / scale] + [1 / (best.weight or inf)] * (rough := 2 * best.slack > ROUGH),
            2 * best.slack * (rough or scale != 1),
            has_more=more,
            parts=len(due),
            stated=True,
        )
        return StepLoss(reading, self.step.found)


def _joined(parts: Sequence[Any], *, stack: bool) -> Any:
    """The outputs or the targets of several passes, as those of one batch, or None if they do not fit."""
    first = parts[0]
    if isinstance(first, torch.Tensor):
        if len(parts) == 1:
            return widened(first)
        if len({part.shape[not stack :] for part in parts}) > 1:
            return None
        return widened(torch.stack(parts) if stack or not first.ndim else torch.cat(parts))
    if isinstance(first, dict):
        return {key: _joined([part[key] for part in parts], stack=stack) for key in first}
    if type(first) in (list, tuple):
        return type(first)(_joined(each, stack=stack) for each in zip(*parts, strict=True))
    return first if len(parts) == 1 else None
