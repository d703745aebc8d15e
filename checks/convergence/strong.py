"""What a finite run shows of strong convergence: whether its weights settle, and (A4) where it ends."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from backproof.checks.convergence.stationary import Curvature, neighbourhood, newton
from backproof.checks.exhibits import Plot, Series
from backproof.checks.findings import Finding, Verdict, counted
from backproof.impl.case import Case
from backproof.impl.training import own_trainer
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.paper_network import PaperNetwork

Checkpoints = Sequence[tuple[int, Array]]

MOST_WEIGHTS = 400
MOST_PRODUCTS = 10**9  # J P², the cost of a Hessian
# A doubling is the part of a run from cycle m to cycle 2m. Weights that drift for ever like log m move
# equally far in each, so to count as settling, each move must be at most this share of the one before.
_SHRINK = 0.8
_DOUBLINGS = 3


def strong_convergence(case: Case, checkpoints: Checkpoints, subject: str) -> list[Finding]:
    """The findings on (A4) and `convergence`, which no finite run refutes.

    `checkpoints` are (cycle, weights) along the run, and the last is its end.
    """
    if not np.isfinite(checkpoints[-1][1]).all():
        summary = "The run ended at weights that are not finite."
        return [Finding(claim, subject, Verdict.SKIPPED, summary) for claim in ("A4", "convergence")]
    tail = cauchy_tail(case, checkpoints, subject)
    return (
        [isolation(PaperNetwork(case.objective), checkpoints[-1][1], subject), tail]
        if case.is_papers
        else [tail]
    )


def isolation(network: PaperNetwork, weights: Array, subject: str) -> Finding:
    """(A4) holds near a stationary point whose Hessian has full rank, since such a point is isolated."""
    size = network.size
    if size > MOST_WEIGHTS or network.samples * size**2 > MOST_PRODUCTS:
        summary = (
            f"The Hessian of {size:,} weights on {counted(network.samples, 'sample')} was not computed: "
            f"the limits are P ≤ {MOST_WEIGHTS} and J P² ≤ {MOST_PRODUCTS:.0e}, for P weights and J samples."
        )
        return Finding("A4", subject, Verdict.UNDECIDED, summary, {"weights": size})
    if (end := Curvature.of(network, weights)) is None:
        return Finding("A4", subject, Verdict.UNDECIDED, "The Hessian is not finite where the run ended.")
    point = newton(network, end, neighbourhood(weights))
    shown = point or end
    evidence: dict[str, Any] = {
        "weights": size,
        "rank": shown.rank,
        "least_eigenvalue": float(shown.values[0]),
        "largest_eigenvalue": float(shown.values[-1]),
        "hessian_at": "the stationary point" if point else "the end of the run",
    }
    figures = f"rank {shown.rank} of {size} and least eigenvalue {shown.values[0]:.3g}"
    if point is None:
        summary = f"No stationary point was found near the end of the run, where the Hessian has {figures}."
    else:
        evidence["distance"] = distance = float(np.linalg.norm(point.at.weights - weights))
        meaning = "so it is isolated" if point.regular else "so it may be one of a continuum"
        summary = f"The run ends {distance:.2g} from a {point.kind} whose Hessian has {figures}, {meaning}."
    verdict = Verdict.OBSERVED if point and point.regular else Verdict.UNDECIDED
    return Finding("A4", subject, verdict, summary, evidence, [spectrum(shown)])


def spectrum(curvature: Curvature) -> Plot:
    values, index = curvature.values, np.arange(1, len(curvature.values) + 1)
    series = [Series("rounding", index[[0, -1]], [curvature.floor] * 2, "floor")]
    for label, chosen in (("positive", values > 0), ("negative", values < 0)):
        if chosen.any():
            series.append(Series(label, index[chosen], np.abs(values[chosen]), "points"))
    caption = "At a strict minimum all are positive, and clear of the rounding floor."
    return Plot("Eigenvalues of the Hessian", caption, "place in order", "size", series, log_y=True)


def cauchy_tail(case: Case, checkpoints: Checkpoints, subject: str) -> Finding:
    """The weights must move less in each doubling of the run, and not merely because the rate has died."""
    cycles = np.array([cycle for cycle, _ in checkpoints])
    path = [weights for _, weights in checkpoints]
    trainer = own_trainer(case)
    with np.errstate(all="ignore"):
        tail = np.maximum.accumulate(_distances(path[::-1], path[-1]))[::-1]
        moves = _moves(cycles, path)
        first, last = (float(np.linalg.norm(trainer.gradient(w))) for w in (case.start, path[-1]))
    evidence = {"cycles": int(cycles[-1]), "moves": moves, "final_gradient_norm": last}
    if len(moves) < _DOUBLINGS:
        summary = "The run is too short to show whether the weights settle."
        return Finding("convergence", subject, Verdict.UNDECIDED, summary, evidence)
    rounding = np.finfo(float).eps * np.linalg.norm(path[-1]) * case.objective.samples
    # If the rates of a doubling sum to less than those of the one before, the move must shrink by that ratio
    # too.
    ends = (cycles[-1] / 2.0 ** np.arange(_DOUBLINGS, -1, -1)).astype(int)
    rates = [(b - a) * case.rates_from((a + b) // 2, 1)[0] for a, b in pairwise(ends)]
    shrinks = all(
        moves[i + 1] <= _SHRINK * moves[i] * min(rates[i + 1] / (rates[i] or 1), 1) + rounding
        for i in range(_DOUBLINGS - 1)
    )
    sizes = ", ".join(f"{move:.2g}" for move in moves)
    figures = f"they moved by {sizes} in the run's second eighth, second quarter and second half"
    verdict = Verdict.UNDECIDED
    layers = case.objective.blocks(reduce(np.maximum, (np.abs(weights - case.start) for weights in path)))
    if not all(layer.max() > rounding for layer in layers):
        summary = "The weights of a whole layer never moved, so the run shows nothing about convergence."
    elif not shrinks:
        summary = f"The weights have not settled in {counted(int(cycles[-1]), 'cycle')}: {figures}."
        if all(later <= _SHRINK * earlier for earlier, later in pairwise(moves)):
            summary += " The falling rate alone may explain that slowing."
    elif not last < first / 10:
        summary = f"The weights slow down, but ‖∇E‖ is still {last:.2g}: {figures}."
    else:
        verdict = Verdict.OBSERVED
        summary = f"The weights are settling after {counted(int(cycles[-1]), 'cycle')}: {figures}."
    plot = Plot(
        "The Cauchy tail",
        "The farthest that the weights stray from their final value after each cycle. Falling is good, "
        "though every run's curve drops at its very end.",
        "cycle",
        "distance",
        [Series("sup ‖w − w_end‖ from here on", cycles[:-1], tail[:-1])],
        log_x=True,
        log_y=True,
    )
    return Finding("convergence", subject, verdict, summary, evidence, [plot])


def _distances(points: list[Array], point: Array) -> Array:
    """One at a time, since all of the differences together would take as much memory as the checkpoints."""
    return np.sqrt([np.einsum("i,i", gap := each - point, gap) for each in points])


def _moves(cycles: Array, path: list[Array]) -> list[float]:
    """For each of the run's last doublings, the farthest that the weights were from where it ended."""
    moves: list[float] = []
    stop = len(cycles) - 1
    for _ in range(_DOUBLINGS):
        start = int(np.abs(cycles - cycles[stop] / 2).argmin())
        if start == stop or cycles[start] == 0:
            break
        # Checkpoints seldom fall on the halves exactly.
        doublings = np.log2(cycles[stop] / cycles[start])
        moves.insert(0, float(_distances(path[start:stop], path[stop]).max() / doublings))
        stop = start
    return moves
