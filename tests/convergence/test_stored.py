import json
from pathlib import Path

import numpy as np
import pytest

from backproof import InputError, Verdict
from backproof.checks.convergence.certificate import digest
from backproof.readers.certificate import recheck_stored

STORED = Path(__file__).parents[1] / "stored" / "certificate-1.json"


@pytest.fixture
def evidence():
    findings = json.loads(STORED.read_text(encoding="utf-8"))["findings"]
    return next(finding["evidence"] for finding in findings if finding["claim"] == "convergence")


def test_a_certificate_of_format_1_is_rechecked_without_training(evidence, monkeypatch):
    monkeypatch.delattr("backproof.impl.training.Compiled")
    assert [finding.verdict for finding in recheck_stored(evidence, "run")] == [Verdict.PROVED] * 3


def test_a_tool_that_rewrites_json_does_no_harm(evidence):
    text = json.dumps(evidence, sort_keys=True).replace("1.0]", "1]").replace(": 0.0,", ": 0,")
    assert recheck_stored(json.loads(text), "run")[0].verdict == Verdict.PROVED


def scaled(factor):
    return lambda value: (np.array(value) * factor).tolist()


@pytest.mark.parametrize(
    ("key", "edit"),
    [
        ("weights", scaled(1.5)),
        ("weights", scaled(-1)),
        ("centre", scaled(1.1)),
        ("targets", scaled(1.2)),
        ("inputs", scaled(2)),
        ("shape", scaled(0)),
        ("shape", scaled(30)),
        ("shape", scaled(1e300)),
        ("scale", scaled(30)),
        ("scale", scaled(1e-4)),
        ("scale", scaled(0)),
        ("penalty", lambda _: 1.0),
        ("cycle", lambda _: 0),
        ("g", lambda _: "sigmoid(t)"),
        ("g", lambda _: "log(t)"),
        ("method", lambda _: "random"),
        ("schedule", lambda _: "1e-9"),
        ("schedule", lambda _: "-1e-9/(m + 1)"),
        ("schedule", lambda _: "1e6/(m + 1)"),
    ],
)
def test_the_mathematics_rejects_a_false_certificate_whose_checksum_is_right(evidence, key, edit):
    certificate = evidence["certificate"]
    certificate[key] = edit(certificate[key])
    certificate["sha256"] = digest(certificate)
    (finding,) = recheck_stored({"certificate": certificate}, "run")
    assert finding.unanswered


def test_an_edit_that_the_proof_survives_is_noticed(evidence):
    evidence["certificate"]["weights"] = evidence["certificate"]["centre"]
    (finding,) = recheck_stored(evidence, "run")
    assert finding.unanswered
    assert "edited" in finding.summary


@pytest.mark.parametrize(
    ("key", "factor"),
    [("mu", 2), ("radius", 0.5), ("radius", 100), ("weight_bound", 0.9), ("closing_rate", 2), ("cycle", 0)],
)
def test_a_quoted_figure_must_follow_from_the_certificate(evidence, key, factor):
    evidence[key] *= factor
    (finding,) = recheck_stored(evidence, "run")
    assert finding.unanswered
    assert key in finding.summary


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("format", 2),
        ("inputs", []),
        ("inputs", [[1, 2], [3]]),
        ("targets", [1.0]),
        ("weights", [None] * 5),
        ("centre", ["one"] * 5),
        ("shape", 1),
        ("scale", float("nan")),
        ("scale", 1e999),
        ("hidden", True),
        ("hidden", 0),
        ("cycle", 1.5),
        ("penalty", -1),
        ("output_bias", "yes"),
        ("method", ["fixed"]),
        ("g", 3),
    ],
)
def test_malformed_data_is_bad_input(evidence, key, value):
    evidence["certificate"][key] = value
    with pytest.raises(InputError, match=key):
        recheck_stored(evidence, "run")


@pytest.mark.parametrize("evidence", [None, {}, {"certificate": []}, {"certificate": {}}])
def test_so_is_a_missing_certificate(evidence):
    with pytest.raises(InputError, match="certificate"):
        recheck_stored(evidence, "run")
