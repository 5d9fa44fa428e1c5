"""What raises an alert, as a webhook sees it."""

import contextlib
import itertools
import json
import os

import pika
import pytest

from api.client import at
from harness import policy, wait_until

from .alerting import Alerting, alert, table
from .forwarding import forwarder
from .http_server import HttpServer, Reply, reset

HOLD = policy("held.>", on_exhausted="hold")
PUBLIC_URL = 'public_url = "https://mq.example.com/belfry/"\n'


class WebhookAlerting(Alerting):
    """A broker whose alert calls a webhook, with helpers that await those calls."""

    def __init__(self, broker, server):
        super().__init__(broker)
        self.server, self._seen, self._markers = server, set(), itertools.count()

    def _unseen(self):
        """A crash may repeat a request, but not under another key."""
        requests = {request.headers["Idempotency-Key"]: request for request in self.server.requests}
        return [item for item in requests.items() if item[0] not in self._seen]

    def next(self):
        key, request = wait_until(self._unseen, "an alert")[0]
        self._seen.add(key)
        return json.loads(request.body)

    def expect_next(self, **fields):
        notice = self.next()
        assert {name: notice[name] for name in fields} == fields, notice
        return notice

    def expect_silence(self, queue="held.marker"):
        """Two markers, so that whatever the first one's scan found would come before the second."""
        for _ in range(2):
            marker = f"{queue}{next(self._markers)}"
            self.fail(marker)
            self.expect_next(name=marker, state="began")


@pytest.fixture
def start(start_broker, http_server):
    def start(config="", clock=None, **keys):
        broker = start_broker(PUBLIC_URL + config + HOLD + alert(webhook=http_server.url, **keys), clock)
        return WebhookAlerting(broker, http_server)

    return start


def test_a_held_message_alerts_once_also_across_restarts_and_reports_its_end(start, http_server):
    api = start(repeat_interval="0s")
    api.fail("held.orders")
    began = api.expect_next(
        alert="ops",
        state="began",
        problem="held",
        name="held.orders",
        summary="held.orders: a message is held",
        error="no such customer",
        count=1,
        link="https://mq.example.com/belfry/#/queue?name=held.orders&state=held",
    )
    assert http_server.requests[0].headers["Content-Type"] == "application/json"
    api.broker.restart(kill=True)
    api.expect_silence()
    assert api.status["reason"] == "3 incidents are open"

    api.broker.restart()
    api.do("DELETE", at("held.orders", api.only("held.orders")))
    api.expect_next(state="resolved", incident=began["incident"], number=2, count=0)
    api.fail("held.orders")
    assert api.expect_next(state="began", name="held.orders")["incident"] != began["incident"]


def test_new_failures_repeat_it_at_a_limited_rate_and_recovery_must_last(start, clock):
    api = start(clock=clock, recover_after=None)
    api.fail("orders", "first")
    api.expect_next(state="began", problem="dead-lettered", name="orders", queue="DLQ.orders", error="first")
    for error in ["second", "third"]:
        clock.advance(minutes=7)
        api.fail("orders", error)
    api.expect_silence()
    clock.advance(minutes=1)
    api.expect_next(state="repeated", name="orders", error="third", count=3)
    clock.advance(hours=1)
    api.expect_silence()

    api.expect(200, "POST", f"{at('DLQ.orders')}/purge")
    api.expect_silence()
    clock.advance(minutes=1)
    api.expect_next(state="resolved", name="orders")


def test_a_held_message_that_takes_anothers_place_is_a_new_failure(start, clock):
    api = start(clock=clock, recover_after=None)
    api.fail("held.orders", "first")
    api.expect_next(state="began", error="first", count=1)
    clock.advance(minutes=7)
    api.do("DELETE", at("held.orders", api.only("held.orders")))
    api.fail("held.orders", "second")
    api.expect_silence()
    clock.advance(minutes=8)
    api.expect_next(state="repeated", name="held.orders", error="second", count=1)


def test_a_shared_dead_letter_queue_is_separated_by_origin(start):
    api = start(policy(dead_letter_queue="DLQ", on_expired="dead-letter"), match="shop.>")
    api.fail("other")
    api.fail("shop.orders")
    api.expect_next(name="shop.orders", queue="DLQ", link="https://mq.example.com/belfry/#/queue?name=DLQ")
    api.send("shop.offers", "late", expiration=1)
    api.expect_next(name="shop.offers", error="expired in shop.offers")
    api.do("DELETE", at("DLQ", api.messages("DLQ")[1]))
    api.expect_next(name="shop.orders", state="resolved")
    api.expect_silence("shop.marker")


def test_a_dead_letter_that_a_consumer_takes_at_once_still_alerts(start):
    api = start(recover_after="1h")
    api.expect_silence()
    api.broker.consumer("/queue/DLQ.orders")
    api.fail("orders")
    api.expect_next(state="began", problem="dead-lettered", name="orders")


def test_an_expired_dead_letter_that_a_consumer_takes_at_once_still_alerts(start):
    api = start(policy("offers", on_expired="dead-letter"), recover_after="1h")
    api.expect_silence()
    api.broker.consumer("/queue/DLQ.offers")
    api.send("offers", "late", expiration=1)
    api.expect_next(state="began", problem="dead-lettered", name="offers")


def test_a_dead_letter_that_comes_and_goes_at_the_start_alerts(start, clock):
    keeps_nothing = policy("DLQ.offers", max_bytes="1B", on_full="drop-oldest")
    api = start(policy("offers", on_expired="dead-letter") + keeps_nothing, clock, recover_after="1h")
    api.send("offers", "late", expiration=60_000)
    api.broker.stop()
    clock.advance(minutes=2)
    api.broker.start()
    api.broker.wait_for_metric("belfry_messages_dropped_total", 1, queue="DLQ.offers")
    api.expect_next(state="began", problem="dead-lettered", name="offers")


@pytest.mark.parametrize("ttl_of", ["queue", "message"])
def test_waiting_out_a_delay_queue_is_no_problem_but_waiting_after_it_is(start, clock, ttl_of):
    api = start(clock=clock, max_age="10m", match="*.shop")
    markers = (f"marker{number}.shop" for number in itertools.count())

    def expect_silence():
        for marker in itertools.islice(markers, 2):
            api.fail(marker)
            api.expect_next(name=marker, state="began")

    with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", api.broker.amqp_port, heartbeat=0)) as amqp:
        channel = amqp.channel()
        channel.confirm_delivery()
        arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "work.shop"}
        arguments |= {"x-message-ttl": 3_600_000} if ttl_of == "queue" else {}
        channel.queue_declare("delay.shop", durable=True, arguments=arguments)
        expiration = "3600000" if ttl_of == "message" else None
        channel.basic_publish("", "delay.shop", b"task", pika.BasicProperties(expiration=expiration))
    api.broker.consumer("/queue/work.shop", {"selector": "busy = 'no'"})
    clock.advance(minutes=59)
    expect_silence()
    assert [api.broker.metric("belfry_queue_delaying", queue=name) for name in ["delay.shop", "work.shop"]] == [1, 0]
    clock.advance(minutes=2)
    api.broker.wait_for_metric("belfry_queue_messages", 1, queue="work.shop")
    expect_silence()
    clock.advance(minutes=11)
    api.expect_next(problem="too-old", name="work.shop")


def test_a_dead_letter_behind_more_than_a_scan_reads_alerts_and_is_not_taken_for_resolved(start):
    policies = policy(dead_letter_queue="DLQ", on_expired="dead-letter") + policy("us.>", dead_letter_queue="small")
    api = start(policies, match="*.shop.>")
    api.broker.stomp().send_many("/queue/noise", [("", {"expiration": 1, "persistent": False})] * 4400)
    api.broker.wait_for_metric("belfry_queue_messages", 4400, queue="DLQ")
    api.fail("eu.shop")
    api.expect_next(state="began", problem="dead-lettered", name="eu.shop")
    api.fail("us.shop")
    api.expect_next(state="began", name="us.shop", queue="small")
    api.expect(200, "POST", f"{at('small')}/purge")
    api.expect_next(state="resolved", name="us.shop")
    api.expect_silence("held.shop.marker")
    api.expect(200, "POST", f"{at('DLQ')}/purge")
    api.expect_next(state="resolved", name="eu.shop")


def test_a_subscription_is_matched_by_its_topic(start):
    api = start(policy("news", on_exhausted="hold"), match="news")
    client = api.broker.stomp({"client-id": "audit"})
    client.subscribe("/topic/news", {"activemq.subscriptionName": "all"}, ack="client-individual")
    client.send("/topic/news", "headline")
    client.nack(client.receive(), requeue=False)
    api.expect_next(problem="held", name=api.items("/subscriptions")[0]["queue"])


def test_what_an_operator_holds_is_no_failure(start):
    api = start()
    api.send("orders")
    api.do("POST", f"{at('orders', api.only('orders'))}/hold")
    api.expect_silence()


def test_each_alert_sees_its_own_virtual_host(start):
    api = start('virtual_hosts = ["night shift"]\n', vhost="night shift")
    api.fail("held.elsewhere")
    api.fail("held.orders", connect={"host": "night shift"})
    notice = api.expect_next(vhost="night shift", summary="held.orders in night shift: a message is held")
    assert notice["link"].endswith("&vhost=night%20shift")


def test_an_old_message_alerts_whether_it_is_ready_or_retrying(start, clock):
    api = start(policy("flaky", retry_delays=["1d"]), clock, max_age="10m")
    api.send("idle")
    clock.advance(minutes=1)
    api.send("flaky")
    consumer = api.broker.consumer("/queue/flaky", ack="client-individual")
    consumer.nack(consumer.receive(), message="try later")
    clock.advance(minutes=9)
    api.expect_silence()

    clock.advance(ms=1)
    api.expect_next(problem="too-old", name="idle", error="no consumer")
    clock.advance(minutes=1)
    api.expect_next(problem="too-old", name="flaky", error="try later")
    api.broker.consumer("/queue/idle").receive()
    api.expect_next(problem="too-old", name="idle", state="resolved")


def test_a_stopped_forwarder_alerts_once_and_recovers_at_its_first_success(start):
    with contextlib.closing(HttpServer()) as endpoint:
        endpoint.usual = lambda request: 500
        api = start(forwarder(queue="orders", url=endpoint.url, max_delivery_attempts=1), repeat_interval="0s")
        api.send("orders")
        notice = api.expect_next(problem="stopped", name="f", queue="orders")
        assert "500" in notice["error"] and notice["link"].endswith("/#/connector?name=f")
        api.broker.restart()
        api.expect_silence()
        endpoint.usual = lambda request: 200
        api.expect(200, "POST", "/connectors/f/activate")
        api.expect_next(problem="stopped", state="resolved")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"on_exhausted": "hold"}, {"problem": "held", "name": "orders"}),
        ({"fail_queue": "failed"}, {"problem": "dead-lettered", "name": "orders", "queue": "failed"}),
        ({"wait_out_outages": True}, {"problem": "outage", "name": "f"}),
    ],
)
def test_a_forwarders_other_failures_alert(start, keys, expected):
    with contextlib.closing(HttpServer()) as endpoint:
        endpoint.usual = lambda request: 503
        api = start(forwarder(queue="orders", url=endpoint.url, max_delivery_attempts=1, **keys), match="orders")
        api.send("orders")
        assert "503" in api.expect_next(**expected)["error"]


def test_a_failed_file_alerts_and_the_next_good_one_resolves_it(start, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    source = table("[[file_source]]", name="rows", directory=str(folder), queue="q", format="jsonl", interval="50ms")
    api = start(source, match="rows")
    for name, text, state in [("bad.jsonl", "{oops\n", "began"), ("good.jsonl", "{}\n", "resolved")]:
        (tmp_path / name).write_text(text)
        os.replace(tmp_path / name, folder / name)
        assert "bad.jsonl" in api.expect_next(problem="file-failed", name="rows", state=state, count=1)["error"]


def test_names_and_errors_stay_text(start):
    queue, error = 'held."<!channel>&é#', 'said "no"\n<!here> \\ }'
    api = start()
    api.fail(queue, error)
    notice = api.expect_next(name=queue, error=error)
    assert notice["link"].endswith("?name=held.%22%3C%21channel%3E%26%C3%A9%23&state=held")
    assert notice["text"].splitlines()[:2] == [
        'held."&lt;!channel&gt;&amp;é#: a message is held',
        'said "no" &lt;!here&gt; \\ }',
    ]


def test_a_webhook_is_tried_until_it_takes_an_alert_or_rejects_it(start, http_server):
    http_server.script = [reset, Reply(302, headers={"Location": "/elsewhere"}), 400]
    api = start(policy(max_delivery_attempts=1, on_exhausted="hold"))
    api.fail("held.a")
    api.wait_for_error("given up: it answered 400")
    api.expect_next(name="held.a")
    api.expect_silence()
    assert [(request.path, request.body) for request in http_server.requests[:3]] == [
        ("/hook", http_server.requests[0].body)
    ] * 3
    assert api.status["counters"]["given_up"] == 1 and "/hook" not in str(api.status) + api.broker.log


def test_an_inactive_alert_reports_what_is_still_wrong_once_it_is_activated(start):
    api = start(active=False)
    api.fail("held.orders")
    api.connector_in("inactive", "ops")
    api.expect(200, "POST", "/connectors/ops/activate")
    api.expect_next(name="held.orders")
