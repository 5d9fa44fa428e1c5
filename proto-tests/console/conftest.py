import shutil
from urllib.parse import quote, urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import DEADLINE, password

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class Console:
    """A browser tab on one broker's console."""

    def __init__(self, page, broker):
        self.page = page
        self.main = page.get_by_role("main")
        self.dialog = page.get_by_role("dialog")
        self.origin = f"http://127.0.0.1:{broker.http_port}/"
        self.faults = []
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("dialog", lambda dialog: (self.faults.append(f"alert: {dialog.message}"), dialog.dismiss()))
        page.on("console", self._on_log)
        page.on("request", self._on_request)

    def _on_log(self, entry):
        # Answers such as 404 are logged too. What the content security policy blocks is not excused.
        if entry.type == "error" and not entry.text.startswith("Failed to load resource"):
            self.faults.append(entry.text)

    def _on_request(self, request):
        if not request.url.startswith(self.origin):
            self.faults.append(f"asked for {request.url}")

    def open(self, path="", **query):
        self.page.goto(f"{self.origin}#/{path}?{urlencode(query, quote_via=quote)}")
        return self

    def region(self, name):
        return self.main.get_by_role("region", name=name, exact=True)

    def row(self, text):
        return self.main.get_by_role("row").filter(has_text=text)

    def figure(self, label):
        return self.main.locator(".figures > div").filter(has=self.page.get_by_text(label, exact=True)).locator("dd")

    def press(self, label, within=None):
        (within or self.main).get_by_role("button", name=label, exact=True).click()

    def follow(self, label):
        self.main.get_by_role("link", name=label, exact=True).click()

    def confirm(self, label):
        self.press(label, self.dialog)
        expect(self.dialog).to_have_count(0)

    def expect_text(self, text):
        expect(self.main).to_contain_text(text)


@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on the path: `make interop` installs it"
    expect.set_options(timeout=DEADLINE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def open_console(browser, start_broker):
    """`open_console(broker, user=None)`. The test fails if a script throws, or if another origin is asked."""
    consoles = []

    def open_(broker, user=None):
        login = user and {"username": user, "password": password(user)}
        context = browser.new_context(locale="en-GB", timezone_id="UTC", http_credentials=login)
        context.set_default_timeout(DEADLINE * 1000)
        consoles.append(Console(context.new_page(), broker))
        return consoles[-1]

    yield open_
    for console in consoles:
        console.page.context.close()
    assert [fault for console in consoles for fault in console.faults] == []


@pytest.fixture
def console(open_console, broker):
    return open_console(broker)
