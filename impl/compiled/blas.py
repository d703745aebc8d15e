"""Matrix products in compiled code, by the BLAS that SciPy ships."""

from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from backproof.impl.compiled.llvm import intrinsic

# Whether a factor is taken as it is, or transposed.
PLAIN, TRANSPOSED = ord("N"), ord("T")


@cache
def dgemm() -> int:
    """The address of the routine. It differs between processes, so the machine code cannot hold it."""
    return int(get_cython_function_address("scipy.linalg.cython_blas", "dgemm"))


def _product(routine: Any, c: Any, a: Any, b: Any, forms: Any, sizes: Any, keep: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def by_address(value: Any) -> Any:
            # A word also serves as a letter or a 32-bit integer, as its low bytes come first.
            return cgutils.alloca_once_value(builder, value)

        def matrix(array: Any) -> list[Any]:
            return [builder.extract_value(array, 0), by_address(builder.extract_value(array, 2))]

        (form_a, form_b), (m, n, k) = (map(by_address, cgutils.unpack_tuple(builder, t)) for t in args[4:6])
        one, kept = by_address(ir.DoubleType()(1)), by_address(args[6])
        # BLAS stores by columns, and so sees each matrix transposed: it is asked for cᵀ = bᵀ aᵀ.
        passed = [form_b, form_a, n, m, k, one, *matrix(args[3]), *matrix(args[2]), kept, *matrix(args[1])]
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in passed])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), passed)

    whole = types.int64
    return types.void(whole, c, a, b, types.UniTuple(whole, 2), types.UniTuple(whole, 3), types.float64), emit


# (routine, c, a, b, forms, (m, n, k), keep) sets c = a b + keep·c, where a b is (m × k)(k × n). A matrix may
# have more columns than that, which are left alone.
product = intrinsic(_product)
