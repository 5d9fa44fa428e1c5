"""What Belfry calls itself to clients, and what they call their connections."""

from contextlib import closing

import pytest

from amqp091.client import Connection
from amqp091.raw import Raw
from amqp10.raw import Peer
from api.client import Api
from harness import ROOT


def names_given_by(broker):
    """Over STOMP, AMQP 0-9-1 and AMQP 1.0."""
    with closing(Raw(broker.amqp_port)) as client:
        start = client.start().server_properties
    peer = Peer(broker.amqp_port)
    opened = peer.open().properties
    peer.drop()
    return [broker.stomp().connected["server"], *(f"{each['product']}/{each['version']}" for each in (start, opened))]


def test_belfry_answers_as_itself(broker):
    assert names_given_by(broker) == [f"Belfry/{Api(broker).get('/overview')['version']}"] * 3


def test_every_protocol_answers_as_the_configured_broker(start_broker):
    assert names_given_by(start_broker('answer_as = "Other/1.2.3"')) == ["Other/1.2.3"] * 3


@pytest.mark.parametrize(("preset", "name"), [("activemq", "ActiveMQ/6.3.3"), ("rabbitmq", "RabbitMQ/4.2.5")])
def test_a_preset_answers_as_its_broker(start_broker, preset, name):
    assert names_given_by(start_broker((ROOT / "config" / f"{preset}.toml").read_text())) == [name] * 3


def test_a_connection_is_listed_and_found_by_its_name(broker):
    broker.stomp()
    with closing(Connection(broker.amqp_port, client_properties={"connection_name": "billing-1"})):
        api = Api(broker)
        assert [each["name"] for each in api.get("/connections")["items"]] == [None, "billing-1"]
        assert [each["protocol"] for each in api.get("/connections", search="billing")["items"]] == ["amqp091"]
