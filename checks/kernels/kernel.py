"""A user's activation code, as the checks see it: float64 arrays in and out, whatever its framework."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from backproof.theory.formulas.arithmetic import Array

OVERWRITES_UPSTREAM = (
    "overwrites its upstream gradient, which a residual connection shares with another branch"
)


class KernelError(Exception):
    """The user's code raised, or returned something other than one number per input.

    The message is a phrase such as "raises TypeError", to follow the code's name in a sentence.
    """


class Output(NamedTuple):
    """The code's results. `habits` are phrases for the report that name no fault, as "returns float32"."""

    values: Array
    habits: tuple[str, ...] = ()


# Takes points that the named dtype holds exactly, and computes in that dtype.
Call = Callable[[Array, str], Output]


class Bulk(NamedTuple):
    """The code on float32 arrays of `batch` inputs, with nothing converted or checked. `run` returns the
    values, and then the slopes if there are any."""

    run: Callable[[Array], Sequence[Array]]
    batch: int


@dataclass(frozen=True)
class Kernel:
    """The functions to audit. `dtypes` are those to audit them in when the user names none.

    With autograd, `slope` is the backward pass for an upstream gradient of ones, and `weighted` is the
    backward pass for `upstream_at(points)`. A hand-written slope takes no upstream gradient, so `weighted` is
    None. The argument of `bulk` says whether a hand-written slope takes the activation's output in place of
    its input.
    """

    value: Call
    slope: Call | None
    weighted: Call | None
    dtypes: tuple[str, ...]
    bulk: Callable[[bool], Bulk] | None
