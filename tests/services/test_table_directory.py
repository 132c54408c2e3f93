"""What else lives in a table's directory, or points at it."""

import os
import shutil
import uuid
from pathlib import Path

import lance
import lance_namespace
import pytest
from reports import kinds
from tables import LIVE, appends, ids, rows, unmarked, versions, write
from tiers import ONE, age, set_tier


def plant(uri, *paths):
    planted = [Path(uri, path) for path in paths]
    for path in planted:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x" * 100)
    return planted


def test_files_that_lance_did_not_write_are_no_orphans(lake, uri):
    write(uri, appends(range(2)))
    lake.register(uri)
    foreign = plant(uri, "_indices/mine/terms.bin", "_indices/mine/a#1", "data/copy/data/a.lance", "notes/a.lance#1")
    (orphan,) = plant(uri, f"_indices/{uuid.uuid4()}/index.idx")
    age(uri, 8)
    lake.sweep(**ONE)
    assert [path.exists() for path in [*foreign, orphan]] == [True] * 4 + [False]


def test_a_dead_writer_s_files_and_empty_index_directories_go_after_a_week(lake, uri):
    write(uri, [rows(range(10))])
    lake.register(uri)
    index, empty = f"_indices/{uuid.uuid4()}", Path(uri, "_indices", str(uuid.uuid4()))
    old = plant(uri, "data/a.lance#1", "data/.tmpAb12Cd", f"{index}/index.idx#12", "_versions/5.manifest#1")
    empty.mkdir()
    age(uri, 8)
    (new,) = plant(uri, "data/b.lance#1")
    assert {Path(found["path"]) for found in lake("verify")["orphans"]} == {*old, new}

    assert lake.sweep()["bytes_freed"] == 400
    assert not any(path.exists() for path in [*old, empty, Path(uri, index)])
    assert "b.lance#1" in lake("purge", "prod/t", "--grace", "0s", "--yes", code=1)["blockers"][0]


def test_a_detached_version_keeps_its_files_in_both_tiers(lake, uri, tmp_path):
    write(uri, [rows(range(2000, 2010))])
    lake.register(uri)
    set_tier(lake, tmp_path / "cold")
    assert lake.sweep(**ONE)["fragments_moved"] == 1
    append = lance.LanceOperation.Append(lance.fragment.write_fragments(rows(range(10)), uri))
    detached = lance.LanceDataset.commit(uri, append, read_version=versions(uri)[-1], detached=True).version
    lance.write_dataset(rows([50]), uri, mode="overwrite")
    age(tmp_path, 8)

    assert lake.sweep(**ONE)["versions_removed"] == 1
    assert lance.dataset(uri, version=detached).to_table().num_rows == 20
    assert lake("verify")["orphans"] == []
    assert "detached" in lake("purge", "prod/t", "--grace", "0s", "--yes", code=1)["blockers"][0]


@pytest.mark.parametrize("known_by", ["register", "discover", "sweep"])
def test_a_source_keeps_what_its_clone_reads_until_the_clone_is_gone(lake, uri, known_by):
    directory = Path(uri).parent
    source, clone = write(uri, appends(range(2))), str(directory / "z.lance")
    if known_by == "sweep":
        lake("dataset", "discover", "prod", directory, "--yes")
    source.shallow_clone(clone, source.version)
    lance.write_dataset(rows([7]), uri, mode="overwrite")
    if known_by == "register":
        lake.register(uri), lake.register(clone, "z")
    if known_by == "discover":
        lake("dataset", "discover", "prod", directory, "--yes")

    lake("sweep", "--grace", "0s", "--jobs", "1", "--max-rewrite-bytes", "1", **ONE)
    assert (ids(clone), versions(uri), lance.dataset(uri).tags.list()) == (LIVE[:200], [4, 5], {})
    assert lake("explain", "prod/t")["history"][0]["kept"] == {"reason": "cloned", "clone": clone}
    assert "shallow clone" in lake("purge", "prod/t", "--grace", "0s", "--yes", code=1)["blockers"][0]

    shutil.rmtree(clone)
    assert lake("purge", "prod/t", "--grace", "0s", "--yes")["erased"]
    assert len(os.listdir(f"{uri}/data")) == 1


def test_a_clone_keeps_its_source_s_cold_files_even_if_only_its_tag_needs_them(lake, uri, tmp_path):
    clone = uri.replace("t.lance", "z.lance")
    write(uri, [rows([2000])])
    lake.register(uri)
    set_tier(lake, tmp_path / "cold")
    assert lake.sweep(**ONE)["fragments_moved"] == 1
    cloned = lance.dataset(uri).shallow_clone(clone, versions(uri)[-1])
    cloned.tags.create("first", cloned.version)
    for table in uri, clone:
        lance.write_dataset(rows([1]), table, mode="overwrite")
    lake.register(clone, "z")

    lake("sweep", "--grace", "0s", **ONE)
    assert lance.dataset(clone, version="first").to_table()["id"].to_pylist() == [2000]


def test_a_clone_that_is_made_again_from_a_later_version_is_protected_too(lake, uri):
    clone = uri.replace("t.lance", "z.lance")
    write(uri, [rows([1])]).shallow_clone(clone, 1)
    lake.register(uri), lake.register(clone, "z")
    shutil.rmtree(clone)
    lance.write_dataset(rows([2]), uri, mode="overwrite").shallow_clone(clone, 2)
    lance.write_dataset(rows([3]), uri, mode="overwrite")
    lake("sweep", "--grace", "0s", **ONE)
    assert (ids(clone), versions(uri)) == ([2], [2, 3])


def test_a_table_that_its_namespace_has_deregistered_is_neither_found_nor_expired(lake, uri):
    other = uri.replace("t.lance", "other.lance")
    write(uri, [rows(range(100))])
    lake("dataset", "discover", "prod", Path(uri).parent, "--time-column", "ts", "--yes")
    lake.sweep()
    for table in uri, other:
        write(table, [rows([4000])])
        Path(table, ".lance-deregistered").touch()

    report = lake.sweep()
    assert (kinds(report), ids(uri), ids(other)) == ({"deregistered"}, [*range(100), 4000], [4000])
    lake("retention", "set", "prod", "--erase-after-days", 0, "--yes")
    assert "deregistered" in lake.sweep(code=1)["error"]
    assert not any(record["after"].get("erased") for record in lake("audit")["records"])
    Path(uri, ".lance-deregistered").unlink()
    assert (lake.sweep()["rows_expired"], ids(other)) == (1, [4000])


def test_a_child_namespace_s_tables_have_their_own_names_until_they_are_deregistered(lake, tmp_path):
    root = tmp_path / "db"
    root.mkdir()
    namespace = lance_namespace.connect("dir", {"root": str(root)})
    namespace.create_namespace(lance_namespace.CreateNamespaceRequest(id=["ns"]))
    tables = {}
    for name in "early", "kept", "late":
        tables[name] = lance.write_dataset(rows([1, 4000]), namespace_client=namespace, table_id=["ns", name]).uri

    namespace.deregister_table(lance_namespace.DeregisterTableRequest(id=["ns", "early"]))
    found = lake("dataset", "discover", "prod", root, "--time-column", "ts", "--yes")["datasets"]
    assert [table["dataset"] for table in found] == ["prod/ns/kept", "prod/ns/late"]
    namespace.deregister_table(lance_namespace.DeregisterTableRequest(id=["ns", "late"]))
    assert [kinds(report) for report in lake("sweep")["datasets"]] == [set(), {"deregistered"}]
    assert [ids(table) for table in tables.values()] == [[1, 4000], [1], [1, 4000]]


def test_no_row_moves_under_a_tantivy_index_until_a_setting_allows_it(lake, uri):
    write(uri, appends(range(29, 31)))
    lake.register(uri)
    (index,) = plant(uri, "_indices/fts/meta.json")
    age(uri, 8)
    before = unmarked(uri)

    report = lake.sweep("--yes")
    assert (kinds(report), report["rows_expired"]) == ({"tantivy_index"}, 0)
    assert "100 due rows" in report["warnings"][0] and "--shift-row-offsets" in report["warnings"][0]
    assert "--shift-row-offsets" in lake("verify", "--overdue-after", "1s", code=1)["problems"][0]["mend"]
    lake("purge", "prod/t", "--grace", "0s", "--yes", code=1)
    lake("maintain", uri, "--yes")
    assert unmarked(uri) == before

    lake("dataset", "set", "prod/t", "--shift-row-offsets", "true")
    assert (lake.sweep()["rows_expired"], index.exists()) == (100, True)
    assert "Tantivy" in lake("purge", "prod/t", "--grace", "0s", "--yes", code=1)["blockers"][0]
