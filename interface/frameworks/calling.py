"""Calling an activation in its own framework and in a given dtype, whichever framework that is."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from backproof.checks.kernels.kernel import OVERWRITES_UPSTREAM, Bulk, Kernel, KernelError, Output
from backproof.checks.kernels.points import upstream_at
from backproof.impl.precision import EPSILONS, dtype_name, to_numpy
from backproof.impl.pulse import users_code
from backproof.theory.formulas.arithmetic import Array

Function = Callable[[Any], Any]
# The upstream gradient at each point.
Upstream = Callable[[Array], Array]

# Inside the domain of most functions, and exact in every dtype.
_PROBE = np.array([0.25, 0.5, 0.75])
# JAX compiles each operation anew for each shape, so every batch is padded to this size.
_JAX_BATCH = 2**15
# Batch sizes for --exhaustive: large enough to outweigh the cost of a call, and if possible within the cache.
_BULK_BATCHES = {"numpy": 2**16, "torch": 2**18, "jax": 2**19}


class Framework(NamedTuple):
    """How to call code in one framework. `library` is its module, and `dtypes` are those audited by default.

    `bulk` gives the float32 values, and also the slopes if its last argument is true and there is autograd.
    """

    library: str
    value: Callable[[Function, Array, str], Output]
    slope: Callable[..., Output] | None
    bulk: Callable[[Function, Array, bool], list[Array]] | None
    dtypes: tuple[str, ...] = tuple(EPSILONS)


class _OtherLibrary(KernelError):
    def __init__(self, library: str) -> None:
        super().__init__(f"returns a {library} array when given another library's array")
        self.library = library


def kernel_of(function: Function, derivative: Function | None = None) -> Kernel:
    framework = framework_of(function)
    value = partial(_guarded, framework.value, function)
    if derivative is not None:
        own = framework_of(derivative, first=framework)
        bulk = partial(_bulk, framework, function, (own, derivative)) if framework.bulk else None
        dtypes = tuple(dtype for dtype in framework.dtypes if dtype in own.dtypes)
        return Kernel(
            value, partial(_guarded, own.value, derivative), None, dtypes, bulk if own.bulk else None
        )
    bulk = partial(_bulk, framework, function, None) if framework.bulk else None
    if framework.slope is None:
        return Kernel(value, None, None, framework.dtypes, bulk)
    backward = partial(_guarded, framework.slope, function)
    slope, weighted = (partial(backward, upstream=each) for each in (np.ones_like, upstream_at))
    return Kernel(value, slope, weighted, framework.dtypes, bulk)


def _bulk(
    framework: Framework, function: Function, by_hand: tuple[Framework, Function] | None, of_output: bool
) -> Bulk:
    def run(x: Array) -> list[Array]:
        assert framework.bulk
        with user_code():
            results = framework.bulk(function, x.copy() if by_hand else x, not by_hand)
            if by_hand and by_hand[0].bulk:
                results += by_hand[0].bulk(by_hand[1], results[0].copy() if of_output else x, False)
            return [np.ascontiguousarray(np.broadcast_to(each, x.shape), np.float32) for each in results]

    return Bulk(run, _BULK_BATCHES[framework.library])


def framework_of(function: Function, first: Framework | None = None) -> Framework:
    """The first framework that the function runs in, or else the first whose arrays it did not reject."""
    if _stages_jax(function):
        return JAX
    plausible = []
    for framework in chain([first] if first else [], _candidates()):
        for dtype in ("float32", "float64"):
            try:
                _guarded(framework.value, function, _PROBE, dtype)
            except _OtherLibrary as error:
                return {"numpy": NUMPY, "torch": TORCH, "jax": JAX}[error.library]
            except KernelError as error:
                if not isinstance(error.__cause__, TypeError | AttributeError):
                    plausible.append(framework)
            else:
                return framework
    return next(iter(plausible), NUMPY)


def with_autograd(function: Function) -> Function:
    """Makes the function compute in PyTorch or JAX, so that it has a slope to audit.

    Plain arithmetic, such as t/(1 + abs(t)), would otherwise be taken for NumPy code, which has no autograd.
    """
    if framework_of(function) is not NUMPY:
        return function
    library = import_module("torch" if find_spec("torch") else "jax.numpy")
    return lambda x: function(library.asarray(x) if isinstance(x, np.ndarray) else x)


@contextmanager
def user_code() -> Iterator[None]:
    """Silence the warnings that extreme inputs cause, and turn whatever is raised into a KernelError."""
    with users_code("The code under audit"):
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                yield
        except KernelError:
            raise
        except Exception as error:
            message = next(iter(str(error).strip().splitlines()), "")[:200].rstrip(".")
            raise KernelError(f"raises {type(error).__name__}{f' ({message})' if message else ''}") from error


def dispatch_mode(step: Callable[[Any, Sequence[Any], dict[str, Any]], Any]) -> Any:
    """A block in which each PyTorch operation runs as `step(operator, args, keywords)`."""
    return _dispatcher()(step)


@cache
def _dispatcher() -> Any:
    from torch.utils._python_dispatch import TorchDispatchMode

    class Dispatcher(TorchDispatchMode):  # type: ignore[misc]
        def __init__(self, step: Callable[..., Any]) -> None:
            super().__init__()
            self._step = step

        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return self._step(operator, args, kwargs or {})

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            """Returning True would make PyTorch import its compiler, which takes two seconds."""
            return False

    return Dispatcher


def jax_precision(dtype: str) -> Any:
    """A block in which JAX has float64, if that is the dtype."""
    jax = import_module("jax")
    home = jax if hasattr(jax, "enable_x64") else import_module("jax.experimental")
    return home.enable_x64(dtype == "float64")


def _stages_jax(function: Function) -> bool:
    """Whether the function computes in JAX even on a NumPy array. It is traced, to avoid compiling."""
    with suppress(KernelError), user_code():
        return "jax" in sys.modules and bool(
            sys.modules["jax"].make_jaxpr(lambda: function(_PROBE.copy()))().eqns
        )
    return False


def _candidates() -> Iterator[Framework]:
    yield from (each for each in (NUMPY, JAX, TORCH, SCALARS, JAX_SCALARS) if each.library in sys.modules)
    # Code that uses only a tensor's methods need not import torch. That takes seconds, so it comes last.
    if "torch" not in sys.modules and find_spec("torch"):
        yield TORCH


def _guarded(call: Callable[..., Output], *args: Any, **options: Any) -> Output:
    with user_code():
        return call(*args, **options)


def _output(result: Any, argument: Any, points: Array, dtype: str, library: str) -> Output:
    """Check what came back. `argument` is the array that was passed, as it is after the call."""
    habits = []
    if not np.array_equal(to_numpy(argument)[0], points, equal_nan=True):
        habits.append("overwrites its argument")
        result = argument if result is None else result
    if type(result) in (int, float):
        return Output(np.full(len(points), float(result)), tuple(habits))
    if result is None or isinstance(result, tuple | str):
        found = "None" if result is None else f"a {type(result).__name__}"
        raise KernelError(f"returns {found} instead of an array")
    if (found := library_of(result)) != library:
        raise _OtherLibrary(found)
    values, eps = to_numpy(result)
    if values.shape != points.shape:
        raise KernelError(f"returns the shape {values.shape} for an input of shape {points.shape}")
    if values.dtype.kind == "f" and eps != EPSILONS[dtype]:
        habits.append(f"returns {dtype_name(eps)}")
    return Output(values.astype(np.float64), tuple(habits))


def library_of(array: Any) -> str:
    for library, kind in (("torch", "Tensor"), ("jax", "Array")):
        if library in sys.modules and isinstance(array, getattr(sys.modules[library], kind)):
            return library
    return "numpy"


def in_dtype(points: Array, dtype: str) -> Array:
    return points.astype(import_module("ml_dtypes").bfloat16 if dtype == "bfloat16" else dtype)


def _numpy_value(function: Function, points: Array, dtype: str) -> Output:
    x = in_dtype(points, dtype)
    return _output(function(x), x, points, dtype, "numpy")


def _scalar_value(function: Function, points: Array, dtype: str) -> Output:
    results = [function(x) for x in points.tolist()]
    if library_of(results[0]) == "jax":
        raise TypeError("JAX maps a function of scalars by itself")
    values = np.array([np.nan if isinstance(y, complex) else float(y) for y in results])
    return Output(values, ("takes one Python float at a time",))


def _torch_value(function: Function, points: Array, dtype: str) -> Output:
    import torch

    x = torch.tensor(points, dtype=getattr(torch, dtype))
    return _output(function(x), x, points, dtype, "torch")


def _torch_slope(function: Function, points: Array, dtype: str, upstream: Upstream) -> Output:
    import torch

    with torch.inference_mode(False), torch.enable_grad():
        x = torch.tensor(points, dtype=getattr(torch, dtype), requires_grad=True)
        # Code that works in place gets a copy, since PyTorch refuses to overwrite a leaf.
        y = function(copy := x.clone())
        if (y := copy if y is None else y).requires_grad:
            outer = torch.tensor(upstream(points), dtype=y.dtype)
            y.backward(given := outer.clone(), inputs=[x])
            if upstream is upstream_at and not torch.equal(given, outer):
                raise KernelError(OVERWRITES_UPSTREAM)
    if x.grad is None:
        return Output(np.zeros(len(points)), ("gets no gradient from autograd",))
    return _output(x.grad, x, points, dtype, "torch")


def _torch_bulk(function: Function, points: Array, with_slope: bool) -> list[Array]:
    import torch

    with torch.inference_mode(False), torch.enable_grad():
        x = torch.from_numpy(points).requires_grad_(with_slope)
        y = function(copy := x.clone())
        y = copy if y is None else y
        results = [y.detach().float().numpy()]
        if with_slope:
            slope = (
                torch.autograd.grad(y, x, torch.ones_like(y), allow_unused=True)[0]
                if y.requires_grad
                else None
            )
            results.append(np.zeros(1) if slope is None else slope.numpy())
    return results


def _numpy_bulk(function: Function, points: Array, with_slope: bool) -> list[Array]:
    return [points if (y := function(points)) is None else y]


def _jax_bulk(function: Function, points: Array, with_slope: bool) -> list[Array]:
    import jax

    if not with_slope:
        return [np.asarray(function(jax.device_put(points)))]
    y, pull_back = jax.vjp(lambda x: function(x).astype(x.dtype), jax.device_put(points))
    return [np.asarray(y), np.asarray(pull_back(jax.numpy.ones_like(y))[0])]


def _jax_value(function: Function, points: Array, dtype: str) -> Output:
    import jax

    outputs = []
    with jax_precision(dtype):
        for start in range(0, len(points), _JAX_BATCH):
            batch = np.resize(points[start : start + _JAX_BATCH], _JAX_BATCH)
            x = in_dtype(batch, dtype)
            outputs.append(_output(function(jax.device_put(x)), x, batch, dtype, "jax"))
    return Output(np.concatenate([output.values for output in outputs])[: len(points)], outputs[0].habits)


def _jax_slope(function: Function, points: Array, dtype: str, upstream: Upstream) -> Output:
    import jax

    def slope(x: Any) -> Any:
        _, pull_back = jax.vjp(lambda x: function(x).astype(x.dtype), x)
        return pull_back(jax.device_put(in_dtype(upstream(np.asarray(x, float)), dtype)))[0]

    return _jax_value(slope, points, dtype)


def _mapped(call: Callable[..., Any], function: Function, *args: Any, **options: Any) -> Any:
    return call(import_module("jax").vmap(function), *args, **options)


NUMPY = Framework("numpy", _numpy_value, None, _numpy_bulk, ("float64", "float32", "float16"))
SCALARS = Framework("numpy", _scalar_value, None, None, ("float64",))
TORCH = Framework("torch", _torch_value, _torch_slope, _torch_bulk)
JAX = Framework("jax", _jax_value, _jax_slope, _jax_bulk)
JAX_SCALARS = Framework(
    "jax", partial(_mapped, _jax_value), partial(_mapped, _jax_slope), partial(_mapped, _jax_bulk)
)
