"""`stream` again, with the peers' own tools in place of our generator."""

import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial

from bench import Bench, Trial, trial
from brokers import TIMEOUT, BenchError, Broker, environment_without
from peers import JAVA_VARIABLES, Artemis, RabbitMQ, install_jars, java, pom_version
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
    print(f"==> {type(broker).__name__}: {' '.join(command[command.index('-cp') + 2 :])}", file=sys.stderr)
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


def short_name(title: str) -> str:
    return f"{title.split()[0]} on {title.rpartition(', ')[2]}"


def install_tools(bench: Bench) -> None:
    for peer, tool in ((RabbitMQ, "perftest"), (Artemis, "artemis-perf")):
        if peer in bench.peers:
            install_jars(tool)


def cross_check(bench: Bench) -> list[Trial]:
    """One run of each row."""

    def rows(
        name: str, received: str, sides: Sequence[tuple[Callable[[], AbstractContextManager[Broker]], str, Tool]]
    ) -> list[Trial]:
        workload = f"stream by {name}"
        peers = {short_name(title): Case(workload, title) for _, title, _ in sides if not title.startswith(BELFRY)}

        def case(title: str) -> Case:
            ours = {"its rate with belfry-load": Case("stream", title)}
            return Case(workload, title, peers | ours if title.startswith(BELFRY) else ours)

        return [trial(start, [(case(title), partial(measure, bench, tool, received))]) for start, title, tool in sides]

    trials = []
    if RabbitMQ in bench.peers:
        trials += rows(
            f"PerfTest {pom_version('perftest')}",
            r"received: (\d+) msg/s",
            [
                *([(bench.belfry, f"{BELFRY}, AMQP 0-9-1", perftest)] if bench.protocols else []),
                (partial(bench.peer, RabbitMQ), f"{RabbitMQ.title('stream')}, AMQP 0-9-1", perftest),
            ],
        )
    if Artemis in bench.peers:
        amqp = partial(artemis_perf, "amqp://{}", "AMQP")
        core = partial(artemis_perf, "tcp://{}?confirmationWindowSize=1048576", "CORE")
        trials += rows(
            f"artemis perf {pom_version('artemis-perf')}",
            r"--- received: +(\d+) msg/sec",
            [
                *([(bench.belfry, f"{BELFRY}, AMQP 1.0", amqp)] if bench.protocols else []),
                (partial(bench.peer, Artemis), f"{Artemis.title('stream')}, AMQP 1.0", amqp),
                (partial(bench.peer, Artemis), f"{Artemis.title('stream')}, Core", core),
            ],
        )
    return trials
