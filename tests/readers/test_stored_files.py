"""Experiment files, cases and reports: a stored file of each format opens, and a damaged one is refused."""

import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import IRIS, TESTS, small_case

import backproof
from backproof import InputError
from backproof.readers.case import StoredCase, parse_case, write_case
from backproof.readers.experiment import read_experiment
from backproof.readers.report import parse_report

STORED = TESTS / "stored"


def test_an_experiment_of_format_1(tmp_path):
    shutil.copy(IRIS, tmp_path)
    report = backproof.verify(shutil.copy(STORED / "experiment-1.toml", tmp_path), seed=4)
    expected = {
        "g": "t*sigmoid(1.5*t)",
        "hidden": 3,
        "bias": False,
        "method": "fixed",
        "cycles": 20,
        "seed": 4,
    }
    assert {name: report.inputs[name] for name in expected} == expected
    assert (report["A2"].verdict, report.exit_status) == ("refuted", 0)
    assert (tmp_path / "report.json").exists()


def test_a_case_of_format_1():
    assert backproof.replay(STORED / "case-1.json")["lemma-4.4.local"].verdict == "refuted"
    assert (
        backproof.replay(STORED / "case-1.json", trainer="backproof.impl.trainers:reference").exit_status == 0
    )


def test_a_report_of_format_1_opens_whole():
    report = backproof.load_report(STORED / "report-1.json")
    assert json.loads(report.to_json()) == json.loads((STORED / "report-1.json").read_text())
    assert "<svg" in report.to_html()


def test_an_experiment_as_people_type_it(tmp_path):
    (tmp_path / "e.toml").write_bytes(
        '\ufeff[verify]\r\nHidden = 4.0\r\nNo-Bias = true\r\ndrop = "a"\r\n'.encode()
    )
    assert read_experiment(tmp_path / "e.toml") == {"hidden": 4, "bias": False, "drop": ["a"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hiden = 3", "Did you mean 'hidden'"),
        ('cycles = "3"', "a whole number"),
        ("hidden = true", "a whole number"),
        ("g = tanh", "line 1"),
        ("penalty = 0,01", "not valid TOML"),
        ("bias = true\nno_bias = true", "twice"),
        ("format = 2", "Upgrade"),
    ],
)
def test_a_bad_experiment_is_refused(tmp_path, text, message):
    (tmp_path / "e.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_experiment(tmp_path / "e.toml")


@pytest.mark.parametrize("name", ["iris.csv", "IRIS.CSV.GZ", "iris.xlsx"])
def test_a_table_in_place_of_an_experiment_is_pointed_to_its_flag(command, tmp_path, name):
    (tmp_path / name).write_text("a,y\n1,2\n")
    status, _, error = command("verify", name)
    assert (status, "--data FILE --target COLUMN" in error) == (2, True)


def test_a_case_is_stored_to_the_last_bit(tmp_path):
    case = small_case("elu(t/3)", "sigmoid", biases=True, penalty=0.1)
    write_case(tmp_path / "case.json", StoredCase(case))
    again = parse_case("case.json", json.loads((tmp_path / "case.json").read_text())).case
    assert (str(again.g), again.f, again.schedule, again.objective.penalty) == (
        str(case.g),
        case.f,
        case.schedule,
        0.1,
    )
    for name in ("inputs", "targets", "start", "rates", "orders"):
        np.testing.assert_array_equal(getattr(again, name), getattr(case, name))


def test_recorded_weights_are_checked_even_if_their_trainer_has_no_name(tmp_path):
    data = json.loads((STORED / "case-1.json").read_text()) | {"trainer": None}
    (tmp_path / "case.json").write_text(json.dumps(data))
    assert backproof.replay(tmp_path / "case.json")["trainer.step"].verdict == "refuted"


def test_a_case_never_runs_the_code_that_it_names(tmp_path):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    data = json.loads((STORED / "case-1.json").read_text()) | {"trainer": f"{tmp_path / 'trap.py'}:train"}
    (tmp_path / "case.json").write_text(json.dumps(data))
    assert backproof.replay(tmp_path / "case.json").exit_status == 1
    assert not (tmp_path / "ran").exists()


JUNK = st.recursive(
    st.sampled_from([None, True, 0, -1, 2, 10**400, 1e308, float("nan"), "", "t", "random", "inf"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["paths", "eps", "kind"]), inner)
    ),
    max_leaves=5,
)


@pytest.mark.parametrize(("name", "parse"), [("case-1.json", parse_case), ("report-1.json", parse_report)])
@settings(max_examples=300)
@given(data=st.data())
def test_a_damaged_file_opens_or_is_refused(name, parse, data):
    content = json.loads((STORED / name).read_text())
    key = data.draw(st.sampled_from(sorted(content)))
    if data.draw(st.booleans()):
        content[key] = data.draw(JUNK)
    else:
        del content[key]
    with suppress(InputError):
        assert parse(name, content) is not None


@pytest.mark.parametrize(
    "text", ["", "[1]", "{", "[" * 100_000, '{"format": 9}', '{"format": 1, "findings": []}']
)
def test_replay_refuses_what_is_no_case(command, tmp_path, text):
    (tmp_path / "case.json").write_text(text)
    status, _, error = command("replay", "case.json")
    assert status == 2
    assert error.startswith("error: case.json")


@pytest.mark.parametrize("value", ["9" * 400, "nan"], ids=["huge", "nan"])
def test_a_setting_that_no_float_can_compare_is_refused(tmp_path, value):
    (tmp_path / "run.toml").write_text(f"momentum = {value}")
    with pytest.raises(InputError, match="Give a number from 0"):
        backproof.verify(tmp_path / "run.toml", data=IRIS, target="species")
