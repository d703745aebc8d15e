"""`backproof trace`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import backproof


def trace(file: Annotated[Path, Argument(metavar="FILE.npz", help="The weights after every step.")]) -> Any:
    """Check a run recorded elsewhere, in any language: each step, the order, the rate and the lemmas."""
    return backproof.trace(file)
