"""Every numbered statement of both papers, with a run or an example as its evidence."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from backproof.checks.audit.premises import activation_premise, schedule_premise
from backproof.checks.campaign.sharp import sharp_decay
from backproof.checks.convergence.certify import certify
from backproof.checks.findings import Finding, Verdict
from backproof.checks.paper import other_methods, repairs
from backproof.checks.paper.comparison import compare_methods
from backproof.checks.paper.gradient_change import gradient_change
from backproof.checks.paper.lemmas import check_lemmas
from backproof.checks.paper.premises import needed_premises
from backproof.checks.paper.problems import from_small_weights, network, teacher
from backproof.checks.progress import progress
from backproof.checks.run.training import check_training
from backproof.checks.run.verification import verify_case
from backproof.impl.adaptive import with_adaptive_rates
from backproof.impl.batching import Batching
from backproof.impl.case import Case
from backproof.impl.training import paths, train
from backproof.theory.claims import LEMMAS
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula

SEEDS = 40
EXAMPLES = 150
_CYCLES = 1000
_ON_IRIS = "0.002/(1 + m/100)**0.75"
_ON_TEACHER = "0.05/(1 + m/100)**0.75"


class Tour:
    """The checks of `backproof paper`, a method for each part. It is given the scaled iris data."""

    def __init__(self, inputs: Array, targets: Array) -> None:
        self.iris = network(inputs, targets, 2, biases=True)
        self.small = from_small_weights(teacher(0, 2), _ON_TEACHER, _CYCLES, "fixed")

    def findings(self) -> list[Finding]:
        stops: list[Callable[[], Iterator[Finding]]] = [
            self.assumptions,
            self.preliminary_lemmas,
            self.online_training,
            self.theorem,
            self.batch_training,
            self.outside_the_theorem,
            self.comparison,
            self.repairs,
        ]
        found: list[Finding] = []
        with progress("Walking through the papers", len(stops)) as advance:
            for stop in stops:
                found += stop()
                advance(1)
        return found

    def assumptions(self) -> Iterator[Finding]:
        yield from (activation_premise(Formula.activation(g), (-4, 4)) for g in ("tanh", "sigmoid", "t**3"))
        yield replace(activation_premise(Formula.activation("relu")), expected=Verdict.REFUTED)
        # The second has no limit of η_m/η_{m+1}, which earlier theorems asked for.
        yield from (schedule_premise(Formula.schedule(rate)) for rate in (_ON_IRIS, "(2 + (-1)**m)/(m + 1)"))
        yield replace(schedule_premise(Formula.schedule("0.01")), expected=Verdict.REFUTED)

    def preliminary_lemmas(self) -> Iterator[Finding]:
        found = [*check_lemmas(EXAMPLES, 0), *needed_premises()]
        yield from sorted(found, key=lambda finding: finding.claim)

    def online_training(self) -> Iterator[Finding]:
        checked = verify_case(self.small, "a teacher's data, fixed order")
        for finding in checked.findings:
            if finding.claim == "decay":
                yield replace(finding, exhibits=checked.exhibits)
            elif finding.claim not in ("A1", "A2"):
                yield finding
        shuffled = from_small_weights(replace(self.iris, penalty=0.01), _ON_IRIS, _CYCLES)
        yield from _checked(shuffled, "iris with a penalty, shuffled", "A3", *LEMMAS, "decay")
        yield gradient_change(replace(self.small, cycles=40), paths, "a teacher's data, fixed order")

    def theorem(self) -> Iterator[Finding]:
        objective = self.small.objective
        for kind, g, f in (("sigmoid", "sigmoid", "sigmoid"), ("polynomial", "t - t**3/12", "t + t**3/12")):
            targets = (objective.targets > 0) * 0.6 + 0.2
            other = replace(objective, g=Formula.activation(g), f=Formula.activation(f), targets=targets)
            rate = 0.5 if kind == "sigmoid" else 0.02
            case = from_small_weights(other, f"{rate}/(1 + m/100)**0.75", 20 * _CYCLES, "fixed")
            yield from _checked(case, f"{kind} units in both layers", "decay")
        yield sharp_decay(0, "a problem built for it")
        case = from_small_weights(replace(self.iris, penalty=0.01), _ON_IRIS, _CYCLES)
        end = train(case, case.start, 0, case.cycles)
        for finding in certify(case, end, "iris with a penalty, certified", own_schedule=False):
            # The certificate itself is large, and only `verify --certify` stores it.
            yield replace(finding, evidence={k: v for k, v in finding.evidence.items() if k != "certificate"})

    def batch_training(self) -> Iterator[Finding]:
        objective = replace(self.small.objective, g=Formula.activation("sigmoid"))
        for schedule in (other_methods.shao_schedule(0.05, 0.01), "0.1/(m + 1)**0.6"):
            case = from_small_weights(objective, schedule, 20 * _CYCLES, "batch")
            yield from _checked(case, f"batch, η = {schedule}", "batch.descent", "decay")
        yield other_methods.first_rate_that_raises_error(objective)

    def outside_the_theorem(self) -> Iterator[Finding]:
        drawn, subject = replace(self.small, batching=Batching.named("random")), "drawn with replacement"
        yield from _checked(drawn, subject, "lemma-4.4.local", "lemma-4.5.local")
        yield other_methods.with_replacement(drawn, subject)
        adaptive = with_adaptive_rates(replace(self.small, cycles=200), 0.1)
        yield from _checked(adaptive, "the adaptive rule, a = 0.1", "lemma-4.5.local")

    def comparison(self) -> Iterator[Finding]:
        # One unit and a penalty give a minimum that all four reach, so what remains is due to the order.
        objective, schedule = replace(self.iris, hidden=(1,), penalty=0.01), "0.003/(1 + m/300)**0.75"
        for subject, mix_rows in (("iris, sorted by species", False), ("iris, rows mixed once", True)):
            yield compare_methods(objective, schedule, 800, SEEDS, subject, mix_rows=mix_rows)

    def repairs(self) -> Iterator[Finding]:
        yield repairs.limit_outside_omega()
        yield repairs.printed_c6()
        yield from other_methods.adaptive_rule_fails_a2()
        yield repairs.split_unit(from_small_weights(teacher(0, 1), _ON_TEACHER, _CYCLES))
        yield repairs.more_weights_than_samples()
        yield repairs.targets_left_in_place(self.small.objective, self.small.start)
        yield repairs.off_by_one(self.small.objective, self.small.start)
        yield repairs.taylor_factor()


def _checked(case: Case, subject: str, *claims: str) -> list[Finding]:
    return [finding for finding in check_training(case, subject).findings if finding.claim in claims]
