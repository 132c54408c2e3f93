"""Each workload runs lake and its peer on identical tables, and returns its figures."""

import os
import shutil
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal

import lance
import lancedb
import numpy as np
import pyarrow as pa
from contenders import Lake, expired, lancedb_script, stock_script, stock_script_by_plan, timed
from data import (
    DIMENSIONS,
    append,
    appends,
    check_same_rows,
    clustered,
    data_files,
    disk,
    evict,
    late_appends,
    new_bytes,
    night,
    rows,
    whole_late_appends,
    with_plans,
)
from lancedb.index import FTS, BTree, IvfPq

Figures = dict[str, Any]


def pair(scratch: Path) -> tuple[Path, Path]:
    return scratch / "lake" / "t.lance", scratch / "stock" / "t.lance"


def time_ratio(ours: Callable[[], object], theirs: Callable[[], object], repeats: int) -> float:
    """The ratio of the median times, taken in turns after a warm-up."""
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(repeats + 1):
        for work, seconds in zip((ours, theirs), times, strict=True):
            start = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - start)
    return statistics.median(times[0][1:]) / statistics.median(times[1][1:])


def scan(table: Path) -> int:
    return sum(batch.num_rows for batch in lance.dataset(table).to_batches())


def speed(lake_seconds: float, stock_seconds: float) -> Figures:
    return {"lake_seconds": lake_seconds, "stock_seconds": stock_seconds, "times_faster": stock_seconds / lake_seconds}


def nightly(
    binary: Path,
    scratch: Path,
    daily_rows: int,
    nights: int,
    days: int,
    kind: Literal["plain", "indexed", "late", "whole-late", "lifetimes"] = "plain",
) -> Figures:
    (ours, theirs), indexed = pair(scratch), kind == "indexed"
    lake = Lake(binary, ours.parent, days)
    script: Callable[[Path, datetime, int], None] = stock_script
    if kind in ("indexed", "lifetimes"):
        script = lancedb_script if indexed else stock_script_by_plan
    sweeps = {ours: lake.sweep, theirs: lambda now: script(theirs, now, days)}
    if kind == "lifetimes":
        lake.add_rules()
    seconds: dict[Path, list[float]] = {ours: [], theirs: []}
    rewritten = {ours: 0, theirs: 0}
    ingested = most_fragments = 0
    late = {"late": late_appends, "whole-late": whole_late_appends}
    for day in range(nights):
        before = data_files(ours)
        pieces = late[kind](day, daily_rows) if kind in late else appends(day, daily_rows, text=indexed)
        for piece in map(with_plans, pieces) if kind == "lifetimes" else pieces:
            append(ours, piece)
            append(theirs, piece)
        ingested += new_bytes(before, ours)
        if indexed and day == 0:
            create_indices(ours)
            shutil.rmtree(theirs)
            shutil.copytree(ours, theirs)
        for table in (ours, theirs) if day % 2 else (theirs, ours):
            before = data_files(table)
            seconds[table].append(timed(sweeps[table], night(day + 1)))
            rewritten[table] += new_bytes(before, table)
        most_fragments = max(most_fragments, len(lance.dataset(ours).get_fragments()))

    check_same_rows(ours, theirs)
    figures = speed(sum(seconds[ours]), sum(seconds[theirs])) | {
        "lake_rewrites": rewritten[ours] / ingested,
        "stock_rewrites": rewritten[theirs] / ingested,
        "most_fragments": most_fragments,
        "scan_time_ratio": time_ratio(partial(scan, ours), partial(scan, theirs), 9),
        "each_night": {"lake": seconds[ours], "stock": seconds[theirs]},
    }
    return figures | search_figures(ours, theirs) if indexed else figures


def with_grace(binary: Path, scratch: Path, daily_rows: int) -> Figures:
    """40 nights on which both sides keep 7 days of versions: those made since their own turn 7 nights before."""
    ours, theirs = pair(scratch)
    lake = Lake(binary, ours.parent, 30)

    def stock(now: datetime, grace: float) -> None:
        dataset = lance.dataset(theirs)
        dataset.delete(expired(now, 30))
        dataset.optimize.compact_files()
        dataset.cleanup_old_versions(older_than=timedelta(seconds=grace))

    sweeps = {ours: lambda now, grace: lake.run(*lake.sweep_arguments(now, f"{1000 * grace:.0f}ms")), theirs: stock}
    ended: dict[Path, list[float]] = {ours: [], theirs: []}
    seconds = {ours: 0.0, theirs: 0.0}
    for day in range(40):
        for piece in appends(day, daily_rows):
            append(ours, piece)
            append(theirs, piece)
        for table in (ours, theirs) if day % 2 else (theirs, ours):
            os.sync()
            grace = time.time() - ended[table][day - 7] if day >= 7 else 7 * 86_400
            seconds[table] += timed(sweeps[table], night(day + 1), grace)
            ended[table].append(time.time())
    check_same_rows(ours, theirs)
    return speed(seconds[ours], seconds[theirs]) | {"lake_mb": disk(ours) / 1e6, "stock_mb": disk(theirs) / 1e6}


def six_tables(binary: Path, scratch: Path) -> Figures:
    """`small` on 6 tables, with stock on 2 threads. The 10 nights after the first 30 are timed."""
    ours, theirs = ([scratch / side / f"t{number}.lance" for number in range(6)] for side in ("lake", "stock"))
    lake, seconds = Lake(binary, scratch / "lake", 30), []

    def stock(now: datetime) -> None:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda table: stock_script(table, now, 30), theirs))

    for day in range(40):
        for piece in appends(day, 20_000):
            for table in ours + theirs:
                append(table, piece)
        seconds.append((timed(lake.sweep, night(day + 1)), timed(stock, night(day + 1))))
    check_same_rows(ours[-1], theirs[-1])
    return speed(*map(sum, zip(*seconds[30:], strict=True)))


def open_table(table: Path) -> Any:
    return lancedb.connect(table.parent).open_table(table.stem)


def create_indices(table: Path) -> None:
    for column, config in [("vector", IvfPq()), ("text", FTS()), ("id", BTree())]:
        open_table(table).create_index(column, config=config)


def search_figures(ours: Path, theirs: Path) -> Figures:
    random = np.random.default_rng(0)
    everything = lance.dataset(ours).to_table(columns=["id", "vector"])
    ids = everything["id"].to_numpy()
    vectors = everything["vector"].combine_chunks().flatten().to_numpy().reshape(-1, DIMENSIONS)
    queries = clustered(np.random.default_rng(1), 1000)
    norms = (vectors**2).sum(axis=1)
    truths = [set(ids[np.argpartition(norms - 2 * vectors @ query, 10)[:10]]) for query in queries]
    words, keys = random.integers(5, 2000, 50), random.choice(ids, 50)
    tables = [open_table(ours), open_table(theirs)]

    def nearest(table: Any, query: Any) -> set[int]:
        return set(table.search(query).select(["id", "_distance"]).limit(10).to_arrow()["id"].to_pylist())

    def recall(table: Any) -> float:
        return statistics.mean(len(nearest(table, q) & truth) / 10 for q, truth in zip(queries, truths, strict=True))

    searches: dict[str, Callable[[Any], object]] = {
        "vector": lambda table: [nearest(table, query) for query in queries[:50]],
        "text": lambda table: [table.search(f"w{word}", query_type="fts").limit(10).to_arrow() for word in words],
        "btree": lambda table: [table.search().where(f"id = {key}").to_arrow() for key in keys],
    }
    return {
        "unindexed_rows": sum(tables[0].index_stats(i.name).num_unindexed_rows for i in tables[0].list_indices()),
        "lake_recall": recall(tables[0]),
        "stock_recall": recall(tables[1]),
    } | {
        f"{name}_search_time_ratio": time_ratio(partial(search, tables[0]), partial(search, tables[1]), 7)
        for name, search in searches.items()
    }


def many_tables(root: Path, count: int, plans: bool = False) -> list[Path]:
    tables = [root / f"t{number}.lance" for number in range(count)]
    for piece in appends(0, 120):
        append(tables[0], with_plans(piece) if plans else piece)
    for table in tables[1:]:
        shutil.copytree(tables[0], table)
    return tables


def idle(binary: Path, scratch: Path) -> Figures:
    ours, theirs = many_tables(scratch / "lake", 1000), many_tables(scratch / "stock", 1000)
    lake, now = Lake(binary, scratch / "lake", 30), night(2)

    def stock() -> None:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda table: stock_script(table, now, 30), theirs))

    lake.sweep(now)
    stock()
    before = sum(lance.dataset(table).version for table in ours)
    times = [(timed(lake.sweep, now), timed(stock)) for _ in range(5)]
    check_same_rows(ours[-1], theirs[-1])
    commits = sum(lance.dataset(table).version for table in ours) - before
    return speed(*map(statistics.median, zip(*times, strict=True))) | {"commits": commits}


def idle_with_rules(binary: Path, scratch: Path) -> Figures:
    """`idle` with three rules, beside lake on the same tables with none."""
    for side in ("rules", "plain"):
        many_tables(scratch / side, 1000, plans=True)
    ruled, plain, now = Lake(binary, scratch / "rules", 30), Lake(binary, scratch / "plain", 30), night(2)
    ruled.add_rules()
    return {"time_ratio": time_ratio(partial(ruled.sweep, now), partial(plain.sweep, now), 9)}


def backlog(binary: Path, scratch: Path) -> Figures:
    ours, theirs = pair(scratch)
    for number in range(2000):
        append(ours, rows(number * 600, (number + 1) * 600, 20_000))
    shutil.copytree(ours, theirs)
    lake = Lake(binary, ours.parent, 30)
    figures = speed(timed(lake.sweep, night(60)), timed(stock_script, theirs, night(60), 30))
    check_same_rows(ours, theirs)
    return figures


def growth(small: tuple[float, float], large: tuple[float, float]) -> Figures:
    return {"seconds": [small[0], large[0]], "time_ratio": large[0] / small[0], "peak_mb": [small[1], large[1]]}


def growth_from_disk(first_sweep: Callable[[int, bool], tuple[float, float]], size: int) -> Figures:
    """Compares ten times `size` with `size`, both evicted, and then with `size` left in the page cache."""
    small, large, cached = first_sweep(size, False), first_sweep(10 * size, False), first_sweep(size, True)
    return growth(small, large) | {"time_ratio_to_cached": large[0] / cached[0]}


def check_row_count(table: Path | str, expected: int) -> None:
    if (found := lance.dataset(table).count_rows()) != expected:
        raise RuntimeError(f"{table} has {found} rows, not {expected}")


def large_table(binary: Path, scratch: Path) -> Figures:
    """The first sweep of 31 days that were never compacted, at one and at ten times the large workload's rows.

    The larger table and its rewrite do not fit in the page cache, so both tables are read from the disk.
    """

    def first_sweep(daily_rows: int, cached: bool) -> tuple[float, float]:
        table = scratch / f"{daily_rows}-{cached}" / "t.lance"
        for day in range(31):
            for piece in appends(day, daily_rows):
                append(table, piece)
        if not cached:
            evict(table)
        measured = Lake(binary, table.parent, 30).sweep_with_peak_memory(night(31))
        check_row_count(table, 30 * daily_rows)
        shutil.rmtree(table)
        return measured

    return growth_from_disk(first_sweep, 200_000)


def many_datasets(binary: Path, scratch: Path) -> Figures:
    """The first sweep, which compacts and cleans up each table, of 1,000 and of 10,000 datasets.

    The larger set takes minutes to make, and a system may drop it from the page cache meanwhile, so both are evicted.
    """

    def first_sweep(count: int, cached: bool) -> tuple[float, float]:
        root = scratch / f"{count}-{cached}"
        tables = many_tables(root, count)
        lake = Lake(binary, root, 30)
        if not cached:
            evict(root)
        measured = lake.sweep_with_peak_memory(night(2))
        check_row_count(tables[-1], 120)
        return measured

    return growth_from_disk(first_sweep, 1000)


def wide_rows(binary: Path, scratch: Path) -> Figures:
    """5,000 rows of 1 MB, in appends of three sizes. Each append is one page, which Lance would read whole.

    The deleted rows in the first half make compaction re-encode it. Of the second, what is merged is copied.
    """

    def first_sweep(append_rows: int, deleted_one_in: int) -> Figures:
        table = scratch / f"{append_rows}" / "t.lance"
        random = np.random.default_rng(0)
        for first in range(0, 5000, append_rows):
            payload = pa.array([random.bytes(10**6) for _ in range(append_rows)])
            append(table, rows(first, first + append_rows, 2500).append_column("payload", payload))
        lance.dataset(table).delete(f"id < 2500 AND id % {deleted_one_in} = 0")
        before = data_files(table)
        seconds, peak = Lake(binary, table.parent, 30).sweep_with_peak_memory(night(2))
        check_row_count(table, 5000 - 2500 // deleted_one_in)
        figures = {"seconds": seconds, "peak_mb": peak, "rewritten_gb": new_bytes(before, table) / 1e9}
        shutil.rmtree(table)
        return figures

    return {f"appends_of_{size}": first_sweep(size, deleted) for size, deleted in [(50, 50), (125, 50), (1250, 5)]}


WORKLOADS: dict[str, Callable[[Path, Path], Figures]] = {
    "small": partial(nightly, daily_rows=20_000, nights=60, days=30),
    "large": partial(nightly, daily_rows=200_000, nights=60, days=30),
    "indexed": partial(nightly, daily_rows=20_000, nights=60, days=30, kind="indexed"),
    "lifetimes": partial(nightly, daily_rows=20_000, nights=60, days=30, kind="lifetimes"),
    "small-with-grace": partial(with_grace, daily_rows=20_000),
    "large-with-grace": partial(with_grace, daily_rows=200_000),
    "late": partial(nightly, daily_rows=30_000, nights=60, days=21, kind="late"),
    "whole-late": partial(nightly, daily_rows=30_000, nights=60, days=21, kind="whole-late"),
    "six-tables": six_tables,
    "idle": idle,
    "idle-with-rules": idle_with_rules,
    "backlog": backlog,
    "year": partial(nightly, daily_rows=1200, nights=400, days=365),
    "large-table": large_table,
    "many-datasets": many_datasets,
    "wide-rows": wide_rows,
}
