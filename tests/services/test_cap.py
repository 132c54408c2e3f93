"""`--max-bytes`, checked with stock pylance."""

import os

import lance
import pyarrow as pa
from reports import kinds
from tables import PER_DAY, ids, rows, write
from tenants import add_hold, add_rule, by_reason, events, plan
from watching import idle

ALL = range(20 * PER_DAY)


def fill(lake, uri):
    """Returns the bytes of the table's rows."""
    write(uri, [events(range(start, start + PER_DAY)) for start in reversed(range(0, len(ALL), PER_DAY))])
    lake.register(uri)
    return live_bytes(lake)


def live_bytes(lake):
    return lake("explain", "prod/t")["live_bytes"]


def cap(lake, size, scope="prod/t"):
    lake("retention", "set", scope, "--max-bytes", f"{size}B" if isinstance(size, int) else size, "--yes")


def test_a_cap_asks_takes_the_oldest_rows_once_and_can_be_undone(lake, uri):
    size = fill(lake, uri) // 2
    asked = lake("retention", "set", "prod", "--max-bytes", f"{size}B", code=2)["question"]["datasets"][0]["rows_due"]
    cap(lake, size, "prod")
    for report in lake("sweep", "--dry-run")["datasets"] + lake("sweep")["datasets"]:
        assert (by_reason(report["rows_expired_by"]), kinds(report)) == ({"cap": asked}, {"capped"})
    assert ids(uri) == list(range(len(ALL) - asked))
    assert 0.9 * size < live_bytes(lake) <= size
    assert lake("sweep")["datasets"][0]["rows_expired"] == 0
    assert (lake("undo", "prod/t", "--yes")["expires_again"], ids(uri)) == (True, list(ALL))
    cap(lake, "off")
    assert lake.sweep()["rows_expired"] == 0


def test_a_cap_takes_rows_in_the_order_in_which_they_would_come_due(lake, uri):
    size = fill(lake, uri)
    add_rule(lake, "paid", "plan = 'paid'", 365)
    cap(lake, size // 2)
    lake.sweep()
    left = ids(uri)
    others = [i for i in left if plan(i) != "paid"]
    assert len(left) - len(others) == len(ALL) // 4
    assert 0 < len(others) < len(ALL) // 2
    assert others == [i for i in ALL if plan(i) != "paid"][: len(others)]


def test_held_fresh_and_timeless_rows_keep_a_table_over_its_cap_with_a_notice_and_a_metric(lake, uri):
    fill(lake, uri)
    write(uri, [events([5000]).set_column(1, "ts", pa.array([None], pa.timestamp("us", "UTC")))])
    add_hold(lake, "tenant = 't1'")
    cap(lake, "1kB")
    (over,) = (notice["message"] for notice in lake.sweep()["notices"] if notice["kind"] == "over_cap")
    assert "200 rows on hold, 1 row with no time" in over and "under a day old" in over
    assert ids(uri) == [*ALL, 5000]
    with lake.serve("--sweep-at", "never") as server:
        assert 'lake_datasets_over_cap{environment="prod"} 1' in server.fetch("/metrics")[1]
        server.api("environments/prod/datasets/t/retention", "PUT", {"max_bytes": None})
        assert 'lake_datasets_over_cap{environment="prod"} 0' in server.fetch("/metrics")[1]


def test_a_cap_takes_no_row_for_bytes_that_compaction_frees(lake, uri):
    write(uri, [rows([i]) for i in range(200, 300)])
    lake.register(uri)
    cap(lake, live_bytes(lake) // 2)
    assert (lake.sweep()["rows_expired"], lance.dataset(uri).count_rows()) == (0, 100)


def wide(row_ids, size):
    return rows(row_ids).append_column("body", pa.array([os.urandom(size(i)) for i in row_ids]))


def test_a_cap_counts_real_sizes_and_no_dropped_column(lake, uri):
    dataset = write(uri, [wide(range(200, 1200), lambda i: 200_000 if i % 100 == 0 else 9)])
    dataset.delete("id % 100 = 0")
    write(other := uri.replace("t.lance", "u.lance"), [wide(range(200, 1200), lambda _: 2000)]).drop_columns(["body"])
    lake.register(uri), lake.register(other, "u")
    cap(lake, "500kB", "prod")
    assert [one["rows_expired"] for one in lake("sweep")["datasets"]] == [0, 0]


def test_a_cap_splits_rows_of_one_time(lake, uri):
    table = wide(range(1000), lambda _: 1000)
    write(uri, [table.set_column(1, "ts", rows([300] * 1000)["ts"])], max_rows_per_file=300)
    lake.register(uri)
    cap(lake, live_bytes(lake) * 6 // 10)
    assert 400 <= lake.sweep()["rows_expired"] <= 420
    assert (ids(uri)[-1], lake.sweep()["rows_expired"]) == (999, 0)


def test_a_row_with_no_time_is_spared_for_a_day_after_its_commit(lake, uri):
    table = wide(range(1000), lambda _: 1000)
    write(uri, [table.set_column(1, "ts", pa.array(range(4 * 10**9, 4 * 10**9 + 1000), pa.timestamp("s")))])
    lake("dataset", "register", "prod/t", uri, "--expires-column", "ts", "--yes")
    cap(lake, "600kB")
    assert (kinds(report := lake("sweep", "--dry-run")["datasets"][0]), report["rows_expired"]) == ({"over_cap"}, 0)
    idle(uri, hours=25)
    assert 400 < lake.sweep()["rows_expired"] < 500


def test_a_cap_that_would_take_far_more_than_a_day_adds_trips_the_brake(lake, uri):
    write(uri, [wide(range(100, 2100), lambda _: 400)])
    lake.register(uri)
    cap(lake, live_bytes(lake) * 101 // 100)
    lake.sweep()
    write(uri, [wide(range(100), lambda _: 400)])
    assert 50 < lake.sweep()["rows_expired"] < 150
    write(uri, [wide([-1], lambda _: 600_000)])
    assert "the cap takes" in lake.sweep(code=1)["error"]


def test_a_small_cap_needs_a_unit_and_a_hold_says_that_it_shifts_a_cap(lake, uri):
    fill(lake, uri)
    lake.start("retention", "set", "prod", "--max-bytes", 50, "--yes").communicate()
    assert lake("retention", "get", "prod").get("max_bytes") is None
    cap(lake, "50GB")
    assert "hold_shifts_cap" in kinds(lake("hold", "add", "prod/t", "--where", "tenant = 't1'", "--reason", "a case"))
