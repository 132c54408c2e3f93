"""`lake undo`, checked with stock pylance."""

import json
from itertools import count

import lance
import pyarrow as pa
import pytest
from servers import client
from tables import LIVE, PER_DAY, appends, ids, manifest, rows, write
from test_cold_moves import payload, with_blobs
from tiers import ONE, keep, set_tier

ALL = list(range(40 * PER_DAY))


def undo(lake, *args, **options):
    return lake("undo", "prod/t", "--yes", *args, **options)


def contents(uri):
    return lance.dataset(uri).to_table().sort_by("id")


@pytest.fixture
def swept(lake, uri):
    """A sweep has expired ten days, some from a fragment that straddled the cutoff. Every 100th row was deleted."""
    write(uri, [rows(range(2950, 4000)), *appends(range(29), 1), rows(range(2900, 2950))]).delete("id % 100 = 7")
    lake.register(uri)
    before = contents(uri)
    assert lake("sweep")["datasets"][0]["rows_expired"] == 990
    return before


@pytest.mark.parametrize("stable", [False, True])
def test_undo_puts_back_exactly_the_expired_rows_and_only_once(lake, uri, tmp_path, stable):
    dataset = write(uri, [rows(range(2950, 4000)), rows(range(2950))], enable_stable_row_ids=stable)
    dataset.delete("id % 100 = 7")
    dataset.create_scalar_index("text", "INVERTED")
    lake.register(uri)
    before = contents(uri)
    lake("sweep", **ONE)
    write(uri, [rows([-1])]).delete("id = 5")
    lance.dataset(uri).update({"text": "'changed'"}, "id = 6")
    lance.dataset(uri).optimize.compact_files()
    assert lake("runs")["runs"][0]["undo"] == {"prod/t": {"state": "possible"}}
    lake("undo", "prod/t", code=2)

    report = undo(lake)
    assert (report["rows_restored"], report["expires_again"], report["later_changes"]) == (990, True, 2)
    assert undo(lake)["rows_restored"] == undo(lake, "--run", 1)["rows_restored"] == 0
    assert ids(uri) == [-1, *(i for i in ALL if i % 100 != 7 and i != 5)]
    assert contents(uri)[-990:] == before[-990:]
    assert lance.dataset(uri).to_table(full_text_query="word3500x")["id"].to_pylist() == [3500]
    assert lake("runs")["runs"][0]["undo"] == {"prod/t": {"state": "undone"}}
    assert lake("audit")["records"][0]["action"] == "dataset.undone"
    assert lake("sweep")["datasets"][0]["rows_expired"] == 990


def test_two_undos_at_once_add_no_duplicate(lake, uri, swept):
    processes = [lake.start("undo", "prod/t", "--yes") for _ in range(3)]
    restored = sorted(json.loads(process.communicate()[0])["rows_restored"] for process in processes)
    assert (restored, contents(uri)) == ([0, 0, 990], swept)


def test_an_earlier_run_is_undone_by_its_number_and_from_the_cold_tier(lake, uri, tmp_path):
    write(uri, appends(range(30), 1))
    lake.register(uri)
    set_tier(lake, tmp_path / "cold")
    lake("sweep")
    for days in (20, 10):
        keep(lake, 7, days)
        lake("sweep")
    keep(lake, 7, 30)
    assert undo(lake, "--run", 2)["expires_again"] is False
    assert ids(uri) == LIVE[:1000] + LIVE[2000:]
    assert (undo(lake)["rows_restored"], ids(uri)) == (1000, LIVE)
    assert "not on record" in undo(lake, "--run", 1, code=1)["error"]


def test_restored_rows_follow_later_changes_of_the_columns(lake, uri, swept):
    dataset = lance.dataset(uri)
    dataset.alter_columns({"path": "text", "name": "words"})
    dataset.alter_columns({"path": "id", "data_type": pa.int32()})
    dataset.drop_columns(["vector"])
    dataset.add_columns(pa.field("vector", pa.string()))
    assert undo(lake)["null_columns"] == ["vector"]
    after = contents(uri)
    assert (after["id"].to_pylist(), after["words"]) == (swept["id"].to_pylist(), swept["text"])
    assert after["vector"].null_count == len(after)


def replace_the_time_column(uri):
    dataset = lance.dataset(uri)
    dataset.add_columns({"new": "ts"})
    dataset.drop_columns(["ts"])
    dataset.alter_columns({"path": "new", "name": "ts"})


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda uri: lance.dataset(uri).cleanup_old_versions(retain_versions=1), "have been removed"),
        (lambda uri: lance.dataset(uri, version=1).restore(), "overwritten or restored"),
        (lambda uri: lance.write_dataset(rows([1]), uri, mode="overwrite"), "overwritten or restored"),
        (lambda uri: lance.dataset(uri).add_columns({"one": "1"}), "`one` has been added since"),
        (replace_the_time_column, "the time column `ts` has been replaced"),
    ],
)
def test_an_undo_that_is_not_possible_says_why_and_changes_nothing(lake, uri, swept, change, why):
    change(uri)
    version = lance.dataset(uri).version
    assert why in undo(lake, code=1)["error"]
    assert why in lake("runs")["runs"][0]["undo"]["prod/t"]["reason"]
    assert lance.dataset(uri).version == version


@pytest.mark.parametrize("managed", [False, True])
def test_blobs_come_back_with_their_rows(lake, uri, managed):
    write(uri, [with_blobs(piece, managed) for piece in appends(range(29, 31), 1)], data_storage_version="2.2")
    lake.register(uri)
    lake("sweep")
    undo(lake)
    lance.dataset(uri).cleanup_old_versions(retain_versions=1)
    table = lance.dataset(uri).scanner(blob_handling="all_binary").to_table().sort_by("id")
    assert table["blob"].to_pylist() == [payload(i) for i in range(2900, 3100)]


@pytest.mark.parametrize("version", ["0.1", "2.0", "2.1"])
def test_other_types_come_back_as_they_were(lake, uri, version):
    table = rows(range(2990, 3010))
    table = table.append_column("kind", pa.array(["a", "b"] * 10).dictionary_encode())
    table = table.append_column("nested", pa.array([{"tags": [i, i + 1], "name": str(i)} for i in range(20)]))
    if version != "0.1":
        table = table.append_column("doc", pa.array([f'{{"n":{i}}}' for i in range(20)], pa.json_()))
        old_blob = pa.field("blob", pa.large_binary(), metadata={"lance-encoding:blob": "true"})
        table = table.append_column(old_blob, pa.array([bytes([i]) * 99 for i in range(20)], pa.large_binary()))
    write(uri, [table], data_storage_version=version)
    lake.register(uri)

    def read():
        return sorted(lance.dataset(uri).scanner(blob_handling="all_binary").to_table().to_pylist(), key=str)

    before = read()
    lake("sweep")
    assert (undo(lake)["rows_restored"], read()) == (10, before)


def test_a_listing_that_misses_a_new_version_does_not_stop_an_undo(lake, bucket, minio, s3):
    uri = f"{bucket}/t.lance"
    write(uri, [rows([1, 4000])])
    lake.register(uri)
    lake("sweep")
    write(uri, [rows([2]), rows([3])])
    store, listings = client("s3", minio), count()
    third = {"Bucket": bucket.removeprefix("s3://"), "Key": str(manifest("t.lance", 3))}
    content = store.get_object(**third)["Body"].read()

    def miss_it_every_other_time(request):
        if "list-type" in request.target and "_versions" in request.target:
            if next(listings) % 2:
                store.put_object(**third, Body=content)
            else:
                store.delete_object(**third)

    s3.rule = miss_it_every_other_time
    assert lake("undo", "prod/t", "--yes", AWS_ENDPOINT=s3.url)["rows_restored"] == 1
    assert (next(listings) > 2, ids(uri)) == (True, [1, 2, 3, 4000])
