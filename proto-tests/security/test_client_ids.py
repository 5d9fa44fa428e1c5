"""Client ids and the names of subscriptions are each user's own."""

import pytest
from proton import Message
from proton.reactor import Container, DurableSubscription

from amqp10.raw import SASL, Peer
from api.client import Api, at
from harness import login, password, refused, texts, user

DURABLE = {"activemq.subscriptionName": "s"}
EVERYTHING = {"send": [">"], "receive": [">"], "manage": [">"]}


@pytest.fixture
def config():
    return users()


def users():
    return user("ann", send=["t"], receive=["t"]) + user("bob", **EVERYTHING) + user("eve", receive=["u"])


def test_two_users_can_have_one_client_id_but_one_user_cannot_have_it_twice(stomp):
    stomp("bob", client_id="c")
    stomp("ann", client_id="c")
    with refused("already connected"):
        stomp("ann", client_id="c")


@pytest.mark.parametrize(
    "headers",
    [DURABLE, DURABLE | {"shared": True}, {"id": "0", "durable": True, "auto-delete": False}],
    ids=["durable", "shared", "rabbitmq"],
)
def test_each_user_has_its_own_subscription_of_a_name(broker, stomp, headers):
    for name in ("bob", "ann"):
        client = stomp(name, client_id="c")
        client.subscribe("/topic/t", headers)
        client.disconnect()
    stomp("ann").send("/topic/t", "for both")
    broker.restart()
    for name in ("bob", "ann"):
        client = stomp(name, client_id="c")
        client.subscribe("/topic/t", headers)
        assert client.receive().text == "for both"


def test_an_amqp_1_0_container_id_does_not_clash_with_another_users_client_id(stomp, amqp10):
    stomp("bob", client_id="c").subscribe("/topic/t", DURABLE)
    container = Container()
    container.container_id = "c"
    ann = amqp10("ann", container=container)
    receiver = ann.create_receiver("topic://t", name="s", options=DurableSubscription())
    ann.create_sender("topic://t").send(Message("hers"))
    assert receiver.receive().body == "hers"


def test_an_operator_can_tell_two_users_subscriptions_of_one_name_apart(broker, stomp):
    stomp("eve", client_id="c").subscribe("/topic/u", DURABLE)
    stomp("ann", client_id="c").subscribe("/topic/t", DURABLE)
    ann = Api(broker, "ann")
    assert [item["queue"] for item in ann.items("/subscriptions")] == ["subscription:c:s@ann"]
    assert ann.messages("subscription:c:s@ann") == []
    ann.error(403, "GET", f"{at('subscription:c:s')}/messages")


@pytest.mark.parametrize("was_made_with_login", [True, False])
def test_no_local_keeps_its_backlog_and_its_meaning_when_users_come(start_broker, was_made_with_login):
    broker = start_broker(users() if was_made_with_login else "")
    no_local = DURABLE | {"no-local": True}
    broker.stomp(login("ann") | {"client-id": "c"}).subscribe("/topic/t", no_local, ack="client")
    broker.stomp(login("bob")).send("/topic/t", "backlog")
    broker.restart(config=users())
    ann = broker.stomp(login("ann") | {"client-id": "c"})
    ann.send("/topic/t", "her own")
    broker.stomp(login("bob") | {"client-id": "c" if was_made_with_login else "d"}).send("/topic/t", "bob's")
    ann.subscribe("/topic/t", no_local)
    assert texts(ann.take(2)) == ["backlog", "bob's"]


def test_a_login_cannot_ask_to_act_for_another_user(broker, cleanup):
    peer = Peer(broker.amqp_port)
    cleanup.callback(peer.drop)
    peer.write(SASL)
    assert peer.read_bytes(8) == SASL
    peer.post("sasl_init", mechanism="PLAIN", initial_response=f"bob\0ann\0{password('ann')}".encode())
    assert peer.expect("sasl_outcome").code == 1
