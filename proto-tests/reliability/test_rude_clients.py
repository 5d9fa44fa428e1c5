"""Misbehaving clients do not block a healthy one. `make soak` measures its rate."""

from harness import texts

from .checker import Ledger
from .rude import rude_clients


def test_a_healthy_client_is_served_on_the_queue_and_the_topic_that_rude_ones_use(broker, client):
    with rude_clients(broker, 3, "/queue/a"):
        broker.wait_for_metric("belfry_queue_messages", 60, queue="a", state="in-flight")
        for destination in ("/queue/a", "/topic/shouted"):
            healthy, ledger = broker.consumer(destination), Ledger()
            for _ in range(5):
                numbers = [ledger.send() for _ in range(100)]
                client.send_many(destination, map(ledger.body, numbers))
                assert texts(healthy.take(100)) == list(map(ledger.body, numbers))
