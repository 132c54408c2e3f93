"""A row's own expiry, and times in the forms in which applications store them."""

import json
import sqlite3
from contextlib import closing
from datetime import timedelta, timezone
from email.utils import format_datetime

import lance
import pyarrow as pa
import pytest
from reports import kinds
from tables import NOW, ids, rows, write
from tenants import add_hold, add_rule, by_reason

NEW, OLD = NOW - timedelta(days=29, hours=23), NOW - timedelta(days=30, minutes=30)
EAST = timezone(timedelta(hours=5))
FORMS = {
    "rfc 2822": (lambda time: format_datetime(time.astimezone(EAST)), []),
    "utc": (lambda time: f"{time:%F %T}.123 UTC", []),
    "offset": (lambda time: f"{time.astimezone(EAST):%F %T %z}", []),
    "seconds": (lambda time: str(time.timestamp()), ["--time-unit", "s"]),
    "milliseconds": (lambda time: str(int(time.timestamp() * 1000)), ["--time-unit", "ms"]),
}


def texts(uri, values, kind=None):
    write(uri, [pa.table({"id": range(len(values)), "meta": pa.array(values, kind)})])


@pytest.mark.parametrize("form", FORMS)
def test_a_time_in_text_is_read_and_an_ambiguous_one_keeps_its_row(lake, uri, form):
    spell, unit = FORMS[form]
    texts(uri, [spell(NEW), spell(OLD), "01/02/2020", None])
    lake("dataset", "register", "prod/t", uri, "--time-column", "meta", *unit, "--yes")
    report = lake.sweep()
    assert (ids(uri), report["unreadable_times"], report["null_times"]) == ([0, 2, 3], 1, 1)


@pytest.mark.parametrize("kind", [pa.string(), pa.json_()], ids=["text", "json"])
@pytest.mark.parametrize("as_epoch", [False, True])
def test_a_time_is_read_from_a_path_into_json(lake, uri, kind, as_epoch):
    times = [time.timestamp() if as_epoch else time.isoformat() for time in (NEW, OLD)]
    documents = [{"source": {"created_at": time}} for time in [*times, None, [1]]] + [{"created_at": times[1]}]
    texts(uri, [json.dumps(document) for document in documents], kind)
    register = ["dataset", "register", "prod/t", uri, "--yes", *(["--time-unit", "s"] if as_epoch else [])]
    assert "in no row's JSON" in lake(*register, "--time-column", "meta.source.craeted_at", code=2)["error"]
    lake(*register, "--time-column", "meta.source.created_at")
    report = lake.sweep()
    assert (ids(uri), report["unreadable_times"], report["null_times"]) == ([0, 2, 3, 4], 1, 2)


def unconfirmed(lake, uri, values):
    """A dataset as the migration of format 1 leaves it."""
    texts(uri, values)
    lake("dataset", "register", "prod/t", uri, "--time-column", "meta", "--yes")
    with closing(sqlite3.connect(lake.home / "catalog.db")) as catalog, catalog:
        catalog.execute("UPDATE sweep_states SET unconfirmed_time_forms = 1")


@pytest.mark.parametrize(
    "other",
    [
        format_datetime(OLD),
        f"{OLD:%Y-%m-%dT%H:%M:%S} UTC",
        f"{OLD:%Y%m%d %H%M%S} +0000",
        f"{OLD:%Y-%m-%d %H:%M:%S}\tUTC",
    ],
    ids=["rfc", "zone", "basic", "tab"],
)
def test_a_dataset_whose_other_time_forms_are_unconfirmed_deletes_nothing_until_its_column_is_set_again(
    lake, uri, other
):
    unconfirmed(lake, uri, [NEW.isoformat(), OLD.isoformat(), other])
    for flags in [(), ("--now", NOW.isoformat())]:
        (report,) = lake("sweep", *flags, code=1)["datasets"]
        assert (report["braked"], "dataset set" in report["error"], ids(uri)) == (True, True, [0, 1, 2])
    assert lake("purge", "prod/t", "--yes", code=1)["erased"] is False
    again = ["dataset", "set", "prod/t", "--time-column", "meta"]
    assert lake(*again, code=2)["question"]["datasets"][0]["rows_due"] == 2
    lake(*again, "--yes")
    assert (kinds(lake.sweep()), ids(uri)) == (set(), [0])


@pytest.mark.parametrize("young", [NEW.isoformat(" "), format_datetime(NEW)], ids=["iso", "rfc"])
def test_unconfirmed_time_forms_stop_nothing_while_no_row_in_them_is_due(lake, uri, young):
    unconfirmed(lake, uri, [young, OLD.isoformat(" ")])
    assert (kinds(lake.sweep()), ids(uri)) == (set(), [0])
    later = lake("sweep", "--dry-run", "--now", (NOW + timedelta(days=40)).isoformat(), code=int("," in young))
    assert later["datasets"][0]["braked"] == ("," in young)


def with_expiries(uri, seconds_left):
    times = [None if left is None else NOW + timedelta(seconds=left) for left in seconds_left.values()]
    write(uri, [rows(seconds_left).append_column("expires_at", pa.array(times, pa.timestamp("us", "UTC")))])


def test_a_rows_own_expiry_outranks_the_rules_and_a_null_falls_back_on_them(lake, uri):
    with_expiries(uri, {0: -11, 1: -9, 2: -11, 3: None, 4000: 3600, 4001: None, 4002: None})
    lake.register(uri)
    add_rule(lake, "long", "id IN (0, 4002)", 90)
    add_hold(lake, "id = 2")
    lake("dataset", "set", "prod/t", "--expires-column", "expires_at", code=2)
    lake("dataset", "set", "prod/t", "--expires-column", "expires_at", "--yes")
    report = lake.sweep("--now", (NOW - timedelta(seconds=10)).isoformat())
    assert (by_reason(report["rows_expired_by"]), ids(uri)) == ({"expires_column": 1, "keep": 1}, [1, 2, 3, 4000, 4002])


def test_with_no_time_column_a_row_with_no_expiry_stays(lake, uri):
    with_expiries(uri, {0: -60, 1: 3600, 9000: None})
    lake("dataset", "register", "prod/t", uri, "--expires-column", "expires_at", "--yes")
    assert (lake.sweep()["rows_expired"], ids(uri)) == (1, [1, 9000])
    lance.dataset(uri).drop_columns(["expires_at"])
    assert "expires_at" in lake.sweep(code=1)["error"]


def test_a_dataset_has_its_own_grace_period_until_it_inherits_again(lake, uri):
    write(uri, [rows([1]), rows([2])])
    lake.register(uri)
    for grace, removed in [("0s", 1), ("inherit", 0)]:
        lake("dataset", "set", "prod/t", "--grace", grace, "--yes")
        report = lake("sweep", "--dry-run", LAKE_LANCE_RETAIN_VERSIONS="1")["datasets"][0]
        assert min(report["versions_removed"], 1) == removed
