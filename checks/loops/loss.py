"""Whether the parts of a step's loss add up to the mean, or the sum, over all of the step's samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isclose

from backproof.checks.loops.stated import LOSS_NAMES, Stated

# A loss's scale with a relative error above this is too uncertain to tell a sum from a mean.
ROUGH = 0.1
STATE_THE_LOSS = "state the loss as watch(…, loss=lambda output, target: …)"


@dataclass(frozen=True)
class LossPart:
    """A standard loss on one micro-batch, equal to `weight` times a sum of `count` terms.

    `slack` is the relative error of `weight`. `options` names settings that alter the loss, such as label
    smoothing.
    """

    name: str
    weight: float
    count: float
    samples: int
    slack: float
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class LossReading:
    """What a step's loss was found to be. `description` is empty if it was not identified.

    The loop's loss times one of `factors` is the right loss, to a relative error of `slack`. A `fault`
    refutes the claim, a `mismatch` refutes it only if the parameters' gradients differ too, and a `doubt`
    leaves it undecided. `has_more` says that the loss's value differs from the stated loss's, as with a
    penalty. `scale` is the loss divided by its sum over the samples, where a squared error counts as ½(O −
    y)².
    """

    description: str = ""
    factors: Sequence[float] = (1.0,)
    slack: float = 0.0
    fault: str | None = None
    mismatch: str | None = None
    doubt: str | None = None
    has_more: bool = False
    name: str = ""
    scale: float | None = None
    parts: int = 1
    stated: bool = False

    @property
    def is_plain(self) -> bool:
        return self.factors[0] == 1 and not (self.fault or self.mismatch or self.doubt)

    def odd_scale(self, later: float) -> str:
        """Describe a wrongly scaled loss. `later` is the factor applied to the gradient after backward()."""
        multiple = later / (self.factors[0] or inf)
        cause = f"the loss is {multiple:.4g} times {self.description}"
        if self.parts > 1 and isclose(multiple, self.parts, rel_tol=1e-3):
            cause += f", as the {self.parts} micro-batches' losses are added and not divided by {self.parts}"
        elif 0 < multiple < 1 and isclose(1 / multiple, round(1 / multiple), rel_tol=1e-3):
            cause += f", as it is divided by {round(1 / multiple)} once more"
        elif multiple < 0:
            cause += ", so the step goes up the gradient"
        return cause if self.stated else f"{cause}; if that is meant, {STATE_THE_LOSS}"


def unequal(counts: Sequence[float] = ()) -> str:
    sizes = f" of {', '.join(f'{count:.6g}' for count in counts[:8])} terms" if counts else ""
    return (
        f"the micro-batches{sizes} are not weighted by their sizes, so the loss is a mean of means and not "
        "the loss over all of the step's samples"
    )


def read_parts(parts: Sequence[LossPart], stated: Stated, rows: float, passes: int = 1) -> LossReading:
    """Identify a step's loss from its parts. The model saw `rows` samples, in `passes` forward passes."""
    first = min(parts, key=lambda part: part.slack)
    slack = 2 * first.slack
    name, count = first.name, sum(part.count for part in parts)
    names = LOSS_NAMES[stated.loss] if isinstance(stated.loss, str) else ("squared",)
    title = f"{name} error" if name in ("squared", "absolute") else f"{name} loss"
    title += f" with {' and '.join(first.options)}" if first.options else ""
    problem = None
    if len({part.name for part in parts}) > 1:
        problem = f"the loss is a sum of {' and '.join(sorted({part.name for part in parts}))} terms"
    elif stated.states_loss and (name not in names or first.options):
        problem = f"the loss is the {title}, and not the stated {stated.loss or 'squared error'}"
    elif not all(isclose(part.weight, first.weight, rel_tol=2 * part.slack) for part in parts):
        if len(parts) > passes:
            return LossReading(
                doubt=f"the loss is a weighted sum of {len(parts)} standard losses; {STATE_THE_LOSS}"
            )
        problem = unequal([part.count for part in parts])
    if problem:
        if stated.states_loss:
            return LossReading(fault=problem)
        return LossReading(doubt=f"{problem}; to have it checked, {STATE_THE_LOSS}")

    allowed = {f"the mean {title} over the step's samples": 1 / count}
    if stated.loss_scale is not None:
        allowed = {f"the stated loss, {stated.loss_scale:.6g} × ½(O − y)²": stated.loss_scale / 2}
    elif stated.loss is None:
        allowed[f"the sum of the {title} over the step's samples"] = 1
        for unit, samples in (("sample", rows), ("row", sum(part.samples for part in parts))):
            allowed[f"the {title}, summed within a {unit} and averaged over the {unit}s"] = 1 / max(
                samples, 1
            )
    if name == "squared" and stated.loss in (None, "squared") and stated.loss_scale is None:
        allowed |= {f"half {words}": weight / 2 for words, weight in allowed.items()}
    scale = 2 if name == "squared" else 1
    mean = next(iter(allowed.items()))
    words, weight = next(
        (each for each in allowed.items() if isclose(each[1], first.weight, rel_tol=slack)), mean
    )
    # The loop may yet divide the gradient, to make a mean of a sum.
    factors = [
        1.0 if isclose(w, first.weight, rel_tol=slack) else w / (first.weight or inf)
        for w in (weight, mean[1])
    ]
    # Near a perfect fit, rounding may leave it open whether this is the sum or the mean.
    factors += [mean[1] / (first.weight or inf)] * (slack > ROUGH)
    return LossReading(
        words,
        factors,
        slack,
        name=title if first.options else name,
        scale=scale * weight,
        parts=len(parts),
        stated=stated.states_loss,
    )
