"""Takes each step on a client's tables whose index has settings of its own, and measures the indices."""

import json
import os
import subprocess
import time
from collections import Counter
from dataclasses import dataclass, field

from copies import Tables, load
from quality import Quality
from steps import STEPS, Lake, Step, dataset
from tuned_layout import NIGHTLY

WATCH = Step("watch", keep_days=90, refreshes=True, compacts=True)
TUNED_STEPS = [*(STEPS[name] for name in ["refresh", "compact", "nightly", "purge"]), WATCH]
# The watcher refreshes an index that misses 256 rows, and leaves a short load uncompacted.
COMMIT_ROWS, BURST_ROWS, LEAST_BURSTS, MOST_BURSTS = 3, 36, 9, 60
# Older clients turn this on in each new table. Its notice is no reason to leave work undone.
AUTO_CLEANUP = "auto_cleanup"


def write_language_model(home):
    """A dictionary for jieba, which the applications and lake both find by LANCE_LANGUAGE_MODEL_HOME."""
    (home / "jieba/default").mkdir(parents=True)
    (home / "jieba/default/dict.txt").write_text("苹果 100 n\n香蕉 100 n\n", encoding="utf-8")
    return home


class TunedTables(Tables):
    module = "tuned"

    def append_night(self, night):
        ids, *ages = night
        self.each("append", ids.start, ids.stop, *ages)


@dataclass
class Done:
    """What lake reported of one table, over all of a step's commands."""

    counts: Counter = field(default_factory=Counter)
    # Its reasons for leaving work undone.
    reasons: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def read(self, report):
        self.counts.update({key: int(report.get(key, 0)) for key in ["rows_indexed", "fragments_compacted", "erased"]})
        self.reasons += [notice["kind"] for notice in report.get("notices", []) if notice["kind"] != AUTO_CLEANUP]
        self.reasons += report.get("blockers", [])
        if report.get("error") and not report.get("blockers"):
            self.errors.append(str(report["error"]))


class TunedTrials:
    def __init__(self, app, inspector, directory, wanted):
        """`inspector` has the newest pylance. `wanted` has each cell and step that the tests will ask for."""
        self.inspector, self.directory, self.wanted = load(inspector), directory, wanted
        self.twins = TunedTables.build(app, directory / "twins", list(dict.fromkeys(cell for cell, _ in wanted)))
        self.twin_qualities, self.taken = {}, {}

    def measure(self, tables, cell):
        described = self.inspector.run("tuned.describe(path)", path=tables.path(cell))
        # These clients' searches fail after any program's deletes, so they cannot tell a good index from a bad one.
        searcher = TunedTables(self.inspector, tables.directory, [cell]) if cell.has_fragile_searches else tables
        return Quality.of(described, searcher.call("recall", cell, described["covered"]))

    def twin(self, cell):
        if cell not in self.twin_qualities:
            self.twin_qualities[cell] = self.measure(self.twins, cell)
        return self.twin_qualities[cell]

    def after(self, cell, step):
        """What lake did in the step, and the index that it left."""
        if step not in self.taken:
            tables = self.twins.copy(self.directory / step.name, [cell for cell, its in self.wanted if its == step])
            self.taken[step] = tables, watch(tables) if step == WATCH else take(step, tables)
        tables, done = self.taken[step]
        return done[cell], self.measure(tables, cell)


def take(step, tables):
    lake, done = Lake(tables.directory.with_suffix(".home")), {cell: Done() for cell in tables.cells}
    lake("env", "create", "prod")
    lake("retention", "set", "prod", "--hot-days", 7, "--cold-days", step.keep_days, "--yes")
    for cell in tables.cells:
        flags = ["--time-column", step.time_column, "--refresh-indices", str(step.refreshes).lower()]
        lake("dataset", "register", dataset(cell), tables.path(cell), *flags, "--yes")
    for night in NIGHTLY:
        tables.append_night(night)
        if step.name != "purge" and (step.refreshes or night == NIGHTLY[-1]):
            reports = {report["dataset"]: report for report in lake.report("sweep")[1]["datasets"]}
            for cell in tables.cells:
                done[cell].read(reports[dataset(cell)])
    if step.name == "purge":
        for cell in tables.cells:
            done[cell].read(lake.report("purge", dataset(cell), "--grace", "0s", "--yes")[1])
    return done


def watch(tables):
    lake = Lake(tables.directory.with_suffix(".home"))
    return {cell: watch_one(lake, tables, cell) for cell in tables.cells}


def watch_one(lake, tables, cell):
    """The application makes small commits, until the watcher has compacted and indexed or has said why not."""
    path, done = tables.path(cell), Done()
    log, first = path.with_suffix(".log"), NIGHTLY[0][0].start

    def has_finished():
        events = [json.loads(line) for line in log.read_text().split("\n")[:-1] if line.startswith("{")]
        has_a_reason = any(one["event"] == "notice" and one["kind"] != AUTO_CLEANUP for one in events)
        return has_a_reason or all(
            any(one.get(key) for one in events) for key in ["fragments_compacted", "rows_indexed"]
        )

    command = [os.environ["LAKE_BIN"], "--json", "maintain", path, "--watch"]
    with log.open("w") as stderr:
        watcher = subprocess.Popen(
            command, env=lake.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr
        )
    try:
        for burst in range(MOST_BURSTS):
            start = first + burst * BURST_ROWS
            tables.call("append_in_commits_of", cell, COMMIT_ROWS, start, start + BURST_ROWS)
            # A gap in which the watcher can commit. It grows, since a debug build on a busy machine needs longer.
            time.sleep(min(0.2 + burst / 20, 2))
            if burst >= LEAST_BURSTS and has_finished():
                break
        watcher.terminate()
        output, _ = watcher.communicate(timeout=120)
    finally:
        watcher.kill()
    assert watcher.returncode == 0, log.read_text()
    (report,) = json.loads(output)["tables"]
    done.read(report)
    return done
