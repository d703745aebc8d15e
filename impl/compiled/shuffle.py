"""Permutations, several times faster than NumPy makes many short ones."""

import numpy as np

from backproof.impl.compiled.compiler import Entry
from backproof.impl.compiled.memory import Indices
from backproof.theory.formulas.arithmetic import Array


@Entry
def shuffle(uniform: Array, orders: Indices) -> None:
    """Fill each row of `orders` by the inside-out Fisher–Yates method, from numbers in [0, 1)."""
    for m in range(orders.shape[0]):
        for k in range(orders.shape[1]):
            other = np.int64(uniform[m, k] * (k + 1))
            orders[m, k] = orders[m, other]
            orders[m, other] = k
