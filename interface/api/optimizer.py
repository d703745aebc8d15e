"""`test` with an optimizer: run it alone, and set each of its steps against a rule."""

import shlex
import sys
import warnings
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from backproof.api.watch import read_stated
from backproof.checks.exhibits import Plot
from backproof.checks.findings import counted
from backproof.checks.loops.ledger import Ledger
from backproof.impl.rules import Rule
from backproof.readers.code import load_function
from backproof.reports.report import Report
from backproof.theory.errors import InputError


def try_optimizer(optimizer: Any, rule: str | Rule | None, examples: int, seed: int) -> Report:
    rule = read_stated(rule=rule).rule
    kind = load_function(optimizer) if isinstance(optimizer, str) else optimizer
    subject = optimizer if isinstance(optimizer, str) else getattr(kind, "__name__", type(kind).__name__)
    if "torch" not in sys.modules or not callable(kind):
        raise InputError(
            f"{subject} is not a PyTorch optimizer class. Name a subclass of torch.optim.Optimizer."
        )
    from backproof.frameworks.watching.torch_trial import Refused, run_trial, trials

    random, total, rules = np.random.default_rng(seed), Ledger("trainer.update"), set()
    dtypes, refusals = Counter[str](), Counter[str]()
    for trial in trials(kind, rule, examples, random):
        try:
            with warnings.catch_warnings(action="ignore"):
                found, followed = run_trial(kind, rule, trial, random)
        except Refused as reason:
            refusals[str(reason)] += 1
            continue
        dtypes[trial.dtype] += 1
        rules.add(followed)
        total.passed += found.passed
        total.errors.add(trial.number, max(found.errors.values, default=0))
        # Even a right optimizer overflows in float16, so a doubt from a float16 case is dropped.
        total.fault, total.doubt = (
            found.fault,
            total.doubt or (None if trial.dtype == "float16" else found.doubt),
        )
        if total.fault:
            break
    if not dtypes:
        raise InputError(
            f"{subject} runs on no case: {next(iter(refusals))}. It must accept the call Class(parameters, "
            "lr=…)."
        )
    titles = " or ".join(sorted(filter(None, rules)))
    summary = (
        f"The update is {titles}'s, on {counted(total.passed, 'step')} of {counted(dtypes.total(), 'case')}."
    )
    finding = total.finding(subject, summary)
    exhibits = [
        replace(each, x_label="case") if isinstance(each, Plot) else each for each in finding.exhibits
    ]
    flags = ["--optimizer", subject, *(["--rule", rule] if isinstance(rule, str) else [])]
    return Report(
        f"Optimizer: {subject}",
        [replace(finding, exhibits=exhibits)],
        {"cases": f"{dtypes.total():,}", "dtypes": ", ".join(dtypes)},
        inputs={"optimizer": subject, "examples": examples},
        choices=[
            f"{counted(count, 'case')} could not be run, as {why}." for why, count in refusals.most_common(3)
        ],
        seed=seed,
        command=shlex.join(["backproof", "test", *flags, "--examples", str(examples), "--seed", str(seed)])
        if isinstance(optimizer, str)
        else None,
    )
