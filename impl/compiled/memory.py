"""How compiled code sees Python's arrays and named tuples.

numba passes an array as seven values, and a tuple as all of its members, so a call that takes a network
would take a hundred, and most of the time to compile would go on moving them. Here the arguments of a call
from Python are laid out as one block of 8-byte words. A named tuple is then an address in that block, and an
array is three words: its address, its rows and its columns. A vector has one column.

Arrays must be contiguous. Compiled code may take their `len`, `shape` and `size`. It indexes them by row and
column, or by one number as if they were flat. An index is neither checked nor counted from the end.
"""

import operator
from collections.abc import Iterable, Sequence
from ctypes import addressof, c_char
from functools import cache
from itertools import accumulate
from typing import Annotated, Any, get_type_hints

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr,
    lower_getattr_generic,
    models,
    register_model,
)

from backproof.impl.compiled.llvm import WORD, address_of, intrinsic
from backproof.theory.formulas.arithmetic import Array

# An `Array` holds doubles, and this holds 64-bit integers.
Indices = Annotated[Array, np.int64]


class ArrayType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        super().__init__(f"Array[{element}]")
        self.element, self.dtype = element, np.dtype(str(element))


class BlockType(types.Type):  # type: ignore[misc]
    """Named values, one after the other. `format` is the block's for `struct.pack`."""

    def __init__(self, name: str, annotations: dict[str, Any]) -> None:
        self.fields = {field: type_of(annotation) for field, annotation in annotations.items()}
        formats = [_format(kind) for kind in self.fields.values()]
        self.offsets = dict(zip(self.fields, accumulate(map(len, formats), initial=0), strict=False))
        self.format = "".join(formats)
        super().__init__(name)


@register_model(ArrayType)  # type: ignore[untyped-decorator]
def _array_model(manager: Any, kind: ArrayType) -> Any:
    pointer = manager[kind.element].get_value_type().as_pointer()
    return models.PrimitiveModel(manager, kind, ir.LiteralStructType([pointer, WORD, WORD]))


register_model(BlockType)(lambda manager, kind: models.PrimitiveModel(manager, kind, WORD.as_pointer()))


@cache
def type_of(annotation: Any) -> Any:
    """The numba type of `int`, `float`, `Array`, `Indices`, or a named tuple of such."""
    if annotation in (int, float, Array, Indices):
        element = types.int64 if annotation in (int, Indices) else types.float64
        return element if annotation in (int, float) else ArrayType(element)
    name = f"{annotation.__module__}.{annotation.__name__}"
    return BlockType(name, get_type_hints(annotation, include_extras=True))


def _format(kind: Any) -> str:
    if isinstance(kind, BlockType):
        return kind.format
    return "Qqq" if isinstance(kind, ArrayType) else "q" if kind == types.int64 else "d"


def _address(array: Array) -> int:
    """The first way is three times as quick, which matters to a call on a small network."""
    if array.size and array.flags.writeable:
        return addressof(c_char.from_buffer(array))  # type: ignore[arg-type]
    return array.ctypes.data


def aligned(*sizes: int) -> list[Array]:
    """An array of zeros of each size, which starts on a cache line."""
    starts = [*accumulate((size + -size % 8 for size in sizes), initial=0)]
    block = np.zeros(starts[-1] + 8)
    skip = -_address(block) % 64 // 8
    return [block[skip + start : skip + start + size] for start, size in zip(starts, sizes, strict=False)]


def words(block: BlockType, values: Iterable[Any]) -> list[Any]:
    """The numbers that make up the block. The arrays must outlive the use of their addresses."""
    found: list[Any] = []
    for (name, kind), value in zip(block.fields.items(), values, strict=True):
        if type(kind) is ArrayType:
            if value.dtype != kind.dtype or not value.flags.c_contiguous:
                raise TypeError(f"`{name}` must be a contiguous array of {kind.dtype}")
            found += _address(value), len(value), value.shape[1] if value.ndim > 1 else 1
        elif type(kind) is BlockType:
            found += words(kind, value)
        else:
            found.append(value)
    return found


@lower_getattr_generic(BlockType)  # type: ignore[untyped-decorator]
def read_field(context: Any, builder: Any, block: BlockType, address: Any, name: str) -> Any:
    kind, offset = block.fields[name], block.offsets[name]
    if isinstance(kind, BlockType):
        return builder.gep(address, [WORD(offset)], inbounds=True)

    def read(word: int, wanted: Any) -> Any:
        place = builder.gep(address, [WORD(offset + word)], inbounds=True)
        value = builder.load(builder.bitcast(place, wanted.as_pointer()))
        # Without this, LLVM would read the block again after every store to an array.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    wanted = context.get_value_type(kind)
    if isinstance(kind, ArrayType):
        return cgutils.make_anonymous_struct(builder, [read(*part) for part in enumerate(wanted.elements)])
    return read(0, wanted)


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = BlockType

    def generic_resolve(self, block: BlockType, name: str) -> Any:
        return block.fields.get(name)


@infer_getattr
class _Shape(AttributeTemplate):  # type: ignore[misc]
    key = ArrayType

    def resolve_shape(self, kind: ArrayType) -> Any:
        return types.UniTuple(types.int64, 2)

    def resolve_size(self, kind: ArrayType) -> Any:
        return types.int64


@lower_getattr(ArrayType, "size")  # type: ignore[untyped-decorator]
def _size(context: Any, builder: Any, kind: ArrayType, array: Any) -> Any:
    return builder.mul(builder.extract_value(array, 1), builder.extract_value(array, 2))


@lower_getattr(ArrayType, "shape")  # type: ignore[untyped-decorator]
def _shape(context: Any, builder: Any, kind: ArrayType, array: Any) -> Any:
    return cgutils.pack_array(builder, [builder.extract_value(array, word) for word in (1, 2)])


def _define(function: Any, result: Any, emit: Any) -> None:
    """`function` on an array, then perhaps an index, then perhaps a value to store."""

    class Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Sequence[Any], keywords: Any) -> Any:
            if not isinstance(array := args[0], ArrayType):
                return None
            pair = len(args) > 1 and isinstance(args[1], types.BaseTuple)
            index = types.UniTuple(types.int64, 2) if pair else types.int64
            return (result or array.element)(*(array, index, array.element)[: len(args)])

    infer_global(function)(Typing)
    lower_builtin(function, ArrayType, types.VarArg(types.Any))(
        lambda context, builder, signature, args: emit(builder, *args)
    )


def _element(builder: Any, array: Any, index: Any) -> Any:
    if isinstance(index.type, ir.ArrayType):
        row, column = cgutils.unpack_tuple(builder, index)
        index = builder.add(builder.mul(row, builder.extract_value(array, 2)), column)
    return address_of(builder, array, index)


def _assign(builder: Any, array: Any, index: Any, value: Any) -> None:
    builder.store(value, _element(builder, array, index))


_define(len, types.int64, lambda builder, array: builder.extract_value(array, 1))
_define(operator.getitem, None, lambda builder, array, index: builder.load(_element(builder, array, index)))
_define(operator.setitem, types.void, _assign)


def _view(array: Any, first: Any, rows: Any, columns: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.make_anonymous_struct(builder, [address_of(builder, *args[:2]), *args[2:]])

    return array(array, *[types.int64] * 3), emit


def _transfer(target: Any, source: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        addresses = (builder.extract_value(array, 0) for array in args)
        cgutils.raw_memcpy(builder, *addresses, _size(context, builder, source, args[1]), 8)

    return types.void(target, target), emit


view = intrinsic(_view)  # (array, first, rows, columns): the entries from `first` on, in that shape
transfer = intrinsic(_transfer)  # (target, source): copies all of the source to the start of the target
