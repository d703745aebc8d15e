import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from xml.etree import ElementTree

import pytest
from support import IRIS, IRIS_FLAGS

import backproof

QUICK = ["--hidden", "2", "--cycles", "20"]


def test_demo(command, tmp_path):
    status, output, _ = command("demo")
    assert status == 0
    assert "lemma-4.5.local" in output
    assert "Fisher" in (tmp_path / "backproof-demo.html").read_text(encoding="utf-8")


def test_verify_writes_every_format_and_keeps_stdout_for_json(command, tmp_path):
    outputs = ["--json", "-", "--html", "r.html", "--junit", "r.xml", "--save-trace", "run.npz"]
    status, output, table = command("verify", *IRIS_FLAGS, *QUICK, "-g", "-tanh(t)", *outputs)
    report = json.loads(output)
    assert (status, report["format"], report["seed"], report["inputs"]["g"]) == (0, 1, 0, "-tanh(t)")
    assert report["versions"]["backproof"] == version("backproof")
    assert all(
        finding.keys() >= {"claim", "subject", "verdict", "summary", "evidence"}
        for finding in report["findings"]
    )
    assert len(ElementTree.parse(tmp_path / "r.xml").findall(".//testcase")) == len(report["findings"])
    assert "Wrote r.html" in table
    assert command("trace", "run.npz")[0] == 0


def test_flags_override_an_experiment_file(command, tmp_path):
    (tmp_path / "study").mkdir()
    shutil.copy(IRIS, tmp_path / "study")
    settings = 'data = "iris.csv"\ntarget = "petal_width"\ndrop = ["species"]\n'
    settings += 'hidden = 2\ncycles = 20\nbias = false\njson = "r.json"'
    (tmp_path / "study" / "experiment.toml").write_text(settings)
    assert command("verify", "study/experiment.toml", "--cycles", 5)[0] == 0
    from_flags = json.loads(
        command("verify", *IRIS_FLAGS, "--hidden", 2, "--cycles", 5, "--no-bias", "--json", "-")[1]
    )
    assert json.loads((tmp_path / "study" / "r.json").read_text())["findings"] == from_flags["findings"]


def test_a_constant_column_changes_nothing(command, tmp_path):
    header, *rows = IRIS.read_text().splitlines()
    (tmp_path / "iris.csv").write_text("\n".join([f"site,{header}", *(f"7,{row}" for row in rows)]))
    found, clean = (
        json.loads(command("verify", *IRIS_FLAGS, *QUICK, *data, "--json", "-")[1])
        for data in (["--data", "iris.csv"], [])
    )
    assert found["findings"] == clean["findings"]
    assert "The column 'site' is constant, and is left out." in found["choices"]


def test_expect_pins_a_result(command):
    flags = ["verify", *IRIS_FLAGS, *QUICK, "--schedule", "0.001"]
    assert [
        command(*flags, *pin)[0] for pin in ([], ["--expect", "A2=refuted"], ["--expect", "A2=proved"])
    ] == [1, 0, 1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target", "petal_widht"], "Did you mean 'petal_width'"),
        (["--data", "absent.csv"], "Cannot read absent.csv"),
        (["--data", "."], "not an ordinary file"),
        (["-g", "tanh(t"], "column"),
        (["--expect", "A2"], "A2=refuted"),
        (["--html", "absent/report.html"], "Cannot write absent/report.html"),
        (["--save-trace", "absent/run.npz"], "Cannot write"),
        (["--html", IRIS], "overwrite"),
        (["--html", "a", "--json", "a"], "overwrite"),
        (["absent.toml"], "Cannot read absent.toml"),
    ],
)
def test_bad_input_stops_before_any_training(command, monkeypatch, flags, message):
    monkeypatch.setattr("backproof.api.verify.verify_case", pytest.fail)
    status, output, error = command("verify", *IRIS_FLAGS, *flags)
    assert (status, output) == (2, "")
    assert message in error


def test_the_help_and_the_import_load_nothing_heavy():
    script = (
        "import sys, backproof.cli; assert not {'numpy', 'rich', 'pytest'} & set(sys.modules); "
        "backproof.cli.main()"
    )
    assert (
        "verify"
        in subprocess.run(
            [sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True
        ).stdout
    )


def test_every_public_name_resolves():
    assert all(getattr(backproof, name) for name in [*backproof.__all__, "strategies"])


def test_two_runs_at_once_in_an_ascii_locale(tmp_path):
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    arguments = [sys.executable, "-m", "backproof", "verify", *IRIS_FLAGS, *QUICK, "--html", "report.html"]
    runs = [
        subprocess.Popen(arguments, cwd=tmp_path, env=ascii_only, stdout=subprocess.PIPE) for _ in range(2)
    ]
    assert all(b"Nothing is refuted" in run.communicate()[0] and run.returncode == 0 for run in runs)
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]
    assert (tmp_path / "report.html").read_text(encoding="utf-8").rstrip().endswith("</html>")
