"""What every command shares: the output options, the table of verdicts, and the exit status."""

from __future__ import annotations

import inspect
import shlex
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from backproof.readers.arguments import assignments
from backproof.theory.errors import DISK_FULL, InputError

if TYPE_CHECKING:
    from backproof.reports.report import Report

_SHARED = {
    "html": Annotated[str | None, typer.Option(metavar="FILE", help="Write the HTML report.")],
    "json": Annotated[
        str | None, typer.Option(metavar="FILE", help="Write the JSON report; - is standard output.")
    ],
    "junit": Annotated[str | None, typer.Option(metavar="FILE", help="Write JUnit XML.")],
    "figures": Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Write each plot as SVG and CSV, and each table as CSV and LaTeX."),
    ],
    "expect": Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLAIM=VERDICT", help="Pass only if the claim gets this verdict, as in A2=refuted."
        ),
    ],
}


def reporting(job: Callable[..., Any], html: str | None = None) -> Callable[..., None]:
    """The command for a function that returns a report. `html` is where the page goes by default.

    An argument that is a `Path` names a file of the user's, which no report may overwrite.
    """

    def command(expect: list[str] | None, figures: str | None, **arguments: Any) -> None:
        outputs = {
            kind: path for kind in ("json", "junit", "html") if (path := arguments.pop(kind)) is not None
        }
        with reporting_errors():
            raise typer.Exit(_run(job, arguments, outputs, figures, expect or []))

    shared = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=html if name == "html" else None, annotation=kind
        )
        for name, kind in _SHARED.items()
    ]
    parameters = [*inspect.signature(job).parameters.values(), *shared]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__name__, command.__doc__ = job.__name__, job.__doc__
    return command


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn any exception into a message and exit status 2 or 3, since 0 and 1 are verdicts."""
    try:
        yield
    except typer.Exit:
        raise
    except InputError as error:
        _stop(2, f"error: {error}")
    except MemoryError:
        _stop(2, "error: There is not enough memory. Make the job smaller.")
    except KeyboardInterrupt:
        _stop(3, "Interrupted. There is no verdict.")
    except BaseException as error:
        if isinstance(error, OSError) and error.errno in DISK_FULL:
            _stop(2, f"error: Cannot write a file: {error.strerror}. Make room, in TMPDIR too.")
        traceback.print_exc()
        _stop(3, "error: backproof failed, as shown above. There is no verdict. Please report this.")


def _stop(status: int, message: str) -> NoReturn:
    from backproof.reports.text import printable

    print(printable(message), file=sys.stderr)
    raise typer.Exit(status) from None


def _run(
    job: Callable[..., Report],
    arguments: dict[str, Any],
    outputs: dict[str, str],
    figures: str | None,
    expect: list[str],
) -> int:
    from rich.console import Console

    from backproof.cli.progress import showing_progress
    from backproof.impl.files import check_folder, check_outputs
    from backproof.impl.protection import is_same_file, reserving
    from backproof.impl.streams import output_to_stderr
    from backproof.reports.results import parse_verdict
    from backproof.reports.terminal import show
    from backproof.reports.text import printable

    expectations = {
        claim: parse_verdict(word) for claim, word in assignments(expect, "--expect", "A2=refuted").items()
    }
    files = {kind: path for kind, path in outputs.items() if path != "-"}
    if len(outputs) - len(files) > 1:
        raise InputError(
            "Two reports go to standard output (-), and one would overwrite the other. "
            "Give a file for one of them."
        )
    check_outputs(files, [value for value in arguments.values() if isinstance(value, Path)])
    if figures is not None:
        if figures in ("", "-") or any(is_same_file(figures, path) for path in files.values()):
            raise InputError(f"--figures is {figures!r}. Give a folder that is not also a report's file.")
        check_folder(figures)
    # Whatever users' code prints must not end up inside a report on standard output.
    with reserving(files), showing_progress(), output_to_stderr():
        report = job(**arguments).expecting(expectations)
    report = replace(report, command=report.command or shlex.join(["backproof", *sys.argv[1:]]))
    report.save(**files, figures=figures)
    for kind in outputs.keys() - files.keys():
        sys.stdout.write(getattr(report, f"to_{kind}")())
    console = Console(stderr=files != outputs, markup=False, emoji=False, highlight=False)
    show(report, console)
    for path in filter(None, [*files.values(), figures]):
        console.print(printable(f"Wrote {path}"), soft_wrap=True)
    sys.stdout.flush()
    return report.exit_status
