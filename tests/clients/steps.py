"""What lake does to a directory of tables: one step at a time, each with a catalog of its own."""

import json
import os
import subprocess
from dataclasses import dataclass, field

import layout


@dataclass(frozen=True)
class Step:
    name: str
    time_column: str = "apart"
    keep_days: int = 30
    refreshes: bool = False
    compacts: bool = False

    @property
    def expires(self):
        return self.keep_days < 60


_STEPS = [
    Step("expire"),
    # A step that refreshes runs on each of three nights, since a merge of segments may differ from a first refresh.
    Step("refresh", refreshes=True),
    Step("compact", "together", keep_days=90, compacts=True),
    Step("nightly", "together", refreshes=True, compacts=True),
    Step("purge"),
    Step("move"),
    Step("undo"),
]
STEPS = {step.name: step for step in _STEPS}


@dataclass
class Outcome:
    """What one step did to one table, and what the application saw afterwards."""

    # The parts of the step that lake did not carry out.
    left: set[str] = field(default_factory=set)
    notices: set[str] = field(default_factory=set)
    blockers: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    expired: range = range(0)
    changed_files: bool = False
    seen: dict = field(default_factory=dict)

    def read(self, report):
        self.notices |= {notice["kind"] for notice in report.get("notices", [])}
        self.blockers += report.get("blockers", [])
        # A blocked purge has an error too, which says only that.
        if report.get("error") and not report.get("blockers"):
            self.errors.append(str(report["error"]))
        if report.get("rows_expired"):
            self.expired = layout.DUE

    def expect(self, part, is_done):
        if not is_done:
            self.left.add(part)


class Lake:
    def __init__(self, home):
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("LAKE_")}
        self.env |= {"LAKE_HOME": str(home), "RUST_BACKTRACE": "0"}

    def run(self, *args):
        command = [os.environ["LAKE_BIN"], "--json", *map(str, args)]
        return subprocess.run(command, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def __call__(self, *args):
        done = self.run(*args)
        assert done.returncode == 0, (args, done.stdout, done.stderr)

    def report(self, *args):
        """The exit code and the report, which is an error if lake ended without one."""
        done = self.run(*args)
        return done.returncode, json.loads(done.stdout or "null") or {"error": done.stderr[-300:]}


def dataset(cell):
    return f"prod/{cell.table}"


def files(table):
    """The files in the table's subdirectories, which are Lance's."""
    return {path: path.stat().st_mtime_ns for path in table.glob("*/**/*") if path.is_file()}


def take(step, tables, settings=None):
    """Takes the step on every table. `settings` has each cell's flags for `lake dataset set`."""
    lake, outcomes = Lake(tables.directory.with_suffix(".home")), {cell: Outcome() for cell in tables.cells}
    lake("env", "create", "prod")
    lake("retention", "set", "prod", "--hot-days", 7, "--cold-days", step.keep_days, "--yes")
    if step.name == "move":
        lake("env", "cold-tier", "set", "prod", tables.directory.with_suffix(".cold"), "--yes")
    for cell in tables.cells:
        flags = ["--time-column", step.time_column, "--refresh-indices", str(step.refreshes).lower()]
        code, report = lake.report("dataset", "register", dataset(cell), tables.path(cell), *flags, "--yes")
        if code:
            outcomes[cell].errors.append(report["error"])
        elif settings:
            lake("dataset", "set", dataset(cell), *settings[cell], "--yes")
    registered = {cell: outcome for cell, outcome in outcomes.items() if not outcome.errors}

    nights = range(len(layout.NIGHTLY)) if step.refreshes else [None]
    for night in nights:
        if night is not None:
            tables.each("append_night", night)
        # A purge removes the version that an earlier handle reads, as it must.
        if night == nights[-1] and step.name != "purge":
            tables.each("open_early")
        before = {cell: files(tables.path(cell)) for cell in tables.cells}
        if step.name == "purge":
            purge(lake, registered)
        elif registered:
            sweep(lake, step, registered, is_first=not night)
        for cell, outcome in outcomes.items():
            outcome.changed_files |= files(tables.path(cell)) != before[cell]
    if step.name == "undo":
        undo(lake, registered)
    for cell, outcome in outcomes.items():
        outcome.seen |= tables.call("observe", cell)
    return outcomes


def sweep(lake, step, outcomes, is_first):
    code, run = lake.report("sweep")
    assert "datasets" in run, run
    reports = {report["dataset"]: report for report in run["datasets"]}
    assert code == int(any(report["error"] for report in reports.values())), run
    for cell, outcome in outcomes.items():
        report = reports[dataset(cell)]
        outcome.read(report)
        if step.expires and is_first:
            outcome.expect("expiry", report["rows_expired"] == len(layout.DUE))
        if step.refreshes and cell.has_listed_index:
            outcome.expect("refresh", report["rows_indexed"] > 0)
        if step.compacts and is_first:
            # On the first of three nights there is one append so far, so only the indexed pair can be merged.
            mergeable = 2 + (0 if step.refreshes else len(layout.NIGHTLY))
            outcome.expect("compaction", report["fragments_compacted"] >= mergeable)
        if step.name == "move":
            outcome.expect("move", report["bytes_moved"] > 0)


def purge(lake, outcomes):
    for cell, outcome in outcomes.items():
        code, report = lake.report("purge", dataset(cell), "--grace", "0s", "--yes")
        outcome.read(report)
        assert (code == 0) == bool(report.get("erased")), report
        outcome.expect("erasure", code == 0)


def undo(lake, outcomes):
    for cell, outcome in outcomes.items():
        if outcome.expired:
            _, report = lake.report("undo", dataset(cell), "--yes")
            outcome.read(report)
            outcome.expect("undo", report.get("rows_restored") == len(layout.DUE))
            if "undo" not in outcome.left:
                outcome.expired = range(0)
