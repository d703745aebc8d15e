"""What is chosen for a user who brings only data: the scaling, the start, and a stable schedule."""

from dataclasses import replace

import numpy as np

from backproof.impl.backprop import Backprop
from backproof.impl.case import Case
from backproof.impl.methods import Method
from backproof.impl.network import Problem, join
from backproof.impl.training import train
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.expression import VARIABLE
from backproof.theory.formulas.formula import Formula

# The first rate, times the largest curvature of E at the start.
_FIRST_STEP = 1.0
_HALF_LIFE, _POWER = 100, 0.75
_PROBED_SAMPLES, _PILOT_CYCLES, _PILOT_TRIES = 2000, 20, 30
_CYCLES, _RUN_WORK = (20, 1000), 1e9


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


def random_start(problem: Problem, seed: int) -> Array:
    """Normal weights of standard deviation ½ ÷ √(inputs of the unit)."""
    u, V = problem.split(np.random.default_rng([seed, 1 << 40]).normal(scale=0.5, size=problem.size))
    return join(u / np.sqrt(len(u)), V / np.sqrt(problem.width))


def default_cycles(problem: Problem) -> int:
    return int(np.clip(_RUN_WORK // (problem.samples * problem.size), *_CYCLES))


def stable_schedule(problem: Problem, start: Array, method: Method, seed: int) -> Formula:
    """A power law that meets (A2), scaled to the curvature of E, and lowered until a pilot run is calm."""
    rows = np.random.default_rng(seed).permutation(problem.samples)[:_PROBED_SAMPLES]
    sample = problem.on(np.sort(rows))
    thinning = problem.samples / sample.samples
    with np.errstate(all="ignore"):
        rate = _FIRST_STEP / (_curvature(sample, start) * thinning or np.inf)
        rate = rate if 0 < rate < 1e3 else 1 / problem.samples
        for _ in range(_PILOT_TRIES):
            pilot = Case(
                sample, start, _PILOT_CYCLES, None, method, seed, np.full(_PILOT_CYCLES, 2 * rate * thinning)
            )
            if _is_calm(pilot):
                break
            rate /= 2
    return Formula.schedule(f"{rate:.2g}/(1 + m/{_HALF_LIFE})**{_POWER}")


def _curvature(problem: Problem, weights: Array) -> float:
    """The size of the Hessian's largest eigenvalue, by power iteration on differences of gradients."""
    gradient = Backprop(problem).gradient
    base, direction, size = gradient(weights), np.ones(problem.size) / np.sqrt(problem.size), 0.0
    for _ in range(10):
        image = (gradient(weights + 1e-4 * direction) - base) / 1e-4
        size = float(np.linalg.norm(image))
        direction = image / size
    return size


def _is_calm(pilot: Case) -> bool:
    """Whether batch descent lowers E steadily, and the method itself lowers it at all."""
    error, batch = Backprop(pilot.problem).error, replace(pilot, method=Method.BATCH)
    weights, errors = pilot.start, [error(pilot.start)]
    for cycle in range(pilot.cycles):
        weights = train(batch, weights, cycle, 1)
        errors.append(error(weights))
    if not np.isfinite(errors[0]):
        return True
    steady = (np.diff(errors) <= 1e-9 * errors[0]).all()
    return bool(steady and error(train(pilot, pilot.start, 0, pilot.cycles)) <= errors[0] * (1 + 1e-9))
