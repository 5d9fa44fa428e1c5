"""One round of each fault under the mixed load. `make soak` runs many, and times them."""

import pytest

from harness import wait_until
from harness.broker import LONG_LEASE
from harness.postgres import database_url
from reliability.flows import StompToAmqp091
from reliability.rounds import check

from .cluster import SHORT_LEASE
from .load import Ticker

pytestmark = pytest.mark.interop


@pytest.mark.parametrize(
    ("story", "lease"),
    [("kill freeze", "5s"), ("silence reset kill_database", "5s"), ("terminate restart_database promote", LONG_LEASE)],
)
def test_nothing_is_lost_or_repeated(faults, story, lease):
    with faults(lease).under_load() as cluster:
        for fault in story.split():
            cluster.inject(fault)
    assert cluster.check().confirmed > 100


def test_an_occurrence_that_is_enqueued_twice_is_seen(broker, client):
    def tick():
        ticker, before = Ticker(broker), len(client.browse("/queue/ticks"))
        wait_until(lambda: len(client.browse("/queue/ticks")) > before, "a firing")
        return ticker

    tick()
    # Replacing the job starts its numbers again.
    ticker = tick()
    assert 0 in ticker.verdict(broker).repeated


def test_promoting_an_asynchronous_replica_is_seen_to_lose_messages(node, postgres, replica):
    def send(count):
        numbers = [flow.ledger.send() for _ in range(count)]
        broker.stomp().send_many(f"/queue/{flow.queue}", map(flow.ledger.body, numbers))
        flow.ledger.confirmed.update(numbers)

    broker, flow = (
        node("a", database_url(postgres.port, replica.port), lease=SHORT_LEASE, accept_loss_on_failover=True).start(),
        StompToAmqp091(),
    )
    send(10)
    replica.follow(postgres, synchronous=False).stop()
    send(3)
    bystander = broker.stomp()
    postgres.kill()
    replica.start()
    replica.promote()
    # The node does not go on from its memory, which is ahead of the database now.
    bystander.read_until_closed()
    broker.wait_for_role("active")
    send(1)
    with pytest.raises(AssertionError, match=r"\{'lost': \[10, 11, 12\]\}"):
        check([flow], broker)
