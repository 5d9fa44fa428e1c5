"""Ann has `a.>`, Bob has `b.>`, and neither gets at what is the other's."""

import pytest
from proton import Delivery, Message
from proton.utils import LinkDetached, SendException

from amqp091.client import closes_channel
from amqp091.client import texts as bodies
from harness import MANAGEMENT, Refused, manage, refused, texts, user

LATER = {"AMQ_SCHEDULED_DELAY": 3_600_000}
DURABLE = {"activemq.subscriptionName": "s"}


def own(*patterns):
    return {"send": patterns, "receive": patterns, "manage": patterns}


@pytest.fixture
def config():
    return (
        user("ann", **own("a.>", "Consumer.ann.>"))
        + user("bob", **own("b.>"))
        + user("writer", send=["a.>"])
        + user("reader", receive=["a.>"])
        + user("root", **own(">"))
    )


@pytest.mark.parametrize(
    "destination",
    [
        "/queue/b.x",
        "/topic/b.x",
        "/topic/subscription:x.b",
        "/topic/amq.gen-x.b",
        "/queue/a.x,/queue/b.x",
        "/topic/a.x::b.x",
        "/exchange/amq.topic/b.x",
        "/exchange//b.x",
        "/exchange/amq.direct/a.x",
        "/queue/Consumer.ann.VirtualTopic.b",
    ],
)
def test_every_way_to_name_a_destination_is_checked(stomp, destination):
    ann, bob = stomp("ann"), stomp("bob")
    bob.subscribe("/queue/b.x")
    for headers in ({}, LATER):
        with refused("access refused: user 'ann'"):
            ann.send(destination, "x", headers)
    with refused("access refused: user 'ann'"):
        ann.subscribe(destination)
    assert bob.drain("/queue/b.x") == ann.browse("/queue/a.x") == []


@pytest.mark.parametrize("kind", ["queue", "topic"])
def test_a_wildcard_must_stay_within_the_rights(stomp, kind):
    ann = stomp("ann")
    for pattern in (">", "*.x", "#", "#.a"):
        with refused("no right to receive"):
            ann.subscribe(f"/{kind}/{pattern}")
    ann.subscribe(f"/{kind}/a.*")
    ann.send(f"/{kind}/a.x", "mine")
    assert ann.receive().text == "mine"


def test_sending_receiving_and_managing_are_separate(stomp, amqp091):
    stomp("writer").send("/queue/a.x", "x")
    with refused("no right to receive"):
        stomp("writer").browse("/queue/a.x")
    with refused("no right to send"):
        stomp("reader").send("/queue/a.x", "y")
    with closes_channel(403):
        amqp091("writer").basic_get("a.x")
    for name in ("reader", "writer"):
        for verb in ("queue_purge", "queue_delete"):
            with closes_channel(403, "no right to manage"):
                getattr(amqp091(name), verb)("a.x")
    assert amqp091("ann").queue_purge("a.x").method.message_count == 1


def test_a_refused_send_fails_its_transaction(stomp):
    ann = stomp("ann")
    transaction = ann.begin()
    ann.send("/queue/a.x", "x", transaction=transaction)
    with pytest.raises(Refused):
        ann.send("/queue/b.x", "x", transaction=transaction)
    with refused("access refused"):
        ann.commit(transaction)


def test_amqp10_links_and_the_relay_are_checked(amqp10):
    ann = amqp10("ann")
    for attach in (ann.create_sender, ann.create_receiver):
        with pytest.raises(LinkDetached, match="unauthorized-access"):
            attach("b.x")
    relay = ann.create_sender(None)
    for forbidden in (Message(address="b.x"), Message(address="a.x", user_id=b"bob")):
        with pytest.raises(SendException) as rejected:
            relay.send(forbidden)
        assert rejected.value.state == Delivery.REJECTED
    relay.send(Message(address="a.x", user_id=b"ann"))


@pytest.mark.parametrize(
    "attempt",
    [
        lambda channel: channel.publish("a.q", "x", headers={"CC": ["b.q"]}),
        lambda channel: channel.publish("a.q", "x", exchange="amq.topic", headers={"BCC": ["b.q"]}),
        lambda channel: channel.publish("a.q", "x", exchange="b.e"),
        lambda channel: channel.queue("b.new"),
        lambda channel: channel.count("b.q"),
        lambda channel: channel.queue("a.new", dead_letter_exchange="b.e"),
        lambda channel: channel.queue("a.new", dead_letter_exchange="", dead_letter_routing_key="b.q"),
        lambda channel: channel.queue("", dead_letter_exchange=""),
        lambda channel: channel.queue("Consumer.ann.VirtualTopic.b"),
        lambda channel: channel.exchange("direct", "b.new"),
        lambda channel: channel.exchange("direct", "a.new", arguments={"alternate-exchange": "b.e"}),
        lambda channel: channel.exchange("direct", "a.new", arguments={"alternate-exchange": "amq.topic"}),
        lambda channel: channel.exchange_delete("b.e"),
        lambda channel: channel.queue_bind("a.q", "b.e", "k"),
        lambda channel: channel.queue_bind("b.q", "a.e", "k"),
        lambda channel: channel.queue_bind("a.q", "amq.topic", "#"),
        lambda channel: channel.queue_unbind("b.q", "b.e", "k"),
        lambda channel: channel.exchange_bind("a.e", "b.e", "k"),
        lambda channel: channel.exchange_bind("b.e", "a.e", "k"),
        lambda channel: channel.exchange_bind("amq.topic", "a.e", "k"),
    ],
)
def test_no_route_leads_into_or_out_of_anothers_names(amqp091, attempt):
    ann, bob = amqp091("ann"), amqp091("bob")
    for channel, prefix in ((ann, "a"), (bob, "b")):
        channel.queue_bind(channel.queue(f"{prefix}.q"), channel.exchange("direct", f"{prefix}.e"), "k")
    with closes_channel(403, "access refused: user 'ann'"):
        attempt(ann)
    assert bob.count("b.q") == 0


def test_a_user_routes_within_its_own_names(amqp091):
    ann = amqp091("ann")
    queue = ann.queue("", exclusive=True, dead_letter_exchange="", dead_letter_routing_key="a.dead")
    ann.queue_bind(queue, "amq.topic", "a.#")
    ann.queue("a.dead")
    ann.publish("a.x", "x", exchange="amq.topic")
    ann.basic_reject(ann.get(queue).tag, requeue=False)
    assert ann.get("a.dead").text == "x"


@pytest.mark.parametrize("reply_to", ["/queue/b.x", "b.x", "/topic/b.x", "/queue/a.x,/queue/b.x", "a.x::b.x"])
def test_a_responder_cannot_be_made_to_write_elsewhere(stomp, reply_to):
    with refused("reply-to"):
        stomp("ann").send("/queue/a.requests", "x", {"reply-to": reply_to})


def test_a_property_does_not_pass_for_a_reply_address(stomp, amqp091):
    stomp("ann").send("/queue/a.requests", "x", {"reply-to ": "/queue/b.x"})
    amqp091("ann").publish("a.requests", "x", headers={"reply-to": "/queue/b.x"})
    requests = stomp("reader").browse("/queue/a.requests")
    assert ["/queue/b.x" in request.headers.values() for request in requests] == [False, False]


def test_anyone_may_answer_at_a_temporary_queue_and_only_its_owner_read_it(stomp, amqp091):
    writer, reader = stomp("writer"), stomp("reader")
    writer.send("/queue/a.requests", "ping", {"reply-to": "/temp-queue/mine"})
    [request] = reader.browse("/queue/a.requests")
    with refused("access refused"):
        reader.subscribe(request["reply-to"])
    reader.send(request["reply-to"], "pong")
    assert writer.receive().text == "pong"

    named = amqp091("ann").queue("")
    amqp091("bob").publish(named, "x")
    with closes_channel(403):
        amqp091("bob").basic_get(named)
    assert bodies(amqp091("ann").drain(named)) == ["x"]


@pytest.mark.parametrize("config", [user("ann", **own("*.x"))])
def test_options_cannot_hide_where_a_reply_would_go(stomp):
    with refused("no right to send or receive at reply-to '/queue/secret'"):
        stomp("ann").send("/queue/a.x", "", {"reply-to": "/queue/secret?consumer%2Eselector=.x"})


def test_a_durable_subscription_belongs_to_its_creator_even_after_a_restart(broker, stomp):
    stomp("ann", client_id="c").subscribe("/topic/a.t", DURABLE)
    broker.restart()
    stomp("writer").send("/topic/a.t", "kept")
    for name, topic in (("reader", "/topic/a.t"), ("bob", "/topic/b.t")):
        thief = stomp(name, client_id="c")
        thief.unsubscribe(thief.subscribe(topic, DURABLE), DURABLE)
        assert not thief.inbox
        thief.disconnect()
    ann = stomp("ann", client_id="c")
    ann.subscribe("/topic/a.t", DURABLE)
    assert ann.receive().text == "kept"


def test_a_job_belongs_to_those_who_may_send_to_all_its_destinations(broker, stomp):
    ann, root = stomp("ann"), stomp("root")
    for job, destination in {"hers": "a.x", "his": "b.x", "both": "a.x,b.x"}.items():
        root.send(destination, job, LATER, BELFRY_JOB_ID=job)
    for job in ("his", "both"):
        for action in ("REMOVE", "PAUSE", "RESUME", "FIRE", "RESCHEDULE"):
            with refused("access refused"):
                manage(ann, action, job, **(LATER if action == "RESCHEDULE" else {}))
        with refused("in use for another destination"):
            ann.send("a.x", "replaced", LATER, BELFRY_JOB_ID=job)
    with refused("no right to send"):
        stomp("reader").send(MANAGEMENT, "", {"AMQ_SCHEDULER_ACTION": "BROWSE", "reply-to": "/queue/a.x"})

    ann.subscribe("/queue/a.jobs")
    manage(ann, "BROWSE", **{"reply-to": "/queue/a.jobs"})
    assert texts([ann.receive(), *ann.drain("/queue/a.jobs")]) == ["hers"]
    manage(stomp("reader"), "REMOVEALL")
    assert broker.metric("belfry_scheduled_jobs") == 3
    manage(ann, "REMOVEALL")
    broker.restart(kill=True)
    broker.wait_for_metric("belfry_scheduled_jobs", 2)
    assert broker.metric("belfry_queue_messages", queue="b.x", state="scheduled") == 2


def test_a_wildcard_passes_over_the_queues_of_anothers_virtual_topic(stomp):
    ann, root = stomp("ann"), stomp("root")
    root.send("/queue/Consumer.ann.VirtualTopic.early", "hidden")
    ann.subscribe("/queue/Consumer.ann.>")
    root.send("/queue/Consumer.ann.VirtualTopic.late", "hidden")
    root.send("/queue/Consumer.ann.own", "hers")
    assert texts([ann.receive(), *ann.drain("/queue/Consumer.ann.own")]) == ["hers"]


def test_a_routing_key_does_not_choose_the_dead_letter_queue(broker, stomp, amqp091):
    amqp091("ann").exchange("direct", "a.e")
    ann = stomp("ann", client_id="c")
    ann.subscribe("/exchange/a.e/b.x", DURABLE, ack="client")
    ann.send("/exchange/a.e/b.x", "x")
    ann.nack(ann.receive(), requeue="false")
    broker.wait_for_metric("belfry_queue_messages", 1, queue="DLQ.a.e")


def test_a_link_to_the_scheduler_makes_no_queue(broker, amqp10):
    sender = amqp10("reader").create_sender("ActiveMQ.Scheduler.Management.1")
    sender.send(Message(properties={"AMQ_SCHEDULER_ACTION": "REMOVEALL"}))
    assert broker.samples("belfry_queue_messages") == []
