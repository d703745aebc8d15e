"""Several reports as one: verdicts side by side, curves overlaid, and bands over seeds."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from backproof.checks.exhibits import Exhibit, Listing, Plot, Table
from backproof.checks.findings import Finding, Verdict, counted
from backproof.impl.files import plain
from backproof.reports.overlay import overlay
from backproof.reports.report import Report
from backproof.reports.results import RUN
from backproof.reports.text import cell

# Runs that differ only in these inputs belong to the same experiment.
_INCIDENTAL = ("seed", "seeds", "save_trace", "counts", "runs")
# Inputs that follow from others, and so make poor labels.
_DERIVED = ("samples", "features", "data_sha256")
# Past this many runs, the seeds of one experiment share a column of verdicts.
_MOST_COLUMNS = 5
_LONGEST_LABEL = 40
_VERDICTS = "Verdicts"


class Compared(NamedTuple):
    """`group` names the experiment, which several seeds may share, and `label` this one run of it."""

    report: Report
    group: str
    label: str


def compared(reports: Sequence[Report], names: Sequence[str | None] = ()) -> Report:
    """One report with every run's findings, and so the worst exit status. `names` may label the runs."""
    runs = _labelled(reports, names or [None] * len(reports))
    exhibits = _merged_exhibits(runs)
    findings = [_of_run(finding, run) for run in runs for finding in run.report.findings]
    # A claim's merged exhibits are shown below its last finding.
    for claim, i in {finding.claim: i for i, finding in enumerate(findings)}.items():
        findings[i] = replace(findings[i], exhibits=[*findings[i].exhibits, *exhibits.get(claim, ())])
    shared = _common([report.inputs for report in reports])
    own = {run.label: {k: v for k, v in run.report.inputs.items() if k not in shared} for run in runs}
    choices = Counter(choice for report in reports for choice in dict.fromkeys(report.choices))
    is_seeds = len(runs) > 1 and not runs[0].group
    return Report(
        f"{reports[0].title}, over {len(runs)} seeds"
        if is_seeds
        else f"Comparison of {counted(len(runs), 'report')}",
        findings,
        _common([report.headline for report in reports]),
        [_verdicts(runs), *_differences(runs), *exhibits.get(None, ())],
        shared | {"runs": own},
        [choice for choice, count in choices.items() if count == len(runs)]
        + [
            f"{run.label}: {choice}"
            for run in runs
            for choice in run.report.choices
            if choices[choice] < len(runs)
        ],
        command="\n".join(dict.fromkeys(report.command for report in reports if report.command)) or None,
        partial=any(report.partial or not report.findings for report in reports),
        versions={
            name: " and ".join(
                dict.fromkeys(each.versions[name] for each in reports if name in each.versions)
            )
            for report in reports
            for name in report.versions
        },
        answer=_answer(runs),
    )


def _common(mappings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {
        key: value
        for key, value in mappings[0].items()
        if all(key in other and plain(other[key]) == plain(value) for other in mappings)
    }


def _settings(report: Report) -> dict[str, Any]:
    settings = {key: plain(value) for key, value in report.inputs.items() if key not in _INCIDENTAL}
    # The default schedule is scaled to the starting weights, so it differs between seeds of one experiment.
    if any(f"schedule is {settings.get('schedule')}" in choice for choice in report.choices):
        settings["schedule"] = "default"
    return settings


def _labelled(reports: Sequence[Report], names: Sequence[str | None]) -> list[Compared]:
    settings = [*map(_settings, reports)]
    experiments = [
        json.dumps([report.title, each], sort_keys=True, default=str)
        for report, each in zip(reports, settings, strict=True)
    ]
    members: dict[tuple[str, int], list[int]] = {}
    repeats: Counter[tuple[str, int | None]] = Counter()
    for i, (experiment, report) in enumerate(zip(experiments, reports, strict=True)):
        # The same seed again, perhaps from another version of the code, is another experiment.
        repeats[experiment, report.seed] += 1
        members.setdefault((experiment, repeats[experiment, report.seed]), []).append(i)
    groups = [*members.values()]
    labels = (
        [""] if len(groups) == 1 and len(reports) > 1 else _group_labels(groups, reports, settings, names)
    )
    runs = {
        i: Compared(
            reports[i], label, ", ".join(filter(None, [label, f"seed {reports[i].seed}" * (len(group) > 1)]))
        )
        for label, group in zip(labels, groups, strict=True)
        for i in group
    }
    return [*runs.values()]


def _group_labels(
    groups: Sequence[Sequence[int]],
    reports: Sequence[Report],
    settings: Sequence[Mapping[str, Any]],
    names: Sequence[str | None],
) -> list[str]:
    """Label the groups by file name, else by settings, else by title: the first that tells them apart."""
    shared = {*_common(settings), *_DERIVED}
    options = [
        [(names[group[0]] or "") * (len(group) == 1) for group in groups],
        [
            ", ".join(
                f"{key}={cell(value)}" for key, value in settings[group[0]].items() if key not in shared
            )
            for group in groups
        ],
        [reports[group[0]].title for group in groups],
    ]
    for labels in options:
        if len(set(labels)) == len(labels) and all(0 < len(label) <= _LONGEST_LABEL for label in labels):
            return labels
    return [f"run {i + 1}" for i in range(len(groups))]


def _of_run(finding: Finding, run: Compared) -> Finding:
    label = ", ".join(filter(None, [run.label, str(finding.evidence.get(RUN, ""))]))
    return replace(
        finding,
        subject=f"{run.label}, {finding.subject}",
        evidence={**finding.evidence, RUN: label},
        exhibits=[
            replace(each, title=f"{run.label}: {each.title}")
            for each in finding.exhibits
            if isinstance(each, Listing) and not finding.holds
        ],
    )


def _merged_exhibits(runs: Sequence[Compared]) -> dict[str | None, list[Exhibit]]:
    """The runs' plots and tables, merged where their titles and axes or columns match.

    The keys are claims. None is the key of the exhibits that concern a whole report.
    """
    alike: dict[tuple[str | None, tuple[Any, ...], int], list[tuple[Compared, Any]]] = {}
    for run in runs:
        seen: Counter[Any] = Counter()
        owned = [(finding.claim, each) for finding in run.report.findings for each in finding.exhibits]
        for claim, each in [*((None, each) for each in run.report.exhibits), *owned]:
            if isinstance(each, Plot):
                shape: tuple[Any, ...] = (Plot, each.title, each.x_label, each.y_label)
            elif isinstance(each, Table) and each.title != _VERDICTS:
                shape = (Table, each.title, *each.columns)
            else:
                continue
            seen[claim, shape] += 1
            alike.setdefault((claim, shape, seen[claim, shape]), []).append((run, each))
    merged: dict[str | None, list[Exhibit]] = {}
    for (claim, *_), found in alike.items():
        if isinstance(first := found[0][1], Plot):
            groups: dict[str, list[Plot]] = {}
            for run, plot in found:
                groups.setdefault(run.group, []).append(plot)
            merged.setdefault(claim, []).append(overlay(groups))
        elif len(found) == len(runs) and all(plain(each.rows) == plain(first.rows) for _, each in found):
            merged.setdefault(claim, []).append(first)
        else:
            rows = [[run.label, *row] for run, table in found for row in table.rows]
            heading = "report" if "run" in first.columns else "run"
            merged.setdefault(claim, []).append(replace(first, columns=[heading, *first.columns], rows=rows))
    return merged


def _claims(runs: Sequence[Compared]) -> dict[str, list[Finding | None]]:
    """Each run's least favourable finding on each claim."""
    checked = [{finding.claim for finding in run.report.findings} for run in runs]
    return {
        claim: [run.report[claim] if claim in own else None for run, own in zip(runs, checked, strict=True)]
        for claim in dict.fromkeys(finding.claim for run in runs for finding in run.report.findings)
    }


def _verdicts(runs: Sequence[Compared]) -> Table:
    columns = [run.label if len(runs) <= _MOST_COLUMNS else run.group or "all seeds" for run in runs]
    rows = []
    for claim, findings in _claims(runs).items():
        counts: dict[str, Counter[Verdict | None]] = {column: Counter() for column in columns}
        for column, finding in zip(columns, findings, strict=True):
            counts[column][finding.verdict if finding else None] += 1
        rows.append([claim, *map(_verdict_cell, counts.values())])
    caption = (
        "Where a run has several findings on a claim, this is the least favourable. A dash: not checked."
    )
    return Table(_VERDICTS, caption, ["claim", *dict.fromkeys(columns)], rows)


def _verdict_cell(verdicts: Counter[Verdict | None]) -> str | None:
    if len(verdicts) == 1:
        return next(iter(verdicts))
    return ", ".join(f"{count} {verdict or 'not checked'}" for verdict, count in verdicts.most_common())


def _differences(runs: Sequence[Compared]) -> list[Table]:
    """A table of the settings and headline figures in which the runs differ, if there are any."""
    figures = [{**_settings(run.report), **run.report.headline} for run in runs]
    shared = _common(figures)
    keys = [key for key in dict.fromkeys(key for each in figures for key in each) if key not in shared]
    keys = [key for key in keys if key not in ("schedule", *_DERIVED)]
    rows = [[run.label, *map(each.get, keys)] for run, each in zip(runs, figures, strict=True)]
    return [Table("The runs", "The settings and figures that differ.", ["run", *keys], rows)] if keys else []


def _answer(runs: Sequence[Compared]) -> str:
    """The runs' opening sentences (`Report.answer`). Each qualifies its run's verdicts, so all are kept."""
    answers = {run.label: run.report.answer for run in runs}
    if len(set(answers.values())) == 1:
        return runs[0].report.answer
    return " ".join(f"{label}: {answer}" for label, answer in answers.items() if answer)
