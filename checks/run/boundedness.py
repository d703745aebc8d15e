"""(A3) and (A3′): whether the weights stay bounded. And whether they stay in floating point's range."""

from dataclasses import replace

import numpy as np

from backproof.checks.audit.figures import rounded_up
from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.run.effort import step_work
from backproof.checks.run.inequalities import inequalities_of, unmet_premise
from backproof.checks.run.judging import judge
from backproof.checks.run.lemmas import factors, largest_weights, shown
from backproof.checks.run.sweep import Sweep
from backproof.checks.run.tally import BLOW_UP, Witness
from backproof.impl.compiled import rows as at
from backproof.impl.training import OnArrays, own_trainer
from backproof.theory.analysis.spans import float_above, largest_norm
from backproof.theory.formulas.global_state import own_settings
from backproof.theory.formulas.truth import Truth
from backproof.theory.lemmas.constants import constants
from backproof.theory.paper_network import PaperNetwork

# Weights that have grown by this factor are no evidence of a bound, although they are finite.
_RUNAWAY = 1e6


@own_settings()
def bounded_weights(run: Sweep) -> Finding:
    if run.tally.blow_up:
        summary = (
            "The run left floating point's range. In exact arithmetic, a falling rate may bring it back."
        )
        return Finding("A3", run.subject, Verdict.UNDECIDED, summary, {"bound": None})
    case, largest = run.case, largest_weights(run)
    evidence = {"bound": largest, "largest_norm": largest, "cycles": run.tally.cycles}
    summary = f"‖w‖ stayed within {largest:.4g} at every step of {counted(run.tally.cycles, 'cycle')}."
    if largest > _RUNAWAY * (1 + np.linalg.norm(case.start) + np.abs(case.targets).max()):
        summary = f"‖w‖ grew to {largest:.3g}, which suggests that the run diverges. Lower the rate."
        return Finding("A3", run.subject, Verdict.UNDECIDED, summary, evidence, required=True)
    provable = case.is_papers and case.objective.penalty and not run.trajectory and run.effort.tight_constants
    if provable and case.schedule and case.given_rates is None:
        from backproof.theory.lemmas.penalty import weight_bound

        # A batch step is the mean of J online steps at J times the rate.
        steps = case.batching.size or case.objective.samples
        proof = weight_bound(PaperNetwork(case.objective), case.start, case.schedule, steps)
        if isinstance(proof, str):
            summary += f" The penalty proves no bound, as {proof}."
        elif proof.w * (1 + 1e-9) > largest:
            bounds = {"bound": proof.w, "bound_u": proof.u, "bound_V": proof.V}
            summary = f"The penalty keeps ‖w‖ within {rounded_up(proof.w, 4)} for ever. "
            summary += f"The run reached {largest:.4g}."
            return Finding("A3", run.subject, Verdict.PROVED, summary, evidence | bounds)
        else:
            summary = (
                f"‖w‖ reached {largest:.4g}, past the bound of {proof.w:.4g} that the penalty should give."
            )
            return Finding("A3", run.subject, Verdict.UNDECIDED, summary, evidence, required=True)
    return Finding("A3", run.subject, Verdict.OBSERVED, summary, evidence)


@own_settings()
def bounded_output_weights(run: Sweep) -> Finding:
    """(A3′), and the lemmas with the constants that it gives: those of ℝ for g, and max ‖u‖ for C2."""
    from backproof.theory.analysis.line import bounds_on_line

    network, on_line = PaperNetwork(run.case.objective), bounds_on_line(run.case.g)
    if (bounded := Truth.all(bound.bounded for bound in on_line)) is not Truth.YES:
        known = bounded is Truth.NO
        summary = (
            f"g, g′ and Lip g′ are not {'all' if known else 'known to be'} bounded on ℝ, "
            "so the theorem needs (A3) itself."
        )
        return Finding("A3-prime", run.subject, Verdict.SKIPPED, summary)
    # A penalty's pull on V grows with V, so it brings V back into the constants.
    largest = largest_weights(run, at.WEIGHTS if network.penalty else at.OUTPUT_WEIGHTS)
    if not network.penalty:
        largest = max(largest, float_above(largest_norm(run.case.u[None])))
    values = constants(network, largest, lambda g, reach: [bound.upper for bound in on_line])
    quiet = replace(run, effort=replace(run.effort, illustrate=False))
    evidence = {"bound": largest, "constants": shown(values)}
    for parts in inequalities_of(run.case).values():
        applies = parts[0].constant and not unmet_premise(parts[0], run.case)
        if applies and not (finding := judge(quiet, parts, factors(values))).holds:
            return Finding(
                "A3-prime", run.subject, finding.verdict, f"With its constants: {finding.summary}", evidence
            )
    summary = f"‖u‖ stayed within {largest:.4g}, and the lemmas held with the bounds of g on all of ℝ."
    return Finding("A3-prime", run.subject, Verdict.OBSERVED, summary, evidence)


def within_range(run: Sweep) -> Finding:
    """Whether this run stays within the range of doubles. Unlike (A3), a finite run can refute that."""
    evidence = {"limit": BLOW_UP, "cycles": run.tally.cycles}
    if (witness := run.tally.blow_up) is None:
        summary = f"‖w‖ stayed below {BLOW_UP:.0e}, and E and its gradient stayed finite."
        return Finding("range", run.subject, Verdict.OBSERVED, summary, evidence)
    if witness.stretch.paths is None:
        escaped, how = _escapes_precisely(run, witness), "high precision confirms the step that does it"
    else:
        escaped, how = (
            not np.abs(witness.stretch.paths[witness.offset]).max() < BLOW_UP,
            "they are the trainer's own",
        )
        escaped = escaped or not witness.row[at.WEIGHTS] < BLOW_UP
    evidence["cycle"] = witness.cycle
    if escaped:
        summary = (
            f"The run blows up: in cycle {witness.cycle:,} or the next, "
            f"the weights pass {BLOW_UP:.0e} or overflow ({how}). Lower the rate."
        )
        return Finding("range", run.subject, Verdict.REFUTED, summary, evidence)
    summary = f"In cycle {witness.cycle:,}, E or its gradient is no longer a finite double. Lower the rate."
    return Finding("range", run.subject, Verdict.UNDECIDED, summary, evidence, required=True)


def _escapes_precisely(run: Sweep, witness: Witness) -> bool:
    """Whether the step that leaves the range of doubles does so in high precision too."""
    case, part, trainer = run.case, witness.stretch, own_trainer(run.case, witness.stretch.state)
    weights = trainer.train(part.start, part.rates[: witness.offset], part.orders[: witness.offset])
    for cycle in range(witness.cycle, min(witness.cycle + 2, case.cycles)):
        rates = case.rates_from(cycle, 1)
        for rows, _ in case.batching.batches(case.orders_from(cycle, 1)[0]):
            state, after = trainer.state, trainer.train(weights, rates, rows[None])
            if not np.hypot.reduce(after) < BLOW_UP:
                alone = replace(case, objective=case.objective.on(rows))
                with run.effort.precise(step_work(case.objective) * len(rows)) as numbers:
                    precise, order = OnArrays(alone, state, numbers), np.arange(len(rows))[None]
                    exact = precise.train(numbers.array(weights), numbers.array(rates), order)
                    return bool(np.hypot.reduce(exact.astype(float)) > BLOW_UP / 2)
            weights = after
    return False
