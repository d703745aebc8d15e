"""The audit of a kernel: four findings for each dtype."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.kernels.diagnosis import diagnose, refusal, through_output
from backproof.checks.kernels.faults import Faults, Mismatch, faults_of
from backproof.checks.kernels.formats import FORMATS, Format
from backproof.checks.kernels.judge import Judge
from backproof.checks.kernels.kernel import Call, Kernel
from backproof.checks.kernels.plots import ulp_errors, ulp_plots
from backproof.checks.kernels.points import inputs
from backproof.checks.kernels.reference import screen
from backproof.checks.kernels.scan import FloatCounts, Scan, scan
from backproof.checks.kernels.upstream import diagnose_upstream, upstream_fault
from backproof.checks.progress import progress
from backproof.theory.formulas.formula import Formula

_CLAIMS = ("impl.value", "impl.derivative", "impl.finite", "impl.accuracy")
_NO_SLOPE = "the slope is not checked, as the code has no autograd. Give its derivative with --derivative."

Result = tuple[Scan, Faults]


def audit_kernel(
    formula: Formula, kernel: Kernel, dtypes: Sequence[str] = (), *, exhaustive: bool = False
) -> list[Finding]:
    """Four findings for each of `dtypes`, or by default for each that the kernel's framework has.

    If the code does not run in a dtype, its findings are skipped. They are required only if the user named
    it.
    """
    findings = []
    names = dtypes or kernel.dtypes
    with progress("Auditing the implementation", len(names)) as advance, np.errstate(all="ignore"):
        for name in names:
            findings += _Audit(
                formula, FORMATS[name], bool(dtypes), exhaustive and name == "float32"
            ).findings(kernel)
            advance(1)
    return findings


def code_finding(
    claim: str, subject: str, dtype: str, verdict: Verdict, text: str, evidence: Mapping[str, Any]
) -> Finding:
    return Finding(
        claim, subject, verdict, f"In {dtype}, {text}", {"dtype": dtype, **evidence}, required=True
    )


def unsupported(claim: str, subject: str, dtype: str, problem: str, asked: bool) -> Finding:
    text = f"the code does not run, although it does in another dtype: it {problem}."
    return replace(
        code_finding(claim, subject, dtype, Verdict.SKIPPED, text, {"error": problem}), required=asked
    )


@dataclass(frozen=True)
class _Audit:
    formula: Formula
    dtype: Format
    asked: bool
    exhaustive: bool

    def findings(self, kernel: Kernel) -> list[Finding]:
        of_value, of_slope = (Judge(self.formula, self.dtype, order) for order in (0, 1))
        if problem := refusal(of_value, kernel.value):
            return [self._unsupported(claim, problem) for claim in _CLAIMS]
        points, anchors = inputs(self.formula, self.dtype)
        screened = screen(self.formula, points, anchors, self.dtype)
        values = scan(of_value, kernel.value, points, *screened)
        scans, composed = [values], None
        if kernel.slope is None:
            on_slope = self._finding("impl.derivative", Verdict.SKIPPED, _NO_SLOPE, required=False)
        elif problem := refusal(of_slope, kernel.slope):
            on_slope = self._unsupported("impl.derivative", problem)
        else:
            composed = None if kernel.weighted else through_output(of_slope, kernel.value, kernel.slope)
            slopes = scan(of_slope, composed or kernel.slope, points, *screened)
            if composed:
                slopes = replace(slopes, habits=("is written in terms of the output, g(t)", *slopes.habits))
            scans.append(slopes)
        if self.exhaustive and kernel.bulk:
            from backproof.checks.kernels.exhaustive import exhausted

            scans = exhausted(scans, kernel.bulk(composed is not None))
        results = [(done, faults_of(done)) for done in scans]
        if results[1:]:
            on_slope = self._agreement(*results[1])
            if kernel.weighted and not on_slope.failed:
                on_slope = self._upstream(*results[1], kernel.weighted) or on_slope
        findings = [self._agreement(*results[0]), on_slope, self._finite(results), self._accuracy(results)]
        unsettled = [done.coverage.unsettled if done.coverage else 0 for done in scans]
        # The last two findings are about both the value and the slope.
        counts = [unsettled[0], sum(unsettled[1:]), max(unsettled), max(unsettled)]
        return list(map(_unless_unsettled, findings, counts))

    def _agreement(self, done: Scan, faults: Faults) -> Finding:
        judge = done.judge
        count = done.judged
        passed = f"the {judge.quantity} agrees with the formula at {counted(count, 'input')}"
        if faults.inaccurate:
            passed = f"the {judge.quantity} follows the formula, apart from errors that vanish in float64"
        finding = self._judged(_CLAIMS[judge.order], [faults.crash, faults.wrong], count, passed + ".")
        diagnosis = diagnose(judge, done.call) if finding.failed else None
        extra: dict[str, Any] = {"diagnosis": diagnosis} if diagnosis else {}
        sentences = [finding.summary, *extra.values()]
        if done.coverage:
            sentences += [_covered(done.coverage)] * (finding.holds and not done.coverage.unsettled)
            extra["exhaustive"] = done.coverage._asdict()
        if done.habits:
            sentences.append(f"The {('function', 'derivative')[judge.order]} {' and '.join(done.habits)}.")
            extra["habits"] = done.habits
        return replace(finding, summary=" ".join(sentences), evidence={**finding.evidence, **extra})

    def _upstream(self, slopes: Scan, faults: Faults, weighted: Call) -> Finding | None:
        """The finding on a backward pass that is right only for an upstream gradient of ones."""
        if (seen := upstream_fault(slopes, faults, weighted)) is None:
            return None
        finding = self._judged("impl.derivative", [seen], slopes.judged, "")
        diagnosis = diagnose_upstream(slopes, weighted)
        extra = {"diagnosis": diagnosis} if diagnosis else {}
        summary = " ".join([finding.summary, *extra.values()])
        return replace(finding, summary=summary, evidence={**finding.evidence, **extra})

    def _finite(self, results: list[Result]) -> Finding:
        witnesses = [witness for _, faults in results for witness in (faults.crash, faults.not_finite)]
        values = results[0][0]
        count = values.judged if values.coverage else len(values.readings.points)
        passed = f"there is no NaN or infinity at {counted(count, 'input')}."
        return self._judged("impl.finite", witnesses, count, passed)

    def _accuracy(self, results: list[Result]) -> Finding:
        errors = {done.judge.quantity: ulp_errors(done, faults) for done, faults in results}
        worst = {name: float(ulps.max()) for name, (_, ulps) in errors.items() if len(ulps)}
        count = min(done.judged for done, _ in results)
        passed = f"no error exceeds {self.dtype.tolerance:.1g} of the function's scale."
        finding = self._judged("impl.accuracy", [faults.inaccurate for _, faults in results], count, passed)
        evidence = {**finding.evidence, "tolerance": self.dtype.tolerance, "worst_ulps": worst}
        summary = finding.summary
        if finding.failed:
            summary += f" Up to {self.dtype.tolerance:.1g} of the function's scale is allowed."
        if finding.holds and (notes := [faults.coarse for _, faults in results if faults.coarse]):
            summary += (
                f" One error is allowed but large relative to the true result: {self._described(notes[0])}"
            )
            evidence |= {**self._evidence(notes), "noted": True}
        marks = [(evidence["at"], "noted" if finding.holds else "witness")] if "at" in evidence else []
        plots = ulp_plots(errors, self.dtype.name, marks) if worst else []
        return replace(finding, summary=summary, evidence=evidence, exhibits=plots)

    def _judged(self, claim: str, seen: list[Mismatch | None], count: int, passed: str) -> Finding:
        witnesses = sorted(filter(None, seen), key=lambda witness: not witness.confirmed)
        if not witnesses:
            verdict = Verdict.OBSERVED if count else Verdict.UNDECIDED
            return self._finding(
                claim, verdict, passed if count else "no result could be judged.", points=count
            )
        verdict, text = Verdict.REFUTED, self._described(witnesses[0])
        if not witnesses[0].confirmed:
            verdict, text = Verdict.UNDECIDED, f"mpmath could not confirm that {text}"
        return self._finding(claim, verdict, text, points=count, **self._evidence(witnesses))

    def _unsupported(self, claim: str, problem: str) -> Finding:
        return unsupported(claim, self.formula.name, self.dtype.name, problem, self.asked)

    def _finding(
        self, claim: str, verdict: Verdict, text: str, required: bool = True, **evidence: Any
    ) -> Finding:
        finding = code_finding(claim, self.formula.name, self.dtype.name, verdict, text, evidence)
        return replace(finding, required=required)

    def _described(self, witness: Mismatch) -> str:
        show, (low, high) = self.dtype.show, witness.ranges[0]
        subject = f"the {witness.quantity} at t = {show(witness.at)}"
        if witness.upstream:
            subject += f", for an upstream gradient of {witness.upstream:g},"
        if witness.error:
            return f"computing {subject} {witness.error}; it should be {witness.expected:.9g}."
        # Enough digits to show the difference.
        digits = 12 if self.dtype is FORMATS["float64"] else 8
        text = f"{subject} is {witness.got:.{digits}g}, and should be {witness.expected:.{digits}g}"
        places = [f"from {low:.6g} to {high:.6g}" if low < high else "at that input"]
        places += [counted(others, "other range")] if (others := len(witness.ranges) - 1) else []
        return f"{text} (seen {' and in '.join(places)})."

    @staticmethod
    def _evidence(witnesses: list[Mismatch]) -> dict[str, Any]:
        """The evidence of the first witness, with that of any others under `also`."""
        first, *others = (
            {"quantity": w.quantity, "at": w.at, "got": w.got, "expected": w.expected, "range": w.ranges[0]}
            | ({"other_ranges": w.ranges[1:]} if w.ranges[1:] else {})
            | ({"error": w.error} if w.error else {})
            | ({"upstream": w.upstream} if w.upstream else {})
            for w in witnesses
        )
        return first | ({"also": others} if others else {})


def _unless_unsettled(finding: Finding, count: int) -> Finding:
    if not (count and finding.holds):
        return finding
    summary = (
        f"{finding.summary} But {count:,} float32s were not judged, as the formula overflows or cancels in "
        "float64 there. Rewrite the formula in a numerically stable form."
    )
    return replace(finding, verdict=Verdict.UNDECIDED, summary=summary)


def _covered(coverage: FloatCounts) -> str:
    if not coverage.unjudged:
        return "That is every finite float32."
    return (
        f"Every finite float32 was tried. At the other {coverage.unjudged:,} the result is undefined or too "
        "large, or the input determines none of its digits."
    )
