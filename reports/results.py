"""`Results`: the findings of one job, and what is needed to repeat it."""

import platform
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from backproof.checks.exhibits import Exhibit, Listing
from backproof.checks.findings import Finding, Verdict
from backproof.reports.text import printable
from backproof.theory.errors import InputError, suggestion

VERSION = "0.1.0"
# In a comparison, the key of the evidence that says which run a finding is from.
RUN = "compared_run"
_LIBRARIES = ("numpy", "numba", "sympy", "mpmath", "flint", "scipy", "hypothesis", "torch", "jax", "sklearn")


def versions() -> dict[str, str]:
    """The versions of backproof, Python and the numerical libraries that are in use."""
    loaded = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if sys.modules.get(name)}
    return {"backproof": VERSION, "python": platform.python_version(), **loaded}


@dataclass(frozen=True, repr=False)
class Results:
    """The findings of one job: one command, or one call such as `verify`.

    `headline` has a few labelled figures to lead with, and `exhibits` the plots and tables of the whole job.
    `inputs` are the settings as JSON data, `choices` say what was decided for the user, and `command` repeats
    the job. `partial` is set if the job was interrupted. `answer`, if given, is a sentence to print before
    the overall verdict.
    """

    title: str
    findings: Sequence[Finding]
    headline: Mapping[str, str] = field(default_factory=dict)
    exhibits: Sequence[Exhibit] = ()
    inputs: Mapping[str, Any] = field(default_factory=dict)
    choices: Sequence[str] = ()
    seed: int | None = None
    command: str | None = None
    partial: bool = False
    versions: Mapping[str, str] = field(default_factory=versions)
    answer: str = ""

    def __getitem__(self, claim: str) -> Finding:
        """The finding on a claim. If there are several, it is the least favourable one."""
        found = [finding for finding in self.findings if finding.claim == claim]
        if not found:
            raise KeyError(f"No finding on {claim!r}. {suggestion(claim, (f.claim for f in self.findings))}")
        return min(
            found,
            key=lambda finding: (
                not finding.failed,
                not finding.unanswered,
                finding.holds,
                finding.verdict == Verdict.PROVED,
            ),
        )

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.failed]

    @property
    def unanswered(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.unanswered]

    @property
    def is_comparison(self) -> bool:
        return any(RUN in finding.evidence for finding in self.findings)

    @property
    def exit_status(self) -> int:
        """1 if something is refuted, 3 if what was asked went unanswered, else 0."""
        return 1 if self.failures else 3 if self.unanswered or self.partial or not self.findings else 0

    @property
    def sentence(self) -> str:
        """The verdict on the whole job."""
        tally = Counter(finding.verdict for finding in self.findings)
        counts = ", ".join(f"{tally[verdict]} {verdict}" for verdict in Verdict if tally[verdict])
        if failures := self.failures:
            word = "Refuted" if all(f.verdict == Verdict.REFUTED for f in failures) else "Not as expected"
            opening = f"{word}: {_listed(failures)}"
        elif self.unanswered:
            nothing = "Nothing fails" if tally[Verdict.REFUTED] else "Nothing is refuted"
            opening = f"{nothing}, but there is no answer on {_listed(self.unanswered)}"
        elif any(f.verdict == Verdict.REFUTED and not f.expected for f in self.findings):
            opening = "Nothing fails"
        else:
            opening = "Only what was expected is refuted" if tally[Verdict.REFUTED] else "Nothing is refuted"
        partial = "Partial, as the job was interrupted." * self.partial
        return " ".join(filter(None, (partial, self.answer, f"{opening} ({counts or 'no findings'}).")))

    def expecting(self, expectations: Mapping[str, str]) -> Self:
        """A copy that expects these verdicts, as in `{"A2": "refuted"}`, and fails on any other."""
        findings = list(self.findings)
        for claim, word in expectations.items():
            verdict = parse_verdict(word)
            places = [i for i, finding in enumerate(findings) if finding.claim.lower() == claim.lower()]
            if not places:
                advice = suggestion(claim, (finding.claim for finding in findings))
                raise InputError(
                    f"A verdict is expected on {claim!r}, which this job does not check. {advice}"
                )
            # Each run of a comparison must meet the expectation.
            met = {str(findings[i].evidence.get(RUN)) for i in places if findings[i].verdict == verdict}
            for i in places:
                if findings[i].verdict == verdict or str(findings[i].evidence.get(RUN)) not in met:
                    findings[i] = replace(findings[i], expected=verdict)
        return replace(self, findings=findings)

    def raise_if_refuted(self) -> None:
        """Raise AssertionError if something is refuted, or if what was asked went unanswered."""
        __tracebackhide__ = True
        if self.exit_status:
            lines = [self.sentence]
            for finding in self.failures or self.unanswered:
                lines.append(f"{finding.claim} is {finding.verdict} for {finding.subject}. {finding.summary}")
                lines += [
                    f"{each.title}: {each.text}" for each in finding.exhibits if isinstance(each, Listing)
                ]
            raise AssertionError(printable("\n".join(lines)))


def parse_verdict(word: str) -> Verdict:
    try:
        return Verdict(word.strip().lower())
    except ValueError:
        raise InputError(f"{word!r} is not a verdict. {suggestion(word, map(str, Verdict))}") from None


def _listed(findings: Sequence[Finding]) -> str:
    claims = list(dict.fromkeys(finding.claim for finding in findings))
    return ", ".join(claims[:6]) + (f" and {len(claims) - 6} more" if len(claims) > 6 else "")
