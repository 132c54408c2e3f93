"""Runs the workers of one sweep as Ray tasks. It needs `lance-lake[ray]` on every node, and a PostgreSQL catalog."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from ._commands import Duration, scope_flags
from ._errors import LakeError, UsageError
from ._process import Report, Variables, flags, run
from ._reports import checked, joined_sweeps, run_despite_failures
from ._sources import Source, StorageOptions, scopes

__all__ = ["sweep"]

# How often the workers are started, if some keep getting lost.
_ROUNDS = 5
# The driver's settings that its workers must share.
_SHARED = (
    "LAKE_CATALOG_URL",
    "LAKE_STORAGE_OPTIONS",
    "LAKE_GRACE",
    "LAKE_LANCE_RETAIN_VERSIONS",
    "LAKE_WEBHOOK_URL",
    "LAKE_PING_URL",
)


def _work(arguments: list[str], variables: Variables) -> Report | LakeError:
    try:
        # The driver finds a failed dataset or a stop in the report.
        return run_despite_failures(arguments, variables)[0]
    except LakeError as error:
        return error


def _other_runs(reports: list[Report], variables: Variables) -> list[Report]:
    """The runs of the pass that sent no report, once none of them counts as running any more."""
    known, first = {report["run_id"] for report in reports}, reports[0]["pass"]
    while True:
        newest = run(["runs", "--limit=1"], variables)["runs"][0]["id"]
        runs = run(["runs", f"--before={newest + 1}", f"--limit={newest - first + 1}"], variables)["runs"]
        others = [one for one in runs if one["pass"] == first and one["id"] not in known]
        if all(one["status"] != "running" for one in others):
            return others
        time.sleep(1)


def _add_lost_work(report: Report, lost_runs: list[Report]) -> Report:
    """A lost worker's datasets get the figures that it had recorded in the catalog."""
    recorded = {one["dataset"]: one for lost in lost_runs for one in lost["datasets"]}
    for dataset in report["datasets"]:
        if outcome := recorded.get(dataset["dataset"]):
            for key, value in outcome.items():
                dataset[key] = dataset[key] + value if isinstance(value, int) else dataset.get(key) or value
            dataset["status"] = "failed" if dataset["error"] else "swept"
        elif dataset["status"] == "skipped" and lost_runs:
            dataset["status"] = "idle"
    return {**joined_sweeps([report]), "run_ids": sorted([*report["run_ids"], *(one["id"] for one in lost_runs)])}


def sweep(
    target: Source | None = None,
    *,
    workers: int = 4,
    jobs: int | None = None,
    grace: Duration | None = None,
    now: datetime | str | None = None,
    catalog: str | None = None,
    storage_options: StorageOptions | None = None,
    remote_options: Mapping[str, Any] | None = None,
) -> Report:
    """Sweeps each dataset once, and returns one report. If a worker is lost or stopped, others finish its share.

    Each worker takes `jobs` datasets at once. `remote_options` go to `ray.remote`, such as `{"num_cpus": 2}`.
    """
    names, given = scopes(target, storage_options, catalog)
    variables = {**{name: os.environ[name] for name in _SHARED if name in os.environ}, **given}
    if not variables.get("LAKE_CATALOG_URL", "").startswith(("postgres://", "postgresql://")):
        raise UsageError("workers on Ray share a PostgreSQL catalog; give its URL as `catalog` or LAKE_CATALOG_URL")
    if workers < 1 or len(names) > 1:
        raise UsageError("give at least 1 worker, and at most one environment or dataset")
    options = flags(pass_name=uuid.uuid4(), jobs=jobs, grace=grace, now=now, stop_when_stdin_closes=True)
    arguments = ["sweep", *options, *scope_flags(names[0] if names else None)]
    task = ray.remote(_work).options(**{"scheduling_strategy": "SPREAD", **(remote_options or {}), "max_retries": 0})

    reports: list[Report] = []
    cause, are_leases_free = "", True
    for _ in range(_ROUNDS):
        finished = 0
        for result in [task.remote(arguments, variables) for _ in range(workers)]:
            try:
                report = ray.get(result)
            except RayTaskError:
                raise
            except RayError as error:
                report = LakeError(f"a worker was lost ({type(error).__name__})")
            if isinstance(report, UsageError):
                raise report
            if isinstance(report, LakeError):
                cause = str(report)
            else:
                reports.append(report)
                finished += not report["stopped"]
        lost_runs = _other_runs(reports, variables) if cause and reports else []
        if finished == workers and are_leases_free:
            # This round has finished whatever a stopped worker of an earlier one left.
            return checked({**_add_lost_work(joined_sweeps(reports), lost_runs), "stopped": False})
        # With no report the pass is unknown, so nothing has waited for the lost workers' leases to run out.
        are_leases_free = bool(reports)
    partial = joined_sweeps(reports) if reports else None
    raise LakeError(f"the sweep did not finish in {_ROUNDS} tries: {cause or 'its workers were stopped'}", partial)
