"""Plots, tables and listings as plain data, so that a check can illustrate a finding without rendering."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Series:
    """Points that are not finite, or not positive on a log axis, leave a gap.

    `floor` shades everything below y, and `band` from y up to `top`. `bars` are centred on x.
    """

    label: str
    x: Any
    y: Any
    style: Literal["line", "dashed", "points", "linked", "bars", "band", "floor"] = "line"
    top: Any = None


@dataclass(frozen=True)
class Plot:
    """The caption says which way is good. Each of `marks` is a labelled vertical line."""

    title: str
    caption: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False
    marks: Sequence[tuple[float, str]] = ()


@dataclass(frozen=True)
class Table:
    """A cell is text, a number, a truth value, None, or a verdict, which is shown as one."""

    title: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Listing:
    """Text to show verbatim, such as a command."""

    title: str
    text: str


Exhibit = Plot | Table | Listing
