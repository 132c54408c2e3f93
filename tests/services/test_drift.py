"""A vector index whose rows have moved away from those that it was trained on."""

import time
from datetime import timedelta
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from tables import NOW, files

ROWS, DIMENSIONS = 10_000, 16


def vectors(topics, count, seed):
    centres = np.random.default_rng(topics).normal(size=(30, DIMENSIONS)) + 4 * topics
    random = np.random.default_rng(seed)
    return (centres[random.integers(30, size=count)] + random.normal(0, 0.3, (count, DIMENSIONS))).astype(np.float32)


def append(uri, topics, days_old, seed, count=ROWS):
    column = pa.FixedSizeListArray.from_arrays(pa.array(vectors(topics, count, seed).ravel()), DIMENSIONS)
    times = pa.array([NOW - timedelta(days=days_old)] * count, pa.timestamp("us", "UTC"))
    return lance.write_dataset(pa.table({"ts": times, "vector": column}), uri, mode="append")


def indexed(uri, **settings):
    settings = {"index_type": "IVF_PQ", "num_partitions": 8, "num_sub_vectors": 8, "max_iters": 5} | settings
    append(uri, 0, 20, 0).create_index("vector", **settings)


def recall(uri, topics):
    table = lance.dataset(uri)

    def found(query, use_index):
        nearest = {"column": "vector", "q": query, "k": 10, "nprobes": 20, "use_index": use_index}
        return set(table.to_table(columns=[], with_row_id=True, nearest=nearest)["_rowid"].to_pylist())

    return np.mean([len(found(query, True) & found(query, False)) / 10 for query in vectors(topics, 30, 99)])


def settings(uri):
    index = lance.dataset(uri).stats.index_stats("vector_idx")["indices"][0]
    return index["num_partitions"], index["metric_type"], index["sub_index"]["num_sub_vectors"]


def sweep(lake, *flags):
    return lake("sweep", *flags)["datasets"][0]


@pytest.mark.parametrize("indexed_by_the_application", [False, True])
def test_a_drifted_index_is_trained_anew_with_its_own_settings(lake, uri, indexed_by_the_application):
    indexed(uri)
    # With no record of the training, only lopsided partitions show the drift. Rows this far away all fall into one.
    topics, count = (50, 2 * ROWS) if indexed_by_the_application else (1, ROWS)
    table, before = append(uri, topics, 1, 1, count), settings(uri)
    if indexed_by_the_application:
        table.optimize.optimize_indices(num_indices_to_merge=1)
        table.delete(f"ts < timestamp '{NOW - timedelta(days=10):%Y-%m-%d %H:%M:%S}'")
        table.optimize.compact_files()
        before = settings(uri)
        assert recall(uri, topics) < 0.3
    lake.register(uri)
    stored = files(uri)
    assert sweep(lake, "--dry-run")["indices_retrained"] == 1 and files(uri) == stored
    assert sweep(lake)["indices_retrained"] == 1
    assert settings(uri) == before and (measured := recall(uri, topics)) > 0.5
    (health,) = lake("explain", "prod/t")["index_health"]
    assert abs(health["recall"] - measured) < 0.15 and health["newer_share"] == 0
    (index,) = lance.dataset(uri).stats.index_stats("vector_idx")["indices"]
    sizes = np.array([partition["size"] for partition in index["partitions"]])
    assert health["imbalance"] == pytest.approx(len(sizes) * (sizes**2).sum() / sizes.sum() ** 2)
    found = lake("verify", "--deep")
    assert (found["problems"], found["orphans"], found["index_health"]) == ([], [], [health])
    assert sweep(lake)["status"] == "idle"


def test_rows_like_the_old_ones_cost_no_training(lake, uri):
    indexed(uri, num_sub_vectors=2)
    lake.register(uri)
    append(uri, 0, 1, 1)
    assert sweep(lake, "-v")["indices_retrained"] == 0 and "new training" not in lake.last_output
    assert lake("explain", "prod/t")["index_health"][0]["newer_share"] == 0.5


def test_a_training_that_is_no_better_is_thrown_away_and_not_repeated(lake, uri):
    """A search of an index with one partition and no codes is exact."""
    indexed(uri, index_type="IVF_FLAT", num_partitions=1)
    lake.register(uri)
    append(uri, 1, 1, 1)
    assert sweep(lake, "-v")["indices_retrained"] == 0 and "new training" in lake.last_output
    append(uri, 1, 0, 2)
    assert sweep(lake, "-v")["indices_retrained"] == 0 and "new training" not in lake.last_output
    assert lake("verify")["orphans"] == []


@pytest.mark.parametrize("flags", [("--refresh-indices", "false"), ("--oldest-lance", "0.20")])
def test_an_index_that_must_be_left_alone_is_not_trained(lake, uri, flags):
    indexed(uri)
    lake.register(uri)
    lake("dataset", "set", "prod/t", *flags)
    append(uri, 1, 1, 1)
    assert sweep(lake, "--dry-run")["indices_retrained"] == sweep(lake)["indices_retrained"] == 0


def test_drift_is_found_in_rows_that_the_application_indexes_each_night(lake, uri):
    indexed(uri)
    lake.register(uri)
    sweep(lake)
    append(uri, 1, 1, 1).optimize.optimize_indices()
    assert sweep(lake)["indices_retrained"] == 1 and recall(uri, 1) > 0.5


def test_a_second_drifted_index_gets_the_next_sweep(lake, uri):
    indexed(uri, name="a")
    lance.dataset(uri).create_index("vector", "IVF_PQ", name="b", num_partitions=8, num_sub_vectors=4, max_iters=5)
    lake.register(uri)
    append(uri, 1, 1, 1)
    assert [sweep(lake)["indices_retrained"] for _ in range(3)] == [1, 1, 0]


def test_two_indices_of_one_column_each_have_their_own_recall(lake, uri):
    indexed(uri, name="coarse", num_sub_vectors=1)
    lance.dataset(uri).create_index("vector", "IVF_FLAT", name="exact", num_partitions=1)
    append(uri, 0, 1, 1, count=1000)
    lake.register(uri)
    found = {one["index"]: one["recall"] for one in lake("explain", "prod/t")["index_health"]}
    assert found["exact"] == 1 and found["coarse"] < 0.7


def test_a_trial_that_is_killed_starts_once_more(lake, uri):
    indexed(uri)
    lake.register(uri)
    append(uri, 1, 1, 1)
    record = Path(uri) / "_refs/lake/training"
    with lake.start("sweep") as process:
        while not (record.exists() and '"trials_left":1' in record.read_text()):
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert sweep(lake)["indices_retrained"] == 1


def test_an_index_that_its_table_has_outgrown_gets_more_partitions(lake, uri):
    append(uri, 0, 20, 0, count=1000).create_index("vector", "IVF_FLAT", target_partition_size=100, max_iters=5)
    lake.register(uri)
    append(uri, 0, 1, 1)
    assert sweep(lake, "--dry-run")["indices_retrained"] == sweep(lake)["indices_retrained"] == 1
    assert lake("explain", "prod/t")["index_health"][0]["partitions"] == 110 and recall(uri, 0) > 0.98
    assert sweep(lake)["status"] == "idle"
