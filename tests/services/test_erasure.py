"""Erasure, proved by searching every file for the erased rows' values."""

import os
import shutil
import time
from datetime import timedelta
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from tables import LIVE, NOW, PER_DAY, files, ids, rows, vector, versions, write
from test_cold_moves import with_blobs
from tiers import age, keep, set_tier

MARKER = "qzxsecretjvk"
SCALAR = ["BTREE", "BITMAP", "ZONEMAP", "NGRAM", "BLOOMFILTER"]


def marked(row_ids, secret):
    """The row `secret` has the marker in a column that is stored as it is."""
    notes = pa.array([MARKER if i == secret else "plain" for i in row_ids])
    raw = {"lance-encoding:compression": "none", "lance-encoding:dict-size-ratio": "0.0001"}
    return rows(row_ids).append_column(pa.field("note", pa.string(), metadata=raw), notes)


def holders(directory, value=MARKER.encode()):  # noqa: B008
    """The top directories, within the table or the tier, of the files that hold `value`."""
    found = (path for path in files(directory) if "home" not in path.parts[-3:] and value in path.read_bytes())
    return {
        next(part for part in path.parts if part in ("data", "_indices", "_versions", "_transactions"))
        for path in found
    }


def purge(lake, *args, **options):
    return lake("purge", "prod/t", "--yes", *args, **options)


@pytest.fixture
def expired(lake, uri):
    """The marker is in a row that a sweep has expired, in a fragment that still has live rows."""
    write(uri, [marked(range(2000, 3010), 3005), marked(range(2000), None)])
    lake.register(uri)
    assert lake("sweep")["datasets"][0]["rows_expired"] == 10


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("straddles", [False, True])
def test_purge_leaves_no_trace_in_data_or_indices_in_either_tier(lake, uri, tmp_path, stable, straddles):
    first = 1500 if straddles else 2000
    pieces = [marked(range(first, 2010), 2005), marked(range(1000, first), None), marked(range(1000), None)]
    dataset = write(uri, pieces, enable_stable_row_ids=stable)
    for kind in SCALAR:
        dataset.create_scalar_index("note", kind, name=kind)
    dataset.create_scalar_index("note", "INVERTED", name="words", stem=False, with_position=True)
    dataset.create_index("vector", "IVF_FLAT", num_partitions=2, metric="cosine" if stable else "l2", name="near")
    lake.register(uri)
    set_tier(lake, tmp_path / "cold")
    lake.sweep()
    keep(lake, 7, 20)
    lake.sweep()
    kinds = {index.name: (index.index_type, index.details) for index in lance.dataset(uri).describe_indices()}
    assert holders(tmp_path / "cold") == {"data"}
    assert "_indices" in holders(uri)

    lake("purge", "prod/t", code=2)
    report = purge(lake, "--grace", "0s")
    assert report["erased"]
    assert report["bytes_freed"] > 0
    assert holders(tmp_path) == holders(tmp_path, vector(2005).tobytes()) == set()
    assert holders(tmp_path, vector(1999).tobytes())
    assert (ids(uri), len(versions(uri))) == (LIVE[:2000], 1)
    assert lake("audit")["records"][0]["after"] == report

    dataset = lance.dataset(uri)
    assert {index.name: (index.index_type, index.details) for index in dataset.describe_indices()} == kinds
    assert dataset.to_table(full_text_query="plain").num_rows == dataset.count_rows("note = 'plain'") == 2000
    assert dataset.to_table(nearest={"column": "vector", "q": vector(1700), "k": 1})["id"].to_pylist() == [1700]
    assert lake("status")["datasets"][0]["unindexed_rows"] == 0
    assert purge(lake, "--grace", "0s")["bytes_written"] == 0
    assert lake("verify")["problems"] == []


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("IVF_FLAT", {"metric": "dot"}),
        ("IVF_PQ", {"num_sub_vectors": 4, "num_bits": 4}),
        ("IVF_HNSW_SQ", {"m": 7, "ef_construction": 40}),
        ("IVF_RQ", {}),
    ],
)
def test_a_vector_index_keeps_its_settings(lake, uri, kind, options):
    def settings():
        (index,) = lance.dataset(uri).describe_indices()
        (segment,) = lance.dataset(uri).stats.index_stats("near")["indices"]
        return index.details, segment["index_type"], segment["metric_type"], segment["num_partitions"]

    write(uri, [rows(range(2400, 3010))]).create_index("vector", kind, name="near", num_partitions=5, **options)
    lake.register(uri)
    before = settings()
    purge(lake, "--grace", "0s")
    assert settings() == before
    nearest = {"column": "vector", "q": vector(2500), "k": 1, "nprobes": 5, "refine_factor": 50}
    assert kind == "IVF_FLAT" or lance.dataset(uri).to_table(nearest=nearest)["id"].to_pylist() == [2500]


@pytest.mark.parametrize("command", [("purge", "prod/t", "--yes"), ("sweep",)])
def test_an_index_that_an_old_handle_builds_after_the_scrub_is_built_anew(lake, uri, command):
    old = write(uri, [marked(range(3000, 3010), 3005), marked(range(10), None)])
    lake.register(uri)
    lake("retention", "set", "prod", "--erase-after-days", 0, "--yes")
    lake(*command, code=int(command[0] == "purge"))
    old.create_scalar_index("note", "BTREE")
    assert "_indices" in holders(uri)
    lake(*command, "--grace", "0s")
    assert (holders(uri), lake("verify")["problems"]) == (set(), [])


def test_an_idle_table_whose_rows_have_all_expired_is_left_empty_and_usable(lake, uri):
    dataset = write(uri, [marked(range(3000, 3600), 3005)])
    dataset.create_scalar_index("note", "BTREE")
    dataset.create_scalar_index("text", "INVERTED")
    dataset.create_index("vector", "IVF_FLAT", num_partitions=2)
    lake.register(uri)
    assert purge(lake, "--grace", "0s")["rows_expired"] == 600
    assert holders(uri) == holders(uri, vector(3005).tobytes()) == holders(uri, b"word3005x") == set()

    write(uri, [marked(range(600), None)])
    lake.sweep()
    assert lake("status")["datasets"][0]["unindexed_rows"] == 0
    assert lance.dataset(uri).to_table(nearest={"column": "vector", "q": vector(9), "k": 1})["id"].to_pylist() == [9]


def test_a_row_that_a_user_deleted_goes_with_the_predicate_that_named_it(lake, uri):
    write(uri, [marked(range(100), 5)]).delete(f"note = '{MARKER}'")
    lake("dataset", "register", "prod/t", uri)
    assert holders(uri) == {"data", "_versions", "_transactions"}
    purge(lake, "--grace", "0s")
    assert (holders(uri), len(ids(uri))) == (set(), 99)


def test_the_grace_period_a_tag_and_a_young_orphan_are_each_named(lake, uri, expired):
    def blocker(*args):
        (only,) = purge(lake, *args, code=1)["blockers"]
        assert holders(uri) == {"data"}
        return only

    assert "the grace period keeps" in blocker()
    assert lake("audit")["records"][0]["after"]["erased"] is False
    assert lake("runs")["runs"][0]["undoable"]
    lance.dataset(uri).tags.create("release", 2)
    assert "the tag `release` keeps version 2" in blocker("--grace", "0s")
    lance.dataset(uri).tags.delete("release")
    orphan = Path(uri, "data", "orphan.lance")
    shutil.copy(next(path for path in files(uri) if MARKER.encode() in path.read_bytes()), orphan)
    assert f"the orphaned file {orphan}" in blocker("--grace", "0s")

    os.utime(orphan, (time.time() - 8 * 86_400,) * 2)
    purge(lake, "--grace", "0s")
    assert (holders(uri), ids(uri)) == (set(), LIVE)


def test_what_a_rewrite_cannot_remove_is_named(lake, uri, tmp_path):
    table = rows(range(2990, 3010))
    write(
        uri,
        [table.append_column("kind", pa.array(["plain"] * 19 + [MARKER]).dictionary_encode())],
        enable_stable_row_ids=True,
    )
    lake.register(uri)
    assert "the dictionary of the column `kind`" in purge(lake, "--grace", "0s", code=1)["blockers"][0]
    assert holders(uri)
    lance.dataset(uri).alter_columns({"path": "kind", "data_type": pa.string()})
    purge(lake, "--grace", "0s")
    assert holders(uri) == set()

    for name, first in [("shared", 2950), ("apart", 3000)]:
        pieces = [with_blobs(rows(part), managed=True) for part in (range(first, 3050), range(2900, first))]
        write(blobs := str(tmp_path / f"{name}.lance"), pieces, data_storage_version="2.2")
        lake.register(blobs, name)
        report = lake("purge", f"prod/{name}", "--grace", "0s", "--yes", code=int(name == "shared"))
        assert any(b"3001" * 100 in path.read_bytes() for path in files(blobs)) == (name == "shared")
        assert all("managed blob file" in blocker for blocker in report["blockers"])


def test_sweeps_erase_only_when_asked_and_then_within_the_days(lake, uri):
    def sweep(days_ago):
        return lake.sweep("--now", (NOW - timedelta(days=days_ago)).isoformat())

    write(uri, [marked(range(3900, 4000), 3905), marked(range(3900), None)])
    lake.register(uri)
    assert lake("retention", "get", "prod")["erase_after_days"] is None
    lake("retention", "set", "prod", "--erase-after-days", 7, "--yes")
    keep(lake, 7, 30)
    assert lake("retention", "get", "prod/t")["erase_after_days"] == 7

    # The marked row expired 9 days and 6 hours ago. Its bytes may stay until 2 days and 6 hours ago.
    sweep(11)
    assert (sweep(9)["rows_expired"], holders(uri)) == (PER_DAY, {"data"})
    assert (sweep(5)["versions_removed"], holders(uri)) == (0, {"data"})
    assert (sweep(4)["versions_removed"] > 0, holders(uri), len(versions(uri))) == (True, set(), 1)
    assert lake("audit")["records"][0]["after"]["erased"]
    assert sweep(4)["status"] == "idle"


def test_a_sweep_that_erases_waits_for_the_grace_period_and_fails_on_a_tag(lake, uri, expired):
    lake.sweep()
    assert holders(uri)
    lake("retention", "set", "prod", "--erase-after-days", 30, "--yes")
    lance.dataset(uri).tags.create("release", 2)
    (report,) = lake("sweep", code=1)["datasets"]
    assert "the tag `release`" in report["error"]
    assert "the tag `release`" in lake("verify", code=1)["problems"][0]["problem"]
    lance.dataset(uri).tags.delete("release")
    (report,) = lake("sweep")["datasets"]
    assert ("the grace period keeps" in report["warnings"][0], holders(uri)) == (True, {"data"})
    age(uri, 8)
    lake("sweep", "--grace", "1ms")
    assert (holders(uri), ids(uri)) == (set(), LIVE)


def test_an_old_format_table_is_purged_too(lake, uri):
    write(uri, [marked(range(2990, 3010), 3005), marked(range(9), None)], data_storage_version="0.1")
    lake.register(uri)
    purge(lake, "--grace", "0s")
    assert (holders(uri), lance.dataset(uri).data_storage_version) == (set(), "0.1")


def test_a_purge_of_an_environment_asks_once_and_goes_on_past_a_failure(lake, tmp_path):
    for name in "abc":
        write(tmp_path / name, [rows([1, 3500])])
        lake.register(tmp_path / name, name)
    (tmp_path / "a").rename(tmp_path / "away")
    assert lake("purge", "prod", code=2)["needs_confirmation"] and ids(tmp_path / "b") == [1, 3500]
    report = lake("purge", "prod", "--grace", "0s", "--yes", code=1)
    assert ([one["erased"] for one in report["datasets"]], report["failed"][0]["dataset"]) == ([True, True], "prod/a")
    assert ids(tmp_path / "b") == ids(tmp_path / "c") == [1] and len(lake("erasures", "prod/b")["erasures"]) == 1
