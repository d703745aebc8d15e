"""`backproof.paper`."""

from collections import Counter
from importlib.resources import files

import numpy as np

from backproof.checks.findings import Verdict
from backproof.checks.paper.tour import EXAMPLES, SEEDS, Tour
from backproof.impl.garbage import seldom_swept
from backproof.reports.report import Report
from backproof.theory.formulas.arithmetic import Array

_CHOICES = (
    "The statements are restated from Wu, Wang, Cheng and Li (2011), and from the introduction of Shao, "
    "Wu and Liu (2007), “Convergence of BP algorithm for training MLP with linear output”.",
    "The repairs were found in a scan of the 2011 paper, so some may be slips of the scan and not of the "
    "authors. Only the first touches the wording of Theorem 3.1, and none overturns it.",
    "“A teacher's data” are 12 noisy samples from a small tanh network. The iris data are R. A. Fisher's "
    "(1936; UCI repository, CC BY 4.0), standardised, with the species as −1, 0 and 1.",
)


@seldom_swept()
def paper() -> Report:
    """Check every assumption, lemma and theorem of both papers. The counterexamples are expected."""
    findings = Tour(*iris()).findings()
    tally = Counter(finding.verdict for finding in findings if not finding.failed)
    headline = {
        "statements": len({finding.claim for finding in findings}),
        "proved": tally[Verdict.PROVED],
        "observed": tally[Verdict.OBSERVED],
        "counterexamples, as expected": tally[Verdict.REFUTED],
    }
    return Report(
        "The two papers, claim by claim",
        findings,
        {label: str(count) for label, count in headline.items()},
        inputs={"examples_per_lemma": EXAMPLES, "seeds_per_method": SEEDS},
        choices=_CHOICES,
        seed=0,
        command="backproof paper",
    )


def iris() -> tuple[Array, Array]:
    rows = np.loadtxt((files("backproof") / "data/iris.csv").read_text().splitlines()[1:], str, delimiter=",")
    inputs, species = rows[:, :-1].astype(float), np.unique(rows[:, -1], return_inverse=True)[1]
    return (inputs - inputs.mean(axis=0)) / inputs.std(axis=0), species - 1.0
