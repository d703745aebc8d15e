"""How far rounding may move one sample's gradient and error in a cycle, from the sizes that the cycle met.

This is running error analysis on norms, to first order. A sum of n terms is charged √n/2 + 2 roundings, as
the errors of its terms accumulate like a random walk.
"""

from typing import NamedTuple

import numpy as np

from backproof.impl.layered.measure import Readings
from backproof.impl.layered.tables import range_sups
from backproof.theory.analysis.cells import SupTable
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.objective import Objective

# Each squaring takes a Frobenius norm nearer to the spectral one: after two, to within n^⅛.
_SQUARINGS = 2


class Noise(NamedTuple):
    """For each cycle, in units of ε: the rounding errors of any one sample's ∇e, e and hidden outputs.

    `sensitivity` bounds how far those outputs move, for each unit that the weights do.
    """

    gradient: Array
    error: Array
    hidden: Array
    sensitivity: Array


class Sups(NamedTuple):
    """A table for each formula in E."""

    g: SupTable
    f: SupTable
    loss: SupTable
    penalty: SupTable


def rounding_noise(objective: Objective, tables: Sups, met: Readings, radius: Array, batch: int) -> Noise:
    """For weights within `radius` of each cycle's start, and sums over batches of this size."""
    inputs, after, widths = np.sqrt(met.inputs.T), np.sqrt(met.signals.T[1:]), objective.widths
    blocks, nothing = objective.blocks(met.start), np.zeros(len(radius))
    frobenius = [_frobenius(block) + radius for block in blocks]
    spectral = [frobenius[0], *(_spectral_norm(block) + radius for block in blocks[1:])]
    layers = [tables.g] * len(objective.hidden) + [tables.f]
    sups = [
        range_sups(table, *ends)
        for table, *ends in zip(layers, met.below.T[1:], met.above.T[1:], strict=True)
    ]
    value_errors, z_errors, moves = [nothing], [], [nothing]
    for layer, own in enumerate(sups):
        summing = _roundings(widths[layer]) * frobenius[layer] * inputs[layer]
        z_errors.append(spectral[layer] * value_errors[-1] + summing)
        value_errors.append(own.slope * z_errors[-1] + widths[layer + 1] ** 0.5 * own.noise)
        moves.append(own.slope * (spectral[layer] * moves[-1] + inputs[layer]))

    outputs = widths[-1] ** 0.5
    residual = value_errors[-1] + outputs * (sups[-1].value + np.abs(objective.targets).max())
    if objective.loss.formula:
        own = range_sups(tables.loss, met.below[:, 0], met.above[:, 0])
        signal = own.bend * residual + outputs * own.noise
        error = after[-1] * residual + widths[-1] * (own.noise + own.value)
    else:
        own_error = 4 * sups[-1].value + 16 + widths[-1]
        signal, error = residual + own_error, after[-1] * residual + own_error
    gradient = nothing
    for layer, own in reversed(list(enumerate(sups))):
        size = own.slope * after[layer]
        signal = own.slope * signal + after[layer] * (own.bend * z_errors[layer] + own.noise)
        gradient = gradient + (signal + _roundings(batch) * size) * inputs[layer] + size * value_errors[layer]
        signal = spectral[layer] * signal + _roundings(widths[layer + 1]) * frobenius[layer] * size
    if objective.penalty:
        reach = np.abs(met.start).max(axis=1) + radius
        own = range_sups(tables.penalty, reach, reach)
        each = own.noise + _roundings(batch) * (own.value + own.slope)
        gradient = gradient + objective.penalty * objective.size**0.5 * (each + own.bend * reach)
        error = error + objective.penalty * objective.size * each
    return Noise(gradient, error, np.sum(value_errors[:-1], axis=0), np.sum(moves[:-1], axis=0))


def _roundings(terms: int) -> float:
    return float(terms**0.5 / 2 + 2)


def _frobenius(blocks: Array) -> Array:
    return np.sqrt(np.einsum("mij,mij->m", blocks, blocks))  # type: ignore[no-any-return]


def _spectral_norm(blocks: Array) -> Array:
    """An upper bound for each of a stack of matrices."""
    size = _frobenius(blocks) + 1e-300
    power = (blocks if blocks.shape[1] < blocks.shape[2] else blocks.swapaxes(1, 2)) / size[:, None, None]
    for _ in range(_SQUARINGS):
        power = power @ power.swapaxes(1, 2)
    return np.asarray(size * _frobenius(power) ** 0.5**_SQUARINGS)
