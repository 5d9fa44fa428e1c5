"""What a scenario works with: the settings of this invocation, fresh brokers, and the load generator."""

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from brokers import Belfry, BenchError, Broker, running
from peers import Peer
from pool import PeerPool
from results import BELFRY, Case, Figures

MILLION = 1_000_000
Rows = Generator[tuple[Case, Figures], None, None]
# A value of `True` is a flag.
Options = Mapping[str, str | int]
# The longest that a broker may make no progress. A JVM's full collection can outlast the generator's default.
STALL_TIMEOUT = "1m"


@dataclass(frozen=True)
class Entry:
    """One broker's part in a round. It yields each row as soon as it is measured."""

    name: str
    run: Callable[[], Rows]


@dataclass(frozen=True)
class Comparison:
    """Entries whose figures are compared. A round runs each of them once, so they share the machine's good and
    bad minutes."""

    name: str
    entries: Sequence[Entry]
    rounds: int
    # It leaves so much behind in a peer that the next comparison needs a fresh one.
    spoils_peers: bool = False


@dataclass(frozen=True)
class Bench:
    """The settings of one invocation of run.py, with helpers that start brokers and the load generator."""

    generator: Path
    # The builds of Belfry to run, by their titles.
    builds: Mapping[str, Path]
    protocols: Sequence[str]
    # Each peer, with the protocols to try it on.
    peers: Mapping[type[Peer], Sequence[str]]
    nats: bool
    pool: PeerPool
    data_root: Path
    runs: int
    duration: float
    long_duration: float
    warm_up: float
    peer_warm_up: float
    scale: float
    firing_rates: Sequence[int]

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), 10)

    def belfry(self, build: str = BELFRY, config: str = "") -> AbstractContextManager[Belfry]:
        return running(self.data_root, partial(Belfry, binary=self.builds[build], config=config))

    def peer(self, peer: type[Peer]) -> AbstractContextManager[Peer]:
        return running(self.data_root, partial(peer, home=peer.install()))

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=self.data_root) as folder:
            yield Path(folder)

    def on_belfry(self, case: Case, measure: Callable[[Belfry], Figures], config: str = "") -> Entry:
        """Measures the case on a fresh broker of the build that it names."""

        def run() -> Rows:
            with self.belfry(case.broker, config) as broker:
                yield case, measure(broker)

        return Entry(f"{case.workload}; {case.title}", run)

    def load(self, broker: Broker, protocol: str, workload: str, /, **options: str | int) -> Figures:
        """Runs belfry-load once, and returns its figures. The option `listener` replaces the protocol's own."""
        address = broker.address(str(options.pop("listener", protocol)))
        options = {"protocol": protocol, **broker.options(workload, protocol), **options}
        arguments = [workload, address]
        for name, value in options.items():
            arguments.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
        print(f"    {type(broker).__name__}: belfry-load {' '.join(arguments)}", file=sys.stderr)
        command = [str(self.generator), *arguments, f"--pid={broker.pid}", f"--patience={STALL_TIMEOUT}", "--json"]
        run = subprocess.run(command, cwd=broker.folder, capture_output=True, text=True, check=False)
        if run.returncode != 0:
            raise BenchError(run.stderr.strip() or f"belfry-load ended with status {run.returncode}")
        return {name: value for name, value in json.loads(run.stdout).items() if not isinstance(value, str)}

    def send_for(
        self, duration: float, broker: Broker, protocol: str, workload: str, /, **options: str | int
    ) -> Figures:
        """Runs a timed workload. A duration of zero skips it."""
        if not duration:
            return {}
        return {"sent_for_s": duration, **self.load(broker, protocol, workload, duration=seconds(duration), **options)}


def seconds(value: float) -> str:
    return f"{max(round(value * 1000), 1)}ms"
