"""A vector index on a table whose topics change, beside lancedb's `optimize()` and a fresh index."""

import shutil
import statistics
import time
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from contenders import Lake, lancedb_script, timed
from data import DIMENSIONS, append, appends, check_same_rows, night
from lancedb.index import IvfPq
from workloads import Figures, open_table, pair

NIGHTS, DAYS, DAILY_ROWS, PARTITIONS = 90, 30, 5_000, 64
PROBES = 20


def topical(day: int, count: int, random: np.random.Generator) -> Any:
    """Each day starts one topic, which lasts 20 days. The vectors of a topic lie near a surface of its own."""
    vectors, topics = np.empty((count, DIMENSIONS), np.float32), random.integers(day, day + 20, count)
    for topic in np.unique(topics):
        shape, size = np.random.default_rng(topic).normal(size=(7, DIMENSIONS)), int((topics == topic).sum())
        vectors[topics == topic] = shape[0] + random.normal(0, 0.3, (size, 6)) @ shape[1:]
    return vectors


def drift(binary: Path, scratch: Path) -> Figures:
    (ours, theirs), fresh, random = pair(scratch), scratch / "fresh" / "t.lance", np.random.default_rng(0)
    lake, seconds = Lake(binary, ours.parent, DAYS), {"lake": 0.0, "stock": 0.0}
    for day in range(NIGHTS):
        for piece in appends(day, DAILY_ROWS):
            vectors = pa.FixedSizeListArray.from_arrays(pa.array(topical(day, len(piece), random).ravel()), DIMENSIONS)
            for table in (ours, theirs):
                append(table, piece.set_column(2, "vector", vectors))
        if day == 4:
            open_table(ours).create_index("vector", config=IvfPq(num_partitions=PARTITIONS))
            shutil.rmtree(theirs)
            shutil.copytree(ours, theirs)
        seconds["lake"] += timed(lake.sweep, night(day + 1))
        seconds["stock"] += timed(lancedb_script, theirs, night(day + 1), DAYS)
    check_same_rows(ours, theirs)
    shutil.copytree(ours, fresh)
    open_table(fresh).create_index("vector", config=IvfPq(num_partitions=PARTITIONS), replace=True)

    everything = lance.dataset(ours).to_table(columns=["id", "vector"])
    ids, stored = everything["id"].to_numpy(), np.stack(everything["vector"].to_numpy(zero_copy_only=False))
    queries = np.concatenate([topical(day, 20, random) for day in range(NIGHTS - DAYS, NIGHTS)])
    norms = (stored**2).sum(axis=1)
    truths = [set(ids[np.argpartition(norms - 2 * stored @ query, 10)[:10]]) for query in queries]

    def searched(path: Path, probes: int = PROBES) -> Figures:
        table, recalls, times = open_table(path), [], []
        for query, truth in zip(queries, truths, strict=True):
            start = time.perf_counter()
            found = table.search(query).nprobes(probes).select(["id", "_distance"]).limit(10).to_arrow()
            times.append(time.perf_counter() - start)
            recalls.append(len(truth.intersection(found["id"].to_pylist())) / 10)
        return {"recall": statistics.mean(recalls), "search_ms": 1000 * statistics.median(times)}

    figures = {"lake": searched(ours), "stock": searched(theirs), "fresh": searched(fresh)}
    limit = min(figures[peer]["search_ms"] for peer in ("stock", "fresh"))
    fewer = (searched(ours, probes) | {"probes": probes} for probes in range(PROBES, 0, -2))
    as_quick = next((found for found in fewer if found["search_ms"] <= limit), None)
    return {"seconds": seconds, "lake_at_equal_time": as_quick} | figures
