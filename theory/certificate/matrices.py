"""Linear algebra on NumPy arrays of Arb balls. Every norm that is returned is an exact upper bound."""

from typing import Any

import numpy as np
from flint import arb, arb_mat

from backproof.theory.formulas.arithmetic import Array

# A Frobenius norm overstates the spectral one by at most P^½, and each squaring halves that exponent.
_SQUARINGS = 5

magnitudes = np.frompyfunc(arb.abs_upper, 1, 1)


def product(left: Array, right: Array) -> Array:
    """The product of two matrices, of floats or of balls."""
    return _array(_matrix(left) * _matrix(right)) if left.dtype == object else left @ right


def solve(matrix: Array, vector: Array) -> Array:
    """The solution of matrix · x = vector. It is NaN unless the matrix is proved invertible."""
    return _array(_matrix(matrix).solve(_matrix(vector[:, None]), nonstop=True))[:, 0]


def norm(values: Array) -> Any:
    """The Euclidean norm of a vector, or the Frobenius norm of a matrix."""
    entries = values.ravel().tolist()
    square = arb_mat(1, len(entries), entries) * arb_mat(len(entries), 1, entries)
    return square[0, 0].abs_upper().sqrt().abs_upper()


def norms(rows: Array) -> Array:
    return np.array([norm(row) for row in rows])


def spectral_norm(matrix: Array) -> Any:
    power = product(matrix, matrix.T)
    for _ in range(_SQUARINGS):
        power = product(power, power)
    bound = norm(power)
    for _ in range(_SQUARINGS + 1):
        bound = bound.sqrt()
    return bound.abs_upper()


def _matrix(values: Array) -> Any:
    return arb_mat(*values.shape, values.ravel().tolist())


def _array(matrix: Any) -> Array:
    return np.fromiter(matrix.entries(), object).reshape(matrix.nrows(), matrix.ncols())
