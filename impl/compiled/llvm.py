"""Operations that are written in LLVM's own code, and pieces of such code on vectors of four doubles."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

WIDTH = 4
_DOUBLE, INDEX, WORD = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
VECTOR, BITS = ir.VectorType(_DOUBLE, WIDTH), ir.VectorType(WORD, WIDTH)


def intrinsic(define: Callable[..., Any], function: Any = None) -> Any:
    """Let compiled code call `define`, or `function` if that is given. Returns whichever it is.

    From the types of the arguments, `define` gives the call's signature and a function that emits its code.
    numba's decorator of this name serves only numba's own context, and `pipeline` has another.
    """
    function = function or define

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return define(*map(types.unliteral, arguments))[0]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return define(*signature.args)[1](context, builder, signature, values)

    infer_global(function, types.Function(Typing))
    lower_builtin(function, types.VarArg(types.Any))(emit)
    return function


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
