"""What particular clients, and the users of particular brokers, do that the specification does not foresee."""

import pytest

from harness import policy, refused, texts


def test_stomp_php_acks_in_1_2_with_the_message_id(broker, client):
    client.send_many("/queue/a", map(str, range(2500)))
    client.subscribe("/queue/a", ack="client-individual")
    kept = client.receive()
    for _ in range(2498):
        client.post("ACK", {"id": client.receive()["message-id"]})
    client.request("ACK", {"id": kept["message-id"]})
    with refused("ack"):
        client.request("ACK", {"id": kept["message-id"]})
    client.disconnect()
    assert texts(broker.stomp().browse("/queue/a")) == ["2499"]


def test_in_1_1_the_subscription_says_which_copy_is_acked(broker):
    client = broker.stomp(version="1.1")
    for queue in ("a", "b"):
        client.subscribe(queue, id=queue, ack="client-individual")
    client.send("a,b", "x")
    client.ack(next(copy for copy in client.take(2) if copy["subscription"] == "b"))
    client.disconnect()
    assert [texts(broker.stomp().browse(queue)) for queue in ("a", "b")] == [["x"], []]


def test_in_1_1_a_nack_after_a_timeout_means_the_redelivery(start_broker):
    client = start_broker(policy("a", ack_timeout="1s", max_delivery_attempts=0)).stomp(version="1.1")
    client.subscribe("/queue/a", ack="client-individual")
    client.send("/queue/a", "x")
    _, again = client.take(2)
    client.subscribe("/queue/DLQ.a")
    client.nack(again, requeue=False)
    assert client.receive()["destination"] == "/queue/DLQ.a"


def test_in_1_1_a_message_can_be_acked_again_after_an_abort(broker):
    client = broker.stomp(version="1.1")
    client.subscribe("/queue/a", ack="client")
    client.send("/queue/a", "x")
    message, transaction = client.receive(), client.begin()
    client.ack(message, transaction=transaction)
    client.abort(transaction)
    client.ack(message)
    client.disconnect()
    assert broker.stomp().browse("/queue/a") == []


@pytest.mark.parametrize("version", ["1.1", "1.2"])
def test_an_ack_after_unsubscribe_is_no_error_except_in_a_transaction(broker, version):
    client = broker.stomp(version=version)
    client.send("/queue/a", "x")
    subscription = client.subscribe("/queue/a", ack="client")
    message = client.receive()
    client.unsubscribe(subscription)
    client.ack(message)
    transaction = client.begin()
    with refused("went back"):
        client.ack(message, transaction=transaction)
    with refused("rolled back"):
        client.commit(transaction)
    assert texts(client.browse("/queue/a")) == ["x"]


def test_a_browser_sees_what_its_client_has_just_sent(client):
    frames = [client.encode("SEND", {"destination": "/queue/a"}, body) for body in "ab"]
    frames.append(client.encode("SUBSCRIBE", {"destination": "/queue/a", "id": 1, "browser": True, "ack": "client"}))
    client.write(b"".join(frames))
    copies = client.take(3)
    assert (texts(copies), copies[2]["browser"]) == (["a", "b", ""], "end")
    for copy in copies:
        client.ack(copy)
    assert texts(client.browse("/queue/a")) == ["a", "b"]


def test_an_auto_consumer_that_disconnects_in_mid_stream_gets_nothing_twice(broker, client):
    bodies = [f"{n:01000}" for n in range(3000)]
    client.send_many("/queue/a", bodies)
    client.subscribe("/queue/a")
    client.disconnect()
    assert texts(client.inbox) + texts(broker.consumer("/queue/a").drain("/queue/a")) == bodies


def test_a_client_may_subscribe_to_its_reply_queue_after_sending(broker, client):
    server = broker.consumer("/queue/service")
    client.send("/queue/service", "ping", {"reply-to": "/temp-queue/first"})
    subscription = client.subscribe("/temp-queue/first")
    server.send(server.receive()["reply-to"], "pong")
    assert client.receive()["subscription"] == subscription
    # It has shown that it subscribes, so from now on even a quick reply waits for that.
    client.send("/queue/service", "ping", {"reply-to": "/temp-queue/second"})
    server.send(server.receive()["reply-to"], "pong")
    subscription = client.subscribe("/temp-queue/second")
    assert client.receive()["subscription"] == subscription


def test_artemis_headers_choose_between_queue_and_topic(client):
    client.subscribe("a", {"subscription-type": "MULTICAST"})
    client.send("a", "queued", {"destination-type": "ANYCAST"})
    client.send("a", "published", {"destination-type": "MULTICAST"})
    assert (client.receive().text, texts(client.browse("a"))) == ("published", ["queued"])


def test_artemis_names_a_topics_queue_with_two_colons(client):
    client.unsubscribe(client.subscribe("a::audit", {"subscription-type": "MULTICAST"}))
    client.send("/topic/a", "x")
    assert texts(client.browse("/queue/audit")) == ["x"]


@pytest.mark.parametrize(("window", "taken"), [(0, 1), (2048, 2), (-1, 4)])
def test_artemis_window_allows_a_message_for_each_kib(broker, client, window, taken):
    client.send_many("/queue/a", "abcd")
    broker.consumer("/queue/a", {"consumer-window-size": window}, ack="client").take(taken)
    assert texts(client.browse("/queue/a")) == list("abcd")[taken:]


def test_rabbitmq_exchanges_route_and_must_exist(client):
    client.subscribe("/exchange/amq.direct/k")
    client.send("/exchange/amq.direct/other", "x")
    assert client.drain("/exchange/amq.direct/k") == []
    with refused("no exchange"):
        client.send("/exchange/ghost/k", "x")


def test_rabbitmq_durable_subscriptions_with_one_id_are_apart_on_different_topics(broker, client):
    durable = {"id": "sub-0", "durable": True, "auto-delete": False}
    broker.consumer("/topic/a", durable).disconnect()
    client.send("/topic/a", "kept")
    broker.consumer("/topic/b", durable).disconnect()
    assert broker.consumer("/topic/a", durable).receive().text == "kept"
