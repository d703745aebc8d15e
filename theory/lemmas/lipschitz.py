"""Upper bounds of the Lipschitz constant of each sample's gradient on a ball, for any network.

A Hessian's norm is the largest second derivative along a unit direction A. Over the ball, each layer has
bounds on ‖h‖, on ‖h − h_0‖, and on the first and second derivatives ‖h_A‖ ≤ P and ‖h_AA‖ ≤ Q. A layer with
‖W‖ ≤ Ω gives ‖z_A‖² ≤ Ω² P² + ‖h‖² and ‖z_AA‖ ≤ Ω Q + P. An activation with |g′| ≤ γ1 and |g″| ≤ γ2 on the
range of z then gives P = γ1 ‖z_A‖ and Q = γ2 ‖z_A‖² + γ1 ‖z_AA‖. The loss ℓ ends it: ‖ℓ″‖ P² + ‖ℓ′‖ Q.
Every formula must meet (A1).
"""

import numpy as np

from backproof.theory.analysis.cells import cells
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.intervals import EPSILON, INTERVALS
from backproof.theory.objective import Objective, with_ones

_TABLE_BITS = 5
# A safety factor. The bounds are sums and products of positive terms, so it far exceeds their rounding.
_UP = 1 + 1e-8


@np.errstate(all="ignore")
def sample_constants(objective: Objective, centre: Array, radius: float) -> Array:
    """For each sample, a Lipschitz constant of ∇e_j within `radius` of `centre`. It may be infinite."""
    # A wider ball covers the rounding of the centre and of the products with its matrices.
    radius = radius * _UP + 4 * (objective.size + 8) * EPSILON * float(np.linalg.norm(centre))
    h = objective.features
    moved = first = second = np.zeros((objective.samples, 1))
    for block, biased, formula in zip(
        objective.blocks(centre), objective.biased, objective.activations, strict=True
    ):
        matrix, h = block[:, : h.shape[1]], with_ones(h) if biased else h
        size, z, gain = _norms(h) + moved, h @ block.T, np.linalg.norm(matrix, 2)
        _, slope, bend = _sups(formula, z, radius * size + moved * _norms(matrix).T)
        slope, bend = slope.max(axis=1, keepdims=True), bend.max(axis=1, keepdims=True)
        z_first, z_second = np.hypot((gain + radius) * first, size), (gain + radius) * second + first
        h, error = _values(formula, z)
        moved = slope * (radius * size + gain * moved) + _norms(error)
        first, second = slope * z_first, bend * z_first**2 + slope * z_second
    if loss := objective.loss.formula:
        _, pull, bend = _sups(loss, h - objective.targets, moved)
        bounds = bend.max(axis=1, keepdims=True) * first**2 + _norms(pull) * second
    else:
        # With p = softmax z, the Hessian diag p − p pᵀ has a norm of at most ½, and ‖p − O‖ ≤ √2.
        bounds = first**2 / 2 + np.sqrt(2) * second
    if objective.penalty:
        bounds = bounds + objective.penalty * _sups(objective.penalty_shape, centre, radius)[2].max()
    return np.where(np.isnan(bounds), np.inf, bounds * _UP).ravel()


def _norms(rows: Array) -> Array:
    return np.asarray(np.linalg.norm(rows, axis=1, keepdims=True))


def _sups(formula: Formula, points: Array, reach: Array | float) -> list[Array]:
    """Upper bounds of |g|, |g′| and Lip g′ within `reach` of each point."""
    reach = reach * _UP + 4 * EPSILON * np.abs(points)
    spans = np.array([(points - reach).ravel(), (points + reach).ravel()])
    sups = np.empty((3, points.size))
    for order, enclosure in enumerate(formula.program(2).run(spans, INTERVALS)):
        sups[order] = np.abs(enclosure).max(axis=0)
    # Intervals give nothing at a removable point, or on a wide span, where a table of narrow cells does.
    if (unknown := ~np.isfinite(sups).all(axis=0)).any() and np.isfinite(spans).all():
        low, high = spans[0, unknown].min(), spans[1, unknown].max()
        table = cells(formula, max(-low, high), _TABLE_BITS)
        if max(-low, high) < table.reach:
            bounds = table.over(low, high)
            sups[:, unknown] = np.array([*bounds[:2], bounds[2:].max()])[:, None]
    return list(sups.reshape(3, *points.shape))


def _values(formula: Formula, points: Array) -> tuple[Array, Array]:
    """g at each point, and a bound on its error. Where intervals give none, g may be anywhere within ±|g|."""
    values = formula.evaluate(points)[0]
    enclosure = formula.program(0).run(INTERVALS.array(points.ravel()), INTERVALS)[0]
    error = np.abs(enclosure - values.ravel()).max(axis=0).reshape(points.shape)
    if not np.isfinite(error).all():
        error = np.where(np.isfinite(error), error, np.abs(values) + _sups(formula, points, 0.0)[0])
    return values, error
