"""Tables of every shape that pylance writes come through a sweep with their values intact."""

import struct
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from tables import LIVE, NOW, PER_DAY, appends, files, ids, rows, write


def widen(piece):
    """Adds nested columns, and enough bytes for compaction to copy pages instead of re-encoding them."""
    numbers = piece["id"].to_pylist()
    return (
        piece.append_column("tags", pa.array([[str(i)] * (i % 3) if i % 5 else None for i in numbers]))
        .append_column("meta", pa.array([{"n": i, "even": i % 2 == 0} for i in numbers]))
        .append_column("payload", pa.array([np.random.default_rng(i).bytes(45_000) for i in numbers]))
    )


@pytest.mark.parametrize("version", ["2.0", "2.1", "2.2"])
@pytest.mark.parametrize("stable_row_ids", [False, True])
def test_a_sweep_keeps_the_values_the_row_ids_and_the_storage_version(lake, uri, version, stable_row_ids):
    pieces = [widen(piece) for piece in appends(range(30, 31)) + appends(range(2), each_day=4)]
    before = write(uri, pieces, data_storage_version=version, enable_stable_row_ids=stable_row_ids)
    expected = before.to_table(filter="id < 3000", with_row_id=stable_row_ids).sort_by("id")
    lake.register(uri)

    assert lake.sweep(LAKE_LANCE_RETAIN_VERSIONS="1")["fragments_compacted"] == 8
    after = lance.dataset(uri)
    after.validate()
    assert after.data_storage_version == version
    assert after.to_table(with_row_id=stable_row_ids).sort_by("id") == expected


def test_a_table_in_the_legacy_format_stays_in_it(lake, uri):
    write(uri, appends(range(28, 32)), data_storage_version="legacy", enable_v2_manifest_paths=False)
    lake.register(uri)
    assert lake.sweep()["fragments_compacted"] == 2
    assert ids(uri) == LIVE[28 * PER_DAY :]
    assert lance.dataset(uri).data_storage_version == "0.1"


def test_blobs_survive_compaction_and_cleanup(lake, uri):
    content = {
        i: np.random.default_rng(i).bytes(size) for i, size in [(0, 10), (1, 300_000), (2, 5_000_000), (4000, 9)]
    }
    pieces = [rows([i]).append_column(lance.blob_field("blob"), lance.blob_array([content[i]])) for i in content]
    write(uri, pieces, data_storage_version="2.2")
    lake.register(uri)
    assert lake.sweep(LAKE_LANCE_RETAIN_VERSIONS="1")["fragments_compacted"] == 3
    blobs = lance.dataset(uri).take_blobs("blob", indices=[0, 1, 2])
    assert [blob.read() for blob in blobs] == [content[0], content[1], content[2]]


@pytest.mark.parametrize("kind", ["BITMAP", "ZONEMAP", "BLOOMFILTER"])
def test_other_scalar_indices_cover_the_compacted_rows(lake, uri, kind):
    write(uri, appends(range(26, 32))).create_scalar_index("id", kind)
    lake.register(uri)
    assert lake.sweep()["fragments_compacted"] > 0
    dataset = lance.dataset(uri)
    assert dataset.stats.index_stats("id_idx")["num_unindexed_rows"] == 0
    assert sorted(dataset.to_table(filter="id IN (2601, 2999, 3000)")["id"].to_pylist()) == [2601, 2999]


def test_a_column_added_later_expires_nothing_until_it_is_filled(lake, uri):
    dataset = write(uri, [rows(range(5000, 5010)).drop_columns("ts")])
    dataset.add_columns(pa.field("ts", pa.timestamp("us", "UTC")))
    lake.register(uri)
    assert lake.sweep()["null_times"] == 10

    lance.dataset(uri).merge_insert("id").when_matched_update_all().execute(rows([5003]).select(["id", "ts"]))
    assert (lake.sweep()["rows_expired"], len(ids(uri))) == (1, 9)


def test_a_time_column_that_was_dropped_fails_the_dataset_and_changes_nothing(lake, uri):
    write(uri, appends(range(28, 32)))
    lake.register(uri)
    lance.dataset(uri).drop_columns(["ts"])
    before = files(uri)
    assert "time column `ts` does not exist" in lake("sweep", code=1)["datasets"][0]["error"]
    assert files(uri) == before


@pytest.mark.parametrize("unit", [None, "s", "us"])
def test_a_wrong_epoch_unit_is_refused_and_the_right_one_suggested(lake, uri, unit):
    write(uri, [pa.table({"at": [int(NOW.timestamp() * 1000)] * 3 + [0]})])
    command = ["dataset", "register", "prod/t", uri, "--time-column", "at", "--yes"]
    assert "--time-unit ms" in lake(*command, *(["--time-unit", unit] if unit else []), code=2)["error"]
    assert lake(*command, "--time-unit", "ms")["time_unit"] == "ms"
    assert lake.sweep()["unreadable_times"] == 1


def test_text_that_holds_no_times_is_refused(lake, uri):
    write(uri, [rows(range(3))])
    error = lake("dataset", "register", "prod/t", uri, "--time-column", "text", "--yes", code=2)["error"]
    assert "holds no ISO 8601 times, nor any in another form that lake reads; candidates: `ts`" in error


def set_unknown_flag(uri, field):
    """Appends a feature flag to the newest manifest's message. In protobuf the last value of a field wins."""
    path = min((Path(uri) / "_versions").glob("*.manifest"))
    content = path.read_bytes()
    (start,) = struct.unpack("<q", content[-16:-8])
    message = content[start + 4 : -16] + bytes([field << 3, 0x80, 0x80, 0x10])
    path.write_bytes(content[:start] + struct.pack("<I", len(message)) + message + content[-16:])


@pytest.mark.parametrize("field", [9, 10], ids=["reader flag", "writer flag"])
def test_a_table_from_a_newer_lance_is_reported_and_left_alone(lake, uri, field):
    write(uri, appends(range(28, 32)))
    lake.register(uri)
    set_unknown_flag(uri, field)
    before = files(uri)
    assert "needs a newer lake" in lake("sweep", code=1)["datasets"][0]["error"]
    assert "needs a newer lake" in lake("maintain", uri, "--yes", code=1)["error"]
    assert files(uri) == before
