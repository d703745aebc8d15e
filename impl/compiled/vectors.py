"""Sums and products of arrays whose sizes are whole lanes."""

from math import sqrt
from typing import Any

from backproof.impl.compiled.compiler import inlined
from backproof.impl.compiled.lanes import WIDTH, fma, load, splat, store, total
from backproof.theory.formulas.arithmetic import Array


@inlined
def larger(a: float, b: float) -> float:
    """NaN if either is. Python's `max` would drop a NaN, and let an unknown bound pass for a small one."""
    return a if a > b or a != a else b


@inlined
def fewer(a: int, b: int) -> int:
    """`min`, which compiled code does not have."""
    return a if a < b else b


@inlined
def inner(a: Array, b: Array) -> Any:
    result = splat(0.0)
    for i in range(0, a.size, WIDTH):
        result = fma(load(a, i), load(b, i), result)
    return total(result)


@inlined
def distance(a: Array, b: Array) -> Any:
    result = splat(0.0)
    for i in range(0, a.size, WIDTH):
        gap = load(a, i) - load(b, i)
        result = fma(gap, gap, result)
    return sqrt(total(result))


@inlined
def combine(target: Array, a: Array, factor: float, b: Array) -> None:
    """target = a + factor·b."""
    for i in range(0, target.size, WIDTH):
        store(target, i, fma(load(b, i), factor, load(a, i)))


@inlined
def copy(target: Array, source: Array, first: int) -> None:
    """Fill the target from `source[first]` on."""
    for i in range(0, target.size, WIDTH):
        store(target, i, load(source, first + i))
