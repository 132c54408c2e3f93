"""`lake forget`, proved by searching the tables, the tier and the catalog for the person's value."""

import shutil
import subprocess
import uuid
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from people import ANN, BOB, files_with, forget, owned, receipt, state
from reports import kinds
from tables import files, ids, rows, versions, write
from tiers import set_tier


@pytest.fixture
def table(lake, uri):
    """Ann has the rows 3 and 1500, and Bob the row 4."""
    write(uri, [owned(range(1400, 1600), {1500: ANN}), owned(range(200), {3: ANN, 4: BOB})])
    lake.register(uri)


def typed(lake, uri, column, **options):
    lance.write_dataset(pa.table({"id": range(len(column)), "who": column}), uri, **options)
    lake("dataset", "register", "prod/t", uri)


@pytest.mark.parametrize("catalog", ["lake", "worker"])
@pytest.mark.parametrize("stable", [False, True])
def test_a_person_leaves_every_file_of_both_tiers_and_the_receipt_says_so(request, catalog, tmp_path, stable):
    lake = request.getfixturevalue(catalog)
    chats, others, plain = (str(tmp_path / "db" / f"{name}.lance") for name in ("chats", "others", "plain"))
    pieces = [owned(range(1400, 1600), {1500: ANN}), owned(range(200), {3: ANN, 4: BOB})]
    write(chats, pieces, enable_stable_row_ids=stable).create_scalar_index("email", "BTREE")
    write(others, [owned(range(50), {7: BOB})])
    write(plain, [rows(range(50))])
    lake("dataset", "discover", "prod", tmp_path / "db", "--time-column", "ts", "--yes")
    set_tier(lake, tmp_path / "cold")
    lake("sweep")
    assert files_with(ANN, tmp_path / "cold")

    lake("forget", "prod", "--column", "email", "--value", ANN, code=2)
    assert forget(lake, ANN, flags=["--dry-run"])["rows_deleted"] == 2
    assert (len(ids(chats)), lake("erasures")["erasures"]) == (400, [])
    report = forget(lake, ANN, flags=["--reference", "DSR-1", "-vv"], LAKE_LOG="trace")
    assert "used a scalar index" in lake.last_output
    assert ANN not in lake.last_output
    assert [(one["dataset"], one["rows_deleted"]) for one in report["datasets"]] == [
        ("prod/chats", 2),
        ("prod/others", 0),
    ]
    assert report["datasets_without_column"] == ["prod/plain"]
    assert lance.dataset(chats).count_rows(f"email = '{ANN}'") == 0

    lake("sweep")
    waiting = receipt(lake, report["erasure"])
    assert [waiting["state"], *(one["state"] for one in waiting["datasets"])] == ["open", "open", "done"]
    assert "the grace period" in waiting["datasets"][0]["waiting_for"]
    assert files_with(ANN, tmp_path)
    lake("sweep", "--grace", "0s")
    done = receipt(lake, report["erasure"])
    assert (done["state"], done["reference"], done["rows_deleted"]) == ("done", "DSR-1", 2)
    assert all(done["datasets"][0][key] for key in ("deleted_at", "scrubbed_at", "done_at", "checked"))
    assert any("prod/plain" in place for place in done["beyond_reach"])
    assert files_with(ANN, tmp_path) == []
    assert (len(ids(chats)), lance.dataset(chats).count_rows(f"email = '{BOB}'")) == (398, 1)
    assert versions(others) == versions(plain) == [1]
    assert lake("verify")["problems"] == []


@pytest.mark.parametrize("index", [None, "BTREE", "BITMAP"])
def test_a_value_stays_a_value(lake, uri, index):
    odd = ["x' OR '1'='1", 'a"b\\', "%", "--", "NULL", " padded ", "Zoë\n二"]
    typed(lake, uri, pa.array([*odd, "x", "padded", "null", "zoë", "", None]))
    if index:
        lance.dataset(uri).create_scalar_index("who", index)
    assert forget(lake, *odd, column="who")["rows_deleted"] == len(odd)
    assert ids(uri) == list(range(7, 13))


KEY = uuid.UUID("0f8fad5b-d9cb-469f-a165-70867728950e")


@pytest.mark.parametrize(
    ("column", "path", "value", "impossible"),
    [
        (pa.array([-5, 5, None], pa.int8()), "who", "-5", "300"),
        (pa.array([2**64 - 1, 1, None], pa.uint64()), "who", 2**64 - 1, "1.5"),
        (pa.array([KEY.bytes, bytes(16), None], pa.binary(16)), "who", str(KEY).upper(), "0f8fad5b"),
        (pa.array([KEY.bytes, bytes(16), None], pa.uuid()), "who", KEY.hex, "ann"),
        (pa.array([{"owner": {"id": 7}}, {"owner": {"id": 8}}, {"owner": {"id": None}}]), "who.owner.id", "007", "ann"),
        (pa.array(["ann", "bob", None], pa.large_string()), "who", "ann", ""),
    ],
)
@pytest.mark.parametrize("indexed", [False, True])
def test_each_type_is_matched_and_a_value_that_cannot_be_of_it_is_an_error(
    lake, uri, column, path, value, impossible, indexed
):
    typed(lake, uri, column)
    if indexed and column.type != pa.uuid():
        lance.dataset(uri).create_scalar_index(path, "BTREE")
    assert "value" in forget(lake, value, impossible, column=path, code=2)["error"]
    assert (ids(uri), lake("erasures")["erasures"]) == ([0, 1, 2], [])
    erasure = forget(lake, value, column=path)["erasure"]
    lake.sweep()
    assert (ids(uri), state(lake, erasure)) == ([1, 2], "done")


def test_a_value_that_may_miss_its_rows_or_be_kept_in_the_reference_gives_a_warning(lake, table):
    assert kinds(forget(lake, "Zoe\u0308", flags=["--dry-run"])) == {"hidden_character"}
    assert kinds(forget(lake, ANN, flags=["--dry-run", "--reference", f"for {ANN}"])) == {"value_in_reference"}


def test_a_column_that_no_dataset_has_or_that_cannot_choose_rows_is_an_error(lake, table):
    assert "no dataset has the column `mail`" in forget(lake, ANN, column="mail", code=2)["error"]
    assert "only text, an integer or a UUID" in forget(lake, "1", column="ts", code=2)["error"]


def test_a_list_of_100000_is_read_from_a_file_and_from_standard_input(lake, uri, tmp_path):
    typed(lake, uri, pa.array(range(1_000_000, 1_300_000)))
    path = tmp_path / "ids.csv"
    path.write_text("Name;WHO\n" + "".join(f"a;{n}\n" for n in range(1_000_000, 1_100_000)), "utf-16", newline="\r\n")
    arguments = ["forget", "prod/t", "--column", "who", "--yes", "--values-from"]
    assert "--csv-column" in lake(*arguments, path, code=2)["hint"]
    assert lake(*arguments, path, "--csv-column", "WHO")["rows_deleted"] == 100_000
    process = lake.start(*arguments, "-", stdin=subprocess.PIPE)
    process.communicate("\ufeff1100000\r\n\r\n 1100001 \r\n", timeout=300)
    assert (process.returncode, ids(uri)[0]) == (0, 100_002)
    path.write_bytes("Zoë".encode("latin-1"))
    assert "not UTF-8" in lake(*arguments, path, code=2)["error"]


def test_undo_never_brings_back_a_forgotten_row_that_had_expired(lake, uri, tmp_path):
    write(uri, [owned(range(3000, 3010), {3005: ANN}), owned(range(10), {})])
    lake.register(uri)
    assert lake("sweep")["datasets"][0]["rows_expired"] == 10
    report = forget(lake, ANN)
    assert report["rows_deleted"] == 0
    assert lake("undo", "prod/t", "--yes")["rows_restored"] == 9
    assert 3005 not in ids(uri)
    lake.sweep()
    assert (state(lake, report["erasure"]), files_with(ANN, tmp_path)) == ("done", [])


def test_a_person_whom_the_application_deleted_goes_with_the_predicate(lake, uri, table, tmp_path):
    lance.dataset(uri).delete(f"email = '{ANN}'")
    erasure = forget(lake, ANN)["erasure"]
    lake.sweep()
    assert (state(lake, erasure), files_with(ANN, tmp_path)) == ("done", [])


def test_a_hold_blocks_only_its_dataset_and_the_next_sweep_after_it_carries_on(lake, uri, table, tmp_path):
    write(free := str(tmp_path / "free.lance"), [owned(range(10), {1: ANN})])
    lake.register(free, "free")
    lake("hold", "add", "prod/t", "--reason", "a case")
    report = forget(lake, ANN, code=1)
    assert [(one["rows_deleted"], kinds(one)) for one in report["datasets"]] == [(1, set()), (0, {"held"})]
    lake("sweep", "--grace", "0s")
    blocked = receipt(lake, report["erasure"])
    assert [blocked["state"], *(one["state"] for one in blocked["datasets"])] == ["blocked", "done", "blocked"]
    assert (3 in ids(uri), files_with(ANN, lake.home)) == (True, [])
    lake("hold", "release", "prod/t", "--yes")
    assert lake("sweep", "--grace", "0s")["datasets"][1]["rows_forgotten"] == 2
    assert (state(lake, report["erasure"]), files_with(ANN, tmp_path)) == ("done", [])


@pytest.mark.parametrize("version", [2, 3])
def test_a_restore_to_before_the_delete_or_the_scrub_is_erased_again(lake, uri, table, tmp_path, version):
    erasure = forget(lake, ANN)["erasure"]
    lake("sweep")
    lance.dataset(uri, version=version).restore()
    lake.sweep()
    assert (state(lake, erasure), files_with(ANN, tmp_path), len(ids(uri))) == ("done", [], 398)


def test_a_renamed_column_stops_no_request_even_after_a_restore(lake, uri, table, tmp_path):
    first = forget(lake, ANN)["erasure"]
    lance.dataset(uri).alter_columns({"path": "email", "name": "mail"})
    lake.sweep()
    assert (state(lake, first), files_with(ANN, tmp_path)) == ("done", [])

    before = lance.dataset(uri).version
    second = forget(lake, BOB, column="mail")["erasure"]
    lance.dataset(uri, version=before).restore()
    lance.dataset(uri).alter_columns({"path": "mail", "name": "address"})
    lake.sweep()
    assert (state(lake, second), files_with(BOB, tmp_path), len(ids(uri))) == ("done", [], 397)


def test_a_hundred_requests_on_one_table_cost_one_scrub(lake, uri):
    write(uri, [owned(range(300), {})])
    lake.register(uri)
    for number in range(100):
        forget(lake, f"user{number}@example.org")
    before = set(files(Path(uri, "data")))
    assert lake("sweep")["datasets"][0]["fragments_compacted"] == 1
    assert lake.sweep()["bytes_written"] == 0
    assert len(set(files(Path(uri, "data"))) - before) == 1
    assert len(lake("erasures", "--state", "done")["erasures"]) == 100


def test_a_deadline_that_cannot_be_met_is_said_at_once_and_later_fails_verify_and_shows_in_metrics(lake, uri, table):
    report = forget(lake, ANN, flags=["--within", "0s"])
    assert kinds(report) == {"grace_outlasts_erasure"}
    assert lake("verify")["problems"] == []
    assert "is overdue" in lake("verify", "--overdue-after", "0s", code=1)["problems"][0]["problem"]
    lake("hold", "add", "prod/t", "--reason", "a case")
    forget(lake, BOB, code=1)
    with lake.serve("--sweep-at", "never") as server:
        metrics = server.fetch("/metrics")[1]
        for name in ("open", "blocked", "overdue"):
            assert f'lake_erasures_{name}{{environment="prod"}} 1\n' in metrics
        assert server.api(f"erasures/{report['erasure']}") == receipt(lake, report["erasure"])
        assert [one["id"] for one in server.api("erasures?state=blocked")["erasures"]] == [2]
        server.api("erasures/9", status=404)


def test_a_table_that_cannot_be_read_is_blocked_until_it_is_back_or_waived(lake, uri, table, tmp_path):
    shutil.move(uri, away := tmp_path / "away")
    first, second = (forget(lake, person, code=1)["erasure"] for person in (ANN, BOB))
    (waived,) = lake("erasures", second, "--waive", "=dropped", "--yes")["erasures"]
    assert (waived["state"], waived["datasets"][0]["waived"]["reason"]) == ("blocked", "=dropped")
    shutil.move(away, uri)
    lake.sweep()
    assert (state(lake, first), state(lake, second)) == ("done", "blocked")
    assert (files_with(ANN, tmp_path), 4 in ids(uri)) == ([], True)


def test_a_waiver_for_a_lost_table_leaves_a_held_one_to_finish(lake, uri, table, tmp_path):
    write(lost := str(tmp_path / "db/lost.lance"), [owned(range(10), {1: ANN})])
    lake("dataset", "register", "prod/lost", lost, "--time-column", "ts", "--yes")
    shutil.rmtree(lost)
    lake("hold", "add", "prod/t", "--reason", "a case")
    erasure = forget(lake, ANN, code=1)["erasure"]
    (after,) = lake("erasures", erasure, "--waive", "dropped", "--yes")["erasures"]
    assert [one["dataset"] for one in after["datasets"] if one["waived"]] == ["prod/lost"]
    assert "release" in lake("erasures", erasure, "--waive", "dropped", "--yes", code=2)["error"]
    lake("hold", "release", "prod/t", "--yes")
    lake("sweep", "prod/t", "--grace", "0s")
    assert files_with(ANN, tmp_path) == []


def test_a_table_that_has_appeared_in_a_followed_directory_is_searched_too(lake, uri, table, tmp_path):
    lake("dataset", "discover", "prod", tmp_path / "db", "--time-column", "ts", "--yes")
    write(str(tmp_path / "db/new.lance"), [owned(range(10), {1: ANN})])
    assert forget(lake, ANN)["rows_deleted"] == 3


def test_a_table_in_a_bucket_is_erased(lake, bucket):
    write(uri := f"{bucket}/t.lance", [owned(range(200), {3: ANN})])
    lake.register(uri)
    erasure = forget(lake, ANN)["erasure"]
    lake.sweep()
    assert (state(lake, erasure), len(versions(uri)), 3 in ids(uri)) == ("done", 1, False)
