"""Runs a plan's shards: in this process, on several cores, or on a Dask cluster."""

import threading
from collections.abc import Generator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from backproof.checks.campaign.examine import Examined
from backproof.checks.campaign.failures import Failures
from backproof.checks.campaign.isolation import Isolation, pickled_trainer
from backproof.checks.campaign.shards import Extreme, Plan, Shard, run_shard
from backproof.checks.findings import Finding
from backproof.checks.progress import progress
from backproof.checks.run.compiling import compile_loop
from backproof.impl.case import Case
from backproof.impl.garbage import seldom_swept
from backproof.impl.processes import Workers
from backproof.impl.trainers import Trainer
from backproof.theory.errors import Accident, InputError
from backproof.theory.gradients import derivation

Shards = Generator[Shard, None, None]
_DASK_THREAD = threading.local()


class Finished(NamedTuple):
    """The first shards of a plan. They are all of them, unless a failure, Ctrl-C or an accident came."""

    shards: list[Shard]
    interrupted: bool = False
    accident: Accident | None = None


def run_shards(plan: Plan, *, jobs: int | None = 1) -> tuple[list[Shard], bool]:
    """Every shard of one of backproof's own trainers, and whether Ctrl-C cut that short."""
    with Isolation(plan.trainer, jobs, len(plan.shards)) as isolation:
        finished = run_plan(plan, isolation)
    return finished.shards, finished.interrupted


def run_plan(
    plan: Plan, isolation: Isolation, cluster: str | None = None, *, stop_early: bool = False
) -> Finished:
    """`stop_early` ends it with the first shard that has a wrong step. Shards are taken in order, so the
    result is the same on any number of processes."""
    done: list[Shard] = []
    source = _on_cluster(plan, cluster) if cluster else _on_cores(plan, isolation)
    try:
        compile_loop(layered=plan.supports is not None)
        with closing(source), progress("Checking generated cases", plan.examples) as advance:
            for shard in source:
                done.append(shard)
                advance(len(shard.outcomes))
                if stop_early and plan.settled(done):
                    break
    except KeyboardInterrupt:
        return Finished(done, interrupted=True)
    except Accident as accident:
        if accident.argument is None:
            raise InputError(f"A worker process {accident.what}. Try fewer jobs.") from None
        return Finished(done, accident=accident)
    return Finished(done)


@dataclass
class IsolatedFailures(Failures):
    """Shrinks and confirms failures in the trainer's process, and saves them in this one.

    `accidents` are the crashes and hangs met on the way.
    """

    isolation: Isolation = field(kw_only=True)
    folder: Path = field(kw_only=True)
    accidents: list[Accident] = field(default_factory=list)

    def confirmed(self, suspects: Mapping[str, Extreme], *, shrinking: bool) -> dict[str, Finding]:
        if not suspects:
            return {}
        handler = Failures(replace(self.plan, trainer=None), None, self.replay_flags)
        try:
            with progress("Shrinking and confirming the failure"):
                found, cases = self.isolation.run(
                    partial(_confirm, handler, self.folder, suspects, shrinking)
                )
        except Accident as accident:
            self.accidents.append(accident)
            return self.confirmed(suspects, shrinking=False) if shrinking else {}
        for name, (case, examined) in cases.items():
            assert self.save
            self.save(name, case, examined)
        return found


def _confirm(
    handler: Failures, folder: Path, suspects: Mapping[str, Extreme], shrinking: bool, trainer: Trainer | None
) -> tuple[dict[str, Finding], dict[str, tuple[Case, Examined]]]:
    cases: dict[str, tuple[Case, Examined]] = {}

    def keep(name: str, case: Case, examined: Examined) -> Path:
        cases[name] = case, examined
        return folder / name

    handler = replace(handler, plan=replace(handler.plan, trainer=trainer), save=keep)
    return handler.confirmed(suspects, shrinking=shrinking), cases


def _shard_tasks(plan: Plan) -> list[partial[Shard]]:
    return [partial(_run_shard, replace(plan, trainer=None), number) for number in plan.shards]


def _run_shard(plan: Plan, number: int, trainer: Trainer | None) -> Shard:
    with seldom_swept():
        return run_shard(replace(plan, trainer=trainer), number)


def _on_cores(plan: Plan, isolation: Isolation) -> Shards:
    if plan.trainer is None:
        derivation()  # Once, for every fork to inherit.
    yield from isolation.map(_shard_tasks(plan))


def _on_cluster(plan: Plan, address: str) -> Shards:
    """Dask reruns the shards of a worker that dies."""
    try:
        import distributed
    except ImportError as error:
        raise InputError("--cluster needs Dask. Install backproof with its `cluster` extra.") from error
    trainer = pickled_trainer(plan.trainer)
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}. Check the address.") from error
    with client:
        futures = [client.submit(_in_dask, trainer, task, pure=False) for task in _shard_tasks(plan)]
        try:
            for future in futures:
                if isinstance(result := future.result(), Accident):
                    raise result
                yield result
        except distributed.KilledWorker as error:
            raise InputError(
                "One shard killed every worker that ran it. Run without --cluster to see why."
            ) from error


def _in_dask(trainer: bytes, task: partial[Shard]) -> Shard | Accident:
    """Each of a Dask worker's threads keeps a process, so they neither share settings nor take turns."""
    if getattr(_DASK_THREAD, "trainer", None) != trainer:
        with suppress(AttributeError):
            _DASK_THREAD.workers.close()
        _DASK_THREAD.trainer, _DASK_THREAD.workers = trainer, Workers(None, 1, lambda: trainer, fork=False)
    workers: Workers = _DASK_THREAD.workers
    try:
        (shard,) = workers.map([task])
    except Accident as accident:
        return accident
    return shard
