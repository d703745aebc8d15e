"""The dtypes that can be audited, and how much error each is allowed."""

from dataclasses import dataclass

import numpy as np

from backproof.impl.precision import EPSILONS, smallest_normal
from backproof.theory.formulas.arithmetic import Array


@dataclass(frozen=True)
class Format:
    """A dtype. An error in it is a fault if it exceeds `tolerance` times the function's scale.

    The 16-bit types have few digits to spare. float64 may lose half of its digits, because libraries do when
    they take softplus to be linear above 20.
    """

    name: str
    tolerance: float

    @property
    def eps(self) -> float:
        return EPSILONS[self.name]

    @property
    def tiny(self) -> float:
        return smallest_normal(self.eps)

    @property
    def largest(self) -> float:
        return (2 - self.eps) * (2 / self.tiny)

    @property
    def is_narrow(self) -> bool:
        """Whether it is a 16-bit type, and so has few enough values to try them all."""
        return self.eps > EPSILONS["float32"]

    def ulp(self, values: Array) -> Array:
        spacing: Array = np.ldexp(self.eps / 2, np.frexp(np.maximum(np.abs(values), self.tiny))[1])
        return spacing

    def round(self, values: Array) -> Array:
        spacing = self.ulp(values)
        rounded = np.rint(values / spacing) * spacing
        return np.where(np.abs(rounded) > self.largest, np.copysign(np.inf, rounded), rounded)

    def blur(self, points: Array) -> Array:
        """How far correct code may in effect move each input, by rounding a term such as 30*t or t + 3."""
        return 2 * self.eps * np.abs(points) + self.eps

    def show(self, value: float) -> str:
        """The fewest digits that single the value out."""
        texts = (f"{value:.{digits}g}" for digits in range(6, 18))
        return next((text for text in texts if self.round(np.array(float(text))) == value), f"{value:.9g}")


FORMATS = {
    name: Format(name, tolerance)
    for name, tolerance in {
        "float16": 8 * EPSILONS["float16"],
        "bfloat16": 8 * EPSILONS["bfloat16"],
        "float32": 1e-5,
        "float64": 1e-8,
    }.items()
}
