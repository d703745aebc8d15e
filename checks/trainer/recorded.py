"""Every check of a run that was recorded: its scope, its steps, and then the theory along it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from backproof.checks.audit.premises import activation_premise
from backproof.checks.exhibits import Exhibit
from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.run.training import check_training, skipped_claims
from backproof.checks.trainer.conventions import usual_conventions
from backproof.checks.trainer.examination import Examination, examine_trace
from backproof.checks.trainer.suspects import RATE
from backproof.checks.trainer.verdicts import CLAIMS, trainer_findings
from backproof.impl.backprop import Backprop
from backproof.impl.batching import Order
from backproof.impl.case import Case
from backproof.impl.precision import EPSILONS, dtype_name
from backproof.impl.trace import Trace
from backproof.theory.claims import LEMMAS
from backproof.theory.formulas.arithmetic import FLOAT64
from backproof.theory.formulas.expression import nodes
from backproof.theory.formulas.formula import Formula
from backproof.theory.objective import SQUARED

_SCALES = {1.0: "½(O − y)²", 2.0: "(O − y)², as in nn.MSELoss"}
_SAMPLED_STEPS, _NEAR_THRESHOLD = 200, 15
_THRESHOLD_NOTE = (
    "Above a threshold, usually t = 20, libraries compute softplus(t) as t, which is off by 2e-9. This run "
    "reaches such values, so its steps are checked to the precision of float32."
)


@dataclass(frozen=True)
class Reviewed:
    findings: list[Finding]
    headline: dict[str, str] = field(default_factory=dict)
    exhibits: Sequence[Exhibit] = ()
    conventions: Sequence[str] = ()


def check_recording(trace: Trace, subject: str) -> Reviewed:
    premises = [activation_premise(formula) for formula in trace.objective.formulas]
    rough = [
        f"the activation {p.subject}, which breaks (A1)" for p in premises if p.verdict == Verdict.REFUTED
    ]
    scope = _scope(rough, trace, subject)
    if not trace.steps:
        why = "No step was recorded."
        skipped = [
            Finding(claim, subject, Verdict.SKIPPED, why, {"steps": 0}, required=True) for claim in CLAIMS
        ]
        skipped += skipped_claims(subject, why, LEMMAS)
        return Reviewed([*premises, scope, *skipped])

    examination = examine_trace(trace, usual_conventions)
    notes = []
    if examination.departures and _passes_softplus_threshold(trace):
        coarser = replace(trace, eps=EPSILONS["float32"])
        retried = examine_trace(coarser, usual_conventions)
        if not retried.departures:
            trace, examination, notes = coarser, retried, [_THRESHOLD_NOTE]
    findings = trainer_findings(examination, subject)
    headline = {"steps": f"{trace.steps:,}", "dtype": dtype_name(trace.eps)}
    conventions = _described(examination)
    if conventions:
        conventions += notes
        scale, decay, decay_biases = examination.convention
        headline["loss scale"] = f"{scale:.6g}"
        headline["weight decay"] = f"{decay:.6g}{'' if decay_biases or not decay else ', not on the biases'}"
    if (case := _case(examination)) is None:
        lemmas = skipped_claims(
            subject, "The lemmas need a whole cycle whose samples and rate are known.", LEMMAS
        )
        return Reviewed([*premises, scope, *findings, *lemmas], headline, (), conventions)
    checked = check_training(case, subject, trace.scaled(examination.convention.scale))
    # On a large data set a lemma's bound may be too loose to decide. That must not fail a run whose steps
    # were checked.
    theory = [replace(f, required=False) if f.claim in LEMMAS else f for f in checked.findings]
    return Reviewed([scope, *findings, *theory], headline | checked.headline, checked.exhibits, conventions)


def _passes_softplus_threshold(trace: Trace) -> bool:
    """Whether a float64 run may have reached where libraries take softplus(t) = t, on sampled steps."""
    in_g, in_f = _softplus_arguments(trace.objective.g), _softplus_arguments(trace.objective.f)
    if trace.eps >= EPSILONS["float32"] or not (in_g or in_f):
        return False
    backprop = Backprop(trace.objective)
    for step in np.unique(np.linspace(0, trace.steps, _SAMPLED_STEPS).astype(int)):
        with np.errstate(all="ignore"):
            forward = backprop.forward(trace.weights[step], order=0)
        reached = [inner(z) for inner in in_g for z in forward.z[:-1]] + [
            inner(forward.z[-1]) for inner in in_f
        ]
        if any((values > _NEAR_THRESHOLD).any() for values in reached):
            return True
    return False


def _softplus_arguments(formula: Formula) -> list[Formula]:
    return [Formula(node.args[0]) for node in nodes(formula.lowered) if node.op == "softplus"]


def _scope(outside: list[str], trace: Trace, subject: str) -> Finding:
    if outside:
        verdict, summary = Verdict.SKIPPED, f"Outside the theorem: {'; '.join(outside)}."
    else:
        verdict, summary = Verdict.OBSERVED, "The network has one hidden layer and one output."
        if not trace.objective.is_papers:
            summary = "backproof's extension of the papers' lemmas covers the network."
    return Finding("trainer.scope", subject, verdict, summary, {"outside": outside}, required=True)


def _case(examination: Examination) -> Case | None:
    """The whole cycles whose samples and rate are known, as a run on E itself."""
    trace, (scale, decay, decay_biases) = examination.trace, examination.convention
    objective, batching, length = trace.objective, trace.batching, trace.cycle
    cycles, size = trace.steps // length, batching.size or objective.samples
    if examination.comparison.online:
        samples = examination.samples if trace.samples is None else trace.samples
        cycles = len(samples) // length
        batching = replace(batching, given=samples[: cycles * length].reshape(cycles, length))
    rates = trace.rates[: cycles * length].reshape(cycles, length)
    steady = (rates >= 0).all() and np.allclose(rates, rates[:, :1], rtol=4 * trace.eps, atol=0)
    # A decay that is the same in each step is a penalty only if each step counts as many samples.
    foreign_decay = decay and (objective.penalty or (objective.samples % size and not batching.mean))
    if not (cycles and steady) or examination.cycle != length or foreign_decay:
        return None
    if (orders := batching.given) is not None:
        permuted, same = (
            (np.sort(orders, axis=1) == np.arange(objective.samples)).all(),
            (orders == orders[0]).all(),
        )
        batching = replace(
            batching, order=(Order.FIXED if same else Order.SHUFFLED) if permuted else Order.RANDOM
        )
    if decay:
        objective = replace(objective, penalty=decay / scale / size, penalize_biases=decay_biases)
    schedule = None if RATE in examination.departures else trace.schedule
    if schedule and scale != 1:
        schedule = Formula.schedule(f"{scale!r}*({schedule})")
    start = FLOAT64.array(trace.weights[0]).copy()
    return Case(objective, start, cycles, schedule, batching, scale * rates[:, 0], *trace.inertia)


def _described(examination: Examination) -> list[str]:
    trace, (scale, decay, decay_biases) = examination.trace, examination.convention
    if not examination.resolved:
        return []
    samples = trace.objective.samples
    loss = _SCALES.get(scale) or f"{scale:.6g} × ½(O − y)²"
    if trace.objective.loss != SQUARED:
        loss = f"{scale:.6g} × " * (scale != 1) + trace.objective.loss.name
    mean = f", a mean over the {counted(samples, 'sample')}" * (
        scale not in _SCALES and round(scale * samples, 9) in _SCALES
    )
    effect = f", so the paper's η is {scale:.6g} times the loop's rate" * (scale != 1)
    lines = [f"The loss is {loss}{mean}{effect} ({_source(trace.loss_scale)})."]
    if trace.batching.mean:
        lines.append(
            "Each step takes the mean over its batch, so the samples of a short batch weigh more in E."
        )
    if decay:
        weights = "every weight" if decay_biases else "the weights but not the biases"
        source = _source(trace.weight_decay)
        lines.append(f"A weight decay of {decay:.6g} acts on {weights}, as a penalty in E ({source}).")
    return lines


def _source(stated: float | None) -> str:
    return "inferred from the steps" if stated is None else "as stated"
