"""The formula that a PyTorch or JAX activation computes, read from the operations that it runs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from backproof.checks.kernels.kernel import KernelError
from backproof.frameworks.activation_modules import Flattened, as_function, is_module, name_of, tensors_of
from backproof.frameworks.calling import JAX, JAX_SCALARS, TORCH, Function, framework_of, user_code
from backproof.frameworks.operations import operand
from backproof.theory.errors import InputError
from backproof.theory.formulas.expression import Expr, nodes, substitute
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.grammar import CONSTANTS
from backproof.theory.formulas.names import parameter_name

# Code is traced on both inputs, which differ in size and in range. A value that it computes outside the
# framework looks like a constant, but then gives two different formulas.
_EXAMPLES = ((-30.0, -2.0, -0.25, 0.0, 0.5, 3.0, 40.0), (-1.5, 0.75))


@dataclass(frozen=True)
class Family:
    """A module's formula with its learned parameters left open.

    `present` has each parameter's value, that of the first channel if it has one for each, and `values` the
    least and the greatest over the channels.
    """

    formula: Formula
    present: Mapping[str, float]
    values: Mapping[str, tuple[float, float]]

    def at(self, given: Mapping[str, Expr]) -> Formula:
        """Parameters that are not `given` keep their present values."""
        chosen = {name: given.get(name) or operand(value) for name, value in self.present.items()}
        expr = substitute(self.formula.expr, {Expr("param", value=name): chosen[name] for name in chosen})
        return Formula(expr, name=self.formula.name, parameters=frozenset(chosen.keys() & given.keys()))


def formula_of(activation: Any) -> Formula:
    """A module is read in its present mode, with the present values of its parameters."""
    name, function = name_of(activation), as_function(activation, evaluating=False)
    if isinstance(function, Flattened) and is_module(activation):
        for label, tensor in tensors_of(activation).items():
            if not bool((tensor == function.first_channel(tensor)).all()):
                raise InputError(
                    f"{name} has several values of {label}, so its channels compute different functions. "
                    f"Give a module with one value of {label}."
                )
    return traced(function, name)


def family_of(module: Any) -> Family:
    """The module's formula, with its learned parameters as open parameters.

    If the tracer cannot follow the parameters, as through `.item()`, their present values become constants.
    """
    name, function = name_of(module), as_function(module)
    assert isinstance(function, Flattened)
    present, values, symbols = {}, {}, {}
    for label, tensor in function.whole.named_parameters():
        first = function.first_channel(tensor).detach()
        symbols[label] = np.empty(tuple(first.shape), object)
        for index in np.ndindex(*first.shape):
            own = tuple(i if size > 1 else slice(None) for i, size in zip(index, first.shape, strict=True))
            key = _identifier([label, *(str(i) for i in own if isinstance(i, int))])
            present[key], values[key] = (
                first[index].item(),
                (tensor[own].min().item(), tensor[own].max().item()),
            )
            symbols[label][index] = Expr("param", value=key) if tensor.requires_grad else None
    try:
        expr = _read(function, name, symbols)
    except InputError:
        expr = _read(function, name, {})
    used = sorted({node.value for node in nodes(expr) if node.op == "param"})
    formula = Formula(expr, name=name, parameters=frozenset(used))
    return Family(formula, {key: present[key] for key in used}, {key: values[key] for key in used})


def traced(function: Function, name: str) -> Formula:
    return Formula(_read(function, name, {}), name=name)


def _identifier(parts: list[str]) -> str:
    """`weight_1` for weight[1], and `layer0_weight` for the label 0.weight."""
    name = parameter_name(re.sub(r"^(?=\d)", "layer", "_".join(parts).replace(".", "_")))
    return f"{name}_" if name in ("t", *CONSTANTS) else name


def _read(function: Function, name: str, symbols: Mapping[str, Any]) -> Expr:
    framework = framework_of(function)
    in_jax = framework in (JAX, JAX_SCALARS) or not find_spec("torch")
    problems = []
    for dtype in ("float64", "float32"):
        try:
            with user_code():
                if in_jax:
                    found = _in_jax(function, dtype, scalars=framework is JAX_SCALARS)
                else:
                    found = _in_torch(function, dtype, symbols)
            if len(found) > 1:
                raise KernelError("depends on the size of its input, or computes outside its framework")
            return found.pop()
        except KernelError as error:
            problems.append(error)
    scope = "" if framework in (TORCH, JAX, JAX_SCALARS) else " Only PyTorch and JAX code can be traced."
    raise InputError(
        f"Cannot read a formula from {name}: it {problems[0]}.{scope} "
        "Give the formula as text; audit --impl can then check the code against it."
    ) from problems[0]


def _in_jax(function: Function, dtype: str, *, scalars: bool) -> set[Expr]:
    from backproof.frameworks.jax_tracing import trace_jax

    shapes = [()] if scalars else [(len(example),) for example in _EXAMPLES]
    return {trace_jax(function, dtype, shape) for shape in shapes}


def _in_torch(function: Function, dtype: str, symbols: Mapping[str, Any]) -> set[Expr]:
    import torch

    from backproof.frameworks.torch_tracing import trace_torch

    kind, followed = getattr(torch, dtype), {}
    if isinstance(function, Flattened):
        parameters = dict(function.in_dtype(kind).named_parameters())
        followed = {parameters[label]: elements for label, elements in symbols.items()}
    return {trace_torch(function, torch.tensor(example, dtype=kind), followed) for example in _EXAMPLES}
