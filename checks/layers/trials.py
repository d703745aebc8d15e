"""The calls that a layer is put through. Those that it rejects in its reference precision are passed over."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from backproof.checks.kernels.formats import Format
from backproof.checks.layers.domain import LayerDomain, Values, least_size, resized, size_of
from backproof.checks.layers.layer import Handling, LayerTrial, Shape, typical, uneven
from backproof.theory.formulas.arithmetic import Array

# Primes, so that no block size divides them. The long ones lie past the usual block sizes.
_ODD = (13, 7, 5, 3)
_LONG = (1031, 131, 37)
_MOST_ELEMENTS = 20_000
_MOST_APART = 4
# The size of a single outlying entry. Its square overflows float16.
_SPIKE = 300
# In real networks, logits reach about 100 and a row's mean about 10 times its spread. More counts as extreme.
_PLAUSIBLE_SIZE, _PLAUSIBLE_MEAN = 100, 10
_HUGE = 10_000


def ordinary(domain: LayerDomain, rng: np.random.Generator) -> list[LayerTrial]:
    """Inputs of about 1, in the example's shape and in others, with the parameters moved."""

    def fresh(trial: LayerTrial, sign: int = 1) -> LayerTrial:
        return domain.moved(domain.drawn(trial, rng), rng, sign)

    trials = [fresh(domain.base), domain.base, fresh(domain.base, -1), *map(fresh, _resized(domain))]
    if any(domain.base.values[name].shape != domain.layer.examples[name].shape for name in domain.values):
        trials.append(fresh(domain.base.having(domain.layer.examples)))
    return list(filter(domain.layer.attempt, trials))


def for_gradients(domain: LayerDomain, first: LayerTrial) -> list[LayerTrial]:
    """More calls for the gradients: large inputs that reach other branches, small ones at which an ε matters,
    and large and tiny upstream gradients."""
    trials = [_scaled(domain, first, size) for size in (5, 30, 1e-3)]
    trials += [
        replace(
            first, upstream=partial(_uneven_times, factor), label=f"an upstream gradient of about {factor:g}"
        )
        for factor in (4096, 2.0**-20)
    ]
    return list(filter(domain.layer.attempt, [*trials, *given(domain)]))


def given(domain: LayerDomain) -> list[LayerTrial]:
    """The example inputs, unless they give only shapes, as those of `zeros` or `empty` do."""
    examples = domain.layer.examples
    spans = [
        np.ptp(x[np.isfinite(x)]) if np.isfinite(x := examples[name]).any() else 0 for name in domain.values
    ]
    if not all(1e-6 < span < 1e6 for span in spans):
        return []
    size = max((typical(examples[name]) for name in domain.reals), default=1)
    return [replace(domain.base.having(examples), label="the example inputs", size=size, digits=("value",))]


def handled(domain: LayerDomain, first: LayerTrial) -> Iterator[LayerTrial]:
    for handling in domain.layer.handlings:
        trial = replace(first, handling=handling, label=str(handling))
        if handling is Handling.EXPANDED_UPSTREAM:
            yield replace(trial, upstream=lambda place, shape: np.full(shape, -0.75))
        elif handling is Handling.ALONE:
            apart = first.wanted[:_MOST_APART] if len(first.wanted) > 1 else ()
            yield from (replace(trial, wanted=(name,)) for name in apart)
        else:
            yield trial


def far_out(domain: LayerDomain, dtype: Format, *, multiplies: bool) -> Iterator[LayerTrial]:
    """Magnitudes at which exp(x) or x² leave the dtype's range, and means that make a variance cancel.

    If the layer `multiplies` matrices, what follows may magnify the rounding of a product without limit, as a
    softmax or a normalisation does. The gradients of sound layers then lose their digits.
    """
    base, half = domain.base, dtype.name == "float16"
    base = replace(base, digits=("value",)) if multiplies else base
    large = (20,) if half else (_PLAUSIBLE_SIZE, _HUGE)
    yield from (replace(_scaled(domain, base, size), extreme=size > _PLAUSIBLE_SIZE) for size in large)
    far = 20 if half else 200
    for mean in (_PLAUSIBLE_MEAN, far, -far):
        yield _shifted(domain, base, mean)
    for name in domain.reals[:_MOST_APART]:
        if len(domain.reals) > 1:
            alone = base.having({name: large[0] * base.values[name]})
            yield replace(alone, label=f"{name} of about {large[0]}", size=large[0])
        spiked = base.values[name].copy()
        spiked.flat[:1] = _SPIKE
        yield replace(base.having({name: spiked}), label=f"one entry of {name} at {_SPIKE}", size=_SPIKE)


def off_centre(domain: LayerDomain, usual: Sequence[LayerTrial]) -> Iterator[LayerTrial]:
    """Inputs with a huge mean, at which a variance E[x²] − E[x]² can be negative, and its root NaN."""
    return (replace(_shifted(domain, trial, _HUGE), digits=()) for trial in usual)


def degenerate(domain: LayerDomain, dtype: Format) -> Iterator[LayerTrial]:
    """Zeros and tiny inputs. Results need only be finite, as they may lie on a kink or depend on an ε."""
    base = replace(domain.base, digits=())
    for name in [name for name, kind in domain.values.items() if kind is not Values.NEAR][:_MOST_APART]:
        x = base.values[name]
        yield replace(base.having({name: np.zeros_like(x)}), label=f"{name} all zeros")
        some = np.where(np.arange(x.size).reshape(x.shape) % 2, x, 0)
        yield replace(base.having({name: some}), label=f"zeros in {name}")
    yield _scaled(domain, base, 1e-4 if dtype.name == "float16" else 1e-25)


def _scaled(domain: LayerDomain, trial: LayerTrial, size: float) -> LayerTrial:
    scaled = trial.having({name: size * trial.values[name] for name in domain.reals})
    return replace(scaled, label=f"inputs of about {size:g}", size=size)


def _shifted(domain: LayerDomain, trial: LayerTrial, mean: float) -> LayerTrial:
    shifted = trial.having({name: trial.values[name] + mean for name in domain.reals})
    return replace(
        shifted, label=f"inputs around {mean}", size=abs(mean), extreme=abs(mean) > _PLAUSIBLE_MEAN
    )


def _uneven_times(factor: float, place: int, shape: Shape) -> Array:
    return factor * uneven(place, shape)


def _resized(domain: LayerDomain) -> Iterator[LayerTrial]:
    """Other shapes: all free axes odd; then the first of size 1; then the first or the last long."""
    free, base = list(domain.free.items()), replace(domain.base, label="other sizes than the example's")
    odd = base
    for place, (axes, step) in enumerate(reversed(free)):
        least = least_size(domain.layer, axes)
        sizes = [step * n for n in (*np.roll(_ODD, -place), 37, least | 1)]
        sizes = [size for size in sizes if least <= size != size_of(odd.values, axes)]
        odd = next(filter(domain.layer.attempt, (resized(odd, axes, size) for size in sizes)), odd)
    if free:
        yield odd
        yield resized(odd, free[0][0], max(free[0][1], least_size(domain.layer, free[0][0])))
    for axes, step in dict(free[:1] + free[-1:]).items():
        others = max(odd.values[name].size for name, _ in axes) // size_of(odd.values, axes)
        # A size that two axes of one tensor share, as in an attention mask, is squared in its number of
        # entries.
        power = max(sum(name == other for other, _ in axes) for name, _ in axes)
        size = next((n for n in _LONG if others * (step * n) ** power <= _MOST_ELEMENTS), _LONG[-1])
        # Stock embeddings sum their gradients in the dtype, and so lose digits on a long axis.
        digits = base.digits if domain.values else ("value",)
        yield replace(resized(odd, axes, max(step * size, least_size(domain.layer, axes))), digits=digits)
