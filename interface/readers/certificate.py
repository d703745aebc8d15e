"""Reading a stored convergence certificate, and checking it again."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from backproof.checks.convergence.certificate import FORMAT, Certificate, check, digest, not_closed
from backproof.checks.exhibits import Table
from backproof.checks.findings import Finding, Verdict
from backproof.readers.arguments import real, whole
from backproof.readers.fields import array, read_method, reading, stored_objective, typed
from backproof.readers.files import check_format
from backproof.reports.report import Report
from backproof.theory.errors import InputError
from backproof.theory.formulas.formula import Formula
from backproof.theory.paper_network import PaperNetwork

# A report may quote less than the recheck proves of these figures, as a later release may prove more. Every
# other figure must be equal.
_AT_MOST = ("mu", "closing_rate", "least_eigenvalue")
_NUMBER = re.compile(r"(?<![\w.])\d[\d,]*\.?\d*(?:e[-+]?\d+)?")
_LARGEST_FLOAT, _LARGEST_COUNT = sys.float_info.max, 2**53


def recheck_stored(stored: Finding, report: Report) -> list[Finding]:
    """Prove the stored certificate again, and check that the report quotes it truly. Nothing is trained."""
    data = stored.evidence.get("certificate")
    if not isinstance(data, dict):
        raise InputError(
            "The report holds no certificate. "
            "Use the JSON report of a `verify --certify` that proved convergence."
        )
    findings = check(read_certificate(data), stored.subject)
    if not findings[0].holds:
        return findings
    if data.get("sha256") != digest(data):
        return [
            not_closed(
                stored.subject, "The certificate was edited after it was issued: its checksum differs."
            )
        ]
    with reading("The evidence", "summary of a certificate"):
        wrong = [*_other_network(report, data), *_unsupported(stored, findings[0], stored.evidence)]
        for other in report.findings:
            if other.subject == stored.subject and other.verdict == Verdict.PROVED:
                for derived in (finding for finding in findings[1:] if finding.claim == other.claim):
                    wrong += _unsupported(other, derived, stored.evidence)
        wrong += _stray_numbers("the verdict", report.answer, stored.evidence) if "g" in report.inputs else []
    if wrong:
        summary = f"The report quotes what its certificate does not support: {'; '.join(wrong)}."
        return [not_closed(stored.subject, summary)]
    return findings


def _other_network(report: Report, data: Mapping[str, Any]) -> Iterator[str]:
    """Each setting in which the report's run differs from the certificate's."""
    certified = {name: data[name] for name in ("g", "f", "method", "hidden", "penalty")}
    certified |= {
        "bias": data["hidden_bias"],
        "samples": len(data["targets"]),
        "loss": "squared",
        "momentum": 0,
    }
    said = [(f"inputs.{name}", report.inputs.get(name, value), value) for name, value in certified.items()]
    said += [(name, report.headline.get(name, data[name]), data[name]) for name in ("g", "f", "method")]
    said += [("the proved rate", report.headline.get("proved rate", data["schedule"]), data["schedule"])]
    yield from (
        f"{name} = {value}, where the certificate has {due}" for name, value, due in said if value != due
    )


def _unsupported(stored: Finding, derived: Finding, figures: Mapping[str, Any]) -> Iterator[str]:
    """Each figure in a stored finding's evidence, summary or table that the recheck does not support."""
    for key, due in derived.evidence.items():
        if key in stored.evidence and key != "certificate":
            quoted = stored.evidence[key]
            if real(key, quoted, 0, _LARGEST_FLOAT) > due if key in _AT_MOST else quoted != due:
                yield f"{key} = {quoted}, where the certificate gives {due}"
    yield from _stray_numbers(f"the summary of {stored.claim}", stored.summary, figures)
    sides = {row[0]: row[2:4] for row in _rows(derived)}
    for name, _, left, right, *_ in _rows(stored):
        if name in sides and (
            float(left) < sides[name][0] - abs(sides[name][0]) * 1e-6
            or float(right) > sides[name][1] + abs(sides[name][1]) * 1e-6
        ):
            yield f"the sides {left} and {right} for the condition {name!r}"


def _rows(finding: Finding) -> list[Sequence[Any]]:
    return [row for exhibit in finding.exhibits if isinstance(exhibit, Table) for row in exhibit.rows]


def _stray_numbers(place: str, text: str, figures: Mapping[str, Any]) -> list[str]:
    """The numbers in a sentence that are none of the `figures`, which are checked separately."""
    known = {figures.get(key) for key in ("cycle", "radius", "mu", "weight_bound")}
    numbers = _NUMBER.findall(text.replace(str(figures.get("schedule")), ""))
    return [f"{number} in {place}" for number in numbers if float(number.replace(",", "")) not in known]


def read_certificate(data: Mapping[str, Any]) -> Certificate:
    """The certificate that a `convergence` finding stores as `evidence["certificate"]`."""
    check_format("The certificate", data.get("format"), FORMAT)
    with reading("The stored object", "certificate"):
        network = PaperNetwork(stored_objective(data, (whole("hidden", data["hidden"], 1, 10_000),)))
        return Certificate(
            network,
            read_method(typed(data, "method", str)),
            Formula.schedule(typed(data, "schedule", str)),
            whole("cycle", data["cycle"], 0, _LARGEST_COUNT),
            array(data, "weights", network.size),
            array(data, "centre", network.size),
            array(data, "shape", network.size, network.size),
            real("scale", data["scale"], 0, _LARGEST_FLOAT),
        )
