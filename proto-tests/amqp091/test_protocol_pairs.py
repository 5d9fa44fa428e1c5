"""Every protocol's messages reach every protocol's consumers, and virtual hosts keep them apart."""

import contextlib
import uuid
from dataclasses import dataclass, field

import proton
import pytest
from proton.utils import BlockingConnection

from harness import DEADLINE, now_ms

from .client import Connection, texts


@dataclass
class CommonMessage:
    """The fields that all three protocols have. STOMP has only text, so properties are compared as text."""

    body: bytes
    properties: dict = field(default_factory=dict)
    content_type: str | None = None
    correlation_id: str | None = None
    subject: str | None = None
    priority: int | None = None
    persistent: bool = True
    group: str | None = None
    reply_to: str | None = field(default=None, compare=False)
    redelivered: bool = False
    failures: int = 0


def as_text(properties):
    return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in properties.items()}


class Stomp:
    def __init__(self, broker, host="/"):
        self.client = broker.stomp({"host": host})
        self.close = self.client.close

    def send(self, address, letter):
        headers = {
            "content-type": letter.content_type,
            "correlation-id": letter.correlation_id,
            "type": letter.subject,
            "priority": letter.priority,
            "persistent": letter.persistent,
            "JMSXGroupID": letter.group,
            "reply-to": letter.reply_to,
        }
        self.client.send(address, letter.body, headers | letter.properties)

    def listen(self, address):
        self.client.subscribe(address, ack="client-individual")

    def listen_for_replies(self):
        self.listen("/temp-queue/replies")
        return "/temp-queue/replies"

    def receive(self):
        self.last = self.client.receive()
        headers = self.last.headers
        return CommonMessage(
            self.last.body,
            headers,
            headers.get("content-type"),
            headers.get("correlation-id"),
            headers.get("type"),
            int(headers.get("priority", 4)),
            headers.get("persistent") == "true",
            headers.get("JMSXGroupID"),
            headers.get("reply-to"),
            self.last.redelivered,
            int(headers.get("JMSXDeliveryCount", 1)) - 1,
        )

    def settle(self, done):
        (self.client.ack if done else self.client.nack)(self.last)


class Amqp10:
    def __init__(self, broker, host="/"):
        self.connection = BlockingConnection(f"127.0.0.1:{broker.amqp_port}", timeout=DEADLINE, virtual_host=host)
        self.close = self.connection.close

    def send(self, address, letter):
        message = proton.Message(
            letter.body,
            inferred=True,
            properties=letter.properties,
            correlation_id=letter.correlation_id,
            subject=letter.subject,
            priority=letter.priority or 4,
            durable=letter.persistent,
            group_id=letter.group,
            reply_to=letter.reply_to,
        )
        if letter.content_type:
            message.content_type = letter.content_type
        sender = self.connection.create_sender(address)
        sender.send(message)
        sender.close()

    def listen(self, address):
        self.receiver = self.connection.create_receiver(address, credit=10)

    def listen_for_replies(self):
        self.receiver = self.connection.create_receiver(None, credit=10, dynamic=True)
        return self.receiver.link.remote_source.address

    def receive(self):
        message = self.receiver.receive()
        return CommonMessage(
            message.body.encode() if isinstance(message.body, str) else bytes(message.body or b""),
            as_text(message.properties or {}),
            message.content_type,
            message.correlation_id,
            message.subject,
            message.priority,
            message.durable,
            message.group_id,
            message.reply_to,
            message.delivery_count > 0,
            message.delivery_count,
        )

    def settle(self, done):
        self.receiver.fetcher.unsettled[0].local.failed = not done
        self.receiver.settle(proton.Delivery.ACCEPTED if done else proton.Delivery.MODIFIED)


class Amqp091:
    def __init__(self, broker, host="/"):
        self.channel = Connection(broker.amqp_port, virtual_host=host).channel()
        self.close = self.channel.connection.discard

    def send(self, address, letter):
        self.channel.publish(
            address,
            letter.body,
            headers=letter.properties | ({"JMSXGroupID": letter.group} if letter.group else {}),
            content_type=letter.content_type,
            correlation_id=letter.correlation_id,
            type=letter.subject,
            priority=letter.priority,
            delivery_mode=2 if letter.persistent else 1,
            reply_to=letter.reply_to,
        )

    def listen(self, address):
        self.consumer = self.channel.consumer(self.channel.queue(address))

    def listen_for_replies(self):
        self.consumer = self.channel.consumer("amq.rabbitmq.reply-to", auto_ack=True)
        return "amq.rabbitmq.reply-to"

    def receive(self):
        self.last = self.consumer.receive()
        properties, headers = self.last.properties, self.last.headers
        return CommonMessage(
            self.last.body,
            as_text(headers),
            properties.content_type,
            properties.correlation_id,
            properties.type,
            properties.priority,
            properties.delivery_mode == 2,
            headers.get("JMSXGroupID"),
            properties.reply_to,
            self.last.method.redelivered,
            headers.get("x-delivery-count", 0),
        )

    def settle(self, done):
        (self.channel.basic_ack if done else self.channel.basic_nack)(self.last.tag)


PROTOCOLS = [Stomp, Amqp10, Amqp091]


@pytest.fixture
def client_for():
    with contextlib.ExitStack() as cleanup:
        yield lambda protocol, *target: cleanup.enter_context(contextlib.closing(protocol(*target)))


def body_and_properties(producer, consumer, queue):
    properties = {"text": "zwölf: a\nb", "number": -(2**40), "flag": True}
    for body, content_type, persistent in [
        (bytes(range(256)) * 1000, "application/octet-stream", True),
        ("zwölf".encode(), "text/plain", False),
        (b"", "application/x-empty", True),
    ]:
        sent = CommonMessage(body, properties, content_type, "c-1", "order", 7, persistent, "g")
        producer.send(queue, sent)
        got = consumer.receive()
        consumer.settle(done=True)
        got.properties = {name: got.properties.get(name) for name in properties}
        sent.properties = as_text(properties)
        assert got == sent


def reply_to_a_queue(producer, consumer, queue):
    producer.listen(f"{queue}.replies")
    round_trip(producer, consumer, queue, f"{queue}.replies")


def reply_to_a_temporary_queue(producer, consumer, queue):
    round_trip(producer, consumer, queue, producer.listen_for_replies())


def round_trip(producer, consumer, queue, reply_to):
    producer.send(queue, CommonMessage(b"ping", correlation_id="c-2", reply_to=reply_to))
    request = consumer.receive()
    consumer.send(request.reply_to, CommonMessage(b"pong", correlation_id=request.correlation_id))
    reply = producer.receive()
    assert (reply.body, reply.correlation_id) == (b"pong", "c-2")


def redelivery(producer, consumer, queue):
    producer.send(queue, CommonMessage(b"again", {"mine": "kept"}))
    for failures in range(3):
        got = consumer.receive()
        assert (got.body, got.properties["mine"]) == (b"again", "kept")
        assert (got.redelivered, got.failures) == (failures > 0, failures)
        consumer.settle(done=failures == 2)


def scheduling(producer, consumer, queue):
    sent = now_ms()
    schedule = {"AMQ_SCHEDULED_DELAY": 150, "AMQ_SCHEDULED_PERIOD": 50, "AMQ_SCHEDULED_REPEAT": 1}
    producer.send(queue, CommonMessage(b"later", {**schedule, "BELFRY_JOB_ID": queue}))
    for occurrence in (1, 2):
        got = consumer.receive()
        assert now_ms() >= int(got.properties["BELFRY_DUE_TIME"]) >= sent + 100 + 50 * occurrence
        assert got.body == b"later"
        assert (got.properties["scheduledJobId"], got.properties["BELFRY_OCCURRENCE"]) == (queue, str(occurrence))
        assert not got.properties.keys() & schedule.keys()


@pytest.mark.parametrize(
    "story", [body_and_properties, reply_to_a_queue, reply_to_a_temporary_queue, redelivery, scheduling]
)
@pytest.mark.parametrize("consuming", PROTOCOLS)
@pytest.mark.parametrize("producing", PROTOCOLS)
def test_pair(belfry, client_for, name, producing, consuming, story):
    consumer = client_for(consuming, belfry)
    consumer.listen(name)
    story(client_for(producing, belfry), consumer, name)


def test_property_types_survive_between_the_two_amqps(belfry, client_for, channel, queue):
    other = client_for(Amqp10, belfry)
    properties = {"int": 5, "long": -(2**40), "flag": False, "bytes": b"\xff", "nothing": None}
    other.send(queue, CommonMessage(b"", properties))
    assert channel.get(queue, auto_ack=True).headers == properties
    other.listen(queue)
    channel.publish(queue, "", headers=properties)
    assert other.receiver.receive().properties == properties


def test_what_0_9_1_cannot_hold_is_converted(belfry, client_for, channel, queue):
    message = proton.Message({"n": [1, None, "a"]}, id="i" * 300, correlation_id=b"\xff\0", ttl=600)
    client_for(Amqp10, belfry).connection.create_sender(queue).send(message)
    got = channel.get(queue)
    assert (got.body, got.properties.content_type) == (b'{"n":[1,null,"a"]}', "application/json")
    assert (got.properties.message_id, got.headers["x-message-id"]) == (None, "i" * 300)
    assert (got.properties.correlation_id, got.properties.expiration) == (b"\xff\0", "600000")


@pytest.mark.parametrize(("protocol", "prefix"), [(Stomp, "/exchange"), (Amqp10, "/exchanges")])
def test_exchanges_have_addresses_in_the_other_protocols(belfry, client_for, channel, protocol, prefix):
    exchange = channel.exchange("topic")
    queue = channel.bound_queue(exchange, "order.#")
    other = client_for(protocol, belfry)
    other.send(f"{prefix}/{exchange}/order.1", CommonMessage(b"in"))
    got = channel.get(queue)
    assert (got.text, got.method.exchange, got.method.routing_key) == ("in", exchange, "order.1")
    other.listen(f"{prefix}/{exchange}/news.*")
    channel.publish("news.1", "out", exchange=exchange, mandatory=True)
    assert other.receive().body == b"out"


@pytest.mark.parametrize("protocol", [Stomp, Amqp10])
def test_a_topic_is_a_key_on_amq_topic(belfry, client_for, channel, name, protocol):
    queue = channel.bound_queue("amq.topic", f"{name}.*")
    other = client_for(protocol, belfry)
    other.listen(f"/topic/{name}.>")
    other.send(f"/topic/{name}.a", CommonMessage(b"in"))
    channel.publish(f"{name}.b", "out", exchange="amq.topic")
    assert [other.receive().body, other.receive().body] == [b"in", b"out"]
    assert texts(channel.drain(queue)) == ["in", "out"]


@pytest.mark.usefixtures("belfry")
def test_every_spelling_of_a_queue_is_one_queue(channel, queue):
    assert channel.queue(f"/queue/{queue}") == f"/queue/{queue}"
    channel.publish(f"queue://{queue}", "a")
    assert texts(channel.drain(f"/queues/{queue}")) == ["a"]


def test_queues_of_one_name_in_two_virtual_hosts_never_meet(start_broker, client_for, connect_to):
    hosts = ["/", "shop", "mail"]
    broker = start_broker('virtual_hosts = ["shop", "mail"]')
    for host in hosts:
        channel = connect_to(broker, virtual_host=host).channel()
        channel.queue("celery")
        for protocol in PROTOCOLS:
            with contextlib.closing(protocol(broker, host)) as producer:
                producer.send("celery", CommonMessage(host.encode()))
    broker.restart(kill=True)
    for host, protocol in zip(hosts, PROTOCOLS, strict=True):
        assert broker.metric("belfry_queue_messages", vhost=host, queue="celery") == 3
        consumer = client_for(protocol, broker, host)
        consumer.listen("celery")
        assert [consumer.receive().body for _ in PROTOCOLS] == [host.encode()] * 3


@pytest.mark.parametrize("correlation", [uuid.UUID(int=7), proton.ulong(7), "text"])
def test_an_echoed_correlation_id_has_its_type_again(belfry, channel, name, correlation):
    with contextlib.closing(BlockingConnection(f"amqp://127.0.0.1:{belfry.amqp_port}", timeout=DEADLINE)) as amqp:
        replies = amqp.create_receiver(f"{name}.replies")
        amqp.create_sender(name).send(proton.Message("ping", correlation_id=correlation))
        channel.publish(f"{name}.replies", "pong", correlation_id=channel.get(name).properties.correlation_id)
        assert replies.receive().correlation_id == correlation
