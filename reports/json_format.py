"""The JSON report, which holds everything that the other formats show."""

import json
from collections.abc import Mapping
from typing import Any

from backproof.checks.exhibits import Exhibit, Listing, Plot, Series, Table
from backproof.checks.findings import Finding, Verdict
from backproof.impl.files import plain
from backproof.reports.report import Report

FORMAT = 1
_KINDS: dict[str, type[Exhibit]] = {"plot": Plot, "table": Table, "listing": Listing}


def render(report: Report) -> str:
    return json.dumps(to_data(report), allow_nan=False) + "\n"


def to_data(report: Report) -> Any:
    findings = [vars(f) | {"exhibits": [*map(_exhibit_data, f.exhibits)]} for f in report.findings]
    exhibits = [*map(_exhibit_data, report.exhibits)]
    summary = {"format": FORMAT, "summary": report.sentence, "exit_status": report.exit_status}
    return plain(summary | vars(report) | {"findings": findings, "exhibits": exhibits})


def from_data(data: Mapping[str, Any]) -> Report:
    """The inverse of `to_data`. Data of another shape raises KeyError, TypeError or ValueError."""
    fields = {key: value for key, value in data.items() if key not in ("format", "summary", "exit_status")}
    fields["findings"] = [*map(_finding, data["findings"])]
    fields["exhibits"] = [*map(_exhibit, data["exhibits"])]
    return Report(**fields)


def _exhibit_data(exhibit: Exhibit) -> dict[str, Any]:
    data = {"kind": type(exhibit).__name__.lower(), **vars(exhibit)}
    return data | {"series": [*map(vars, exhibit.series)]} if isinstance(exhibit, Plot) else data


def _exhibit(data: Mapping[str, Any]) -> Exhibit:
    fields = dict(data)
    if "series" in fields:
        fields["series"] = [Series(**series) for series in fields["series"]]
    return _KINDS[fields.pop("kind")](**fields)


def _finding(data: Mapping[str, Any]) -> Finding:
    fields = dict(data)
    fields["verdict"] = Verdict(data["verdict"])
    fields["expected"] = data["expected"] and Verdict(data["expected"])
    fields["exhibits"] = [*map(_exhibit, data["exhibits"])]
    return Finding(**fields)
