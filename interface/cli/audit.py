"""`backproof audit`."""

from typing import Annotated, Any

import typer

from backproof.readers.arguments import assignments


def audit(
    formulas: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FORMULA...", help="A formula such as 't*sigmoid(t)', or a name such as mish."
        ),
    ] = None,
    on: Annotated[
        tuple[float, float],
        typer.Option(metavar="LO HI", help="The interval on which to bound g, g′ and Lip g′."),
    ] = (-4.0, 4.0),
    param: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE|NAME=LO..HI", help="Give a parameter a value, or a range to examine."
        ),
    ] = None,
    impl: Annotated[
        str | None, typer.Option(metavar="MODULE:FUNCTION", help="Code to check against the formula.")
    ] = None,
    derivative: Annotated[
        str | None, typer.Option(metavar="MODULE:FUNCTION", help="That code's hand-written derivative.")
    ] = None,
    dtype: Annotated[
        list[str] | None,
        typer.Option(metavar="float16|bfloat16|float32|float64", help="A precision to check the code in."),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(
            metavar="4,8|4:CLASSES", help="Audit the code as a layer or loss. Give a shape for each input."
        ),
    ] = None,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Try the code on every finite float32.")
    ] = False,
    catalogue: Annotated[bool, typer.Option("--catalogue", help="Audit every named activation.")] = False,
    examples: Annotated[
        int, typer.Option(metavar="N", help="Generated networks to test the lemmas on; 0 for none.")
    ] = 20,
    seed: Annotated[int, typer.Option(metavar="S", help="The seed of whatever is random.")] = 0,
) -> Any:
    """Decide whether an activation is smooth enough for the theory (A1), and check its code or a layer's."""
    from backproof.api import audit as api

    return api.audit(
        *formulas or [],
        on=on,
        params=assignments(param, "--param", "alpha=1.5"),
        impl=impl,
        derivative=derivative,
        dtype=dtype,
        shape=shape or None,
        exhaustive=exhaustive,
        catalogue=catalogue,
        examples=examples,
        seed=seed,
    )
