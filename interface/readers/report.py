"""A stored JSON report."""

from collections.abc import Mapping
from typing import Any

from backproof.impl.files import PathLike
from backproof.readers.files import check_format, read_json
from backproof.reports.json_format import FORMAT, from_data
from backproof.reports.report import Report
from backproof.theory.errors import InputError


def load_report(path: PathLike) -> Report:
    """The report in a JSON file, to inspect or to render again. Nothing in it is rechecked."""
    return parse_report(path, read_json(path))


def parse_report(path: PathLike, data: Mapping[str, Any]) -> Report:
    check_format(path, data.get("format"), FORMAT)
    try:
        report = from_data(data)
        if not all(
            isinstance(f.evidence, dict) and {type(f.claim), type(f.subject)} == {str}
            for f in report.findings
        ):
            raise TypeError("a finding is malformed")
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a valid report ({error!r}). Use the file as backproof wrote it."
        ) from error
    return report
