"""Rules and holds with a filter, checked with stock pylance."""

import json
import time

import lance
import pytest
from people import ANN, files_with, forget, owned, receipt, state
from reports import kinds
from tables import PER_DAY, ids, rows, write
from tenants import add_hold, add_rule, age, by_reason, events, is_error, plan, tenant
from tiers import set_tier

ALL = range(60 * PER_DAY)


@pytest.fixture
def table(lake, uri):
    write(uri, [events(range(start, start + 1000)) for start in reversed(range(0, len(ALL), 1000))])
    lake.register(uri)
    return uri


@pytest.mark.parametrize("catalog", ["lake", "worker"])
def test_the_longest_rule_wins_and_every_report_counts_by_rule(request, catalog, uri):
    lake = request.getfixturevalue(catalog)
    write(uri, [events(ALL)])
    lake.register(uri)
    add_rule(lake, "free", "plan = 'free'", 14)
    add_rule(lake, "paid", "plan = 'paid'", 45)
    add_rule(lake, "errors", "level = 'error'", 55, scope="prod")
    days = {"errors": 55, "free": 14, "paid": 45, "keep": 30}
    keeper = {i: "errors" if is_error(i) else plan(i) if plan(i) in days else "keep" for i in ALL}
    due = {name: sum(keeper[i] == name and age(i) >= days[name] for i in ALL) for name in days}

    assert [(rule["name"], rule["keep_days"]) for rule in lake("rule", "list", "prod/t")["rules"]] == [
        ("errors", 55),
        ("free", 14),
        ("paid", 45),
    ]
    assert by_reason(lake("explain", "prod/t")["rows_by_rule"]) == {n: [*keeper.values()].count(n) for n in days}
    for report in lake.sweep("--dry-run"), lake.sweep():
        assert (report["rows_expired"], by_reason(report["rows_expired_by"])) == (sum(due.values()), due)
    assert ids(uri) == [i for i in ALL if age(i) < days[keeper[i]]]
    assert lake.sweep()["status"] == "idle"
    assert [record["action"] for record in lake("audit")["records"][:2]] == [
        "environment.rule_added",
        "dataset.rule_added",
    ]


def test_a_change_of_rules_asks_with_the_count_only_if_rows_would_go_sooner(lake, table):
    lake("rule", "add", "prod/t", "paid", "--where", "plan = 'paid'", "--keep", "90")
    lake.sweep()
    for change, rows_due in [
        (["add", "prod/t", "free", "--where", "plan = 'free'", "--keep", "10d"], 20 * 25),
        (["add", "prod/t", "paid", "--where", "plan = 'paid'", "--keep", "50d"], 10 * 25),
        (["remove", "prod/t", "paid"], 30 * 25),
    ]:
        assert lake("rule", *change, code=2)["question"]["datasets"][0]["rows_due"] == rows_due
    assert [rule["keep_days"] for rule in lake("rule", "list")["rules"]] == [90]
    lake("rule", "remove", "prod/t", "paid", "--yes")
    assert lake.sweep()["rows_expired"] == 30 * 25


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("plna = 'free'", "the column `plna`, which prod/t lacks; the nearest is `plan`"),
        ("id = 'seven'", "the column `id`, which has the type int64"),
        ("vector = 1", "the column `vector`"),
        ("plan = 'free' AND", "at its end"),
        ("plan == free", "at position 9"),
        ("lower(plan) = 'free'", "the function `lower`"),
        ("(" * 10_000 + "id = 1" + ")" * 10_000, "more than 16 deep"),
    ],
    ids=range(7),
)
def test_a_mistake_in_a_filter_is_named_and_changes_nothing(lake, uri, where, message):
    write(uri, [events([1])])
    lake.register(uri)
    assert message in add_rule(lake, "r", where, 5, code=2)["error"]
    assert message in lake("hold", "add", "prod/t", "--where", where, "--reason", "why", code=2)["error"]
    assert (lake("rule", "list")["rules"], lake("hold", "list")["holds"]) == ([], [])


def test_an_environments_rule_leaves_out_a_table_until_it_has_the_column(lake, table, tmp_path):
    write(other := tmp_path / "other.lance", [rows([1000, 3500])])
    lake.register(other, "other")
    report = add_rule(lake, "free", "plan = 'free'", 5, scope="prod")
    assert report["does_not_apply_to"] == [{"dataset": "prod/other", "column": "plan"}]
    assert "filter_does_not_apply" in kinds(lake.sweep("--dataset", "prod/other"))
    assert ids(other) == [1000]
    lance.dataset(other).add_columns({"plan": "'free'"})
    assert lake.sweep("--dataset", "prod/other", "--now", time.strftime("%FT%TZ", time.gmtime()))["rows_expired"] == 1


@pytest.mark.parametrize("scope", ["prod", "prod/t"])
@pytest.mark.parametrize("kind", ["rule", "hold"])
def test_a_table_that_has_lost_a_filters_column_stops_expiring_and_says_why(lake, table, scope, kind):
    add_rule(lake, "paid", "plan = 'paid'", 90, scope) if kind == "rule" else add_hold(lake, "plan = 'paid'", scope)
    lance.dataset(table).alter_columns({"path": "plan", "name": "tier"})
    assert "names the column `plan`, which the table lacks" in lake.sweep(code=1)["error"]
    assert ids(table) == list(ALL)
    lance.dataset(table).alter_columns({"path": "tier", "name": "plan"})
    lake.sweep()
    assert ids(table) == [i for i in ALL if age(i) < 30 or plan(i) == "paid"]


def test_an_updated_row_follows_its_new_values_and_a_mass_update_trips_the_brake(lake, table):
    add_rule(lake, "free", "plan = 'free'", 5)
    lake.sweep()
    lance.dataset(table).update({"plan": "'free'"}, "id = 1001")
    assert (lake.sweep()["rows_expired"], 1001 in ids(table)) == (1, False)
    before = ids(table)
    lance.dataset(table).update({"plan": "'free'"})
    assert (lake.sweep(code=1)["braked"], ids(table)) == (True, before)


def test_undo_puts_back_what_rules_expired_from_either_tier(lake, table, tmp_path):
    lake("retention", "set", "prod", "--keep", "90d")
    set_tier(lake, tmp_path / "cold")
    assert lake("sweep")["datasets"][0]["bytes_moved"] > 0
    add_rule(lake, "free", "plan = 'free'", 5)
    assert lake("sweep")["datasets"][0]["rows_expired"] == 55 * 25
    assert ids(table) == [i for i in ALL if age(i) < 5 or plan(i) != "free"]
    report = lake("undo", "prod/t", "--yes")
    assert (report["rows_restored"], report["expires_again"], ids(table)) == (55 * 25, True, list(ALL))


def test_a_purge_erases_what_a_rule_expired_and_no_row_that_a_longer_one_keeps(lake, uri):
    write(uri, [owned([1000, 1001, 4000], {1000: ANN})])
    lake.register(uri)
    add_rule(lake, "short", "id = 1000", 5)
    add_rule(lake, "long", "id = 4000", 50)
    assert lake("purge", "prod/t", "--grace", "0s", "--yes")["erased"]
    assert (ids(uri), files_with(ANN, uri)) == ([1001, 4000], [])


def test_each_hold_keeps_its_rows_while_the_rest_expire_and_old_versions_go(lake, table):
    first, second = add_hold(lake, "tenant = 't1'"), add_hold(lake, "tenant = 't2'", "prod")
    assert "hold_in_catalog_only" in lake.last_output
    lake("hold", "add", "prod/t", "--reason", "an audit")
    lake("hold", "release", "prod/t", "--yes")
    assert [hold["id"] for hold in lake("hold", "list")["holds"]] == [second, first]
    assert lake.sweep(LAKE_LANCE_RETAIN_VERSIONS="1")["versions_removed"] > 0
    assert ids(table) == [i for i in ALL if age(i) < 30 or tenant(i) in ("t1", "t2")]
    assert (lance.dataset(table).tags.list(), len(lance.dataset(table).versions())) == ({}, 1)
    lake("dataset", "unregister", "prod/t", "--yes", code=2)

    lake("hold", "release", "prod", "--id", first, code=2)
    lake("hold", "release", "prod/t", "--id", first, "--yes")
    lake.sweep()
    assert ids(table) == [i for i in ALL if age(i) < 30 or tenant(i) == "t2"]


def test_a_forget_deletes_the_rows_that_no_hold_keeps_and_the_others_after_its_release(lake, uri):
    write(uri, [owned(range(10), dict.fromkeys([1, 2, 3], ANN))])
    lake.register(uri)
    hold = add_hold(lake, "id = 2")
    report = forget(lake, ANN, code=1)
    assert (report["rows_deleted"], ids(uri)) == (2, [0, 2, *range(4, 10)])
    lake.sweep()
    request = receipt(lake, report["erasure"])
    assert (request["state"], "a lawsuit" in json.dumps(request), 2 in ids(uri)) == ("blocked", True, True)
    lake("hold", "release", "prod/t", "--id", hold, "--yes")
    lake.sweep()
    assert (state(lake, report["erasure"]), files_with(ANN, uri)) == ("done", [])


@pytest.mark.nightly
def test_a_thousand_rules_and_a_list_of_ten_thousand_tenants_work(lake, table, tmp_path):
    tenants = ", ".join(f"'customer-{number:06}'" for number in range(9999))
    (source := tmp_path / "tenants.sql").write_text(f"tenant IN ({tenants},\r\n't7')\r\n", encoding="utf-8-sig")
    lake("rule", "add", "prod/t", "listed", "--where-from", source, "--keep", "90d")
    with lake.serve("--sweep-at", "never") as server:
        for i in range(4000, 4999):
            server.api(f"environments/prod/rules/r{i}", "PUT", {"where": f"id = {i}", "keep_days": 45})
    assert len(lake("rule", "list")["rules"]) == 1000
    lake.sweep()
    assert ids(table) == [i for i in ALL if age(i) < 30 or tenant(i) == "t7" or 4000 <= i < 4500]


def test_the_api_asks_before_a_rule_deletes_and_keeps_its_text_as_text(lake, table):
    route, rule = "environments/prod/datasets/t/rules/%3Cb%3E", {"where": "plan = '<i>''; --'", "keep_days": 5}
    with lake.serve("--sweep-at", "never") as server:
        assert server.api(route, "PUT", rule, status=409)["question"]["datasets"][0]["rows_due"] == 3000
        assert "`plna`" in server.api(route, "PUT", rule | {"where": "plna = 1"}, status=400)["detail"]
        server.api(f"{route}?confirm=true", "PUT", rule)
        assert server.api("environments/prod/rules")["rules"] == [{"name": "<b>", "scope": "prod/t", **rule}]
        server.sign_in()
        for page in "datasets/t", "audit":
            status, html = server.fetch(f"/environments/prod/{page}")
            assert (status, "&#60;b&#62;" in html, "<i>'" in html) == (200, True, False)
        server.api(route, "DELETE")
        server.api(route, "DELETE", status=404)


def test_mixed_lifetimes_are_rewritten_once_into_fragments_that_go_whole(lake, uri):
    batch = rows([0])
    for first in range(0, 3000, 500):
        numbers = range(first, first + 500)
        piece = batch.take([0] * 500).set_column(0, "id", [list(numbers)])
        write(uri, [piece.append_column("plan", [[("free", "paid", "trial")[i % 3] for i in numbers]])])
    lake.register(uri)
    add_rule(lake, "free", "plan = 'free'", 7)
    add_rule(lake, "paid", "plan = 'paid'", 55)
    before = lance.dataset(uri).to_table().sort_by("id")
    assert lake.sweep()["fragments_compacted"] == 6
    plans = [set(fragment.to_table()["plan"].to_pylist()) for fragment in lance.dataset(uri).get_fragments()]
    assert (plans, lance.dataset(uri).to_table().sort_by("id")) == ([{"free"}, {"trial"}, {"paid"}], before)
    assert lake.sweep()["status"] == "idle"


def test_late_rows_get_a_fragment_of_their_own(lake, uri):
    for first in range(0, 2000, 500):
        piece = rows([0, 700, 1500]).take([i % 50 if i % 50 < 3 else 0 for i in range(500)])
        write(uri, [piece.set_column(0, "id", [list(range(first, first + 500))])])
    lake.register(uri)
    lake.sweep()
    assert [fragment.count_rows() for fragment in lance.dataset(uri).get_fragments()] == [80, 1920]
    assert (ids(uri), lake.sweep()["status"]) == (list(range(2000)), "idle")
