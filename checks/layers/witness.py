"""A call on which a layer goes wrong: how it is simplified, and how it is reported."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from backproof.checks.exhibits import Listing
from backproof.checks.layers.domain import LayerDomain, least_size, resized, size_of
from backproof.checks.layers.layer import Handling, LayerTrial, Shape, is_real, ones, shapes_text
from backproof.theory.formulas.arithmetic import Array

_MOST_STORED, _MOST_SHOWN = 1024, 24


@dataclass(frozen=True)
class Flaw:
    """A wrong result: the "value" of the output named `tensor`, or the "gradient" of an input or parameter.

    `index` is the entry at fault, or None for a slope along a direction. `error` is a share of the tensor's
    size. Where the code raised, `problem` says so, and there are no numbers.
    """

    trial: LayerTrial
    quantity: str = "value"
    tensor: str = "output"
    index: Shape | None = None
    got: float = np.nan
    expected: float = np.nan
    error: float = np.inf
    problem: str | None = None

    @property
    def is_numeric(self) -> bool:
        """Whether the code gave a number, though a wrong one."""
        return bool(np.isfinite(self.got))

    def sentence(self, domain: LayerDomain) -> str:
        if self.problem:
            stage = "backward" if self.quantity == "gradient" else "forward"
            return f"with {self.trial.label}, the {stage} pass {self.problem}."
        entry = f"{self.tensor}[{', '.join(map(str, self.index))}]" if self.index else self.tensor
        if self.quantity == "gradient":
            entry = f"the gradient of {entry}{' along a random direction' * (self.index is None)}"
        digits = next(
            (n for n in range(4, 12) if f"{self.got:.{n - 1}g}" != f"{self.expected:.{n - 1}g}"), 12
        )
        shapes = shapes_text({name: self.trial.values[name] for name in domain.layer.inputs[:3]})
        return (
            f"{entry} is {self.got + 0:.{digits}g}, and should be {self.expected + 0:.{digits}g} "
            f"(with {self.trial.label}; {shapes})."
        )

    def arrays(self, domain: LayerDomain) -> dict[str, Array]:
        """The arrays needed to repeat the call: inputs, changed parameters and upstream gradients."""
        layer, values = domain.layer, self.trial.values
        changed = [
            name for name in layer.parameters if not np.array_equal(values[name], layer.examples[name])
        ]
        arrays = {name: values[name] for name in (*layer.inputs, *changed)}
        if self.quantity == "gradient" and (response := layer.attempt(self.trial)):
            for place, (name, y) in enumerate(response.outputs.items()):
                arrays[name.replace("output", "upstream")] = self.trial.upstream(place, y.shape)
        return arrays

    def evidence(self, domain: LayerDomain) -> dict[str, Any]:
        arrays = self.arrays(domain)
        found = {"got": self.got, "expected": self.expected, "index": self.index and list(self.index)}
        return {
            "quantity": self.quantity,
            "tensor": self.tensor,
            **({"error": self.problem} if self.problem else found),
            "with": self.trial.label,
            "shapes": {name: list(x.shape) for name, x in arrays.items()},
            "witness": {name: x.tolist() for name, x in arrays.items() if x.size <= _MOST_STORED},
        }

    def listing(self, domain: LayerDomain) -> Listing:
        def shown(x: Array) -> str:
            if x.size > _MOST_SHOWN:
                return f"an array of shape {x.shape}"
            formatter: Any = {"float_kind": "{:.6g}".format}
            return " ".join(np.array2string(x, separator=", ", formatter=formatter).split())

        return Listing(
            "Witness", "; ".join(f"{name} = {shown(x)}" for name, x in self.arrays(domain).items())
        )


Finder = Callable[[LayerTrial], Flaw | None]


def shrunk(domain: LayerDomain, flaw: Flaw, find: Finder) -> tuple[Flaw, list[str]]:
    """The same flaw on a simpler call, and phrases for the simplifications under which it disappears.

    A simpler call is taken only if the error stays large, so that the witness does not look marginal.
    """
    least, hidden_by = min(flaw.error, 1) / 4, []

    def simplify(trial: LayerTrial) -> bool | None:
        """True if the trial shows the same flaw and is adopted, False if it shows none, and else None."""
        nonlocal flaw
        if not domain.layer.attempt(trial):
            return None
        if (found := find(trial)) is None:
            return False
        if (found.quantity, found.tensor, found.is_numeric) != kind or found.error < least:
            return None
        flaw = found
        return True

    kind = flaw.quantity, flaw.tensor, flaw.is_numeric
    if flaw.trial.handling is not Handling.PLAIN:
        simplify(replace(flaw.trial, handling=Handling.PLAIN, label=domain.base.label))
    initial = {name: domain.layer.examples[name] for name in domain.layer.parameters}
    moved = any(not np.array_equal(flaw.trial.values[name], p) for name, p in initial.items())
    if moved and simplify(flaw.trial.having(initial)) is False:
        hidden_by.append("the parameters at the values that they came with")
    if flaw.quantity == "gradient" and simplify(replace(flaw.trial, upstream=ones)) is False:
        hidden_by.append("an upstream gradient of ones")
    for axes, step in domain.free.items():
        least_cut = least_size(domain.layer, axes)
        while any(
            simplify(resized(flaw.trial, axes, size, start))
            for size, start in _cuts(size_of(flaw.trial.values, axes), step)
            if size >= least_cut
        ):
            pass
    any(simplify(_rounded(domain, flaw.trial, digits)) for digits in (1, 2, 3))
    return flaw, hidden_by


def _cuts(size: int, step: int) -> Iterator[tuple[int, int]]:
    """Smaller sizes for an axis, each with its first index.

    Sizes one above a power of two come early, since kernels that work in blocks often mishandle the
    remainder.
    """
    units = size // step
    past_blocks = [2**power + 1 for power in range(1, (units - 2).bit_length())]
    for smaller in dict.fromkeys([1, 2, *past_blocks, units // 2]):
        if 0 < smaller < units:
            yield step * smaller, 0
    if units > 1:
        yield size - units // 2 * step, units // 2 * step


def _rounded(domain: LayerDomain, trial: LayerTrial, digits: int) -> LayerTrial:
    """Each entry keeps this many significant digits."""
    values = {}
    for name in (*domain.values, *domain.layer.parameters):
        x = trial.values[name]
        if is_real(x) and x.size <= _MOST_STORED and x is not domain.layer.examples[name]:
            values[name] = np.array([float(f"{entry:.{digits}g}") for entry in x.flat]).reshape(x.shape)
    return trial.having(values)
