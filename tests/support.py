"""What several test folders share."""

from importlib.resources import files
from pathlib import Path

import numpy as np

from backproof import Case, Formula
from backproof.impl.methods import Method
from backproof.impl.network import Problem, with_ones

TESTS = Path(__file__).parent
IRIS = Path(str(files("backproof") / "data" / "iris.csv"))
PETAL_WIDTH = {"data": IRIS, "target": "petal_width", "drop": ["species"]}
IRIS_FLAGS = ["--data", IRIS, "--target", "petal_width", "--drop", "species"]


def small_case(
    g="tanh",
    f="t",
    *,
    shape=(2, 3, 6),
    cycles=6,
    method="shuffled",
    biases=False,
    penalty=0.0,
    rate=0.02,
    seed=0,
):
    inputs, units, samples = shape
    random = np.random.default_rng(seed)
    x = random.uniform(-1.5, 1.5, (samples, inputs))
    g, f = Formula.activation(g), Formula.activation(f)
    problem = Problem(
        with_ones(x) if biases else x, random.uniform(0, 1, samples), g, f, units, biases, biases, penalty
    )
    schedule = Formula.schedule(f"{rate}/(1 + m/5)**0.75")
    return Case(problem, random.normal(size=problem.size) * 0.6, cycles, schedule, Method(method), seed)


def verdicts(findings):
    return {finding.claim: finding.verdict for finding in findings}


def refuted(findings):
    return {finding.claim for finding in findings if finding.verdict == "refuted"}
