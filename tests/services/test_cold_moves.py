"""Moving data to a cold tier and back, as stock pylance sees it."""

import json
import os
import threading

import lance
import pyarrow as pa
import pytest
import servers
from proxy import Answer, s3_error
from tables import LIVE, PER_DAY, appends, files, ids, rows, vector, versions, write
from tiers import HOT, ONE, data_files, holds_only_what_is_named, hot_ids, keep, named, set_tier

TEN_DAYS = LIVE[: 10 * PER_DAY]


@pytest.fixture(params=["directory to directory", "directory to bucket", "bucket to bucket", "within a bucket"])
def places(request, tmp_path, minio):
    """A table's URI, and a tier."""
    first, second = (f"s3://{servers.new_bucket(minio)}" for _ in range(2))
    return {
        "directory to directory": (f"{tmp_path}/t.lance", f"{tmp_path}/co ld#%20"),
        "directory to bucket": (f"{tmp_path}/t.lance", f"{second}/co%20ld"),
        "bucket to bucket": (f"{first}/t.lance", second),
        "within a bucket": (f"{first}/t.lance", f"{first}/cold"),
    }[request.param]


def listed(tier):
    return tier.replace("%20", " ") if "://" in tier else tier


@pytest.fixture
def remote(lake, uri, bucket, s3):
    """Ten days in a directory, and a tier that lake reaches through the proxy."""
    write(uri, appends(range(10)))
    lake.env["AWS_ENDPOINT"] = s3.url
    lake.register(uri)
    set_tier(lake, bucket)
    return bucket


def is_copy(request):
    return request.method == "PUT" and request.target.endswith(".lance")


def payload(row_id):
    """Inline, packed or in a file of its own, by size."""
    return str(row_id).encode() * {0: 1_500_000, 1: 40_000}.get(row_id % 50, 1)


def with_blobs(piece, managed=False):
    blobs = lance.blob_array([payload(i) for i in piece["id"].to_pylist()])
    piece = piece.append_column(lance.blob_field("blob"), blobs)
    return piece.replace_schema_metadata({"lance.blob.managed": "true"}) if managed else piece


def blobs_are_whole(uri):
    dataset = lance.dataset(uri)
    found = dataset.to_table(columns=["id"], with_row_address=True, filter="id % 50 < 3")
    blobs = dataset.take_blobs("blob", addresses=found["_rowaddr"].to_pylist())
    return len(blobs) > 0 and [blob.read() for blob in blobs] == [payload(i) for i in found["id"].to_pylist()]


def test_readers_see_no_difference_and_the_tier_empties_as_rows_expire(lake, places):
    uri, tier = places
    pieces = [with_blobs(piece) for piece in appends(range(5, 10), each_day=1)]
    dataset = write(uri, pieces, data_storage_version="2.2", enable_stable_row_ids=True)
    dataset.add_columns({"double": "id * 2"})
    dataset.create_index("vector", "IVF_FLAT", num_partitions=2)
    dataset.create_scalar_index("id", "BTREE")
    dataset.create_scalar_index("text", "INVERTED")
    dataset.delete("id % 100 = 77")

    def view():
        dataset = lance.dataset(uri)
        nearest = {"column": "vector", "q": vector(850), "k": 20, "nprobes": 2}
        return (
            dataset.to_table(columns=["id", "ts", "text", "vector", "double"], with_row_id=True).sort_by("id"),
            dataset.to_table(columns=["id"], nearest=nearest),
            dataset.to_table(columns=["id"], full_text_query="word850x")["id"],
            [dataset.stats.index_stats(index.name)["num_unindexed_rows"] for index in dataset.describe_indices()],
        )

    before = view()
    lake.register(uri)
    set_tier(lake, tier)
    planned, report = lake.sweep("--dry-run", **ONE), lake.sweep(**ONE)
    for key in ["fragments_moved", "bytes_moved", "versions_removed"]:
        assert planned[key] == report[key] > 0
    assert view() == before and blobs_are_whole(uri)
    assert hot_ids(uri) == [i for i in range(500, 700) if i % 100 != 77]
    assert holds_only_what_is_named(uri, listed(tier)) and len(named(uri, cold=True)) == 6
    (status,) = lake("status")["datasets"]
    assert [status["hot_bytes"], status["cold_bytes"]] == [sum(files(place).values()) for place in (uri, listed(tier))]
    assert lake.sweep(**ONE)["status"] == "idle"

    write(uri, [with_blobs(rows([-50])).append_column("double", pa.array([0]))]).delete("id = 851")
    assert (851 not in ids(uri), ids(uri)[0]) == (True, -50)
    keep(lake, 7, 7)
    assert lake.sweep(**ONE)["rows_expired"] == 296
    assert (files(listed(tier)), blobs_are_whole(uri)) == ({}, True)


@pytest.mark.parametrize("version", ["legacy", "2.0", "2.1"])
def test_every_file_format_moves_and_comes_home(lake, uri, tmp_path, version):
    before = write(uri, appends(range(10)), data_storage_version=version).to_table().sort_by("id")
    lake.register(uri)
    set_tier(lake, tmp_path / "cold")
    assert lake.sweep(**ONE)["fragments_moved"] == 3
    assert (lance.dataset(uri).to_table().sort_by("id"), hot_ids(uri)) == (before, HOT)
    assert lake("dataset", "recall", "prod/t")["moves_again"]
    assert (lance.dataset(uri).to_table().sort_by("id"), hot_ids(uri)) == (before, TEN_DAYS)


def test_a_recall_lets_an_operator_stop_using_lake(lake, places):
    uri, tier = places
    write(uri, [with_blobs(piece) for piece in appends(range(6, 9), each_day=1)], data_storage_version="2.2")
    lake.register(uri)
    set_tier(lake, tier)
    moved = lake.sweep(**ONE)["bytes_moved"]
    lake("env", "cold-tier", "clear", "prod")
    for command in [["dataset", "unregister", "prod/t"], ["env", "delete", "prod"]]:
        assert "has data in a cold tier" in lake(*command, code=2)["error"]

    report = lake("dataset", "recall", "prod/t")
    assert (report["fragments_recalled"], report["bytes_recalled"], report["moves_again"]) == (2, moved, False)
    assert lake("audit")["records"][0]["action"] == "dataset.recalled"
    lake("dataset", "unregister", "prod/t")
    lake("maintain", uri, "--grace", "0s", **ONE)
    assert (files(listed(tier)), hot_ids(uri), blobs_are_whole(uri)) == ({}, LIVE[600:900], True)


def test_managed_blobs_move_with_their_rows_and_outlive_a_stock_compaction(lake, uri, tmp_path):
    tier = tmp_path / "cold"
    write(uri, [with_blobs(piece, managed=True) for piece in appends(range(6, 9))], data_storage_version="2.2")
    count = lambda place: sum(path.suffix == ".blob" for path in files(place))  # noqa: E731
    total = count(uri)
    lake.register(uri)
    set_tier(lake, tier)
    lake.sweep(**ONE)
    assert (count(uri), count(tier), blobs_are_whole(uri)) == (total // 3, total // 3 * 2, True)
    lake("dataset", "recall", "prod/t")
    assert (count(uri), blobs_are_whole(uri)) == (total, True)
    # As a cleanup that overlapped the recall might have.
    recalled = next(path for path in files(uri) if path.suffix == ".blob" and any(tier.rglob(path.name)))
    recalled.unlink()
    lake("sweep", "--now", "2020-01-01")
    assert blobs_are_whole(uri)

    lake.sweep(**ONE)
    lance.dataset(uri).optimize.compact_files()
    lake.sweep(**ONE)
    assert blobs_are_whole(uri)
    assert "managed blobs" in lake("dataset", "recall", "prod/t", code=1)["error"]
    lake("dataset", "unregister", "prod/t", code=2)
    keep(lake, 7, 7)
    lake.sweep(**ONE)
    assert (files(tier), blobs_are_whole(uri)) == ({}, True)


def test_legacy_blobs_stay_hot_since_lance_reads_them_only_there(lake, uri, tmp_path):
    field = pa.field("blob", pa.large_binary(), metadata={"lance-encoding:blob": "true"})
    table = rows([800]).append_column(field, pa.array([b"content"], pa.large_binary()))
    write(uri, [table], data_storage_version="2.1")
    lake.register(uri)
    set_tier(lake, tmp_path / "cold")
    report = lake.sweep()
    assert (report["status"], "legacy blob column `blob`" in report["warnings"][0]) == ("idle", True)

    bases = {"initial_bases": [lance.DatasetBasePath(str(tmp_path / "base"), name="b")], "target_bases": ["b"]}
    elsewhere = lance.write_dataset(table, tmp_path / "u", data_storage_version="2.1", **bases)
    with pytest.raises(Exception, match=r"(?i)not found|no such file"):
        elsewhere.take_blobs("blob", indices=[0])[0].read()


def test_a_large_file_goes_in_parts_and_comes_back(lake, uri, bucket):
    noise = pa.array([os.urandom(200_000) for _ in range(PER_DAY)])
    before = write(uri, [rows(range(800, 900)).append_column("noise", noise)]).to_table()
    lake.register(uri)
    set_tier(lake, bucket)
    assert lake.sweep(**ONE)["bytes_moved"] > 20_000_000
    assert lance.dataset(uri).to_table() == before
    lake("dataset", "recall", "prod/t")
    assert (lance.dataset(uri).to_table(), hot_ids(uri)) == (before, LIVE[800:900])


def test_cold_data_stays_cold_and_is_moved_again_if_another_program_pulls_it_back(lake, uri, tmp_path):
    tier = tmp_path / "cold"
    write(uri, appends(range(7, 10)))
    lake.register(uri)
    set_tier(lake, tier)
    lake.sweep(**ONE)
    first = named(uri, cold=True)
    lance.dataset(uri).delete("id % 2 = 0")
    lake("maintain", uri, "--yes")
    lake.sweep(**ONE)
    assert named(uri, cold=True) == first

    dataset = lance.dataset(uri)
    dataset.optimize.compact_files()
    dataset.cleanup_old_versions(retain_versions=1)
    assert lake.sweep(**ONE)["fragments_moved"] == 1
    assert holds_only_what_is_named(uri, tier) and set(first).isdisjoint(data_files(tier))
    keep(lake, 7, 9)
    assert (lake.sweep(**ONE)["rows_expired"], hot_ids(uri), ids(uri)) == (50, [], LIVE[701:900:2])


def test_what_another_writer_deletes_or_updates_during_the_move_stays_so(lake, uri, remote, s3):
    once = threading.Lock()

    def meanwhile(request):
        if is_copy(request) and once.acquire(blocking=False):
            dataset = lance.dataset(uri)
            dataset.delete("id = 750 OR id >= 900")
            dataset.update({"text": "'changed'"}, where="id = 850")

    s3.rule = meanwhile
    assert lake.sweep(**ONE)["fragments_moved"] == 2
    assert ids(uri) == [i for i in range(900) if i != 750]
    assert lance.dataset(uri).to_table(filter="id = 850")["text"].to_pylist() == ["changed"]
    assert holds_only_what_is_named(uri, remote)


@pytest.mark.parametrize("fault", ["full", "forgets", "unreachable"])
def test_a_tier_that_fails_loses_nothing_and_holds_up_no_expiry(lake, uri, remote, s3, fault):
    answer = {"full": s3_error(507, "XMinioStorageFull"), "forgets": Answer(200, headers=[("etag", "x")])}.get(fault)
    s3.rule = lambda request: answer if is_copy(request) else None if answer else s3_error(403, "AccessDenied")
    keep(lake, 7, 9)
    (report,) = lake("sweep", "--grace", "0s", code=1, OBJECT_STORE_CLIENT_MAX_RETRIES="0", **ONE)["datasets"]
    assert report["error"].startswith(f"move: {remote}")
    assert (report["rows_expired"], hot_ids(uri), len(versions(uri)), files(remote)) == (100, LIVE[:900], 1, {})
    s3.rule = lambda _: None
    lake.sweep(**ONE)
    assert hot_ids(uri) == HOT


def test_rows_expire_from_a_tier_that_is_down_and_the_hot_copies_wait(lake, uri, remote, s3):
    lake("sweep")
    s3.rule = lambda _: s3_error(403, "AccessDenied")
    keep(lake, 7, 8)
    before = data_files(uri)
    (report,) = lake("sweep", "--grace", "0s", code=1, **ONE)["datasets"]
    assert (report["rows_expired"], report["error"].startswith("cleanup:"), data_files(uri)) == (200, True, before)
    assert "cannot be read" in lake("status", code=1)["datasets"][0]["warnings"][0]


def test_the_hot_copy_stays_while_the_cold_one_is_missing(lake, uri, remote, minio):
    lake("sweep")
    key = next(path for path in files(remote) if path.endswith(".lance"))
    servers.client("s3", minio).delete_object(Bucket=remote.removeprefix("s3://"), Key=key)
    before = files(uri)
    assert "missing or incomplete" in lake("sweep", "--grace", "0s", code=1, **ONE)["datasets"][0]["error"]
    assert files(uri) == before


def test_a_move_that_is_killed_at_any_request_loses_nothing(lake, bucket, s3, tmp_path, minio):
    lake.env["AWS_ENDPOINT"] = s3.url
    set_tier(lake, f"{bucket}/cold")
    for survived in range(100):
        uri, writes = f"{bucket}/t{survived}", iter(range(1000))
        write(uri, appends(range(6, 9), each_day=1))
        lake.register(uri, survived)
        scope = ["--dataset", f"prod/{survived}"]
        with lake.start("sweep", "--grace", "0s", *scope, **ONE) as process:

            def kill(request, process=process, writes=writes, survived=survived):
                if request.method in ("PUT", "POST") and next(writes) == survived:
                    process.kill()

            s3.rule = kill
            output = process.communicate(timeout=300)[0]
        s3.rule = lambda _: None
        assert ids(uri) == LIVE[600:900]
        lake.sweep(*scope, **ONE)
        assert (ids(uri), hot_ids(uri), data_files(uri)) == (LIVE[600:900], HOT[600:], named(uri, cold=False))
        if process.returncode == 0:
            break
    assert survived > 8 and json.loads(output)["datasets"][0]["fragments_moved"] == 2


def test_nothing_moves_when_the_hot_days_are_the_cold_days_or_a_row_has_no_time(lake, uri, tmp_path):
    undated = rows([801]).set_column(1, "ts", pa.nulls(1, pa.timestamp("us", "UTC")))
    write(uri, [pa.concat_tables([rows([800]), undated]), rows([2000])])
    lake.register(uri)
    set_tier(lake, tmp_path / "cold")
    keep(lake, 30, 30)
    assert lake.sweep()["status"] == "idle"
    keep(lake, 7, 30)
    assert (lake.sweep()["fragments_moved"], hot_ids(uri)) == (1, [800, 801])


def test_setting_a_tier_tries_it_out_and_asks(lake, uri, tmp_path, bucket, s3):
    write(uri, [rows([1])])
    write(f"{bucket}/t", [rows([1])])
    command = ["env", "cold-tier", "set", "prod"]
    for place in [uri, f"{uri}/data/cold", f"{bucket}/t/cold"]:
        assert "inside the table" in lake(*command, place, "--yes", code=2)["error"]
    for verb, fails in [("write", "PUT"), ("delete", "POST"), ("read", "GET")]:
        s3.rule = lambda request, fails=fails: s3_error(403, "AccessDenied") if request.method == fails else None
        assert f"cannot {verb}" in lake(*command, f"{bucket}/cold", "--yes", code=1, AWS_ENDPOINT=s3.url)["error"]
    assert len(lake(*command, tmp_path / "cold", code=2)["question"]["consequences"]) == 3
    assert lake("env", "show", "prod")["cold_tier"] is None and not (tmp_path / "cold").exists()
    set_tier(lake, tmp_path / "cold")
    assert lake(*command, f"{tmp_path}/cold/")["changed"] is False
    assert lake("retention", "get", "prod")["cold_tier"] == str(tmp_path / "cold")
