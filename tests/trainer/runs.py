"""Cases, and the runs that trainers make of them."""

from dataclasses import replace

import numpy as np

from backproof.checks.trainer.generated import step_findings
from backproof.impl.backprop import Backprop
from backproof.impl.case import Case
from backproof.impl.methods import Method
from backproof.impl.network import Problem, with_ones
from backproof.impl.trainers import Paths
from backproof.theory.formulas.arithmetic import FLOAT64
from backproof.theory.formulas.formula import Formula


def make_case(
    g="tanh", f="sigmoid", samples=6, width=2, hidden=5, biases=True, penalty=0.0, seed=0, **changes
):
    random = np.random.default_rng(seed)
    inputs, targets = random.normal(size=(samples, width)), random.uniform(-1, 2, samples)
    activations = map(Formula.activation, (g, f))
    problem = Problem(
        with_ones(inputs) if biases else inputs, targets, *activations, hidden, biases, biases, penalty
    )
    case = Case(
        problem, random.normal(size=problem.size), 8, Formula.schedule("0.3/(m + 2)"), Method.SHUFFLED
    )
    return replace(case, **changes)


def naive(dtype, scale=1.0):
    """A right trainer that does all its work in this dtype, and writes slopes as 1 − y² and y(1 − y)."""

    def logistic(x):
        return 1 / (1 + np.exp(-x))

    slopes = {"sech2": lambda x: 1 - np.tanh(x) ** 2, "bell": lambda x: logistic(x) * (1 - logistic(x))}
    numbers = replace(
        FLOAT64,
        array=lambda values: np.asarray(values, dtype),
        number=lambda value: dtype(float(value)),
        pi=lambda: dtype(np.pi),
        operations={**FLOAT64.operations, **slopes},
    )

    def train(case):
        backprop, path = Backprop(case.problem, numbers), [numbers.array(case.start)]
        for rate, order in zip(case.rates, case.orders, strict=True):
            with np.errstate(all="ignore"):
                path = list(backprop.online(path[-1], dtype(scale * rate), order))
            yield from map(case.problem.split, path)

    return train


def findings_of(trainer, case):
    paths = Paths(trainer)
    return step_findings(case, list(paths(case)), paths.eps, "trainer")


def fields_of(trainer, case, dtype=np.float64):
    """A trace that states no more than it must."""
    problem = case.problem
    u, V = problem.split(np.concatenate([case.start[None], *Paths(trainer)(case)]).astype(dtype))
    inputs = problem.inputs[:, : problem.width - problem.hidden_bias]
    formulas = {"g": str(problem.g), "f": str(problem.f)}
    return {"inputs": inputs, "targets": problem.targets, "u": u, "V": V, "rates": case.rates, **formulas}
