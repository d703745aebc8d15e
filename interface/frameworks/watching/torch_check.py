"""The full check of one step of a PyTorch loop: its gradient and its backward pass."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import hypot
from typing import Any

import numpy as np
import torch

from backproof.checks.loops.arrays import norm
from backproof.checks.loops.backward import check_backward
from backproof.checks.loops.loop import Loop
from backproof.checks.loops.step_gradients import StepGradients
from backproof.frameworks.watching.patches import raised
from backproof.frameworks.watching.torch_data import TorchData
from backproof.frameworks.watching.torch_loss import LossReader
from backproof.frameworks.watching.torch_outputs import StepOutputs
from backproof.frameworks.watching.torch_replay import NotRepeatable, Replay, undisturbed
from backproof.frameworks.watching.torch_state import as_array, epsilon
from backproof.frameworks.watching.torch_window import MOST_PASSES, Window

_UNSEEN = (
    "The forward pass was not seen. Call the model itself, or its modules, outside any function that "
    "torch.compile has compiled."
)
_CUDNN = (
    "cuDNN hides the random state of a recurrent layer's dropout, so running the pass again would change "
    "the training. Set torch.backends.cudnn.enabled = False, or train on the CPU."
)
_UNREPEATABLE = (
    "The forward pass gives other outputs when it is run again, as with dropout in a compiled model, a "
    "random generator outside the model, or weights that change before the step. Watch the model "
    "uncompiled, or keep all that the pass depends on in the module."
)


def check_window(
    loop: Loop,
    model: Any,
    parameters: Mapping[str, Any],
    data: TorchData,
    window: Window,
    trained: Sequence[Any],
    unscale: float,
) -> set[str]:
    """Check the gradient and the backward pass, and give the names of the operators that the model ran.

    `parameters` are the model's and `trained` the optimizer's. Their gradients must be divided by `unscale`,
    a GradScaler's factor that a fused optimizer removes itself.
    """
    listed = set(map(id, trained))
    judged = {
        name: p
        for name, p in parameters.items()
        if id(p) in listed and (p.grad is not None or id(p) in window.arrived)
    }
    if not judged:
        return set()

    def arrays(tensors: Mapping[int, Any], scaling: float) -> dict[str, Any]:
        found = {name: tensors.get(id(p)) for name, p in judged.items()}
        whole = {
            name: as_array(torch.zeros_like(judged[name]) if x is None else x) for name, x in found.items()
        }
        return whole if scaling == 1 else {name: x / scaling for name, x in whole.items()}

    got = arrays({id(p): p.grad for p in judged.values()}, unscale)
    arrived = arrays(window.arrived, window.scaling) if window.backwards else got
    if not all(np.isfinite(x.sum()) for x in (*got.values(), *arrived.values())):
        loop.gradient.unseen = loop.backward.unseen = "The gradients are not finite. Lower the rate."
        return set()
    every = {id(p): p for p in (*parameters.values(), *trained)}
    outside = [
        every[key] for key in every.keys() - set(map(id, judged.values())) if every[key].grad is not None
    ]
    found = StepGradients(
        loop.steps,
        {name: as_array(p) for name, p in judged.items()},
        got,
        got if all(np.array_equal(got[name], x) for name, x in arrived.items()) else arrived,
        max(map(epsilon, judged.values())),
        held=arrays(window.held, 1) if window.held else {},
        scaling=window.scaling,
        other_norm=hypot(*(norm(as_array(p.grad)) for p in outside)) / unscale,
    )
    passes = window.differentiated
    calls = [each.call for each in passes if each.call]
    if not calls or len(calls) < len(passes) or len(passes) > MOST_PASSES:
        loop.gradient.unseen = loop.backward.unseen = _UNSEEN
        loop.gradients.step(found)
        return set()

    if any(map(_draws_inside_cudnn, model.modules())):
        loop.gradient.unseen = loop.backward.unseen = _CUDNN
        loop.gradients.step(found)
        return set()

    with undisturbed(list(every.values())):
        replay = Replay(parameters, calls)
        value = None if window.value is None else float(window.value) / window.scaling
        loss = LossReader(StepOutputs(loop.stated, data, passes, window.stock, value, window.scaling)).read(
            model, replay
        )
        try:
            slopes, noise = replay.gradients(loss.cotangents, window.scaling, direct=loss.direct)
        except Exception as error:
            why = (
                _UNREPEATABLE
                if isinstance(error, NotRepeatable)
                else f"Run again, the forward pass {raised(error)}."
            )
            loop.gradient.unseen = loop.backward.unseen = why
            loop.gradients.step(replace(found, loss=loss.reading))
            return set()
        if loss.unseen:
            loop.gradient.unseen = loss.unseen
            loop.gradients.step(found)
        else:
            replayed = {
                n: slopes[n] + loss.extra[n] if n in loss.extra else slopes[n] for n in judged if n in slopes
            }
            noise = {name: size + loss.extra_noise.get(name, 0) for name, size in noise.items()}
            loop.gradients.step(replace(found, loss=loss.reading, replayed=replayed, noise=noise))
        if replay.failure:
            loop.backward.unseen = (
                f"In float64, the model {raised(replay.failure)}. The finite differences that check the "
                "backward pass need float64."
            )
        elif not loop.backward.fault and loop.plan.wants_differences():
            plain = not replay.strays and (loss.direct or all(len(each) == 1 for each in loss.cotangents))
            of_model = replay.differentiated(loss.cotangents, slopes if plain else None, listed)
            check_backward(loop.backward, loop.steps, *filter(None, [loss.function, of_model]))
    return replay.operators


def _draws_inside_cudnn(module: Any) -> bool:
    drops = (
        isinstance(module, torch.nn.RNNBase) and module.training and module.dropout and module.num_layers > 1
    )
    return bool(drops and torch.backends.cudnn.enabled and next(module.parameters()).is_cuda)
