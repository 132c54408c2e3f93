"""`lake history` and `lake rollback`."""

import shutil
from datetime import UTC, datetime

import lance
import lance_lake
import lancedb
import pytest
from damage import Story, content, paths, spoil, works
from tables import appends, files, ids, manifest, rows, versions, write


def lines(report):
    return [
        (line["first_version"], line["version"], line["operation"], line["rows_change"]) for line in report["versions"]
    ]


def test_a_delete_stands_out_among_appends_and_only_a_few_manifests_are_read(alone, bucket, s3):
    uri = f"{bucket}/t.lance"
    write(uri, [rows(range(2000)), *(rows([-n]) for n in range(1, 31))]).delete("id BETWEEN 0 AND 369")
    write(uri, [rows([-n]) for n in range(31, 91)]).tags.create("nightly", 50)
    report = alone("history", uri, AWS_ENDPOINT=s3.url)
    assert lines(report) == [
        (51, 92, "append", 42),
        (50, 50, "append", 1),
        (33, 49, "append", 17),
        (32, 32, "delete", -370),
        (2, 31, "append", 30),
        (1, 1, "create", 2000),
    ]
    assert [report["versions"][1][key] for key in ("tags", "rows", "writer")] == [["nightly"], 1678, "lance 14.0.2"]
    assert sum(".manifest" in target for _, target, _ in s3.log) < 25
    page = alone("history", uri, "--limit", 3)
    assert lines(page) + lines(alone("history", uri, "--before", page["next"])) == lines(report)
    assert [line["version"] for line in alone("history", uri, "--no-fold", "--limit", 99)["versions"]] == list(
        range(92, 0, -1)
    )


def test_the_history_marks_lakes_runs_and_opens_a_torn_table(lake, uri):
    write(uri, appends(range(29, 31), 1))
    lake.register(uri)
    run = lake("sweep")["run_id"]
    (expiry,) = [line for line in lake("history", "prod/t")["versions"] if line["operation"] == "expire"]
    assert (expiry["writer"], expiry["run"], expiry["rows_change"]) == ("lake", str(run), -100)
    spoil(uri, manifest(uri, expiry["version"]), "zeros")
    assert "unreadable" in [line["operation"] for line in lake("history", uri)["versions"]]
    assert "neither an environment nor a path" in lake("history", "prd/t", code=2)["error"]


@pytest.mark.parametrize("where", ["disk", "bucket"])
def test_a_rollback_counts_across_a_compaction_asks_and_can_be_rolled_back(alone, uri, where, request):
    uri = uri if where == "disk" else f"{request.getfixturevalue('bucket')}/t.lance"
    story = Story(uri, "BTREE")
    newest, old, before = story.versions["newest"], content(uri, version=2), files(uri)
    plan = alone("rollback", uri, "--to", 2, code=2)["plan"]
    # The upsert wrote rows 20 and 21 again as they were.
    assert (plan["rows_returned"], plan["rows_lost"]) == (len(old.keys() - story.rows), len(story.rows.keys() - old))
    assert ([line["operation"] for line in plan["writes_lost"][:3]], files(uri)) == (
        ["append", "update", "delete"],
        before,
    )
    done = alone("rollback", uri, "--to", 2, "--yes")
    assert (done["version"], done["rows"], content(uri)) == (newest + 1, 400, old)
    assert alone("history", uri)["versions"][0]["operation"] == "rollback"
    alone("rollback", uri, "--to", newest, "--yes")
    assert alone("verify", uri, "--deep")["problems"] == []
    works(uri, story.rows)


def test_a_tag_or_a_time_names_the_version_and_one_that_is_gone_or_damaged_is_refused(alone, uri):
    write(uri, appends(range(2), 1)).tags.create("good", 1)
    between = datetime.now(UTC).isoformat()
    lance.dataset(uri).delete("id < 150")
    for to, version in [("good", 1), ("tag:good", 1), (between, 2), ("3", 3)]:
        assert alone("rollback", uri, "--to", to, "--dry-run")["to"] == version
    lost = lance.dataset(uri, version=2).get_fragments()[1].metadata.files[0].path
    spoil(uri, f"data/{lost}", "zeros")
    for to, why in [
        ("9", "no version 9"),
        ("bad", "no version, tag"),
        ("2001-01-01", "no version left"),
        ("2", "not whole"),
    ]:
        assert why in alone("rollback", uri, "--to", to, "--yes", code=1)["error"]
    assert versions(uri) == [1, 2, 3]


def test_a_rollback_loses_no_held_row_and_says_when_rows_expire_again(lake, uri):
    write(uri, appends(range(29, 31), 1))
    lake.register(uri)
    lake("sweep")
    write(uri, [rows([-1])])
    for flags, release in [([], []), (["--where", "id = -1"], ["--id", 1])]:
        lake("hold", "add", "prod/t", *flags, "--reason", "a case")
        for target in ("prod/t", uri):
            assert "on hold" in lake("rollback", target, "--to", 2, "--yes", code=1)["error"]
        lake("hold", "release", "prod/t", *release, "--yes")
    lake("hold", "add", "prod/t", "--where", "id = 2950", "--reason", "another case")
    assert lake("rollback", "prod/t", "--to", 2, "--dry-run")["expires_again"]
    assert lake("rollback", "prod/t", "--to", 2, "--yes")["expires_again"]
    assert (len(ids(uri)), lake("audit")["records"][0]["action"]) == (200, "dataset.rolled_back")


@pytest.mark.parametrize("is_live", [True, False])
def test_a_rollback_never_brings_a_forgotten_row_back(lake, alone, uri, tmp_path, is_live):
    write(uri, appends(range(2), 1)).delete("id IN (6, 7)" if is_live else "id IN (5, 6, 7)")
    lake.register(uri)
    lake("forget", "prod", "--column", "text", "--value", "row word5x", "--yes")
    (mark,) = [path for path in paths(uri) if "forgot" in path]
    assert (mark.startswith("_refs/lake/"), files(uri)[tmp_path / "db/t.lance" / mark]) == (True, 0)
    shutil.copytree(uri, copy := tmp_path / "copy.lance")
    for command, target in [(alone, uri), (alone, copy), (lake, uri)]:
        assert "forgotten" in command("rollback", target, "--to", 2, "--yes", code=1)["error"]
    done = lake("rollback", "prod/t", "--to", 2, "--yes")
    assert (done["rows_returned"], done["rows_forgotten"], ids(uri)) == (2, 1, [n for n in range(200) if n != 5])
    lance.dataset(uri).tags.create("pin", 2)
    lake.sweep()
    lake("erasures", 1, "--waive", "settled", "--yes")
    assert "waived" in lake("rollback", "prod/t", "--to", 2, "--yes", code=1)["error"]


def test_a_forget_ends_after_a_rollback_and_its_mark_goes_with_the_old_versions(lake, uri):
    write(uri, appends(range(2), 1))
    lake.register(uri)
    lake("forget", "prod", "--column", "id", "--value", 5, "--yes")
    lake("sweep")
    lake("rollback", "prod/t", "--to", 2, "--yes")
    for _ in range(2):
        lake.sweep()
    assert lake("erasures", 1)["erasures"][0]["state"] == "done"
    assert not any(b"word5x" in path.read_bytes() or "forgot" in path.name for path in files(uri))


def test_the_python_package_has_all_four(uri, tmp_path, monkeypatch):
    monkeypatch.setenv("LAKE_HOME", str(tmp_path / "no home"))
    write(uri, appends(range(2), 1)).delete("id < 50")
    table = lancedb.connect(tmp_path / "db").open_table("t")
    assert lance_lake.history(table, limit=1)["versions"][0]["rows_change"] == -50
    with pytest.raises(lance_lake.NeedsConfirmation) as asked:
        lance_lake.rollback(table, 2)
    assert asked.value.report["rows_returned"] == 50
    assert lance_lake.rollback(table, 2, yes=True)["rows"] == 200
    spoil(uri, manifest(uri, 4), "empty")
    with pytest.raises(lance_lake.LakeError) as found:
        lance_lake.verify(tmp_path / "db")
    assert found.value.report["problems"][0]["repairable"]
    assert (lance_lake.repair(uri)["rows_lost"], lance_lake.verify(uri, deep=True)["problems"]) == (0, [])
    assert len(ids(uri)) == 200


def test_a_filtered_hold_binds_a_table_that_has_been_moved(lake, uri, tmp_path):
    write(uri, [rows([1]), rows([2])])
    lake.register(uri)
    lake("hold", "add", "prod/t", "--where", "id = 2", "--reason", "a case")
    moved = (tmp_path / "db").rename(tmp_path / "elsewhere") / "t.lance"
    process = lake.start("rollback", moved, "--to", 1, "--yes")
    assert "hold" in process.communicate()[0] and process.returncode != 0 and ids(moved) == [1, 2]
