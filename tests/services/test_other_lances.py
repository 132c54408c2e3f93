"""Tables that an older or a newer Lance writes. `tests/clients` has the whole matrix of clients and indices."""

import os
import struct
from pathlib import Path

import lance
import pytest
from clients import Application
from reports import kinds
from tables import LIVE, ids, manifest, rows, versions, write
from tiers import ONE, set_tier


@pytest.fixture(scope="module")
def old():
    with Application("0.21.2") as application:
        yield application


@pytest.fixture(scope="module")
def new():
    with Application("0.42.1") as application:
        yield application


def append_to_manifest(uri, version, encoded):
    """Adds protobuf fields to a manifest, as a later Lance might. A repeated number replaces the earlier."""
    path = manifest(uri, version)
    content = path.read_bytes()
    (start,) = struct.unpack("<Q", content[-16:-8])
    message = content[start + 4 : -16] + encoded
    path.write_bytes(content[:start] + struct.pack("<I", len(message)) + message + content[-16:])


def test_an_old_writer_is_remembered_after_its_versions_and_the_catalog_are_gone(lake, uri, old, tmp_path):
    old.run(
        """
import datetime
made = [dict(id=i, ts=datetime.datetime.now() - datetime.timedelta(10), text=f"word{i}") for i in range(20)]
table = lancedb.connect(directory).create_table("t", made[:10])
table.create_fts_index("text", use_tantivy=False)
table.add(made[10:])
""",
        directory=Path(uri).parent,
    )
    lance.dataset(uri).delete("id = 0")
    lake("maintain", uri, "--yes", **ONE)
    assert len(versions(uri)) == 1

    lake.register(uri)
    set_tier(lake, tmp_path / "cold")
    report = lake.sweep()
    assert kinds(report) == {"index_too_old", "cold_tier_too_new", "client_cannot_retry"}
    assert "--oldest-lance 14" in lake("purge", "prod/t", "--grace", "0s", "--yes", code=1)["blockers"][0]
    search = "lancedb.connect(directory).open_table('t').search('word7', query_type='fts').to_list()[0]['id']"
    assert old.run(search) == 7

    assert "such as 14" in lake("dataset", "set", "prod/t", "--oldest-lance", "new", code=2)["error"]
    assert lake("dataset", "set", "prod/t", "--oldest-lance", "14")["engine_options"] == {"oldest_lance": "14"}
    report = lake.sweep()
    assert (kinds(report), report["fragments_compacted"] > 0, report["fragments_moved"] > 0) == (set(), True, True)
    assert lake("status")["datasets"][0]["unindexed_rows"] == 0
    assert lake("erasures")["erasures"][0]["state"] == "done"
    assert lance.dataset(uri).to_table(full_text_query="word17")["id"].to_pylist() == [17]
    assert lake("dataset", "set", "prod/t", "--oldest-lance", "auto")["engine_options"] == {}


def test_no_commit_drops_a_field_that_a_newer_lance_has_stored(lake, uri):
    write(uri, [rows([1, 4000]), rows([2])])
    lake.register(uri)
    append_to_manifest(uri, 2, b"\xa2\x38\x05hello")
    assert "field 900 of the manifest" in lake.sweep(code=1)["error"]
    assert (versions(uri), ids(uri), len(os.listdir(f"{uri}/data"))) == ([1, 2], [1, 2, 4000], 2)


def test_the_rows_of_a_write_ahead_log_survive_a_sweep(lake, uri, new):
    new.run(
        """
import datetime, glob, os, lance
from lance.mem_wal import CompactedSsTable
schema = pa.schema([pa.field("id", pa.int64(), nullable=False), pa.field("ts", pa.timestamp("us"))])
def made(*ids): return pa.table([list(ids), [datetime.datetime.now()] * len(ids)], schema=schema)
def opened(): return lancedb.connect(os.path.dirname(uri)).open_table("t")
def upsert(target): return target.merge_insert("id").when_matched_update_all().when_not_matched_insert_all()
def log(data):
    table = opened()
    upsert(table).execute(data)
    table.close_rte_writers()

table = lancedb.connect(os.path.dirname(uri)).create_table("t", made(1))
table.create_index("id", config=lancedb.index.BTree())
table.set_unenforced_primary_key("id")
table.enable_rte(lancedb.RTEWriteSpec.unsharded())
log(made(2))
dataset, shard = lance.dataset(uri), os.path.basename(glob.glob(f"{uri}/*mem_wal/*")[0])
directory = dataset.mem_wal_index_details()["dir_id"]
upsert(dataset).mark_sstables_as_compacted([CompactedSsTable(shard, 1)], dir_id=directory).execute(made(2))
log(made(3))
""",
        uri=uri,
    )
    lake.register(uri)
    assert "unknown_metadata" in kinds(lake.sweep())
    lake("purge", "prod/t", "--grace", "0s", "--yes", code=1)
    assert new.run("sorted(opened().search().to_arrow()['id'].to_pylist())") == [1, 2, 3]


def test_an_old_version_with_a_newer_writer_flag_keeps_its_files_and_goes_in_its_turn(lake, uri):
    write(uri, [rows([1])])
    lance.write_dataset(rows([2]), uri, mode="overwrite").tags.create("keep", 2)
    lance.write_dataset(rows([3]), uri, mode="overwrite")
    # Field 10 is the writer flags, and this is bit 28.
    append_to_manifest(uri, 2, b"\x50\x80\x80\x80\x80\x01")
    lake.register(uri)
    for path in Path(uri, "data").iterdir():
        os.utime(path, (0, 0))

    assert lake.sweep(**ONE)["versions_removed"] == 1
    assert lance.dataset(uri, version="keep").to_table()["id"].to_pylist() == [2]
    lance.dataset(uri).tags.delete("keep")
    assert (lake.sweep(**ONE)["versions_removed"], ids(uri)) == (1, LIVE[3:4])
