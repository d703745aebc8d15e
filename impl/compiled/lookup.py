"""The lookup of four ranges at once in a table of `theory.analysis.cells`."""

from typing import Any

from numba import types

from backproof.impl.compiled.compiler import inlined
from backproof.impl.compiled.lanes import LANES, Lanes
from backproof.impl.compiled.llvm import (
    BITS,
    INDEX,
    VECTOR,
    WIDTH,
    address_of,
    call,
    intrinsic,
    larger,
    load_from,
    shuffle,
)
from backproof.theory.analysis.cells import Cells


def _range_maxima(table: Any, bits: Any, half: Any, low: Any, high: Any) -> Any:
    """`Cells.over`, for each lane. The result has a set of lanes for each of the four bounds."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def each(value: Any) -> Any:
            value = BITS.element(value) if isinstance(value, int) else value
            first = builder.insert_element(BITS(None), value, INDEX(0))
            return shuffle(builder, first, first, 0, 0, 0, 0)

        def bits_of(vector: Any) -> Any:
            return builder.bitcast(vector, BITS)

        four = VECTOR([4.0] * WIDTH)
        shift, middle = builder.sub(each(52), each(args[1])), each(args[2])
        outermost = builder.sub(middle, each(1))

        def cell(z: Any) -> Any:
            moved = builder.fadd(call(builder, "llvm.fabs.v4f64", z), four)
            outward = builder.lshr(builder.sub(bits_of(moved), bits_of(four)), shift)
            outward = builder.select(builder.icmp_signed("<", outward, outermost), outward, outermost)
            return builder.add(middle, builder.xor(outward, builder.ashr(bits_of(z), each(63))))

        ends = cell(args[3]), cell(args[4])
        ordered = builder.icmp_signed("<", *ends)
        first, last = builder.select(ordered, *ends), builder.select(ordered, *ends[::-1])
        # The level is ⌊log₂ count⌋: the exponent of the count, made a double by way of 2⁵² + count.
        magic = VECTOR([2.0**52] * WIDTH)
        count = builder.add(builder.sub(last, first), each(1))
        counted = builder.fsub(builder.bitcast(builder.or_(count, bits_of(magic)), VECTOR), magic)
        level = builder.sub(builder.lshr(bits_of(counted), each(52)), each(1023))
        narrow = each(0xFFFFFFFF)
        row = builder.shl(builder.mul(builder.and_(level, narrow), builder.and_(middle, narrow)), each(1))
        second = builder.sub(builder.add(last, each(1)), builder.shl(each(1), level))
        places = [builder.shl(builder.add(row, start), each(2)) for start in (first, second)]

        def read(place: Any, lane: int) -> Any:
            index = builder.extract_element(place, INDEX(lane))
            return load_from(builder, address_of(builder, args[0], index))

        a, b, c, d = (larger(builder, read(places[0], lane), read(places[1], lane)) for lane in range(WIDTH))
        even = shuffle(builder, a, b, 0, 4, 2, 6), shuffle(builder, c, d, 0, 4, 2, 6)
        odd = shuffle(builder, a, b, 1, 5, 3, 7), shuffle(builder, c, d, 1, 5, 3, 7)
        orders = [
            shuffle(builder, *pair, *picks) for picks in ((0, 1, 4, 5), (2, 3, 6, 7)) for pair in (even, odd)
        ]
        return context.make_tuple(builder, signature.return_type, orders)

    return types.UniTuple(LANES, 4)(table, types.intp, types.intp, LANES, LANES), emit


_maxima = intrinsic(_range_maxima)


@inlined
def sups(table: Cells, low: Lanes, high: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The sups of |g|, |g′|, g″ and −g″ between two points."""
    return _maxima(table.maxima, table.bits, table.half, low * table.zoom, high * table.zoom)  # type: ignore[no-any-return]
