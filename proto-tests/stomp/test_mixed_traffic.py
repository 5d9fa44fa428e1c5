"""Everything at once on a paged queue, chosen by a seed. In the end each message is done once, and nothing is stuck."""

import random

import pytest

from harness import policy

COUNT = 1500
SELECTORS = [None, None, "colour = 'red'", "colour <> 'red'", "n > 700"]
CONFIG = '[limits]\nqueue_memory = "32KiB"\n' + policy(max_delivery_attempts=0, retry_delays=["0s", "20ms"])


class Traffic:
    def __init__(self, broker, seed):
        self.broker, self.rng = broker, random.Random(seed)
        self.sent, self.seen, self.done = 0, set(), []
        self.connect()

    def connect(self):
        self.client = self.broker.stomp()
        self.subscriptions, self.held = [], []

    def headers(self, n):
        group = self.rng.choice([None, None, "g", "h"])
        if group:
            return {"n": n, "colour": "blue", "JMSXGroupID": group}
        return {"n": n, "colour": self.rng.choice(["red", "blue"]), "priority": self.rng.choice([1, 4, 9])}

    def send(self):
        batch = range(self.sent, min(self.sent + self.rng.randint(1, 60), COUNT))
        sizes = [self.rng.choice([100] * 50 + [70_000]) for _ in batch]
        self.client.send_many("/queue/a", [(f"{n:<{s}}", self.headers(n)) for n, s in zip(batch, sizes, strict=True)])
        self.sent = batch.stop

    def subscribe(self, selectors=SELECTORS):
        terms = {"selector": self.rng.choice(selectors), "prefetch": self.rng.choice([1, 5, 40])}
        self.subscriptions.append(self.client.subscribe("/queue/a", ack="client-individual", **terms))

    def unsubscribe(self):
        if self.subscriptions:
            gone = self.subscriptions.pop(0)
            self.held = [message for message in self.held if message["subscription"] != gone]
            self.client.unsubscribe(gone)

    def collect(self):
        while self.client.inbox:
            message = self.client.receive()
            n = int(message.text)
            assert n not in self.done, f"{n} came after its ack"
            assert message.redelivered or n not in self.seen, f"{n} came again unmarked"
            self.seen.add(n)
            if message["subscription"] in self.subscriptions:
                assert n not in (int(other.text) for other in self.held), f"{n} is out twice"
                self.held.append(message)

    def settle(self, failure_rate=0.2):
        self.collect()
        transaction = self.client.begin() if self.rng.random() < 0.3 else None
        batch, self.held = self.held[:20], self.held[20:]
        for message in batch:
            if self.rng.random() < failure_rate:
                self.client.nack(message, transaction=transaction)
            else:
                self.client.ack(message, transaction=transaction)
                self.done.append(int(message.text))
        if transaction:
            self.client.commit(transaction)

    def reconnect(self):
        self.collect()
        self.client.close()
        self.connect()

    def restart(self):
        self.collect()
        self.broker.restart(kill=self.rng.random() < 0.5)
        self.connect()


@pytest.mark.parametrize("seed", range(3))
def test_every_message_is_processed_once_and_none_is_stuck(start_broker, seed):
    broker = start_broker(CONFIG)
    traffic = Traffic(broker, seed)
    steps = {
        traffic.send: 25,
        traffic.settle: 45,
        traffic.subscribe: 15,
        traffic.unsubscribe: 10,
        traffic.reconnect: 3,
        traffic.restart: 2,
    }
    while traffic.sent < COUNT:
        traffic.rng.choices(list(steps), list(steps.values()))[0]()
    traffic.subscribe([None])
    while len(traffic.done) < COUNT:
        if not traffic.held and not traffic.client.inbox:
            traffic.client.inbox.append(traffic.client.receive())
        traffic.settle(failure_rate=0.05)
    assert sorted(traffic.done) == list(range(COUNT))
    broker.wait_for_metric("belfry_queue_messages", 0, queue="a")
    broker.restart(kill=True)
    assert broker.metric("belfry_queue_messages", queue="a") == broker.metric("belfry_queue_bytes", queue="a") == 0
