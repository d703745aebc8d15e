"""What `audit` needs in order to check a user's activation code."""

import inspect
from typing import Any, NamedTuple

from backproof.checks.findings import Finding
from backproof.frameworks.activation_modules import Flattened, as_function, is_module, name_of
from backproof.frameworks.calling import Function, kernel_of, with_autograd
from backproof.frameworks.tracing import Family, family_of, traced
from backproof.impl.precision import EPSILONS
from backproof.impl.pulse import guarded
from backproof.readers.code import load_function
from backproof.theory.errors import InputError, suggestion
from backproof.theory.formulas.formula import Formula

_DTYPE_ALIASES = {"half": "float16", "float": "float32", "single": "float32", "double": "float64"}
_DTYPE_ALIASES |= {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_AS_LAYER = "To audit it as a layer, give example inputs: --shape 4,8, or inputs=(x,) in Python."


class TracedCode(NamedTuple):
    """An activation given as code. `choices` are sentences for the report.

    If it has learned parameters, `formula` is at their present values, and `family` leaves them open.
    """

    formula: Formula
    impl: Function
    choices: tuple[str, ...]
    family: Family | None
    module: Flattened | None


def subject_of(activation: Any) -> TracedCode:
    """Read the formula from a `torch.nn.Module`, or from a PyTorch or JAX function."""
    activation = load_function(activation) if isinstance(activation, str) else activation
    function = _callable(activation)
    module = function if isinstance(function, Flattened) else None
    try:
        family = family_of(module.whole) if module else None
        formula = family.at({}) if family else traced(function, name_of(activation))
    except InputError as error:
        raise InputError(f"{error} {_AS_LAYER}") from error
    name = formula.name
    choices = [f"The formula of {name} was read from the operations that it runs: {formula}."]
    if family:
        choices += [
            f"{label} differs between channels, and the code is compared with the formula at the first "
            f"channel's value, {family.present[label]:.6g}."
            for label, (least, greatest) in family.values.items()
            if least < greatest
        ]
    if is_module(activation) and any(
        part.training and type(part).__name__.startswith(("RReLU", "Dropout"))
        for part in activation.modules()
    ):
        choices.append(f"{name} is random in training mode, so it is audited in evaluation mode.")
    return TracedCode(
        formula, with_autograd(function), tuple(choices), family if family and family.values else None, module
    )


def implementation_findings(
    formula: Formula | str,
    impl: Any,
    derivative: Any = None,
    dtypes: Any = None,
    *,
    exhaustive: bool = False,
) -> list[Finding]:
    """The four `impl.*` findings for each dtype: by default, for each that the code's framework has."""
    from backproof.checks.kernels.findings import audit_kernel

    names = dtype_names(dtypes) or ["float32"] * exhaustive
    with guarded():
        kernel = kernel_of(_callable(impl), None if derivative is None else _callable(derivative))
        if exhaustive and not ("float32" in names and kernel.bulk):
            raise InputError(
                "--exhaustive tries every float32, on code that takes arrays. "
                "Give such code with --dtype float32, or leave --exhaustive out."
            )
        return audit_kernel(Formula.activation(formula), kernel, names, exhaustive=exhaustive)


def dtype_names(dtypes: Any) -> list[str]:
    """The names of one dtype or of a list of them, without repeats."""
    given = dtypes if isinstance(dtypes, list | tuple) else [] if dtypes is None else [dtypes]
    return list(dict.fromkeys(map(_dtype_name, given)))


def _callable(code: Any) -> Function:
    function = as_function(load_function(code) if isinstance(code, str) else code)
    try:
        inspect.signature(function, follow_wrapped=False).bind(0.0)
    except ValueError:
        pass  # A compiled function has no signature to inspect.
    except TypeError as error:
        raise InputError(
            f"{name_of(function)} cannot be called with one argument: {error}. "
            f"Bind its other arguments with functools.partial. {_AS_LAYER}"
        ) from None
    return function


def _dtype_name(dtype: Any) -> str:
    """The name of a dtype that is given as text, or as a type of NumPy, PyTorch or JAX."""
    name = str(getattr(dtype, "__name__", dtype)).lower().rpartition(".")[2]
    name = "float64" if dtype is float else _DTYPE_ALIASES.get(name, name)
    if name not in EPSILONS:
        raise InputError(f"{name!r} is not a dtype that can be audited. {suggestion(name, EPSILONS)}")
    return name
