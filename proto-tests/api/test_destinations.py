"""ActiveMQ's composites and destination options in the name of a send."""

from amqp10.raw import Peer
from harness import user

from .client import Api, at


def names(api):
    return sorted(queue["name"] for queue in api.items("/queues"))


def test_a_composite_sends_to_each_part(api, client):
    api.send("a,b", "x")
    assert [(name, api.previews(name)) for name in names(api)] == [("a", ["x"]), ("b", ["x"])]
    client.subscribe("/topic/t")
    api.expect(201, "POST", "/topics/s,t/messages", "y")
    assert client.receive().text == "y"


def test_options_are_no_part_of_the_name(api):
    api.send("orders?consumer.exclusive=true", "x")
    assert "consumer.typo" in api.error(400, "POST", f"{at('orders?consumer.typo=1')}/messages", "y")
    assert (names(api), api.previews("orders")) == (["orders"], ["x"])


def test_a_queue_of_that_very_name_is_still_reached(api, broker):
    peer = Peer(broker.amqp_port)
    peer.open()
    peer.begin()
    peer.sender("/queues/a%2Cb").send_texts("first")
    peer.drop()
    api.send("a,b", "second")
    assert (names(api), api.previews("a,b")) == (["a,b"], ["first", "second"])


def test_each_part_needs_the_right_to_send(start_broker):
    ann = Api(start_broker(user("ann", send=["a", "b", "c.>"])), "ann")
    ann.send("a,b", "x")
    assert "'d'" in ann.error(403, "POST", f"{at('c.x,d')}/messages", "x")
