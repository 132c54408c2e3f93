"""What a filter or a time cannot say for sure keeps its row."""

import json
import math
from datetime import UTC, datetime

import lance
import pyarrow as pa
import pytest
from reports import kinds
from tables import NOW, ids, rows, write
from tenants import add_hold, add_rule

OLD = [4000, 4001, 4002, 4003]


def old_rows(uri, **columns):
    table = rows(OLD)
    for name, values in columns.items():
        table = table.append_column(name, values if isinstance(values, pa.Array) else pa.array(values))
    return write(uri, [table])


def left(uri):
    return [OLD.index(number) for number in ids(uri)]


DOCUMENTS = [json.dumps({"Owner": "ann", "n": 7}), json.dumps({"owner": "bob", "n": 7.5}), '{"owner": "an', "words"]


@pytest.mark.parametrize(
    ("values", "where", "kept"),
    [
        (DOCUMENTS, "c.owner = 'ann'", [0, 2]),
        (DOCUMENTS, "c.n > 7", [1, 2]),
        (DOCUMENTS, "c.n = '7'", [0, 1, 2]),
        (pa.array([*DOCUMENTS[:2], "{}", None], pa.json_()), "c.owner LIKE 'b%'", [1]),
        ([["ann", "bob"], ["bob"], [], None], "C = 'ann'", [0]),
        ([[{"id": 1}, None], [{"id": 2}], [None], None], "c.id IN (1, 3)", [0]),
        ([0.1, -math.nan, math.nan, 0.9], "c < 0.5", [0, 1]),
    ],
    ids=["json", "number", "other type", "json type", "list", "list of structs", "nan"],
)
def test_a_hold_reaches_into_json_and_lists_and_keeps_what_it_cannot_read(lake, uri, values, where, kept):
    old_rows(uri, c=values)
    lake.register(uri)
    assert lake("hold", "add", "prod/t", "--where", where, "--reason", "a case")["rows_held"] == len(kept)
    lake.sweep()
    assert left(uri) == kept


@pytest.mark.parametrize("word", ["OR", "AND"])
def test_a_missing_column_drops_only_its_own_condition(lake, uri, word):
    write(mail := uri.replace("t.lance", "mail.lance"), [rows([0]).append_column("recipient", pa.array(["x"]))])
    old_rows(uri, sender=["acme", "x", "long", "x"])
    lake.register(mail, "mail"), lake.register(uri)
    add_hold(lake, f"sender = 'acme' {word} recipient = 'acme'", "prod")
    add_rule(lake, "long", f"sender = 'long' {word} recipient = 'long'", 365, "prod")
    lake("sweep")
    assert left(uri) == [0, 2]


@pytest.mark.parametrize(
    ("zone", "literal", "is_refused"),
    [
        ("Asia/Tokyo", "2020-01-02 00:00:00", True),
        ("Asia/Tokyo", "2020-01-02 00:00:00+09:00", False),
        ("UTC", "2020-01-02 00:00:00", False),
        (None, "2020-01-02 00:00:00.0005", True),
    ],
)
def test_a_time_that_lance_would_read_in_another_way_is_refused(lake, uri, zone, literal, is_refused):
    old_rows(uri, c=pa.array([datetime(2020, 1, 1, 20, tzinfo=UTC)] * 4, pa.timestamp("ms", zone)))
    lake.register(uri)
    report = lake("hold", "add", "prod/t", "--where", f"c >= '{literal}'", "--reason", "a case", code=2 * is_refused)
    assert ("error" in report) == is_refused


def test_a_hold_that_keeps_nothing_names_the_nearest_value_and_one_on_expired_rows_binds_purge_and_undo(lake, uri):
    old_rows(uri, tenant=["acme", "x", "acme", "x"])
    lake.register(uri)
    hold = ["hold", "add", "prod/t", "--reason", "a case", "--where"]
    assert "the nearest value in `tenant` is 'acme'" in lake(*hold, "tenant = 'Acme'")["warnings"][0]
    lake("sweep")
    report = lake(*hold, "tenant = 'acme'")
    assert (report["rows_held"], report["rows_expired"]) == (0, 2)
    assert kinds(lake("purge", "prod/t", "--grace", "0s", "--yes", code=1)) == {"rows_held"}
    lake("forget", "prod", "--column", "text", "--value", "row word4000x", "row word4001x", "--yes")
    lake("undo", "prod/t", "--yes")
    assert left(uri) == [0, 2, 3]


def test_a_table_with_none_of_a_holds_columns_says_so(lake, uri):
    add_hold(lake, "tenat = 'acme'", "prod")
    old_rows(uri, tenant=["acme"] * 4)
    assert "`tenat`" in lake.register(uri)["warnings"][0]
    assert "`tenat`" in lake("verify", "--overdue-after", "999d")["warnings"][0]


def test_a_table_with_no_time_column_must_keep_a_holds_column_too(lake, uri):
    add_hold(lake, "tenant = 'acme'", "prod")
    dataset = old_rows(uri)
    lake("dataset", "register", "prod/t", uri)
    dataset.add_columns({"tenant": "'acme'"})
    lake("sweep")
    lance.dataset(uri).alter_columns({"path": "tenant", "name": "customer"})
    lake("forget", "prod", "--column", "id", "--value", OLD[0], "--yes", code=1)
    assert ids(uri) == OLD


def test_a_timestamp_in_1970_or_the_year_1_keeps_its_row(lake, uri):
    seconds = int(NOW.timestamp()) - 1
    old_rows(uri, c=pa.array([0, seconds, -62135596800 * 10**6, seconds * 10**6], pa.timestamp("us", "UTC")))
    lake("dataset", "register", "prod/t", uri, "--expires-column", "c", "--yes")
    assert (lake.sweep()["unreadable_times"], left(uri)) == (3, [0, 1, 2])


def test_a_files_expires_column_must_suit_a_table_and_is_used_once_a_table_gains_it(lake, uri, tmp_path):
    def apply(column, unit="s", code=0):
        entry = f'path = "db"\ntime_column = "ts"\nexpires_column = "{column}"\nexpires_unit = "{unit}"'
        (tmp_path / "lake.toml").write_text(f"[env.prod]\nkeep = 365\n[[env.prod.tables]]\n{entry}")
        return lake("apply", tmp_path / "lake.toml", "--yes", code=code)

    later = int(NOW.timestamp()) + 999 * 86400
    old_rows(tmp_path / "db/other.lance", until=[later] * 4)
    old_rows(uri)
    assert "`untill`" in apply("untill", code=2)["error"]
    assert "until" in apply("until", "ms", code=2)["error"]
    apply("until")
    lance.dataset(uri).add_columns({"until": str(later)})
    lake("sweep")
    assert lake("dataset", "show", "prod/t")["expires_column"] == "until"
    lake("plan", tmp_path / "lake.toml", "--check")


def test_a_table_that_cannot_be_read_makes_the_count_unknown(lake, uri, tmp_path):
    write(tmp_path / "db/other.lance", [rows([0])])
    old_rows(uri)
    next(tmp_path.glob("db/t.lance/_versions/*.manifest")).write_bytes(b"")
    (tmp_path / "lake.toml").write_text('[env.prod]\nkeep = 30\n[[env.prod.tables]]\npath = "db"\ntime_column = "ts"')
    assert "cannot be counted" in lake("apply", tmp_path / "lake.toml", "--yes", "--max-rows-due", 9, code=2)["error"]


@pytest.mark.parametrize(
    ("names", "proposed"), [(["born", "created_at"], "created_at"), (["release_date", "day"], None)]
)
def test_an_estimate_proposes_only_a_column_that_says_when_a_row_was_made(lake, uri, names, proposed):
    lance.write_dataset(pa.table(dict.fromkeys(names, rows(OLD)["ts"])), uri)
    assert lake("estimate", uri, "--keep", "30d")["tables"][0]["time_column"] == proposed


@pytest.mark.parametrize(
    "edit",
    [["rule", "add", "prod", "r", "--where", "id = -9", "--keep", 3], ["retention", "set", "prod", "--keep", 20]],
)
def test_a_yes_lets_only_its_own_rows_past_the_brake_and_new_rows_hide_no_bad_write(lake, uri, edit):
    lance.write_dataset(rows(range(100)), uri)
    lake.register(uri)
    lake.sweep()
    lake(*edit, "--yes")
    lance.dataset(uri).update({"ts": "TIMESTAMP '2001-01-01 00:00:00'"}, "id < 90")
    lance.write_dataset(rows(range(100, 300)), uri, mode="append")
    assert lake.sweep(code=1)["braked"]


def test_the_tables_that_no_sweep_has_seen_count_when_a_hold_or_an_environment_ends(lake, uri, tmp_path):
    old_rows(uri)
    lake("dataset", "discover", "prod", tmp_path / "db", "--time-column", "ts", "--yes")
    lake.sweep()
    lake("env", "create", "legal")
    old_rows(tmp_path / "db/legal/kept.lance")
    lake("dataset", "discover", "legal", tmp_path / "db/legal", "--exclude", "kept")
    assert "--forget" in lake("env", "delete", "legal", code=2)["error"]
    lake("hold", "add", "prod", "--reason", "a case")
    old_rows(tmp_path / "db/new.lance")
    assert [one["dataset"] for one in lake("hold", "release", "prod", code=2)["question"]["datasets"]] == ["prod/new"]
