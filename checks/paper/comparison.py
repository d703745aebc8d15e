"""Fixed, shuffled, random and batch training over many seeds. The 2011 paper expects shuffling to do best."""

from dataclasses import replace
from itertools import accumulate, pairwise
from math import comb
from typing import NamedTuple

import numpy as np

from backproof.checks.exhibits import Plot, Series, Table
from backproof.checks.findings import Finding, Verdict
from backproof.checks.paper.problems import from_small_weights
from backproof.impl.backprop import Backprop
from backproof.impl.batching import METHODS, Batching
from backproof.impl.case import Case
from backproof.impl.training import train
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.objective import Objective

_CONFIDENCE = 0.95
_LOOKS = 12


class Median(NamedTuple):
    value: Array
    low: Array
    high: Array

    def __str__(self) -> str:
        return f"{self.value:.3g} ({self.low:.3g} to {self.high:.3g})"


def median_interval(values: Array) -> Median:
    """The median along the first axis, with a 95% interval from order statistics, for any distribution."""
    count, ordered = len(values), np.sort(values, axis=0)
    tails = accumulate(comb(count, k) / 2**count for k in range(count))
    outside = sum(tail <= (1 - _CONFIDENCE) / 2 for tail in tails)
    if not outside:
        raise ValueError(f"{count} values are too few for an interval")
    return Median(np.median(ordered, axis=0), ordered[outside - 1], ordered[-outside])


def compare_methods(
    objective: Objective, schedule: str, cycles: int, seeds: int, subject: str, *, mix_rows: bool
) -> Finding:
    """A seed gives all four methods the same start. With `mix_rows`, it also draws the fixed order."""
    looks = np.unique(np.geomspace(1, cycles, _LOOKS).round().astype(int))
    runs: dict[str, list[Array]] = {method: [] for method in METHODS}
    for seed in range(seeds):
        rows = np.random.default_rng([seed, 1]).permutation(objective.samples)
        case = from_small_weights(objective.on(rows) if mix_rows else objective, schedule, cycles, seed=seed)
        for method, results in runs.items():
            results.append(_follow(replace(case, batching=Batching.named(method, seed)), looks))
    errors, gradients = (
        {method: np.array(runs[method])[:, :, part] for method in METHODS} for part in (0, 1)
    )
    final = {
        str(method): {
            "error": median_interval(errors[method][:, -1]),
            "gradient_norm": median_interval(gradients[method][:, -1]),
            "gradient_over_fixed": median_interval(gradients[method][:, -1] / gradients["fixed"][:, -1]),
        }
        for method in METHODS
    }
    ratio = final["shuffled"]["gradient_over_fixed"]
    reading = (
        "does better" if ratio.high < 1 else "does worse" if ratio.low > 1 else "makes no clear difference"
    )
    summary = (
        f"After {cycles:,} cycles, shuffling leaves ‖∇E‖ at {ratio} times that of a fixed order, "
        f"as the median of {seeds} seeds with its 95% interval. Here shuffling {reading}."
    )
    table = Table(
        f"Four methods on {subject}",
        f"Medians over {seeds} seeds, with 95% intervals, after {cycles:,} cycles at η_m = {schedule}. "
        "Lower is better.",
        ("method", "E", "‖∇E‖", "‖∇E‖ ÷ that of fixed, seed by seed"),
        [(method, *map(str, figures.values())) for method, figures in final.items()],
    )
    # The belief is about typical behaviour, so one problem cannot refute it.
    verdict = Verdict.OBSERVED if ratio.high < 1 else Verdict.UNDECIDED
    return Finding(
        "shuffling", subject, verdict, summary, {"seeds": seeds, **final}, [_plot(looks, gradients), table]
    )


def _follow(case: Case, looks: Array) -> Array:
    """E and ‖∇E‖ after each of these numbers of cycles."""
    backprop, weights, seen = Backprop(case.objective), case.start, []
    for first, last in pairwise([0, *looks]):
        weights = train(case, weights, first, last - first)
        seen.append((backprop.error(weights), np.linalg.norm(backprop.gradient(weights))))
    return np.array(seen)


def _plot(looks: Array, gradients: dict[str, Array]) -> Plot:
    series = []
    for method, norms in gradients.items():
        median = median_interval(norms)
        series += [
            Series("", looks, median.low, "band", median.high),
            Series(str(method), looks, median.value),
        ]
    caption = "The median over the seeds, in its 95% interval. Lower is better."
    return Plot("The gradient, by method", caption, "cycles run", "‖∇E‖", series, log_x=True, log_y=True)
