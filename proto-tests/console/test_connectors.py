"""An operator finds a connector in trouble."""

import pytest
from playwright.sync_api import expect

from api.forwarding import Connected

pytestmark = pytest.mark.interop


def test_a_stopped_forwarder_is_found_from_its_queue_and_activated(start_broker, tmp_path, open_console):
    site = Connected(start_broker, tmp_path)
    site.fail()
    console = open_console(site.broker).open()
    troubled = console.region("Connectors in trouble")
    expect(troubled.locator("tbody tr")).to_contain_text(["Stopped"])
    expect(console.page.get_by_role("link", name="Connectors 1")).to_be_visible()
    console.follow("orders")
    console.expect_text("Forwarder erp is stopped")
    console.follow("Open the forwarder")
    expect(console.region("Last error")).to_contain_text("404")
    expect(console.figure("Failures")).to_have_text("4")

    site.mend()
    console.press("Activate")
    expect(console.figure("Messages")).to_have_text("1")
    console.open().expect_text("Deepest queues")
    expect(troubled).to_have_count(0)


def test_a_wait_is_cut_short_and_a_connector_is_deactivated(start_broker, tmp_path, open_console):
    site = Connected(start_broker, tmp_path, retry_interval="1h")
    site.fail(until="retrying")
    site.mend()
    console = open_console(site.broker).open("connectors")
    console.press("Try now")
    site.wait_for_delivery()
    console.press("Deactivate", console.row("File source"))
    expect(console.row("File source")).to_contain_text("Deactivated by http 127.0.0.1")


def test_markup_in_an_error_stays_text(start_broker, tmp_path, open_console):
    site = Connected(start_broker, tmp_path)
    markup = "<img src=x onerror=window.ran=1>"
    site.drop(markup, "{oops\n")
    console = open_console(site.broker).open("connector", name="drop")
    expect(console.region("Last error")).to_contain_text(markup)
    assert (console.main.locator("img").count(), console.page.evaluate("window.ran")) == (0, None)
