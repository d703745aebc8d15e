"""`backproof verify` and `backproof demo`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import backproof
from backproof.cli.reporting import reporting_errors
from backproof.readers.arguments import assignments


def _read_experiment(context: typer.Context, path: Path | None) -> Path | None:
    """The file's settings become the defaults of the flags."""
    if path is not None:
        from backproof.readers.experiment import read_experiment

        with reporting_errors():
            context.default_map = read_experiment(path)
    return path


def verify(
    experiment: Annotated[
        Path | None,
        Argument(
            callback=_read_experiment, is_eager=True, help="A TOML file of these settings; flags override it."
        ),
    ] = None,
    data: Annotated[Path | None, Option(metavar="FILE", help="A CSV, TSV or Parquet table.")] = None,
    target: Annotated[str | None, Option(metavar="COLUMN", help="The column to predict.")] = None,
    drop: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to leave out. May be repeated.")
    ] = None,
    decimal: Annotated[
        str | None, Option(metavar="MARK", help="The decimal mark, if the table leaves it in doubt.")
    ] = None,
    hidden: Annotated[int | None, Option(metavar="N", help="Hidden units.  [default: 8]")] = None,
    g: Annotated[
        str | None, Option("-g", metavar="FORMULA", help="The hidden activation.  [default: tanh]")
    ] = None,
    f: Annotated[
        str | None, Option("-f", metavar="FORMULA", help="The output activation.  [default: identity]")
    ] = None,
    schedule: Annotated[
        str | None,
        Option(metavar="FORMULA", help="The rate of cycle m = 0, 1, …  [default: scaled to the data]"),
    ] = None,
    param: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A parameter of a formula.")] = None,
    adaptive: Annotated[
        float | None, Option(metavar="A", help="Multiply the rate by 1 + A after E falls, else by 1 − A.")
    ] = None,
    method: Annotated[
        str | None, Option(metavar="NAME", help="fixed, shuffled, random or batch.  [default: shuffled]")
    ] = None,
    cycles: Annotated[
        int | None, Option(metavar="M", help="Cycles to train.  [default: 1000; fewer on large data]")
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="S", help="For the start and the orders.  [default: 0]")
    ] = None,
    penalty: Annotated[float | None, Option(metavar="LAMBDA", help="Weight decay on each sample.")] = None,
    bias: Annotated[bool, Option(help="Biases in both layers.")] = True,
    scale: Annotated[
        bool, Option(help="Standardise the inputs, and scale the targets into f's range.")
    ] = True,
    digits: Annotated[
        int | None, Option(metavar="D", help="Digits of the mpmath rerun.  [default: 50]")
    ] = None,
    rerun: Annotated[
        str | None, Option(metavar="M|all", help="Cycles to rerun in mpmath.  [default: a few]")
    ] = None,
    certify: Annotated[bool, Option("--certify", help="Train on until convergence is proved.")] = False,
    certify_seconds: Annotated[
        float | None, Option(metavar="T", help="The time that --certify may take.  [default: 60]")
    ] = None,
    save_trace: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Save the weights after every step.")
    ] = None,
) -> Any:
    """Train the paper's network on your data, and check the theory along the run."""
    settings = {name: value for name, value in locals().items() if name not in ("experiment", "param")}
    report = backproof.verify(**settings, params=assignments(param, "--param", "beta=1.5"))
    return replace(report, command=None)


def demo() -> Any:
    """Verify a run on Fisher's iris data, and write the HTML report."""
    return backproof.demo()
