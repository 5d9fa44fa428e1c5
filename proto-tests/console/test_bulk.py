"""Work on all the messages that a search finds."""

import pytest
from playwright.sync_api import expect

from api.client import Api
from harness import policy

pytestmark = pytest.mark.interop


@pytest.fixture
def api(broker, client):
    """The queue `a` has 60 messages, and every other one is for the EU."""
    client.send_many("/queue/a", [(str(number), {"region": ["EU", "US"][number % 2]}) for number in range(60)])
    return Api(broker)


def numbers(*bounds):
    return [str(number) for number in range(*bounds)]


def test_the_matches_on_all_pages_are_counted_and_moved(console, api):
    api.expect(201, "PUT", "/queues/eu")
    console.open("queue", name="a", selector="region = 'EU'").press("Move matches")
    expect(console.dialog).to_contain_text("30 messages where region = 'EU' will be moved")
    console.dialog.get_by_label("To the queue").fill("eu")
    console.confirm("Move all")
    console.expect_text("No message matches")
    assert (api.previews("eu"), api.previews("a")) == (numbers(0, 60, 2), numbers(1, 60, 2))


def test_what_arrives_after_the_count_is_not_deleted(console, api):
    console.open("queue", name="a", selector="region = 'US'").press("Delete matches")
    expect(console.dialog).to_contain_text("30 messages")
    api.send("a", "late", region="US")
    console.confirm("Delete all")
    assert api.previews("a") == [*numbers(0, 60, 2), "late"]


def test_a_late_message_does_not_take_the_place_of_a_counted_one(console, api):
    console.open("queue", name="a", selector="region = 'US'").press("Delete matches")
    expect(console.dialog).to_contain_text("30 messages")
    api.send("a", "urgent", region="US", priority=9)
    console.confirm("Delete all")
    assert api.previews("a") == ["urgent", *numbers(0, 60, 2)]


def test_what_arrives_after_the_count_is_not_purged(console, api):
    console.open("queue", name="a").press("Purge")
    expect(console.dialog).to_contain_text("60 messages")
    api.send("a", "late")
    console.confirm("Purge queue")
    assert api.previews("a") == ["late"]


def test_a_selector_counts_without_enter(console, api):
    console.open("queue", name="a", state="ready").main.get_by_label("Selector").fill("region = 'US'")
    console.press("Delete matches")
    expect(console.dialog).to_contain_text("30 ready messages where region = 'US'")
    console.confirm("Delete all")
    assert api.previews("a") == numbers(0, 60, 2)


def test_deleting_a_queue_asks_about_its_jobs_and_about_late_messages(console, api):
    api.send("a", "job", AMQ_SCHEDULED_DELAY=3_600_000)
    console.open("queue", name="a").press("Delete")
    console.dialog.get_by_label("Its 1 pending job").select_option("cancel")
    api.send("a", "late")
    console.press("Delete queue", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_contain_text("have arrived since")
    assert len(api.items("/jobs")) == 1
    console.dialog.get_by_label("If more messages arrive").select_option("delete")
    console.confirm("Delete queue")
    assert (api.items("/queues"), api.items("/jobs")) == ([], [])


def test_going_back_stops_slow_work(console, api, broker):
    console.open("queue", name="a", state="ready").press("Delete matches")
    expect(console.dialog).to_contain_text("60 ready messages")
    console.dialog.get_by_label("Messages per second").fill("0.001")
    console.press("Delete all", console.dialog)
    expect(console.dialog).to_contain_text("1 message so far")
    console.confirm("Go back")
    broker.wait_for_log("bulk delete stopped after 1 messages")
    assert api.previews("a") == numbers(1, 60)
    expect(console.page.locator(".toasts")).to_contain_text("Stopped after 1 message")


def test_one_message_is_moved(console, api):
    console.open("queue", name="a").region("Messages").get_by_role("link").first.click()
    console.press("Move")
    console.dialog.get_by_label("To the queue").fill("/topic/t")
    console.press("Move message", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_contain_text("only be moved to a queue")
    console.dialog.get_by_label("To the queue").fill("aside")
    console.press("Move message", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_contain_text("create it first")
    api.expect(201, "PUT", "/queues/aside")
    console.confirm("Move message")
    expect(console.figure("Ready")).to_have_text("59")
    assert api.previews("aside") == ["0"]


def test_logged_messages_are_searched_and_resent(start_broker, open_console):
    broker = start_broker(policy(message_log="1h"))
    broker.stomp().send_many("/queue/a", [("one", {"region": "EU"}), ("two", {"region": "US"})])
    consumer = broker.consumer("/queue/a")
    consumer.take(2)
    Api(broker).only("a", state="done", selector="region = 'US'")
    console = open_console(broker).open("queue", name="a", state="done", selector="region = 'US'")
    console.press("Resend matches")
    expect(console.dialog).to_contain_text("1 done message")
    console.confirm("Resend all")
    assert [message.text for message in consumer.drain("/queue/a")] == ["two"]
