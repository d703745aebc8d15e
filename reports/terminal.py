"""The table of verdicts. Users' text is passed as `Text`, so that rich never reads it as markup."""

import io
from collections import Counter

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from backproof.checks.exhibits import Listing, Table
from backproof.checks.findings import Verdict
from backproof.reports.results import Results
from backproof.reports.text import cell, printable

_COLOURS = {
    "proved": "bold green",
    "observed": "green",
    "refuted": "bold red",
    "undecided": "yellow",
    "skipped": "dim",
}
# Past this many findings, or in a comparison, those that passed are left to the report's summary tables.
_MOST_ROWS = 40
_MOST_LISTINGS = 3


def show(report: Results, console: Console) -> None:
    console.print(Text(printable(report.title), "bold"))
    for label, figure in report.headline.items():
        console.print(Text(printable(f"  {label}: {figure}")), soft_wrap=True)
    tables = [exhibit for exhibit in report.exhibits if isinstance(exhibit, Table)]
    findings = report.findings
    if tables and (len(findings) > _MOST_ROWS or report.is_comparison):
        findings = report.failures + report.unanswered
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False)
    grid.add_column("claim", no_wrap=True)
    grid.add_column("verdict", no_wrap=True)
    grid.add_column("", overflow="fold")
    per_claim = Counter(finding.claim for finding in report.findings)
    for finding in findings:
        verdict = Text(finding.verdict, _COLOURS[finding.verdict])
        if finding.expected:
            verdict.append(f"\n(expected {finding.expected})" if finding.failed else "\n(expected)", "dim")
        elif finding.verdict == Verdict.REFUTED and not finding.failed:
            verdict = Text(f"{finding.verdict}\n(no failure)", "dim")
        shared = per_claim[finding.claim] > 1
        grid.add_row(
            Text(printable(finding.claim)),
            verdict,
            Text(printable(f"{finding.subject}: " * shared + finding.summary)),
        )
    if findings:
        console.print(grid)
    for table in tables:
        console.print(_grid(table))
    # Outside the table, so that a command can be copied in one piece.
    listings = [each for finding in report.failures for each in finding.exhibits if isinstance(each, Listing)]
    for listing in list(dict.fromkeys(listings))[:_MOST_LISTINGS]:
        console.print(Text(printable(f"{listing.title}: {listing.text}")), soft_wrap=True)
    colour = {0: "bold green", 1: "bold red", 3: "bold yellow"}[report.exit_status]
    console.print(Text(printable(report.sentence), colour), soft_wrap=True)


def render(report: Results) -> str:
    text = io.StringIO()
    show(report, Console(file=text, width=110, force_jupyter=False))
    return text.getvalue().rstrip()


def _grid(table: Table) -> Grid:
    grid = Grid(
        title=Text(printable(table.title), "bold"), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False
    )
    for column in table.columns:
        grid.add_column(Text(printable(column)), overflow="fold")
    for row in table.rows:
        grid.add_row(
            *(Text(cell(value), _COLOURS[value] if isinstance(value, Verdict) else "") for value in row)
        )
    return grid
