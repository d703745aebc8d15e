"""The pytest plugin. pytest loads it on every run, so it imports nothing heavy until a test asks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING, Any

import pytest

from backproof.api.profiles import DEFAULT_PROFILE, PROFILES

if TYPE_CHECKING:
    from backproof.reports.report import Report

_PENDING = pytest.StashKey[list["Report"]]()


class _PlainImports:
    """Imports backproof's modules without pytest's rewriting of asserts, which would take seconds."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("backproof.") else None


def parametrize_with_claims(trainer: Any = None, **options: Any) -> pytest.MarkDecorator:
    """One test for each claim, all from one campaign. The test takes `check`, and calls it.

    The arguments are those of `backproof.test`, such as `lemmas`. The `--backproof-…` options of pytest
    override them.
    """
    return pytest.mark.backproof.with_args(trainer=trainer, **options)


@dataclass
class _Campaign:
    config: pytest.Config
    options: dict[str, Any]

    @cached_property
    def report(self) -> Report:
        from backproof.api.campaign import test

        given = {
            name: self.config.getoption(f"backproof_{name}")
            for name in ("profile", "examples", "seed", "jobs")
        }
        options: dict[str, Any] = self.options | ({"examples": None} if given["profile"] else {})
        if hasattr(self.config, "workerinput"):
            # xdist already uses the cores.
            options.setdefault("jobs", 1)
        report = test(**options | {name: value for name, value in given.items() if value is not None})
        self.config.stash[_PENDING].append(report)
        if report.partial:
            raise KeyboardInterrupt
        return report


@dataclass(frozen=True)
class Check:
    """Fails if its claim is refuted or goes unanswered, and skips if no case could check it."""

    claim: str
    _campaign: _Campaign

    def __call__(self) -> None:
        __tracebackhide__ = True
        report = self._campaign.report
        finding = report[self.claim]
        replace(report, findings=[finding]).raise_if_refuted()
        if not finding.holds:
            pytest.skip(f"{finding.verdict}: {finding.summary}")

    def __repr__(self) -> str:
        return f"<check of {self.claim}>"


@pytest.fixture
def backproof_report(request: pytest.FixtureRequest) -> Callable[[Report], None]:
    """A function that adds any report to `--backproof-html`, and fails the test if it is refuted."""

    def add(report: Report) -> None:
        __tracebackhide__ = True
        request.config.stash[_PENDING].append(report)
        report.raise_if_refuted()

    return add


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("backproof")
    group.addoption("--backproof-html", metavar="FILE", help="write backproof's HTML report")
    group.addoption(
        "--backproof-profile", choices=list(PROFILES), help=f"how many cases (default: {DEFAULT_PROFILE})"
    )
    group.addoption("--backproof-examples", type=int, metavar="N", help="how many cases, as a number")
    group.addoption("--backproof-seed", type=int, metavar="S", help="the campaign's seed (default: 0)")
    group.addoption("--backproof-jobs", type=int, metavar="N", help="processes for each campaign")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "backproof: a test made by backproof.parametrize_with_claims")
    config.stash[_PENDING] = []
    sys.meta_path.insert(0, finder := _PlainImports())
    config.add_cleanup(lambda: sys.meta_path.remove(finder))
    # Under xdist, the workers send their reports, and only the controller writes.
    if (path := config.getoption("backproof_html")) and not hasattr(config, "workerinput"):
        from backproof.api.collector import Collector

        config.pluginmanager.register(Collector(config.invocation_params.dir / path, config))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if marker := metafunc.definition.get_closest_marker("backproof"):
        from backproof.checks.campaign.claims import claims_checked

        campaign = _Campaign(metafunc.config, dict(marker.kwargs))
        trainer, fault = marker.kwargs.get("trainer"), marker.kwargs.get("fault")
        if isinstance(trainer, str) or fault:
            from backproof.api.trainers import named_trainer

            trainer = named_trainer(trainer, fault).trainer
        ways = (
            marker.kwargs.get("deep") or None,
            marker.kwargs.get("supports"),
            getattr(trainer, "supports", None),
        )
        claims = claims_checked(own_trainer=trainer is None, layered=any(way is not None for way in ways))
        if lemmas := marker.kwargs.get("lemmas"):
            from backproof.api.lemmas import lemma_claims

            claims = (*(claims if trainer else ()), *lemma_claims(lemmas))
        metafunc.parametrize("check", [Check(claim, campaign) for claim in claims], ids=claims)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    """Reports travel with the test's result, which is what xdist carries between processes."""
    result = yield
    if pending := item.config.stash[_PENDING]:
        if item.config.getoption("backproof_html"):
            from backproof.impl.protection import PROTECTED

            result.backproof_reports = [report.to_json() for report in pending]
            result.backproof_files = [(str(file), kind) for file, kind in PROTECTED.items()]
        pending.clear()
    return result
