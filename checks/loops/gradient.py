"""`trainer.gradient`: the gradient that the optimizer got, against that of the loss over the step's samples.

The check has three stages, so that a failure points to one cause. First the framework's watcher identifies
the loss (`LossReading`). Then the gradient from the backward passes is compared with a replay in float64.
Last, the optimizer's gradient is compared with that from the backward passes, which is where clipping and a
missing `zero_grad()` show.
"""

from math import isclose

import numpy as np

from backproof.checks.loops.arrays import (
    MARGIN,
    along,
    clamped,
    excerpt,
    largest,
    misfit,
    peak,
    times,
    whole_norm,
)
from backproof.checks.loops.clipping import Clipping
from backproof.checks.loops.ledger import Incident, Ledger
from backproof.checks.loops.loss import STATE_THE_LOSS, LossReading
from backproof.checks.loops.stated import Stated
from backproof.checks.loops.step_gradients import LEAST_SLACK, StepGradients
from backproof.impl.precision import smallest_normal
from backproof.theory.formulas.arithmetic import Array


class GradientCheck:
    """Checks the gradient of each step that gets the full check.

    `loss` is the loss as identified at the first step that passed. `penalty` gives, for each parameter, the λ
    of a term ½λ‖w‖² found in the loss.
    """

    def __init__(self, ledger: Ledger, stated: Stated) -> None:
        self.ledger, self.stated, self.clipping = ledger, stated, Clipping(ledger, stated)
        self.loss: LossReading | None = None
        self.penalty: dict[str, float] = {}
        self._shrinking: tuple[Incident, float] | None = None

    @np.errstate(all="ignore")
    def step(self, found: StepGradients) -> None:
        ledger, loss = self.ledger, found.loss
        self._check_zeroing(found)
        if loss.fault:
            ledger.refute(Incident(found.step, loss.fault, largest(found.got)))
        error = None if ledger.fault else self._against_replay(found)
        if ledger.fault or not self._is_handed_over(found):
            return
        if loss.doubt:
            ledger.question(Incident(found.step, loss.doubt))
        elif error is not None and error <= 1:
            ledger.holds(found.step, error)
            if self.loss is None:
                self.loss, source = (
                    loss,
                    "as stated" if self.stated.states_loss else "recognised from the steps",
                )
                ledger.notes["loss"] = f"The loss is {loss.description} ({source})."
                ledger.evidence |= {"loss": loss.description, "loss_scale": loss.scale}

    def finish(self) -> None:
        if self._shrinking and self.clipping.odd is not None:
            self.ledger.question(self._shrinking[0])

    def _check_zeroing(self, found: StepGradients) -> None:
        step, got = found.step, found.got
        if not any(x.any() for x in got.values()) and any(x.any() for x in found.arrived.values()):
            cause = "the optimizer gets no gradient; zero_grad() runs between backward() and step()"
            name = largest(found.arrived)
        elif any(x.any() for x in found.held.values()) and not found.is_got(found.arrived):
            source = f"step {step - 1:,}'s" if step > 1 else "one from before the loop"
            cause, name = f"the gradient still holds {source}; zero_grad() is missing", largest(found.held)
        else:
            return
        incident = Incident(step, cause, name, excerpt(got, found.arrived, name))
        self.ledger.refute(incident, found.distance(found.arrived)[0])

    def _against_replay(self, found: StepGradients) -> float | None:
        """Compare the backward passes' gradient with the replay's. Return the error ÷ the error allowed.

        The replay starts from the model's outputs, so it misses a penalty on the weights. A difference is
        therefore tried as a weight decay before it is reported.
        """
        if (replayed := found.replayed) is None:
            return None
        loss, arrived, has_more = found.loss, found.arrived, found.loss.has_more
        slack = MARGIN * found.eps + loss.slack
        error, name = misfit(arrived, replayed, slack, found.noise, smallest_normal(found.eps))
        if error <= 1:
            return error
        if not loss.mismatch:
            # Hooks on the parameters may clip during the backward pass.
            bound = peak(arrived.values())
            if (again := misfit(arrived, clamped(replayed, bound), slack, found.noise)[0]) <= 1:
                self.clipping.note("clip_value", bound)
                return again
            for decays, fitted in found.with_decay(replayed, arrived):
                if (again := misfit(arrived, fitted, slack + LEAST_SLACK, found.noise)[0]) <= 1:
                    if self._allows({name: decay * loss.factors[0] for name, decay in decays.items()}):
                        return again
                    has_more = True
        cause = "this parameter's gradient has a part that does not come through the model's output"
        if loss.mismatch or (self.stated.loss and has_more):
            cause = loss.mismatch or f"{cause}, and the stated loss has no such term"
            self.ledger.refute(Incident(found.step, cause, name, excerpt(arrived, replayed, name)), error)
        else:
            advice = (
                f"if the model is compiled, watch it uncompiled; if the loss has a penalty, {STATE_THE_LOSS}"
            )
            self.ledger.question(Incident(found.step, loss.doubt or f"{cause}; {advice}", name))
        return error

    def _allows(self, penalty: dict[str, float]) -> bool:
        """Accept and record this penalty, unless a loss was stated without a `weight_decay`."""
        if allowed := self.stated.loss is None or self.stated.weight_decay is not None:
            self.penalty = penalty
        return allowed

    def _is_handed_over(self, found: StepGradients) -> bool:
        """Whether the optimizer got the backward passes' gradient, apart from valid scaling and clipping."""
        loss, clipping = found.loss, self.clipping
        for factor in loss.factors:
            for due, more in clipping.as_stated(found, times(factor, found.arrived)):
                if found.is_got(due, more + loss.slack * (factor != 1)):
                    return True
        if not (clipping.is_stated or found.is_got(found.arrived)):
            # A loop may divide a summed gradient after backward(), but none multiplies a gradient up.
            if any(
                clipping.explains(found, times(factor, found.arrived))
                for factor in loss.factors
                if factor <= 1
            ):
                return True
            for decays, due in found.with_decay(found.arrived, found.got) if 1 in loss.factors else ():
                if found.is_got(due):
                    self.penalty = decays
                    return True
        return self._is_excused(found)

    def _is_excused(self, found: StepGradients) -> bool:
        """Whether a gradient that changed before the step is acceptable. If not, record the cause."""
        got, arrived, loss, slack = found.got, found.arrived, found.loss, found.norm_slack
        due = next(self.clipping.as_stated(found, times(loss.factors[0], arrived)))[0]
        (error, name), ratio = found.distance(due), along(got, arrived)
        uniform, certain, limited = (
            found.is_got(times(ratio, arrived)),
            True,
            self.stated.clip_norm is not None,
        )
        where = (
            "on its way to the optimizer" if arrived is found.replayed else "between backward() and step()"
        )
        if found.scaling != 1 and uniform and isclose(ratio, found.scaling, rel_tol=slack):
            cause = "the gradient is still multiplied by the GradScaler's scale; call scaler.step(optimizer)"
        elif fault := self.clipping.fault(found, ratio if uniform else None):
            cause = fault
        elif 1 not in loss.factors and (uniform or self.clipping.explains(found, arrived)):
            cause, certain = loss.odd_scale(max(ratio, 1)), self.stated.states_loss
        elif uniform and not loss.description:
            # The loss was not identified, so any factor may be the right one.
            return True
        elif uniform:
            cause, certain = f"the gradient is multiplied by {ratio:.4g} {where}", loss.stated
            if 0 < ratio < 1 and not (certain and limited):
                self._note_shrinking(found, Incident(found.step, cause, name), ratio)
                return False
        else:
            cause = f"the gradient is changed {where}, and not by clipping"
            # Masks and adaptive clipping only shrink entries and may be intended, so they leave a doubt.
            certain = limited or not all(_is_shrunk(got[key], x) for key, x in arrived.items())
        incident = Incident(found.step, cause, name, excerpt(got, due, name))
        if certain:
            self.ledger.refute(incident, error)
        else:
            self.ledger.question(incident)
        return False

    def _note_shrinking(self, found: StepGradients, incident: Incident, ratio: float) -> None:
        """Remember a gradient that was scaled down, so that a later step can show why.

        The same norm again means clipping, and the same factor again means a wrongly scaled loss.
        """
        if self._shrinking is None or self.clipping.odd is None:
            advice = f"{incident.cause}; if that is clipping, state clip_norm="
            self._shrinking = Incident(incident.step, advice, incident.parameter), ratio
            self.clipping.odd = whole_norm(found.got.values())
        elif found.loss.stated and isclose(ratio, self._shrinking[1], rel_tol=found.norm_slack):
            self.ledger.refute(Incident(self._shrinking[0].step, incident.cause, incident.parameter))


def _is_shrunk(got: Array, arrived: Array) -> bool:
    return bool(((got * arrived >= 0) & (np.abs(got) <= np.abs(arrived))).all())
