"""`backproof schedule`."""

from typing import Annotated, Any

import typer

from backproof.readers.arguments import assignments


def schedule(
    formulas: Annotated[
        list[str],
        typer.Argument(
            metavar="FORMULA...",
            help="A rate in m = 0, 1, 2, …, such as '0.1/(m + 1)**0.75', or one of constant, inverse_time, "
            "power, step, exponential, cosine and noam.",
        ),
    ],
    param: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Give a parameter its value.")
    ] = None,
) -> Any:
    """Decide whether a learning-rate schedule meets (A2), with the comparison that proves it."""
    from backproof.api import schedule as api

    return api.schedule(*formulas, params=assignments(param, "--param", "rate=0.1"))
