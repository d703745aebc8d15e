"""A PyTorch or JAX layer or loss, with example inputs, as a `Layer`."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from operator import attrgetter
from typing import Any, Protocol

from backproof.checks.kernels.kernel import KernelError
from backproof.checks.layers.layer import Layer, LayerTrial
from backproof.checks.layers.parts import Parts
from backproof.frameworks.activation_modules import as_function, is_module, name_of
from backproof.frameworks.calling import library_of, user_code
from backproof.theory.errors import InputError


class Adapter(Protocol):
    """One framework's way to run a layer."""

    def layer(self) -> Layer: ...

    def parts(self, trial: LayerTrial) -> Parts: ...


def adapted(code: Any, inputs: Sequence[Any] | Mapping[str, Any]) -> Adapter:
    """The adapter for the code's framework. If neither the code nor the inputs show which, each is tried."""
    arguments = (
        dict(inputs)
        if isinstance(inputs, Mapping)
        else dict(zip(_names(code, len(inputs)), inputs, strict=False))
    )
    problems = []
    for library in _libraries(code, arguments):
        try:
            return _adapter(library)(code, name_of(code), arguments, isinstance(inputs, Mapping))
        except KernelError as error:
            problems.append(error)
    if not problems:
        raise InputError("A layer is audited in PyTorch or JAX, and neither is installed. Install one.")
    # A TypeError or an AttributeError probably means the wrong framework, so any other error is reported
    # first.
    problem = min(problems, key=lambda error: isinstance(error.__cause__, TypeError | AttributeError))
    raise InputError(
        f"With the example inputs, {name_of(code)} {problem}. "
        "Give PyTorch or JAX code, and inputs that it takes."
    ) from problem


def instances_of(code: Any, shape: Sequence[int]) -> Iterator[Any]:
    """Candidates to audit: the code itself, or instances if it is a module's class.

    The class is called with no argument, then with the size of the input's last axis, then with that of axis
    1.
    """
    if not _derives(code, "nn.Module"):
        if isinstance(code, type) and not _derives(code, "autograd.Function"):
            raise InputError(
                f"{code.__name__} is a class. Name an instance of it, or a function of tensors. "
                "For Flax's linen, write audit(model.apply, inputs=(variables, x))."
            )
        yield code if is_module(code) else as_function(code)
        return
    torch, problems = sys.modules["torch"], []
    attempts = dict.fromkeys([(), tuple(shape[-1:]), tuple(shape[1:2])])
    for arguments in attempts:
        try:
            with user_code(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                module = code(*arguments)
        except KernelError as error:
            problems.append(error)
        else:
            yield module
    if len(problems) == len(attempts):
        raise InputError(f"{code.__name__}() {problems[0]}. Name an instance of it.") from problems[0]


def _derives(code: Any, base: str) -> bool:
    """Whether the code is a subclass of the class that has this name in PyTorch."""
    torch = sys.modules.get("torch")
    return bool(torch) and isinstance(code, type) and issubclass(code, attrgetter(base)(torch))


def required_arguments(code: Any) -> int:
    return sum(parameter.default is parameter.empty for parameter in _positional(code)) or 1


def _adapter(library: str) -> Callable[..., Adapter]:
    if library == "torch":
        from backproof.frameworks.torch_layer import TorchLayer

        return TorchLayer
    from backproof.frameworks.jax_layer import JaxLayer

    return JaxLayer


def _libraries(code: Any, arguments: Mapping[str, Any]) -> list[str]:
    given = {library_of(value) for value in arguments.values()} - {"numpy"}
    if is_module(code) or given:
        return ["torch"] if is_module(code) else sorted(given)
    installed = [library for library in ("torch", "jax") if find_spec(library)]
    return sorted(installed, key=lambda library: library not in sys.modules)


def _positional(code: Any) -> list[inspect.Parameter]:
    """The positional parameters of a function, or of `forward` for a module or an autograd `Function`."""
    owner = getattr(code, "__self__", None)
    holder = owner if isinstance(owner, type) else code
    try:
        parameters = list(inspect.signature(getattr(holder, "forward", code)).parameters.values())
    except (TypeError, ValueError):
        return []
    found = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    # On a class, `forward` takes the module or the context first, unless `setup_context` takes the latter.
    unbound = isinstance(holder, type) and "setup_context" not in vars(holder)
    return found[1:] if unbound else found


def _names(code: Any, count: int) -> list[str]:
    names = [parameter.name for parameter in _positional(code)]
    spare = (f"x{place + 1}" if count > 1 else "x" for place in range(len(names), 2 * count))
    return [*names, *(name for name in spare if name not in names)]
