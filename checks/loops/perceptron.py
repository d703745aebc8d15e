"""A watched run of a multilayer perceptron, in the terms of the lemmas."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from backproof.checks.findings import counted
from backproof.checks.loops.loop import Loop
from backproof.checks.loops.recorder import Recorded
from backproof.impl.backprop import Backprop
from backproof.impl.batching import Batching, Order
from backproof.impl.case import Case
from backproof.impl.trajectory import Trajectory
from backproof.theory.formulas.arithmetic import FLOAT64, Array
from backproof.theory.formulas.formula import Formula
from backproof.theory.objective import CROSS_ENTROPY, SQUARED, Objective, flattened, with_ones

if TYPE_CHECKING:
    from backproof.checks.loops.coverage import ModelRead
    from backproof.checks.run.training import Checked

# A step counts as a gradient step on E if it is off by at most this many roundings of the largest step so
# far.
_ROUNDINGS, _NUMBERS_AT_A_TIME = 1024, 1 << 18


class NoRun(Exception):
    """The watched run cannot be put in the lemmas' terms. The message says why."""


@dataclass(frozen=True)
class Perceptron:
    """Each layer's (W, b) as indices into the recorded weights, with W as outputs × inputs."""

    layers: Sequence[tuple[Array, Array | None]]
    g: Formula
    f: Formula

    @property
    def columns(self) -> Array:
        """For each weight of the `Objective`, its index in the recorded weights."""
        return flattened([W if b is None else np.column_stack([W, b.ravel()]) for W, b in self.layers])

    def objective(self, inputs: Array, targets: Array) -> Objective:
        hidden_bias, output_bias = (self.layers[i][1] is not None for i in (0, -1))
        inputs = FLOAT64.array(inputs).reshape(len(inputs), -1)
        hidden = tuple(len(W) for W, _ in self.layers[:-1])
        return Objective(
            with_ones(inputs) if hidden_bias else inputs,
            targets,
            self.g,
            self.f,
            hidden,
            hidden_bias,
            output_bias,
        )


@np.errstate(all="ignore")
def check_lemmas(loop: Loop, model: "ModelRead", subject: str) -> tuple["Checked", int, list[str]]:
    """The findings, the number of epochs that they cover, and what was assumed."""
    from backproof.checks.run.training import check_training

    if not (model.perceptron and loop.recorder) or model.inputs is None or model.targets is None:
        raise NoRun("The lemmas need the inputs and the targets as tensors, as the model sees them")
    recorded = loop.recorder.finish()
    if loop.recorder.is_full and recorded.steps[:, 2].sum() < len(model.inputs):
        raise NoRun("An epoch of this network is too long to record for the lemmas")
    orders, size = _orders(recorded)
    weights = recorded.weights[:, model.perceptron.columns]
    for case, scale in _cases(loop, model, recorded, Batching(size=size, given=orders), weights[0]):
        steps = case.cycles * case.steps
        trajectory = Trajectory(
            weights[: steps + 1], scale * recorded.steps[:steps, 0], loop.eps, case.inertia
        )
        if cycles := _cycles_that_fit(case, trajectory):
            break
    else:
        raise NoRun("The steps are not those of a squared error or a cross-entropy on the targets as given")
    steps, objective = cycles * case.steps, case.objective
    trajectory = replace(trajectory, weights=weights[: steps + 1], rates=trajectory.rates[:steps])
    notes = [f"The network is {objective.architecture}, with g(t) = {objective.g} and f(t) = {objective.f}."]
    notes += [f"The paper's η is {scale:.6g} times the loop's rate."] * (scale != 1)
    notes += [f"The lemmas cover the first {counted(steps, 'step')}."] * (steps < loop.steps)
    return check_training(replace(case, cycles=cycles), subject, trajectory), cycles, notes


def _orders(recorded: Recorded) -> tuple[Array, int]:
    """The order of the samples, a row for each epoch; and the batch size.

    It stops before the first epoch whose batch sizes differ from epoch 0's, or whose rate is not constant.
    """
    epochs, sizes = recorded.steps[:, 1], recorded.steps[:, 2].astype(int)
    length = int((epochs == epochs[0]).sum()) if len(epochs) else 0
    if not length or (sizes[: length - 1] != sizes[0]).any() or sizes[length - 1] > sizes[0]:
        raise NoRun("The lemmas need a whole epoch of known samples, in batches of one size")
    shaped = len(sizes) // length * length
    alike = (sizes[:shaped].reshape(-1, length) == sizes[:length]).all(axis=1)
    alike &= np.ptp(recorded.steps[:shaped, :2].reshape(-1, length, 2), axis=1).max(axis=1) < 1e-12
    cycles, visited = int(np.append(alike, False).argmin()), int(sizes[:length].sum())
    return recorded.samples[: cycles * visited].reshape(cycles, visited), int(sizes[0])


def _cases(
    loop: Loop, model: "ModelRead", recorded: Recorded, batching: Batching, start: Array
) -> Iterator[tuple[Case, float]]:
    """Each `Case` that the recorded run may be, with the loop's loss as a multiple of that case's E."""
    assert model.perceptron and model.inputs is not None and model.targets is not None
    assert batching.given is not None and batching.size
    orders, size, samples = _told_apart(batching.given, loop), batching.size, len(model.inputs)
    if not len(orders) or orders.shape[1] <= samples - size:
        raise NoRun("The lemmas need a whole epoch of known samples, in batches of one size")
    outputs, settings, loss = (
        len(model.perceptron.layers[-1][0]),
        next(iter(loop.settings.values())),
        loop.gradients.loss,
    )
    targets = FLOAT64.array(model.targets).reshape(samples, -1)
    if targets.shape[1] != outputs:
        targets = (targets[:, :1] == np.arange(outputs)).astype(float)
    distinct = (np.diff(np.sort(orders), axis=1) > 0).all()
    order = Order.RANDOM if not distinct else Order.FIXED if (orders == orders[0]).all() else Order.SHUFFLED
    batching = Batching(size=None) if size == samples and distinct else Batching(order, size, given=orders)
    rates = recorded.steps[:: batching.steps(samples), 0][: len(orders)]
    stated = (
        loop.stated.schedule
        if isinstance(loop.stated.schedule, Formula) and loop.stated.per == "epoch"
        else None
    )
    decay, decay_biases = loop.decay
    # A loss that is stated as a function is tried as a mean squared error and as a mean cross-entropy.
    scales = {SQUARED: 2 / size / outputs, CROSS_ENTROPY: 1 / size}
    if loss and loss.scale:
        scales = {SQUARED if loss.name == "squared" else CROSS_ENTROPY: loss.scale}
    for kind, scale in scales.items():
        objective = model.perceptron.objective(model.inputs, targets)
        objective = replace(objective, loss=kind, penalty=decay / scale / size, penalize_biases=decay_biases)
        schedule = stated if stated is None or scale == 1 else Formula.schedule(f"{scale!r}*({stated})")
        momentum = float(settings.get("momentum")), bool(settings.get("nesterov"))
        for mean in (False, True) if orders.shape[1] % size else (False,):
            batches = replace(batching, mean=mean)
            yield (
                Case(
                    objective, FLOAT64.array(start), len(orders), schedule, batches, scale * rates, *momentum
                ),
                scale,
            )


def _told_apart(orders: Array, loop: Loop) -> Array:
    """Give samples with equal inputs, which were recorded under one index, their own indices in turn."""
    kinds = loop.kinds
    if kinds is None or orders.shape[1] != len(kinds) or (np.sort(orders) != np.sort(kinds)).any():
        return orders
    apart = np.empty_like(orders)
    np.put_along_axis(
        apart, orders.argsort(axis=1, kind="stable"), kinds.argsort(kind="stable")[None], axis=1
    )
    return apart


def _cycles_that_fit(case: Case, trajectory: Trajectory) -> int:
    """The number of leading epochs whose steps are all gradient steps on this case's E.

    Every step is recomputed here, because only some got the full check while the loop ran.
    """
    backprop, steps = Backprop(case.objective), case.cycles * case.steps
    rows, shares = case.batching.table(case.orders)
    rows = rows.reshape(steps, -1)
    shares = None if shares is None else shares.reshape(steps, -1, 1)
    length = max(_NUMBERS_AT_A_TIME // (case.objective.size + rows.shape[1] * sum(case.objective.widths)), 1)
    largest = 0.0
    for first in range(0, steps, length):
        part = np.arange(first, min(first + length, steps))
        moves = trajectory.moves(part)
        due = moves.rate * backprop.gradient(
            moves.weights, rows[part], None if shares is None else shares[part]
        )
        largest = max(largest, float(np.nanmax(np.abs(due), initial=0)))
        if not (
            fits := (np.abs(moves.move - due) <= moves.noise + _ROUNDINGS * trajectory.eps * largest).all(
                axis=1
            )
        ).all():
            return int(part[fits.argmin()]) // case.steps
    return case.cycles
