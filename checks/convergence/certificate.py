"""A convergence certificate: what is stored, and the findings that follow from it."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

import numpy as np

from backproof.checks.audit.premises import schedule_premise
from backproof.checks.exhibits import Table
from backproof.checks.findings import Finding, Verdict, counted
from backproof.impl.files import plain
from backproof.theory.analysis.spans import float_above
from backproof.theory.assumptions.supremum import sup_rate
from backproof.theory.certificate.ball import Ball, Condition
from backproof.theory.certificate.centre import DIGITS, Centre, Visit
from backproof.theory.certificate.matrices import norm
from backproof.theory.formulas.arithmetic import Array, arb_numbers
from backproof.theory.formulas.formula import Formula
from backproof.theory.paper_network import PaperNetwork

FORMAT = 1
MOST_WEIGHTS = 80
MOST_ENTRIES = 2_000_000  # J P², the size of the samples' Hessians
MOST_ACTIVATIONS = 20_000  # J (n + 1), each of which is enclosed for each ball that is tried

VISITS = {
    "fixed": Visit.IN_ORDER,
    "shuffled": Visit.ANY_PERMUTATION,
    "batch": Visit.ALL_AT_ONCE,
}


@dataclass(frozen=True, eq=False)
class Certificate:
    """The claim that training from `weights`, with η_m from `schedule` for m ≥ `cycle`, stays in a ball.

    The ball is {centre + shape · y : ‖y‖ ≤ scale}. No bound is stored: `check` derives them all. The
    certificate *closes* if every inequality of the proof then holds.
    """

    network: PaperNetwork
    method: str
    schedule: Formula
    cycle: int
    weights: Array
    centre: Array
    shape: Array
    scale: float

    def contains(self, weights: Array) -> bool:
        """Whether these weights are in the ball, to within rounding."""
        return bool(np.linalg.norm(np.linalg.solve(self.shape, weights - self.centre)) <= self.scale)

    def to_data(self) -> dict[str, Any]:
        """The certificate as JSON data. The checksum shows an edit that makes it a proof of another run."""
        network = self.network
        data = plain(
            {
                "format": FORMAT,
                "inputs": np.asarray(network.inputs, float),
                "targets": np.asarray(network.targets, float),
                "g": str(network.g),
                "f": str(network.f),
                "hidden": int(network.hidden),
                "hidden_bias": bool(network.objective.hidden_bias),
                "output_bias": bool(network.output_bias),
                "penalty": float(network.penalty),
                "penalize_biases": bool(network.objective.penalize_biases),
                "method": str(self.method),
                "schedule": str(self.schedule),
                "cycle": int(self.cycle),
                "weights": self.weights,
                "centre": self.centre,
                "shape": self.shape,
                "scale": self.scale,
            }
        )
        return {**data, "sha256": digest(data)}


def digest(data: dict[str, Any]) -> str:
    """A checksum that survives tools which reorder JSON's keys, or turn 1.0 into 1 and −0.0 into 0."""
    content = {key: value for key, value in data.items() if key != "sha256"}
    as_floats = json.loads(json.dumps(content), parse_int=float, parse_float=lambda text: float(text) + 0.0)
    return hashlib.sha256(json.dumps(as_floats, sort_keys=True).encode()).hexdigest()


def obstacle(network: PaperNetwork, method: str, schedule: Formula | None) -> str | None:
    """Why no certificate is possible, whatever the weights, or None. `schedule` is None if not yet chosen."""
    if method not in VISITS:
        return "A cycle drawn with replacement (OGM-CS) need not descend, so no certificate covers it."
    if schedule is not None and (premise := schedule_premise(schedule)).verdict != Verdict.PROVED:
        return f"A certificate needs (A2), which is {premise.verdict} for this schedule."
    J, P = network.samples, network.size
    if P > MOST_WEIGHTS or J * P**2 > MOST_ENTRIES or J * (network.hidden + 1) > MOST_ACTIVATIONS:
        return (
            f"{P:,} weights on {counted(J, 'sample')} are too many to certify: the limits are "
            f"P ≤ {MOST_WEIGHTS}, J P² ≤ {MOST_ENTRIES:,} and J (n + 1) ≤ {MOST_ACTIVATIONS:,}, for P "
            "weights, J samples and n hidden units."
        )
    return None


def check(certificate: Certificate, subject: str) -> list[Finding]:
    """The findings that a certificate supports, with every bound derived afresh."""
    network, method = certificate.network, certificate.method
    if reason := obstacle(network, method, certificate.schedule):
        return [not_closed(subject, reason)]
    with arb_numbers(DIGITS) as numbers:
        centre = Centre(network, certificate.centre, certificate.shape, VISITS[method], numbers)
        return conclude(certificate, Ball(centre, certificate.scale), subject)


def conclude(certificate: Certificate, ball: Ball, subject: str) -> list[Finding]:
    """`convergence` first, then A3 and A4 if it is proved. The caller has ruled out any `obstacle`."""
    rate = largest_rate(certificate.schedule, certificate.cycle)
    conditions = ball.conditions(certificate.weights, rate)
    evidence = {"cycle": certificate.cycle, "schedule": str(certificate.schedule), **figures(ball, rate)}
    if not ball.smooth:
        return [
            not_closed(
                subject, "g or f is not smooth on the certificate's ball, so convergence is not proved."
            )
        ]
    if failed := [condition for condition in conditions if not condition.holds]:
        summary = (
            f"Convergence is not proved: the certificate needs {' and '.join(c.formula for c in failed)}."
        )
        return [not_closed(subject, summary, evidence, [inequalities(conditions)])]

    mu, radius, bound = (evidence[key] for key in ("mu", "radius", "weight_bound"))
    orders = ", and any order in each cycle" * (certificate.method == "shuffled")
    onwards = f"With η_m = {certificate.schedule} from cycle {certificate.cycle:,} on{orders}"
    summary = (
        f"{onwards}, the weights stay in a ball of radius {radius:g} and converge to one strict minimum "
        f"(μ = {mu:g})."
    )
    evidence["certificate"] = certificate.to_data()
    bounded = f"{onwards}, the certificate keeps ‖w‖ ≤ {bound:g} at every step."
    isolated = (
        f"On the certificate's ball the Hessian is at least {mu:g}, so the ball holds one stationary point."
    )
    size = certificate.network.size
    return [
        Finding("convergence", subject, Verdict.PROVED, summary, evidence, [inequalities(conditions)], True),
        Finding("A3", subject, Verdict.PROVED, bounded, {"bound": bound, "from_cycle": certificate.cycle}),
        Finding(
            "A4", subject, Verdict.PROVED, isolated, {"weights": size, "rank": size, "least_eigenvalue": mu}
        ),
    ]


def not_closed(
    subject: str, summary: str, evidence: dict[str, Any] | None = None, exhibits: Sequence[Any] = ()
) -> Finding:
    return Finding(
        "convergence", subject, Verdict.UNDECIDED, summary, evidence or {}, exhibits, required=True
    )


def largest_rate(schedule: Formula, first: int) -> float:
    """η̄, the largest rate from cycle `first` on, or infinity where it has no known bound."""
    return float_above(sup_rate(schedule, first))


def figures(ball: Ball, rate: float) -> dict[str, float]:
    """The figures that a report quotes, each rounded in the direction that keeps it true."""
    return {
        "radius": _rounded(ball.euclidean_radius.upper(), ROUND_CEILING),
        "weight_bound": _rounded(
            (norm(ball.centre.at.weights) + ball.euclidean_radius).upper(), ROUND_CEILING
        ),
        "mu": _rounded(ball.mu.lower(), ROUND_FLOOR),
        "rate": _rounded(rate, ROUND_CEILING),
        "closing_rate": _rounded(ball.closing_rate(), ROUND_FLOOR),
    }


def inequalities(conditions: Sequence[Condition]) -> Table:
    rows = [(c.name, c.formula, float(c.left), float(c.right), c.holds) for c in conditions]
    caption = "Each is decided in ball arithmetic. With (A2), they trap the run for all later cycles."
    return Table("The inequalities of the proof", caption, ("condition", "", "left", "right", "holds"), rows)


def _rounded(value: Any, rounding: str) -> float:
    """Round to three digits. A small step outwards first covers the conversions to and from a float."""
    outwards = 1e-12 * abs(float(value)) * (1 if rounding == ROUND_CEILING else -1)
    return float(Context(3, rounding).plus(Decimal(float(value) + outwards)))
