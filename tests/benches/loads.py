"""Loads beside the watcher, each followed by a call that fails if lake has committed after the load's last write."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import servers
from busy import watcher
from clients import Application, ApplicationError
from workloads import Figures

RUNS, AT_ONCE = 200, 2
# The seconds between two batches, and between the last and the call.
GAPS, PAUSES = [0, 0.005, 0.02, 0.05], [0, 0.3, 1, 4]
LOAD = """
import time, lance, lancedb, numpy as np, pyarrow as pa
dice = np.random.default_rng(seed)
def batch(number):
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(dice.random(size * 32, dtype="f4")), 32)
    return pa.table({"id": np.arange(number * size, (number + 1) * size), "vector": vectors})
if client == "pylance":
    table = lance.write_dataset(batch(0), f"{root}/t{seed}.lance")
    add, compact = table.insert, table.optimize.compact_files
else:
    table = lancedb.connect(root).create_table(f"t{seed}", batch(0))
    add, compact = table.add, table.optimize
for number in range(1, batches):
    time.sleep(gap * 2 * dice.random())
    add(batch(number))
time.sleep(pause)
"""
CALLS = {
    "create_index": "table.create_scalar_index('id', index_type='BTREE')",
    "add_columns": "table.add_columns({'next': 'id + 1'})",
    "cast": "table.alter_columns({'path': 'id', 'data_type': pa.int32()})",
    "optimize": "compact()",
}


def run_loads(root: str, seeds: range) -> Counter[str]:
    counts: Counter[str] = Counter()
    with Application("0.42.1") as application:
        for seed in seeds:
            dice = random.Random(seed)
            batches, call = dice.randint(5, 500), dice.choice(list(CALLS))
            pace = {"gap": dice.choice(GAPS), "pause": dice.choice(PAUSES), "size": dice.choice([1, 20, 500])}
            client = dice.choice(["pylance", "lancedb"])
            application.run(LOAD, root=root, seed=seed, batches=batches, client=client, **pace)
            counts["compacted_meanwhile"] += application.run("table.version") > batches
            try:
                application.run(f"_ = {CALLS[call]}")
            except ApplicationError:
                counts["failed"] += 1
                counts["failed_under_100_batches"] += batches < 100
    return counts


def measure(root: str) -> Figures:
    counts = Counter({"runs": RUNS, "failed": 0, "failed_under_100_batches": 0})
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for more in pool.map(lambda first: run_loads(root, range(first, RUNS, AT_ONCE)), range(AT_ONCE)):
            counts.update(more)
    return dict(counts)


def watch_loads(binary: Path, scratch: Path) -> Figures:
    with watcher(binary, scratch / "db", scratch / "log"):
        return measure(str(scratch / "db"))


def watch_loads_on_s3(binary: Path, scratch: Path) -> Figures:
    with servers.minio() as endpoint:
        root = f"s3://{servers.new_bucket(endpoint)}/db"
        with watcher(binary, root, scratch / "log"):
            return measure(root)
