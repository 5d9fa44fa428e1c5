"""A `message-id` names one delivery, because 1.0, 1.1 and stomp-php acknowledge by it."""

import pytest

from harness import refused, texts

VERSIONS = ["1.0", "1.1", "1.2"]


def ack_by_message_id(client, message):
    client.request("ACK", {"id" if client.version == "1.2" else "message-id": message["message-id"]})


@pytest.mark.parametrize("version", VERSIONS)
def test_an_ack_takes_the_right_one_of_two_messages_with_one_senders_id(broker, channel, version):
    channel.publish(channel.queue("a"), "first", "second", message_id="ID:order-7")
    client = broker.stomp(version=version)
    client.subscribe("/queue/a", ack="client-individual")
    first, second = client.take(2)
    ack_by_message_id(client, second)
    client.disconnect()
    assert texts(broker.stomp().browse("/queue/a")) == ["first"]
    assert first["message-id"] == second["amqp-message-id"] == "ID:order-7"


@pytest.mark.parametrize("version", VERSIONS)
def test_an_ack_takes_the_right_copy_of_a_composite_send(broker, version):
    client = broker.stomp(version=version)
    client.subscribe("a,b", ack="client-individual")
    client.send("a,b", "x")
    kept, acked = client.take(2)
    ack_by_message_id(client, acked)
    client.disconnect()
    assert [texts(broker.stomp().browse(copy["destination"])) for copy in (kept, acked)] == [["x"], []]


def test_a_sender_cannot_take_an_id_that_the_broker_gave(broker, channel):
    client = broker.stomp(version="1.1")
    client.subscribe("/queue/a", ack="client-individual")
    client.send("/queue/a", "original")
    channel.publish("a", "sent on", message_id=client.receive()["message-id"])
    client.ack(client.receive())
    client.disconnect()
    assert texts(broker.stomp().browse("/queue/a")) == ["original"]


def test_a_message_keeps_its_id_when_it_comes_again_after_a_timeout(broker):
    client = broker.stomp(version="1.1")
    client.subscribe("/queue/a", {"x-consumer-timeout": 100}, ack="client-individual")
    client.send("/queue/a", "x")
    first, again = client.take(2)
    assert again["message-id"] == first["message-id"]


def test_the_id_is_enough_unless_the_ack_names_another_subscription(broker):
    client = broker.stomp(version="1.1")
    client.subscribe("/queue/a", ack="client-individual")
    other = client.subscribe("/queue/b", ack="client-individual")
    client.send("/queue/a", "x")
    message = client.receive()
    with refused("no delivery"):
        client.ack(message, subscription=other)
    client.ack(message, subscription="anything")
    client.disconnect()
    assert broker.stomp().browse("/queue/a") == []
