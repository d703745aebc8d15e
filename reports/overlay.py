"""Several runs' plots of one thing, as one plot."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from backproof.checks.exhibits import Plot, Series
from backproof.reports.svg import SEED_RANGE
from backproof.theory.formulas.arithmetic import Array

_BANDS = "A line is the median over the seeds, and its band goes from the least to the greatest."
_MOST_MARKS = 8


def overlay(groups: Mapping[str, Sequence[Plot]]) -> Plot:
    """One plot of all the curves, each labelled with its group. A group's plots differ only in seed."""
    floors: list[Series] = []
    curves: list[Series] = []
    marks = []
    for label, plots in groups.items():
        prefix = f"{label}: " * bool(label)
        marks += [(at, prefix + text) for plot in plots for at, text in plot.marks]
        for series in plots[0].series if len(plots) == 1 else _over_seeds(plots):
            if series.style == "floor":
                floors.append(series)
            else:
                # Bars would hide each other.
                style = "linked" if series.style == "bars" else series.style
                curves.append(replace(series, label=prefix + series.label, style=style))
    first = next(iter(groups.values()))[0]
    has_bands = any(len(plots) > 1 for plots in groups.values()) and any(
        each.style == "band" for each in curves
    )
    caption = f"{first.caption} {_BANDS}" if has_bands and _BANDS not in first.caption else first.caption
    return replace(
        first, caption=caption, series=floors + curves, marks=[*dict.fromkeys(marks)][:_MOST_MARKS]
    )


def _over_seeds(plots: Sequence[Plot]) -> list[Series]:
    alike: dict[tuple[str, str], list[Series]] = {}
    for plot in plots:
        for series in plot.series:
            alike.setdefault((series.label, series.style), []).append(series)
    merged = []
    for (label, style), members in alike.items():
        first = members[0]
        is_curve = style in ("line", "dashed", "floor") and len(members) == len(plots)
        if is_curve and (aligned := _aligned(members)):
            x, ys = aligned
            if style == "floor":
                merged.append(Series(label, x, ys.max(axis=0), "floor"))
                continue
            if (ys.min(axis=0) < ys.max(axis=0)).any():
                merged.append(Series(f"{label}, {SEED_RANGE}", x, ys.min(axis=0), "band", ys.max(axis=0)))
            merged.append(replace(first, x=x, y=np.median(ys, axis=0)))
        elif style in ("band", "floor"):
            merged += members
        else:
            x, y = (
                np.concatenate([[*_floats(getattr(each, axis)), np.nan] for each in members])[:-1]
                for axis in "xy"
            )
            merged.append(replace(first, x=x, y=y))
    return merged


def _aligned(members: Sequence[Series]) -> tuple[Array, Array] | None:
    """The curves at common points, one in each row.

    None if they have gaps or ends that differ: a median would hide a seed that blew up, so each is drawn.
    """
    xs, ys = [_floats(each.x) for each in members], [_floats(each.y) for each in members]
    if not all(len(x) and (np.diff(x) > 0).all() and (x[0], x[-1]) == (xs[0][0], xs[0][-1]) for x in xs):
        return None
    table = np.array([np.interp(xs[0], x, y) for x, y in zip(xs, ys, strict=True)])
    shown = np.isfinite(table)
    return (xs[0], np.where(shown, table, np.nan)) if (shown == shown[0]).all() else None


def _floats(values: object) -> Array:
    return np.array(values, float).ravel()
