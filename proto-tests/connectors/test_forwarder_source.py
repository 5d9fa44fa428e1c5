"""A second Belfry as a forwarder's source."""

import contextlib

import pytest

from api.client import Api
from harness import policy, texts, wait_until

from .forwarding import Forwarding, forwarder
from .http_server import hang
from .selectorless_broker import SelectorlessBroker


@pytest.fixture
def old(start_broker):
    return start_broker(policy("orders", max_delivery_attempts=0))


@pytest.fixture
def start(start_broker, old):
    def start(clock=None, config="", **keys):
        source = f"stomp://ann:hidden@127.0.0.1:{old.stomp_port}/queue/orders"
        keys = {"source": source, "interval": "0s", "connection_retry_interval": "50ms", **keys}
        return Forwarding(start_broker(config + forwarder(**keys), clock))

    return start


def fill(old, *bodies):
    old.stomp().send_many("/queue/orders", bodies)


def wait_for_depth(old, depth):
    old.wait_for_metric("belfry_queue_messages", depth, queue="orders")


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_message_leaves_the_other_broker_only_once_it_is_delivered(start, old, http_server, concurrency):
    http_server.usual = lambda request: 500 if request.text == "a" else 200
    fill(old, ("a", {"region": "north"}))
    api = start(url=http_server.url, retry_interval="10ms", concurrency=concurrency, reply_queue="replies")
    assert "hidden" not in str(api.wait_for("stopped")) + api.broker.log
    assert [request.headers["Belfry-Attempt"] for request in http_server.requests] == ["1", "2", "3", "4"]
    assert Api(old).only("orders", state="ready")["preview"] == "a"

    http_server.usual = lambda request: 200
    api.switch("activate")
    wait_for_depth(old, 0)
    last = http_server.requests[4].headers
    assert (last["Belfry-Attempt"], last["Belfry-Property-region"]) == ("1", "north")
    assert last["Idempotency-Key"] == http_server.requests[0].headers["Idempotency-Key"]
    assert api.take("replies")[0]["correlation-id"] == last["Belfry-Message-Id"]


def test_attempts_outlive_a_restart_and_a_dead_letter_is_stored_here(start, old, http_server):
    http_server.script = [500, 500]
    fill(old, ("a", {"region": "north"}), "b")
    api = start(url=http_server.url, retry_interval="1h", max_delivery_attempts=2, on_exhausted="dead-letter")
    api.wait_for("retrying")
    api.broker.restart()
    wait_for_depth(old, 0)
    assert http_server.texts == ["a", "a", "b"]
    [dead] = api.take("DLQ.orders")
    assert (dead.text, dead["region"], dead["BELFRY_ATTEMPTS"]) == ("a", "north", "2")


def test_it_reconnects_for_as_long_as_it_takes(start, old):
    api = start(to_queue="q")
    api.wait_for("waiting")
    old.kill()
    api.wait_for_count("failures", 3)
    assert "cannot connect" in api.wait_for("retrying")["reason"]
    old.start()
    fill(old, "a")
    assert texts(api.take("q")) == ["a"]


def test_it_deactivates_after_its_connection_attempts(start, old):
    old.stop()
    api = start(to_queue="q", max_connection_attempts=3, deactivate_queue="notices")
    assert "connection attempt 3 failed" in api.wait_for("stopped")["reason"]
    assert "connection attempt 3" in api.take("notices")[0].text


def test_draining_keeps_order_and_headers_and_repeats_nothing_across_kills(start, old):
    bodies = [str(number) for number in range(4000)]
    fill(old, *((body, {"number": body}) for body in bodies))
    api = start(to_queue="q", selector="number < 3999")
    for _ in range(3):
        wait_until(lambda: api.status["counters"]["messages"] or api.status["reason"] == "waiting for messages", "work")
        api.broker.restart(kill=True)
    wait_for_depth(old, 1)
    moved = api.broker.stomp().browse("/queue/q")
    assert texts(moved) == [message["number"] for message in moved] == bodies[:-1]


def test_a_tick_drains_the_other_broker_and_disconnects(start, old, clock):
    fill(old, "a", "b")
    api = start(clock, to_queue="q", cron="0 * * * *")
    tick = wait_until(lambda: api.status["next_run_at"], "the first tick")
    clock.set(tick)
    wait_until(lambda: api.status["next_run_at"] == tick + 3_600_000, "the next tick")
    assert api.previews("q") == ["a", "b"]
    old.wait_for_metric("belfry_queue_consumers", 0, queue="orders")


@pytest.mark.parametrize("on_full", ["block", "refuse"])
def test_draining_waits_for_room_at_no_cost_to_the_messages(start, old, on_full):
    bodies = [str(number) for number in range(50)]
    fill(old, *bodies)
    api = start(config=policy("q", max_length=10, on_full=on_full), to_queue="q")
    wait_until(lambda: "room" in api.status["reason"], "the forwarder to wait for room")
    assert api.previews("q") == bodies[:10]
    assert texts(api.take("q", 50)) == bodies
    assert old.metric("belfry_messages_redelivered_total") == 0


def test_a_run_goes_on_after_a_lost_connection(start, old, clock, http_server):
    http_server.script = [hang]
    fill(old, "a", "b")
    api = start(clock, url=http_server.url, cron="0 * * * *", timeout="1s", retry_interval="0s")
    clock.set(wait_until(lambda: api.status["next_run_at"], "the first tick"))
    http_server.wait_for(1)
    old.restart()
    wait_for_depth(old, 0)


@pytest.mark.parametrize("target", ["to_queue", "url"])
def test_it_stops_at_a_message_that_its_selector_excludes(start_broker, http_server, target):
    with contextlib.closing(SelectorlessBroker(["north", "south", "north"])) as old:
        keys = {
            "selector": "region = 'north'",
            "interval": "0s",
            target: "q" if target == "to_queue" else http_server.url,
        }
        api = Forwarding(start_broker(forwarder(source=f"{old.url}/queue/orders", **keys)))
        assert "does not match the selector" in api.wait_for("stopped")["reason"]
        assert (old.destination, old.acknowledged) == ("/amq/queue/orders", ["0"])
    assert (api.previews("q") if target == "to_queue" else http_server.texts) == ["north"]
