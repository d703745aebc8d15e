"""What `audit` needs in order to check a layer or a loss, for which it has example inputs or their shapes."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from backproof.api.kernels import dtype_names
from backproof.checks.findings import Finding
from backproof.checks.kernels.kernel import KernelError
from backproof.checks.layers.definitions import defined, elementwise, like
from backproof.checks.layers.domain import LayerDomain, domain_of
from backproof.checks.layers.findings import LayerAudit
from backproof.checks.layers.layer import shapes_text
from backproof.checks.layers.parts import Parts, Unproved
from backproof.frameworks.layers import Adapter, adapted, instances_of, required_arguments
from backproof.impl.pulse import guarded
from backproof.readers.code import load_function
from backproof.readers.parameters import check_used, read_activation
from backproof.reports.report import Report
from backproof.theory.errors import InputError
from backproof.theory.formulas.expression import Expr
from backproof.theory.formulas.formula import Formula

_MOST_ELEMENTS, _MOST_AXES = 10**8, 8
_USUAL_SHAPE = (4, 8)
_CODE = re.compile(r"[^()=]+:[\w.]+")
_SHAPE = re.compile(r"[(\[]?\s*(\d+(?:\s*[,x× ]\s*\d+)*)?\s*,?\s*[)\]]?(?:\s*:\s*(\d+))?")


def layer_report(
    sources: Sequence[Any],
    impl: Any,
    values: Mapping[str, Expr],
    *,
    inputs: Any,
    shape: Any,
    dtype: Any,
    seed: int,
) -> Report:
    """Audits `impl` against the definition in `sources`, if any. With no `impl`, the source is the code."""
    dtypes, code, meant = dtype_names(dtype), impl, next(iter(sources), None)
    if impl is None and (callable(meant) or _CODE.fullmatch(str(meant))):
        code, meant = meant, None
    if code is None or len(sources) > 1 or (inputs is not None and shape is not None):
        raise InputError(
            "A layer's audit takes one piece of code, and either example inputs or their shapes. "
            "Write --impl module:name --shape 4,8, or audit(layer, inputs=(x,)) in Python."
        )
    if shape is not None and str(meant).isdigit():
        raise InputError(
            f"{meant} was taken for a formula, not as part of --shape. "
            "Join the sizes by commas, as in --shape 4,8."
        )
    formula = None if meant is None or callable(meant) or defined(meant) else read_activation(meant, values)
    formula = meant if isinstance(meant, Formula) else formula
    check_used(values, [formula] if formula else [])
    with guarded(), np.errstate(all="ignore"):
        code = load_function(code) if isinstance(code, str) else code
        if inputs is None:
            inputs = examples_of([_USUAL_SHAPE] * required_arguments(code) if shape is None else shape)
        adapter = _adapted(code, inputs)
        domain = _domain(adapter, seed)
        definition = elementwise(formula) if formula else defined(meant)
        if callable(meant) and not definition:
            definition = like(_adapted(meant, inputs).layer())
        parts = _parts(adapter, domain)
        findings = LayerAudit(domain, seed, parts.multiplies).findings(dtypes, definition)
    layer = domain.layer
    examples = {name: layer.examples[name] for name in layer.inputs}
    choices = list(domain.notes)
    if layer.is_random:
        choices.append("The layer draws random numbers, and makes the same draws in each call.")
    if layer.widest != "float64":
        choices.append(f"The layer does not run in float64, so {layer.widest} is the reference.")
    return Report(
        f"Audit of {layer.name}",
        [parts.finding(layer.name), *findings],
        headline={"inputs": shapes_text(examples)},
        inputs={"layer": layer.name, "shapes": {name: list(x.shape) for name, x in examples.items()}},
        choices=choices,
        seed=seed,
    )


def premise_and_gradients(code: Any, shape: Sequence[int], seed: int) -> tuple[Finding, Finding]:
    with guarded(), np.errstate(all="ignore"):
        adapter = adapted(code, examples_of([shape]))
        domain = _domain(adapter, seed)
        parts = _parts(adapter, domain)
        return parts.finding(domain.layer.name), LayerAudit(domain, seed, parts.multiplies).derivative()


def examples_of(shapes: Any) -> list[Any]:
    """A random array for each shape: `8,5` gives 8 × 5 reals, and `8:5` eight whole numbers below 5."""
    whole = isinstance(shapes, str | int) or all(isinstance(size, int) for size in shapes)
    rng = np.random.default_rng(0)
    examples: list[Any] = []
    for shape in [shapes] if whole else shapes:
        text = (
            shape if isinstance(shape, str) else str(tuple(shape) if isinstance(shape, Sequence) else shape)
        )
        if not (found := _SHAPE.fullmatch(text.strip())):
            raise InputError(f"{text!r} is not a shape. Write sizes as in 4,8, or classes as in 4:10.")
        sizes, classes = [int(size) for size in re.findall(r"\d+", found[1] or "")], int(found[2] or 1)
        if (
            not (0 < math.prod(sizes) <= _MOST_ELEMENTS and 0 < classes <= _MOST_ELEMENTS)
            or len(sizes) > _MOST_AXES
        ):
            raise InputError(
                f"The shape {text} is empty or too large. Give from 1 to {_MOST_ELEMENTS:,} elements, "
                f"on at most {_MOST_AXES} axes."
            )
        # Later inputs lie between 0 and 1, because a loss often rejects a negative target.
        real = rng.random if examples else rng.standard_normal
        examples.append(rng.integers(classes, size=sizes) if found[2] else real(sizes, np.float32))
    return examples


def _adapted(code: Any, inputs: Any) -> Adapter:
    inputs = inputs if isinstance(inputs, tuple | list | Mapping) else (inputs,)
    first = next(iter(inputs.values() if isinstance(inputs, Mapping) else inputs), None)
    if first is None:
        raise InputError("inputs has no first argument. Give the layer's arguments, as in inputs=(x,).")
    problems = []
    for instance in instances_of(code, getattr(first, "shape", ())):
        try:
            return adapted(instance, inputs)
        except InputError as error:
            problems.append(error)
    raise problems[0]


def _domain(adapter: Adapter, seed: int) -> LayerDomain:
    name = adapter.layer().name
    if (domain := domain_of(adapter.layer(), np.random.default_rng(seed))) is None:
        raise InputError(
            f"The output of {name} is not finite at the example inputs, nor at others between 0 and 1. "
            "Give example inputs at which it is."
        )
    if not domain.base.wanted:
        raise InputError(
            f"{name} has no real input or trainable parameter to differentiate. Give it a real tensor."
        )
    return domain


def _parts(adapter: Adapter, domain: LayerDomain) -> Parts:
    try:
        return adapter.parts(domain.base)
    except KernelError as error:
        return Parts(doubt=Unproved(f"{error} when its operations are traced"), multiplies=True)
