"""Thin wrappers around pika for the steps that many tests repeat."""

import contextlib
import time
import uuid
from dataclasses import dataclass, field

import pika
import pytest
from pika.exceptions import AMQPError, ChannelClosedByBroker, ConnectionClosedByBroker

from harness import DEADLINE, now_ms, wait_until


def unique():
    return f"n{uuid.uuid4().hex[:12]}"


def arguments(given):
    """Spells `message_ttl=5` as `{"x-message-ttl": 5}`."""
    return {"x-" + name.replace("_", "-"): value for name, value in given.items()}


@contextlib.contextmanager
def closes_channel(code, text=""):
    with pytest.raises(ChannelClosedByBroker) as closed:
        yield
    assert closed.value.reply_code == code, closed.value
    assert text in closed.value.reply_text


@contextlib.contextmanager
def closes_connection(code):
    with pytest.raises(ConnectionClosedByBroker) as closed:
        yield
    assert closed.value.reply_code == code, closed.value


@dataclass
class Delivery:
    method: object
    properties: pika.BasicProperties
    body: bytes
    received_at: int = field(default_factory=now_ms)

    @property
    def tag(self):
        return self.method.delivery_tag

    @property
    def text(self):
        return self.body.decode()

    @property
    def headers(self):
        return self.properties.headers or {}


def texts(deliveries):
    return [delivery.text for delivery in deliveries]


class Connection:
    def __init__(self, port, **parameters):
        timeouts = {"socket_timeout": DEADLINE, "stack_timeout": DEADLINE}
        self.pika = pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port, **timeouts, **parameters))

    def channel(self, confirms=True):
        channel = Channel(self, self.pika.channel())
        if confirms:
            channel.confirm_delivery()
        return channel

    def wait_until(self, probe, what):
        deadline = time.monotonic() + DEADLINE
        while not probe():
            assert time.monotonic() < deadline, f"waited in vain for {what}"
            self.pika.process_data_events(0.02)

    def close(self):
        self.pika.close()

    def discard(self):
        with contextlib.suppress(AMQPError):
            self.close()


class Channel:
    """Has all of a pika channel's own methods too."""

    def __init__(self, connection, channel):
        self.connection = connection
        self._channel = channel

    def __getattr__(self, name):
        return getattr(self._channel, name)

    def queue(self, name=None, *, durable=True, exclusive=False, auto_delete=False, **given):
        name = unique() if name is None else name
        return self.queue_declare(name, False, durable, exclusive, auto_delete, arguments(given)).method.queue

    def exchange(self, kind, name=None, **options):
        name = name or unique()
        self.exchange_declare(name, kind, **options)
        return name

    def bound_queue(self, exchange, key="", arguments=None):
        queue = self.queue()
        self.queue_bind(queue, exchange, key, arguments)
        return queue

    def publish(self, key, *bodies, exchange="", mandatory=False, **properties):
        for body in bodies:
            self.basic_publish(exchange, key, body, pika.BasicProperties(**properties), mandatory)

    def count(self, queue):
        return self.queue_declare(queue, passive=True).method.message_count

    def wait_for_count(self, queue, count):
        wait_until(lambda: self.count(queue) == count, lambda: f"{count} messages, not {self.count(queue)}")

    def exists(self, queue):
        """Asks without a declare, which would count as a use of the queue."""
        channel = self.connection.channel(confirms=False)
        try:
            channel.queue_bind(queue, "amq.direct", "probe")
        except ChannelClosedByBroker as closed:
            assert closed.reply_code in (404, 405), closed
            return closed.reply_code == 405
        channel.close()
        return True

    def round_trip(self):
        """Returns once the broker has read all that was sent, and raises if that closed the channel."""
        self.exchange_declare("amq.direct", passive=True)

    def poll(self, queue, auto_ack=False):
        method, properties, body = self.basic_get(queue, auto_ack)
        return method and Delivery(method, properties, body)

    def get(self, queue, auto_ack=False):
        return wait_until(lambda: self.poll(queue, auto_ack), f"a message in {queue}")

    def drain(self, queue):
        return list(iter(lambda: self.poll(queue, auto_ack=True), None))

    def consumer(self, queue, **options):
        return Consumer(self, queue, **options)


class Consumer:
    def __init__(self, channel, queue, **options):
        self.channel = channel
        self.inbox = []
        self.tag = channel.basic_consume(queue, lambda _, *message: self.inbox.append(Delivery(*message)), **options)

    def take(self, count):
        self.channel.connection.wait_until(lambda: len(self.inbox) >= count, f"{count} deliveries")
        taken, self.inbox[:] = self.inbox[:count], self.inbox[count:]
        return taken

    def receive(self):
        return self.take(1)[0]
