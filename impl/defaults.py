"""What is chosen for a user who brings only data: the scaling, the start, and a stable schedule."""

from dataclasses import replace

import numpy as np

from backproof.impl.backprop import Backprop
from backproof.impl.batching import Batching
from backproof.impl.case import Case
from backproof.impl.training import own_trainer, train
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.expression import VARIABLE
from backproof.theory.formulas.formula import Formula
from backproof.theory.objective import Objective

# The first rate, times the largest curvature of E at the start.
_FIRST_STEP = 1.0
_HALF_LIFE, _POWER = 100, 0.75
_PROBED_SAMPLES, _PILOT_CYCLES, _PILOT_TRIES = 2000, 20, 30
_CYCLES, _RUN_WORK = (20, 1000), 1e9

# The rest are for runs beyond the papers'. The default length charges each step a fixed cost, and one for
# each weight.
_STEP_WORK, _WEIGHT_WORK = 30_000, 4
# The spread of z over the data at the start, and the most that a layer is scaled up to reach it.
_HIDDEN_SPREAD, _OUTPUT_SPREAD, _MOST_GAIN = 0.7, 0.5, 1e3
_MOST_SPEED_UP, _PILOT_STEPS = 16, 300
# The share of its fall by which E may rise again in a pilot, and the share of the run that holds its rate.
_RELAPSE, _HELD = 0.1, 0.3


def standardised(columns: Array) -> Array:
    """Mean 0 and standard deviation 1. No column may be constant."""
    # Dividing first keeps the squares of very large or small numbers in range.
    scaled: Array = columns / np.abs(columns).max(axis=0)
    scaled -= scaled.mean(axis=0)
    scaled /= np.sqrt(np.einsum("j...,j...->...", scaled, scaled) / len(scaled))
    return scaled


def scaled_targets(targets: Array, f: Formula) -> tuple[Array, str]:
    """The targets where f can reach them, and a sentence that says how."""
    near, far, farther = (f(np.linspace(-reach, reach, 2001)) for reach in (1, 20, 40))
    if f.lowered is VARIABLE or not np.isfinite(near).all() or np.ptp(near) == 0:
        return standardised(targets), "Targets are standardised."
    if np.isfinite(farther).all() and np.ptp(farther) < 1.1 * np.ptp(far):
        low, high, where = (
            far.min() + np.ptp(far) / 10,
            far.max() - np.ptp(far) / 10,
            "the middle 80% of f's range",
        )
    else:
        low, high, where = near.min(), near.max(), "the range of f on [−1, 1]"
    unit = standardised(targets)
    return low + (unit - unit.min()) / np.ptp(unit) * (
        high - low
    ), f"Targets are scaled to [{low:.3g}, {high:.3g}], {where}."


def random_start(objective: Objective, seed: int) -> tuple[Array, str]:
    """Normal weights, and a sentence that says how they are scaled."""
    weights = np.random.default_rng([seed, 1 << 40]).normal(scale=0.5, size=objective.size)
    blocks = objective.blocks(weights)
    for block in blocks:
        block /= np.sqrt(block.shape[1])
    if objective.is_papers:
        return weights, "The starting weights are normal, with standard deviation ½ ÷ √(inputs of the unit)."
    # With any fixed scale, the signal would die out or blow up on its way through a deep network.
    backprop = Backprop(objective.on(_probed(objective, seed)))
    for layer, block in enumerate(blocks):
        with np.errstate(all="ignore"):
            z = backprop.forward(weights, order=0).z[layer]
            centre = z.mean(axis=0) if objective.biased[layer] else np.zeros(1)
            factor = (_HIDDEN_SPREAD if layer < len(objective.hidden) else _OUTPUT_SPREAD) / _rms(z - centre)
        if 0 < factor < _MOST_GAIN:
            block[:, -1] -= centre
            block *= factor
    how = f"so that on the data each hidden layer's inputs to g have a spread of {_HIDDEN_SPREAD:g} about 0"
    return weights, f"The starting weights are normal, and scaled {how}."


def _rms(values: Array) -> float:
    return np.sqrt(np.mean(values * values))  # type: ignore[no-any-return]


def _probed(objective: Objective, seed: int) -> Array:
    return np.sort(np.random.default_rng(seed).permutation(objective.samples)[:_PROBED_SAMPLES])


def default_cycles(case: Case) -> int:
    work = case.objective.samples * case.objective.size
    if not case.is_papers:
        work += case.steps * (_STEP_WORK + _WEIGHT_WORK * case.objective.size)
    return int(np.clip(_RUN_WORK // work, *_CYCLES))


@np.errstate(all="ignore")
def stable_schedule(case: Case) -> Formula:
    """A schedule that meets (A2), scaled to the curvature of E, and lowered until a pilot run is calm."""
    objective = case.objective
    pilot = replace(case, objective=objective.on(_probed(objective, case.batching.seed)))
    thinning = objective.samples / pilot.objective.samples
    rate = _FIRST_STEP / (_curvature(pilot.objective, case.start) * thinning or np.inf)
    rate = (rate if 0 < rate < 1e3 else 1 / objective.samples) * (1 - case.momentum)
    if not case.is_papers and case.steps > 1:
        # A mini-batch is stable at a larger rate than all of E is, and a deep network needs that rate.
        rate *= min(case.steps / 2, _MOST_SPEED_UP)
    is_calm = _descends_steadily if case.is_papers else _trains
    for _ in range(_PILOT_TRIES):
        if is_calm(pilot, 2 * rate * thinning):
            break
        rate /= 2
    if case.is_papers:
        return Formula.schedule(f"{rate:.2g}/(1 + m/{_HALF_LIFE})**{_POWER}")
    # A deep network sharpens until it hovers at the edge of stability, where ‖∇E‖ stays large. So the rate
    # holds while it learns, and then falls steeply. The second term has no finite sum, as (A2) asks.
    turn = max(round(_HELD * case.cycles), 3)
    return Formula.schedule(f"{rate:.2g}/(1 + (m/{turn})**4) + {rate / 100:.2g}/(1 + m/{turn})")


def _curvature(objective: Objective, weights: Array) -> float:
    """The size of the Hessian's largest eigenvalue, by power iteration on differences of gradients."""
    gradient = Backprop(objective).gradient
    base, direction, size = gradient(weights), np.ones(objective.size) / np.sqrt(objective.size), 0.0
    for _ in range(10):
        image = (gradient(weights + 1e-4 * direction) - base) / 1e-4
        size = float(np.linalg.norm(image))
        direction = image / size
    return size


def curvature_bound(objective: Objective, weights: Array) -> float:
    """A generous estimate of Σ_j ‖∇²e_j‖ near these weights, from the sizes of its terms."""
    backprop = Backprop(objective)
    forward = backprop.forward(weights)
    # With a pull of 1 and f′ = 1, the backward pass gives the gradient of the sum of the outputs' z.
    ones = np.ones_like(forward.pull)
    signals = backprop.backward(forward._replace(pull=ones, slopes=[*forward.slopes[:-1], ones]))
    norms = [np.linalg.norm(inputs, axis=1) for inputs in forward.inputs]
    size = sum((norm * np.linalg.norm(z, axis=1)) ** 2 for norm, z in zip(norms, signals.before, strict=True))
    curve = np.sqrt(size)
    for layer, z in enumerate(forward.z[:-1]):
        bends = np.abs(signals.after[layer] * objective.g.evaluate(z, 2)[2]).max(axis=1)
        curve = curve + norms[layer] * np.abs(forward.slopes[layer]).max(axis=1) + norms[layer] ** 2 * bends
    # Training takes z towards where f meets the target, so f's slopes there count too.
    _, slope, bend = (
        np.abs(part).max(axis=(0, 2))
        for part in objective.f.evaluate(np.stack([forward.z[-1], np.clip(forward.targets, -1, 1)]), 2)
    )
    miss = np.abs(forward.pull).max(axis=1)
    penalty = objective.penalty * np.abs(objective.penalty_shape.evaluate(np.append(weights, 0), 2)[2]).max()
    return float(((slope**2 + miss * bend) * size + miss * slope * curve + penalty).sum())


def _errors(pilot: Case, rate: float, cycles: int) -> Array:
    """E at the start and after each cycle."""
    error, trainer, weights = Backprop(pilot.objective).error, own_trainer(pilot), pilot.start
    errors = [error(weights)]
    for order in pilot.orders_from(0, cycles):
        weights = trainer.train(weights, np.array([rate]), order[None])
        errors.append(error(weights))
    return np.array(errors)


def _descends_steadily(pilot: Case, rate: float) -> bool:
    """Whether batch descent lowers E in every cycle, and the method itself lowers it at all."""
    errors = _errors(replace(pilot, batching=Batching(size=None)), rate, _PILOT_CYCLES)
    if not np.isfinite(errors[0]):
        return True
    end = train(replace(pilot, given_rates=np.full(_PILOT_CYCLES, rate)), pilot.start, 0, _PILOT_CYCLES)
    steady = (np.diff(errors) <= 1e-9 * errors[0]).all()
    return bool(steady and Backprop(pilot.objective).error(end) <= errors[0] * (1 + 1e-9))


def _trains(pilot: Case, rate: float) -> bool:
    """Whether E stays below its start, and ends near the least that it has been."""
    errors = _errors(pilot, rate, int(np.clip(_PILOT_STEPS // pilot.steps, 2, 3 * _PILOT_CYCLES)))
    if not np.isfinite(errors[0]):
        return True
    return bool((errors - np.minimum.accumulate(errors) <= _RELAPSE * abs(errors[0] - errors.min())).all())
