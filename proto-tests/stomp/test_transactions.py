"""BEGIN, COMMIT and ABORT."""

import contextlib

import pytest

from harness import Refused, policy, refused, texts


def test_sends_appear_at_commit_in_every_destination(broker, client):
    subscriber = broker.consumer("/topic/t")
    transaction = client.begin()
    for destination in ("/queue/a", "/queue/b", "/topic/t"):
        client.send(destination, "inside", transaction=transaction)
    client.send("/queue/a", "outside")
    assert subscriber.drain("/topic/t") == client.browse("/queue/b") == []
    client.commit(transaction)
    assert subscriber.receive().text == "inside"
    broker.restart(kill=True)
    client = broker.stomp()
    assert (texts(client.browse("/queue/a")), texts(client.browse("/queue/b"))) == (["outside", "inside"], ["inside"])


@pytest.mark.parametrize("ending", ["commit", "abort", "disconnect", "close", "crash"])
def test_an_ack_a_send_and_a_schedule_happen_together_or_not_at_all(broker, client, ending):
    client.send("/queue/in", "work")
    client.subscribe("/queue/in", ack="client-individual")
    transaction = client.begin()
    client.ack(client.receive(), transaction=transaction)
    client.send("/queue/out", "result", transaction=transaction)
    client.send("/queue/later", "reminder", transaction=transaction, AMQ_SCHEDULED_DELAY=3_600_000)
    if ending in ("commit", "abort"):
        getattr(client, ending)(transaction)
    elif ending != "crash":
        getattr(client, ending)()
        broker.wait_for_metric("belfry_queue_messages", 1, queue="in", state="ready")
    broker.restart(kill=True)
    client = broker.stomp()
    state = (
        texts(client.browse("/queue/in")),
        texts(client.browse("/queue/out")),
        broker.metric("belfry_scheduled_jobs") or 0,
    )
    assert state == (([], ["result"], 1) if ending == "commit" else (["work"], [], 0))


def test_after_abort_a_message_is_unacknowledged_with_the_same_consumer(broker, client):
    client.subscribe("/queue/a", ack="client-individual")
    client.send("/queue/a", "x")
    message = client.receive()
    transaction = client.begin()
    client.ack(message, transaction=transaction)
    client.abort(transaction)
    assert broker.metric("belfry_queue_messages", queue="a", state="in-flight") == 1
    assert client.drain("/queue/a") == []
    client.ack(message)
    broker.wait_for_metric("belfry_messages_acknowledged_total", 1, queue="a")


@pytest.mark.parametrize("mode", ["client", "client-individual"])
def test_an_ack_in_a_transaction_frees_its_prefetch_slot(broker, client, mode):
    client.send_many("/queue/a", "abcde")
    client.subscribe("/queue/a", ack=mode, prefetch=1)
    transaction = client.begin()
    for _ in range(5):
        client.ack(client.receive(), transaction=transaction)
    assert broker.metric("belfry_queue_messages", queue="a") == 5
    client.commit(transaction)
    broker.wait_for_metric("belfry_queue_messages", 0, queue="a")


def test_a_nack_in_a_transaction_acts_at_commit(client):
    client.subscribe("/queue/a", ack="client-individual")
    client.send("/queue/a", "x")
    transaction = client.begin()
    client.nack(client.receive(), transaction=transaction)
    assert client.drain("/queue/a") == []
    client.commit(transaction)
    assert client.receive().redelivered


def test_transactions_of_one_connection_are_independent_and_ordered_by_commit(client):
    first, second, third = client.begin(), client.begin(), client.begin()
    for transaction in (first, second, third):
        client.send("/queue/a", transaction, transaction=transaction)
    client.commit(third)
    client.abort(second)
    client.commit(first)
    assert texts(client.browse("/queue/a")) == [third, first]


def test_a_name_is_taken_only_while_its_transaction_is_open(client):
    transaction = client.begin()
    with refused("already"):
        client.request("BEGIN", {"transaction": transaction})
    client.commit(transaction)
    with refused("transaction"):
        client.commit(transaction)
    client.request("BEGIN", {"transaction": transaction})


@pytest.mark.parametrize("bad", [{"priority": "high"}, {"AMQ_SCHEDULED_DELAY": "soon"}], ids=["header", "schedule"])
def test_a_refused_send_makes_the_commit_fail(client, bad):
    transaction = client.begin()
    client.send("/queue/a", "good", transaction=transaction)
    with refused(next(iter(bad))):
        client.send("/queue/a", "bad", bad, transaction=transaction)
    with refused("refused|failed|rolled back"):
        client.commit(transaction)
    assert client.browse("/queue/a") == []


def test_a_transaction_past_its_size_limit_is_refused_whole(start_broker):
    client = start_broker('[limits]\nmax_message_size = "512KiB"\nmax_transaction_size = "1MiB"').stomp()
    transaction = client.begin()
    with refused("max_transaction_size"):
        for _ in range(11):
            client.send("/queue/a", bytes(100_000), transaction=transaction)
    with pytest.raises(Refused):
        client.commit(transaction)
    assert client.browse("/queue/a") == []


def test_a_transaction_that_holds_work_too_long_is_rolled_back_but_an_empty_one_is_not(start_broker):
    broker = start_broker(policy("hasty", transaction_timeout="500ms", ack_timeout="1s"))
    client = broker.consumer("/queue/hasty", ack="client-individual")
    client.send("/queue/hasty", "work")
    empty, slow = client.begin(), client.begin()
    client.send("/queue/out", "result", transaction=slow)
    client.ack(client.receive(), transaction=slow)
    assert broker.consumer("/queue/hasty").receive().redelivered
    with refused("time|longer"):
        client.commit(slow)
    client.send("/queue/out", "unhurried", transaction=empty)
    client.commit(empty)
    assert texts(client.browse("/queue/out")) == ["unhurried"]


@pytest.mark.parametrize(
    ("destination", "headers", "cause"),
    [
        ("/queue/out", {"AMQ_SCHEDULED_DELAY": "soon"}, "AMQ_SCHEDULED_DELAY"),
        ("/queue/full", {}, "is full"),
        ("/queue/out", {"BELFRY_DEDUP_ID": "taken"}, "BELFRY_DEDUP_ID"),
    ],
)
def test_a_commit_that_fails_costs_an_attempt_and_says_why(start_broker, destination, headers, cause):
    config = policy("in", max_delivery_attempts=1) + policy("full", max_length=1, on_full="refuse")
    client = start_broker(config).stomp()
    client.send("/queue/full", "first")
    client.send("/queue/out", "first", BELFRY_DEDUP_ID="taken")
    client.send("/queue/in", "poison")
    client.subscribe("/queue/in", ack="client-individual")
    transaction = client.begin()
    client.ack(client.receive(), transaction=transaction)
    with contextlib.suppress(Refused):
        client.send(destination, "second", headers, transaction=transaction)
    with refused(cause):
        client.commit(transaction)
    client.subscribe("/queue/DLQ.in")
    assert cause in client.receive()["BELFRY_LAST_ERROR"]


@pytest.mark.parametrize("headers", [{"id": "unknown"}, {}])
def test_a_refused_ack_fails_the_commit(client, headers):
    transaction = client.begin()
    client.send("/queue/out", "result", transaction=transaction)
    with pytest.raises(Refused):
        client.request("ACK", {**headers, "transaction": transaction})
    with refused("rolled back"):
        client.commit(transaction)
    assert client.browse("/queue/out") == []
