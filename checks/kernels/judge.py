"""When a computed number counts as wrong."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from backproof.checks.kernels import reference
from backproof.checks.kernels.formats import Format
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula

# Where a point's neighbours lie, in units of the blur. The golden ratio keeps a periodic function from having
# the same value at all of them.
_OFFSETS = np.array([0, -1, 1, -0.381966, 0.618034])[:, None]
# Two much closer neighbours. They give the slopes on each side of a kink, even if another kink is within the
# blur.
_BESIDE = np.array([-1e-9, 1e-9])[:, None]


@dataclass(frozen=True)
class Judge:
    """Judges the results for the value (`order` 0) or the slope (`order` 1) in one dtype.

    Rounding inside correct code acts like a small move of the input, the *blur* (`Format.blur`). The *sway*
    is how much that move changes the true result. The *excess* is the error that the sway cannot explain, as
    a share of the true result or of the function's scale, whichever is larger. A NaN or an infinity has an
    infinite excess.

    `truth` has the formula's value, slope and curvature as its rows, and `got` is what the code returned.
    """

    formula: Formula
    dtype: Format
    order: int

    @property
    def quantity(self) -> str:
        return ("value", "slope")[self.order]

    @cached_property
    def scale(self) -> float:
        return reference.scales(self.formula)[self.order]

    def fair(self, points: Array, truth: Array, blurs: int | Array = 3) -> Array:
        """Where a result can be judged.

        The input must determine at least one digit of the true result, and the dtype must hold that result
        even with `blurs` times its sway added.
        """
        true, sway = np.abs(truth[self.order]), self._sway(points, truth)
        held = np.maximum(np.abs(truth[0]), true + blurs * sway) <= self.dtype.largest
        fair: Array = held & (sway < np.maximum(true, self.scale))
        return fair

    def telling(self, points: Array, truth: Array) -> Array:
        """Where the sway is so small that a wrong result would be noticed."""
        blur = self.dtype.blur(points)
        bend = np.nan_to_num(np.abs(truth[2]), posinf=0) * blur * blur
        steady = bend < np.maximum(np.abs(truth[0]), reference.scales(self.formula)[0]) / 8
        narrow = self._sway(points, truth) < np.maximum(np.abs(truth[self.order]), self.scale) / 8
        telling: Array = steady & narrow
        return telling

    def excess(self, points: Array, truth: Array, got: Array) -> Array:
        """The excess to first order in the blur: quick, but too large beside a kink or a jump."""
        true = truth[self.order]
        return self._share(np.abs(got - true) - 2 * self._sway(points, truth), true, got)

    def is_coarse(self, points: Array, truth: Array, got: Array) -> Array:
        """Where the error is large beside the true result itself. Flushing to zero does not count."""
        true = truth[self.order]
        allowed = min(self.dtype.tolerance, 32 * self.dtype.eps) * np.abs(true) + self.dtype.tiny
        sway = 3 * self.dtype.eps * np.abs(points * truth[self.order + 1])
        coarse: Array = np.abs(got - true) > allowed + sway
        return coarse

    def neighbourhoods(self, points: Array) -> Array:
        """The truth in Arb, indexed by order, neighbour and point. Neighbour 0 is the point itself."""
        near = self._neighbours(points)
        return reference.in_arb(self.formula, near.ravel(), self.dtype).reshape(3, *near.shape)

    def rough_excess(self, points: Array, got: Array) -> Array:
        """`strict_excess` against the formula in float64: quick, and good enough to rank suspects."""
        near = self._neighbours(points)
        truths = reference.in_float64(self.formula, near.ravel()).reshape(3, *near.shape)
        return self.strict_excess(points, truths, got)

    def strict_excess(self, points: Array, truths: Array, got: Array) -> Array:
        """The excess, where any result between the true ones at the point's neighbours counts as right.

        So at a kink either one-sided slope is right, and so is any slope between them.
        """
        nearby, true = truths[self.order], truths[self.order, 0]
        outside = np.maximum(np.fmin.reduce(nearby) - got, got - np.fmax.reduce(nearby))
        near, truths = self._neighbours(points)[: len(_OFFSETS) + 1], truths[:, : len(_OFFSETS) + 1]
        excess = self._share(outside - self._sway(near, truths).max(axis=0), true, got)
        # An infinite derivative at the point alone is a singularity, and the result is still judged. If it is
        # infinite at a neighbour too, the function is too steep there for any result to count as wrong.
        measured = np.isfinite(truths[self.order + 1, 1 : len(_OFFSETS)]).all(axis=0)
        return np.where(measured & self.fair(near, truths, blurs=np.isinf(got)).all(axis=0), excess, 0)

    def confirm(self, point: float, got: float, screened: float) -> float | None:
        """The true result in mpmath, if it agrees with the `screened` one and shows that `got` is wrong."""
        at = np.array([point])
        truths = reference.in_mpmath(self.formula, self._neighbours(at))
        true = float(truths[self.order, 0, 0])
        agrees = abs(true - screened) < self.dtype.tolerance / 8 * max(abs(true), self.scale)
        wrong = self.strict_excess(at, truths, np.array([got]))[0] > self.dtype.tolerance
        return true if agrees and wrong else None

    def _neighbours(self, points: Array) -> Array:
        blur = self.dtype.blur(points)
        flushed = np.where(np.abs(points) < self.dtype.tiny, 0, points)
        # Rounding a constant can move a kink onto the point, from as far as the next float.
        adjacent = points + self.dtype.ulp(points) * np.sign(_BESIDE)
        near = np.vstack([points + blur * _OFFSETS, flushed, points + blur * _BESIDE, adjacent])
        return near.clip(-self.dtype.largest, self.dtype.largest)

    def _sway(self, points: Array, truth: Array) -> Array:
        steepness = np.abs(truth[self.order + 1])
        return np.where(np.isfinite(steepness), steepness * self.dtype.blur(points), 0)

    def _share(self, error: Array, true: Array, got: Array) -> Array:
        share = np.minimum(error / np.maximum(np.abs(true), self.scale), np.finfo(float).max)
        return np.where(np.isfinite(got), share, np.inf)
