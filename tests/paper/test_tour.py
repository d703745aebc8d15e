import json
import re
from pathlib import Path

import pytest

import backproof
from backproof.theory.claims import claims

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "papers.md").read_text(encoding="utf-8")
ROWS = [line.split("|")[1:-1] for line in PAGE.splitlines() if line.startswith("|") and "tests/" in line]


@pytest.fixture(scope="module")
def report():
    return backproof.paper()


def test_nothing_is_refuted_but_the_counterexamples(report):
    assert report.exit_status == 0
    assert all(f.expected == "refuted" for f in report.findings if f.claim.startswith("repair."))
    assert all(report[claim].holds for claim in ("A3", "A4", "decay", "convergence", "batch.descent"))


def test_every_claim_has_a_statement_and_a_row_in_the_docs(report):
    shown = {finding.claim for finding in report.findings}
    assert shown <= claims().keys()
    assert shown == {label for row in ROWS for label in re.findall("`(.+?)`", row[1])}


def test_the_report_renders(report):
    assert len(json.loads(report.to_json())["findings"]) == len(report.findings)
    assert "scan" in report.to_html()


def test_the_code_and_the_tests_that_the_docs_name_exist():
    named = [path for row in ROWS for cell in row[2:] for path in re.findall("`(.+?)`", cell)]
    assert len(named) >= 2 * len(ROWS) > 40
    assert [path for path in named if not (ROOT / path).is_file()] == []
