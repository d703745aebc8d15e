"""The HTML report: one file, with no script and nothing to fetch."""

from dataclasses import replace
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from latex2mathml.converter import convert
from markupsafe import Markup, escape

from backproof.checks.exhibits import Plot
from backproof.checks.findings import Finding, Verdict
from backproof.reports.results import Results
from backproof.reports.svg import PALETTE, geometry
from backproof.reports.text import cell, printable
from backproof.theory.claims import PARTS, Claim, claim_of


def render(report: Results) -> str:
    by_claim: dict[str, list[Finding]] = {}
    for finding in report.findings:
        by_claim.setdefault(finding.claim, []).append(finding)
    declared = [_as_checked(claim_of(label), findings) for label, findings in by_claim.items()]
    parts = {part: [claim for claim in declared if claim.part == part] for part in PARTS}
    return (
        _environment()
        .get_template("report.html")
        .render(
            report=report,
            by_claim=by_claim,
            parts={part: members for part, members in parts.items() if members},
            titles={claim.label: claim.title for claim in declared},
            limits=list(dict.fromkeys(claim.limit for claim in declared if claim.limit)),
        )
    )


def _as_checked(claim: Claim, findings: list[Finding]) -> Claim:
    extended = claim.extension and any(finding.evidence.get("extension") for finding in findings)
    return replace(claim, statement=claim.extension) if extended else claim


def framed(report: Results) -> str:
    """The page in an iframe, so that a notebook's styles do not mix with the report's."""
    frame = Markup(
        '<iframe sandbox title="backproof" style="width:100%;height:44em;border:0" srcdoc="{}"></iframe>'
    )
    return str(frame.format(render(report)))


def standalone(plot: Plot) -> str:
    """An SVG file, with the plot's title and legend."""
    return _environment().get_template("plot.svg").render(plot=plot, at=geometry(plot), alone=True) + "\n"


def _with_math(statement: str) -> Markup:
    """Render each $…$ as MathML. The result is not escaped, so never pass it a user's text."""
    pieces = statement.split("$")
    return Markup().join(Markup(convert(piece)) if i % 2 else escape(piece) for i, piece in enumerate(pieces))


def _finalize(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("backproof.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cell": cell, "math": _with_math, "geometry": geometry}
    environment.globals["palette"] = PALETTE
    environment.filters["kind"] = lambda exhibit: type(exhibit).__name__
    environment.tests["verdict"] = lambda value: isinstance(value, str) and value in list(Verdict)
    return environment
