"""Gradient clipping: applying what is stated, and recognising what is not."""

from collections.abc import Iterator
from math import hypot, isclose

import numpy as np

from backproof.checks.differences import NamedArrays
from backproof.checks.loops.arrays import along, clamped, peak, times, whole_norm
from backproof.checks.loops.ledger import Ledger
from backproof.checks.loops.stated import Stated
from backproof.checks.loops.step_gradients import StepGradients
from backproof.theory.formulas.arithmetic import Array

# PyTorch divides by the norm plus this when it clips.
GUARD = 1e-6
_WORDS = {
    "clip_norm": "The gradient's norm is clipped to {:.4g}",
    "clip_value": "The gradient's entries are clipped to ±{:.4g}",
}


class Clipping:
    """Applies the clipping that was stated, and recognises clipping that was not.

    A gradient counts as clipped if it was scaled down to a round norm, such as 0.5, or to the same norm on
    two steps. `odd` is a norm that is not round and has been seen on one step so far.
    """

    def __init__(self, ledger: Ledger, stated: Stated) -> None:
        self.ledger, self.limit, self.bound = ledger, stated.clip_norm, stated.clip_value
        self.is_stated = self.is_on = self.limit is not None or self.bound is not None
        self.odd: float | None = None
        self._thresholds: list[float] = []

    def as_stated(self, found: StepGradients, gradient: NamedArrays) -> Iterator[tuple[NamedArrays, float]]:
        """Yield the gradient clipped as stated, with the extra relative error that computing a norm adds.

        If both `clip_norm` and `clip_value` are stated, the loop may apply either first, so both are yielded.
        """
        if self.bound is None:
            yield self._shortened(found, gradient)
            return
        yield self._shortened(found, clamped(gradient, self.bound))
        if self.limit is not None:
            shortened, slack = self._shortened(found, gradient)
            yield clamped(shortened, self.bound), slack

    def _shortened(self, found: StepGradients, gradient: NamedArrays) -> tuple[NamedArrays, float]:
        if self.limit is None or not (size := whole_norm(gradient.values())):
            return gradient, 0.0
        # The loop may clip these gradients together with others, which then take up part of the limit.
        shared = hypot(whole_norm(found.got.values()), found.other_norm) <= self.limit * (
            1 + found.norm_slack
        )
        room = max(self.limit**2 - found.other_norm**2, 0) ** 0.5 if shared else self.limit
        return times(min(room / size, 1), gradient), found.norm_slack + GUARD / size

    def explains(self, found: StepGradients, due: NamedArrays) -> bool:
        """Whether the optimizer got `due` clipped: by its entries, or by the norm of some tensors."""
        got, slack = found.got, found.norm_slack
        if found.is_got(clamped(due, bound := peak(got.values()))):
            return self.note("clip_value", bound)
        ratios = {name: along(got, {name: x}) for name, x in due.items() if x.any()}
        if not found.is_got({name: x * ratios.get(name, 1) for name, x in due.items()}):
            return False
        groups: dict[float, list[Array]] = {}
        for name, ratio in ratios.items():
            groups.setdefault(
                next((r for r in groups if isclose(r, ratio, rel_tol=slack)), ratio), []
            ).append(got[name])
        # If one factor fits all tensors, use it: a tensor that is only rounding error has a meaningless ratio
        # of its own.
        if found.is_got(times(common := along(got, due), due), slack):
            groups = {common: list(got.values())}
        shrunk = [(ratio, arrays) for ratio, arrays in groups.items() if not isclose(ratio, 1, rel_tol=slack)]
        limits = [self._limit(found, ratio, arrays) for ratio, arrays in shrunk]
        return bool(limits) and all(limits) and self.note("clip_norm", limits[0])

    def _limit(self, found: StepGradients, ratio: float, arrays: list[Array]) -> float:
        """The limit that `arrays` were clipped to, in the 2-norm, max norm or 1-norm; 0 if none fits."""
        if not (0 < ratio < 1 and (size := whole_norm(arrays))):
            return 0.0
        total = sum(float(np.abs(x).sum(dtype=float)) for x in arrays)
        sizes = size, hypot(size, found.other_norm), peak(arrays), total
        return next((s for s in sizes if self.is_threshold(s, found.norm_slack + GUARD * ratio / s)), 0.0)

    def is_threshold(self, size: float, slack: float) -> bool:
        if self.odd is not None and isclose(size, self.odd, rel_tol=slack):
            self._thresholds.append(size)
            self.odd = None
        rounded = float(f"{size:.{3 if slack < 1e-4 else 2}g}")
        return any(isclose(size, known, rel_tol=slack) for known in (rounded, *self._thresholds))

    def note(self, keyword: str, threshold: float) -> bool:
        self.is_on = True
        if not self.is_stated:
            self.ledger.evidence[keyword] = float(f"{threshold:.4g}")
            self.ledger.notes[keyword] = f"{_WORDS[keyword].format(threshold)} (recognised from the steps)."
        return True

    def fault(self, found: StepGradients, ratio: float | None) -> str | None:
        """Describe what is wrong with the step's clipping, or return None.

        `ratio` is the optimizer's gradient divided by the backward passes', or None if it is no multiple.
        """
        size, top, slack = whole_norm(found.got.values()), peak(found.got.values()), found.norm_slack
        untouched = ratio is not None and isclose(ratio, 1, rel_tol=slack)
        missing = "clipping is missing, or runs before backward() or after step()"
        tiny = found.scaling != 1 and size < whole_norm(found.arrived.values()) / 10
        if tiny and self.is_threshold((size if ratio else top) * found.scaling, slack + GUARD):
            return "clipping acts on the scaled gradient; call scaler.unscale_(optimizer) before it"
        if self.limit is not None and size > self.limit * (1 + slack):
            advice = missing if untouched else "clip all the gradients together, after the last backward()"
            return f"the gradient's norm is {size:.4g}, above clip_norm={self.limit:g}; {advice}"
        if self.bound is not None and top > self.bound * (1 + slack):
            return f"the gradient has an entry of {top:.4g}, above clip_value={self.bound:g}; {missing}"
        shrunk = (
            self.limit is not None
            and ratio
            and ratio < 1 - slack
            and not isclose(size, self.limit, rel_tol=1e-2)
        )
        if shrunk and found.loss.description and self.is_threshold(size, slack + GUARD / size):
            return f"the gradient's norm is clipped to {size:.4g}, and clip_norm={self.limit:g} is stated"
        return None
