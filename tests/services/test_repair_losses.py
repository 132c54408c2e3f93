"""What a repair cannot know, it neither guesses nor counts as nothing. What lake itself did, it knows."""

from datetime import timedelta
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from damage import content, paths, spoil
from tables import appends, files, manifest, rows, write


def newest(uri):
    return str(manifest(uri, lance.dataset(uri).version).relative_to(uri))


def spoil_new(uri, before, *directories):
    for path in paths(uri) - before:
        if path.startswith(directories):
            spoil(uri, path, "zeros")


def test_versions_that_a_cleanup_removed_count_as_lost_commits(alone, uri):
    write(uri, [rows(range(10))]).tags.create("release", 1)
    write(uri, [rows(range(10, 20)), rows(range(20, 30))])
    lance.dataset(uri).cleanup_old_versions(timedelta(0), error_if_tagged_old_versions=False)
    spoil(uri, newest(uri), "zeros")
    assert "loses all" in alone("verify", uri, code=1)["problems"][0]["mend"]
    assert alone("repair", uri, code=2)["plan"]["tables"][0]["may_bring_rows_back"]
    alone("repair", uri, "--yes")
    assert sorted(content(uri)) == [*range(10), *range(20, 30)]


def test_the_manifest_of_a_repair_is_rebuilt_from_what_it_set_aside(alone, uri):
    write(uri, appends(range(3), 1))
    spoil(uri, "data/" + lance.dataset(uri).get_fragments()[1].metadata.files[0].path, "zeros")
    alone("repair", uri, "--yes")
    expected = content(uri)
    spoil(uri, newest(uri), "zeros")
    alone("repair", uri)
    assert (len(expected), content(uri)) == (200, expected)


def test_a_commit_that_nothing_is_known_of_passes_no_limit_and_no_hold(lake, uri):
    write(uri, [rows(range(10))])
    lake.register(uri)
    before = paths(uri)
    write(uri, [rows(range(10, 20))])
    hold = lake("hold", "add", "prod/t", "--where", "id = 13", "--reason", "a case")["id"]
    spoil_new(uri, before, "_versions", "_transactions")
    damaged = files(uri)
    assert "hold" in lake("repair", uri, "--yes", code=1)["tables"][0]["error"]
    lake("hold", "release", "prod/t", "--id", hold, "--yes")
    assert "cannot be counted" in lake("repair", uri, "--max-rows-lost", 1000, "--yes", code=2)["error"]
    assert files(uri) == damaged


@pytest.mark.parametrize("directory", ["_versions", "_deletions"])
@pytest.mark.parametrize("step", ["forget", "rollback"])
def test_a_forgotten_row_stays_deleted_and_its_neighbours_stay(lake, uri, step, directory):
    write(uri, [rows(range(100))])
    lake.register(uri)
    before = paths(uri)
    lake("forget", "prod", "--column", "id", "--value", 5, "--yes")
    if step == "rollback":
        before = paths(uri)
        lake("rollback", "prod/t", "--to", 1, "--yes")
    spoil_new(uri, before, directory)
    lake("repair", uri)
    assert sorted(content(uri)) == [number for number in range(100) if number != 5]


def test_a_rollback_sees_a_forget_behind_the_applications_restore(lake, alone, uri):
    write(uri, [rows(range(100))])
    lake.register(uri)
    lake("forget", "prod", "--column", "id", "--value", 5, "--yes")
    lance.dataset(uri, version=1).restore()
    lance.dataset(uri).delete("id < 10")
    assert "forgotten" in alone("rollback", uri, "--to", 3, "--yes", code=1)["error"]


def test_a_column_that_an_update_has_set_is_not_taken_for_its_key(alone, uri):
    table = lance.write_dataset(pa.table({"slot": [1, 2, 3, 4], "name": list("abcd")}), uri)
    before = paths(uri)
    table.update({"slot": "4"}, "slot = 1")
    expected = lance.dataset(uri).to_table()
    spoil_new(uri, before, "_deletions")
    alone("repair", uri)
    assert lance.dataset(uri).to_table() == expected


def test_a_file_that_is_made_again_mends_a_branch_and_a_clone_too(alone, tmp_path):
    uri, clone = str(tmp_path / "db/t.lance"), str(tmp_path / "db/clone.lance")
    table = write(uri, appends(range(2), 1))
    before = paths(uri)
    table.optimize.compact_files()
    lance.dataset(uri).shallow_clone(clone, lance.dataset(uri).version)
    branch = lance.dataset(uri).create_branch("b")
    spoil_new(uri, before, "data")
    assert alone("repair", tmp_path / "db", "--yes")["rows_lost"] == 0
    assert (len(content(clone)), lance.dataset(uri).checkout_version(("b", None)).to_table().num_rows) == (200, 200)

    lance.write_dataset(rows([999]), branch, mode="append")
    spoil_new(uri, before, "tree/b/data")
    assert "branch `b`" in alone("repair", uri, code=1)["tables"][0]["error"]


def test_a_file_that_is_a_link_to_a_missing_place_is_waited_for(alone, uri, tmp_path):
    write(uri, [rows(range(10))])
    (file,) = Path(uri, "data").iterdir()
    file.unlink()
    file.symlink_to(tmp_path / "unmounted" / file.name)
    assert "is a link" in alone("repair", uri, "--yes", code=1)["tables"][0]["error"]
