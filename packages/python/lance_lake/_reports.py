"""Joins the reports of several sweeps, or of several looks at the status."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ._errors import LakeError
from ._process import Report, Variables, run


def run_despite_failures(arguments: Sequence[str], variables: Variables) -> tuple[Report, LakeError | None]:
    """Returns the report even if some datasets failed or the sweep was stopped, and then the failure too."""
    try:
        return run(arguments, variables), None
    except LakeError as error:
        if "datasets" not in error.report:
            raise
        return error.report, error


def run_each(
    commands: Sequence[Sequence[str]], variables: Variables, join: Callable[[Sequence[Report]], Report]
) -> Report:
    """One report for all the commands. If any failed, it comes in a `LakeError`. A stopped sweep is the last to run."""
    reports, failures = [], []
    for arguments in commands:
        report, failure = run_despite_failures(arguments, variables)
        reports.append(report)
        failures += [str(failure)] if failure else []
        if report.get("stopped"):
            break
    joined = checked(reports[0] if len(commands) == 1 else join(reports))
    if failures:
        raise LakeError(failures[-1], joined)
    return joined


def joined_statuses(reports: Sequence[Report]) -> Report:
    datasets = [dataset for report in reports for dataset in report["datasets"]]
    return {"errors": sum(report["errors"] for report in reports), "datasets": datasets}


def joined_sweeps(reports: Sequence[Report]) -> Report:
    """A dataset counts as skipped only if every sweep left it to another."""
    datasets: dict[str, Report] = {}
    for dataset in (dataset for report in reports for dataset in report["datasets"]):
        if dataset["status"] != "skipped" or dataset["dataset"] not in datasets:
            datasets[dataset["dataset"]] = dataset
    statuses = [dataset["status"] for dataset in datasets.values()]
    errors, skipped = statuses.count("failed"), statuses.count("skipped")
    return {
        **reports[0],
        "run_ids": [report["run_id"] for report in reports if report["run_id"] is not None],
        "stopped": any(report["stopped"] for report in reports),
        "swept": len(statuses) - errors - skipped,
        "errors": errors,
        "skipped": skipped,
        "datasets": [datasets[name] for name in sorted(datasets)],
    }


def checked(report: Report) -> Report:
    failed = [dataset for dataset in report["datasets"] if dataset.get("error")]
    if failed:
        first = f"{failed[0]['dataset']}: {failed[0]['error']}"
        raise LakeError(f"{len(failed)} of {len(report['datasets'])} datasets failed, such as {first}", report)
    return report
