"""Belfry's other features, each at a small and a large size, beside the first release."""

import itertools
import json
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import connectors
import usage
from bench import MILLION, Bench, Comparison, Entry, Options, Rows
from brokers import LOOPBACK, TIMEOUT, Belfry, BenchError, Broker, response_to
from results import BASELINE, PROTOCOLS, Case, Figures
from side_by_side import on_build, on_builds
from workloads import Backlog, Workload

# As many bytes are unconfirmed as in `large`.
BIG_BODIES: Options = {"size": 100 * 1024, "window": 320, "prefetch": 320}
SIZES: dict[str, Options] = {"1 KiB": {}, "100 KiB": BIG_BODIES}
# The last of each feature's sizes also runs as a backlog, which is paged from disk.
FEATURES: dict[str, dict[str, Options]] = {
    "priorities": {"2 priorities": {"priorities": 2}, "10 priorities": {"priorities": 10}},
    "groups": {"10 groups": {"groups": 10, "consumers": 4}, "100,000 groups": {"groups": 100_000, "consumers": 4}},
    "selectors": {"2 selectors": {"selectors": 2}, "100 selectors": {"selectors": 100}},
    "ttl": {"time to live": {"ttl": "1h"}},
    "duplicate-ids": {"duplicate ids": {"duplicate_ids": True}},
    "shuffled-acks": {"acks shuffled among 10": {"shuffle_acks": 10}, "acks shuffled among 500": {"shuffle_acks": 500}},
    "failures": {"a tenth failing": {"fail_every": 10}},
}
TLS = f"""
[listen]
stomp_tls = "{LOOPBACK}:0"
amqp_tls = "{LOOPBACK}:0"

[tls]
certificate = "CERTIFICATE"
key = "KEY"
"""
DEAD_LETTERING = '[[policy]]\nmatch = "bulk"\non_expired = "dead-letter"\n'


def plain_stream(size: str = "1 KiB") -> str:
    return f"bodies of {size}"


def backlog_of(bench: Bench, name: str, options: Options) -> Backlog:
    count = bench.scaled(300_000)
    plain = f"backlog of {count:,}"
    return Backlog(f"{plain}, {name}" if name else plain, "backlog", options, reference=plain, count=count)


def each(bench: Bench, workloads: Sequence[Workload], protocol: str = "") -> list[Comparison]:
    """The features are in the broker's core, so the first protocol is enough."""
    protocol, comparisons = protocol or bench.protocols[0], []
    for workload in workloads:
        # The first release has no selectors in AMQP 0-9-1.
        lacking = BASELINE if "selectors" in workload.options and protocol == "amqp091" else None
        entries = [on_build(bench, workload, protocol, build) for build in bench.builds if build != lacking]
        comparisons.append(Comparison(f"{workload.name}; {protocol}", entries, bench.runs))
    return comparisons


def bodies(bench: Bench) -> list[Comparison]:
    """These are also what the other features are compared with."""
    sizes: dict[str, Options] = {"10 B": {"size": 10}, "100 B": {"size": 100}, "10 KiB": {"size": 10_240}, **SIZES}
    streams = [
        Workload(plain_stream(size), "stream", options, reference=plain_stream()) for size, options in sizes.items()
    ]
    return each(bench, [*streams, backlog_of(bench, "", {})])


def feature(name: str, bench: Bench) -> list[Comparison]:
    sizes = list(FEATURES[name].items())
    streams = [Workload(title, "stream", options, reference=plain_stream()) for title, options in sizes]
    return each(bench, [*streams, backlog_of(bench, *sizes[-1])])


@dataclass(frozen=True)
class Mixed(Workload):
    """Consumes over another protocol."""

    consumer_protocol: str = ""

    def send(self, bench: Bench, broker: Broker, protocol: str, duration: float, **options: str | int) -> Figures:
        options |= {
            "consumer_protocol": self.consumer_protocol,
            "consumer_address": broker.address(self.consumer_protocol),
        }
        return super().send(bench, broker, protocol, duration, **options)


def mixed(bench: Bench) -> list[Comparison]:
    comparisons = []
    for (producer, consumer), (size, options) in itertools.product(itertools.permutations(PROTOCOLS, 2), SIZES.items()):
        if producer in bench.protocols:
            name = f"{size} out over {PROTOCOLS[consumer]}"
            workload = Mixed(name, "stream", options, reference=plain_stream(size), consumer_protocol=consumer)
            comparisons += each(bench, [workload], producer)
    return comparisons


def tls(bench: Bench) -> list[Comparison]:
    protocol = bench.protocols[0]

    def run(size: str, build: str) -> Rows:
        with bench.scratch() as folder:
            certificate, key = folder / "certificate.pem", folder / "key.pem"
            command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
            extensions = f"-addext subjectAltName=IP:{LOOPBACK} -addext basicConstraints=critical,CA:FALSE"
            files = ["-keyout", str(key), "-out", str(certificate)]
            subprocess.run([*command.split(), *extensions.split(), *files], capture_output=True, check=True)
            listener = "stomp_tls" if protocol == "stomp" else "amqp_tls"
            options = {**SIZES[size], "tls": str(certificate), "listener": listener}
            workload = Workload(f"{size} over TLS", "stream", options, reference=plain_stream(size))
            config = TLS.replace("CERTIFICATE", str(certificate)).replace("KEY", str(key))
            yield from on_build(bench, workload, protocol, build, config).run()

    return [by_build(bench, f"{size} over TLS; {protocol}", partial(run, size)) for size in SIZES]


def websocket(bench: Bench) -> list[Comparison]:
    through: Options = {"websocket": True, "listener": "http"}
    workloads = [
        Workload(f"{size} over WebSocket", "stream", {**options, **through}, reference=plain_stream(size))
        for size, options in SIZES.items()
    ]
    return each(bench, workloads, "stomp")


def http(bench: Bench) -> list[Comparison]:
    """Each client makes one request at a time."""
    workloads = []
    for clients in (1, 64):
        workloads.append(Workload(f"send, {clients} at a time", "fill", {"producers": clients}))
        both = {"producers": clients, "consumers": clients}
        workloads.append(Workload(f"send and receive, {clients} at a time", "crowd", both))
    return [Comparison(f"{each.name}; http", on_builds(bench, each, "http"), bench.runs) for each in workloads]


def by_build(bench: Bench, name: str, run: Callable[[str], Rows]) -> Comparison:
    return Comparison(name, [Entry(f"{name}; {build}", partial(run, build)) for build in bench.builds], bench.runs)


def counted(
    title: str, counts: Sequence[int], measure: Callable[[Bench, int, Belfry], Figures], config: str, bench: Bench
) -> list[Comparison]:
    """Work on a number of messages, which is timed from start to end."""
    comparisons = []
    for count in dict.fromkeys(map(bench.scaled, counts)):
        name = title.format(f"{count:,}")
        entries = [bench.on_belfry(Case(name, build), partial(measure, bench, count), config) for build in bench.builds]
        comparisons.append(Comparison(name, entries, bench.runs))
    return comparisons


def redrive(bench: Bench, count: int, broker: Belfry) -> Figures:
    bench.load(broker, bench.protocols[0], "fill", queue="bulk", count=count, ttl="1ms")
    deadline = time.monotonic() + 5 * TIMEOUT
    while broker.messages("DLQ.bulk") < count and time.monotonic() < deadline:
        time.sleep(0.1)
    broker.expect_messages("DLQ.bulk", count)
    with usage.timing(broker.pid, count) as figures:
        last = json.loads(broker.call("POST", "/api/queues/DLQ.bulk/redrive", "{}").splitlines()[-1])
    if not last.get("done"):
        raise BenchError(f"the redrive ended with {last}")
    broker.expect_messages("bulk", count)
    return figures


def purge(bench: Bench, count: int, broker: Belfry) -> Figures:
    bench.load(broker, bench.protocols[0], "fill", queue="bulk", count=count)
    with usage.timing(broker.pid, count) as figures:
        broker.call("POST", "/api/queues/bulk/purge")
    broker.expect_messages("bulk", 0)
    return figures


def backup(bench: Bench, count: int, broker: Belfry) -> Figures:
    bench.load(broker, bench.protocols[0], "fill", queue="bulk", count=count)
    with (
        usage.timing(broker.pid, count) as figures,
        response_to(broker.address("http"), "POST", "/api/backup") as archive,
    ):
        size = sum(map(len, iter(partial(archive.read, 1 << 20), b"")))
    if size < count * 1000:
        raise BenchError(f"a backup of {count:,} messages of 1 KiB has only {size:,} bytes")
    return figures


def forward(bench: Bench) -> list[Comparison]:
    def run(name: str, count: int, build: str) -> Rows:
        with (
            connectors.nginx() as endpoint,
            bench.belfry(build, connectors.FILE_SOURCE + connectors.forwarder(endpoint)) as broker,
        ):
            connectors.load_file(broker, count, width=1024)
            yield Case(name, build), connectors.forward(broker, endpoint, count)

    names = {f"forward {count:,} to nginx": count for count in map(bench.scaled, (10_000, 200_000))}
    return [by_build(bench, name, partial(run, name, count)) for name, count in names.items()]


def load_file(_: Bench, rows: int, broker: Belfry) -> Figures:
    return connectors.load_file(broker, rows, width=100)


SCENARIOS: dict[str, tuple[str, Callable[[Bench], list[Comparison]]]] = {
    "bodies": ("Bodies from 10 B to 100 KiB, and a small backlog. The rest of this group has ratios to these", bodies),
    **{
        name: (f"{' and '.join(sizes)}; then as a backlog".capitalize(), partial(feature, name))
        for name, sizes in FEATURES.items()
    },
    "mixed": ("Each protocol in and each other one out", mixed),
    "tls": ("As stream, over TLS", tls),
    "websocket": ("As stream, over WebSocket", websocket),
    "http": ("1 and 64 clients send, and send and receive, through the HTTP API", http),
    "redrive": ("Sends dead letters back", partial(counted, "redrive {}", (10_000, 300_000), redrive, DEAD_LETTERING)),
    "purge": ("Purges a queue", partial(counted, "purge {}", (10_000, MILLION), purge, "")),
    "backup": ("Backs up a broker with a backlog", partial(counted, "backup of {}", (10_000, MILLION), backup, "")),
    "file": (
        "A file source loads a CSV file",
        partial(counted, "file of {} rows", (10_000, MILLION), load_file, connectors.FILE_SOURCE),
    ),
    "forward": ("A forwarder sends stored messages to nginx", forward),
}
