"""What the second release began to store opens whole: each test starts from a store as a release left it."""

import lance
import rows
from hook import Hook
from program import until
from store import FAR_DAY, ONE_VERSION, START, WRITTEN_ON

FIRST_RELEASE = "a98b7b5"


def ids(uri):
    return rows.read(uri)["id"].to_pylist()


def notices(report):
    return {notice["kind"] for notice in report["notices"]}


def test_rules_and_an_expires_column_take_their_rows_and_holds_keep_theirs_until_released(store, lake):
    # Of day 0, a rule keeps row 1 and holds keep 2 and 4. Of day 20, a rule takes 200 and 204, and a hold keeps 202.
    kept = [1, 2, 4, 201, 202, 203, *range(205, 210), *rows.of_days([39])]
    store.sweep("tenants/ruled")
    assert ids(store.uri("ruled")) == kept
    store.sweep("tenants/cache")
    assert store.has_days("cache", [42])

    holds = {hold["reason"]: hold["id"] for hold in lake("hold list tenants")["holds"]}
    lake(f"hold release tenants/ruled --id {holds['Case 115']} --yes")
    store.sweep("tenants/ruled")
    assert ids(store.uri("ruled")) == [row for row in kept if row not in [2, 202]]


def test_open_forgets_know_their_values_and_end(store, lake, place):
    def stored(name):
        content = b"".join(place.read(path) for path in place.times() if path.startswith(f"tables/{name}.lance/"))
        return [row for row in [390, 391, 392] if rows.text(row).encode() in content]

    def sweep():
        lake("sweep --env people --now 2000-02-10 --grace 0s")
        return {request["reference"]: request["state"] for request in lake("erasures --env people")["erasures"]}

    assert stored("chats") == stored("orders") == [390, 391, 392]
    # Only the stored hashes can tell that these rows must go too.
    for name in ["chats", "orders"]:
        lance.write_dataset(rows.table([391], START), store.uri(name), mode="append")
    assert sweep() == {"DSR-1": "done", "DSR-2": "blocked"}
    assert stored("chats") == [390, 392]
    for name in ["chats", "orders"]:
        assert ids(store.uri(name)) == [row for row in rows.of_days([38, 39]) if row != 391]

    (hold,) = lake("hold list people")["holds"]
    lake(f"hold release people/orders --id {hold['id']} --yes")
    assert sweep() == {"DSR-1": "done", "DSR-2": "done"}
    assert stored("orders") == [390]


def test_a_policy_file_plans_no_change_and_its_entries_cover_new_tables(store, lake):
    (lake.directory / "lake.toml").write_text(store.notes["policy"])
    lake("plan lake.toml --check")

    for name in ["free_b", "tmp_b"]:
        rows.append(f"{store.root}/filed/{name}.lance", START, [20, 39])
    report = lake("sweep --env filed --now 2000-02-10")
    assert sorted(found["dataset"] for found in report["datasets"]) == ["filed/free_a", "filed/free_b", "filed/paid"]
    for name in ["paid", "tmp_a", "tmp_b", "free_a", "free_b"]:
        day_20 = [201] if name.startswith("free") else rows.of_days([20])
        assert ids(f"{store.root}/filed/{name}.lance") == day_20 + rows.of_days([39]), name
    lake("plan lake.toml --check")


def test_a_watcher_leaves_the_cleanup_of_a_swept_table_to_the_sweeps(store, lake):
    before = store.versions("swept")
    assert len(before) > 1
    rows.append(store.watched("unswept"), START, [0], [1])
    with lake.watch(f"{store.root}/watched --grace 0s", **ONE_VERSION) as watching:
        until(lambda: store.versions("unswept") == [2] and "swept: " in watching.log())
    (swept,) = [table for table in watching.report["tables"] if table["table"] == "swept"]
    assert (watching.code, store.versions("swept")) == (0, before)
    assert "cleanup_left_to_sweeps" in notices(swept)


def test_a_clone_and_an_old_writer_are_known_from_the_marks_that_a_watcher_left(store, lake):
    # Given the source alone, lake cannot see the clone.
    rows.append(store.watched("source"), START, [3])
    lake(f"maintain {store.watched('source')} --grace 0s --yes", **ONE_VERSION)
    assert store.versions("source")[0] == 1 and len(store.versions("source")) == 2
    assert ids(store.watched("clone")) == rows.of_days([0])

    # The versions that the old writer made are gone.
    lance.dataset(store.watched("old")).add_columns({"tags": "make_array(id)"})
    lance.dataset(store.watched("old")).create_scalar_index("tags", "LABEL_LIST")
    lance.write_dataset([{"id": 2, "tags": [2]}], store.watched("old"), mode="append")
    lake(f"dataset register busy/old {store.watched('old')} --yes")
    assert "index_too_old" in notices(store.sweep("busy/old"))


def test_a_sweep_takes_over_from_a_killed_server_and_a_webhook_hears_only_what_is_new(store, lake):
    assert store.sweep("busy/served", WRITTEN_ON)["rows_expired"] == rows.PER_DAY
    assert ids(store.uri("served")) == sorted(rows.of_days([FAR_DAY]) * 10)

    with Hook() as hook:
        lake("sweep --env alerted --now 2000-02-10", code=1, **hook.env)
        assert hook.kinds() == []
        store.dataset("failing").alter_columns({"path": "renamed", "name": "ts"})
        lake("sweep --env alerted --now 2000-02-10", **hook.env)
    assert hook.kinds() == ["dataset_recovered"]
