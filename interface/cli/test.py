"""`backproof test`."""

from typing import Annotated, Any

from typer import Option

import backproof
from backproof.api.profiles import DEFAULT_PROFILE, PROFILES

TrainerOption = Annotated[
    str | None,
    Option(
        metavar="MODULE:FUNCTION", help="Your trainer: a generator that yields the weights after each update."
    ),
]
FaultOption = Annotated[
    str | None,
    Option(metavar="NAME", help="Test one of backproof's deliberately faulty trainers, not yours."),
]
LemmaOption = Annotated[
    list[str] | None,
    Option(
        "--lemma", metavar="FILE.py:NAME", help="A lemma of your own, or a file of them. May be repeated."
    ),
]
RuleOption = Annotated[
    str | None, Option(metavar="FILE.py:NAME", help="The update rule that your lemmas are about.")
]
_PROFILES = ", ".join(f"{name} ({count:,} cases)" for name, count in PROFILES.items())


def test(
    trainer: TrainerOption = None,
    examples: Annotated[
        int | None, Option(metavar="N", help="How many cases to generate. Overrides --profile.")
    ] = None,
    profile: Annotated[
        str, Option(metavar="NAME", help=f"How many cases, by name: {_PROFILES}.")
    ] = DEFAULT_PROFILE,
    seed: Annotated[int, Option(metavar="S", help="The same seed gives the same cases and findings.")] = 0,
    jobs: Annotated[
        int | None, Option(metavar="N", help="Processes to use.  [default: the cores, up to 8]")
    ] = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run on.")] = None,
    deep: Annotated[
        bool, Option("--deep", help="Generate cases with all the features of --supports.")
    ] = False,
    supports: Annotated[
        list[str] | None,
        Option(
            metavar="FEATURE",
            help="Generate cases with this feature, which the papers lack: depth, outputs, cross-entropy, "
            "batches or momentum. May be repeated.",
        ),
    ] = None,
    lemmas: LemmaOption = None,
    optimizer: Annotated[
        str | None,
        Option(metavar="MODULE:CLASS", help="A PyTorch optimizer to test alone, in place of a trainer."),
    ] = None,
    rule: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="With --optimizer, the update that it should compute, such as adamw. "
            "With --lemma, your own update rule, as FILE.py:NAME.",
        ),
    ] = None,
    fault: FaultOption = None,
    faults: Annotated[
        bool, Option("--faults", help="Also measure which check refutes which known fault.")
    ] = False,
    failures: Annotated[
        str, Option(metavar="FOLDER", help="Where failing cases are saved.")
    ] = "backproof-failures",
) -> Any:
    """Test a trainer, an optimizer or a lemma on generated networks, activations and schedules."""
    return backproof.test(**locals())
