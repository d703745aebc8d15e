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
from numba.extending import intrinsic, lower_builtin, models, register_model

WIDTH = 4
_DOUBLE, _INDEX = ir.DoubleType(), ir.IntType(32)
_VECTOR, _BITS = ir.VectorType(_DOUBLE, WIDTH), ir.VectorType(ir.IntType(64), WIDTH)


class LanesType(types.Type):  # type: ignore[misc]
    pass


LANES = LanesType("Lanes")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _shuffle(builder: Any, a: Any, b: Any, *picks: int) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INDEX, WIDTH), picks))


def _vectors(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    def broadcast(kind: Any, value: Any) -> Any:
        first = builder.insert_element(
            _VECTOR(None), context.cast(builder, value, kind, types.float64), _INDEX(0)
        )
        return _shuffle(builder, first, first, 0, 0, 0, 0)

    return [
        value if kind == LANES else broadcast(kind, value) for kind, value in zip(kinds, values, strict=True)
    ]


def _on_vectors(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, args: emit(
        builder, *_vectors(context, builder, signature.args, args)
    )


def _call(builder: Any, name: str, *args: Any) -> Any:
    kind = ir.FunctionType(args[0].type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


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
_define_operator(abs, lambda builder, a: _call(builder, "llvm.fabs.v4f64", a), 1)


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, "llvm.fmuladd.v4f64", a, b, c)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _reduce(builder: Any, combine: Callable[..., Any], a: Any) -> Any:
    a = combine(builder, a, _shuffle(builder, a, a, 2, 3, 0, 1))
    return builder.extract_element(combine(builder, a, _shuffle(builder, a, a, 1, 0, 3, 2)), _INDEX(0))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index], inbounds=True)


def _load(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=8)


def _splat(typing: Any, a: Any) -> Any:
    return LANES(a), _on_vectors(lambda builder, a: a)


def _fused(typing: Any, a: Any, b: Any, c: Any) -> Any:
    return LANES(a, b, c), _on_vectors(_fma)


def _maximum(typing: Any, a: Any, b: Any) -> Any:
    return LANES(a, b), _on_vectors(_larger)


def _choice(relation: str) -> Any:
    def choose(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        emit = _on_vectors(
            lambda builder, a, b, x, y: builder.select(builder.fcmp_ordered(relation, a, b), x, y)
        )
        return LANES(a, b, then, otherwise), emit

    return intrinsic(choose)


def _unary(name: str) -> Any:
    return intrinsic(
        lambda typing, a: (LANES(a), _on_vectors(lambda builder, a: _call(builder, f"llvm.{name}.v4f64", a)))
    )


def _reduction(combine: Callable[..., Any]) -> Any:
    return intrinsic(
        lambda typing, a: (types.float64(a), _on_vectors(lambda builder, a: _reduce(builder, combine, a)))
    )


def _read(result: Any, emit: Callable[..., Any]) -> Any:
    def read(typing: Any, array: Any, index: Any) -> Any:
        return result(array, types.intp), lambda context, builder, _, args: emit(
            builder, _address(context, builder, array, *args)
        )

    return intrinsic(read)


def _store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1])
        builder.store(args[2], builder.bitcast(address, _VECTOR.as_pointer()), align=8)

    return types.void(array, types.intp, LANES), emit


def _polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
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
        return builder.bitcast(emit(builder, builder.bitcast(a, _BITS), _BITS([52] * WIDTH)), _VECTOR)

    return intrinsic(lambda typing, a: (LANES(a), _on_vectors(shifted)))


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
            for lane in map(_INDEX, range(WIDTH)):
                operands = [builder.extract_element(arg, lane) for arg in args[1 : 3 if name == "pow" else 2]]
                vector = builder.insert_element(vector, _call(builder, name, *operands), lane)
            builder.store(vector, result)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(result)

    return intrinsic(lambda typing, index, a, b: (LANES(types.intp, LANES, LANES), emit))


def _range_maxima(typing: Any, table: Any, bits: Any, half: Any, low: Any, high: Any) -> Any:
    """See `theory.bounds.cells` for the table's layout, and the same lookup in Python."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def each(value: Any) -> Any:
            value = _BITS.element(value) if isinstance(value, int) else value
            first = builder.insert_element(_BITS(None), value, _INDEX(0))
            return _shuffle(builder, first, first, 0, 0, 0, 0)

        def bits_of(vector: Any) -> Any:
            return builder.bitcast(vector, _BITS)

        four = _VECTOR([4.0] * WIDTH)
        shift, middle = builder.sub(each(52), each(args[1])), each(args[2])
        outermost = builder.sub(middle, each(1))

        def cell(z: Any) -> Any:
            moved = builder.fadd(_call(builder, "llvm.fabs.v4f64", z), four)
            outward = builder.lshr(builder.sub(bits_of(moved), bits_of(four)), shift)
            outward = builder.select(builder.icmp_signed("<", outward, outermost), outward, outermost)
            return builder.add(middle, builder.xor(outward, builder.ashr(bits_of(z), each(63))))

        ends = cell(args[3]), cell(args[4])
        ordered = builder.icmp_signed("<", *ends)
        first, last = builder.select(ordered, *ends), builder.select(ordered, *ends[::-1])
        # The level is ⌊log₂ count⌋: the exponent of the count, made a double by way of 2⁵² + count.
        magic = _VECTOR([2.0**52] * WIDTH)
        count = builder.add(builder.sub(last, first), each(1))
        counted = builder.fsub(builder.bitcast(builder.or_(count, bits_of(magic)), _VECTOR), magic)
        level = builder.sub(builder.lshr(bits_of(counted), each(52)), each(1023))
        narrow = each(0xFFFFFFFF)
        row = builder.shl(builder.mul(builder.and_(level, narrow), builder.and_(middle, narrow)), each(1))
        second = builder.sub(builder.add(last, each(1)), builder.shl(each(1), level))
        places = [builder.shl(builder.add(row, start), each(2)) for start in (first, second)]

        def entry(place: Any, lane: int) -> Any:
            index = builder.extract_element(place, _INDEX(lane))
            return _load(builder, _address(context, builder, table, args[0], index))

        a, b, c, d = (
            _larger(builder, entry(places[0], lane), entry(places[1], lane)) for lane in range(WIDTH)
        )
        even = _shuffle(builder, a, b, 0, 4, 2, 6), _shuffle(builder, c, d, 0, 4, 2, 6)
        odd = _shuffle(builder, a, b, 1, 5, 3, 7), _shuffle(builder, c, d, 1, 5, 3, 7)
        orders = [
            _shuffle(builder, *pair, *picks) for picks in ((0, 1, 4, 5), (2, 3, 6, 7)) for pair in (even, odd)
        ]
        return context.make_tuple(builder, signature.return_type, orders)

    return types.UniTuple(LANES, 4)(table, types.intp, types.intp, LANES, LANES), emit


splat = intrinsic(_splat)
fma = intrinsic(_fused)  # a·b + c
maximum = intrinsic(_maximum)  # b if either is NaN
if_less, if_equal = _choice("<"), _choice("==")  # (a, b, then, otherwise)
root, floor = _unary("sqrt"), _unary("floor")
total, largest = _reduction(ir.IRBuilder.fadd), _reduction(_larger)
load = _read(LANES, _load)  # array[index : index + 4]
item = _read(types.float64, ir.IRBuilder.load)  # array[index], without the test for a negative index
store = intrinsic(_store)
polynomial = intrinsic(_polynomial)  # by Estrin's scheme, from the constant term up
into_exponent = _bit_shift(ir.IRBuilder.shl)  # moves the low bits of a double into its exponent
range_maxima = intrinsic(_range_maxima)
