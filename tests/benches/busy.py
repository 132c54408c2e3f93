"""Tables that get one row to a commit, each with 384 floats."""

import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import servers
from contenders import Lake, timed
from data import append, check_same_rows, disk
from lancedb.index import BTree, IvfPq
from proxy import Proxy
from workloads import Figures, check_row_count, many_tables, open_table, pair, speed

COMMITS, A_SECOND, DIMENSIONS = 5000, 50, 384
ROW_BYTES = 4 * DIMENSIONS + 16


def rows(ids: list[int], random: np.random.Generator) -> pa.Table:
    floats = pa.array(random.random(len(ids) * DIMENSIONS, dtype=np.float32))
    times = pa.array([datetime.now(UTC).replace(tzinfo=None)] * len(ids), pa.timestamp("us"))
    return pa.table({"ts": times, "id": ids, "vector": pa.FixedSizeListArray.from_arrays(floats, DIMENSIONS)})


def commit_rows(table: Path | str, ids: range) -> None:
    random = np.random.default_rng(ids.start)
    append(table, rows([ids.start], random))
    dataset = lance.dataset(table)
    for number in ids[1:]:
        dataset.insert(rows([number], random))


def paced(count: int) -> Iterator[int]:
    start = time.monotonic()
    for number in range(count):
        time.sleep(max(0, start + number / A_SECOND - time.monotonic()))
        yield number


class Usage:
    """What a process has used since this was made."""

    def __init__(self, pid: int) -> None:
        self.process = Path(f"/proc/{pid}")
        self.started, self.used = time.monotonic(), self.processor_seconds()

    def processor_seconds(self) -> float:
        fields = (self.process / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def percent_of_a_core(self) -> float:
        return 100 * (self.processor_seconds() - self.used) / (time.monotonic() - self.started)

    def megabytes(self, key: str = "VmRSS") -> float:
        return int((self.process / "status").read_text().partition(f"{key}:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def watcher(binary: Path, directory: Path | str, log: Path) -> Iterator[Usage]:
    """`lake maintain --watch` at its defaults."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("LAKE_")}
    with log.open("w") as output:
        process = subprocess.Popen([binary, "maintain", directory, "--watch"], env=env, stdout=output, stderr=output)
        try:
            yield Usage(process.pid)
        finally:
            process.terminate()
            process.wait()
    if process.returncode != 0 or "failed" in log.read_text():
        raise RuntimeError(log.read_text())


def watch_appends(binary: Path, scratch: Path) -> Figures:
    """The disk is measured 10 seconds after the last commit, so that it includes what the watcher does then."""
    table, random = pair(scratch)[0], np.random.default_rng(0)
    commit_rows(table, range(1))
    opened = open_table(table)
    with watcher(binary, table.parent, scratch / "log") as usage:
        for number in paced(COMMITS - 1):
            opened.add(rows([number + 1], random))
        figures = {"seconds": time.monotonic() - usage.started, "percent_of_a_core": usage.percent_of_a_core()}
        time.sleep(10)
    check_row_count(table, COMMITS)
    dataset = lance.dataset(table)
    most = max(len(dataset.checkout_version(version).get_fragments()) for version in range(1, dataset.version + 1))
    return figures | {
        "disk_mb": disk(table) / 1e6,
        "times_the_rows": disk(table) / (COMMITS * ROW_BYTES),
        "most_fragments": most,
        "directory_mb": {part.name: disk(part) / 1e6 for part in table.iterdir() if part.is_dir()},
    }


def upsert_and_search(table: Path, between: Callable[[Any, int], None]) -> Figures:
    """Half of the upserts replace a random row. Every tenth is followed by a vector search and a lookup by id."""
    opened, random, count = open_table(table), np.random.default_rng(1), COMMITS
    seconds: dict[str, list[float]] = {"write": [], "vector_search": [], "lookup": []}

    def time_one(kind: str, work: Callable[..., object], *arguments: object) -> None:
        start = time.perf_counter()
        work(*arguments)
        seconds[kind].append(time.perf_counter() - start)

    for number in paced(COMMITS):
        key, count = (count, count + 1) if number % 2 else (int(random.integers(count)), count)
        upsert = opened.merge_insert("id").when_matched_update_all().when_not_matched_insert_all()
        time_one("write", upsert.execute, rows([key], random))
        if number % 10 == 9:
            time_one("vector_search", opened.search(random.random(DIMENSIONS, dtype=np.float32)).limit(10).to_arrow)
            time_one("lookup", opened.search().where(f"id = {key}").to_arrow)
        between(opened, number)
    check_row_count(table, count)
    means = {f"{kind}_ms": 1000 * statistics.mean(each) for kind, each in seconds.items()}
    return means | {"longest_write_ms": 1000 * max(seconds["write"]), "disk_mb": disk(table) / 1e6}


def watch_upserts(binary: Path, scratch: Path) -> Figures:
    """The table starts with 5,000 indexed rows. The time of `optimize()` is not counted in the peer's writes."""
    ours, theirs = pair(scratch)
    append(ours, rows(list(range(COMMITS)), np.random.default_rng(0)))
    opened = open_table(ours)
    for column, config in [("vector", IvfPq()), ("id", BTree())]:
        opened.create_index(column, config=config)
    shutil.copytree(ours, theirs)
    with watcher(binary, ours.parent, scratch / "log") as usage:
        lake = upsert_and_search(ours, lambda _table, _number: None)
        lake["percent_of_a_core"] = usage.percent_of_a_core()
    stock = upsert_and_search(theirs, lambda table, number: table.optimize() if number % 100 == 99 else None)
    return {"lake": lake, "stock": stock}


def first_maintain(binary: Path, scratch: Path) -> Figures:
    ours, theirs = pair(scratch)
    commit_rows(ours, range(COMMITS))
    shutil.copytree(ours, theirs)
    lake = Lake(binary, ours.parent, 30)

    def stock() -> None:
        dataset = lance.dataset(theirs)
        dataset.optimize.compact_files()
        dataset.cleanup_old_versions(retain_versions=10)

    status_seconds = timed(lake.run, "status")
    figures = speed(timed(lake.run, "maintain", str(ours), "--grace", "0s"), timed(stock))
    check_same_rows(ours, theirs)
    return figures | {"status_seconds": status_seconds, "status_to_stock": status_seconds / figures["stock_seconds"]}


def long_history(binary: Path, scratch: Path) -> Figures:
    """A proxy counts the manifests that a sweep reads from MinIO. Stock compacted the table every 50 commits."""
    local = pair(scratch)[0]
    for first in range(0, 3000, 50):
        commit_rows(local, range(first, first + 50))
        lance.dataset(local).optimize.compact_files(target_rows_per_fragment=50)
    with servers.minio() as endpoint, Proxy(endpoint) as proxy:
        bucket, s3 = servers.new_bucket(endpoint), servers.client("s3", endpoint)
        for path in sorted(filter(Path.is_file, local.rglob("*")), key=lambda path: path.stat().st_mtime_ns):
            s3.put_object(Bucket=bucket, Key=f"db/t.lance/{path.relative_to(local)}", Body=path.read_bytes())
        env = {"AWS_ENDPOINT": proxy.url, "LAKE_LANCE_RETAIN_VERSIONS": "3000"}
        lake = Lake(binary, scratch / "home", 30, f"s3://{bucket}/db", **env)
        lake.run("sweep", "--grace", "0s")
        commit_rows(f"s3://{bucket}/db/t.lance", range(3000, 3100))
        proxy.log.clear()
        (report,) = lake.run("sweep", "--grace", "0s")["datasets"]
        check_row_count(f"s3://{bucket}/db/t.lance", 3100)
    reads = sum(method == "GET" and target.endswith(".manifest") for method, target, _ in proxy.log)
    return {"manifests_read": reads, "requests": len(proxy.log), "versions_removed": report["versions_removed"]}


def watch_idle(binary: Path, scratch: Path) -> Figures:
    """It is measured from 30 seconds after its start, for LAKE_BENCH_IDLE_SECONDS or else an hour."""
    many_tables(scratch / "lake", 1000)
    subprocess.run([binary, "maintain", scratch / "lake"], check=True, capture_output=True)
    with watcher(binary, scratch / "lake", scratch / "log") as start:
        time.sleep(30)
        figures = {"start_processor_seconds": start.processor_seconds(), "first_mb": start.megabytes()}
        usage = Usage(int(start.process.name))
        time.sleep(seconds := float(os.environ.get("LAKE_BENCH_IDLE_SECONDS", 3600)))
        memory = {"last_mb": usage.megabytes(), "peak_mb": usage.megabytes("VmHWM")}
        return figures | memory | {"seconds": seconds, "percent_of_a_core": usage.percent_of_a_core()}


WORKLOADS: dict[str, Callable[[Path, Path], Figures]] = {
    "watch-appends": watch_appends,
    "watch-upserts": watch_upserts,
    "first-maintain": first_maintain,
    "long-history": long_history,
    "watch-idle": watch_idle,
}
