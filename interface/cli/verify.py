"""`backproof verify` and `backproof demo`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import backproof
from backproof.cli.reporting import reporting_errors
from backproof.cli.test import LemmaOption, RuleOption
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
    data: Annotated[
        Path | None, Option(metavar="FILE", help="A table: CSV, TSV (also .gz), Parquet or .xlsx.")
    ] = None,
    target: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to predict. May be repeated.")
    ] = None,
    drop: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to leave out. May be repeated.")
    ] = None,
    decimal: Annotated[
        str | None, Option(metavar="MARK", help="The decimal mark, . or , if the table is ambiguous.")
    ] = None,
    encoding: Annotated[
        str | None,
        Option(metavar="NAME", help="The table's text encoding, such as cp1252.  [default: utf-8]"),
    ] = None,
    header: Annotated[bool, Option(help="Without a header, the columns are named 1, 2, 3, …")] = True,
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="The sheet of a workbook, if it has several.")
    ] = None,
    hidden: Annotated[
        str | None, Option(metavar="N,N,…", help="The width of each hidden layer, as in 64,32.  [default: 8]")
    ] = None,
    g: Annotated[
        str | None, Option("-g", metavar="FORMULA", help="The hidden activation.  [default: tanh]")
    ] = None,
    f: Annotated[
        str | None, Option("-f", metavar="FORMULA", help="The output activation.  [default: identity]")
    ] = None,
    loss: Annotated[
        str | None,
        Option(
            metavar="NAME|FORMULA",
            help="squared, cross-entropy, huber, or a formula in the residual t.  [default: by the target]",
        ),
    ] = None,
    schedule: Annotated[
        str | None,
        Option(
            metavar="FORMULA", help="The learning rate in cycle m = 0, 1, …  [default: scaled to the data]"
        ),
    ] = None,
    param: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A parameter of a formula.")] = None,
    adaptive: Annotated[
        float | None,
        Option(
            metavar="A", help="Multiply the rate by 1 + A after a cycle that lowers the error, else by 1 − A."
        ),
    ] = None,
    method: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The samples' order: fixed, shuffled, random (with replacement) or batch (all at once)."
            "  [default: shuffled]",
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        Option(metavar="N", help="Samples in each step, whose gradients are summed.  [default: 1]"),
    ] = None,
    momentum: Annotated[float | None, Option(metavar="MU", help="As in PyTorch's SGD.  [default: 0]")] = None,
    nesterov: Annotated[bool, Option("--nesterov", help="Use Nesterov's form of momentum.")] = False,
    cycles: Annotated[
        int | None,
        Option(
            metavar="M", help="Cycles (passes over the data) to train.  [default: 1000; fewer on large data]"
        ),
    ] = None,
    seed: Annotated[
        int | None,
        Option(metavar="S", help="For the starting weights and the order of the samples.  [default: 0]"),
    ] = None,
    seeds: Annotated[
        int | None, Option(metavar="N", help="Run this many seeds, and report them together.")
    ] = None,
    penalty: Annotated[
        str | None,
        Option(
            metavar="LAMBDA|FORMULA",
            help="Added to each sample's error: a weight decay, or a formula in the weight w.",
        ),
    ] = None,
    bias: Annotated[bool, Option(help="Biases in every layer.")] = True,
    scale: Annotated[
        bool, Option(help="Standardise the inputs, and scale the targets into f's range.")
    ] = True,
    digits: Annotated[
        int | None,
        Option(metavar="D", help="Digits of the high-precision rerun that checks rounding.  [default: 50]"),
    ] = None,
    rerun: Annotated[
        str | None, Option(metavar="M|all", help="Cycles to repeat in high precision.  [default: a few]")
    ] = None,
    certify: Annotated[bool, Option("--certify", help="Train on until convergence is proved.")] = False,
    certify_seconds: Annotated[
        float | None, Option(metavar="T", help="The seconds that --certify may take.  [default: 60]")
    ] = None,
    save_trace: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Save the weights after every step.")
    ] = None,
    lemmas: LemmaOption = None,
    rule: RuleOption = None,
    failures: Annotated[
        str | None,
        Option(metavar="FOLDER", help="Where a lemma's counterexample goes.  [default: backproof-failures]"),
    ] = None,
) -> Any:
    """Train a network on your data, and check the theory along the run."""
    settings = {name: value for name, value in locals().items() if name not in ("experiment", "param")}
    report = backproof.verify(**settings, params=assignments(param, "--param", "beta=1.5"))
    return replace(report, command=None)


def demo(
    deep: Annotated[
        bool, Option("--deep", help="Classify the species, with two layers, mini-batches and momentum.")
    ] = False,
) -> Any:
    """Verify a run on Fisher's iris data, and write the HTML report."""
    return backproof.demo(deep=deep)
