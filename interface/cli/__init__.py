"""The command line. Each command's module imports nothing heavy until the command runs."""

import atexit
import gc
import io
import sys

import typer

from backproof.cli.audit import audit
from backproof.cli.compare import compare
from backproof.cli.paper import paper
from backproof.cli.replay import replay
from backproof.cli.reporting import reporting
from backproof.cli.schedule import schedule
from backproof.cli.test import test
from backproof.cli.trace import trace
from backproof.cli.verify import demo, verify
from backproof.impl.garbage import SELDOM
from backproof.theory.errors import InputError

app = typer.Typer(
    help="Check the convergence theory of backpropagation against runs, formulas and your own code.\n\n"
    "Exit status: 0 nothing refuted, 1 something refuted, 2 bad input, 3 what was asked went unanswered.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

# So that a formula may start with a minus sign.
_FORMULAS = {"ignore_unknown_options": True}


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"backproof {version('backproof')}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Show the version."
    ),
) -> None:
    pass


app.command()(reporting(demo, html="backproof-demo.html"))
app.command()(reporting(verify))
app.command()(reporting(trace))
app.command(context_settings=_FORMULAS)(reporting(audit))
app.command(context_settings=_FORMULAS)(reporting(schedule))
app.command()(reporting(test))
app.command()(reporting(replay))
app.command()(reporting(compare, html="backproof-compare.html"))
app.command()(reporting(paper, html="backproof-paper.html"))


def main() -> None:
    # Imports make most of the objects, and keep them. Sweeping those, as they load and at exit, is slow.
    gc.set_threshold(SELDOM)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="backproof")
    except InputError as error:
        # There was no room for the help or the version.
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
