"""A header that is meant for the broker is obeyed or refused, whichever way the message comes."""

from contextlib import closing

import pytest
from proton import Message
from proton.utils import BlockingConnection

from amqp091.client import Connection, closes_channel
from api.client import Api
from harness import DEADLINE, now_ms, policy, refused, texts

DELAY, TIME, CRON = (f"AMQ_SCHEDULED_{name}" for name in ("DELAY", "TIME", "CRON"))
HOUR = 3_600_000
LATER = now_ms() + 24 * HOUR

MISSPELT = [
    ({"AMQ_SCHEDULED_DELAI": 60_000}, DELAY),
    ({"amq_scheduled_delay": 60_000}, DELAY),
    ({"AMQ-Scheduled-Delay": 60_000}, DELAY),
    ({"AMQ_SHEDULED_DELAY": 60_000}, DELAY),
    ({"AMQP_SCHEDULED_DELAY": 60_000}, DELAY),
    ({"BELFRY_DELAY": 60_000}, DELAY),
    ({"_AMQ_SCHED_DELAY": 60_000}, DELAY),
    ({"BELFRY_TENANT": "a"}, "the broker's own"),
    ({"AMQ_SCHED_DELIVERY": LATER}, "_AMQ_SCHED_DELIVERY"),
    ({"x-opt-delivery-dealy": 60_000}, "x-opt-delivery-delay"),
    ({"BELFRY_TIME_ZONE": "Asia/Tokyo", CRON: "@daily"}, "BELFRY_TIMEZONE"),
    ({"AMQ_SCHEDULED_TIMEZONE": "Asia/Tokyo", CRON: "@daily"}, "BELFRY_TIMEZONE"),
    ({"belfry_dedup_id": "1"}, "BELFRY_DEDUP_ID"),
    ({TIME: LATER // 1000}, "seconds"),
    ({TIME: LATER * 1000}, "microseconds"),
    ({TIME: 60_000}, "duration"),
    ({"x-opt-delivery-time": LATER // 1000}, "seconds"),
]
WITHOUT_EFFECT = [
    ({"BELFRY_UNTIL": LATER}, "needs a schedule"),
    ({"BELFRY_MISSED": "all"}, "needs a schedule"),
    ({"cron": "@daily", "BELFRY_TIMEZONE": "Asia/Tokyo"}, CRON),
    ({DELAY: HOUR, "x-opt-delivery-delay": 1}, "contradicts"),
    ({TIME: LATER, "_AMQ_SCHED_DELIVERY": LATER + HOUR}, "contradicts"),
    ({DELAY: HOUR, "BELFRY_JOB_ID": "a", "scheduledJobId": "b"}, "send now"),
    ({"BELFRY_RETRY_DELAY": 60_000}, DELAY),
    ({"AMQ_SCHEDULER_ACTION": "REMOVEALL"}, "ActiveMQ.Scheduler.Management"),
]


def refuse_over_stomp(broker, headers, cause):
    with refused(cause):
        broker.stomp().send("/queue/a", "x", headers)


def refuse_over_http(broker, headers, cause):
    assert cause in Api(broker).error(400, "POST", "/queues/a/messages", "x", **headers)


def refuse_over_amqp091(broker, headers, cause):
    with closing(Connection(broker.amqp_port)) as connection:
        channel = connection.channel()
        channel.queue("a")
        with closes_channel(406, cause):
            channel.publish("a", "x", headers=headers)


def refuse_over_amqp10(broker, headers, cause):
    with closing(BlockingConnection(f"amqp://127.0.0.1:{broker.amqp_port}", timeout=DEADLINE)) as connection:
        delivery = connection.create_sender("a").send(Message("x", properties=headers), error_states=[])
        assert delivery.remote_state == delivery.REJECTED
        assert cause in delivery.remote.condition.description


@pytest.mark.parametrize("refuse", [refuse_over_stomp, refuse_over_http, refuse_over_amqp091, refuse_over_amqp10])
@pytest.mark.parametrize("cases", [MISSPELT, WITHOUT_EFFECT], ids=["misspelt", "without effect"])
def test_a_header_that_would_not_be_obeyed_is_refused_with_the_remedy(broker, client, refuse, cases):
    for headers, cause in cases:
        refuse(broker, headers, cause)
    assert (broker.metric("belfry_scheduled_jobs"), client.browse("/queue/a")) == (0, [])


def test_an_applications_own_headers_are_passed_on(client):
    own = ["amqp_replyTo", "_AMQ_ROUTING_TYPE", "_AMQ_GROUP_ID", "ACTION_TYPE", "ACTION_END_TIME", "Belfast"]
    own += ["X-Delay", "scheduled_job_id", "x-opt-delivery-count"]
    client.send("/queue/a", "x", dict.fromkeys(own, "1"))
    [message] = client.browse("/queue/a")
    assert set(own) <= message.headers.keys()


def test_on_a_delayed_exchange_x_delay_must_be_in_lower_case(broker):
    with closing(Connection(broker.amqp_port)) as connection:
        channel = connection.channel()
        exchange = channel.exchange("x-delayed-message", arguments={"x-delayed-type": "fanout"})
        with closes_channel(406, "x-delay"):
            channel.publish("key", "x", exchange=exchange, headers={"X-Delay": HOUR})


@pytest.mark.parametrize("config", [policy(max_delivery_attempts=1)])
def test_what_the_broker_has_added_can_be_sent_on(broker, client):
    worker = broker.consumer("/queue/a", ack="client-individual")
    client.send("/queue/a", "x", {DELAY: 0})
    worker.nack(worker.receive(), message="broken")
    dead = broker.consumer("/queue/DLQ.a").receive()
    assert {"BELFRY_DEAD_REASON", "BELFRY_ATTEMPTS", "BELFRY_DUE_TIME"} <= dead.headers.keys()
    client.send("/queue/b", "sent on", {**dead.headers, "destination": "/queue/b"})
    assert texts(client.browse("/queue/b")) == ["sent on"]
