"""Which loss a step of a PyTorch loop differentiated, and whether that is the right one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from math import isclose
from typing import Any

import torch

from backproof.checks.loops.loss import STATE_THE_LOSS, LossPart, LossReading, read_parts
from backproof.checks.loops.stated import LOSS_NAMES
from backproof.frameworks.watching.torch_forms import BROADCAST, fit_form, forms, precision
from backproof.frameworks.watching.torch_outputs import UNPAIRED, StepLoss, StepOutputs
from backproof.frameworks.watching.torch_replay import Replay
from backproof.frameworks.watching.torch_state import widened
from backproof.frameworks.watching.torch_stated import StatedFunction
from backproof.frameworks.watching.torch_stock import StockCall, broadcast

_MISPAIRED = "the targets belong to other samples than the inputs; the two are shuffled apart"


class LossReader:
    def __init__(self, step: StepOutputs) -> None:
        self.step = step

    def read(self, model: Any, replay: Replay) -> StepLoss:
        step = self.step
        if fault := self._plain_fault():
            return StepLoss(LossReading(fault=fault), step.found)
        if callable(step.stated.loss):
            loss = StatedFunction(step).read(model, replay)
        elif reading := self._by_calls():
            return StepLoss(reading, step.found)
        else:
            loss = StepLoss(self._by_form() or self._by_model() or self._unknown(), step.found)
        if not loss.reading.is_plain and any(each.ambiguous for each in step.targets):
            loss.unseen = (
                "Equal inputs have different targets, so backproof cannot tell which samples a step used. "
                "Give watch a DataLoader."
            )
        return loss

    def _plain_fault(self) -> str | None:
        """A fault whatever the loss is meant to be: a broadcast, or the targets of other samples."""
        step = self.step
        for cause in filter(None, map(StockCall.broadcasts, step.stock)):
            return cause
        for call, own in (
            zip(step.stock, step.targets, strict=True) if len(step.stock) == len(step.passes) else ()
        ):
            if step.data.are_mispaired(call.target, own):
                return _MISPAIRED
        # With few samples, another loss may have this gradient by chance.
        for targets in islice(step.target_sets(), 1) if step.rows > 3 and not step.stock else ():
            if [parts[0].name for parts in self._fitted(targets)] == [BROADCAST]:
                return broadcast(step.single_outputs[0][0].shape, targets[0].shape)
        return None

    def _is_whole(self, terms: Sequence[tuple[Any, Any]]) -> bool:
        """Whether these values, with these cotangents, add up to all that was differentiated."""
        values = [float((widened(value) * cotangent).sum()) / self.step.scaling for value, cotangent in terms]
        slack = 8 * max(precision(value) for value, _ in terms) * sum(map(abs, values))
        return self.step.value is not None and abs(sum(values) - self.step.value) <= slack

    def _by_calls(self) -> LossReading | None:
        if not (
            self.step.stock and self._is_whole([(call.result, call.cotangent) for call in self.step.stock])
        ):
            return None
        found = [call.part(self.step.scaling) for call in self.step.stock]
        parts = [part for part in found if part and part.count]
        return (
            read_parts(parts, self.step.stated, self.step.rows, len(self.step.passes))
            if all(found) and parts
            else None
        )

    def _fitted(self, targets: Sequence[Any]) -> Iterator[list[LossPart]]:
        """For each standard loss on these targets that gives the observed gradient, its part in each pass."""
        if not all(isinstance(target, torch.Tensor) and target.numel() for target in targets):
            return
        fitting: list[dict[str, LossPart]] = []
        for (output, found), target in zip(self.step.single_outputs, targets, strict=False):
            fitting.append({})
            for form in forms(output, target) if not output.is_complex() else ():
                if (
                    form.count
                    and form.name not in fitting[-1]
                    and (each := fit_form(form, output, found)).fits
                ):
                    samples = len(output) if output.ndim else 1
                    fitting[-1][form.name] = LossPart(form.name, each.weight, form.count, samples, each.slack)
        for name in fitting[0] if fitting else ():
            if all(name in each for each in fitting):
                yield [each[name] for each in fitting]

    def _by_form(self) -> LossReading | None:
        """Identify a hand-written loss from its gradient with respect to the outputs.

        A single output fits any loss at some scale, so a loss with a usual scale is preferred.
        """
        readings = []
        for targets in self.step.target_sets():
            for parts in self._fitted(targets):
                if parts[0].name == BROADCAST:
                    continue
                readings.append(read_parts(parts, self.step.stated, self.step.rows, len(self.step.passes)))
                if readings[-1].is_plain:
                    return readings[-1]
        if self._shows_other_targets():
            return LossReading(fault=_MISPAIRED)
        # On targets that are only guessed, a loss may fit at a wrong scale.
        readings = [reading for reading in readings if self.step.certain or not reading.fault]
        return min(readings, key=lambda reading: bool(reading.fault or reading.doubt), default=None)

    def _shows_other_targets(self) -> bool:
        """Whether the targets that the loss's gradient implies belong to other samples."""
        if not (self.step.certain and (single := self.step.single_outputs)):
            return False
        (output, found), own = single[0], self.step.targets[0]
        if not (isinstance(own.pool, torch.Tensor) and output.ndim):
            return False
        guesses = [found.argmin(-1)] if output.shape[-1] > 1 else []
        if own.pool.is_floating_point() and own.pool[0].numel() == 1 == output.numel() // len(own.options[0]):
            pool, near = widened(own.pool).reshape(-1).to(output.device), 16 * precision(output)
            # Among many targets, some lie near any number by chance.
            for scale in (
                (1, 2, 1 / self.step.rows, 2 / self.step.rows)
                if (len(pool) * near) ** output.numel() < 1e-4
                else ()
            ):
                gaps = ((widened(output) - found / scale).reshape(-1, 1) - pool).abs().min(dim=1)
                guesses += [pool[gaps.indices]] * bool(gaps.values.max() < near * pool.std())
        return any(
            any(fit_form(form, output, found).fits for form in forms(output, guess))
            and self.step.data.are_mispaired(guess, own)
            for guess in guesses
        )

    def _by_model(self) -> LossReading | None:
        """Identify a loss that the model returns as its first scalar output, as in `transformers`."""
        terms = [
            (outputs[i], x * self.step.scaling)
            for outputs, each in zip(self.step.outputs, self.step.found, strict=True)
            for i, x in sorted((i, x) for i, x in each.items() if not x.ndim)[:1]
        ]
        if self.step.stated.states_loss or len(terms) != len(self.step.passes) or not self._is_whole(terms):
            return None
        parts = [
            LossPart(
                "model's own", float(x) / self.step.scaling, each.samples, each.samples, 4 * precision(value)
            )
            for (value, x), each in zip(terms, self.step.passes, strict=True)
        ]
        if all(isclose(part.weight, 1, rel_tol=part.slack) for part in parts):
            return LossReading("the one that the model returns")
        return read_parts(
            [replace(part, weight=part.weight / part.count) for part in parts],
            self.step.stated,
            self.step.rows,
            len(self.step.passes),
        )

    def _unknown(self) -> LossReading:
        if not self.step.stated.states_loss:
            return LossReading(doubt=f"backproof does not recognise the loss; {STATE_THE_LOSS}")
        names = LOSS_NAMES[self.step.stated.loss] if isinstance(self.step.stated.loss, str) else ("squared",)
        pairs = zip(self.step.single_outputs, self.step.targets, strict=False)
        apt = self.step.certain and any(
            form.name in names
            for (output, _), own in pairs
            if isinstance(own.options[0], torch.Tensor)
            for form in forms(output, own.options[0])
        )
        if apt:
            return LossReading(
                fault=(
                    f"the gradient is not that of the stated loss, {self.step.stated.loss or 'squared error'}"
                )
            )
        return LossReading(doubt=UNPAIRED)
