"""`Conjectures`: a user's lemmas, and the update rule that they are about."""

import inspect
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from backproof.checks.exhibits import Listing
from backproof.checks.findings import Finding
from backproof.checks.run.computed import Computed
from backproof.checks.run.inequalities import Inequality
from backproof.checks.run.judging import judge_parts
from backproof.checks.run.sampling import Run, Sampling
from backproof.impl.case import Case
from backproof.impl.conjecture.calling import UsersCode, UsersLemma
from backproof.impl.pulse import guarded
from backproof.impl.rules import Rule, sgd
from backproof.impl.trainers import reference
from backproof.theory.claims import USERS_LEMMA


def declared(lemma: UsersLemma) -> Inequality:
    return Inequality(
        USERS_LEMMA + lemma.name, "the left side", "the right side", lemma, main=True, steers=True
    )


@dataclass(frozen=True)
class Conjectures:
    """A user's lemmas and update rule. Called as a trainer, it follows that rule.

    `places` has the `file.py:name` of each claim, and of the "rule".
    """

    inequalities: Sequence[Inequality]
    places: Mapping[str, str]
    rule: Rule = sgd

    def __post_init__(self) -> None:
        # The module that an object belongs to is sent with it to a new process.
        first = self.inequalities[0].sides
        if isinstance(first, UsersCode) and (module := getattr(first.function, "__module__", None)):
            vars(self)["__module__"] = module

    def __call__(self, case: Case) -> Iterator[Any]:
        return reference(replace(case, rule=self.rule))

    @property
    def claims(self) -> tuple[str, ...]:
        return tuple(inequality.claim for inequality in self.inequalities)

    @property
    def rule_name(self) -> str | None:
        return self.rule.name if isinstance(self.rule, UsersCode) else None

    @property
    def flags(self) -> list[str]:
        lemmas = [word for claim in self.claims for word in ("--lemma", self.places[claim])]
        return lemmas + (["--rule", self.places["rule"]] if self.rule_name else [])

    def only(self, claim: str) -> "Conjectures":
        return replace(self, inequalities=[each for each in self.inequalities if each.claim == claim])

    def findings(
        self, case: Case, subject: str, sampling: Sampling, *, illustrate: bool = False
    ) -> list[Finding]:
        with guarded():
            run = Run(replace(case, rule=self.rule), sampling)
            parts = (Computed(run, inequality) for inequality in self.inequalities)
            return [judge_parts([part], part, subject, illustrate=illustrate) for part in parts]

    @property
    def listings(self) -> list[Listing]:
        """The lemmas and the rule as they were written, where Python still has that."""
        titled = [*((each.claim, each.sides) for each in self.inequalities), ("The update rule", self.rule)]
        return [listing for title, code in titled for listing in _source(title, code)]


def _source(title: str, code: Any) -> list[Listing]:
    with suppress(OSError, TypeError, AttributeError):
        return [Listing(title, textwrap.dedent(inspect.getsource(code.function)).rstrip())]
    return []
