"""SIGKILL under load, again and again. Clients note what was confirmed, and the end state must agree."""

import itertools
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import manage, now_ms, policy, refused, texts, wait_until

ROUNDS = 12
CONFIG = '[limits]\nqueue_memory = "1MiB"\n' + policy(max_delivery_attempts=0)


def crash_repeatedly(broker, *workers):
    """Each worker is a generator function on a connection, and yields after each confirmed step."""
    rng = random.Random(1)

    def work(worker, client, steps):
        with pytest.raises(ConnectionError):
            for _ in worker(client):
                steps[worker] += 1

    for _ in range(ROUNDS):
        steps = Counter()
        with ThreadPoolExecutor(len(workers)) as pool:
            running = [pool.submit(work, worker, broker.stomp(), steps) for worker in workers]
            try:
                wait_until(
                    lambda steps=steps, running=running: (
                        all(steps[worker] >= 5 for worker in workers) or any(future.done() for future in running)
                    ),
                    "every worker to get going",
                )
                time.sleep(rng.uniform(0, 0.1))
            finally:
                broker.kill()
            for future in running:
                future.result()
        assert all(steps[worker] >= 5 for worker in workers)
        broker.start()


def contents(broker, queue):
    return broker.consumer(queue).drain(queue)


def sender(queue, confirmed, headers=lambda n: {}):
    """Sends numbers with twenty receipts outstanding."""
    numbers = itertools.count()

    def send(client):
        def post():
            n = next(numbers)
            client.post("SEND", {"destination": queue, "receipt": n, **headers(n)}, f"{n:<300}")

        for _ in range(20):
            post()
        while True:
            receipt = client.read()
            assert receipt.command == "RECEIPT", receipt
            confirmed.append(int(receipt["receipt-id"]))
            post()
            yield

    return send


def test_no_confirmed_message_is_lost_reordered_or_delivered_after_its_ack(start_broker):
    broker = start_broker(CONFIG)
    confirmed, deliveries, acknowledged = [], [], set()

    def consume(client):
        client.subscribe("/queue/a", ack="client-individual", prefetch=50)
        while True:
            message = client.receive()
            assert int(message.text) not in acknowledged
            deliveries.append(message)
            client.ack(message)
            acknowledged.add(int(message.text))
            yield

    crash_repeatedly(broker, sender("/queue/a", confirmed), consume)
    left = contents(broker, "/queue/a")
    assert not acknowledged & {int(message.text) for message in left}
    seen = {}
    for message in deliveries + left:
        assert message.redelivered or int(message.text) not in seen
        seen[int(message.text)] = True
    assert set(confirmed) <= seen.keys()
    assert list(seen) == sorted(seen)


def test_no_transaction_is_torn(start_broker):
    broker = start_broker(CONFIG)
    confirmed, committed = [], []

    def move(client):
        client.subscribe("/queue/in", ack="client-individual", prefetch=10)
        while True:
            message = client.receive()
            n = int(message.text)
            inside = {"transaction": n}
            client.write(
                client.encode("BEGIN", inside)
                + client.encode("SEND", {"destination": "/queue/left", **inside}, str(n))
                + client.encode("ACK", {"id": message["ack"], **inside})
                + client.encode("SEND", {"destination": "/queue/job", "AMQ_SCHEDULED_DELAY": n % 50, **inside}, str(n))
                + client.encode("SEND", {"destination": "/queue/right", **inside}, str(n))
            )
            client.commit(n)
            committed.append(n)
            yield

    crash_repeatedly(broker, sender("/queue/in", confirmed), move)
    broker.wait_for_metric("belfry_scheduled_jobs", 0)
    waiting, left, right, fired = (
        sorted(map(int, texts(contents(broker, f"/queue/{name}")))) for name in ("in", "left", "right", "job")
    )
    assert left == right == fired
    assert set(committed) <= set(left)
    assert max(Counter(waiting + left).values()) == 1
    assert set(confirmed) <= set(waiting + left)


def test_no_confirmed_job_is_lost_no_occurrence_comes_twice_and_none_after_a_cancel(start_broker):
    broker = start_broker(CONFIG)
    confirmed = []
    ids = itertools.count()
    cancelled = []

    def schedule(n):
        return {"AMQ_SCHEDULED_DELAY": 1 + n % 200, "AMQ_SCHEDULED_PERIOD": 40, "AMQ_SCHEDULED_REPEAT": 2}

    def cancel(client):
        while True:
            job = f"doomed {next(ids)}"
            client.send("/queue/doomed", job, AMQ_SCHEDULED_DELAY=3_600_000, BELFRY_JOB_ID=job)
            manage(client, "REMOVE", job)
            cancelled.append(job)
            yield

    crash_repeatedly(broker, sender("/queue/a", confirmed, schedule), cancel)
    client = broker.stomp()
    for job in cancelled:
        with refused(job):
            manage(client, "FIRE", job)
    manage(client, "REMOVEALL", ACTION_START_TIME=now_ms() + 1_800_000)
    broker.wait_for_metric("belfry_scheduled_jobs", 0)
    occurrences = {}
    for copy in contents(broker, "/queue/a"):
        occurrences.setdefault(int(copy.text), []).append(copy["BELFRY_OCCURRENCE"])
    assert set(confirmed) <= occurrences.keys()
    assert {n: got for n, got in occurrences.items() if got != ["1", "2", "3"]} == {}


def test_a_message_is_in_its_queue_or_dead_but_never_both_or_neither(start_broker):
    broker = start_broker(CONFIG)
    confirmed, rejected = [], []

    def reject(client):
        client.subscribe("/queue/a", ack="client-individual", prefetch=20)
        while True:
            message = client.receive()
            client.nack(message, requeue=False)
            rejected.append(int(message.text))
            yield

    crash_repeatedly(broker, sender("/queue/a", confirmed), reject)
    alive, dead = (list(map(int, texts(contents(broker, queue)))) for queue in ("/queue/a", "/queue/DLQ.a"))
    assert max(Counter(alive + dead).values()) == 1
    assert set(confirmed) <= set(alive + dead)
    assert set(rejected) <= set(dead)


def test_a_sender_that_repeats_what_was_unconfirmed_stores_each_message_once(start_broker):
    broker = start_broker(CONFIG)
    batches = [0]

    def send_batch(client):
        client.send_many(
            "/queue/a", [(str(n), {"BELFRY_DEDUP_ID": n}) for n in range(batches[0] * 20, batches[0] * 20 + 20)]
        )
        batches[0] += 1

    def send(client):
        while True:
            yield send_batch(client)

    crash_repeatedly(broker, send)
    send_batch(broker.stomp())
    assert texts(contents(broker, "/queue/a")) == [str(n) for n in range(batches[0] * 20)]
