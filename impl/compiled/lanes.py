"""A numba type for four doubles that the processor handles at once, so that four hidden units do.

LLVM vectorises a loop by itself only when it runs 16 times or more, and not at all around `exp`. Every
rounding here is explicit, too, so two compilations of one function agree to the last bit.

The operators work on lanes, and a plain number stands for four copies of itself.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from backproof.impl.compiled.llvm import (
    BITS,
    INDEX,
    VECTOR,
    address_of,
    call,
    intrinsic,
    larger,
    load_from,
    shuffle,
)
from backproof.impl.compiled.llvm import WIDTH as WIDTH

# How annotations name the type.
Lanes = Any


class LanesType(types.Type):  # type: ignore[misc]
    pass


LANES = LanesType("Lanes")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


def whole_lanes(count: int) -> int:
    """The count, rounded up to a multiple of the lanes."""
    return -(-count // WIDTH) * WIDTH


def _vectors(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    def broadcast(kind: Any, value: Any) -> Any:
        first = builder.insert_element(
            VECTOR(None), context.cast(builder, value, kind, types.float64), INDEX(0)
        )
        return shuffle(builder, first, first, 0, 0, 0, 0)

    return [
        value if kind == LANES else broadcast(kind, value) for kind, value in zip(kinds, values, strict=True)
    ]


def _on_vectors(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, args: emit(
        builder, *_vectors(context, builder, signature.args, args)
    )


def _define_operator(function: Any, emit: Callable[..., Any], arity: int = 2) -> None:
    class Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Any, keywords: Any) -> Any:
            return LANES(*map(types.unliteral, args)) if LANES in args else None

    infer_global(function)(Typing)
    for kinds in [(LANES,)] if arity == 1 else [(LANES, LANES), (LANES, types.Number), (types.Number, LANES)]:
        lower_builtin(function, *kinds)(_on_vectors(emit))


for _function in (operator.add, operator.iadd):
    _define_operator(_function, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.neg, ir.IRBuilder.fneg, 1)
_define_operator(abs, lambda builder, a: call(builder, "llvm.fabs.v4f64", a), 1)


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return call(builder, "llvm.fmuladd.v4f64", a, b, c)


def _reduce(builder: Any, combine: Callable[..., Any], a: Any) -> Any:
    a = combine(builder, a, shuffle(builder, a, a, 2, 3, 0, 1))
    return builder.extract_element(combine(builder, a, shuffle(builder, a, a, 1, 0, 3, 2)), INDEX(0))


def _splat(a: Any) -> Any:
    return LANES(a), _on_vectors(lambda builder, a: a)


def _fused(a: Any, b: Any, c: Any) -> Any:
    return LANES(a, b, c), _on_vectors(_fma)


def _larger_or_nan(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_unordered("uno", a, a), a, larger(builder, a, b))


def _maximum(a: Any, b: Any) -> Any:
    return LANES(a, b), _on_vectors(_larger_or_nan)


def _choice(relation: str) -> Any:
    def choose(a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        emit = _on_vectors(
            lambda builder, a, b, x, y: builder.select(builder.fcmp_ordered(relation, a, b), x, y)
        )
        return LANES(a, b, then, otherwise), emit

    return intrinsic(choose)


def _unary(name: str) -> Any:
    return intrinsic(
        lambda a: (LANES(a), _on_vectors(lambda builder, a: call(builder, f"llvm.{name}.v4f64", a)))
    )


def _reduction(combine: Callable[..., Any]) -> Any:
    return intrinsic(
        lambda a: (types.float64(a), _on_vectors(lambda builder, a: _reduce(builder, combine, a)))
    )


def _load(array: Any, index: Any) -> Any:
    return LANES(array, types.intp), lambda context, builder, _, args: load_from(
        builder, address_of(builder, *args)
    )


def _store(array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = address_of(builder, args[0], args[1])
        builder.store(args[2], builder.bitcast(address, VECTOR.as_pointer()), align=8)

    return types.void(array, types.intp, LANES), emit


def _polynomial(x: Any, coefficients: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        power = args[0]
        terms = _vectors(context, builder, coefficients, cgutils.unpack_tuple(builder, args[1]))
        while len(terms) > 1:
            pairs = [
                _fma(builder, high, power, low) for low, high in zip(terms[::2], terms[1::2], strict=False)
            ]
            terms, power = pairs + terms[2 * len(pairs) :], builder.fmul(power, power)
        return terms[0]

    return LANES(x, coefficients), emit


def _bit_shift(emit: Callable[..., Any]) -> Any:
    def shifted(builder: Any, a: Any) -> Any:
        return builder.bitcast(emit(builder, builder.bitcast(a, BITS), BITS([52] * WIDTH)), VECTOR)

    return intrinsic(lambda a: (LANES(a), _on_vectors(shifted)))


def through_c(names: list[str]) -> Any:
    """The function `(i, a, b)` that applies C's `names[i]` to each lane of a. Only `pow` reads b."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = cgutils.alloca_once_value(builder, args[1])
        done = builder.append_basic_block()
        switch = builder.switch(args[0], done)
        for index, name in enumerate(names):
            switch.add_case(args[0].type(index), block := builder.append_basic_block())
            builder.position_at_end(block)
            vector = args[1]
            for lane in map(INDEX, range(WIDTH)):
                operands = [builder.extract_element(arg, lane) for arg in args[1 : 3 if name == "pow" else 2]]
                vector = builder.insert_element(vector, call(builder, name, *operands), lane)
            builder.store(vector, result)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(result)

    return intrinsic(lambda index, a, b: (LANES(types.intp, LANES, LANES), emit))


splat = intrinsic(_splat)
fma = intrinsic(_fused)  # a·b + c
maximum = intrinsic(_maximum)  # NaN if either is
if_less, if_equal = _choice("<"), _choice("==")  # (a, b, then, otherwise)
root, floor = _unary("sqrt"), _unary("floor")
total, largest = _reduction(ir.IRBuilder.fadd), _reduction(_larger_or_nan)
load = intrinsic(_load)  # array[index : index + 4]
store = intrinsic(_store)
polynomial = intrinsic(_polynomial)  # by Estrin's scheme, from the constant term up
into_exponent = _bit_shift(ir.IRBuilder.shl)  # moves the low bits of a double into its exponent
