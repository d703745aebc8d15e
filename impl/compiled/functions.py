"""The exponential and its relatives on lanes, each within a few units in the last place."""

import math

from backproof.impl.compiled.compiler import inlined
from backproof.impl.compiled.lanes import Lanes, fma, if_less, into_exponent, maximum, polynomial

# Adding this rounds to a whole number k, and leaves k + 1023 in the low bits.
_ROUNDER = 1.5 * 2.0**52 + 1023
_LOG2_E = 1 / math.log(2)
# ln 2 in two parts, the first so short that its product with k is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_EXPM1_SERIES = tuple(1 / math.factorial(k) for k in range(2, 14))
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(1, 17))
_UNDERFLOW = -708.0


@inlined
def _reduced(x: Lanes) -> tuple[Lanes, Lanes]:
    """(2ᵏ, eʳ − 1), where x = k ln 2 + r and |r| ≤ ½ ln 2. For x ≤ 709; results below 10⁻³⁰⁷ become 0."""
    clamped = maximum(_UNDERFLOW, x)
    shifted = fma(clamped, _LOG2_E, _ROUNDER)
    k = shifted - _ROUNDER
    r = fma(k, -_LN2_LOW, fma(k, -_LN2_HIGH, clamped))
    return if_less(x, _UNDERFLOW, 0.0, into_exponent(shifted)), fma(r * r, polynomial(r, _EXPM1_SERIES), r)


@inlined
def exponentials(x: Lanes) -> tuple[Lanes, Lanes]:
    """eˣ and eˣ − 1."""
    scale, part = _reduced(if_less(709.0, x, x - 1.0, x))
    large = if_less(710.0, x, math.inf, fma(scale, part, scale) * math.e)
    return if_less(709.0, x, large, fma(scale, part, scale)), if_less(
        709.0, x, large, fma(scale, part, scale - 1.0)
    )


@inlined
def hyperbolic(x: Lanes) -> tuple[Lanes, Lanes]:
    """tanh x and its slope."""
    scale, part = _reduced(abs(x) * -2.0)
    below_one = fma(scale, part, scale - 1.0)
    inverse = 1.0 / (below_one + 2.0)
    return if_less(x, 0.0, below_one, -below_one) * inverse, fma(scale, part, scale) * 4.0 * (
        inverse * inverse
    )


@inlined
def logistic(x: Lanes) -> tuple[Lanes, Lanes]:
    """The sigmoid and its slope."""
    scale, part = _reduced(-abs(x))
    small = fma(scale, part, scale)
    inverse = 1.0 / (small + 1.0)
    return if_less(x, 0.0, small, 1.0) * inverse, small * (inverse * inverse)


@inlined
def softplus(x: Lanes) -> tuple[Lanes, Lanes]:
    """max(x, 0) + log(1 + y), where y = exp(−|x|) and log(1 + y) = 2 atanh(y / (2 + y)); and its slope."""
    scale, part = _reduced(-abs(x))
    small = fma(scale, part, scale)
    ratio = small / (small + 2.0)
    square = ratio * ratio
    value = fma(ratio, fma(square, polynomial(square, _ATANH_SERIES), 2.0), maximum(0.0, x))
    return value, if_less(x, 0.0, small, 1.0) / (small + 1.0)
