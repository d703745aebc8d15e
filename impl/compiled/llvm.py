"""Pieces of LLVM code on vectors of four doubles."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

WIDTH = 4
_DOUBLE, INDEX, WORD = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
VECTOR, BITS = ir.VectorType(_DOUBLE, WIDTH), ir.VectorType(WORD, WIDTH)


def shuffle(builder: Any, a: Any, b: Any, *picks: int) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(INDEX, WIDTH), picks))


def call(builder: Any, name: str, *args: Any) -> Any:
    kind = ir.FunctionType(args[0].type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def address_of(builder: Any, array: Any, index: Any) -> Any:
    return builder.gep(builder.extract_value(array, 0), [index], inbounds=True)


def load_from(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, VECTOR.as_pointer()), align=8)
