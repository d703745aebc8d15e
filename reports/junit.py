"""JUnit XML, with a test case for each finding."""

from collections import Counter
from xml.etree import ElementTree

from backproof.checks.exhibits import Listing
from backproof.checks.findings import Finding
from backproof.reports.results import Results
from backproof.reports.text import cell, printable


def render(report: Results) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=printable(report.title))
    taken: Counter[tuple[str, str]] = Counter()
    for finding in report.findings:
        # GitLab keeps only the first of several cases with one class and name.
        subject, name = printable(finding.subject), printable(_name(finding))
        taken[subject, name] += 1
        name += f" #{taken[subject, name]}" * (taken[subject, name] > 1)
        case = ElementTree.SubElement(suite, "testcase", classname=subject, name=name)
        _add(case, _outcome(finding), _message(finding), _details(finding))
    if report.partial or not report.findings:
        case = ElementTree.SubElement(suite, "testcase", classname="backproof", name="complete")
        _add(case, "error", report.sentence, [])
    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    return str(ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True), "ascii") + "\n"


def _add(case: ElementTree.Element, outcome: str | None, message: str, details: list[str]) -> None:
    """Add the outcome to a test case. The message is repeated in the text, which is all that GitLab shows."""
    attributes = {"message": printable(message)} if outcome else {}
    text = printable("\n".join([message, *details]))
    ElementTree.SubElement(case, outcome or "system-out", attributes).text = text


def _name(finding: Finding) -> str:
    dtype = finding.evidence.get("dtype")
    return f"{finding.claim}[{dtype}]" if isinstance(dtype, str) else finding.claim


def _message(finding: Finding) -> str:
    expected = f", where {finding.expected} was expected" if finding.expected and finding.failed else ""
    return f"{finding.verdict}{expected}: {finding.summary}"


def _details(finding: Finding) -> list[str]:
    listings = [f"{each.title}: {each.text}" for each in finding.exhibits if isinstance(each, Listing)]
    return listings + [f"{key}: {cell(value, rounded=False)}" for key, value in finding.evidence.items()]


def _outcome(finding: Finding) -> str | None:
    if finding.failed:
        return "failure"
    if finding.unanswered:
        return "error"
    return None if finding.holds or finding.expected else "skipped"
