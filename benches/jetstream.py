"""NATS JetStream. belfry-load does not speak its protocol, so NATS's own tool, `nats bench`, drives it."""

import contextlib
import csv
import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import Bench, Entry, Rows
from brokers import CACHE, LOOPBACK, TIMEOUT, BenchError, Broker, Process, environment_without, free_ports, running
from results import Case, Figures
from usage import cpu_seconds, memory_mib
from workloads import PEER_FILL_LIMIT, Backlog, Workload, with_shortfall

VERSION = "2.15.2"
PROGRAMS = {
    "nats-server": f"github.com/nats-io/nats-server/v2@v{VERSION}",
    "nats": "github.com/nats-io/natscli/nats@v0.5.1",
}
# By default it confirms before it syncs, which is less than every other broker here does.
UNSYNCED = "unsynced"
STREAM_NAME = "benchstream"
# Each job needs a subject of its own.
SCHEDULING = (
    "--multisubject --multisubjectmax=0 -H 'Nats-Schedule:@at 2100-01-01T00:00:00Z' -H Nats-Schedule-Target:bench.due"
)


@dataclass(frozen=True)
class Shape:
    """A workload of belfry-load, in the tool's terms."""

    size: int = 1024
    producers: int = 1
    consumers: int = 1
    window: int = 1000
    prefetch: int = 1000
    storage: str = "file"
    # The messages are jobs, which stay with the server.
    scheduled: bool = False


# The tool has no transactions of acknowledgements, no latency or lateness from end to end, and one subscriber at a
# time.
SHAPES = {
    "stream": Shape(),
    "crowd": Shape(producers=64, consumers=4, window=1),
    "transient": Shape(size=128, storage="memory"),
    "large": Shape(size=1 << 20, window=32, prefetch=32),
    "backlog": Shape(),
    "schedule": Shape(producers=8, window=250, scheduled=True),
}


def install() -> Path:
    folder = CACHE / f"nats-{VERSION}/bin"
    for program, module in PROGRAMS.items():
        if not (folder / program).exists():
            if not shutil.which("go"):
                raise BenchError("building NATS needs Go 1.26. To go without, leave nats out of --brokers")
            print(f"==> Building {module} into {folder}", file=sys.stderr)
            subprocess.run(["go", "install", module], cwd="/", env=os.environ | {"GOBIN": str(folder)}, check=True)
    return folder


class Nats(Broker):
    """A single server, with one stream at a time."""

    def __init__(self, folder: Path, synced: bool) -> None:
        super().__init__(folder)
        self.synced = synced
        self.programs = install()
        self.environment = environment_without("NATS_", "XDG_") | {"HOME": str(folder)}

    def start(self) -> None:
        self.addresses = {"nats": f"{LOOPBACK}:{free_ports(1)[0]}"}
        sync = ", sync_interval: always" if self.synced else ""
        settings = f"listen: {self.addresses['nats']}\nmax_payload: 2MB\njetstream {{ store_dir: data{sync} }}\n"
        (self.folder / "nats.conf").write_text(settings)
        command = [self.programs / "nats-server", "--config", "nats.conf"]
        server = Process([*map(str, command)], self.folder / "nats.log", self.environment)
        self.processes.append(server)
        server.wait_until(lambda: "Server is ready" in server.output(), interval=0.01)

    @contextlib.contextmanager
    def tool(self, name: str, arguments: str) -> Iterator[Process]:
        """Runs `nats` beside the body of the `with`, and then waits for it."""
        print(f"    NATS: nats {arguments}", file=sys.stderr)
        command = [str(self.programs / "nats"), "--no-context", f"--server={self.addresses['nats']}", "--timeout=1m"]
        process = Process([*command, *shlex.split(arguments)], self.folder / f"{name}.log", self.environment)
        try:
            yield process
            if process.child.wait(5 * TIMEOUT) != 0:
                raise BenchError(f"nats {arguments} failed:\n{process.output()[-2000:]}")
        finally:
            process.stop()

    def command(self, name: str, arguments: str) -> str:
        with self.tool(name, arguments) as process:
            pass
        return process.output()

    def seconds_of(self, name: str) -> float:
        """How long the slowest client took, by the tool's own report."""
        with (self.folder / f"{name}.csv").open() as file:
            return max(float(client["DurationSecs"]) for client in csv.DictReader(file))

    def measure(self, shape: Shape, count: int, as_backlog: bool) -> Figures:
        (self.folder / "body").write_bytes(os.urandom(shape.size))
        common = f"--msgs={count} --size={shape.size} --no-progress"
        mode = f"async --batch={shape.window}" if shape.window > 1 else "sync"
        produce = f"bench js pub {mode} bench {common} --clients={shape.producers} --payload=body --csv=producer.csv"
        consume = f"bench js consume {common} --clients={shape.consumers} --batch={shape.prefetch} --csv=consumer.csv"
        subjects = "--subjects=bench.> --allow-schedules --allow-rollup" if shape.scheduled else "--subjects=bench"
        self.command("add", f"stream add {STREAM_NAME} {subjects} --storage={shape.storage} --defaults")
        cpu = cpu_seconds(self.pid)
        if shape.scheduled:
            self.command("producer", f"{produce} {SCHEDULING}")
        elif as_backlog:
            self.command("producer", produce)
            self.command("consumer", consume)
        else:
            with self.tool("consumer", consume):
                self.command("producer", produce)
        costs = {
            "messages": count,
            "broker_cpu_us": (cpu_seconds(self.pid) - cpu) * 1e6 / count,
            "peak_memory_mib": memory_mib(self.pid, "VmHWM"),
        }
        if (
            stored := json.loads(self.command("info", f"stream info {STREAM_NAME} --json"))["state"]["messages"]
        ) != count:
            raise BenchError(f"the stream has {stored:,} messages, not {count:,}")
        self.command("remove", f"stream rm {STREAM_NAME} --force")
        fill = count / self.seconds_of("producer")
        drain = fill if shape.scheduled else count / self.seconds_of("consumer")
        return costs | ({"fill_per_s": fill, "drain_per_s": drain} if as_backlog else {"rate_per_s": min(fill, drain)})


def entries(bench: Bench, workload: Workload) -> list[Entry]:
    if not bench.nats or workload.kind not in SHAPES:
        return []
    shape = SHAPES[workload.kind]

    def run(case: Case, synced: bool) -> Rows:
        with running(bench.data_root, partial(Nats, synced=synced)) as nats:
            # The tool sends a count, not for a time, so two trials find the rate. The first is too short to show it.
            least, rate = 2 * shape.window * shape.producers, 0.0
            for _ in range(2):
                trial = max(round(rate * bench.duration / 4), least)
                rate = nats.measure(shape, trial, as_backlog=False)["rate_per_s"]
            if isinstance(workload, Backlog):
                count = min(workload.count, max(round(rate * bench.duration * PEER_FILL_LIMIT), least))
                yield case, with_shortfall(nats.measure(shape, count, as_backlog=True), workload.count)
            else:
                yield case, nats.measure(shape, max(round(rate * bench.duration), least), as_backlog=False)

    modes = {"synced": True, UNSYNCED: False} if shape.storage == "file" else {"in memory": False}
    cases = {Case(workload.name, f"NATS {VERSION} JetStream, {mode}"): synced for mode, synced in modes.items()}
    return [Entry(f"{workload.name}; {case.title}", partial(run, case, synced)) for case, synced in cases.items()]
