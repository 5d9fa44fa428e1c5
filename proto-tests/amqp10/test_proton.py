"""Qpid Proton for Python, as applications use it."""

import random
import threading
import uuid

import pytest
from proton import Delivery, Message, int32, symbol, timestamp, ulong
from proton.handlers import MessagingHandler, TransactionHandler
from proton.reactor import Container, Copy, DurableSubscription, Selector
from proton.utils import LinkDetached, SendException, SyncRequestResponse

from harness import DEADLINE, now_ms


def take(receiver):
    message = receiver.receive()
    receiver.accept()
    return message


@pytest.mark.parametrize(
    "options", [{}, {"user": "u", "password": "p", "allow_insecure_mechs": True}, {"sasl_enabled": False}], ids=str
)
def test_with_and_without_a_login(connect, options):
    connection = connect(**options)
    connection.create_sender("q").send(Message("a"))
    assert take(connection.create_receiver("q")).body == "a"


def test_bodies_and_fields_come_back_as_they_went(proton):
    sender, receiver = proton.create_sender("q"), proton.create_receiver("q")
    fields = {
        "id": uuid.uuid4(),
        "correlation_id": ulong(7),
        "subject": "s",
        "priority": 200,
        "durable": True,
        "group_id": "g",
        "properties": {"int": int32(1), "time": timestamp(5), "none": None},
        "annotations": {symbol("x-opt-mine"): [1, 2]},
    }
    for body in [None, "text", 1.5, ["a", {"b": [True]}], {"k": symbol("v")}]:
        sender.send(Message(body, instructions={symbol("x-opt-hop"): 1}, **fields))
        received = take(receiver)
        assert (received.body, received.instructions) == (body, None)
        assert {name: getattr(received, name) for name in fields} == fields


def test_a_large_message(proton):
    body = random.Random(1).randbytes(5_000_000)
    proton.create_sender("q").send(Message(body, durable=True))
    assert bytes(take(proton.create_receiver("q")).body) == body


def test_release_and_reject(proton):
    proton.create_sender("q").send(Message("a"))
    receiver = proton.create_receiver("q")
    for delivered in (True, False):
        assert receiver.receive().delivery_count == 0
        receiver.release(delivered)
    receiver.receive()
    receiver.reject()
    assert take(proton.create_receiver("DLQ.q")).body == "a"


def test_selector_and_browser(proton):
    sender = proton.create_sender("q")
    for size in range(3):
        sender.send(Message(size, properties={"size": size}))
    browser = proton.create_receiver("q", name="browser", options=Copy())
    assert [browser.receive().body for _ in range(3)] == [0, 1, 2]
    assert take(proton.create_receiver("q", name="picky", options=Selector("size = 2"))).body == 2
    with pytest.raises(LinkDetached, match="position"):
        proton.create_receiver("q", name="wrong", options=Selector("size ="))


def test_durable_subscription(connect):
    def subscribe():
        container = Container()
        container.container_id = "app"
        connection = connect(container=container)
        return connection, connection.create_receiver("topic://t", name="s", options=DurableSubscription())

    subscribe()[0].close()
    connect().create_sender("topic://t").send(Message("while away"))
    assert take(subscribe()[1]).body == "while away"


def test_request_and_response(connect):
    server = connect()
    requests, relay = server.create_receiver("requests"), server.create_sender(None)

    def respond():
        request = take(requests)
        relay.send(Message(request.body.upper(), address=request.reply_to, correlation_id=request.correlation_id))

    responder = threading.Thread(target=respond)
    responder.start()
    assert SyncRequestResponse(connect(), "requests").call(Message("ping")).body == "PING"
    responder.join()


@pytest.mark.parametrize(
    "annotation",
    [
        lambda due: {"x-opt-delivery-delay": 400},
        lambda due: {"x-opt-delivery-time": due},
        lambda due: {"x-opt-delivery-time": timestamp(due)},
        lambda due: {"x-opt-scheduled-enqueue-time": timestamp(due)},
    ],
    ids=["delay", "time", "time as timestamp", "enqueue time"],
)
def test_an_annotation_delays_a_message(proton, annotation):
    sender, receiver = proton.create_sender("q"), proton.create_receiver("q")
    due = now_ms() + 400
    sender.send(Message("later", annotations={symbol(name): value for name, value in annotation(due).items()}))
    assert take(receiver).body == "later"
    assert now_ms() >= due


@pytest.mark.parametrize(
    "annotations",
    [{"x-opt-delivery-period": 50, "x-opt-delivery-repeat": 1}, {"x-opt-delivery-cron": "* * * * * ?"}],
    ids=str,
)
def test_annotations_repeat_a_message(proton, annotations):
    proton.create_sender("q").send(
        Message("tick", annotations={symbol(name): value for name, value in annotations.items()})
    )
    receiver = proton.create_receiver("q")
    copies = [take(receiver) for _ in range(2)]
    assert [copy.annotations["x-opt-occurrence"] for copy in copies] == [1, 2]
    assert not any(copy.properties or annotations.keys() & copy.annotations.keys() for copy in copies)


def test_a_bad_schedule_is_rejected(proton):
    with pytest.raises(SendException) as refusal:
        proton.create_sender("q").send(Message("a", properties={"AMQ_SCHEDULED_CRON": "never"}))
    assert refusal.value.state == Delivery.REJECTED


class Mover(MessagingHandler, TransactionHandler):
    """Moves one message from `in` to `out`, in a transaction that it aborts and then in one that it commits."""

    def __init__(self, url):
        super().__init__(prefetch=0, auto_accept=False)
        self.url, self.events = url, []

    def on_start(self, event):
        self.container = event.container
        self.connection = self.container.connect(self.url, reconnect=False)
        self.receiver = self.container.create_receiver(self.connection, "in")
        self.sender = self.container.create_sender(self.connection, "out")
        self.deadline = self.container.schedule(DEADLINE, self)
        self.container.declare_transaction(self.connection, handler=self)

    def on_transaction_declared(self, event):
        self.transaction = event.transaction
        self.receiver.flow(1)

    def on_message(self, event):
        self.transaction.accept(event.delivery)
        self.transaction.send(self.sender, Message(f"{event.message.body} after {self.events}"))
        self.transaction.commit() if self.events else self.transaction.abort()

    def on_transaction_aborted(self, event):
        self.events.append("aborted")
        self.container.declare_transaction(self.connection, handler=self)

    def on_transaction_committed(self, event):
        self.events.append("committed")
        self.deadline.cancel()
        self.connection.close()

    def on_timer_task(self, event):
        self.container.stop()


def test_transactions(broker, client):
    client.send("/queue/in", "a")
    mover = Mover(f"amqp://127.0.0.1:{broker.amqp_port}")
    Container(mover).run()
    assert mover.events == ["aborted", "committed"]
    assert [frame.text for frame in client.browse("/queue/out")] == ["a after ['aborted']"]
    assert client.browse("/queue/in") == []
