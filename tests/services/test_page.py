"""The page, in headless Chromium."""

import shutil
from pathlib import Path

import pytest
from browsing import press, sign_in
from playwright.sync_api import expect
from tables import PER_DAY, appends, ids, write

NASTY = """<img src=x onerror="alert(1)"> 'a' & \\ ?#%"""


@pytest.fixture
def server(lake, uri):
    """`prod` has the defaults, and a table with 60 days of rows."""
    write(uri, appends(range(60), 1))
    lake("retention", "clear", "prod")
    lake.register(uri)
    with lake.serve("--sweep-at", "never") as server:
        yield server


def days(lake):
    policy = lake("retention", "get", "prod")
    return policy["hot_days"], policy["cold_days"], policy["is_default"]


def test_an_admin_signs_in_saves_confirms_sweeps_and_resets(lake, server, page, uri):
    sign_in(page, server, "lake_wrong")
    expect(page.get_by_role("alert")).to_contain_text("unknown")
    card = sign_in(page, server)
    expect(card.locator(".badge")).to_have_text("Default")
    expect(card).to_contain_text("There is no cold tier, so nothing moves")
    assert page.evaluate("document.cookie") == ""

    page.get_by_label("Cold days").fill("365")
    press(page, "Save")
    expect(card.get_by_role("status")).to_have_text("Saved. The policy applies to 1 dataset.")
    expect(card.locator(".badge")).to_have_text("Custom")
    assert days(lake) == (7, 365, False)

    for answer, expected in [("Cancel", 40), ("Confirm", 40)]:
        page.get_by_label("Cold days").fill("40")
        press(page, "Save")
        expect(page.get_by_role("main")).to_contain_text("will delete 2,000 rows, about ")
        assert days(lake)[1] == 365
        page.get_by_text(answer, exact=True).click()
        expect(page.get_by_label("Cold days")).to_have_value(str(expected))
    record = lake("audit")["records"][0]
    assert (record["actor"], record["after"]["cold_days"]) == ("ada", 40)

    page.get_by_role("link", name="Runs", exact=True).click()
    press(page, "Sweep now")
    expect(page.get_by_role("main")).to_contain_text("will delete 2,000 rows")
    press(page, "Confirm")
    expect(page.locator(".heading .badge")).to_have_text("Succeeded")
    expect(page.get_by_role("row").nth(1)).to_contain_text("2,000")
    assert ids(uri) == list(range(40 * PER_DAY))

    page.get_by_role("link", name="Lake Storage").click()
    press(page, "Reset to default")
    expect(card.locator(".badge")).to_have_text("Default")
    assert days(lake) == (7, 90, True)
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()


def test_an_inverted_window_is_refused_as_it_is_typed(lake, server, page):
    card = sign_in(page, server)
    page.get_by_label("Hot days").fill("100")
    expect(card.get_by_role("alert")).to_have_text("Cold days (90) must be at least hot days (100).")
    press(page, "Save")
    expect(page.get_by_label("Cold days")).to_be_focused()
    page.get_by_label("Cold days").fill("3651")
    expect(card.get_by_role("alert")).to_contain_text("from 1 to 3650")
    assert days(lake) == (7, 90, True)


def test_the_server_refuses_it_where_there_is_no_script(lake, server, browser):
    with browser.new_context(java_script_enabled=False) as context:
        card = sign_in(page := context.new_page(), server)
        page.get_by_label("Hot days").fill("100")
        press(page, "Save")
        expect(card.get_by_role("alert")).to_contain_text("must be at least hot_days (100)")
        expect(page.get_by_label("Hot days")).to_have_value("100")
    assert days(lake) == (7, 90, True)


def test_the_chart_moves_as_the_numbers_are_typed(server, page):
    sign_in(page, server)
    expect(page.locator("#chart rect.hot").first).to_be_visible()
    expect(page.locator("#chart rect.gone")).to_have_count(0)
    places = []
    for cold in (50, 20):
        page.get_by_label("Cold days").fill(str(cold))
        expect(page.locator("#cold-line")).to_have_text(f"Cold: {cold} days")
        assert abs(page.locator("#chart rect.gone").count() - (60 - cold)) <= 1
        places.append(float(page.locator("#cold-line line").get_attribute("x1")))
    assert places[1] < places[0]


def test_a_viewer_sees_the_cards_read_only(lake, server, page):
    card = sign_in(page, server, lake("token", "create", "vic", "--role", "viewer", "--env", "prod")["token"])
    expect(card).to_contain_text("Read-only")
    for label in ("Hot days", "Cold days", "Location"):
        expect(page.get_by_label(label)).not_to_be_editable()
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)


def test_a_hold_shows_wherever_its_dataset_does(lake, server, page):
    lake("hold", "add", "prod/t", "--reason", NASTY)
    sign_in(page, server, path="/")
    expect(page.get_by_role("main")).to_contain_text("1 on hold")
    for link, text in [("prod", NASTY), ("Datasets", "On hold"), ("t", NASTY)]:
        page.get_by_role("link", name=link, exact=True).click()
        expect(page.get_by_role("main")).to_contain_text(text)
    assert server.api("holds")["holds"] == server.api("environments/prod/datasets/t")["holds"] != []


def test_a_cold_tier_is_set_after_its_consequences_are_shown(lake, server, page, tmp_path):
    sign_in(page, server)
    page.get_by_label("Location").fill(str(tmp_path / "cold"))
    press(page, "Set cold tier")
    expect(page.get_by_role("main")).to_contain_text("no longer a whole backup")
    press(page, "Confirm")
    expect(page.locator("#chart rect.cold").first).to_be_visible()
    assert lake("retention", "get", "prod")["cold_tier"] == str(tmp_path / "cold")


def test_a_change_can_be_made_by_keyboard_alone(lake, server, page):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(30):
            if target.evaluate("element => element === document.activeElement"):
                return
            page.keyboard.press("Tab")
        raise AssertionError(f"{target} cannot be reached")

    page.goto(server.url)
    tab_to(page.get_by_label("Token"))
    page.keyboard.type(f"{server.token}\n")
    tab_to(page.get_by_role("link", name="prod"))
    page.keyboard.press("Enter")
    tab_to(page.get_by_label("Cold days"))
    page.keyboard.type("30\n")
    tab_to(page.get_by_role("button", name="Confirm"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Saved")
    assert days(lake) == (7, 30, False)


@pytest.mark.parametrize(("scheme", "background"), [("light", "rgb(244, 246, 248)"), ("dark", "rgb(17, 22, 28)")])
def test_names_stay_text_on_every_page_and_each_fits_a_phone(lake, server, page, tmp_path, scheme, background):
    lake("env", "create", NASTY)
    for name in ("kept", "lost"):
        write(table := str(tmp_path / f"{name}<img>.lance"), appends(range(9), 1))
        lake("dataset", "register", f"{NASTY}/{name}/{NASTY}", table, "--time-column", "ts", "--yes")
    shutil.rmtree(Path(table))
    lake("sweep", code=1)
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme=scheme)
    sign_in(page, server, lake("token", "create", NASTY, "--role", "admin")["token"], "/")

    def check(text):
        expect(page.get_by_role("main")).to_contain_text(text)
        expect(page.get_by_role("main")).to_contain_text(NASTY)
        expect(page.locator("body")).to_have_css("background-color", background)
        assert page.locator("img").count() == 1
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    check("1 failing")
    expect(page.get_by_role("rowheader").first).to_contain_text(NASTY)
    page.get_by_role("link", name=NASTY).click()
    check("Lake retention")
    page.get_by_label("Cold days").fill("7")
    press(page, "Save")
    check("could not be read")
    press(page, "Confirm")
    check("Saved")
    for link, text in [
        ("Datasets", "Failed: nothing exists"),
        (f"kept/{NASTY}", "kept among the newest"),
        ("Datasets", "The last sweep failed on 1 dataset"),
        (f"lost/{NASTY}", "The table cannot be read"),
        ("Runs", "lost<img>.lance"),
        ("Audit log", "the cold days from 90 days to 7 days"),
        ("All changes", "Created the admin token"),
    ]:
        page.get_by_role("link", name=link, exact=True).click()
        check(text)


def test_failing_environments_come_first_and_empty_pages_say_what_to_do(lake, server, page, uri):
    lake("env", "create", "a-new-one")
    sign_in(page, server, path="/environments/a-new-one")
    for link, text in [("Lake Storage", "lake dataset discover"), ("Datasets", "register"), ("Runs", "lake sweep")]:
        page.get_by_role("link", name=link, exact=True).click()
        expect(page.get_by_role("main")).to_contain_text(text)
    shutil.rmtree(uri)
    lake("sweep", code=1)
    page.goto(server.url)
    expect(page.get_by_role("rowheader")).to_have_text(["prod", "a-new-one"])
