"""The requests of purges and policies: sweeps finish them, and only the table can say that they are done."""

import os
import pty
import shutil
import time
from datetime import timedelta

import lance
import pyarrow as pa
import pytest
from people import ANN, BOB, files_with, owned, receipt, state
from reports import kinds
from tables import NOW, ids, write
from tiers import set_tier


def purge(lake, *args, **options):
    return lake("purge", "prod/t", "--yes", *args, **options)


def states(lake):
    return [request["state"] for request in lake("erasures")["erasures"]]


@pytest.fixture
def table(lake, uri):
    """Ann's row is due, in a fragment with live rows. Bob's is live."""
    write(uri, [owned(range(2800, 3005), {3003: ANN, 2900: BOB})])
    lake.register(uri)


def test_a_sweep_finishes_a_purge_that_had_to_wait(lake, table, tmp_path):
    report = purge(lake, code=1)
    assert report["done_by"] is not None
    assert state(lake, report["erasure"]) == "open"
    lake.sweep()
    assert (state(lake, report["erasure"]), files_with(ANN, tmp_path)) == ("done", [])


def test_a_repeated_purge_of_a_live_table_ends_unless_the_application_has_deleted_rows(lake, uri):
    times = pa.array([NOW - timedelta(days=30, seconds=5 - i) for i in range(3000)], pa.timestamp("us", "UTC"))
    write(uri, [owned(range(3000), {0: ANN, 2999: BOB}).set_column(1, "ts", times)])
    lake.register(uri)
    first = purge(lake, code=1)
    time.sleep(1.2)
    second = purge(lake, "--grace", "1s")
    assert (second["erasure"], second["rows_expired"], files_with(ANN, uri)) == (first["erasure"], 0, [])
    assert second["erased_until"] <= receipt(lake, first["erasure"])["done_at"]

    lance.dataset(uri).delete("id = 2999")
    assert purge(lake, code=1)["erasure"] > first["erasure"]


def test_a_purge_whose_rows_a_restore_has_put_back_is_never_done(lake, uri, table):
    erasure = purge(lake, code=1)["erasure"]
    lance.dataset(uri, version=1).restore()
    lake("dataset", "set", "prod/t", "--no-time-column")
    assert "rows_are_back" in kinds(lake.sweep())
    assert state(lake, erasure) == "blocked"


def test_a_restore_to_before_the_scrub_makes_a_policy_scrub_again(lake, uri, table):
    lake("retention", "set", "prod", "--erase-after-days", 10, "--yes")
    lake("sweep")
    lance.dataset(uri, version=2).restore()
    assert 3003 not in ids(uri)
    lake.sweep()
    assert (set(states(lake)), files_with(ANN, uri)) == ({"done"}, [])


@pytest.mark.parametrize("has_record", [True, False])
def test_a_cold_copy_that_a_restore_has_left_behind_is_erased_or_named(lake, uri, tmp_path, has_record):
    write(uri, [owned(range(2000, 2005), {2000: ANN}), owned(range(200), {})])
    lake.register(uri)
    set_tier(lake, tmp_path / "cold")
    lake("sweep")
    lance.dataset(uri, version=2).restore()
    lance.dataset(uri).delete("id >= 2000")
    if has_record:
        lake("env", "cold-tier", "clear", "prod", "--yes")
    else:
        # As format 1 left a table.
        shutil.rmtree(f"{uri}/_refs/lake")
        assert str(tmp_path / "cold") in purge(lake, "--grace", "0s", code=1)["blockers"][0]
        shutil.rmtree(next((tmp_path / "cold").glob("t-*")))
    purge(lake, "--grace", "0s")
    assert (states(lake), files_with(ANN, tmp_path)) == (["done"], [])


def test_expired_rows_are_erased_after_the_time_column_is_cleared(lake, uri):
    write(uri, [owned(range(200), {})])
    lake.register(uri)
    lake("retention", "set", "prod", "--erase-after-days", 10, "--yes")
    then = ("--now", (NOW - timedelta(days=20)).isoformat())
    lake.sweep(*then)
    write(uri, [owned([*range(5100, 5105), *range(2600, 2800)], {5100: ANN})])
    lake.sweep(*then)
    assert (5100 in ids(uri), bool(files_with(ANN, uri))) == (False, True)
    lake("dataset", "set", "prod/t", "--no-time-column")
    lake("verify", code=1)
    lake.sweep()
    assert (files_with(ANN, uri), lake("verify")["problems"]) == ([], [])


@pytest.mark.parametrize("change", ["delete", "update", "overwrite"])
def test_a_policy_erases_what_the_application_removes_from_a_table_with_no_time_column(lake, uri, change):
    write(uri, [owned(range(200), {}), owned([200], {200: ANN})])
    lake("dataset", "register", "prod/t", uri)
    assert lake("retention", "set", "prod", "--erase-after-days", 0, "--yes")["newly_erased"] == ["prod/t"]
    assert "Warning: sweeps will erase" in lake.last_output
    lake.sweep()
    assert lake.sweep()["status"] == "idle"
    match change:
        case "delete":
            lance.dataset(uri).delete("id = 200")
        case "update":
            lance.dataset(uri).update({"email": "'gone'"}, "id = 200")
        case _:
            lance.write_dataset(owned(range(5), {}), uri, mode="overwrite")
    lake.sweep()
    assert (states(lake), files_with(ANN, uri)) == (["done", "done"], [])


@pytest.mark.parametrize(("answer", "days"), [("n", None), ("y", 30)])
def test_turning_erasure_on_asks_at_a_terminal(lake, table, answer, days):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    process = lake.start("retention", "set", "prod", "--erase-after-days", 30, stdin=terminal, stderr=terminal)
    process.communicate(timeout=60)
    assert "1 dataset: prod/t" in os.read(keyboard, 4096).decode()
    assert lake("retention", "get", "prod")["erase_after_days"] == days


def test_a_purge_says_when_it_leaves_a_vector_index_untrained(lake, uri):
    write(uri, [owned(range(2990, 3600), {})]).create_index("vector", "IVF_PQ", num_partitions=2, num_sub_vectors=4)
    lake.register(uri)
    assert kinds(purge(lake, "--grace", "0s")) == {"index_untrained"}
