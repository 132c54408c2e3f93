"""`--max-bytes`, checked with stock pylance."""

import lance
import pyarrow as pa
from reports import kinds
from tables import PER_DAY, ids, rows, write
from tenants import add_hold, add_rule, age, by_reason, events, plan, tenant

ALL = range(20 * PER_DAY)


def fill(lake, uri):
    """Returns the bytes of the table's rows."""
    write(uri, [events(range(start, start + PER_DAY)) for start in reversed(range(0, len(ALL), PER_DAY))])
    lake.register(uri)
    return live_bytes(lake)


def live_bytes(lake):
    return lake("explain", "prod/t")["live_bytes"]


def cap(lake, size, scope="prod/t"):
    lake("retention", "set", scope, "--max-bytes", size, "--yes")


def test_a_cap_asks_takes_the_oldest_rows_once_and_can_be_undone(lake, uri):
    size = fill(lake, uri) // 2
    asked = lake("retention", "set", "prod", "--max-bytes", size, code=2)["question"]["datasets"][0]["rows_due"]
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
    assert "200 rows on hold, 90 rows under a day old, 1 row with no time" in over
    assert ids(uri) == [*(i for i in ALL if age(i) == 0 or tenant(i) == "t1"), 5000]
    with lake.serve("--sweep-at", "never") as server:
        assert 'lake_datasets_over_cap{environment="prod"} 1' in server.fetch("/metrics")[1]
        server.api("environments/prod/datasets/t/retention", "PUT", {"max_bytes": None})
        assert 'lake_datasets_over_cap{environment="prod"} 0' in server.fetch("/metrics")[1]


def test_a_cap_takes_no_row_for_bytes_that_compaction_frees(lake, uri):
    write(uri, [rows([i]) for i in range(200, 300)])
    lake.register(uri)
    cap(lake, live_bytes(lake) // 2)
    assert (lake.sweep()["rows_expired"], lance.dataset(uri).count_rows()) == (0, 100)
