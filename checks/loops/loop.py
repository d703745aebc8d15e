"""All the checks of one watched loop, and their findings."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from backproof.checks.exhibits import Exhibit, Plot, Series
from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.loops.following import Move
from backproof.checks.loops.gradient import GradientCheck
from backproof.checks.loops.ledger import Curve, Incident, Ledger
from backproof.checks.loops.order import Epochs
from backproof.checks.loops.plan import StepPlan
from backproof.checks.loops.rate import RateCheck
from backproof.checks.loops.recorder import Recorder
from backproof.checks.loops.stated import Stated
from backproof.checks.loops.update import WAITING_STEPS, UpdateCheck
from backproof.impl.precision import dtype_name
from backproof.impl.rules import StepSettings
from backproof.theory.formulas.arithmetic import Array


class Loop:
    """The checks of one loop, which a framework's watcher feeds as the loop runs.

    `steps` counts the steps that have begun. `settings` has each parameter's optimizer settings at its first
    step. `kinds[j]` is the index of the first sample whose input equals that of sample j.
    """

    def __init__(self, stated: Stated) -> None:
        self.stated, self.plan, self.steps = stated, StepPlan(stated.steps), 0
        self.setup, self.gradient, self.backward, self.update, self.order, self.rate = self.ledgers = [
            Ledger(f"trainer.{name}") for name in ("setup", "gradient", "backward", "update", "order", "rate")
        ]
        self.gradients, self.rates = GradientCheck(self.gradient, stated), RateCheck(self.rate, stated)
        self.epochs = Epochs(self.order)
        self.updates: list[UpdateCheck] = []
        self.losses, self.norms = Curve(), Curve()
        self.eps = 0.0
        self.settings: dict[str, StepSettings] = {}
        self.recorder: Recorder | None = None
        self.kinds: Array | None = None
        self.sample: int | None = None
        self._places: deque[tuple[int, int, int | None]] = deque(maxlen=2 * WAITING_STEPS)

    @property
    def checking(self) -> bool:
        """Whether the next step gets the full check."""
        return self.plan.wants(self.steps + 1) and not (self.gradient.fault and self.backward.fault)

    def note(self, event: str) -> None:
        self.plan.note(event, self.steps + 1)

    def begin_step(self, rates: Sequence[float]) -> None:
        """Start a step, given each parameter group's rate. `epochs` must already have its samples."""
        self._place_faults()
        self.steps += 1
        self._places.append((self.steps, self.epochs.epoch, self.sample))
        if rates:
            self.rates.step(self.steps, rates, self.epochs)
        else:
            self.rate.unseen = self.rate.unseen or "The optimizer has no rate that backproof can read."
        if self.epochs.ending:
            self.note("last of an epoch")
        if self.epochs.ended:
            self.note("first of an epoch")

    def _place_faults(self) -> None:
        """Add to each fault's evidence its epoch (as `cycle`), and its sample if the step had just one."""
        for fault in (self.gradient.fault, self.backward.fault, self.update.fault):
            for step, epoch, sample in self._places if fault and "cycle" not in fault.evidence else ():
                if fault and fault.step == step:
                    fault.evidence.update(cycle=epoch, sample=sample)

    def moved(self, check: UpdateCheck, moves: Sequence[Move]) -> None:
        check.add(self.steps, moves)
        for move in moves:
            self.eps = max(self.eps, move.eps)
            if move.names[-1] not in self.settings:
                self.settings |= dict.fromkeys(move.names, move.settings)

    def finish(self) -> None:
        self.epochs.finish(self.steps)
        self.gradients.finish()
        for check in self.updates:
            check.catch_up()
            if stuck := check.movement.fault(self.steps, alone=len(self.updates) == 1):
                self.setup.refute(stuck)
        if self.steps > 1 and self.rate.passed and not self.rates.largest:
            self.setup.refute(Incident(1, "the rate is 0 at every step, so nothing is trained"))
        self._place_faults()
        self.setup.passed = self.steps
        self.update.passed = min(self.update.passed, self.steps)
        if self.update.passed and not any(check.resolved for check in self.updates):
            self.update.notes["resolved"] = (
                "No step changes the weights by much more than the rounding error of "
                f"{dtype_name(self.eps)}, so only a gross fault of the update would show."
            )
        decay, stated = self.decay[0], self.stated.weight_decay
        if stated is not None and self.gradient.passed and abs(decay - stated) > 1e-3 * stated:
            self.gradient.refute(
                Incident(
                    1, f"the loop has a weight decay of {decay:.4g}, but weight_decay={stated:g} is stated"
                )
            )

    @property
    def decay(self) -> tuple[float, bool]:
        """The weight decay of the optimizer and the loss together, and whether it acts on the biases too."""
        total = {
            name: each.get("weight_decay") + self.gradients.penalty.get(name, 0)
            for name, each in self.settings.items()
        }
        largest = max(total.values(), default=0.0)
        return largest, not largest or all(total.values())

    @property
    def notes(self) -> list[str]:
        notes = [note for ledger in self.ledgers for note in ledger.notes.values()]
        if penalty := self.gradients.penalty:
            notes.append(
                f"The loss has a penalty of {max(penalty.values()):.6g} × ½‖w‖² (recognised from the steps)."
            )
        return notes

    def findings(self, subject: str) -> list[Finding]:
        rules = " and ".join(
            dict.fromkeys(check.rule.title if check.rule else check.title for check in self.updates)
        )
        dtype = dtype_name(self.eps)

        def on(ledger: Ledger) -> str:
            return f"on {ledger.passed:,} of {counted(self.steps, 'step')}"

        setup = self.setup.finding(subject, "Nothing is amiss in how the model and the optimizer are set up.")
        parts = [
            self.gradient.finding(
                subject, f"The optimizer gets the gradient of the loss, {on(self.gradient)}."
            ),
            self.backward.finding(
                subject, f"The gradient is the slope of the forward pass, {on(self.backward)}."
            ),
            self.update.finding(
                subject, f"The update is {rules}'s, to within {dtype}'s rounding, {on(self.update)}."
            ),
        ]
        order = self.order.finding(subject, self.epochs.summary(), required=False)
        rate = self.rates.finding(subject)
        findings = [setup, *parts, order, rate]
        # One fault gives one failure: findings that may only be its consequences are skipped.
        cause = next((finding for finding in findings if finding.failed), None)
        for i, finding in enumerate(findings):
            follows = finding.unanswered or (
                finding.failed and (cause is setup or (finding is rate and order.failed))
            )
            if cause and finding is not cause and follows:
                why = f"This claim cannot be judged until the fault in {cause.claim} is put right."
                findings[i] = Finding(finding.claim, subject, Verdict.SKIPPED, why)
        return [findings[0], self._step(findings[1:4]), *findings[1:]]

    def _step(self, parts: Sequence[Finding]) -> Finding:
        """`trainer.step`: the worst of its three parts. It is advisory, so that a fault fails only once."""
        worst = min(parts, key=lambda part: (not part.failed, part.holds))
        decay, decay_biases = self.decay
        evidence = {
            **(worst.evidence if not worst.holds else {}),
            "steps": self.steps,
            "resolved_steps": max((check.resolved for check in self.updates), default=0),
            "dtype": dtype_name(self.eps),
            "loss_scale": self.gradient.evidence.get("loss_scale"),
            "weight_decay": decay,
            "decay_biases": decay_biases,
        }
        summary = (
            "The gradient, the backward pass and the update are right."
            if worst.holds
            else f"See {worst.claim}. {worst.summary}"
        )
        return replace(
            worst,
            claim="trainer.step",
            summary=summary,
            evidence=evidence,
            exhibits=(),
            required=False,
            advisory=True,
        )

    def plots(self) -> list[Exhibit]:
        curves = (
            ("Loss", "The loss that was differentiated at each step. Lower is better.", self.losses),
            (
                "Gradient norm",
                "The norm of the gradient that the optimizer got, after any clipping.",
                self.norms,
            ),
            ("Rate", "The learning rate of the first parameter group.", self.rates.curve),
        )
        return [
            Plot(
                title,
                caption,
                "step",
                title.lower(),
                [Series(title.lower(), curve.steps, curve.values)],
                log_y=curve is not self.rates.curve and min(curve.values) > 0,
            )
            for title, caption, curve in curves
            if curve.steps
        ]


def answer(findings: Sequence[Finding], steps: int) -> str:
    """Whether the code is right, in one line."""
    if failure := next((finding for finding in findings if finding.failed), None):
        return f"wrong at {failure.evidence['diagnosis']}"
    if open_claims := [finding.claim for finding in findings if finding.unanswered]:
        return f"undecided ({', '.join(open_claims)})"
    return f"right on {counted(steps, 'step')}"
