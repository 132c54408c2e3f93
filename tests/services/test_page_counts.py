"""Each number that the page shows before a change comes true, and no form overwrites what its sender has not seen."""

import shutil
import sqlite3

import pytest
from browsing import fill, follow, press, shows, sign_in
from playwright.sync_api import expect
from tables import appends, ids, write


@pytest.fixture
def server(lake, uri):
    """`prod` keeps 30 of the table's 40 days."""
    write(uri, appends(range(40), 1))
    lake.register(uri)
    with lake.serve("--sweep-at", "never") as server:
        yield server


@pytest.fixture
def dataset(server, page):
    sign_in(page, server, path="/environments/prod/datasets/t")
    return page


def forget(lake, numbers):
    values = [part for number in numbers for part in ("--value", number)]
    lake.start("forget", "prod", "--column", "id", *values, "--yes").communicate()


@pytest.mark.parametrize("which", [(), ("--where", "id < 100")])
def test_a_release_and_a_sweep_count_the_rows_of_a_blocked_forget(lake, dataset, uri, which):
    lake("sweep")
    lake("hold", "add", "prod/t", *which, "--reason", "a case")
    forget(lake, range(8))
    dataset.reload()
    expect(dataset.locator(".heading .badge").first).to_have_text("Some rows on hold" if which else "On hold")
    for button, then in [("Release", "Released"), ("Sweep this dataset", "Succeeded")]:
        press(dataset, button)
        shows(dataset, "It also deletes 8 rows for open forget requests")
        press(dataset, "Confirm")
        shows(dataset, then)
    shows(dataset, "8 rows deleted for forget requests")
    assert ids(uri) == list(range(8, 3000))


def test_a_release_is_asked_again_if_the_policy_changes_meanwhile(lake, dataset):
    lake("hold", "add", "prod/t", "--reason", "a case")
    dataset.reload()
    press(dataset, "Release")
    shows(dataset, "1,000 rows as of now")
    lake("retention", "set", "prod", "--keep", "10d", "--yes")
    press(dataset, "Confirm")
    shows(dataset, "Something has changed", "3,000 rows as of now")
    assert len(lake("hold", "list")["holds"]) == 1


def test_a_stale_form_stays_stale_after_a_typo(lake, server, page):
    card = sign_in(page, server)
    lake("retention", "set", "prod", "--keep", "60d")
    for cap, refusal in [("5 gigs", "the cap cannot be used"), ("5GB", "the settings have changed")]:
        fill(page, {"Size cap": cap})
        press(page, "Save")
        expect(card.get_by_role("alert").first).to_contain_text(refusal)
    assert lake("retention", "get", "prod")["cold_days"] == 60


def test_an_undo_promises_no_forgotten_row(lake, dataset, uri):
    lake("sweep")
    forget(lake, range(3000, 3017))
    dataset.reload()
    press(dataset, "Undo")
    shows(dataset, "This puts back 983 rows, since a forget request covers the other 17.")
    press(dataset, "Confirm")
    shows(dataset, "Put back 983 rows.")


def test_a_forget_that_is_confirmed_twice_is_one_request(lake, server, page):
    sign_in(page, server, path="/environments/prod/erasures")
    fill(page, {"Column": "id", "Values, one on each line": "-1"})
    press(page, "Find the rows")
    shows(page, "Forget these rows?")
    receipts = page.evaluate(
        """() => {
            const form = document.querySelector("main form");
            const send = () => fetch(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) });
            return Promise.all([send(), send()]).then((answers) => answers.map((answer) => answer.url));
        }"""
    )
    assert receipts == [f"{server.url}/environments/prod/erasures/1"] * 2 and len(lake("erasures")["erasures"]) == 1


def test_what_a_killed_sweep_expired_can_be_undone(lake, dataset, uri):
    lake("sweep")
    with sqlite3.connect(lake.home / "catalog.db") as catalog:
        catalog.execute("DELETE FROM run_datasets")
    dataset.reload()
    shows(dataset, "Run 1 expired 1,000 rows")
    press(dataset, "Undo")
    press(dataset, "Confirm")
    shows(dataset, "Put back 1,000 rows.")


def test_it_says_what_is_replaced_or_removed(lake, server, page):
    lake("rule", "add", "prod", "first", "--where", "id = 1", "--keep", "50d", "--yes")
    lake("retention", "set", "prod", "--max-bytes", "5GB", "--yes")
    sign_in(page, server)
    fill(page, {"Rule name": "first", "Days to keep": 60, "Rows that match": "id = 1"})
    press(page, "Add rule")
    shows(page, "Replaced the rule that kept rows for 50 days where id = 1.")
    fill(page, {"Drop when idle": 400})
    press(page, "Save")
    press(page, "Confirm")
    press(page, "Reset to default")
    shows(page, "That removes the cap of 5", "That removes the drop after 400 days idle.")


def test_a_missing_tier_stays_missing(lake, server, page, tmp_path):
    lake("env", "cold-tier", "set", "prod", tier := tmp_path / "cold", "--yes")
    lake("sweep")
    shutil.move(tier, tmp_path / "unmounted")
    lake.start("sweep").communicate()
    sign_in(page, server)
    shows(page, "The cold tier cannot be reached")
    press(page, "Stop moving data")
    shows(page, "Cleared.", "The cold tier cannot be reached")
    fill(page, {"Location": tier})
    press(page, "Set cold tier")
    shows(page, "Nothing was changed")
    assert not tier.exists()


def test_the_audit_log_is_narrowed_to_policies_and_by_its_own_times(lake, server, page):
    sign_in(page, server)
    follow(page, "Audit log")
    printed = page.locator("tbody th").last.inner_text()
    page.goto(f"{server.url}/audit?kind=policy&since={printed}")
    expect(page.locator("tbody tr")).to_have_count(1)
    assert lake("audit", "--until", printed)["records"][-1]["action"] == "environment.created"


def test_a_failed_run_leads_with_its_failures_and_is_undone_whole(lake, server, page, uri, tmp_path):
    for name in ("u", "z"):
        write(tmp_path / name, appends(range(35), 1))
        lake.register(tmp_path / name, name)
    shutil.rmtree(tmp_path / "z")
    lake("sweep", code=1)
    sign_in(page, server, path="/runs/1")
    expect(page.locator("tbody th").first).to_have_text("prod/z")
    press(page, "Undo the whole run")
    shows(page, "This puts back 1,500 rows in 2 datasets.")
    press(page, "Confirm")
    expect(page.get_by_text("Undone")).to_have_count(2)
    assert (len(ids(uri)), len(ids(tmp_path / "u"))) == (4000, 3500)


def test_a_receipt_drops_an_ended_blocker_and_offers_the_waiver(lake, server, page, uri):
    lake("hold", "add", "prod/t", "--reason", "a case")
    forget(lake, [1])
    sign_in(page, server, path="/erasures/1")
    shows(page, "Blocked: ")
    lake("hold", "release", "prod/t", "--yes")
    page.reload()
    shows(page, "Waiting for a sweep")
    expect(page.get_by_role("main")).not_to_contain_text("Blocked")
    shutil.rmtree(uri)
    lake("sweep", code=1)
    page.reload()
    fill(page, {"Reason": "It was dropped."})
    press(page, "Waive")
    press(page, "Confirm")
    shows(page, "Waived by ada")


def test_who_changed_a_dataset_includes_what_it_inherits(lake, dataset):
    lake("retention", "set", "prod", "--keep", "45d")
    lake("token", "create", "bob", "--role", "viewer")
    follow(dataset, "Who changed what")
    shows(dataset, "45", "Registered")
    expect(dataset.get_by_role("main")).not_to_contain_text("bob")


@pytest.mark.parametrize("catalog", ["lake", "worker"])
def test_filters_take_a_name_in_any_case(request, catalog, page, uri):
    write(uri, appends(range(1), 1))
    (lake := request.getfixturevalue(catalog)).register(uri, "Été")
    with lake.serve("--sweep-at", "never") as server:
        sign_in(page, server)
        for path in ("datasets?search=PROD/été", "datasets?search=ÉTÉ", "audit?dataset=Prod/éTÉ"):
            page.goto(f"{server.url}/environments/prod/{path}")
            expect(page.locator("tbody tr")).to_have_count(1)


def test_back_after_a_confirmation_gives_a_page_and_cancel_keeps_the_values(lake, server, page):
    sign_in(page, server)
    fill(page, {"Cold days": 20})
    press(page, "Save")
    press(page, "Confirm")
    shows(page, "Saved.")
    page.go_back()
    expect(page.get_by_label("Cold days")).to_have_value("20")
    follow(page, "Erasures")
    fill(page, {"Column": "id", "Values, one on each line": "5"})
    press(page, "Find the rows")
    press(page, "Cancel")
    expect(page.get_by_label("Values, one on each line")).to_have_value("5")
    assert lake("erasures")["erasures"] == []


def test_the_stores_are_shown_without_their_secrets(lake, server, page, bucket):
    keys = ["access_key_id=AWS_ACCESS_KEY_ID", "secret_access_key=AWS_SECRET_ACCESS_KEY"]
    lake("store", "add", "eu", bucket, *(part for key in keys for part in ("--option-from-env", key)))
    sign_in(page, server, path="/")
    shows(page, bucket, "from the variable AWS_SECRET_ACCESS_KEY")
    assert "lake-test-secret" not in page.content()
