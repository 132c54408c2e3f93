"""The two sides of the benchmark, and how each is timed."""

import json
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import lance
import lancedb
from data import LIFETIMES

# A child's peak memory starts from its parent's, so a small parent stands in between.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def timed(work: Callable[..., object], *arguments: object) -> float:
    """Seconds. Earlier writes reach the disk first, as they have by the time a nightly job starts."""
    os.sync()
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


class Lake:
    """The binary, with a catalog beside `root` that follows it, or else `follow`, and keeps `days` days of rows."""

    def __init__(self, binary: Path, root: Path, days: int, follow: str | None = None, **env: str) -> None:
        self.binary = str(binary)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("LAKE_")}
        self.env["LAKE_HOME"] = f"{root}-catalog"
        self.env |= env
        root.mkdir(exist_ok=True)
        self.run("env", "create", "bench")
        self.run("retention", "set", "bench", "--hot-days", "1", "--cold-days", str(days))
        self.run("dataset", "discover", "bench", follow or str(root), "--time-column", "ts", "--yes")

    def age_by_written(self, root: Path) -> None:
        self.run("dataset", "discover", "bench", str(root), "--age-by", "written", "--yes")

    def add_rules(self) -> None:
        for plan, days in LIFETIMES.items():
            self.run("rule", "add", "bench", plan, "--where", f"plan = '{plan}'", "--keep", str(days), "--yes")

    def run(self, *arguments: str) -> Any:
        done = subprocess.run([self.binary, *arguments, "--json"], env=self.env, capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(done.stdout + done.stderr)
        return json.loads(done.stdout)

    @staticmethod
    def sweep_arguments(now: datetime, grace: str = "0s") -> list[str]:
        return ["sweep", "--grace", grace, "--now", now.isoformat()]

    def sweep(self, now: datetime) -> None:
        self.run(*self.sweep_arguments(now))

    def sweep_with_peak_memory(self, now: datetime, grace: str = "0s") -> tuple[float, float]:
        """Seconds, and megabytes."""
        command = [sys.executable, "-S", "-c", PEAK_MEMORY, self.binary, *self.sweep_arguments(now, grace)]
        peak: list[bytes] = []
        seconds = timed(lambda: peak.append(subprocess.check_output(command, env=self.env)))
        return seconds, int(peak[0]) / 1e6


def expired(now: datetime, days: int) -> str:
    return f"ts < timestamp '{now - timedelta(days=days):%Y-%m-%d %H:%M:%S}'"


def stock_script(table: Path | str, now: datetime, days: int, endpoint: str | None = None) -> None:
    dataset = lance.dataset(table, storage_options={"aws_endpoint": endpoint} if endpoint else None)
    delete_and_tidy(dataset, expired(now, days))


def stock_script_by_plan(table: Path, now: datetime, _days: int) -> None:
    due = (f"(plan = '{plan}' AND {expired(now, days)})" for plan, days in LIFETIMES.items())
    delete_and_tidy(lance.dataset(table), " OR ".join(due))


def delete_and_tidy(dataset: lance.LanceDataset, due: str) -> None:
    dataset.delete(due)
    dataset.optimize.compact_files()
    dataset.cleanup_old_versions(retain_versions=10)


def lancedb_script(table: Path, now: datetime, days: int) -> None:
    opened = lancedb.connect(table.parent).open_table(table.stem)
    opened.delete(expired(now, days))
    with warnings.catch_warnings(action="ignore"):
        opened.optimize(cleanup_older_than=timedelta(0))
