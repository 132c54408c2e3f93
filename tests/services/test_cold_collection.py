"""Which cold files lake deletes, and when it stops."""

import shutil
from pathlib import Path

import lance
import pytest
import servers
from tables import LIVE, appends, files, ids, rows, write
from tiers import ONE, age, data_files, holds_only_what_is_named, hot_ids, keep, named, set_tier


@pytest.fixture
def tier(lake, uri, tmp_path):
    """A tier that holds three of the table's four days."""
    write(uri, appends(range(6, 10), each_day=1))
    lake.register(uri)
    set_tier(lake, tmp_path / "cold")
    lake.sweep(**ONE)
    return tmp_path / "cold"


def prefix(tier):
    (found,) = tier.glob("*/*")
    return found


def test_the_prefix_is_named_after_the_id_in_the_tables_config(uri, tier):
    assert lance.dataset(uri).config() == {"lake.cold.id": prefix(tier).name, "lake.cold.location": uri}


@pytest.mark.parametrize("keeper", ["count", "tag", "branch"])
def test_a_file_stays_while_a_version_a_tag_or_a_branch_names_it(lake, uri, tier, keeper):
    dataset = lance.dataset(uri)
    kept = dataset.create_branch("side/one") if keeper == "branch" else dataset
    if keeper == "tag":
        dataset.tags.create("audit", dataset.version)
    keep(lake, 7, 7)
    assert lake.sweep(LAKE_LANCE_RETAIN_VERSIONS="2" if keeper == "count" else "1")["rows_expired"] == 300
    assert (len(data_files(tier)), kept.to_table().num_rows) == (3, 400)

    {
        "count": lambda: None,
        "tag": lambda: dataset.tags.delete("audit"),
        "branch": lambda: dataset.branches.delete("side/one"),
    }[keeper]()
    planned, report = lake.sweep("--dry-run", **ONE), lake.sweep(**ONE)
    assert (list(tier.iterdir()), planned["bytes_freed"]) == ([], report["bytes_freed"])


def test_strangers_files_and_other_tables_files_stay(lake, uri, tier, tmp_path):
    strangers = [tier / "a.lance", prefix(tier) / "data/notes.lance", prefix(tier) / "_lake/readme"]
    for path in strangers:
        path.write_text("mine")
    other = str(tmp_path / "other/t.lance")
    write(other, appends(range(8, 9)))
    lake.register(other, "other")
    lake("retention", "set", "prod/other", "--hot-days", 7, "--cold-days", 30)
    lake("sweep")
    age(tier, 30)
    keep(lake, 7, 7)
    lake("sweep", "--grace", "0s", **ONE)
    assert all(path.exists() for path in strangers)
    assert (data_files(tier), ids(other)) == (
        sorted(["a.lance", "notes.lance", *named(other, cold=True)]),
        LIVE[800:900],
    )


def test_a_file_that_no_commit_named_waits_seven_days(lake, uri, tier):
    orphan = prefix(tier) / f"data/lake-{'0' * 32}-0-4.lance"
    orphan.write_text("left")
    write(uri, [rows([1])])
    for days, stays in [(0, True), (6.9, True), (7.1, False)]:
        age(tier, days)
        lake.sweep(**ONE)
        assert orphan.exists() == stays
    assert holds_only_what_is_named(uri, tier)


def test_the_old_tier_stays_readable_and_is_collected(lake, uri, tier, tmp_path):
    set_tier(lake, tmp_path / "colder")
    keep(lake, 1, 30)
    assert lake.sweep(**ONE)["fragments_moved"] == 1
    assert (ids(uri), hot_ids(uri), len(data_files(tier))) == (LIVE[600:1000], [], 3)
    keep(lake, 1, 7)
    lake.sweep(**ONE)
    assert (files(tier), len(data_files(tmp_path / "colder")), ids(uri)) == ({}, 1, LIVE[600:700])


def test_a_directory_that_is_not_mounted_is_not_made_again(lake, uri, tier):
    tier.rename(tier.with_name("away"))
    keep(lake, 1, 30)
    assert "is its disk mounted?" in lake("sweep", code=1)["datasets"][0]["error"]
    assert not tier.exists()


def test_a_copy_deletes_nothing_and_a_recall_gives_it_its_own_files(lake, uri, tier, tmp_path):
    copy = str(shutil.copytree(uri, tmp_path / "copy.lance"))
    lake.register(copy, "copy")
    lake("retention", "set", "prod/copy", "--hot-days", 1, "--cold-days", 9, "--yes")
    before = files(tier)
    age(tier, 30)
    report = lake.sweep("--dataset", "prod/copy", **ONE)
    assert (report["rows_expired"], report["fragments_moved"], files(tier)) == (100, 0, before)
    assert f"renamed or copied from {uri}" in report["warnings"][0]
    assert "it is a copy" in lake("dataset", "adopt", "prod/copy", code=1)["error"]

    lake("dataset", "recall", "prod/copy")
    assert lake.sweep("--dataset", "prod/copy", **ONE)["fragments_moved"] == 3
    assert (ids(uri), ids(copy), len(list(tier.glob("*/*")))) == (LIVE[600:1000], LIVE[600:900], 2)
    assert before.keys() <= files(tier).keys()


def test_a_renamed_table_is_collected_again_once_it_is_adopted(lake, uri, tier, tmp_path):
    renamed = str(Path(uri).rename(tmp_path / "renamed.lance"))
    lake("dataset", "unregister", "prod/t")
    lake.register(renamed)
    keep(lake, 7, 7)
    assert "lake dataset adopt" in lake.sweep(**ONE)["warnings"][0]
    assert len(data_files(tier)) == 3
    assert [lake("dataset", "adopt", "prod/t")["adopted"] for _ in range(2)] == [True, False]
    assert (lake.sweep(**ONE)["warnings"], files(tier)) == ([], {})


def test_a_recreated_table_leaves_the_old_ones_files_and_says_where(lake, uri, tier):
    old = prefix(tier)
    shutil.rmtree(uri)
    write(uri, appends(range(8, 9)))
    age(tier, 30)
    report = lake.sweep(**ONE)
    assert "recreated" in report["warnings"][0] and str(old) in report["warnings"][0]
    assert (report["fragments_moved"], len(data_files(old)), ids(uri)) == (1, 3, LIVE[800:900])


@pytest.mark.parametrize("later_writes", [0, 12])
def test_a_table_restored_from_a_backup_deletes_nothing_until_it_is_adopted(lake, uri, tier, tmp_path, later_writes):
    backup = shutil.copytree(uri, tmp_path / "backup")
    keep(lake, 1, 30)
    lake.sweep(**ONE)
    shutil.rmtree(uri)
    backup.rename(uri)
    for number in range(later_writes):
        write(uri, [rows([number])])
    age(tier, 30)
    for number in range(2):
        assert "restored from a backup" in lake.sweep(**ONE)["warnings"][0]
        write(uri, [rows([50 + number])])
    assert "restored from a backup" in lake.sweep(**ONE)["warnings"][0]
    assert len(data_files(tier)) == 4

    assert lake("dataset", "adopt", "prod/t")["adopted"]
    assert lake.sweep(**ONE)["fragments_moved"] == 1
    assert holds_only_what_is_named(uri, tier) and ids(uri)[-400:] == LIVE[600:1000]


def test_a_backup_that_comes_back_to_the_old_place_does_not_own_the_adopted_tables_files(lake, uri, tier, tmp_path):
    renamed = str(shutil.copytree(uri, tmp_path / "renamed.lance"))
    backup = Path(uri).rename(tmp_path / "backup")
    lake.register(renamed, "renamed")
    lake("dataset", "adopt", "prod/renamed")
    backup.rename(uri)
    lance.dataset(uri).delete("true")
    assert f"copied from {renamed}" in lake.sweep("--dataset", "prod/t", **ONE)["warnings"][0]
    assert "it is a copy" in lake("dataset", "adopt", "prod/t", code=1)["error"]
    assert ids(renamed) == LIVE[600:1000]


def test_a_tag_that_needs_the_tier_is_named_after_a_recall(lake, uri, tier):
    lance.dataset(uri).tags.create("audit", lance.dataset(uri).version)
    assert lake("dataset", "recall", "prod/t")["warnings"][0].endswith("still need the cold tier: audit")
    lake("dataset", "unregister", "prod/t", code=2)
    lake("dataset", "unregister", "prod/t", "--force")


def test_a_bucket_that_was_emptied_and_deleted_fails_nothing(lake, uri, bucket, minio):
    write(uri, appends(range(8, 9)))
    lake.register(uri)
    set_tier(lake, bucket)
    lake.sweep(**ONE)
    lake("env", "cold-tier", "clear", "prod")
    lake("dataset", "recall", "prod/t")
    lake.sweep(**ONE)
    servers.client("s3", minio).delete_bucket(Bucket=bucket.removeprefix("s3://"))
    write(uri, [rows([1])])
    report = lake.sweep(**ONE)
    assert (report["versions_removed"], report["warnings"]) == (1, [])


def test_a_deep_clone_is_a_whole_backup(uri, tier, tmp_path):
    dataset = lance.dataset(uri)
    dataset.deep_clone(str(tmp_path / "clone"), dataset.version)
    shutil.rmtree(tier)
    assert ids(tmp_path / "clone") == LIVE[600:1000]
