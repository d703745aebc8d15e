"""Reading a stored convergence certificate, and checking it again."""

import sys
from collections.abc import Mapping
from typing import Any

from backproof.checks.convergence.certificate import FORMAT, Certificate, check, digest, not_closed
from backproof.checks.findings import Finding
from backproof.impl.methods import Method
from backproof.readers.arguments import real, whole
from backproof.readers.fields import array, reading, stored_problem, typed
from backproof.readers.files import check_format
from backproof.theory.errors import InputError
from backproof.theory.formulas.formula import Formula

# The figures that a report quotes. A later release may prove better values of the second kind.
_EQUAL = ("cycle", "schedule", "rate", "radius", "weight_bound")
_AT_MOST = ("mu", "closing_rate")
_LARGEST_FLOAT, _LARGEST_COUNT = sys.float_info.max, 2**53


def recheck_stored(evidence: Any, subject: str) -> list[Finding]:
    """The findings that the evidence of a `convergence` finding supports. Nothing is trained."""
    data = evidence.get("certificate") if isinstance(evidence, Mapping) else None
    if not isinstance(data, dict):
        raise InputError("The report holds no certificate. Use the JSON of a `verify --certify` that closed.")
    findings = check(read_certificate(data), subject)
    if not findings[0].holds:
        return findings
    if data.get("sha256") != digest(data):
        return [not_closed(subject, "The certificate was edited after it was issued: its checksum differs.")]
    derived = findings[0].evidence
    with reading("The evidence", "summary of a certificate"):
        claimed = {key: real(key, evidence[key], 0, _LARGEST_FLOAT) for key in _AT_MOST if key in evidence}
    wrong = [key for key in _EQUAL if key in evidence and evidence[key] != derived[key]]
    if wrong := wrong + [key for key, value in claimed.items() if value > derived[key]]:
        given = "; ".join(f"{key} = {evidence[key]}, where it gives {derived[key]}" for key in wrong)
        return [not_closed(subject, f"The report quotes what its certificate does not support: {given}.")]
    return findings


def read_certificate(data: Mapping[str, Any]) -> Certificate:
    """From `evidence["certificate"]`."""
    check_format("The certificate", data.get("format"), FORMAT)
    with reading("The stored object", "certificate"):
        problem = stored_problem(data, whole("hidden", data["hidden"], 1, _LARGEST_COUNT))
        return Certificate(
            problem,
            Method(typed(data, "method", str)),
            Formula.schedule(typed(data, "schedule", str)),
            whole("cycle", data["cycle"], 0, _LARGEST_COUNT),
            array(data, "weights", problem.size),
            array(data, "centre", problem.size),
            array(data, "shape", problem.size, problem.size),
            real("scale", data["scale"], 0, _LARGEST_FLOAT),
        )
