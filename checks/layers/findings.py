"""The audit of a layer: a finding on its value, one on its gradients, and two for each dtype."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from backproof.checks.differences import Agreement
from backproof.checks.exhibits import Table
from backproof.checks.findings import Finding, Verdict, counted
from backproof.checks.kernels.findings import code_finding, unsupported
from backproof.checks.kernels.formats import FORMATS
from backproof.checks.kernels.kernel import KernelError
from backproof.checks.layers import trials
from backproof.checks.layers.definitions import LayerDefinition, closest, departure
from backproof.checks.layers.domain import LayerDomain
from backproof.checks.layers.gradients import Differences
from backproof.checks.layers.layer import REFERENCE, Handling, LayerTrial
from backproof.checks.layers.precision import Precision
from backproof.checks.layers.witness import Finder, Flaw, shrunk
from backproof.checks.progress import progress

_UNUSED = "This fails the audit only if you name {} or give examples in it."
_EXTREME = "Activations seldom reach such values, so this fails the audit only if your examples do."


@dataclass(frozen=True)
class LayerAudit:
    """`multiplies` tells whether the layer has a matrix product or a convolution among its parts."""

    domain: LayerDomain
    seed: int
    multiplies: bool

    def findings(self, dtypes: Sequence[str], definition: LayerDefinition | None) -> list[Finding]:
        """The findings for each of `dtypes`, or by default for all four.

        If the layer does not run in a dtype, its findings are skipped. They are required only if the user
        named it.
        """
        names = dtypes or list(FORMATS)
        with progress("Auditing the layer", len(names) + 1) as advance:
            findings = [self.value(definition), self.derivative()]
            advance(1)
            for name in names:
                findings += self.in_dtype(name, bool(dtypes))
                advance(1)
        return findings

    def value(self, definition: LayerDefinition | None) -> Finding:
        layer, claim = self.domain.layer, "impl.value"
        if flaw := self._mishandled("value"):
            return self._refuted(claim, layer.widest, *self._shrunk(flaw, self._widest.flaw))
        responses = [layer.attempt(self._ordinary[0]) for _ in range(2)]
        first, second = (response.outputs if response else {} for response in responses)
        if not all(np.array_equal(y, second.get(name, np.nan)) for name, y in first.items()):
            text = (
                "two identical calls give different outputs. Make the layer take its random numbers from its "
                "framework, and keep no other state between calls."
            )
            return self._finding(claim, layer.widest, Verdict.UNDECIDED, text)
        if not self._example_is_finite():
            text = (
                "the output is not finite at the example inputs. "
                "If they are outside the layer's domain, give others."
            )
            return self._finding(claim, layer.widest, Verdict.UNDECIDED, text)
        if definition is None:
            same = (
                "is the same however the tensors lie in memory"
                if Handling.STRIDED in layer.handlings
                else "is the same in each call"
            )
            text = f"the output {same}. No formula was given to compare it with."
            return self._finding(claim, layer.widest, Verdict.OBSERVED, text)
        return self._defined(definition)

    def _defined(self, definition: LayerDefinition) -> Finding:
        layer, claim = self.domain.layer, "impl.value"
        if (reading := closest(layer, definition, self.domain.base)) is None:
            text = (
                f"the inputs and the output do not have the shapes that {definition.name} needs. "
                "Change the shapes, or audit the code without a definition."
            )
            return self._finding(claim, layer.widest, Verdict.UNDECIDED, text)
        find = partial(departure, layer, definition.readings[reading])
        tried = [*self._ordinary, *(trial for trial in self._far if trial.size > 1)]
        if flaw := _first(find, tried):
            flaw, sentences = self._shrunk(flaw, find)
            return self._refuted(claim, layer.widest, flaw, [f"It was compared with {reading}.", *sentences])
        return self._finding(
            claim, layer.widest, Verdict.OBSERVED, f"the output is {reading}.", reading=reading
        )

    def derivative(self) -> Finding:
        claim, widest, wanted = "impl.derivative", self.domain.layer.widest, self.domain.base.wanted
        differences = Differences(self.domain, self.seed)
        seen: dict[str, list[Agreement]] = {name: [] for name in wanted}
        tried = [*self._ordinary, *self._far]
        for trial in tried:
            flaw, found = differences.steady_outcome(wanted, trial)
            if flaw:
                wrong = [name for name, each in found.items() if each.verdict == Verdict.REFUTED]
                return self._wrong_gradient(differences, flaw, wrong)
            for name, each in found.items():
                seen[name] += [each] * (each.verdict == Verdict.OBSERVED)
        if flaw := self._mishandled("gradient"):
            return self._refuted(claim, widest, *self._shrunk(flaw, self._widest.flaw))
        if flaw := differences.flaw_at_ties(self._ordinary[0]):
            return self._refuted(claim, widest, flaw, ["Entries that tie must share their gradient."])
        errors = {name: max((each.error for each in found), default=None) for name, found in seen.items()}
        rows = [[name, len(seen[name]), error] for name, error in errors.items()]
        caption = (
            "The error is the gap from central differences, as a share of the gradient. Lower is better."
        )
        table = Table("Gradients", caption, ["tensor", "calls that agree", "largest error"], rows)
        if unknown := [name for name, found in seen.items() if 2 * len(found) < len(self._ordinary)]:
            text = (
                f"differences of the forward pass are too noisy to check the gradient of {_listed(unknown)}. "
                "If the layer is set to compute in 16 bits, audit it set to float32."
            )
            return replace(self._finding(claim, widest, Verdict.UNDECIDED, text), exhibits=[table])
        calls = counted(len(tried), "call")
        text = f"the gradient of {_listed(wanted)} agrees with differences of the forward pass, on {calls}."
        finding = self._finding(claim, widest, Verdict.OBSERVED, text, errors=errors, calls=len(tried))
        return replace(finding, exhibits=[table])

    def _wrong_gradient(self, differences: Differences, flaw: Flaw, wrong: list[str]) -> Finding:
        small, sentences = self._shrunk(flaw, partial(differences.flaw, [flaw.tensor]))
        small, match = differences.located(small)
        match = match or differences.located(flaw)[1]
        if any("upstream" in sentence for sentence in sentences) and not flaw.problem:
            match = differences.misread_upstream(flaw) or match
        sentences = [match, *sentences] if match else sentences
        if wrong[1:]:
            sentences.append(f"The gradient of {_listed(wrong[1:])} is wrong too.")
        return self._refuted("impl.derivative", self.domain.layer.widest, small, sentences, tensors=wrong)

    def in_dtype(self, name: str, asked: bool) -> list[Finding]:
        layer, dtype = self.domain.layer, FORMATS[name]
        claims = ("impl.finite", "impl.accuracy")
        try:
            layer.run(self.domain.base, name, False)
        except KernelError as error:
            return [unsupported(claim, layer.name, name, str(error), asked) for claim in claims]
        precision = Precision(self.domain, dtype, self.seed)
        usual = [*self._ordinary, *self._handled]
        unusual = [
            *trials.far_out(self.domain, dtype, multiplies=self.multiplies),
            *trials.off_centre(self.domain, [] if name == "float16" else self._ordinary),
            *trials.degenerate(self.domain, dtype),
            *trials.given(self.domain),
        ]
        unused = dtype.is_narrow and not (asked or name in layer.own)
        flaws = [(flaw, "") for flaw in map(precision.flaw, usual) if flaw]
        flaws += [(flaw, _excuse(flaw, name, unused)) for flaw in map(precision.flaw, unusual) if flaw]
        passes = (
            (precision.finite, "no result that the dtype can hold is NaN or infinite, on {}."),
            (
                precision.accurate,
                f"outputs and gradients agree with {layer.widest} on {{}}, to {precision.tolerance:.1g} of "
                "their size or as far as rounding the inputs allows.",
            ),
        )
        findings = []
        for numeric, (claim, (count, passed)) in enumerate(zip(claims, passes, strict=True)):
            if found := [(flaw, excuse) for flaw, excuse in flaws if flaw.is_numeric == numeric]:
                # Prefer a flaw that fails the audit to an advisory one, and then the first with a large
                # error.
                flaw, excuse = max(found, key=lambda each: (not each[1], min(each[0].error, 0.1)))
                finding = self._refuted(claim, name, *self._shrunk(flaw, precision.flaw))
                if excuse:
                    finding = replace(finding, summary=f"{finding.summary} {excuse}", advisory=True)
            elif count:
                text = passed.format(counted(count, "call"))
                finding = self._finding(claim, name, Verdict.OBSERVED, text, calls=count)
            else:
                finding = self._finding(claim, name, Verdict.UNDECIDED, "no result could be judged.")
            findings.append(finding)
        return [findings[0], *self._comparable(findings[1], name)]

    def _comparable(self, accuracy: Finding, name: str) -> list[Finding]:
        """The finding on accuracy, adjusted where comparing this dtype with the reference shows nothing.

        A random layer may draw other numbers in each dtype, and the widest dtype is itself the reference.
        """
        layer = self.domain.layer
        if layer.is_random and not accuracy.holds:
            text = "the layer's random draws may differ from float64's. Audit it in evaluation mode too."
            return [replace(self._finding(accuracy.claim, name, Verdict.UNDECIDED, text), required=False)]
        return [] if name == layer.widest and accuracy.holds else [accuracy]

    @cached_property
    def _ordinary(self) -> list[LayerTrial]:
        return trials.ordinary(self.domain, np.random.default_rng(self.seed))

    @cached_property
    def _far(self) -> list[LayerTrial]:
        return trials.for_gradients(self.domain, self._ordinary[0])

    @cached_property
    def _handled(self) -> list[LayerTrial]:
        return list(trials.handled(self.domain, self._ordinary[0]))

    @cached_property
    def _widest(self) -> Precision:
        return Precision(self.domain, FORMATS[self.domain.layer.widest], self.seed)

    def _mishandled(self, quantity: str) -> Flaw | None:
        """A flaw that shows only with an unusual `Handling`, such as transposed inputs."""
        if self._widest.flaw(self._ordinary[0]):
            return None
        flaws = filter(None, map(self._widest.flaw, self._handled))
        return next((flaw for flaw in flaws if flaw.quantity == quantity), None)

    def _example_is_finite(self) -> bool:
        """True also if the code raises at the examples, since it has then stated its domain."""
        layer = self.domain.layer
        try:
            responses = [layer.run(trial, REFERENCE, False) for trial in trials.given(self.domain)]
        except KernelError:
            return True
        return all(np.isfinite(y).all() for response in responses for y in response.outputs.values())

    def _shrunk(self, flaw: Flaw, find: Finder) -> tuple[Flaw, list[str]]:
        small, hidden_by = shrunk(self.domain, flaw, find)
        if small.trial.handling is not Handling.PLAIN:
            hidden_by.insert(0, "a plain call")
        elif small.trial.label != self.domain.base.label and not find(self._ordinary[0]):
            hidden_by.insert(0, "ordinary inputs of the example's shape")
        return small, [f"The fault does not show with {', nor with '.join(hidden_by)}."] if hidden_by else []

    def _refuted(self, claim: str, dtype: str, flaw: Flaw, sentences: list[str], **evidence: Any) -> Finding:
        evidence |= flaw.evidence(self.domain) | ({"diagnosis": " ".join(sentences)} if sentences else {})
        text = " ".join([flaw.sentence(self.domain), *sentences])
        finding = self._finding(claim, dtype, Verdict.REFUTED, text, **evidence)
        return replace(finding, exhibits=[flaw.listing(self.domain)])

    def _finding(self, claim: str, dtype: str, verdict: Verdict, text: str, /, **evidence: Any) -> Finding:
        return code_finding(claim, self.domain.layer.name, dtype, verdict, text, evidence)


def _excuse(flaw: Flaw, dtype: str, unused: bool) -> str:
    """Why a flaw on unusual inputs is only advisory, if it is. `unused` is for a 16-bit type that was not
    named, and that neither the layer nor its examples are in."""
    if flaw.is_numeric and flaw.trial.extreme:
        return _EXTREME
    return _UNUSED.format(dtype) if unused and (flaw.is_numeric or dtype == "float16") else ""


def _first(find: Finder, tried: Iterable[LayerTrial]) -> Flaw | None:
    return next(filter(None, map(find, tried)), None)


def _listed(names: Sequence[str]) -> str:
    if len(names) > 4:
        return f"{', '.join(names[:3])} and {len(names) - 3} more tensors"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
