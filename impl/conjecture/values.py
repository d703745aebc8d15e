"""The numbers and arrays that a user's code gets. They act as NumPy's do, and hold floats or Arb balls."""

from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from flint import arb

from backproof.impl.conjecture.balls import on_balls
from backproof.impl.conjecture.comparison import Comparison
from backproof.impl.conjecture.floats import current
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.lemmas.sides import Sides

_RELATIONS: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.less_equal: lambda a, b: Comparison(Sides(a, b)),
    np.less: lambda a, b: Comparison(Sides(a, b, "<")),
    np.greater_equal: lambda a, b: Comparison(Sides(b, a)),
    np.greater: lambda a, b: Comparison(Sides(b, a, "<")),
    np.equal: lambda a, b: Comparison(Sides(a, b, "=")),
    np.not_equal: lambda a, b: ~Comparison(Sides(a, b, "=")),
}
# These only add, multiply or rearrange, so NumPy may run them on bare balls.
_LINEAR = {np.sum, np.mean, np.cumsum, np.diff, np.dot, np.inner, np.outer, np.copy, np.reshape, np.ravel}


def _operator(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[..., Any]:
    def operate(*operands: Any) -> Any:
        if getattr(operands[-1], "__array_ufunc__", True) is None:
            return NotImplemented
        return _apply(ufunc, operands[::-1] if reflected else operands)

    return operate


class Value:
    """A number. `data` is a float or a ball, or in a `Vector` an array of them."""

    # `==` gives a `Comparison` and not a bool, so a value cannot be a dict key.
    __hash__ = None  # type: ignore[assignment]
    dtype = np.dtype(object)

    def __init__(self, data: Any) -> None:
        self.data = data

    __add__, __radd__ = _operator(np.add), _operator(np.add, reflected=True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, reflected=True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, reflected=True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, reflected=True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, reflected=True)
    __matmul__, __rmatmul__ = _operator(np.matmul), _operator(np.matmul, reflected=True)
    __neg__, __pos__, __abs__ = _operator(np.negative), _operator(np.positive), _operator(np.absolute)
    __le__, __lt__ = _operator(np.less_equal), _operator(np.less)
    __ge__, __gt__ = _operator(np.greater_equal), _operator(np.greater)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))
        plain = method == "__call__" and not options
        result = (
            _apply(ufunc, operands) if plain else _through_numpy(getattr(ufunc, method), operands, options)
        )
        # `array += value` takes the result as the new array, which keeps its precision.
        if out is not None and isinstance(result, Value):
            out[...] = result
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.linalg.norm:
            return norm(*args, **options)
        if function in _LINEAR and all(isinstance(arg, Value) for arg in args):
            return wrapped(function(*map(bare, args), **_mapped(bare, options)))
        return _through_numpy(function, args, options)

    def __getattr__(self, name: str) -> Any:
        """`w.sum()` is `np.sum(w)`, and so on."""
        if name in ("shape", "size", "ndim"):
            return getattr(np.asarray(self.data), name)
        if name.startswith("_") or not callable(getattr(np, name, None)):
            raise AttributeError(f"the numbers of a lemma or a rule have no attribute {name!r}")
        return partial(getattr(np, name), self)

    def __float__(self) -> float:
        return float(current().rounded(self.data))

    def __int__(self) -> int:
        return int(float(self.data))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __format__(self, spec: str) -> str:
        return format(np.asarray(self.data, float)[()], spec)

    def __repr__(self) -> str:
        return format(self, "")

    def __deepcopy__(self, _: Any) -> Any:
        return wrapped(np.array(self.data))

    def conjugate(self) -> "Value":
        return self

    item = conjugate
    real = property(conjugate)


class Vector(Value):
    """An array of one dimension or more."""

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Value]:
        return map(wrapped, self.data)

    def __getitem__(self, index: Any) -> Value:
        return wrapped(self.data[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.data[index] = bare(value)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        if dtype is not None and dtype != self.dtype:
            return current().rounded(self.data).astype(dtype)
        return np.asarray(np.frompyfunc(Value, 1, 1)(self.data))

    @property
    def T(self) -> Value:
        return wrapped(self.data.T)

    def reshape(self, *shape: Any) -> Value:
        return wrapped(self.data.reshape(*shape))

    def flatten(self) -> Value:
        return wrapped(self.data.flatten())

    def tolist(self) -> Any:
        return np.asarray(self).tolist()


def wrapped(data: Any) -> Value:
    if isinstance(data, np.ndarray):
        return Vector(data) if data.ndim else Value(data[()])
    return Value(data)


def bare(value: Any) -> Any:
    """Any number, array or list as a number or an array of the current arithmetic."""
    floats = current()
    if isinstance(value, Value):
        # A rule's state may hold one that was computed in floats.
        is_ball = getattr(value.data, "dtype", Value.dtype) == Value.dtype
        return floats.constant(value.data) if floats.precise and not is_ball else value.data
    if isinstance(value, arb):
        return value
    if isinstance(value, int | Fraction):
        return np.ravel(floats.numbers.number(Fraction(value)))[0]
    if isinstance(value, list | tuple | Iterator):
        return np.array([bare(item) for item in value])
    array = np.asarray(value)
    if array.dtype == object and array.ndim:
        return bare(array.ravel().tolist()).reshape(array.shape)
    if array.dtype == object and isinstance(array[()], Value | arb):
        return bare(array[()])
    if array.dtype.kind not in "biuf":
        raise TypeError(f"a number or an array is needed here, and this is {type(value).__name__}")
    return floats.constant(array)


def held(tree: Any) -> Any:
    """A copy of nested dicts, lists and tuples, with each float and each array of numbers as a `Value`."""
    return _mapped(lambda leaf: wrapped(np.array(bare(leaf))), tree, _is_real)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """The Euclidean norm, or another as in `np.linalg.norm`. The norm of a number is its absolute value."""
    if getattr(x, "__array_ufunc__", True) is None:
        return x.mapped(partial(norm, ord=ord, axis=axis, keepdims=keepdims))
    data = np.atleast_1d(bare(x))
    if ord is None or (ord == 2 and (data.ndim == 1 or isinstance(axis, int))):
        return np.sqrt(wrapped((data * data).sum(axis=axis, keepdims=keepdims)))
    return _through_numpy(np.linalg.norm, (wrapped(data), ord, axis, keepdims), {})


def _apply(ufunc: np.ufunc, operands: tuple[Any, ...]) -> Any:
    data = [bare(operand) for operand in operands]
    if ufunc in _RELATIONS:
        return _RELATIONS[ufunc](*data)
    floats = current()
    if function := on_balls(ufunc):
        return wrapped((function if floats.precise else ufunc)(*data))
    return held(ufunc(*map(floats.rounded, data)))


def _through_numpy(function: Callable[..., Any], args: Any, options: Mapping[str, Any]) -> Any:
    """Run a NumPy function on arrays of `Value`s, to keep Arb's precision. If it refuses them, use floats."""
    floats = current()
    if floats.precise:
        try:
            spread = _mapped(np.asarray, (args, options))
            return held(function(*spread[0], **spread[1]))
        except TypeError:
            pass
    args, options = _mapped(lambda value: floats.rounded(value.data), (args, options))
    return held(function(*args, **options))


def _is_real(leaf: Any) -> bool:
    return isinstance(leaf, Value | float) or getattr(getattr(leaf, "dtype", None), "kind", "") in ("f", "O")


def _mapped(
    function: Callable[[Any], Any], tree: Any, wanted: Callable[[Any], bool] = lambda x: isinstance(x, Value)
) -> Any:
    """A copy of nested dicts, lists and tuples, with `function` applied to each leaf that is `wanted`."""
    if isinstance(tree, dict):
        return {key: _mapped(function, item, wanted) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        items = [_mapped(function, item, wanted) for item in tree]
        return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)
    return function(tree) if wanted(tree) else tree
