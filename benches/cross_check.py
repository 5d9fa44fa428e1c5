"""`stream` again, with the peers' own tools in place of our generator."""

import re
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial

from bench import Bench, Comparison, Entry, Rows
from brokers import TIMEOUT, BenchError, Broker, environment_without
from peers import JAVA_VARIABLES, Artemis, Peer, RabbitMQ, install_jars, java, pom_version
from results import BELFRY, Case, Figures
from usage import memory_mib

# Gives the tool's command for a broker's address and a number of seconds.
Tool = Callable[[str, int], list[str]]


def perftest(address: str, duration: int) -> list[str]:
    options = (
        f"--uri amqp://guest:guest@{address} --time {duration} --queue perftest --quorum-queue "
        "--flag persistent --size 1024 --confirm 1000 --qos 1000"
    )
    return [*java(install_jars("perftest")), "com.rabbitmq.perf.PerfTest", *options.split()]


def artemis_perf(url: str, protocol: str, address: str, duration: int) -> list[str]:
    home = install_jars("artemis-perf")
    options = (
        f"perf client --user guest --password guest --protocol {protocol} --url {url.format(address)} "
        f"--duration {duration} --persistent --message-size 1024 --max-pending 1000 queue://perf"
    )
    return [
        *java(home),
        f"-Dartemis.home={home}",
        "org.apache.activemq.artemis.boot.Artemis",
        *options.split(),
    ]


def measure(bench: Bench, tool: Tool, received: str, broker: Broker) -> Figures:
    """Each tool prints what it received in each second. It is a JVM too, so it warms up with the broker."""
    warm_up, duration = round(bench.peer_warm_up), max(round(bench.duration), 2)
    command = tool(broker.address("amqp"), warm_up + duration + 1)
    print(f"    {type(broker).__name__}: {' '.join(command[command.index('-cp') + 2 :])}", file=sys.stderr)
    try:
        run = subprocess.run(
            command,
            cwd=broker.folder,
            env=environment_without(*JAVA_VARIABLES),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=warm_up + duration + TIMEOUT,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise BenchError("the tool did not end") from error
    rates = [int(rate) for rate in re.findall(received, run.stdout)]
    measured = rates[warm_up : warm_up + duration]
    if run.returncode != 0 or len(measured) < duration or not any(measured):
        raise BenchError(f"the tool ended with status {run.returncode} after {len(rates)} s:\n{run.stdout[-2000:]}")
    return {
        "sent_for_s": duration,
        "rate_per_s": statistics.mean(measured),
        "peak_memory_mib": memory_mib(broker.pid, "VmHWM"),
    }


def install_tools(bench: Bench) -> None:
    for peer, tool in ((RabbitMQ, "perftest"), (Artemis, "artemis-perf")):
        if peer in bench.peers:
            install_jars(tool)


def cross_check(bench: Bench) -> list[Comparison]:
    """Each tool runs once on Belfry, and once on each of its own broker's protocols."""

    def compare(name: str, received: str, kind: type[Peer], tools: dict[str, Tool]) -> Comparison:
        workload = f"stream by {name}"

        def on_peer(case: Case) -> Rows:
            with bench.peer(kind) as peer:
                yield case, measure(bench, tools[case.protocol], received, peer)

        theirs = [Case(workload, kind.title("stream"), protocol, "stream") for protocol in tools]
        entries = [Entry(f"{workload}; {case.title}", partial(on_peer, case)) for case in theirs]
        if BELFRY in bench.builds:
            protocol, tool = next(iter(tools.items()))
            case = Case(workload, BELFRY, protocol, "stream")
            entries.append(bench.on_belfry(case, partial(measure, bench, tool, received)))
        return Comparison(workload, entries, 1)

    comparisons = []
    if RabbitMQ in bench.peers:
        name = f"PerfTest {pom_version('perftest')}"
        comparisons.append(compare(name, r"received: (\d+) msg/s", RabbitMQ, {"amqp091": perftest}))
    if Artemis in bench.peers:
        tools: dict[str, Tool] = {
            "amqp10": partial(artemis_perf, "amqp://{}", "AMQP"),
            "Core": partial(artemis_perf, "tcp://{}?confirmationWindowSize=1048576", "CORE"),
        }
        name = f"artemis perf {pom_version('artemis-perf')}"
        comparisons.append(compare(name, r"--- received: +(\d+) msg/sec", Artemis, tools))
    return comparisons
