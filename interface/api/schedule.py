"""`backproof.schedule`: does the theory cover a learning-rate schedule, and does its code compute it?"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from backproof.checks.audit.parameters import Ranges
from backproof.checks.audit.scheduler_code import compare_rates, steps_to_try
from backproof.checks.audit.schedules import audit_schedule, audit_schedule_family, comparison, conditions
from backproof.checks.findings import Finding, Verdict, counted
from backproof.frameworks.activation_modules import name_of
from backproof.frameworks.schedulers import (
    built,
    expression_of,
    groups_of,
    is_scheduler,
    is_stock_keras,
    rates_of,
)
from backproof.readers.arguments import whole
from backproof.readers.code import load_object
from backproof.readers.parameters import check_used, read_parameters, schedule_sources
from backproof.reports.report import Report
from backproof.theory.assumptions.parameters import bound
from backproof.theory.errors import InputError
from backproof.theory.formulas.expression import ONE, VARIABLE, Expr, number, substitute, where
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.parser import ANY_RATE

_MOST_STEPS = 10**7
# How many steps of a stock Keras schedule are compared. Few suffice, as it keeps no state, and calls are
# slow.
_KERAS_STEPS = 200


def schedule(
    *formulas: Any,
    params: Mapping[str, Any] | None = None,
    start: int = 0,
    impl: Any = None,
    steps: int | None = None,
) -> Report:
    """Decide each part of (A2) for each schedule, whose steps count from `start`.

    A schedule is a formula, a name such as `noam`, a PyTorch scheduler, or a function of the step, as those
    of optax and Keras are. `params` gives each parameter a value, or a range as `(low, high)`. `impl` is a
    scheduler or a function to compare with the formula, on its first `steps` steps.
    """
    start = whole("start", start, 0, 10**6)
    steps = None if steps is None else whole("steps", steps, 1, _MOST_STEPS)
    values, ranges = read_parameters(params)
    if impl is not None:
        lr = float(Formula(values["lr"])(0.0)) if "lr" in values.keys() - ranges.keys() else None
        impl = built(load_object(impl) if isinstance(impl, str) else impl, lr)
    compared = impl is not None and bool(formulas)
    if steps and not compared:
        raise InputError(
            "--steps is the number of steps at which code is compared with a formula. Give both a formula "
            "and --impl, or leave --steps out."
        )
    schedules, choices = [], []
    for source in schedule_sources(formulas or ([] if impl is None else [impl])):
        if is_scheduler(source) or (callable(source) and not isinstance(source, Formula)):
            schedules += _read(source, start)
            choices.append(f"The formula of {name_of(source)} was read from its code, and matches its rates.")
        else:
            schedules.append(Formula.schedule(source, values | {ANY_RATE: ONE}))
    check_used([name for name in values if name != "lr" or impl is None], schedules)
    if any(ANY_RATE in formula.parameters for formula in schedules):
        if compared:
            raise InputError(
                "The formula depends on the optimizer's rate, which is needed to compare it with --impl. "
                "Give that rate with --param lr=VALUE."
            )
        choices.append("The optimizer's rate is taken to be 1. Give it with --param lr=VALUE.")
    if compared and (len(schedules) != 1 or ranges):
        raise InputError(
            "--impl is checked against one formula. Give just one, with a value for each parameter."
        )
    premises = [_premise(formula, ranges, start) for formula in schedules]
    plain = [
        finding
        for finding, formula in zip(premises, schedules, strict=True)
        if not formula.parameters & ranges.keys()
    ]
    single, checked = len(premises) == 1, _compared(schedules[0], impl, start, steps) if compared else []
    if compared:
        # The question is about the code, so a schedule that (A2) does not cover fails nothing.
        premises = [
            replace(premises[0], required=False, expected=Verdict.REFUTED if premises[0].failed else None)
        ]
    counting = {"steps count from": str(start)} if start else {}
    return Report(
        f"Audit of {f'the schedule {schedules[0].name}' if single else counted(len(premises), 'schedule')}",
        premises + checked,
        headline=({"understood as": str(schedules[0])} if single else {}) | counting,
        exhibits=[conditions(plain[0]) if single else comparison(plain)] if plain else [],
        inputs={
            "formulas": {formula.name: str(formula) for formula in schedules},
            "params": {str(name): str(value) for name, value in (params or {}).items()},
            "start": start,
        },
        choices=choices,
    )


def _premise(formula: Formula, ranges: Ranges, start: int) -> Finding:
    """The finding on (A2) for steps that count from `start`.

    The deciders count from 0, so the earlier steps are given a positive rate. That changes no condition of
    (A2), and the steps in messages keep their numbers.
    """
    own = {name: ends for name, ends in ranges.items() if name in formula.parameters}
    counted_from_0 = formula
    if start:
        first = math.nan if own else formula(float(start))
        filler = number(first) if 0 < first < math.inf else ONE
        expr = where(Expr("lt", VARIABLE, number(start)), filler, formula.expr)
        counted_from_0 = Formula(expr, formula.variable, formula.name, formula.parameters)
    finding = audit_schedule_family(counted_from_0, own) if own else audit_schedule(counted_from_0)
    summary = finding.summary
    if finding.evidence.get("first_nonpositive") == 0 and _counts_from_1(formula, own):
        summary += " If the steps count from 1, give --start 1."
    return replace(finding, summary=summary, evidence={**finding.evidence, "formula": str(formula)})


def _counts_from_1(formula: Formula, ranges: Ranges) -> bool:
    """Whether the first positive rate is at step 1, with each parameter in the middle of its range."""
    middle = bound(formula, {name: (low + high) / 2 for name, (low, high) in ranges.items()})
    return bool(middle(1.0) > 0 and not 0 < middle(0.0) < math.inf)


def _read(code: Any, start: int) -> list[Formula]:
    """A formula for each different parameter group. Raises if one disagrees with the code's own rates."""
    name = name_of(code)
    shift = {VARIABLE: VARIABLE - start} if start and is_scheduler(code) else {}
    read = [Formula(substitute(expression_of(code, group), shift), "m") for group in range(groups_of(code))]
    count = _KERAS_STEPS if is_stock_keras(code) else max(map(steps_to_try, read))
    found: dict[Expr, int] = {}
    for group, (formula, rates) in enumerate(zip(read, rates_of(code, start, count), strict=False)):
        # If the code raises at a late step, as on overflow, the formula may still have been read correctly.
        finding = compare_rates(formula, rates._replace(failure=None) if len(rates.values) else rates)
        if finding.failed:
            raise InputError(
                f"Cannot read a formula from {name}: tracing gives {formula}, which does not match the "
                f"code's rates. {finding.summary} Give the formula as text, and the code with --impl."
            )
        found.setdefault(formula.expr, group)
    return [
        Formula(expr, "m", f"{name}, group {group}" if len(found) > 1 else name)
        for expr, group in found.items()
    ]


def _compared(formula: Formula, impl: Any, start: int, steps: int | None) -> list[Finding]:
    """Of several parameter groups, the first is compared."""
    rates = rates_of(impl, start, steps or steps_to_try(formula))
    first = rates[0]._replace(name=f"{rates[0].name}, group 0") if len(rates) > 1 else rates[0]
    return [compare_rates(formula, first)]
