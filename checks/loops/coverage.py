"""Whether the convergence theorem covers a watched loop and, if so, whether its lemmas hold on the run.

None of this says whether the code is right, so all these findings are advisory.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from backproof.checks.audit.premises import activation_premise, schedule_premise
from backproof.checks.exhibits import Exhibit
from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.loops.loop import Loop
from backproof.impl.rules import sgd
from backproof.theory.claims import LEMMAS
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula

if TYPE_CHECKING:
    from backproof.checks.loops.perceptron import Perceptron

_SPELLINGS = {"relu": "ReLU", "leaky_relu": "leaky ReLU", "relu6": "ReLU6"}
_LOSSES = ("squared", "cross-entropy")


@dataclass(frozen=True)
class ModelRead:
    """The model as the theory needs it: a `perceptron`, or the reasons why it is `outside` the theory."""

    activations: Sequence[Formula] = ()
    outside: Sequence[str] = ()
    perceptron: "Perceptron | None" = None
    inputs: Array | None = None
    targets: Array | None = None


@dataclass(frozen=True)
class TheoryAnswer:
    answer: str
    findings: Sequence[Finding]
    exhibits: Sequence[Exhibit] = ()
    notes: Sequence[str] = ()


def check_coverage(loop: Loop, model: ModelRead, findings: Sequence[Finding], subject: str) -> TheoryAnswer:
    smooth = [activation_premise(formula) for formula in dict.fromkeys(model.activations)]
    rough = [_SPELLINGS.get(premise.subject, premise.subject) for premise in smooth if not premise.holds]
    outside = list(dict.fromkeys([*rough, *model.outside, *_loop_limits(loop)]))
    schedule = loop.stated.schedule
    if isinstance(schedule, Formula) and loop.stated.per == "epoch":
        rates = schedule_premise(schedule)
    else:
        why = (
            "(A2) is about all future rates, which those of a finite run cannot show. Give watch schedule= "
            "as a formula in the epoch m."
        )
        rates = Finding("A2", subject, Verdict.UNDECIDED, why)
    smooth = smooth or [
        Finding("A1", subject, Verdict.SKIPPED, "backproof could not identify the model's activations.")
    ]

    checked, notes, cycles = None, list[str](), 0
    if outside:
        why = "The loop is outside the theory"
    elif any(finding.failed or finding.unanswered for finding in findings):
        why = "The steps are not shown to be right"
    else:
        from backproof.checks.loops.perceptron import NoRun, check_lemmas

        try:
            checked, cycles, notes = check_lemmas(loop, model, subject)
        except NoRun as reason:
            why = str(reason)
    outside += [loop.epochs.outside] if loop.epochs.outside else []
    if outside:
        scope = Finding(
            "trainer.scope", subject, Verdict.SKIPPED, f"Outside the theorem: {'; '.join(outside)}."
        )
    else:
        scope = Finding(
            "trainer.scope", subject, Verdict.OBSERVED, "SGD trains a smooth multilayer perceptron."
        )
    outside_or_rates = outside + ["rates that break (A2)"] * (rates.verdict == Verdict.REFUTED)
    answer = f"does not apply ({', '.join(outside_or_rates)})" if outside_or_rates else "applies"
    if checked:
        theory = checked.findings
        broken = [f.claim for f in theory if f.claim in LEMMAS and f.verdict == Verdict.REFUTED]
        held = any(f.claim in LEMMAS and f.holds for f in theory)
        lemmas = f"{broken[0]} fails" if broken else "the lemmas hold" if held else "the lemmas say nothing"
        answer = f"{answer}{', but' if outside_or_rates else ', and'} {lemmas} on {counted(cycles, 'epoch')}"
    else:
        smooth = [premise for premise in smooth if premise.subject != "t"] or smooth
        theory = [*smooth, rates, *(Finding(claim, subject, Verdict.SKIPPED, f"{why}.") for claim in LEMMAS)]
        answer = answer if outside_or_rates else f"not checked ({why[0].lower()}{why[1:]})"
    theory = [replace(scope, evidence={"outside": outside}), *theory]
    theory = [replace(finding, required=False, advisory=True) for finding in theory]
    return TheoryAnswer(answer, theory, checked.exhibits if checked else (), notes)


def _loop_limits(loop: Loop) -> list[str]:
    loss, settings = loop.gradients.loss, list(loop.settings.values())
    others = [
        check.rule.title if check.known and check.rule else check.title
        for check in loop.updates
        if not check.follows(sgd)
    ]
    limits = {
        "several optimizers": len(loop.updates) > 1 and not others,
        "clipping": loop.gradients.clipping.is_on,
        "rates that change within an epoch": loop.rates.varies_in_epoch and not others,
        "rates that differ from layer to layer": loop.rates.differs_by_group and not others,
        "dampening": any(each.get("dampening") for each in settings),
        "gradient ascent": any(each.get("maximize") for each in settings),
        f"the {loss.name or 'stated'} loss" if loss else "": bool(loss and loss.name not in ("", *_LOSSES)),
    }
    return [*others, *(limit for limit, met in limits.items() if met)]
