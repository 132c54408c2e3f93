"""Holds and the brake, with stock pylance as the other program."""

import re
import shutil
from datetime import timedelta

import lance
import pyarrow as pa
from tables import LIVE, NOW, PER_DAY, appends, files, ids, versions, write
from tiers import ONE

ALL = list(range(40 * PER_DAY))


def test_a_hold_stops_every_deletion_and_pins_a_version_against_stock_cleanup(lake, uri):
    held = write(uri, appends(range(40))).version
    lake.register(uri)
    lake("retention", "set", "prod", "--erase-after-days", 0, "--yes")
    lake("hold", "add", "prod/t", "--reason", "Case <7>")
    before = files(uri)

    assert lake.sweep("--dry-run", **ONE)["rows_expired"] == 0
    assert lake("maintain", uri, "--yes", **ONE)["warnings"]
    assert "Case <7>" in lake("purge", "prod/t", "--grace", "0s", "--yes", code=1)["blockers"][0]
    for command in [("dataset", "unregister", "prod/t"), ("env", "delete", "prod")]:
        assert "on hold" in lake(*command, "--force", code=2)["error"]
    assert files(uri) == before
    assert lake.sweep(**ONE)["fragments_compacted"] > 0
    assert lake.sweep(**ONE)["status"] == "held"
    assert (ids(uri), before.keys() - files(uri).keys()) == (ALL, set())
    assert lake("status")["datasets"][0]["holds"] == lake("explain", "prod/t")["holds"] == lake("hold", "list")["holds"]
    assert lake("verify")["problems"] == []

    lance.dataset(uri).delete("id < 5")
    lance.dataset(uri).cleanup_old_versions(retain_versions=1, error_if_tagged_old_versions=False)
    assert lance.dataset(uri, version=held).count_rows() == len(ALL)

    lake("hold", "release", "prod/t", "--yes")
    assert (lake.sweep()["rows_expired"], ids(uri), lance.dataset(uri).tags.list()) == (1000, LIVE[5:], {})
    actions = [record["action"] for record in lake("audit")["records"]]
    assert {"dataset.hold_added", "dataset.hold_released"} <= set(actions)


def test_an_environments_hold_covers_later_tables_and_outlasts_a_datasets_own(lake, uri, tmp_path):
    (tmp_path / "db").mkdir()
    lake("dataset", "discover", "prod", tmp_path / "db", "--time-column", "ts", "--yes")
    lake("hold", "add", "prod", "--reason", "Audit")
    write(uri, appends(range(40), 1))
    lake.sweep()
    lake("hold", "add", "prod/t", "--reason", "Case")
    lake("hold", "release", "prod/t", "--yes")
    lake.sweep()
    assert (ids(uri), list(lance.dataset(uri).tags.list())) == (ALL, ["lake-hold-environment"])
    lake("hold", "release", "prod", "--yes")
    assert lake.sweep()["rows_expired"] == 1000


def test_a_table_that_is_registered_under_a_hold_is_tagged_at_once(lake, uri):
    lake("hold", "add", "prod", "--reason", "Audit")
    write(uri, appends(range(15), 1))
    lake.register(uri)
    assert list(lance.dataset(uri).tags.list()) == ["lake-hold-environment"]
    assert lake("maintain", uri, "--yes")["versions_removed"] == 0


def test_a_tag_and_its_hold_that_have_come_apart_are_reported_and_mended(lake, uri):
    write(uri, appends(range(28, 32), 1))
    lake.register(uri)
    lake("hold", "add", "prod/t", "--reason", "Case")
    lance.dataset(uri).tags.delete("lake-hold-dataset")
    assert "has no tag" in lake("verify", code=1)["problems"][0]["problem"]
    assert lake.sweep()["rows_expired"] == len(lake("verify")["problems"]) == 0

    lake("hold", "release", "prod/t", "--yes")
    lance.dataset(uri).tags.create("lake-hold-dataset", 1)
    assert lake.sweep()["status"] == "held"
    assert "lake hold release prod/t" in lake("verify", code=1)["problems"][0]["mend"]
    lake("hold", "release", "prod/t", "--yes")
    assert lake.sweep()["rows_expired"] == 200


def test_a_hold_on_a_table_that_is_away_still_holds(lake, uri, tmp_path):
    write(uri, appends(range(28, 32), 1))
    lake.register(uri)
    shutil.move(uri, tmp_path / "away")
    assert len(lake("hold", "add", "prod/t", "--reason", "Case", code=1)["errors"]) == 1
    shutil.move(tmp_path / "away", uri)
    assert (lake.sweep()["rows_expired"], len(lance.dataset(uri).tags.list())) == (0, 1)


def test_the_brake_stops_at_a_time_column_that_was_rewritten(lake, uri):
    write(uri, appends(range(20), 1))
    lake.register(uri)
    lake.sweep()
    table = lance.dataset(uri).to_table()
    earlier = pa.array([time.replace(year=2000) for time in table["ts"].to_pylist()], table["ts"].type)
    lance.write_dataset(table.set_column(1, "ts", earlier), uri, mode="overwrite")
    before = versions(uri)

    for flags in [("--dry-run",), (), ()]:
        report = lake.sweep(*flags, code=1, **ONE)
        assert report["braked"]
        assert "2,000 of its 2,000 rows" in report["error"]
    assert "brake" in lake("purge", "prod/t", "--yes", code=1)["blockers"][0]
    assert "brake" in lake("explain", "prod/t")["warnings"][0]
    assert versions(uri) == before

    way_on = re.search("`lake sweep (.*)`", report["error"])[1].replace("'", "").split()
    assert lake.sweep(*way_on)["rows_expired"] == 2000


def test_an_idle_tables_last_rows_and_a_confirmed_change_pass_the_brake(lake, uri):
    write(uri, appends(range(30, 32), 1))
    lake.register(uri)
    assert lake.sweep("--now", (NOW - timedelta(days=2)).isoformat())["rows_expired"] == 0
    assert lake.sweep()["rows_expired"] == 200

    write(uri, appends(range(20), 1))
    lake.sweep()
    lake("retention", "set", "prod", "--hot-days", 1, "--cold-days", 1, "--yes")
    assert lake.sweep()["rows_expired"] == 1900
