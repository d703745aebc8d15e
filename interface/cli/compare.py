"""`backproof compare`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument


def compare(
    reports: Annotated[
        list[Path], Argument(metavar="REPORT.json...", help="Two or more reports that --json wrote.")
    ],
) -> Any:
    """Set reports side by side: their verdicts, their curves, and bands over seeds."""
    from backproof.api.compare import compare

    return replace(compare(reports), command=None)
