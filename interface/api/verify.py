"""`verify` and `demo`: train a network, and check the theory along the run."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib.resources import as_file, files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from backproof.api.experiment import MAX_CYCLES, Settings, build_case, training_set
from backproof.api.lemmas import Lemmas, named_lemmas
from backproof.checks.findings import Verdict
from backproof.checks.run.effort import THOROUGH
from backproof.checks.run.training import Checked
from backproof.checks.run.verification import verify_case
from backproof.impl.backprop import Backprop
from backproof.impl.case import Case
from backproof.impl.files import PathLike, check_folder, check_outputs, check_writable
from backproof.impl.garbage import seldom_swept
from backproof.impl.processes import spread
from backproof.impl.protection import reserving
from backproof.impl.pulse import guarded
from backproof.impl.rules import sgd
from backproof.impl.training import paths
from backproof.readers.arguments import assignments, real, whole
from backproof.readers.case import FAILURES
from backproof.readers.experiment import OUTPUTS, read_experiment
from backproof.readers.training_set import TrainingSet
from backproof.reports.report import Report
from backproof.theory.errors import InputError
from backproof.theory.formulas.formula import Formula
from backproof.theory.objective import HALF_SQUARE, SQUARED

if TYPE_CHECKING:
    from backproof.checks.run.conjectures import Conjectures

_DEEP_DEMO: dict[str, Any] = {"target": "species", "hidden": (16, 16), "batch_size": 10, "momentum": 0.9}


def verify(
    inputs: Any = None,
    targets: Any = None,
    *,
    data: PathLike | None = None,
    target: str | Sequence[str] | None = None,
    drop: Sequence[str] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    hidden: int | Sequence[int] | str | None = None,
    g: str | Formula | None = None,
    f: str | Formula | None = None,
    loss: str | Formula | None = None,
    schedule: str | float | Formula | None = None,
    params: Mapping[str, str | float] | None = None,
    adaptive: float | None = None,
    method: str | None = None,
    batch_size: int | None = None,
    momentum: float | None = None,
    nesterov: bool | None = None,
    cycles: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    penalty: float | str | Formula | None = None,
    bias: bool | None = None,
    scale: bool | None = None,
    digits: int | None = None,
    rerun: int | str | None = None,
    certify: bool | None = None,
    certify_seconds: float | None = None,
    save_trace: PathLike | None = None,
    lemmas: Lemmas | None = None,
    rule: Any = None,
    failures: PathLike | None = None,
) -> Report:
    """Train on `inputs` (J × p) and `targets` (J or J × outputs), or on `target` of the file `data`.

    The path of an experiment file may stand in place of the arrays; keywords then override it. Each
    keyword is the flag of `backproof verify` by that name, and None leaves the choice to backproof: 8 tanh
    units, a linear output, biases, a shuffled order, seed 0, scaled data and a stable (A2) schedule.
    Your own `lemmas` are checked along the run too. `rule` replaces the gradient step, and the built-in
    lemmas are then skipped.
    """
    given = {
        name: value
        for name, value in locals().items()
        if value is not None and name not in ("inputs", "targets")
    }
    if not isinstance(inputs, str | os.PathLike):
        return _verify(inputs, targets, Settings(**given), given)
    stored = read_experiment(inputs)
    outputs = {kind: stored.pop(kind) for kind in OUTPUTS if kind in stored}
    outputs = {kind: path for kind, path in outputs.items() if path != "-"}
    expected = assignments(stored.pop("expect", None), "expect", "A2=refuted")
    if "param" in stored:
        stored["params"] = assignments(stored.pop("param"), "param", "beta=1.5")
    check_outputs(outputs)
    with reserving(outputs):
        report = _verify(None, targets, Settings(**stored | given), stored | given).expecting(expected)
    report.save(**outputs)
    return report


def demo(*, deep: bool = False) -> Report:
    """Verify a run on Fisher's irises that predicts the petal width from the other three measurements.

    The `deep` one tells the species apart, with two hidden layers, mini-batches and momentum.
    """
    with as_file(files("backproof") / "data" / "iris.csv") as path:
        report = (
            verify(data=path, **_DEEP_DEMO)
            if deep
            else verify(data=path, target="petal_width", drop=["species"])
        )
    credit = "The data are R. A. Fisher's (1936), from the UCI Machine Learning Repository, under CC BY 4.0."
    inputs, command = {**report.inputs, "data": "iris.csv"}, "backproof demo" + " --deep" * deep
    return replace(report, inputs=inputs, choices=[credit, *report.choices], command=command)


@seldom_swept()
def _verify(inputs: Any, targets: Any, settings: Settings, given: Mapping[str, Any]) -> Report:
    if settings.save_trace is not None:
        check_writable(settings.save_trace, "trace")
    own, conjectures = named_lemmas(settings.lemmas), None
    if own or settings.rule is not None:
        from backproof.api.conjectures import read_conjectures

        conjectures = read_conjectures(own, settings.rule)
        check_folder(settings.failures or FAILURES)
        if conjectures.rule_name and (settings.certify or settings.save_trace):
            raise InputError(
                "--certify and --save-trace work only with backproof's own update. "
                "Leave them out, or leave out --rule."
            )
        names: dict[str, Any] = {"lemmas": [place or name for name, (_, place) in own.items()]}
        names |= {"rule": settings.rule if isinstance(settings.rule, str) else conjectures.rule_name}
        settings, given = replace(settings, **names), {**given, **{k: v for k, v in names.items() if v}}
    if settings.seeds == 1:
        report = _one_run(training_set(inputs, targets, settings), settings, conjectures)
        return replace(report, command=_call(given))
    from backproof.api.compare import MAX_RUNS, over_seeds

    first, count = (
        whole("seed", settings.seed, 0, 2**63 - 1 - MAX_RUNS),
        whole("seeds", settings.seeds, 1, MAX_RUNS),
    )
    if settings.save_trace is not None:
        raise InputError("A trace holds one run. Leave out --seeds, or --save-trace.")
    data = training_set(inputs, targets, settings)
    run, seeds = partial(_seeded_run, data, settings, conjectures), range(first, first + count)
    # The first run loads what the others need. A user's own code stays in this process.
    runs = [run(first), *(map if conjectures else spread)(run, seeds[1:])]
    return replace(over_seeds(runs), command=_call(given))


def _seeded_run(
    data: TrainingSet, settings: Settings, conjectures: "Conjectures | None", seed: int
) -> Report:
    return _one_run(data, replace(settings, seed=seed, seeds=1), conjectures)


def _one_run(data: TrainingSet, settings: Settings, conjectures: "Conjectures | None") -> Report:
    digits, rerun = whole("digits", settings.digits, 20, 1000), _rerun_cycles(settings.rerun)
    seconds = real("certify_seconds", settings.certify_seconds, 0.1, 1e6) if settings.certify else None
    with guarded() if conjectures else nullcontext():
        case, choices = build_case(data, settings, conjectures.rule if conjectures else sgd)
    if settings.save_trace is not None:
        from backproof.impl.trace import check_trace_size, write_trace

        check_writable(settings.save_trace, "trace")
        check_trace_size(case)
        write_trace(settings.save_trace, case, paths(case))
    source = Path(settings.data).name if settings.data else f"{case.objective.samples:,} samples"
    subject, effort = (
        f"{case.objective.architecture} network on {source}",
        replace(THOROUGH, digits=digits, rerun_cycles=rerun),
    )
    own_schedule = settings.schedule is not None or settings.adaptive is not None
    checked = verify_case(case, subject, effort, certify_within=seconds, own_schedule=own_schedule)
    headline = data.headline | _described(case, settings) | checked.headline
    findings, exhibits, answer = checked.findings, checked.exhibits, ""
    if conjectures:
        from backproof.api.conjectures import along_run

        findings = [*findings, *along_run(conjectures, case, subject, settings.failures or FAILURES)]
        exhibits += conjectures.listings
        headline |= {"update rule": name} if (name := conjectures.rule_name) else {}
    if data.classes and (accuracy := _accuracy(case, checked)) is not None:
        headline["accuracy"] = f"{accuracy:.1%} on the training data"
        findings = [
            replace(f, evidence={**f.evidence, "accuracy": accuracy}) if f.claim == "decay" else f
            for f in findings
        ]
    for proof in (f.evidence for f in findings if f.claim == "convergence" and f.verdict == Verdict.PROVED):
        answer = f"Convergence is proved for η_m = {proof['schedule']}, from cycle {proof['cycle']:,} on"
        answer += "." if own_schedule else ", and not for the run's own schedule."
        headline = {"proved rate": proof["schedule"]} | {
            "rate of the run" if name == "rate" else name: text for name, text in headline.items()
        }
    inputs = _inputs(data, case, settings)
    return Report(
        f"Training run: {subject}",
        findings,
        headline,
        exhibits,
        inputs,
        choices,
        case.batching.seed,
        answer=answer,
    )


def _described(case: Case, settings: Settings) -> dict[str, str]:
    objective, size = case.objective, case.batching.size or 1
    shape = objective.penalty_shape
    optional = {
        "loss": objective.loss != SQUARED and case.loss,
        "penalty": objective.penalty
        and (f"½ × {objective.penalty:g} ‖w‖²" if shape == HALF_SQUARE else f"Σ {shape}")
        + " for each sample",
        "batch size": size > 1 and f"{size:,}",
        "momentum": case.momentum and f"{case.momentum:g}{', Nesterov' * case.nesterov}",
    }
    rate = f"adaptive, ±{settings.adaptive:g}" if case.schedule is None else str(case.schedule)
    shown = {"g": str(case.g), "f": str(case.f), "rate": rate, "method": case.batching.method}
    return shown | {name: str(text) for name, text in optional.items() if text}


def _accuracy(case: Case, checked: Checked) -> float | None:
    """The share of the samples whose largest output is that of their class, at the end of the run."""
    if checked.run is None or checked.run.tally.blow_up:
        return None
    outputs = Backprop(case.objective).forward(checked.run.checkpoints[-1][1], order=0).output
    return float((outputs.argmax(axis=1) == case.objective.targets.argmax(axis=1)).mean())


def _rerun_cycles(rerun: int | str | None) -> int | None:
    if isinstance(rerun, str):
        rerun = (
            MAX_CYCLES
            if rerun.strip().lower() == "all"
            else int(rerun)
            if rerun.strip().isdecimal()
            else rerun
        )
    return None if rerun is None else whole("rerun, unless it is 'all',", rerun, 1, MAX_CYCLES)


def _inputs(data: TrainingSet, case: Case, settings: Settings) -> dict[str, Any]:
    digest = hashlib.sha256(data.inputs.tobytes() + data.targets.tobytes()).hexdigest()
    given = {name: _plain(value) for name, value in vars(settings).items() if value is not None}
    given = {name: value for name, value in given.items() if value not in ([], {})}
    objective = case.objective
    given |= {
        "hidden": [*objective.hidden] if objective.hidden[1:] else objective.hidden[0],
        "loss": case.loss,
    }
    given["penalty"] = (
        objective.penalty if objective.penalty_shape == HALF_SQUARE else str(objective.penalty_shape)
    )
    if len(data.target_names) == 1 and isinstance(given.get("target"), list):
        given["target"] = given["target"][0]
    chosen = {"g": str(case.g), "f": str(case.f), "method": case.batching.method, "cycles": case.cycles}
    chosen |= {"schedule": str(case.schedule)} if case.schedule else {}
    return (
        given | chosen | {"samples": len(data.targets), "features": data.input_names, "data_sha256": digest}
    )


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | np.ndarray):
        return np.asarray(value).tolist()
    return str(value) if isinstance(value, Formula | os.PathLike) else value


def _call(given: Mapping[str, Any]) -> str:
    arguments = [f"{name}={_plain(value)!r}" for name, value in given.items()]
    return (
        f"backproof.verify({', '.join(arguments if 'data' in given else ['inputs', 'targets', *arguments])})"
    )
