"""Lemmas 4.1 to 4.3, each with one premise dropped. sympy confirms every example exactly."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy
from sympy import Rational, limit, oo, summation

from backproof.checks.exhibits import Plot, Series
from backproof.checks.findings import Finding
from backproof.checks.paper.evidence import counterexample
from backproof.theory.formulas.global_state import own_settings

m, k = sympy.symbols("m k", integer=True, positive=True)
t = sympy.Symbol("t", positive=True)


@own_settings()
def needed_premises() -> list[Finding]:
    return [
        no_constant(t ** Rational(3, 2), 0, "q′ continuous but not Lipschitz: q = t^(3/2) on [0, 1]"),
        no_constant(t**3, oo, "an unbounded interval: q = t³ on [0, ∞)"),
        no_decay(2**-m, m, "Σ η finite: η_m = 2^−m, a_m = 1"),
        no_decay(1 / m, k**2, "a_m may jump: η_m = 1/m, a_m = 1 at the squares and 0 elsewhere"),
        no_decay(1 / m, m, "Σ η a^β infinite: η_m = 1/m, a_m = 1"),
        no_interval((-1) ** m, "steps that do not shrink: b_m = (−1)^m"),
        no_interval(sympy.log(m), "an unbounded sequence: b_m = log m"),
    ]


def no_constant(q: Any, towards: Any, subject: str) -> Finding:
    """The least C that (23) admits at x0 = 0 grows without bound as x goes `towards` an end."""
    needed = (q - limit(q, t, 0) - limit(q.diff(t), t, 0) * t) / t**2
    x = np.geomspace(1e-6, 1, 40) ** (1 if towards == 0 else -1)
    series = [Series("least C", x, sympy.lambdify(t, needed)(x))]
    plot = Plot(
        "The constant that (23) would need", "It has no bound.", "x", "C", series, log_x=True, log_y=True
    )
    summary = (
        f"At x0 = 0, equation (23) needs C ≥ {_shown(needed)}, which is unbounded as t → {_shown(towards)}."
    )
    return counterexample("lemma-4.1.premises", subject, limit(needed, t, towards) == oo, summary, {}, [plot])


def no_decay(rate: Any, places: Any, subject: str) -> Finding:
    """Lemma 4.2 on a sequence that is 1 at `places` (m, or an expression in k) and 0 elsewhere."""
    (index,) = places.free_symbols
    cost = summation(rate.subs(m, places), (index, 1, oo))
    premises = {
        "Σ η = ∞": summation(rate, (m, 1, oo)) == oo,
        "Σ η a^β < ∞": bool(cost.is_finite),
        "|Δa| ≤ μ η": places == m,
    }
    summary = f"a_m is 1 infinitely often, and Σ η a^β = {_shown(cost)}."
    return _dropping_one("lemma-4.2.premises", subject, premises, limit(places, index, oo) == oo, summary)


def no_interval(b: Any, subject: str) -> Finding:
    """The even and the odd terms each have a limit, so those two are all that a subsequence can tend to."""
    limits = {limit(b.subs(m, 2 * k + parity), k, oo) for parity in (0, 1)}
    steps = {limit((b.subs(m, m + 1) - b).subs(m, 2 * k + parity), k, oo) for parity in (0, 1)}
    cluster = sympy.FiniteSet(*(value for value in limits if value.is_finite))
    premises = {"bounded": len(cluster) == len(limits), "steps tend to 0": steps == {0}}
    summary = (
        f"lim inf is {_shown(min(limits))} and lim sup is {_shown(max(limits))}, "
        f"but the limit points are {cluster if cluster else 'none at all'}."
    )
    return _dropping_one("lemma-4.3.premises", subject, premises, len(cluster) != 1, summary)


def _shown(value: Any) -> str:
    return str(value).replace("oo", "∞").replace("pi", "π").replace("**", "^")


def _dropping_one(
    claim: str, subject: str, premises: Mapping[str, bool], fails: bool, summary: str
) -> Finding:
    """An example shows that a premise is needed only if it meets all the others."""
    dropped = [name for name, holds in premises.items() if not holds]
    return counterexample(claim, subject, fails and len(dropped) == 1, summary, {"premises": premises})
