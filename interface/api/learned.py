"""The audit of an activation whose parameters are learned, and so do not stay at their present values."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from backproof.api.layers import premise_and_gradients
from backproof.checks.audit.parameters import audit_family
from backproof.checks.audit.premises import activation_premise
from backproof.checks.findings import Finding
from backproof.frameworks.activation_modules import Flattened
from backproof.frameworks.tracing import Family
from backproof.readers.parameters import MOST_RANGES, read_parameters
from backproof.theory.formulas.names import parameter_name


class Learned(NamedTuple):
    """The findings on (A1) and on the gradients, and a sentence on the values that were examined."""

    premise: Finding
    gradients: Finding
    choice: str


def audit_learned(
    module: Flattened, family: Family, params: Mapping[str, Any], on: tuple[float, float], seed: int
) -> Learned:
    """A parameter that `params` leaves out gets a range around its present values."""
    name = family.formula.name
    by_parts, gradients = premise_and_gradients(module.whole, module.example_shape, seed)
    given = {
        key: value for typed, value in params.items() if (key := parameter_name(str(typed))) in family.values
    }
    room = MOST_RANGES - len(read_parameters(given)[1])
    others = [key for key in family.values if key not in given]
    chosen = given | {key: _around(*family.values[key]) for key in others[:room]}
    values, ranges = read_parameters(chosen)
    if by_parts.holds and not given and others[room:]:
        premise, examined = by_parts, "all their values"
    else:
        premise = (
            audit_family(family.at(values), ranges, on) if ranges else activation_premise(family.at(values))
        )
        texts = [
            f"{key} = {'..'.join(map(str, ends)) if isinstance(ends, tuple) else ends}"
            for key, ends in chosen.items()
        ]
        examined = ", ".join(texts) + f", with the other {len(others[room:])} as they are" * bool(
            others[room:]
        )
        premise = replace(premise, summary=f"For {examined}: {premise.summary}") if others[room:] else premise
    choice = (
        f"{name} has learned parameters, which the convergence theorem does not cover. (A1) is decided at "
        f"their present values, and for {examined}. Choose others with --param NAME=LO..HI."
    )
    subject = f"{name}, as it learns"
    return Learned(replace(premise, subject=subject), replace(gradients, subject=subject), choice)


def _around(least: float, greatest: float) -> tuple[float, float]:
    """[least, greatest], widened on each side by the larger of their sizes, and by at least 1."""
    reach = max(1, abs(least), abs(greatest))
    return float(f"{least - reach:.3g}"), float(f"{greatest + reach:.3g}")
