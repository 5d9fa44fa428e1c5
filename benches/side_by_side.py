"""The scenarios that run on both Belfry and the brokers that it is compared with."""

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial

import usage
from bench import Bench, Trial, seconds, trial
from brokers import Belfry, Broker
from database import on_postgres
from peers import Peer, RabbitMQ
from results import BELFRY, BELFRY_ON_POSTGRES, Case, Figures

Measure = Callable[[str, Broker], Figures]
# The jobs that warm a peer up have fired before the run, so that they take none of its memory.
WARM_UP_JOBS = 300_000


def belfry_case(bench: Bench, workload: str, protocol: str, broker: str = BELFRY) -> Case:
    """A row for Belfry, with ratios to RabbitMQ and to Belfry over STOMP."""
    theirs = [protocol for peer, protocol in bench.peers_for(workload) if peer is RabbitMQ]
    baselines = {"RabbitMQ": Case.on(workload, RabbitMQ.title(workload), theirs[0])} if theirs else {}
    if broker == BELFRY:
        baselines["STOMP"] = Case.on(workload, BELFRY, "stomp")
    return Case.on(workload, broker, protocol, baselines)


def fresh_belfry(bench: Bench, workload: str, measure: Measure) -> list[Trial]:
    return [
        trial(bench.belfry, [(belfry_case(bench, workload, protocol), partial(measure, protocol))])
        for protocol in bench.protocols
    ]


def fresh_peers(bench: Bench, workload: str, measure: Measure) -> list[Trial]:
    return [
        trial(
            partial(bench.peer, peer), [(Case.on(workload, peer.title(workload), protocol), partial(measure, protocol))]
        )
        for peer, protocol in bench.peers_for(workload)
    ]


def warm_up(bench: Bench, peer: Peer, protocol: str, workload: str) -> None:
    duration = bench.peer_warm_up * peer.WARM_UP_SHARE
    if workload in ("paced", "schedule"):
        # These workloads alone send too few messages to trigger a JVM's JIT compiler.
        bench.send_for(duration * 2 / 3, peer, protocol, "stream")
        duration /= 3
    if workload == "schedule":
        bench.send_for(duration, peer, protocol, workload, count=WARM_UP_JOBS, lead=seconds(1))
    else:
        bench.send_for(duration, peer, protocol, workload)


def send_and_consume(workload: str, bench: Bench) -> list[Trial]:
    """A send-and-consume workload. Queues are empty after a run, so a peer is started and warmed up only once."""
    # Only these two write enough to set off a compaction. A p99 needs more messages than a rate does.
    durations = {"stream": bench.long_duration, "crowd": bench.long_duration, "paced": 2 * bench.duration}
    duration = durations.get(workload, bench.duration)

    @contextlib.contextmanager
    def warm(peer: type[Peer], protocol: str) -> Iterator[Peer]:
        with bench.peer(peer) as broker:
            warm_up(bench, broker, protocol, workload)
            yield broker

    def peer_trial(peer: type[Peer], protocol: str) -> Trial:
        case = Case.on(workload, peer.title(workload), protocol)
        measure = partial(bench.send_for, duration, protocol=protocol, workload=workload)
        return trial(partial(warm, peer, protocol), [(case, measure)] * bench.runs)

    def measure_belfry(protocol: str, broker: Broker) -> Figures:
        # A virtual machine may stall some seconds after a JVM has exited, and one stall decides a p99.
        bench.send_for(bench.warm_up * (10 if workload == "paced" else 1), broker, protocol, workload)
        return bench.send_for(duration, broker, protocol, workload)

    ours = fresh_belfry(bench, workload, measure_belfry)
    if workload == "stream":
        ours += [
            on_postgres(bench, belfry_case(bench, workload, protocol, BELFRY_ON_POSTGRES), protocol)
            for protocol in bench.postgres_protocols
        ]
    theirs = [peer_trial(peer, protocol) for peer, protocol in bench.peers_for(workload)]
    # Belfry's runs alternate with the peers', so that a slow period of the machine affects both sides.
    return [each for nth in range(bench.runs) for each in ours + theirs[nth :: bench.runs]]


def schedule(bench: Bench) -> list[Trial]:
    def measure(protocol: str, broker: Broker) -> Figures:
        # These fire and are checked, which shows that the broker takes the header as a schedule.
        bench.load(broker, protocol, "schedule", count=bench.scaled(1000), lead=seconds(1))
        if isinstance(broker, Peer):
            warm_up(bench, broker, protocol, "schedule")
            # A longer run would only pile up more jobs, which is no help to a peer.
            return bench.send_for(bench.duration, broker, protocol, "schedule", "--leave")
        assert isinstance(broker, Belfry)
        figures = bench.send_for(bench.long_duration, broker, protocol, "schedule", "--leave")
        broker.expect_jobs(round(figures["messages"]))
        return figures

    return (fresh_belfry(bench, "schedule", measure) + fresh_peers(bench, "schedule", measure)) * bench.runs


def idle(bench: Bench) -> list[Trial]:
    def measure(protocol: str, broker: Broker) -> Figures:
        # The broker must also become idle again after it has had a client.
        bench.load(broker, protocol, "paced", count=10)
        time.sleep(bench.warm_up / 3)
        return {
            "ready_ms": broker.ready_ms,
            "wake_ups_per_s": usage.wake_ups(broker.pid, bench.duration) / bench.duration,
            "resident_mib": usage.memory_mib(broker.pid, "VmRSS"),
        }

    ours = [
        trial(bench.belfry, [(Case.on("idle", BELFRY, protocol), partial(measure, protocol))])
        for protocol in bench.protocols
    ]
    theirs = [
        trial(partial(bench.peer, peer), [(Case.on("idle", peer.title("idle"), protocol), partial(measure, protocol))])
        for peer, protocol in bench.peers_for("transient")
    ]
    return ours * bench.runs + theirs
