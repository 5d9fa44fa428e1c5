"""What a scenario works with: the settings of this session, fresh brokers, and the load generator."""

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
from typing import TypeVar

from brokers import Belfry, BenchError, Broker
from peers import Peer
from results import Case, Figures

SomeBroker = TypeVar("SomeBroker", bound=Broker)
Runs = Generator[Figures, None, None]
# The longest that a broker may make no progress. A JVM's full collection can outlast the generator's default.
STALL_TIMEOUT = "2m"


@dataclass(frozen=True)
class Trial:
    """A group of runs that share one freshly started broker."""

    cases: Sequence[Case]
    # Measures the cases that have these indexes.
    run: Callable[[Sequence[int]], Runs]
    # Each run builds on the one before, so none can be left out.
    indivisible: bool = False


def trial(
    start: Callable[[], AbstractContextManager[SomeBroker]],
    steps: Sequence[tuple[Case, Callable[[SomeBroker], Figures]]],
    indivisible: bool = False,
) -> Trial:
    """A trial that starts a broker, and measures each step on it."""

    def run(wanted: Sequence[int]) -> Runs:
        with start() as broker:
            for index in wanted:
                yield steps[index][1](broker)

    return Trial([case for case, _ in steps], run, indivisible)


@dataclass(frozen=True)
class Bench:
    """The settings of one invocation of run.py, with helpers that start brokers and the load generator."""

    binaries: Path
    data_root: Path
    # The protocols to run Belfry on, with each store. An empty list skips that store.
    protocols: Sequence[str]
    postgres_protocols: Sequence[str]
    # Each peer, with the protocols that were asked for in place of its fastest.
    peers: Mapping[type[Peer], Sequence[str]]
    runs: int
    duration: float
    long_duration: float
    warm_up: float
    peer_warm_up: float
    scale: float
    firing_rates: Sequence[int]

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), 10)

    def peers_for(self, workload: str) -> list[tuple[type[Peer], str]]:
        """Each peer that runs the workload, with the protocol to use."""
        return [
            (peer, protocol)
            for peer, protocols in self.peers.items()
            if workload in peer.FASTEST
            for protocol in protocols or peer.FASTEST[workload]
        ]

    @contextlib.contextmanager
    def running(self, make: Callable[[Path], SomeBroker]) -> Iterator[SomeBroker]:
        """Runs a broker in a temporary folder, and adds the end of its log to any error."""
        with tempfile.TemporaryDirectory(prefix="bench-", dir=self.data_root) as folder:
            broker = make(Path(folder))
            try:
                broker.launch()
                yield broker
            except (BenchError, OSError) as error:
                raise BenchError(f"{error}\nThe broker's log ends:\n{broker.log_tail()}") from error
            finally:
                broker.discard()

    def belfry(self, config: str = "") -> AbstractContextManager[Belfry]:
        return self.running(partial(Belfry, binary=self.binaries / "belfry", config=config))

    def peer(self, peer: type[Peer]) -> AbstractContextManager[Peer]:
        return self.running(partial(peer, home=peer.install()))

    def load(self, broker: Broker, protocol: str, workload: str, *flags: str, **options: str | int) -> Figures:
        """Runs belfry-load once, and returns its figures."""
        arguments = [workload, broker.address(protocol), f"--protocol={protocol}", *flags]
        options = {**broker.options(workload, protocol), **options}
        arguments += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        print(f"==> {type(broker).__name__}: belfry-load {' '.join(arguments)}", file=sys.stderr)
        program = str(self.binaries / "belfry-load")
        command = [program, *arguments, f"--pid={broker.pid}", f"--patience={STALL_TIMEOUT}", "--json"]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        if run.returncode != 0:
            raise BenchError(run.stderr.strip() or f"belfry-load ended with status {run.returncode}")
        return {name: value for name, value in json.loads(run.stdout).items() if not isinstance(value, str)}

    def send_for(
        self, duration: float, broker: Broker, protocol: str, workload: str, *flags: str, **options: str | int
    ) -> Figures:
        """Runs a timed workload. A duration of zero skips it."""
        if not duration:
            return {}
        return {
            "sent_for_s": duration,
            **self.load(broker, protocol, workload, *flags, duration=seconds(duration), **options),
        }


def seconds(value: float) -> str:
    return f"{max(round(value * 1000), 1)}ms"
