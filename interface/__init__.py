"""Verification and property testing for the convergence theory of backpropagation.

Each name is imported when it is first used, so that `import backproof` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from backproof.impl.garbage import seldom_swept

if TYPE_CHECKING:
    from backproof.api.audit import audit as audit
    from backproof.api.callbacks import callback as callback
    from backproof.api.campaign import test as test
    from backproof.api.compare import compare as compare
    from backproof.api.lemmas import lemma as lemma
    from backproof.api.paper import paper as paper
    from backproof.api.replay import replay as replay
    from backproof.api.schedule import schedule as schedule
    from backproof.api.trace import trace as trace
    from backproof.api.verify import demo as demo
    from backproof.api.verify import verify as verify
    from backproof.api.watch import watch as watch
    from backproof.checks.findings import Finding as Finding
    from backproof.checks.findings import Verdict as Verdict
    from backproof.impl.case import Case as Case
    from backproof.impl.conjecture.remainder import O as O
    from backproof.impl.conjecture.values import norm as norm
    from backproof.pytest_plugin import parametrize_with_claims as parametrize_with_claims
    from backproof.readers.report import load_report as load_report
    from backproof.reports.report import Report as Report
    from backproof.theory.errors import InputError as InputError
    from backproof.theory.formulas.formula import Formula as Formula

_EXPORTS = {
    "Case": "impl.case",
    "Finding": "checks.findings",
    "Formula": "theory.formulas.formula",
    "InputError": "theory.errors",
    "O": "impl.conjecture.remainder",
    "Report": "reports.report",
    "Verdict": "checks.findings",
    "audit": "api.audit",
    "callback": "api.callbacks",
    "compare": "api.compare",
    "demo": "api.verify",
    "lemma": "api.lemmas",
    "load_report": "readers.report",
    "norm": "impl.conjecture.values",
    "parametrize_with_claims": "pytest_plugin",
    "paper": "api.paper",
    "replay": "api.replay",
    "schedule": "api.schedule",
    "test": "api.campaign",
    "trace": "api.trace",
    "watch": "api.watch",
    "verify": "api.verify",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name == "strategies":
        return import_module("backproof.strategies")
    if name not in _EXPORTS:
        raise AttributeError(f"module 'backproof' has no attribute {name!r}")
    with seldom_swept():
        return getattr(import_module(f"backproof.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
