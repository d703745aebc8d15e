"""Plots of a formula, and certified numbers as text."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

import numpy as np

from backproof.checks.exhibits import Plot, Series
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula

NAMES = ("g", "g′", "g″")
Mark = tuple[float, str]

_POINTS = 321
_CAPTIONS = (
    "(A1) needs an unbroken curve.",
    "(A1) needs this curve unbroken too: a step in it is a kink in g.",
    "(A1) allows steps here, but no spike without a bound.",
)
_MOST_MARKS = 6


def rounded_up(value: float, digits: int = 6, rounding: str = ROUND_CEILING) -> str:
    """The value as text with `digits` digits, rounded up so that an upper bound is still an upper bound."""
    if not math.isfinite(value):
        return "∞"
    shortened = Context(prec=digits, rounding=rounding).plus(Decimal(value))
    # At the very ends of their range, doubles cannot hold the shortened number.
    return f"{float(shortened) if abs(shortened.adjusted()) < 300 else shortened:.{digits}g}"


def enclosure_text(lower: float, upper: float) -> str:
    ends = rounded_up(lower, 10, ROUND_FLOOR), rounded_up(upper, 10)
    return ends[0] if ends[0] == ends[1] else f"[{ends[0]}, {ends[1]}]"


def curves(
    formula: Formula, on: tuple[float, float], defects: Sequence[Mark], peaks: Sequence[float]
) -> list[Plot]:
    """g, g′ and g″ on the interval, and around the gravest defect if that lies elsewhere."""
    windows = [on]
    if defects and not on[0] <= defects[0][0] <= on[1] and math.isfinite(far := defects[0][0]):
        windows.append((far - max(2, abs(far) * 1e-6), far + max(2, abs(far) * 1e-6)))
    plots = []
    for low, high in windows:
        marks = [mark for mark in defects if low <= mark[0] <= high][:_MOST_MARKS]
        points = _grid(low, high, [at for at, _ in marks], peaks)
        for order, values in enumerate(formula.evaluate(points, 2)):
            shown = _without_poles(values) if defects else values
            shown = np.where(np.isin(points, [at for at, _ in marks]), np.nan, shown)
            title = (
                NAMES[order] + f" near {defects[0][0]:.6g}" * ((low, high) != on) if defects else NAMES[order]
            )
            series = [Series(NAMES[order], points, shown)]
            plots.append(Plot(title, _CAPTIONS[order], formula.variable, NAMES[order], series, marks=marks))
    return plots


def _grid(low: float, high: float, defects: list[float], peaks: Sequence[float]) -> Array:
    """Points to plot: evenly spaced, with more around each defect and peak, where features may be narrow."""
    steps = (high - low) / _POINTS * 4.0 ** -np.arange(8)
    near = np.add.outer([*defects, *peaks], np.concatenate([-steps, [0], steps])).ravel()
    return np.unique(np.concatenate([np.linspace(low, high, _POINTS), near[(low <= near) & (near <= high)]]))


def _without_poles(values: Array) -> Array:
    """Leave out values so large that they would flatten the rest of the curve."""
    sizes = np.abs(values[np.isfinite(values)])
    typical = np.quantile(sizes, 0.6) if len(sizes) else 0
    return np.where(np.abs(values) > 50 * typical, np.nan, values) if typical > 1e-3 else values


def overlay(formulas: Sequence[Formula], on: tuple[float, float], title: str = "") -> list[Plot]:
    """g, g′ and g″ of several formulas on shared axes."""
    points = np.linspace(*on, _POINTS)
    values = [formula.evaluate(points, 2) for formula in formulas]
    return [
        Plot(
            f"{name}{title}",
            caption,
            formulas[0].variable,
            name,
            [Series(formula.name, points, own[order]) for formula, own in zip(formulas, values, strict=True)],
        )
        for order, (name, caption) in enumerate(zip(NAMES, _CAPTIONS, strict=True))
    ]
