"""Long fault tests, for `make soak`. They print the figures of docs/reliability.md."""

import contextlib
import itertools
import json
import os
import random
import resource
import statistics
import subprocess
import time
from collections import Counter

import pytest

from amqp091.raw import Raw
from amqp10.raw import Peer
from api.client import Api
from harness import BINARY, manage, policy, wait_until

from .damage import KINDS, Specimen, flip, lose, shorten
from .disk import size_of
from .rounds import Rounds
from .rude import rude_clients

pytestmark = pytest.mark.timeout(3600)

MIB = 1 << 20
SEED = int(os.environ.get("SOAK_SEED") or random.randrange(1_000_000))
# The checker holds every message, so each broker gets no more rounds than this.
ROUNDS_PER_BROKER = 50


def report(text):
    print(f"\n{text}", flush=True)


def memory(broker):
    return broker.metric("process_resident_memory_bytes") / MIB


def load(broker, workload, *options):
    command = [BINARY.with_name("belfry-load"), workload, f"127.0.0.1:{broker.stomp_port}", "--json", *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def figures(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return json.loads(output)


@pytest.mark.parametrize("life", range(200 // ROUNDS_PER_BROKER))
def test_kills(new_broker, life):
    rounds = Rounds(new_broker, seed=SEED + life)
    for _ in range(ROUNDS_PER_BROKER):
        rounds.kill()
    report(f"seed {SEED}, {ROUNDS_PER_BROKER} kills and {rounds.kills_in_recovery} in recovery: {rounds.check()}")


@pytest.mark.parametrize("life", range(200 // ROUNDS_PER_BROKER))
def test_power_cuts(new_broker, disk, life):
    rounds = Rounds(new_broker, disk, seed=SEED + life)
    for _ in range(ROUNDS_PER_BROKER):
        rounds.cut_power()
    cuts = f"{ROUNDS_PER_BROKER} power cuts and {rounds.kills_in_recovery} in recovery"
    report(f"seed {SEED}, {cuts}, {disk.discarded_bytes / MIB:.0f} MiB discarded: {rounds.check()}")


@pytest.mark.parametrize("fault", ["failing-sync", "full"])
def test_failing_disk(new_broker, disk, fault):
    rounds = Rounds(new_broker, disk, seed=SEED)
    for number in range(20):
        rounds.fail(fault, then_cut_power=number % 2 == 1)
    report(f"seed {SEED}, 20 times {fault}: {rounds.check()}")


def test_a_real_disk_fills_and_empties(small_disk, new_broker):
    def is_blocked():
        return broker.metric("belfry_publishers_blocked", cause="disk")

    def fill():
        stored = 0
        while api.request("POST", "/queues/a/messages", os.urandom(size)).status == 201:
            stored += 1
        assert is_blocked()
        return stored

    broker = new_broker()
    broker.data_dir.symlink_to(small_disk)
    api = Api(broker.start())
    api.send("stays", "old")
    for size, way in itertools.product([60_000, 1_000_000], ["drain", "purge"]):
        stored = fill()
        if way == "purge":
            api.expect(200, "POST", "/queues/a/purge")
        else:
            consumer = broker.consumer("/queue/a")
            for _ in range(stored):
                consumer.receive()
            consumer.disconnect()
        emptied = time.monotonic()
        wait_until(lambda: not is_blocked() and size_of(small_disk) < 10 * MIB, "the space to come back")
        report(f"{stored * size // MIB} MiB in bodies of {size}: back {time.monotonic() - emptied:.1f} s after a {way}")
    assert not broker.metric("belfry_journal_failures_total")
    assert api.previews("stays") == ["old"]


def test_damage(new_broker):
    specimen, rng = Specimen(new_broker), random.Random(SEED)
    for kind in KINDS:
        outcomes, most_lost = Counter(), 0
        for file, damage in itertools.product(specimen.files(kind), [lose, shorten, shorten, *[flip] * 7]):
            outcome, lost = specimen.try_out(file, damage, rng)
            outcomes[outcome] += 1
            most_lost = max(most_lost, lost)
        report(f"seed {SEED}, {kind}: {dict(outcomes)}; salvage lost at most {most_lost} of 600")


def test_idle_connections(broker):
    def stomp():
        return broker.stomp()

    def amqp091():
        return cleanup.enter_context(contextlib.closing(Raw(broker.amqp_port))).open()

    def amqp10():
        peer = Peer(broker.amqp_port)
        cleanup.callback(peer.drop)
        peer.open()
        peer.begin()

    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    before = memory(broker)
    with contextlib.ExitStack() as cleanup:
        for connect in itertools.islice(itertools.cycle([stomp, amqp091, amqp10]), 10_000):
            connect()
        busy = broker.metric("process_cpu_seconds_total")
        time.sleep(10)
        busy = broker.metric("process_cpu_seconds_total") - busy
        assert broker.metric("belfry_connections") == 10_000
        report(f"10,000 idle connections: {memory(broker):.0f} MiB, from {before:.0f}; {busy:.2f} s of CPU in 10 s")
        assert memory(broker) < 400


def test_rude_clients(broker):
    def rate():
        return figures(load(broker, "stream", "--duration", "5s"))["rate_per_s"]

    alone, beside = [], []
    for number in range(5):
        alone.append(rate())
        with rude_clients(broker, 100, f"/queue/rude{number}"):
            beside.append(rate())
    report(f"messages a second, alone: {sorted(map(round, alone))}; beside rude clients: {sorted(map(round, beside))}")
    assert statistics.median(beside) > 0.8 * statistics.median(alone)


def churn(broker, api, n):
    """Makes and removes one of everything."""
    client, queue = broker.stomp({"client-id": f"client{n}"}), f"/queue/churn.{n}"
    durable = {"activemq.subscriptionName": "s"}
    client.unsubscribe(client.subscribe(f"/topic/churn.{n}", durable))
    client.send(f"/topic/churn.{n}", "dropped with its subscription")
    client.unsubscribe("s", durable)
    client.subscribe(queue, ack="client-individual", selector=f"n = {n}")
    client.send(queue, os.urandom(100_000), n=n, BELFRY_DEDUP_ID=n)
    client.send(queue, "soon", n=n, JMSXGroupID=n, AMQ_SCHEDULED_DELAY=5)
    client.send(queue, "never", AMQ_SCHEDULED_DELAY=3_600_000, BELFRY_JOB_ID=f"job {n}")
    manage(client, "REMOVE", f"job {n}")
    client.send(queue, "dropped with its queue")
    client.nack(client.receive())
    for message in client.take(2):
        client.ack(message)
    client.disconnect()
    api.request("DELETE", f"/queues/churn.{n}")


def test_churn(start_broker):
    minutes = float(os.environ.get("SOAK_MINUTES", "15"))
    broker = start_broker(policy("churn.>", message_log="30s", duplicate_window="30s"))
    api = Api(broker)
    broker.stomp().send("/queue/far", "in a year", AMQ_SCHEDULED_DELAY=365 * 86_400_000, BELFRY_JOB_ID="far")
    stream = load(broker, "paced", "--rate", "1000", "--duration", f"{minutes * 60:.0f}s")
    samples = []
    for n in itertools.takewhile(lambda _: stream.poll() is None, itertools.count()):
        churn(broker, api, n)
        if n % 10 == 0:
            samples.append((memory(broker), size_of(broker.data_dir) / MIB))
        time.sleep(0.1)
    figures(stream)
    third = len(samples) // 3
    peaks = [
        [round(max(column)) for column in zip(*samples[start : start + third], strict=True)]
        for start in (0, third, 2 * third)
    ]
    time.sleep(120)
    report(f"{minutes:g} minutes, {n} cycles. Peak memory and disk in MiB by third: {peaks}")
    report(f"two minutes later: {memory(broker):.0f} MiB of memory, {size_of(broker.data_dir) / MIB:.1f} MiB on disk")
    assert [job["id"] for job in api.items("/jobs")] == ["far"]
    assert all(last < 1.25 * middle for middle, last in zip(*peaks[1:], strict=True))
