"""`backproof.audit`: does the theory cover an activation, and does its code compute it?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from backproof.checks.audit.activations import audit_activation, comparison, details
from backproof.checks.audit.parameters import audit_family
from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.layers.definitions import defined
from backproof.checks.progress import progress
from backproof.readers.arguments import real, whole
from backproof.readers.parameters import check_used, flattened, read_activation, read_parameters
from backproof.reports.report import Report
from backproof.theory.errors import InputError
from backproof.theory.formulas.catalogue import ACTIVATIONS
from backproof.theory.formulas.formula import Formula

if TYPE_CHECKING:
    from backproof.frameworks.tracing import Family

_FARTHEST = 1e100


def audit(
    *formulas: Any,
    on: Sequence[float] = (-4, 4),
    params: Mapping[str, Any] | None = None,
    impl: Any = None,
    derivative: Any = None,
    dtype: Any = None,
    inputs: Any = None,
    shape: Any = None,
    exhaustive: bool = False,
    catalogue: bool = False,
    examples: int = 20,
    seed: int = 0,
) -> Report:
    """Decide (A1) for each formula on all of ℝ, and enclose its constants on the interval `on`.

    A formula is text, a catalogue name, a `torch.nn.Module`, or a PyTorch or JAX function. `params` gives
    each parameter a value, or a range as `(low, high)`. `impl` and `derivative` are code to check against
    the formula, in each `dtype`, and with `exhaustive` at every float32. `examples` is the number of
    generated networks on which the lemmas are tested with this activation, and may be 0.

    With example `inputs` (a tuple, or a dict of keywords) or their `shape`, the code may be any PyTorch or
    JAX layer or loss. Its gradients are checked against differences, and each dtype against float64.
    """
    interval = _interval(on)
    examples, seed = whole("examples", examples, 0, 100_000), whole("seed", seed, 0, 2**63)
    values, ranges = read_parameters(params)
    sources = []
    if formulas or not (catalogue or impl is not None):
        sources = flattened(formulas, "mish or 't*sigmoid(t)'")
    named = list(filter(None, map(defined, sources)))
    if inputs is not None or shape is not None or (named and impl is not None):
        if derivative is not None or exhaustive or catalogue or ranges:
            raise InputError(
                "--derivative, --exhaustive, --catalogue and ranges are for elementwise activations. "
                "Leave them out for a layer."
            )
        from backproof.api.layers import layer_report

        return layer_report(sources, impl, values, inputs=inputs, shape=shape, dtype=dtype, seed=seed)
    subjects = [_subject(source, values, impl) for source in sources if not defined(source)]
    subjects += [_traced(impl)] if impl is not None and not sources else []
    atlas = [Formula.activation(name, values) for name in ACTIVATIONS] if catalogue else []
    understood = [*(subject.formula for subject in subjects), *atlas]
    check_used(values, [*understood, *(subject.family.formula for subject in subjects if subject.family)])
    _check_code_options(
        subjects, bool(ranges), impl, exhaustive or not (derivative is None and dtype is None)
    )

    def premise(formula: Formula) -> Finding:
        own = {name: ends for name, ends in ranges.items() if name in formula.parameters}
        return audit_family(formula, own, interval) if own else audit_activation(formula, interval)

    premises, others = [definition.premise() for definition in named], []
    choices = [choice for subject in subjects for choice in subject.choices]
    with progress("Auditing", len(subjects) + len(atlas)) as advance:
        for formula, code, _, family, module in subjects:
            finding = premise(formula)
            if family:
                from backproof.api.learned import audit_learned

                learned = audit_learned(module, family, params or {}, interval, seed)
                others += [_for_information(learned.premise), learned.gradients]
                choices.append(learned.choice)
            if code is not None:
                from backproof.api.kernels import implementation_findings

                others += implementation_findings(formula, code, derivative, dtype, exhaustive=exhaustive)
            elif not formula.parameters & ranges.keys():
                others += _consequences(formula, finding, interval, examples, seed)
            premises.append(finding if code is None else _for_information(finding))
            advance(1)
        for formula in atlas:
            finding = _for_information(premise(formula))
            premises.append(replace(finding, exhibits=finding.exhibits[:2]))
            advance(1)
    single = len(premises) == 1
    return Report(
        f"Audit of {premises[0].subject if single else counted(len(premises), 'activation')}",
        premises + others,
        headline={"understood as": str(understood[0])} if single and understood else {},
        exhibits=details(premises[0]) if single else [comparison(premises, interval)],
        inputs={
            "formulas": {formula.name: str(formula) for formula in understood},
            "on": list(interval),
            "params": {str(name): str(value) for name, value in (params or {}).items()},
            "examples": examples,
        },
        choices=choices,
        seed=seed,
    )


class _Subject(NamedTuple):
    """A formula, the code to check against it if there is any, and what was chosen for the user."""

    formula: Formula
    code: Any
    choices: Sequence[str] = ()
    family: "Family | None" = None
    module: Any = None


def _subject(source: Any, values: Mapping[str, Any], impl: Any) -> _Subject:
    if callable(source) and not isinstance(source, Formula):
        found = _traced(source)
        return found if impl is None else found._replace(code=impl)
    return _Subject(read_activation(source, values), impl)


def _traced(code: Any) -> _Subject:
    from backproof.api.kernels import subject_of

    return _Subject(*subject_of(code))


def _check_code_options(subjects: list[_Subject], ranged: bool, impl: Any, described: bool) -> None:
    if impl is not None and (len(subjects) != 1 or (ranged and not subjects[0].family)):
        raise InputError(
            "--impl is checked against one formula. Give just one, with a value for each parameter."
        )
    if described and all(subject.code is None for subject in subjects):
        raise InputError(
            "--derivative, --dtype and --exhaustive describe an implementation. "
            "Name it with --impl module:function."
        )


def _interval(on: Sequence[float]) -> tuple[float, float]:
    if not hasattr(on, "__len__") or len(on) != 2:
        raise InputError(f"on is {on!r}. Give two numbers, as in on=(-4, 4).")
    low, high = (real("An end of --on", end, -_FARTHEST, _FARTHEST) for end in on)
    if low >= high:
        raise InputError(
            f"--on {low:g} {high:g} is not an interval. Give the lower end first, as in --on -4 4."
        )
    return low, high


def _for_information(finding: Finding) -> Finding:
    """The finding, made unable to fail the audit, as (A1) is in an audit of code or of the catalogue."""
    return replace(finding, required=False, expected=Verdict.REFUTED if finding.failed else None)


def _consequences(
    formula: Formula, premise: Finding, on: tuple[float, float], examples: int, seed: int
) -> list[Finding]:
    """More findings: a test of the lemmas on generated networks if (A1) holds, or on the kink if it fails."""
    if premise.failed:
        from backproof.checks.audit.kinks import kink_findings

        return kink_findings(formula, on)
    if not (premise.holds and examples):
        return []
    from backproof.checks.campaign.activation import campaign_with

    return campaign_with(formula, examples=examples, seed=seed)
