"""Tables that go when nobody writes to them. Days pass when lake's clock is set ahead, or a history is forged."""

import re
import shutil
import sqlite3
from pathlib import Path

import lance
import lancedb
import pytest
import servers
from clocks import ahead
from tables import appends, files, ids, rows, write
from tiers import ONE, age, set_tier


def varint(number):
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def backdate(uri, days):
    """Moves every commit back, both in its manifest and in its file's time."""
    for version in lance.dataset(uri).versions():
        seconds = int(version["timestamp"].timestamp())
        manifest = Path(uri, "_versions", f"{2**64 - 1 - version['version']}.manifest")
        manifest.write_bytes(manifest.read_bytes().replace(varint(seconds), varint(seconds - days * 86_400)))
    age(uri, days)


def notes(report):
    return " ".join(report["warnings"])


@pytest.fixture
def db(lake, tmp_path):
    """A followed directory whose `session_*` tables go after 10 days."""
    (tmp_path / "lake.toml").write_text(
        '[env.prod]\n[[env.prod.tables]]\npath = "db"\n'
        '[[env.prod.tables]]\npath = "db"\nmatch = "session_*"\ndrop_when_idle = "10d"\n'
    )
    for name in ("session_1", "users"):
        write(tmp_path / "db" / f"{name}.lance", appends(range(2)))
    assert lake("apply", tmp_path / "lake.toml", code=2)["needs_confirmation"]
    lake("apply", tmp_path / "lake.toml", "--yes")
    return tmp_path / "db"


def sweep(lake, *flags, **env):
    return lake.sweep("--dataset", "prod/session_1", *flags, **env)


def test_an_idle_table_is_emptied_and_after_the_grace_period_removed(lake, db):
    table, written = db / "session_1.lance", lake("status")["datasets"][0]["last_write_at"]
    assert sweep(lake, **ONE)["fragments_compacted"] > 0
    assert lake("status")["datasets"][0]["last_write_at"] == written
    assert sweep(lake, **ahead(9))["rows_expired"] == 0
    emptied, users = lake("sweep", **ahead(11))["datasets"]
    assert (emptied["rows_expired_by"], users["rows_expired"]) == ([{"kind": "idle", "idle_days": 10, "rows": 200}], 0)
    assert not lake("sweep", **ahead(12))["datasets"][0]["removed"]
    assert "Check the clock" in lake("sweep", code=1, **ahead(90))["datasets"][0]["error"]
    assert lake("sweep", "--dry-run", **ahead(19))["datasets"][0]["removed"] and ids(table) == []
    assert lake("sweep", **ahead(19))["datasets"][0]["removed"]
    assert [path.name for path in db.iterdir()] == ["users.lance"]
    assert [one["dataset"] for one in lake("sweep")["datasets"]] == ["prod/users"]
    write(table, [rows([1])])
    assert (lake("sweep")["errors"], ids(table)) == (0, [1])
    assert lake("plan", db.parent / "lake.toml", "--check")["changes"] == []


@pytest.mark.parametrize("rescue", ["write", "undo"])
def test_a_write_or_an_undo_saves_it(lake, tmp_path, rescue):
    write(table := tmp_path / "t.lance", appends(range(2)))
    backdate(table, 20)
    lake("dataset", "register", "prod/t", table)
    question = lake("retention", "set", "prod/t", "--drop-when-idle", "10d", code=2)
    assert '"rows_due": 200' in lake.last_output and question["needs_confirmation"]
    lake("retention", "set", "prod/t", "--drop-when-idle", "10d", "--yes")
    assert lake("sweep")["datasets"][0]["rows_expired"] == 200
    write(table, [rows([7])]) if rescue == "write" else lake("undo", "prod/t", "--yes")
    for _ in range(2):
        assert lake.sweep(**ONE)["rows_expired"] == 0
    assert len(ids(table)) == (1 if rescue == "write" else 200)
    lake("retention", "set", "prod/t", "--drop-when-idle", "off")
    assert lake.sweep(**ahead(11))["rows_expired"] == 0


def clone(lake, table):
    lance.dataset(table).shallow_clone(str(table.parent.parent / "clone.lance"), 1)
    lake("dataset", "register", "prod/clone", table.parent.parent / "clone.lance")


def put(path):
    path.parent.mkdir(exist_ok=True)
    path.write_text("x")


KEEPERS = {
    "the tag `v1`": lambda lake, table: lance.dataset(table).tags.create("v1", 1),
    "a branch": lambda lake, table: lance.dataset(table).create_branch("b"),
    "shallow clone": clone,
    "write-ahead log": lambda lake, table: put(table / "_mem_wal" / "entry"),
    "notes.txt": lambda lake, table: put(table / "notes.txt"),
    "a hold": lambda lake, table: lake("hold", "add", "prod", "--where", "id = -1", "--reason", "a case"),
}


@pytest.mark.parametrize("reason", KEEPERS)
def test_a_table_that_something_needs_is_never_removed(lake, db, reason):
    KEEPERS[reason](lake, db / "session_1.lance")
    sweep(lake, **ahead(11))
    report = sweep(lake, **ahead(11))
    assert not report["removed"] and reason in notes(report)
    assert ids(db / "session_1.lance") == []


def test_a_copy_keeps_the_cold_files_that_it_reads(lake, db, tmp_path):
    table, copy = db / "session_1.lance", db / "evidence.lance"
    set_tier(lake, tmp_path / "cold")
    lake("dataset", "set", "prod/session_1", "--time-column", "ts", "--yes")
    assert sweep(lake, **ahead(9))["fragments_moved"] > 0
    shutil.copytree(table, copy)
    lake("sweep", **ahead(9))
    reports = [sweep(lake, **ahead(11), **ONE) for _ in range(2)]
    assert (ids(table), len(ids(copy))) == ([], 200) and "evidence.lance reads its files" in notes(reports[1])
    lake("dataset", "recall", "prod/evidence")
    assert sweep(lake, **ahead(11))["removed"] and len(ids(copy)) == 200


def test_a_write_to_a_branch_counts(lake, tmp_path):
    write(table := tmp_path / "t.lance", appends(range(2))).create_branch("work")
    backdate(table, 20)
    lake("dataset", "register", "prod/t", table)
    lake("retention", "set", "prod/t", "--drop-when-idle", "30d", "--yes")
    lake("sweep")
    assert lake("sweep", "--dry-run", **ahead(11))["datasets"][0]["rows_expired"] == 200
    lance.write_dataset(rows([7]), lance.dataset(table).checkout_version(("work", None)), mode="append")
    assert lake("sweep", **ahead(11))["datasets"][0]["rows_expired"] == 0


def test_a_table_that_leaves_the_glob_stays(lake, db):
    lake("sweep")
    shutil.copytree(db / "session_1.lance", db / "backup.lance")
    lake("sweep")
    shutil.move(db / "session_1.lance", db / "saved.lance")
    for flags in (["--dry-run"], []):
        assert [one["rows_expired"] for one in lake("sweep", *flags, **ahead(11))["datasets"]] == [0, 0, 0]
    assert lake("plan", db.parent / "lake.toml", "--check")["changes"] == []


@pytest.mark.parametrize("keeps_times", [True, False])
def test_a_table_that_is_put_back_from_a_backup_is_not_emptied_unasked(lake, tmp_path, keeps_times):
    write(table := tmp_path / "db" / "t.lance", appends(range(2)))
    write(tmp_path / "db" / "busy.lance", [rows([1])])
    backdate(table, 20)
    lake("dataset", "discover", "prod", tmp_path / "db")
    lake("retention", "set", "prod", "--drop-when-idle", "10d", "--yes")
    shutil.copytree(table, tmp_path / "backup")
    assert [lake("sweep", "--grace", "0s")["datasets"][1]["removed"] for _ in range(2)] == [False, True]
    shutil.copytree(tmp_path / "backup", table, copy_function=shutil.copy2 if keeps_times else shutil.copy)
    for flags in (["--dry-run"], [], []):
        assert lake("sweep", *flags, code=int(keeps_times))["datasets"][1]["braked"] == keeps_times
    assert len(ids(table)) == 200


def test_holds_keep_their_rows_and_so_the_table(lake, db):
    lake("hold", "add", "prod/session_1", "--reason", "a case")
    assert sweep(lake, **ahead(11))["rows_expired"] == 0
    lake("hold", "add", "prod", "--where", "id < 3", "--reason", "a case")
    lake("hold", "release", "prod/session_1", "--yes")
    for _ in range(2):
        assert not sweep(lake, **ahead(11))["removed"]
    assert ids(db / "session_1.lance") == [0, 1, 2]


def test_many_tables_at_once_wait_for_a_yes(lake, db):
    def restore(numbers):
        for number in numbers:
            write(db / f"session_{number}.lance", [rows([number])])
            backdate(db / f"session_{number}.lance", 20)

    restore([2, 3])
    assert sum(one["rows_expired"] for one in lake("sweep")["datasets"]) == 2
    restore(range(4, 12))
    for flags in (["--dry-run"], [], []):
        braked = [one for one in lake("sweep", *flags, code=1)["datasets"] if one["braked"]]
        assert len(braked) == 8
    assert sum(one["braked"] for one in lake("status")["datasets"]) == 8
    assert ids(db / "session_4.lance") == [4]
    command = re.search("run `lake (.*)`", braked[0]["error"])[1].replace("'", "").split()
    assert sum(one["rows_expired"] for one in lake(*command, "--yes")["datasets"]) == 8


@pytest.mark.parametrize("kind", ["s3", "s3+ddb"])
def test_a_removal_takes_the_cold_files_and_the_records(lake, timeless_bucket, moto, kind):
    bucket = timeless_bucket
    uri = f"{bucket}/db/t.lance"
    if kind == "s3+ddb":
        uri = f"{uri.replace('s3', kind, 1)}?ddbTableName={(records := servers.new_commit_table(moto))}"
    write(uri, appends(range(6, 10), 1)).create_scalar_index("id", "BTREE")
    lake.register(uri)
    set_tier(lake, f"{bucket}/cold")
    assert lake.sweep()["fragments_moved"] > 0
    lake("retention", "set", "prod", "--drop-when-idle", "10d", "--yes")
    assert lake.sweep(**ahead(11))["rows_expired"] == 400
    assert lake.sweep(**ahead(11))["removed"]
    assert files(bucket) == {}
    if kind == "s3+ddb":
        assert servers.client("dynamodb", moto).scan(TableName=records)["Items"] == []
    assert write(uri, [rows([1])]).version == 1


def test_a_sweep_finishes_a_removal_that_was_killed_after_its_rename(lake, db):
    sweep(lake, **ahead(11), **ONE)
    with sqlite3.connect(lake.home / "catalog.db") as catalog:
        catalog.execute("UPDATE sweep_states SET is_being_removed = 1 WHERE name = 'session_1'")
    shutil.move(db / "session_1.lance", db / ".session_1.lance.removed")
    assert lancedb.connect(db).list_tables().tables == ["users"]
    assert sweep(lake)["removed"]
    assert [path.name for path in db.iterdir()] == ["users.lance"]
