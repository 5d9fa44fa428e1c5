"""A failure that is republished with its stack trace in a header, as Spring AMQP and NServiceBus do."""

from contextlib import closing
from urllib.parse import urlencode

import proton
import pytest
from proton.utils import BlockingConnection

from api.client import Api
from harness import DEADLINE

FRAME = "\tat com.example.Orders.handle(Orders.java:17)\n"
TRACE = "java.lang.IllegalStateException: no stock\n" + FRAME * (110_000 // len(FRAME))


@pytest.fixture
def protocols(broker, connect_to):
    """For each protocol, how to send a trace to the queue `errors`, and how to take one."""
    channel = connect_to(broker).channel()
    channel.queue("errors")
    with closing(BlockingConnection(f"amqp://127.0.0.1:{broker.amqp_port}", timeout=DEADLINE)) as amqp10:
        yield {
            "amqp091": (
                lambda trace: channel.publish("errors", "x", headers={"trace": trace}),
                lambda: channel.get("errors").headers["trace"],
            ),
            "amqp10": (
                lambda trace: amqp10.create_sender("errors").send(proton.Message("x", properties={"trace": trace})),
                lambda: amqp10.create_receiver("errors").receive().properties["trace"],
            ),
            "stomp": (
                lambda trace: broker.stomp().send("/queue/errors", "x", {"trace": trace}),
                lambda: broker.consumer("/queue/errors").receive()["trace"],
            ),
        }


@pytest.mark.parametrize("receiver", ["amqp091", "amqp10", "stomp"])
@pytest.mark.parametrize("sender", ["amqp091", "amqp10", "stomp"])
def test_a_stack_trace_of_110_kb_arrives_whole(protocols, sender, receiver):
    send, _ = protocols[sender]
    _, receive = protocols[receiver]
    send(TRACE)
    assert receive() == TRACE


def test_over_http_it_travels_in_a_header_because_a_url_is_too_short(broker):
    api, properties = Api(broker), {"Message-Properties": urlencode({"trace": TRACE, "line": 17})}
    api.expect(201, "POST", "/queues/errors/messages", "x", properties, region="EU")
    got = broker.consumer("/queue/errors").receive()
    assert (got["trace"], got["line"], got["region"]) == (TRACE, "17", "EU")
    assert "twice" in api.error(400, "POST", "/queues/errors/messages", "x", properties, line=18)


def test_a_name_that_is_too_long_for_a_table_arrives_beside_its_value(broker, connect_to):
    first, second = "n" * 300 + "1", "n" * 300 + "2"
    broker.stomp().send("/queue/q", "x", {first: "a", second: "b"})
    headers = connect_to(broker).channel().get("q").headers
    assert [pair for name, pair in headers.items() if name.startswith("x-long-name-")] == [[first, "a"], [second, "b"]]
