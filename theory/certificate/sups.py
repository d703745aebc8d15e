"""Upper bounds, over a whole ball, on the derivatives of sample j's error e_j and its input to f, s_j.

A derivative is named by its directions, in alphabetical order: "wyy" is the third derivative along one unit
vector of w and two of y.
"""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
from flint import arb

from backproof.theory.analysis.enclosure import ball_derivatives
from backproof.theory.certificate.centre import Centre
from backproof.theory.certificate.matrices import magnitudes
from backproof.theory.certificate.tensors import loss_derivatives
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula

_ORDER = 4


class Sups:
    """The bounds for one radius. If g or f changes branch on the ball, `finite` is false."""

    def __init__(self, centre: Centre, radius: Any) -> None:
        self._centre, self._radius = centre, radius
        self._outputs: dict[str, Array] = {}
        at, (u_reach, z_reach) = centre.at, centre.reach["y"]
        self._u = magnitudes(at.u) + u_reach * radius
        self._g = [*map(magnitudes, _enclose(centre.network.g, at.z, z_reach * radius))]
        f = _enclose(centre.network.f, at.s, self.output("y") * radius)
        self._loss = [*map(magnitudes, loss_derivatives(f, at.targets))]
        self.finite = all(bound.is_finite() for bounds in (*self._g, *self._loss) for bound in bounds.flat)

    def error(self, directions: str) -> Any:
        """This derivative's bound, summed over the e_j, by Faà di Bruno's formula. The penalty adds none."""
        return sum(
            (self._loss[len(blocks)] * prod(map(self.output, blocks))).sum()
            for blocks in _partitions(directions)
        )

    def output(self, directions: str) -> Array:
        """A bound for each s_j: from the derivative at the centre if that is known, else unit by unit."""
        if directions not in self._outputs:
            known = self._centre.output.get(directions)
            self._outputs[directions] = (
                self._by_units(directions)
                if known is None
                else known + self.output(directions + "y") * self._radius
            )
        return self._outputs[directions]

    def _by_units(self, directions: str) -> Array:
        """u g(z) is linear in u, so at most one of the directions acts on u."""
        order = len(directions)
        on_u, on_z = zip(*(self._centre.reach[direction] for direction in directions), strict=True)
        one_on_u = sum(on_u[i] * prod(on_z[:i] + on_z[i + 1 :]) for i in range(order))
        bound: Array = (self._g[order] * self._u * prod(on_z) + self._g[order - 1] * one_on_u).sum(axis=1)
        return bound


def _enclose(formula: Formula, points: Array, reach: Array) -> list[Array]:
    """The formula and its first four derivatives within `reach` of each point."""
    balls = points + reach * arb(0, 1)
    table = np.array([ball_derivatives(formula, ball, _ORDER) for ball in balls.flat], dtype=object)
    return [column.reshape(points.shape) for column in table.T]


def _partitions(letters: str) -> Iterator[list[str]]:
    """Each way to split the places of a word into blocks, which keep its order."""
    if not letters:
        yield []
        return
    for blocks in _partitions(letters[1:]):
        yield [letters[0], *blocks]
        for i, block in enumerate(blocks):
            yield [*blocks[:i], letters[0] + block, *blocks[i + 1 :]]
