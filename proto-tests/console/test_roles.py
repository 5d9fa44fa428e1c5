"""The console of each node of a broker on PostgreSQL."""

import pytest
from playwright.sync_api import expect

from failover.conftest import cleanup, empty_database, fsync, node, postgres  # noqa: F401

pytestmark = pytest.mark.interop


def test_a_standby_names_the_active_node_and_shows_the_queues_once_it_serves(node, postgres, open_console):  # noqa: F811
    active = node("north", postgres.url).start()
    active.stomp().send("/queue/orders")
    console = open_console(node("south", postgres.url).join()).open("queues")
    role = console.page.get_by_title("Node south of broker default")
    expect(role).to_contain_text("Standby")
    console.expect_text("Node north serves this broker")
    active.stop()
    expect(role).to_contain_text("Active")
    expect(console.row("orders")).to_be_visible()
