"""The page's lists, on a small and a large catalog."""

import shutil
import sqlite3
import statistics
import subprocess
from contextlib import closing
from pathlib import Path

import serving
from contenders import Lake
from data import append, night, rows
from server import milliseconds
from workloads import Figures

# Each with a word that shows the right answer.
LISTS = {
    "datasets": "Next page",
    "datasets?search=t9": "t90",
    "datasets?search=nothing": "No dataset matches",
    "datasets?state=held": "On hold",
    "datasets?state=failing": "No dataset matches",
    "datasets?sort=size": "Next page",
    "datasets?sort=rows_due": "Next page",
    "datasets?sort=fragments": "Next page",
    "runs": "Succeeded",
    "runs?dataset=t7": "Succeeded",
    "runs/1": "rows expired",
    "erasures": "No erasure",
    "audit": "Older changes",
    "audit?dataset=t7": "bench/t7",
    "audit?actor=user3": "user3",
    "audit?actor=nobody": "No record matches",
    "audit?kind=undo": "Undid",
    "audit?kind=dataset&actor=user3&dataset=t3": "user3",
    "audit?kind=undo&actor=user3": "No record matches",
    "audit?since=2020-01-01&actor=nobody": "No record matches",
    "audit?since=2020-01-01&kind=undo&actor=user3": "No record matches",
    "audit?since=2020-01-01&dataset=t7": "bench/t7",
    "audit?until=2020-01-01": "Older changes",
    "audit?since=2020-01-01&until=2020-01-01&actor=user3": "user3",
}


def add_audit_records(catalog: Path, count: int, datasets: int) -> None:
    """One a minute from 2020 on, of 10 actors. One in a hundred is an undo."""
    with closing(sqlite3.connect(catalog)) as database, database:
        (first,) = database.execute("SELECT MAX(id) + 1 FROM audit").fetchone()
        records = (
            (
                first + n,
                (1_577_836_800 + 60 * n) * 10**6,
                f"user{n % 10}",
                "dataset.updated" if n % 100 else "dataset.undone",
                f"bench/t{n % datasets}",
            )
            for n in range(count)
        )
        database.executemany("INSERT INTO audit VALUES (?, ?, ?, ?, 'bench', ?, 'null', '{}')", records)


def lists(binary: Path, scratch: Path) -> Figures:
    """100 datasets with 1,000 audit records, and 10,000 with a million. They are asked in turns."""

    def start(count: int, records: int) -> tuple["subprocess.Popen[str]", str]:
        root = scratch / str(count)
        append(root / "t0.lance", rows(0, 120, 60))
        for number in range(1, count):
            shutil.copytree(root / "t0.lance", root / f"t{number}.lance")
        lake = Lake(binary, root, 30)
        lake.sweep(night(31))
        lake.run("hold", "add", "bench/t5", "--reason", "a case")
        token = lake.run("token", "create", "bench", "--role", "admin")["token"]
        add_audit_records(Path(lake.env["LAKE_HOME"], "catalog.db"), records, count)
        command = [lake.binary, *serving.ARGUMENTS, "--sweep-at", "never", "--json"]
        return subprocess.Popen(command, env=lake.env, stdout=subprocess.PIPE, text=True), token

    figures: Figures = {}
    with serving.serving(*start(100, 1000)) as small, serving.serving(*start(10_000, 1_000_000)) as large:
        small.sign_in()
        large.sign_in()
        for path, word in LISTS.items():
            pairs = [
                [milliseconds(side, f"/environments/bench/{path}", word) for side in (small, large)] for _ in range(30)
            ]
            medians = list(map(statistics.median, zip(*pairs, strict=True)))
            figures[path] = {"ms": medians, "ratio": medians[1] / medians[0]}
    return figures
