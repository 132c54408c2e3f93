"""Headless Chromium, and what a visitor does in it."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextmanager
def chromium():
    path = shutil.which("chromium")
    assert path, "these tests need Debian's chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET.split(), ONLY_LOOPBACK])


@contextmanager
def watched_page(browser, **options):
    """It fails the test on a script error, a dialog or a breach of the content security policy."""
    with browser.new_context(**options) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        expect.set_options(timeout=30_000)
        yield page
        assert faults == []


def sign_in(page, server, token=None, path="/environments/prod"):
    page.goto(server.url + path)
    page.get_by_label("Token", exact=True).fill(token or server.token)
    press(page, "Sign in")
    return page.get_by_role("form", name="Lake retention")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def fill(page, fields):
    for label, text in fields.items():
        page.get_by_label(label, exact=True).fill(str(text))


def shows(page, *texts):
    for text in texts:
        expect(page.get_by_role("main")).to_contain_text(text)
