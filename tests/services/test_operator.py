"""An operator's day on the page: on SQLite, and with two servers on PostgreSQL and a cold tier on MinIO."""

import csv
import re
import shutil
import socket
import threading
from contextlib import ExitStack
from datetime import timedelta
from types import SimpleNamespace
from urllib.parse import urlsplit

import lance
import pytest
from browsing import fill, follow, press, shows, sign_in, watched_page
from playwright.sync_api import expect
from tables import NOW, appends, files, ids, rows, write
from tiers import keep, set_tier

DATASET = "/environments/prod/datasets/t"


@pytest.fixture(params=["sqlite", pytest.param("two-servers", marks=pytest.mark.nightly)])
def site(request, uri, tmp_path, page):
    """`prod` keeps 90 days, and `t` has 40. With two servers, forms are loaded from one and sent to the other."""
    is_shared = request.param == "two-servers"
    lake = request.getfixturevalue("worker" if is_shared else "lake")
    write(uri, appends(range(40), 1))
    keep(lake, 7, 90)
    lake.register(uri)
    with ExitStack() as stack:
        tier = f"{request.getfixturevalue('bucket')}/cold" if is_shared else str(tmp_path / "cold")
        servers = [stack.enter_context(lake.serve("--sweep-at", "never")) for _ in range(1 + is_shared)]

        def to_the_other(route):
            if route.request.method != "POST":
                return route.continue_()
            url, origin = route.request.url.replace(servers[0].url, servers[1].url), {"origin": servers[1].url}
            headers = {name: value for name, value in route.request.headers.items() if name != "host"} | origin
            route.fulfill(response=route.fetch(url=url, headers=headers, max_redirects=0))

        if is_shared:
            page.context.route("**/*", to_the_other)
        yield SimpleNamespace(lake=lake, server=servers[0], tier=tier, uri=uri)


@pytest.fixture
def server(lake, uri):
    write(uri, appends(range(40), 1))
    lake.register(uri)
    with lake.serve("--sweep-at", "never") as server:
        yield server


def policy(lake, target="prod"):
    found = lake("retention", "get", target)
    return found["hot_days"], found["cold_days"], found["erase_after_days"]


def finishes(page, status="Succeeded"):
    expect(page.locator(".heading .badge")).to_have_text(status, timeout=120_000)


def test_a_yes_covers_what_was_shown_and_no_more(site, page):
    lake = site.lake
    sign_in(page, site.server, path="/environments/prod/runs")
    press(page, "Sweep now")
    shows(page, "will delete 0 rows", "from 0 datasets")
    lake("hold", "add", "prod/t", "--reason", "a case")
    keep(lake, 7, 30)
    press(page, "Confirm")
    shows(page, "here is the question again", "will delete 0 rows", "1,000 rows once its hold is released")
    lake("hold", "release", "prod/t", "--yes")
    press(page, "Confirm")
    shows(page, "will delete 1,000 rows", "from 1 dataset")
    assert lake("runs")["runs"] == []

    follow(page, "Lake Storage")
    shutil.move(site.uri, f"{site.uri}.away")
    fill(page, {"Cold days": 20})
    press(page, "Save")
    shows(page, "cold days: from 30d to 20d", "could not be read")
    shutil.move(f"{site.uri}.away", site.uri)
    press(page, "Confirm")
    shows(page, "here is the question again", "will delete 2,000 rows")
    assert policy(lake) == (7, 30, None)
    press(page, "Confirm")
    shows(page, "Saved")
    assert policy(lake) == (7, 20, None)


def test_a_stale_form_is_refused_and_shows_what_changed(site, page):
    lake = site.lake
    set_tier(lake, site.tier)
    sign_in(page, site.server)
    keep(lake, 7, 60)
    fill(page, {"Hot days": 5})
    press(page, "Save")
    shows(page, "Nothing was changed", "90d -> 60d")
    expect(page.get_by_label("Cold days")).to_have_value("60")
    lake("retention", "set", "prod", "--erase-after-days", 30, "--yes")
    press(page, "Reset to default")
    shows(page, "erase_within: off (default) -> 30d")
    assert policy(lake) == (7, 60, 30)
    set_tier(lake, f"{site.tier}2")
    press(page, "Stop moving data")
    shows(page, f"-> {site.tier}2")
    assert lake("retention", "get", "prod")["cold_tier"] == f"{site.tier}2"

    press(page, "Reset to default")
    shows(page, "erasure: from 30d to off", "Erasure would end for prod")
    press(page, "Confirm")
    expect(page.get_by_role("status")).to_contain_text("Reset")
    follow(page, "Runs")
    for again in (page.go_back, page.reload):
        again()
        shows(page, "Lake retention")
        expect(page.get_by_role("status")).to_have_count(0)


def test_a_dataset_is_changed_held_swept_and_restored_from_its_page(site, page):
    lake = site.lake
    set_tier(lake, site.tier)
    sign_in(page, site.server, path=DATASET)
    fill(page, {"Cold days": 30})
    press(page, "Save")
    shows(page, "will delete 1,000 rows")
    press(page, "Confirm")
    shows(page, "30 days from this dataset", "7 days from the environment", "off from the default")
    fill(page, {"Rule name": "first", "Days to keep": 50, "Rows that match": "idd = 3500"})
    press(page, "Add rule")
    expect(page.get_by_role("alert")).to_contain_text("idd")
    expect(page.get_by_label("Rule name")).to_have_value("first")
    fill(page, {"Rows that match": "id = 3500"})
    press(page, "Add rule")
    shows(page, "first keeps rows for 50 days")
    fill(page, {"Reason": "a lawsuit", "Only these rows": "id = 3600"})
    press(page, "Add hold")
    shows(page, "Added hold 1")

    press(page, "Sweep this dataset")
    shows(page, "will delete 998 rows")
    page.get_by_role("button", name="Confirm").dblclick()
    finishes(page)
    assert (ids(site.uri), len(lake("runs")["runs"])) == ([*range(3000), 3500, 3600], 1)
    expect(page.get_by_role("row").nth(1)).to_contain_text("998")
    press(page, "Undo")
    shows(page, "expired 998 rows")
    press(page, "Confirm")
    shows(page, "Put back 998 rows", "Undone", "in live rows")
    assert len(ids(site.uri)) == 4000

    for button, done in [("Release", "Released hold 1"), ("Remove", "Removed the rule")]:
        press(page, button)
        press(page, "Confirm")
        shows(page, done)
    for days, text in [(30, "within 30 days from this dataset"), ("", "off from this dataset")]:
        fill(page, {"Erase within": days})
        press(page, "Save")
        shows(page, "Change erasure?")
        press(page, "Confirm")
        shows(page, text)
    fill(page, {"Reason": "an audit"})
    press(page, "Add hold")
    shows(page, "On hold", "in rows that the hold keeps")
    press(page, "Sweep this dataset")
    press(page, "Confirm")
    finishes(page)
    expect(page.locator("dl")).to_contain_text(re.compile(r"On hold\s*prod/t"))
    follow(page, "Audit log")
    fill(page, {"Who": "ada", "Dataset": "t"})
    press(page, "Filter")
    shows(
        page,
        "Undid run 1, which put back 998 rows",
        "the cold days from 90 days to 30 days",
        "Removed the rule `first`",
    )
    expect(page.get_by_role("main")).not_to_contain_text("Registered")
    with page.expect_download() as download:
        follow(page, "CSV")
    records = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert len(records) == page.get_by_role("row").count() - 1 and {one["actor"] for one in records} == {"ada"}


def test_the_brake_shows_everywhere_and_is_released_from_the_page(site, page):
    site.lake("sweep")
    lance.dataset(site.uri).update({"ts": "TIMESTAMP '2001-01-01 00:00:00'"}, "id >= 1000")
    sign_in(page, site.server, path="/environments/prod/runs")
    press(page, "Sweep now")
    shows(page, "will delete 0 rows", "3,000 rows once the brake is released")
    page.goto(f"{site.server.url}/environments/prod/datasets?state=braked")
    expect(page.get_by_role("rowheader")).to_contain_text("Braked")
    follow(page, "t")
    shows(page, "skip it, because of the brake", "kept by the brake")
    press(page, "Release the brake")
    shows(page, "will delete 3,000 rows")
    press(page, "Confirm")
    finishes(page)
    assert ids(site.uri) == list(range(1000))
    follow(page, "Audit log")
    shows(page, "Released the brake for run 2, with 3,000 rows due")


def test_an_erasure_is_opened_followed_and_printed_and_its_value_is_in_no_url(site, page):
    lake, urls = site.lake, []
    page.on("request", lambda request: urls.append(request.url))
    sign_in(page, site.server, path="/environments/prod/erasures")
    fill(page, {"Column": "txt", "Values, one on each line": "row word77x\nrow word78x", "Reference": "DSR-1"})
    press(page, "Find the rows")
    expect(page.get_by_role("alert")).to_contain_text("txt")
    fill(page, {"Column": "text"})
    press(page, "Find the rows")
    shows(page, "deletes 2 rows at once")
    write(site.uri, [rows([77])])
    press(page, "Confirm")
    shows(page, "here is the question again", "deletes 3 rows at once")
    press(page, "Confirm")
    shows(page, "Erasure 1 (forget) of prod", "Waiting", "DSR-1")
    assert not {77, 78} & set(ids(site.uri))
    lake("sweep", "--grace", "0s")
    page.reload()
    expect(page.locator(".heading .badge")).to_have_text("Done")
    expect(page.get_by_role("button", name="Print the receipt")).to_be_visible()
    page.emulate_media(media="print")
    expect(page.get_by_role("navigation")).to_have_count(0)
    assert not any("word7" in text for text in [*urls, page.content(), str(lake("audit"))])


def test_the_chart_says_what_the_sweep_deletes_and_where_the_data_is(site, page):
    lake, legend = site.lake, page.locator("#legend")
    set_tier(lake, site.tier)
    lake("sweep")
    lake("env", "cold-tier", "clear", "prod")
    write(site.uri, [rows([5, 9500])])
    sign_in(page, site.server)
    expect(legend).to_contain_text("will be deleted by the next sweep (1 row)")
    expect(legend).to_contain_text("kB is in the cold tier")
    expect(page.locator("#chart rect.cold").first).to_be_visible()
    lake("hold", "add", "prod/t", "--reason", "a case")
    fill(page, {"Cold days": 30})
    expect(legend).to_contain_text("0 B will be deleted by the next sweep (0 rows); 1,001 rows due but held")


def test_a_sign_in_that_ends_loses_nothing_silently(site, page):
    sign_in(page, site.server, path="/environments/prod/audit?kind=token")
    expect(page.get_by_label("Kind")).to_have_value("token")
    other = page.context.new_page()
    other.goto(f"{site.server.url}/environments/prod")
    follow(page, "Lake Storage")
    fill(page, {"Cold days": 20})
    press(page, "Save")
    shows(page, "Delete rows sooner?")
    page.context.clear_cookies()
    press(page, "Confirm")
    expect(page.get_by_role("alert")).to_contain_text("expired, so nothing was changed")
    fill(page, {"Token": site.server.token})
    press(page, "Sign in")
    expect(page.get_by_label("Cold days")).to_have_value("90")

    fill(other, {"Cold days": 100})
    press(other, "Save")
    press(other, "Send it again")
    shows(other, "Saved")
    assert policy(site.lake) == (7, 100, None)
    other.context.clear_cookies()
    sign_in(other, site.server)
    shows(other, "Lake retention")
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()


def test_a_broken_table_is_never_called_healthy_and_its_remedy_fits(lake, server, page, uri, tmp_path):
    set_tier(lake, tmp_path / "cold")
    lake("sweep")
    shutil.move(tmp_path / "cold", tmp_path / "unmounted")
    sign_in(page, server, path="/")
    shows(page, "Cold tier missing")
    page.goto(server.url + DATASET)
    shows(page, "that cannot be read", "fail, since the table cannot be read")
    shutil.move(tmp_path / "unmounted", tmp_path / "cold")
    lance.dataset(uri).alter_columns({"path": "ts", "name": "at"})
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("--time-column")
    expect(page.get_by_role("alert")).not_to_contain_text("unregister")


def test_old_versions_and_refused_purges_are_told_as_they_are(lake, server, page, uri):
    lake("sweep")
    keep(lake, 7, 90)
    sign_in(page, server, path=DATASET)
    shows(page, "Old versions may still have 1,000 rows", "and the grace period ends on")
    before = server.api("environments/prod")["hot_bytes"]
    lance.dataset(uri).tags.create("pinned", 40)
    lake("purge", "prod/t", "--yes", code=1)
    follow(page, "Audit log")
    shows(page, "Nothing is erased yet")
    lance.dataset(uri).tags.delete("pinned")
    lake("purge", "prod/t", "--yes", "--grace", "0s")
    assert server.api("environments/prod")["hot_bytes"] == sum(files(uri).values()) < before


def test_the_list_is_searched_filtered_and_sorted(lake, server, page, tmp_path):
    for name, days in [("small_1", range(2)), ("tagged", range(33, 35))]:
        write(tmp_path / f"{name}.lance", appends(days, 1))
        lake.register(tmp_path / f"{name}.lance", name)
    lake("hold", "add", "prod/tagged", "--reason", "a case")
    (tag,) = lance.dataset(tmp_path / "tagged.lance").tags.list()
    lake("hold", "release", "prod/tagged", "--yes")
    lance.dataset(tmp_path / "tagged.lance").tags.create(tag, 1)
    sign_in(page, server, path="/environments/prod/datasets")
    for search, state, order, names in [
        ("", "Any", "Rows due", ["t", "tagged", "small_1"]),
        ("", "On hold", "Name", ["tagged"]),
        ("L_", "Any", "Size", ["small_1"]),
        ("%", "Any", "Fragments", []),
    ]:
        fill(page, {"Name contains": search})
        page.get_by_label("State").select_option(label=state)
        page.get_by_label("Sort by").select_option(label=order)
        press(page, "Filter")
        expect(page.get_by_role("rowheader").get_by_role("link")).to_have_text(names)
    found = server.api("environments/prod/datasets?sort=rows_due&limit=2")
    assert ([one["dataset"] for one in found["datasets"]], found["next"]) == (["prod/t", "prod/tagged"], "2")


def test_a_running_sweep_shows_its_progress_and_updates_itself(lake, page, bucket, s3):
    for name in "ab":
        write(f"{bucket}/{name}.lance", appends(range(29, 31), 1))
        lake.register(f"{bucket}/{name}.lance", name)
    resume = threading.Event()
    s3.rule = lambda request: (request.is_commit and "/b.lance/" in request.target and resume.wait(120), None)[1]
    lake.env |= {"AWS_ENDPOINT": s3.url, "AWS_TIMEOUT": "5m"}
    with lake.serve("--sweep-at", "never") as server:
        sign_in(page, server, path=f"/runs/{server.api('runs', 'POST', status=202)['id']}")
        shows(page, "Running", "1 of 2 datasets")
        resume.set()
        finishes(page)
        shows(page, "200 rows expired")


def test_refusals_are_plain_and_in_sight(lake, server, browser, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    with watched_page(browser, viewport={"width": 375, "height": 600}) as page:
        sign_in(page, server)
        fill(page, {"Location": tmp_path / "link"})
        press(page, "Set cold tier")
        expect(page.get_by_role("alert")).to_contain_text("link")
        expect(page.get_by_role("alert")).not_to_contain_text("os error")
        expect(page.get_by_role("alert")).to_be_in_viewport()
        expect(page.get_by_label("Location")).to_have_value(str(tmp_path / "link"))
        fill(page, {"Location": "s3://key:hunter2@bucket/cold"})
        press(page, "Set cold tier")
        expect(page.get_by_label("Location")).to_have_value("")
        assert "hunter2" not in page.content()
    with watched_page(browser) as page:
        sign_in(page, server, lake("token", "create", "vic", "--role", "viewer")["token"])
        page.on("request", lambda request: request.method == "POST" and pytest.fail("a read-only form was sent"))
        page.get_by_label("Location").press("Enter")
        page.reload()
        expect(page.get_by_role("alert")).to_have_count(0)


def test_a_file_marks_what_it_manages_and_no_page_scrolls_sideways(lake, server, page, uri, tmp_path):
    name = "a_very_long_name_" * 3 + "end"
    write(tmp_path / "long.lance", appends(range(28, 32), 1))
    lake.register(tmp_path / "long.lance", name)
    lake("sweep", "--now", (NOW - timedelta(minutes=1)).isoformat())
    lake("forget", f"prod/{name}", "--column", "id", "--value", 1, "--reference", name, "--yes")
    (tmp_path / "lake.toml").write_text(lake("export")["toml"])
    lake("apply", tmp_path / "lake.toml")
    sign_in(page, server, lake("token", "create", name, "--role", "admin")["token"])
    shows(page, "lake.toml manages", "drift")
    tabs = ["", "/datasets", f"/datasets/{name}", "/runs", "/runs/1", "/erasures", "/erasures/1", "/audit"]
    for path in ["/", *(f"/environments/prod{tab}" for tab in tabs)]:
        assert page.goto(server.url + path).ok
        for width in (375, 760, 900, 1024):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, (path, width)


def test_a_connection_that_never_ends_its_headers_is_closed(server):
    address = urlsplit(server.url)
    with socket.create_connection((address.hostname, address.port), timeout=60) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: lake\r\n")
        assert b"200" not in connection.recv(100)
    assert server.fetch("/healthz")[0] == 200
