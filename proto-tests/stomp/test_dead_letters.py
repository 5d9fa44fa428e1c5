"""Dead letters that cannot move, and who makes the attempt that ends in one."""

import shutil

import pytest

from harness import ROOT, policy, texts


@pytest.mark.parametrize("match", [">", "errors"])
def test_a_message_whose_dead_letter_queue_is_its_own_queue_is_held(start_broker, match):
    broker = start_broker(policy(match, dead_letter_queue="errors"))
    client = broker.consumer("/queue/errors", ack="client-individual")
    client.send("/queue/errors", "x")
    client.nack(client.receive(), requeue=False)
    broker.wait_for_metric("belfry_queue_messages", 1, queue="errors", state="held")
    assert broker.metric("belfry_messages_dead_lettered_total", queue="errors") == 0
    broker.restart()
    assert broker.metric("belfry_queue_messages", queue="errors", state="held") == 1


def test_an_expired_message_whose_dead_letter_queue_is_its_own_queue_is_held(start_broker):
    broker = start_broker(policy(dead_letter_queue="errors", on_expired="dead-letter"))
    broker.stomp().send("/queue/errors", "x", expiration=1)
    broker.wait_for_metric("belfry_queue_messages", 1, queue="errors", state="held")


@pytest.mark.rocksdb("the watermark is on the data folder's disk")
def test_dead_letters_wait_at_the_disk_watermark_and_consuming_goes_on(start_broker, clock, tmp_path):
    rules = policy(on_expired="dead-letter")
    broker = start_broker(rules, clock)
    client = broker.consumer("/queue/a", ack="client-individual", prefetch=1)
    client.send_many("/queue/a", ["rejected", ("expired", {"expiration": 1000}), "good"])
    broker.reload(f'{rules}[limits]\nmin_free_disk = "{shutil.disk_usage(tmp_path).free * 3 // 2}B"')
    broker.wait_for_metric("belfry_publishers_blocked", 1, cause="disk")
    clock.advance(seconds=2)
    client.nack(client.receive(), requeue=False)
    good = client.receive()
    client.ack(good)
    assert (good.text, broker.metric("belfry_queue_messages", queue="a")) == ("good", 2)

    broker.reload(rules)
    assert sorted(texts(broker.consumer("/queue/DLQ.a").take(2))) == ["expired", "rejected"]


@pytest.mark.parametrize("one_connection", [False, True])
def test_a_broken_consumer_leaves_the_last_attempt_to_a_healthy_one_that_is_busy(start_broker, one_connection):
    rules = (ROOT / "config/wso2.toml").read_text() + policy(ack_timeout="0s", retry_delays=["0s", "5ms", "0s"])
    broker = start_broker(rules)
    healthy = broker.consumer("/queue/a", ack="client-individual", prefetch=1)
    healthy.send_many("/queue/a", "abcde")
    done = [healthy.receive()]
    broken = healthy if one_connection else broker.stomp()
    broken.subscribe("/queue/a", ack="client-individual", prefetch=1)
    for _ in range(4 * 9):
        broken.nack(broken.receive())
    broker.wait_for_metric("belfry_queue_messages", 4, queue="a", state="ready")
    for _ in range(4):
        healthy.ack(done[-1])
        done.append(healthy.receive())
    assert sorted(texts(done)) == list("abcde")
    assert {message["subscription"] for message in done} == {done[0]["subscription"]}
    assert broker.metric("belfry_messages_dropped_total", queue="a") == 0


@pytest.mark.parametrize(("rules", "headers"), [({"sequential": True}, {}), ({}, {"JMSXGroupID": "g"})])
def test_nothing_overtakes_a_last_attempt_where_order_is_promised(start_broker, rules, headers):
    broker = start_broker(policy(max_delivery_attempts=2, retry_delays=["0s"], **rules))
    broken = broker.consumer("/queue/a", ack="client-individual", prefetch=1)
    broken.send_many("/queue/a", [(body, headers) for body in "ab"])
    first = broken.receive()
    healthy = broker.stomp()
    healthy.send("/queue/b", "keeps it busy")
    healthy.subscribe("/queue/a,/queue/b", ack="client-individual", prefetch=1)
    busy = healthy.receive()
    broken.nack(first)
    broker.wait_for_metric("belfry_queue_messages", 2, queue="a", state="ready")
    healthy.ack(busy)
    assert healthy.receive().text == "a"


def test_the_last_attempt_is_made_by_the_failing_consumer_once_it_is_alone(start_broker):
    broker = start_broker(policy(max_delivery_attempts=2, retry_delays=["0s"]))
    healthy = broker.consumer("/queue/a", ack="client-individual", prefetch=1)
    healthy.send_many("/queue/a", ["busy", "poison"])
    healthy.receive()
    broken = broker.consumer("/queue/a", ack="client-individual", selector="JMSXGroupID IS NULL")
    broken.nack(broken.receive())
    broker.wait_for_metric("belfry_queue_messages", 1, queue="a", state="ready")
    healthy.disconnect()
    assert sorted(texts(broken.take(2))) == ["busy", "poison"]


def test_a_broken_consumer_cannot_take_the_last_attempt_by_reconnecting(start_broker):
    broker = start_broker(policy(max_delivery_attempts=3, retry_delays=["0s"]))
    healthy = broker.consumer("/queue/a", ack="client-individual", prefetch=1)
    healthy.send_many("/queue/a", ["busy", "x"])
    busy = healthy.receive()
    for _ in range(2):
        broken = broker.consumer("/queue/a", ack="client-individual", prefetch=1)
        broken.receive()
        broken.disconnect()
    broken = broker.consumer("/queue/a")
    assert broken.drain("/queue/a") == []
    healthy.ack(busy)
    assert healthy.receive().text == "x"
