"""What a release stored opens whole: each test starts from a store as the release left it."""

import lance
import pytest
import rows
from store import FAR_DAY, ONE_VERSION, START, WRITTEN_ON

FIRST_RELEASE = "7464040"


def cut_to(released, present):
    """`present` without the keys that were added since `released`."""
    if isinstance(released, dict) and isinstance(present, dict):
        return {key: cut_to(released[key], value) for key, value in present.items() if key in released}
    if isinstance(released, list) and isinstance(present, list) and len(released) == len(present):
        return [cut_to(*pair) for pair in zip(released, present, strict=True)]
    return present


def cold_files(place):
    return [path for path in place.times() if path.startswith("cold/") and path.endswith(".lance")]


def stored_days(place, name, days):
    """Those of `days` that any file of the table still has a row of."""
    content = b"".join(place.read(path) for path in place.times() if path.startswith(f"tables/{name}.lance/"))
    return [day for day in days if any(rows.text(row).encode() in content for row in rows.of_days([day]))]


def test_settings_holds_tokens_the_audit_log_and_runs_read_as_the_release_reported_them(store, lake):
    for line, released in store.notes["reports"].items():
        assert cut_to(released, lake(line)) == released, line

    reports = store.notes["reports"]
    lake("env create later")
    assert lake("audit --limit 1")["records"][0]["id"] == reports["audit --limit 1000"]["records"][0]["id"] + 1
    store.sweep("prod/found")
    assert lake("runs --limit 1")["runs"][0]["id"] == reports["runs"]["runs"][0]["id"] + 1


def test_tokens_keep_their_rights_and_the_totals_their_values(store, lake):
    secrets, totals = store.notes["secrets"], store.notes["totals"]
    with lake.serve(secrets["ada"]) as server:
        assert cut_to(totals, server.api("environments")) == totals
        server.api("environments", "POST", {"name": "later"}, status=201)
        server.token = secrets["bob"]
        assert [found["name"] for found in server.api("environments")["environments"]] == ["legal"]
        server.api("runs", "POST", status=403)
        server.token = secrets["eve"]
        server.api("environments", status=401)


def test_cold_files_are_read_and_are_deleted_as_their_rows_expire(store, lake, place):
    (status,) = lake("status prod/tiered")["datasets"]
    assert (status["rows"], status["cold_fragments"], status["warnings"]) == (3 * rows.PER_DAY, 2, [])
    assert lake("verify prod/tiered --overdue-after 200years")["orphans"] == []
    before = cold_files(place)

    # Day 15 expires, and day 39 joins day 25 in the tier.
    report = store.sweep("prod/tiered", WRITTEN_ON + 10, "--grace 0s", **ONE_VERSION)
    assert (report["rows_expired"], report["fragments_moved"], report["warnings"]) == (rows.PER_DAY, 1, [])
    assert store.has_days("tiered", [25, 39])
    after = cold_files(place)
    assert (len(before), len(after), len({*before} & {*after})) == (2, 2, 1)
    assert len({path.rpartition("/")[0] for path in before + after}) == 1, "the table has a second prefix in the tier"


def test_cold_files_are_recalled(store, lake, place):
    assert lake("dataset recall prod/tiered")["fragments_recalled"] == 2
    lake(f"maintain {store.uri('tiered')} --grace 0s", **ONE_VERSION)
    assert cold_files(place) == []
    assert store.has_days("tiered", [15, 25, 39])
    assert store.dataset("tiered").to_table(filter="id = 253")["text"].to_pylist() == [rows.text(253)]


@pytest.mark.parametrize(("dataset", "held"), [("prod/held", "prod/held"), ("legal/contracts", "legal")])
def test_a_hold_keeps_due_rows_and_old_versions_until_it_is_released(store, lake, dataset, held):
    name = dataset.partition("/")[2]
    lake(f"verify {dataset} --overdue-after 200years")
    store.sweep(dataset, flags="--grace 0s", **ONE_VERSION)
    # `maintain` reads no catalog, so only the table's tag holds it back.
    lake(f"maintain {store.uri(name)} --grace 0s", **ONE_VERSION)
    assert store.has_days(name, [0, 39])
    assert store.dataset(name).versions()[0]["version"] == 1

    assert lake(f"hold release {held} --yes")["tables"] == 1
    assert store.dataset(name).tags.list() == {}
    store.sweep(dataset)
    assert store.has_days(name, [39])


def test_a_run_is_undone_unless_the_release_has_undone_it(store, lake):
    assert store.has_days("expired", [39, 40])
    for name, restored in [("expired", 2 * rows.PER_DAY), ("undone", 0)]:
        runs = store.notes["reports"]["runs"]["runs"]
        (run,) = [run["id"] for run in runs if f"prod/{name}" in run["undo"]]
        assert lake(f"undo prod/{name} --run {run} --yes")["rows_restored"] == restored
        assert store.has_days(name, [0, 1, 39, 40])


def test_erasures_are_finished_from_the_scrubs_that_the_release_made(store, lake, place):
    scrubbed = {name: store.dataset(name).version for name in ["purged", "erasing"]}
    for name in scrubbed:
        assert stored_days(place, name, [0, 1, FAR_DAY]) == [0, 1, FAR_DAY]

    assert lake("purge prod/purged --grace 0s --yes")["erased"]
    store.sweep("prod/erasing", flags="--grace 0s")
    record = lake("audit --limit 1")["records"][0]
    assert (record["action"], record["after"]["erased"]) == ("dataset.erased", True)
    for name, version in scrubbed.items():
        assert stored_days(place, name, [0, 1, FAR_DAY]) == [FAR_DAY]
        assert store.has_days(name, [FAR_DAY])
        assert store.dataset(name).version == version, f"{name} was scrubbed again"


def test_a_followed_directory_gives_its_new_tables_but_not_the_unregistered_one(store, lake):
    uri = f"{store.root}/followed/new.lance"
    rows.append(uri, START, [0, 39])
    report = lake("sweep --env prod --now 2000-02-10")
    assert [found["dataset"] for found in report["datasets"] if found["discovered"]] == ["prod/new"]
    assert lance.dataset(uri).count_rows() == rows.PER_DAY
