"""The geometry of a plot. `templates/plot.svg` draws it, in colours that follow the page's theme."""

import math
import textwrap
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from backproof.checks.exhibits import Plot, Series
from backproof.theory.formulas.arithmetic import Array

WIDTH, HEIGHT = 440, 260
LEFT, RIGHT, TOP, BOTTOM = 62, 428, 12, 218
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_LARGEST = 1e300
# For white paper. report.css has their counterparts for a dark screen.
PALETTE = (
    "#0b6bb5",
    "#d45d00",
    "#0a8a63",
    "#b0489a",
    "#7a6a00",
    "#5d5fd0",
    "#c0283c",
    "#008da3",
    "#7b4a2b",
    "#222",
)
# Bands whose labels end with this share one entry in the legend.
SEED_RANGE = "range over seeds"
# In the legend, in pixels: a character's width, the room for a label's swatch, and a row's height.
_CHARACTER, _SWATCH, _ROW = 7, 24, 16


class Shape(NamedTuple):
    """`paths` has SVG path data: `line` is stroked, `area` filled, and `dots` are strokes of no length."""

    style: str
    colour: int
    paths: dict[str, str]


@dataclass(frozen=True)
class Axis:
    """Maps values from `low` to `high` (their logarithms, if `log`) onto pixels from `start` to `end`."""

    low: float
    high: float
    log: bool
    start: float
    end: float

    @classmethod
    def over(cls, values: list[Any], log: bool, start: float, end: float, margin: float) -> "Axis":
        shown = np.concatenate([[], *(_scaled(part, log) for part in values)])
        shown = shown[np.isfinite(shown)]
        low, high = (float(shown.min()), float(shown.max())) if len(shown) else (0.0, 1.0)
        pad = (high - low) * margin if high - low > 1e-9 * abs(high) + 1e-290 else abs(high) / 10 or 1
        return cls(low if low == 0 < high and not log else low - pad, high + pad, log, start, end)

    def pixels(self, values: Any) -> Array:
        return self.start + (_scaled(values, self.log) - self.low) / (self.high - self.low) * (
            self.end - self.start
        )

    def ticks(self) -> list[tuple[float, str]]:
        if self.log and self.high - self.low >= 2:
            step = math.ceil((self.high - self.low) / 6)
            powers = range(math.ceil(self.low / step) * step, min(math.floor(self.high), 300) + 1, step)
            labelled = [
                (10.0**k, f"{10.0**k:g}" if abs(k) < 4 else f"10{str(k).translate(_SUPERSCRIPTS)}")
                for k in powers
            ]
        elif self.log and self.high - self.low >= 0.7:
            values = [
                m * 10.0**k for k in range(math.floor(self.low), math.ceil(self.high)) for m in (1, 2, 5)
            ]
            labelled = [
                (value, f"{value:g}") for value in values if self.low <= math.log10(value) <= self.high
            ]
        else:
            low, high = (10**self.low, 10**self.high) if self.log else (self.low, self.high)
            unit = 10.0 ** math.floor(math.log10((high - low) / 6 or 1))
            gap = next((unit * m for m in (1, 2, 5) if (high - low) / (unit * m) <= 6), unit * 10)
            labelled = [
                (k * gap, f"{k * gap:.6g}") for k in range(math.ceil(low / gap), math.floor(high / gap) + 1)
            ]
        return [
            (round(float(self.pixels([value])[0]), 1), label.replace("-", "−")) for value, label in labelled
        ]


def geometry(plot: Plot) -> dict[str, Any]:
    xs, ys = (
        [s.x for s in plot.series],
        [part for s in plot.series for part in (s.y, s.top) if part is not None],
    )
    for bars in (s for s in plot.series if s.style == "bars"):
        ys.append([0.5 if plot.log_y else 0])
        if len(centres := _scaled(bars.x, plot.log_x)) > 1:
            edges = centres[[0, -1]] + np.array([-0.5, 0.5]) * (centres[1] - centres[0])
            xs.append(10 ** np.clip(edges, -299, 299) if plot.log_x else edges)
    x = Axis.over([*xs, [at for at, _ in plot.marks]], plot.log_x, LEFT, RIGHT, 0.015)
    y = Axis.over(ys, plot.log_y, BOTTOM, TOP, 0.05)
    marks = [(float(x.pixels([at])[0]), label) for at, label in plot.marks]
    shapes = [
        Shape(series.style, colour, _path(series, x, y))
        for series, colour in zip(plot.series, _colours(plot), strict=True)
    ]
    labelled = [
        (series.label, shape.style, shape.colour)
        for series, shape in zip(plot.series, shapes, strict=True)
        if series.label
    ]
    legend = dict.fromkeys(entry for entry in labelled if not entry[0].endswith(SEED_RANGE))
    if any(series.label.endswith(SEED_RANGE) for series in plot.series):
        legend[SEED_RANGE, "band", len(PALETTE) - 1] = None
    return {
        **_legend([*legend]),
        "width": WIDTH, "height": HEIGHT, "left": LEFT, "right": RIGHT, "top": TOP, "bottom": BOTTOM,
        "x_ticks": x.ticks(),
        "y_ticks": y.ticks(),
        "shapes": shapes,
        "marks": [(round(at, 1), label) for at, label in marks if math.isfinite(at)],
    }  # fmt: skip


def _colours(plot: Plot) -> list[int]:
    """Each series' index in the palette.

    Series of different styles share a colour if their labels have the same prefix, as in `run: …`. A band
    takes the colour of the series after it. The style sheet colours the rounding floor.
    """
    keys: list[object] = []
    seen: Counter[tuple[str, str]] = Counter()
    for i, series in enumerate(plot.series):
        run = series.label.rpartition(": ")[0]
        seen[run, series.style] += 1
        keys.append(
            None if series.style in ("band", "floor") else (run, seen[run, series.style]) if run else i
        )
    places = {
        key: i % len(PALETTE) for i, key in enumerate(dict.fromkeys(key for key in keys if key is not None))
    }
    colours = [len(places) % len(PALETTE)]
    for key in reversed(keys):
        colours.append(places.get(key, colours[-1]))
    return [
        0 if series.style == "floor" else colour
        for series, colour in zip(plot.series, colours[:0:-1], strict=True)
    ]


def _legend(entries: list[tuple[str, Any, int]]) -> dict[str, Any]:
    """The entries (label, style, colour), and their places in rows below a plot that stands alone."""
    swatches, text, margin = [], [], 12
    x, y = margin, HEIGHT + _ROW
    for label, style, colour in entries:
        lines = textwrap.wrap(label, (WIDTH - margin - _SWATCH) // _CHARACTER)
        width = _SWATCH + _CHARACTER * len(label)
        if x > margin and x + width > WIDTH:
            x, y = margin, y + _ROW
        paths = {
            "area": f"M{x},{y}h18v-9h-18z" * (style in ("band", "floor", "bars")),
            "line": f"M{x},{y - 4}h18" * (style in ("line", "dashed", "linked")),
            "dots": f"M{x + 9},{y - 4}h.01" * (style in ("points", "linked")),
        }
        swatches.append(Shape(style, colour, paths))
        text += [(x + _SWATCH, y + _ROW * i, line) for i, line in enumerate(lines)]
        x, y = x + width + margin, y + _ROW * max(len(lines) - 1, 0)
    return {"legend": entries, "swatches": swatches, "legend_text": text, "legend_height": y + 8 - HEIGHT}


def _scaled(values: Any, log: bool) -> Array:
    numbers = np.array(values, dtype=float).ravel()
    numbers[~(np.abs(numbers) < _LARGEST)] = np.nan
    return np.log10(np.where(numbers > 1 / _LARGEST, numbers, np.nan)) if log else numbers


def _path(series: Series, x_axis: Axis, y_axis: Axis) -> dict[str, str]:
    x, y = x_axis.pixels(series.x), y_axis.pixels(series.y)
    shown = np.isfinite(x) & np.isfinite(y)
    points = [f"{a:.1f},{b:.1f}" for a, b in zip(x[shown].tolist(), y[shown].tolist(), strict=True)]
    if not points:
        return {}
    if series.style == "bars":
        half = 0.45 * np.abs(np.diff(x[shown])).min() if len(points) > 1 else 12
        bars = zip(x[shown], y[shown], strict=True)
        return {
            "area": "".join(f"M{a - half:.1f},{BOTTOM}V{b:.1f}h{2 * half:.1f}V{BOTTOM}z" for a, b in bars)
        }
    if series.style in ("band", "floor"):
        edge = y_axis.pixels(series.top) if series.style == "band" else np.full(len(x), BOTTOM)
        back = [f"{a:.1f},{b:.1f}" for a, b in zip(x[shown], edge[shown], strict=True) if math.isfinite(b)]
        return {"area": f"M{' '.join(points + back[::-1])}z"}
    after_gap = ~np.r_[False, shown[:-1]][shown]
    path = {
        "line": "".join(("M" if gap else " ") + point for gap, point in zip(after_gap, points, strict=True))
    }
    if series.style in ("points", "linked") or len(points) == 1:
        path["dots"] = "".join(f"M{point}h.01" for point in dict.fromkeys(points))
    return {"dots": path["dots"]} if series.style == "points" else path
