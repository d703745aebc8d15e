"""Recognising a standard loss that was written by hand, from its gradient with respect to the outputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from backproof.frameworks.watching.torch_state import epsilon, widened
from backproof.impl.precision import EPSILONS

BROADCAST = "broadcast"
_MARGIN = 4


@dataclass(frozen=True)
class Form:
    """A candidate loss. `total(output)` is the sum of its `count` terms."""

    name: str
    total: Callable[[Any], Any]
    count: float


class Fit(NamedTuple):
    """A gradient fitted as `weight` times a candidate's. `slack` is the relative error of `weight`."""

    weight: float
    slack: float
    fits: bool


def forms(output: Any, target: Any) -> Iterator[Form]:
    """The standard losses that are possible for an output and a target of these shapes and values."""
    z, near = widened(output), 16 * precision(output)
    if target.numel() == z.numel():
        y, count = target.double().reshape(z.shape), z.numel()
        yield Form("squared", lambda z: (z - y).square().sum(), count)
        yield Form("absolute", lambda z: (z - y).abs().sum(), count)
        yield Form("Huber", lambda z: functional.huber_loss(z, y, reduction="sum"), count)
        if y.min() >= 0 and y.max() <= 1:
            binary = "binary cross-entropy"
            yield Form(
                binary, lambda z: functional.binary_cross_entropy_with_logits(z, y, reduction="sum"), count
            )
            if z.min() >= 0 and z.max() <= 1:
                yield Form(
                    binary,
                    lambda z: functional.binary_cross_entropy(z.clamp(0, 1), y, reduction="sum"),
                    count,
                )
        if count > 1 and count == len(z):
            yield Form(BROADCAST, lambda z: (z.reshape(-1, 1) - y.reshape(-1)).square().sum(), count**2)
    for axis in dict.fromkeys((z.ndim - 1, min(z.ndim - 1, 1))) if z.ndim else ():
        if (shares := _shares(z, target, axis)) is None:
            continue
        logarithms: list[Any] = [partial(torch.log_softmax, dim=axis)]
        if ((z.exp().sum(axis) - 1).abs() < near).all():
            logarithms.append(lambda z: z)
        if ((z.sum(axis) - 1).abs() < near).all() and z.min() >= 0:
            logarithms.append(lambda z: z.clamp(min=1e-300).log())
        for logarithm in logarithms:

            def total(z: Any, logarithm: Any = logarithm, shares: Any = shares) -> Any:
                return -(logarithm(z) * shares)[shares != 0].sum()

            yield Form("cross-entropy", total, float(shares.sum()))


def _shares(z: Any, target: Any, axis: int) -> Any:
    """The targets as class probabilities along `axis`, or None. A negative label, as −100, gives zeros."""
    classes = z.shape[axis]
    if classes > 1 and target.shape == z.shape and target.min() >= 0:
        return target.double() if ((target.sum(axis) - 1).abs() < 1e-4).all() else None
    if classes < 2 or target.numel() * classes != z.numel() or target.max() >= classes:
        return None
    labels = target.reshape([1 if i == axis else size for i, size in enumerate(z.shape)])
    every = torch.arange(classes, device=z.device).reshape([-1 if i == axis else 1 for i in range(z.ndim)])
    return (labels == every).double()


def precision(output: Any) -> float:
    """The output's machine epsilon, but at least float32's, which targets and constants often have."""
    return max(epsilon(output), EPSILONS["float32"])


def shaken(output: Any, eps: float = 0) -> Any:
    """In float64, with its entries moved alternately down and up by one rounding, or by `eps` if more."""
    signs = torch.arange(output.numel(), device=output.device).reshape(output.shape) % 2 * 2 - 1
    return widened(output) * (1 + max(precision(output), eps) * signs.double())


def fit_form(form: Form, output: Any, found: Any) -> Fit:
    def slope(z: Any) -> Any:
        z = z.clone().requires_grad_()
        return torch.autograd.grad(form.total(z), z)[0]

    # The rounding error of probability − target is that of the probability, however small the difference.
    floor = form.count**0.5 if form.name.endswith("entropy") else 0
    return fit([found], [slope(widened(output))], [slope(shaken(output))], precision(output), floor)


def fit(found: Sequence[Any], due: Sequence[Any], shaken: Sequence[Any], eps: float, floor: float = 0) -> Fit:
    """Fit the gradient `found` as a multiple of `due`.

    `shaken` is `due` recomputed from outputs that are one rounding off, which measures the noise.
    """
    ours, theirs, other = (torch.cat([widened(x).reshape(-1) for x in each]) for each in (found, due, shaken))
    size = float(theirs.norm())
    noise = _MARGIN * (eps * (size + floor) + float((theirs - other).norm()))
    if not size:
        return Fit(1.0, 1.0, not ours.any())
    weight = float(ours @ theirs) / size**2
    return Fit(weight, min(noise / size, 1), float((ours - weight * theirs).norm()) <= abs(weight) * noise)
