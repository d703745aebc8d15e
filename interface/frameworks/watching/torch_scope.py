"""Whether a PyTorch model is one that the convergence theory covers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from backproof.checks.loops.coverage import ModelRead
from backproof.frameworks.watching.torch_data import TorchData
from backproof.frameworks.watching.torch_replay import undisturbed
from backproof.frameworks.watching.torch_state import as_array, tensors_in
from backproof.theory.formulas.formula import Formula
from backproof.theory.objective import MAX_WEIGHTS

_LAYERS = {
    "convolutions": nn.modules.conv._ConvNd,
    "recurrent layers": nn.RNNBase | nn.RNNCellBase,
    "attention": nn.MultiheadAttention,
    "embeddings": nn.Embedding | nn.EmbeddingBag,
    "normalisation": nn.modules.batchnorm._NormBase | nn.LayerNorm | nn.GroupNorm | nn.RMSNorm,
}
# Operators of PyTorch that the catalogue of activations has under the same name.
_ACTIVATIONS = ("relu", "leaky_relu", "hardtanh", "hardswish", "hardsigmoid", "gelu", "silu", "mish", "tanh")
_POINTS = np.linspace(-8, 8, 65)


class Sighting:
    """How a step used the model: a sample's shape, the modules' modes, and any noise or autocast."""

    def __init__(self, model: Any, data: TorchData, calls: Sequence[Any]) -> None:
        given = next(tensors_in(calls[0].arguments), torch.empty(0)) if data.inputs is None else data.inputs
        self.sample, self.modes = tuple(given.shape[1:]), [module.training for module in model.modules()]
        limits = {"dropout or other noise": calls[0].is_random, "autocast": calls[0].autocast}
        self.outside = [limit for limit, met in limits.items() if met]


def model_limits(model: Any) -> list[str]:
    """What plainly puts a model outside the theory."""
    modules, parameters = list(model.modules()), list(model.parameters())
    if found := [words for words, kind in _LAYERS.items() if any(isinstance(m, kind) for m in modules)]:
        return found
    if any(map(nn.parameter.is_lazy, parameters)) or sum(p.numel() for p in parameters) > MAX_WEIGHTS:
        return [f"more than {MAX_WEIGHTS:,} weights"]
    if len({p.dtype for p in parameters}) > 1 or parameters[0].dtype not in (torch.float32, torch.float64):
        return ["weights that are not all float32 or all float64"]
    return ["frozen parameters"] * any(not p.requires_grad for p in parameters)


def read_model(model: Any, data: TorchData, operators: set[str], seen: Sighting | None) -> ModelRead:
    """Describe the model for the theory. `operators` are those that its forward pass ran."""
    used = [Formula.activation(name) for name in _ACTIVATIONS if {name, f"{name}_"} & operators]
    outside = model_limits(model) + (seen.outside if seen else [])
    if outside or not seen:
        return ModelRead(used, outside)
    from backproof.frameworks.watching.torch_network import NO_PERCEPTRON, read_network

    try:
        with undisturbed(list(model.parameters())):
            found = read_network(model, seen.modes, seen.sample)
    except Exception:
        return ModelRead(used, [NO_PERCEPTRON])
    inputs, targets = (None if x is None else as_array(x) for x in (data.inputs, data.targets))
    # A traced formula has no name, and users know "relu" better than "max(t, 0)".
    named = [next((u for u in used if np.array_equal(u(_POINTS), a(_POINTS))), a) for a in found.activations]
    return replace(found, activations=named or used, inputs=inputs, targets=targets)
