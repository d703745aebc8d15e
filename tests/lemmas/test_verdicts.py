"""True lemmas are never refuted, and false ones are. `benchmarks/lemmas.py` runs the full counts."""

import math
import runpy

import numpy as np
import pytest
from support import TESTS, small_case

import backproof
from backproof import O, norm
from backproof.checks.run import inequalities
from backproof.checks.run.inequalities import Inequality
from backproof.checks.run.training import check_training
from backproof.theory.lemmas.sides import Sides

OWN = runpy.run_path(str(TESTS / "cases" / "own_lemmas.py"))
delta, steps = OWN["delta"], OWN["steps"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def verdicts(lemmas, examples, **options):
    report = backproof.test(lemmas=lemmas, examples=examples, jobs=1, **options)
    return {finding.claim: finding.verdict for finding in report.findings}


def test_the_true_lemmas_hold():
    assert verdicts(OWN["TRUE"], 12) == {f"lemma.{lemma.__name__}": "observed" for lemma in OWN["TRUE"]}


@pytest.mark.parametrize("lemma", OWN["FALSE"], ids=lambda lemma: lemma.__name__)
def test_a_false_lemma_is_refuted_shrunk_and_replayed(lemma):
    (finding,) = backproof.test(lemmas=[lemma], examples=100, jobs=1).findings
    assert finding.verdict == "refuted"
    assert finding.evidence["worst"]["confirmed_in"] == "Arb"
    assert " 1 sample" in finding.summary or " 2 samples" in finding.summary
    for role in ("smallest", "worst"):
        assert backproof.replay(finding.evidence[f"{role}_case"], lemmas=lemma).exit_status == 1


def accumulated(c):
    total, lengths = np.zeros(len(c.start)), np.zeros(c.steps)
    for k, gradient in enumerate(steps(c)):
        total -= c.rate * gradient
        lengths[k] = norm(c.path[k + 1] - c.path[k])
    return c.end - c.start == total, norm(total) <= lengths.sum()


def changed_in_place(c):
    w = c.start
    w[:] = w - c.rate * c.gradient(w, 0)
    return w == c.path[1] and c.start == c.path[0]


AS_PEOPLE_WRITE = [
    accumulated,
    changed_in_place,
    lambda c: norm(c.end - c.start) / c.rate == O(1),
    lambda c: c.end == c.start - c.rate * c.gradient(c.start) + O(c.rate) ** 2,
    lambda c: c.E(c.end) + O(c.rate**2) > (1 + O(c.rate)) * c.E(c.start),
    lambda c: abs(c.E(c.end) - c.E(c.start)) <= np.float64(2) * O(norm(c.end - c.start)),
    lambda c: max(0, c.E(c.end) - c.E(c.start)) <= sum(O(c.rate**2) for _ in c.path),
    lambda c: np.linalg.norm(c.end, np.inf) <= norm(c.end) <= sum(abs(c.end)),
    lambda c: np.mean(steps(c), axis=0) * c.steps * c.rate == c.start - c.end,
    lambda c: np.linalg.norm(np.diff(c.path, axis=0), axis=1).sum() >= norm(c.end - c.start),
    lambda c: np.max([norm(w) for w in c.path]) >= min(norm(w) for w in c.path),
    lambda c: np.all((c.end > 0) * c.end == np.maximum(c.end, 0)),
    lambda c: (np.sum(c.end[c.end > 0]) >= np.clip(c.end, -1, 1).min()) | (c.rate > 0),
    lambda c: np.linalg.eigvalsh(np.outer(c.end, c.end))[-1] == np.einsum("i,i", c.end, c.end),
    lambda c: (norm(c.end) ** (1 / 3)) ** 3 == math.sqrt(c.end.dot(c.end)),
    lambda c: (0.1 + 0.2) * c.E(c.end) == 0.3 * c.E(c.start) + O(c.rate),
    lambda c: math.exp(10 * c.E(c.end)) >= 1 + c.E(c.end),
    lambda c: sum(norm(W) ** 2 for W, _ in c.layers(c.end)) == norm(c.end) ** 2,
    lambda c: c.E(c.end) <= c.E(c.start) or c.E(c.end) > c.E(c.start),
]


def test_true_lemmas_hold_however_they_are_written():
    found = verdicts(AS_PEOPLE_WRITE, 4)
    assert [*found.values()] == ["observed"] * len(AS_PEOPLE_WRITE)


def test_false_lemmas_are_refuted_however_they_are_written():
    false = [
        lambda c: 1 / c.rate <= O(1),
        lambda c: c.rate < c.rate,
        lambda c: c.E(c.end) == c.E(c.end) - 1e-20,
        lambda c: abs(delta(c)) <= O(c.rate**2.1),
        lambda c: math.log(1 + c.E(c.end)) - math.log(1 + c.E(c.start)) == O(c.rate**2),
        lambda c: [c.rate > 0, norm(c.end) <= 0 <= c.rate],
    ]
    assert [*verdicts(false, 10).values()] == ["refuted"] * len(false)


def test_what_cannot_be_told_is_undecided():
    def never_tried(c):
        c.assume(c.rate > 1e9)
        return c.rate <= 0

    unknown = [
        never_tried,
        lambda c: np.sqrt(-1 - c.E(c.end)) <= 1,
        lambda c: norm(c.end) < norm(c.end),
        lambda c: c.rate**2 * abs(np.log(c.rate)) <= O(c.rate**2),
    ]
    report = backproof.test(lemmas=unknown, examples=3, jobs=1)
    assert [finding.verdict for finding in report.findings] == ["undecided"] * 4
    assert report.exit_status == 3
    assert report["lemma.never_tried"].evidence["missed_premises"] > 0


def test_the_order_the_constant_and_the_slack_are_the_true_ones():
    def cubic(c):
        return 7 * c.rate**3 <= O(c.rate**3)

    def fourfold(c):
        return -4 * c.rate**2 <= -(c.rate**2)

    report = backproof.test(lemmas=[cubic, fourfold], examples=5, jobs=1)
    first, second = (finding.evidence for finding in report.findings)
    assert (first["order"], first["constant"]) == (3, pytest.approx(7))
    assert (second["order"], second["slack"], second["least_slack"]) == (2, *[pytest.approx(4)] * 2)
    assert all(finding.exhibits for finding in report.findings)


def test_the_optimiser_finds_what_no_generated_case_shows():
    def off_a_small_sphere(c):
        return abs(norm(c.start) - 1.2345) >= 1e-4 * c.rate / c.rate

    (finding,) = backproof.test(lemmas=[off_a_small_sphere], examples=10, jobs=1).findings
    assert finding.verdict == "refuted"
    assert finding.evidence["verdicts"] == {"observed": 10}


def test_cases_widen_beyond_the_papers():
    lemmas = [OWN["descent"], OWN["smoothness"]]
    assert set(verdicts(lemmas, 5, supports=["depth", "batches", "cross-entropy"]).values()) == {"observed"}
    assert verdicts(lemmas[:1], 50, supports=["momentum"]) == {"lemma.descent": "refuted"}


@pytest.mark.parametrize(("factor", "verdict"), [(2, "observed"), (0.5, "refuted")])
def test_a_built_in_inequality_with_no_meter_is_one_declaration(monkeypatch, factor, verdict):
    new = Inequality("new", "E", "c E", lambda cycle: Sides(cycle.E(cycle.end), cycle.E(cycle.end) * factor))
    monkeypatch.setattr(inequalities, "INEQUALITIES", (*inequalities.INEQUALITIES, new))
    findings = check_training(small_case(), "a run").findings
    assert [finding.verdict for finding in findings if finding.claim == "new"] == [verdict]


def test_a_later_premise_keeps_the_links_that_were_yielded():
    def false_first_link(c):
        yield c.rate <= O(c.rate**2) and c.rate > 0
        c.assume(0 < c.rate < 1e9)

    assert verdicts([false_first_link], 3) == {"lemma.false_first_link": "refuted"}


def test_a_premise_never_swallows_a_link_with_a_remainder():
    def inside(c):
        c.assume(c.rate <= O(c.rate**2) and c.rate > 0)
        return c.rate <= 0

    def before(c):
        claim = c.rate <= O(c.rate**2) and c.rate > 0
        c.assume(c.rate < 1e9)
        return claim

    for lemma in (inside, before):
        with pytest.raises(backproof.InputError, match="a premise cannot hold O"):
            verdicts([lemma], 3)
