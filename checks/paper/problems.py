"""The small problems on which the papers' claims are shown."""

from collections.abc import Sequence

import numpy as np

from backproof.impl.batching import Batching
from backproof.impl.case import Case
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula
from backproof.theory.objective import Objective, with_ones


def network(
    inputs: Sequence[Sequence[float]] | Array,
    targets: Sequence[float] | Array,
    hidden: int = 1,
    g: str = "tanh",
    *,
    biases: bool = False,
    penalty: float = 0.0,
) -> Objective:
    """The error of a network with one hidden layer and a linear output, on these data."""
    x = np.array(inputs, float)
    activations = Formula.activation(g), Formula.activation("identity")
    return Objective(
        with_ones(x) if biases else x,
        np.array(targets, float).reshape(-1, 1),
        *activations,
        (hidden,),
        biases,
        biases,
        penalty,
    )


def teacher(seed: int, hidden: int, *, biases: bool = False, penalty: float = 0.0) -> Objective:
    """Twelve samples of two inputs, labelled by a tanh network of the same size, with noise of s.d. 0.03."""
    random = np.random.default_rng([seed, hidden])
    inputs = random.uniform(-2, 2, (12, 2))
    targets = np.tanh(inputs @ random.normal(size=(2, hidden))) @ random.uniform(1, 2, hidden)
    return network(inputs, targets + random.normal(0, 0.03, 12), hidden, biases=biases, penalty=penalty)


def from_small_weights(
    objective: Objective, schedule: str, cycles: int, method: str = "shuffled", seed: int = 0
) -> Case:
    start = np.random.default_rng(seed).uniform(-0.5, 0.5, objective.size)
    return Case(objective, start, cycles, Formula.schedule(schedule), Batching.named(method, seed))
