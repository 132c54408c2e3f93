"""Tables that are dropped or made again while lake works on them, and tables that it can change only in part."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from clients import old_pylance
from proxy import Answer
from reports import kinds
from tables import appends, drop, files, ids, rows, versions, write
from tiers import ONE
from watching import fragments, idle, one_by_one, until, watching


def test_a_table_that_is_made_again_during_a_cleanup_keeps_its_manifests(lake, uri):
    one_by_one(uri, range(12))
    lance.dataset(uri).optimize.compact_files()
    before = files(uri).keys()
    cleanup = lake.start("maintain", uri, "--grace", "0s", "--delete-rate", "10", **ONE)
    until(lambda: not all(path.exists() for path in before))
    shutil.rmtree(uri, ignore_errors=True)
    one_by_one(uri, [100])
    cleanup.communicate(timeout=60)
    assert ids(uri) == [100]


def test_the_same_holds_in_a_bucket(lake, bucket, s3):
    one_by_one(uri := f"{bucket}/t.lance", range(5))

    def make_it_again(request):
        if request.is_delete and b".txn" in request.body and versions(uri) != [1]:
            drop(uri)
            one_by_one(uri, [100])

    s3.rule = make_it_again
    lake("maintain", uri, "--grace", "0s", AWS_ENDPOINT=s3.url, **ONE)
    assert ids(uri) == [100]


@pytest.mark.parametrize("written", ["data", "_indices", "_transactions"])
def test_a_table_that_is_dropped_during_a_sweep_stays_gone(lake, uri, tmp_path, written):
    write(model := tmp_path / "model.lance", appends(range(3), 10)).create_scalar_index("text", "INVERTED")
    write(model, appends(range(3, 4)))
    shutil.copytree(model, uri)
    lake.register(uri)
    for number, delay in enumerate([0, 0.002, 0.005, 0.012]):
        count, sweep = len(os.listdir(Path(uri, written))), lake.start("sweep")
        while len(os.listdir(Path(uri, written))) == count:
            assert sweep.poll() is None
        time.sleep(delay)
        os.rename(uri, tmp_path / f"dropped{number}")
        sweep.communicate(timeout=60)
        assert not Path(uri).exists(), list(Path(uri).rglob("*"))
        shutil.copytree(model, uri)


@pytest.mark.parametrize("written", ["/data/", "/_transactions/", "/_refs/lake/"])
def test_a_table_that_is_dropped_from_a_bucket_stays_gone(lake, bucket, s3, written):
    write(uri := f"{bucket}/t.lance", appends(range(2)))
    lake.register(uri)
    s3.rule = lambda request: drop(uri) if request.method == "PUT" and written in request.target else None
    # A sweep's groups are its last write, and only save work.
    lake("sweep", code=0 if "_refs" in written else 1, AWS_ENDPOINT=s3.url)
    assert files(uri) == {}


def test_a_fragment_that_lance_cannot_rewrite_is_named_and_the_others_are_merged(lake, uri):
    kind = pa.struct([("score", pa.int32())])
    # Format 2.0 cannot write a null struct.
    write(uri, [rows([0])], data_storage_version="2.0").add_columns(pa.schema([("review", kind)]))
    write(uri, [rows([i]).append_column("review", pa.array([{"score": i}], kind)) for i in range(1, 20)])
    lake.register(uri)
    first = lake.sweep()
    assert (first["fragments_compacted"], kinds(first)) == (19, {"fragment_not_rewritable"})
    assert first["warnings"][0].startswith("fragment 0 is not compacted")
    lake.sweep()
    later = lake.sweep()
    assert (later["status"], later["warnings"]) == ("idle", first["warnings"])
    assert (ids(uri), fragments(uri) <= 3) == (list(range(20)), True)


def test_a_fragment_that_cannot_be_read_is_damage_and_stops_the_cleanup(lake, uri):
    one_by_one(uri, range(6))
    path = Path(uri, "data", lance.dataset(uri).get_fragments()[2].metadata.files[0].path)
    path.write_bytes(bytes(path.stat().st_size))
    assert "is damaged" in lake("maintain", uri, "--grace", "0s", code=1, **ONE)["error"]
    assert (versions(uri), len(os.listdir(path.parent))) == ([1, 2, 3, 4, 5, 6], 6)


def test_a_table_of_lance_0_7_is_left_as_it_is_until_its_latest_manifest_is_deleted(lake, uri):
    times = "pa.array([datetime.datetime(2001, 1, 1)])"
    code = f"""
import datetime, lance, pyarrow as pa
for i in range(12):
    lance.write_dataset(pa.table(dict(id=[i], ts={times})), {uri!r}, mode="append" if i else "create")"""
    subprocess.run([old_pylance(), "-c", code], check=True)
    lake.register(uri)
    idle(uri)
    before = files(uri)
    assert "client_too_old" in kinds(lake.sweep(**ONE)) & kinds(lake("maintain", uri, "--yes", **ONE))
    with watching(lake, uri, "--grace", "0s", **ONE) as watcher:
        until(lambda: "_latest.manifest" in watcher.log())
    lake("purge", "prod/t", "--grace", "0s", "--yes", code=1)
    assert "_latest.manifest" in lake.last_output
    assert files(uri) == before
    Path(uri, "_latest.manifest").unlink()
    assert lake.sweep()["rows_expired"] == 12


@pytest.mark.parametrize("has_branch", [False, True], ids=["by lake's rules", "by Lance's cleanup"])
def test_files_that_lance_would_not_have_written_stay(lake, uri, has_branch):
    one_by_one(uri, range(3))
    if has_branch:
        lance.dataset(uri).create_branch("trial")
    stem = Path(lance.dataset(uri).get_fragments()[0].metadata.files[0].path).stem
    names = ["data/notes/x.blob", f"data/{stem}/notes.blob", "data/notes/.tmpabcdef", "data/issue#12", "data/a/b.lance"]
    for path in (Path(uri, name) for name in names):
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    idle(uri, hours=30 * 24)
    assert lake("maintain", uri, "--grace", "0s", **ONE)["versions_removed"] > 0
    assert [name for name in names if not Path(uri, name).exists()] == []


def test_a_store_that_lacks_bulk_deletes_fails_the_cleanup_and_the_error_names_the_setting(lake, bucket, s3):
    one_by_one(uri := f"{bucket}/t.lance", range(3))
    s3.rule = lambda request: Answer(404) if request.is_delete and request.method == "POST" else None
    settings = {"AWS_ENDPOINT": s3.url, **ONE}
    assert "AWS_DISABLE_BULK_DELETE" in lake("maintain", uri, "--grace", "0s", code=1, **settings)["error"]
    assert versions(uri) == [1, 2, 3, 4]
    report = lake("maintain", uri, "--grace", "0s", AWS_DISABLE_BULK_DELETE="true", **settings)
    assert (report["versions_removed"], versions(uri)) == (3, [4])
