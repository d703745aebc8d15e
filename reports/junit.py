"""JUnit XML, with a test case for each finding."""

from xml.etree import ElementTree

from backproof.checks.findings import Finding
from backproof.reports.report import Report
from backproof.reports.text import cell, printable


def render(report: Report) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=printable(report.title))
    for finding in report.findings:
        case = ElementTree.SubElement(
            suite, "testcase", classname=printable(finding.subject), name=printable(finding.claim)
        )
        message = printable(f"{finding.verdict}: {finding.summary}")
        evidence = "\n".join(f"{cell(key)}: {cell(value)}" for key, value in finding.evidence.items())
        if outcome := _outcome(finding):
            ElementTree.SubElement(case, outcome, message=message).text = evidence
        else:
            ElementTree.SubElement(case, "system-out").text = f"{message}\n{evidence}"
    if report.partial:
        case = ElementTree.SubElement(suite, "testcase", classname="backproof", name="complete")
        ElementTree.SubElement(case, "error", message="The job was interrupted, so this report is partial.")
    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    return str(ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True), "ascii") + "\n"


def _outcome(finding: Finding) -> str | None:
    if finding.failed:
        return "failure"
    if finding.unanswered:
        return "error"
    return None if finding.holds or finding.expected else "skipped"
