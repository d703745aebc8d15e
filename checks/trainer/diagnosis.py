"""Naming the fault behind steps that fit no sample."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backproof.checks.trainer.comparison import Convention, StepComparison
from backproof.checks.trainer.matching import Matching
from backproof.checks.trainer.suspects import ORDER, RATE, STEP, VARYING_RATE, Diagnosis, Suspects
from backproof.impl.precision import EPSILONS
from backproof.impl.rules import Rule, State, StepSettings, sgd
from backproof.impl.wrong_gradients import component, dropped_last
from backproof.impl.wrong_rules import WRONG_RULES
from backproof.theory.formulas.arithmetic import Array

_STEPS = 12
_REPLAYED_NUMBERS = 2**22
# A known fault is named if it explains the steps up to rounding, or up to the fraction _CLOSE of their error.
# Up to _ROUGH, it is named as probable.
_CLOSE, _ROUGH = 1e-4, 0.05


def diagnose(matching: Matching, usual: Sequence[Convention]) -> Diagnosis:
    wrong, convention, length = np.flatnonzero(matching.wrong), matching.convention, matching.trace.cycle
    # The largest misfits are those that rounding blurs least. A step to infinity shows nothing.
    steps = np.sort(wrong[np.argsort(-np.nan_to_num(matching.misfit[wrong], posinf=0))[:_STEPS]])
    moves = matching.comparison.trace.moves(steps)
    if not np.isfinite(moves.move).all(axis=1).any():
        return Diagnosis(STEP, "the weights are NaN or infinite, where the right ones are finite", convention)
    if (np.abs(moves.move) <= moves.noise).all():
        if length > 1 and (wrong % length == length - 1).all():
            return Diagnosis(ORDER, dropped_last(matching.trace.batching), convention)
        return Diagnosis(STEP, "some steps leave the weights as they were", convention)

    if matching.trace.inertia.momentum and (found := _wrong_rule(matching, usual)):
        return found
    # If most steps fit, they show the convention. Otherwise each usual convention is tried with each fault.
    settled = (matching.fits & matching.resolved).sum() > len(wrong)
    conventions = dict.fromkeys([convention, *([] if settled else usual)])
    suspects = [Suspects(matching, steps, each) for each in conventions]
    tried = [(each, name, each.errors(moves)) for each in suspects for name, moves in each.known_steps()]
    # The error to explain is measured under the nearest convention. Under a distant one, a mere change of
    # scale would explain nearly all of it.
    gap = np.min([each.discrepancy.largest.min(axis=1, keepdims=True) for each in suspects], axis=0)

    def named(share: float) -> Diagnosis | None:
        """The fault that leaves at most `share` of the error: the first listed if exact, else the closest."""
        scores = np.maximum([each.score(errors, share * gap) for each, _, errors in tried], share == 0)
        return tried[int(scores.argmin())][1] if scores.min() <= 1 else None

    if found := named(0) or named(_CLOSE) or _other_length(suspects[0]):
        return found
    if found := named(_ROUGH):
        return found._replace(text=f"probably, {found.text}")
    nearest = min(suspects, key=lambda each: each.wrong_entries().sum())
    return Diagnosis(STEP, _symptom(nearest), nearest.convention)


def _wrong_rule(matching: Matching, usual: Sequence[Convention]) -> Diagnosis | None:
    """A known misuse of momentum that reproduces the steps, up to a cycle past the first wrong one."""
    trace, samples = (
        matching.trace,
        matching.samples if matching.trace.samples is None else matching.trace.samples,
    )
    steps = np.arange(min(int(matching.wrong.argmax()) + trace.cycle + _STEPS, matching.comparison.length))
    if len(steps) * trace.objective.size > _REPLAYED_NUMBERS:
        return None
    pairs, options = matching.comparison.pairs(steps, samples[steps], quick=True), trace.inertia._asdict()

    def miss(rule: Rule, convention: Convention) -> float:
        state: State = {}
        misses = []
        for k, gradient in enumerate(pairs.expected(convention) / pairs.moves.rate):
            settings = StepSettings(trace.rates[k], *divmod(k, trace.cycle), options)
            after, state = rule(pairs.moves.weights[k], gradient, state, settings)
            misses.append(np.abs(after - trace.weights[k + 1]).max())
        return float(np.nan_to_num(np.max(misses), nan=np.inf))

    conventions = dict.fromkeys([matching.convention, *usual])
    tried = {
        Diagnosis(STEP, text, each): miss(rule, each)
        for each in conventions
        for text, rule in WRONG_RULES.values()
    }
    best = min(tried, key=tried.__getitem__)
    return best if tried[best] < _ROUGH * min(miss(sgd, each) for each in conventions) else None


def _other_length(suspects: Suspects) -> Diagnosis | None:
    """Steps in the right direction, whose lengths follow no rule that is known."""
    factors = component(suspects.move, suspects.right)
    errors = suspects.errors(np.abs(factors) * suspects.right)
    if suspects.score(errors) > 1:
        return None
    best, trace = suspects.best(errors), suspects.trace
    changes = np.diff(np.log(factors[best, 0]))[np.diff(suspects.steps[best] // trace.cycle) == 0]
    trends = np.unique(np.sign(changes[np.abs(changes) > np.sqrt(trace.eps)]))
    if len(trends) > 1:
        text = (
            "the steps have the right direction and a wrong length, as with another loss than the one stated"
        )
        return Diagnosis(STEP, text, suspects.convention)
    return Diagnosis(
        RATE, VARYING_RATE if len(trends) else "the rates follow another schedule", suspects.convention
    )


def _symptom(suspects: Suspects) -> str:
    """Describe where the steps are wrong, when no known fault explains them."""
    trace, objective = suspects.trace, suspects.trace.objective
    coarser = StepComparison(replace(trace, eps=max(trace.eps, EPSILONS["float32"])))
    misfits = coarser.misfits(suspects.steps, suspects.samples, suspects.convention)
    if (misfits.reshape(suspects.count, -1).min(axis=1) <= 1).all():
        return "the weights are float64, but the steps are right only to the precision of float32"
    wrong = objective.blocks(suspects.wrong_entries())
    layers = [number for number, block in enumerate(wrong, start=1) if block.any()]
    if not trace.layered and layers == [1]:
        units = np.flatnonzero(wrong[0].any(axis=1))
        where = f" for the hidden units {units[:8].tolist()}" * (len(units) < objective.hidden[0])
        return f"u's gradient is right, and V's is wrong{where}"
    if not trace.layered and layers == [2]:
        return "V's gradient is right, and u's is wrong"
    if not any(W.any() for W, _ in objective.layers(suspects.wrong_entries())):
        return "the weights' gradient is right, and the biases' is wrong"
    if len(layers) < len(wrong):
        return f"the gradient is wrong for the layers {layers} of {len(wrong)}, counted from 1 at the inputs"
    moves = (suspects.move - suspects.rate * suspects.pairs.penalty(suspects.convention))[
        suspects.best(suspects.discrepancy)
    ]
    if (
        suspects.comparison.online
        and not trace.inertia.momentum
        and _has_second_direction(objective.blocks(moves)[0])
    ):
        return (
            "the change of V is not a multiple of one sample's input, as happens with mini-batches or an "
            "adaptive optimizer"
        )
    return (
        "no known fault explains the steps; check that the data, batches, activations and loss are as stated"
    )


def _has_second_direction(matrices: Array) -> bool:
    sizes = np.linalg.svd(np.nan_to_num(matrices, posinf=0, neginf=0), compute_uv=False)
    return bool(sizes.shape[1] > 1 and np.median(sizes[:, 1] / sizes[:, 0]) > 0.01)
