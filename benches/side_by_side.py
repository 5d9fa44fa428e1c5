"""Runs a workload on Belfry, on its first release and on the peers, in turn."""

import itertools
import sys
import time
from collections.abc import Mapping, Sequence
from functools import partial

import disk
import jetstream
import usage
from bench import Bench, Comparison, Entry, Rows
from brokers import BenchError, Broker
from peers import Peer
from results import BELFRY, Case, Figures, best_of, number
from workloads import STREAM, Backlog, Burst, Workload

# A trial of a peer's protocol lasts this fraction of --duration.
TRIAL_SHARE = 0.5
# A peer warms up again for each workload, for this fraction of its first warm-up.
REWARM_SHARE = 1 / 6
# A trial is too short to tell protocols apart that are within this factor of each other.
TIE = 1.25


def compare(bench: Bench, workload: Workload, body_bytes: int = 0) -> Comparison:
    """With `body_bytes`, the disk is measured too, as a rate of such bodies."""
    ours = [on_builds(bench, workload, protocol) for protocol in bench.protocols]
    others = peers(bench, workload) + jetstream.entries(bench, workload)
    if body_bytes:
        others.append(disk.as_rate(bench, workload, body_bytes))
    # The others' runs lie between Belfry's, so that a slow minute of the machine affects both sides.
    turns = [pair + others[nth :: len(ours)] for nth, pair in enumerate(ours)]
    # One run of these takes as long as several rounds of the rest.
    rounds = 1 if isinstance(workload, Backlog | Burst) else bench.runs
    spoils_peers = workload.kind in ("fan-out", "breadth")
    return Comparison(workload.name, list(itertools.chain(*turns)), rounds, spoils_peers)


def on_builds(bench: Bench, workload: Workload, protocol: str, config: str = "") -> list[Entry]:
    return [on_build(bench, workload, protocol, build, config) for build in bench.builds]


def on_build(bench: Bench, workload: Workload, protocol: str, build: str = BELFRY, config: str = "") -> Entry:
    def measure(broker: Broker) -> Figures:
        # A burst begins with a trial of its own.
        if not isinstance(workload, Burst):
            workload.try_out(bench, broker, protocol, bench.warm_up)
        return workload.measure(bench, broker, protocol)

    return bench.on_belfry(Case(workload.name, build, protocol, workload.reference), measure, config)


def peers(bench: Bench, workload: Workload) -> list[Entry]:
    entries = []
    for kind, allowed in bench.peers.items():
        if protocols := [protocol for protocol in allowed if kind.can_run(workload.kind, protocol)]:
            name = f"{workload.name}; {kind.title(workload.kind)}"
            entries.append(Entry(name, PeerRuns(bench, workload, kind, protocols).run))
    return entries


class PeerRuns:
    """A peer's runs of one workload. The first begins with a trial of each protocol, and measures each that may be
    the best. Later ones measure only the best."""

    def __init__(self, bench: Bench, workload: Workload, kind: type[Peer], protocols: Sequence[str]) -> None:
        self.bench, self.workload, self.kind, self.protocols = bench, workload, kind, protocols
        self.chosen: dict[Case, Workload] | None = None

    def run(self) -> Rows:
        is_first, runs = self.chosen is None, {}
        if self.chosen is None:
            self.chosen = self.choose()
        if not self.chosen:
            raise BenchError("it failed on each of its protocols")
        for case, workload in self.chosen.items():
            with self.bench.pool.use(self.kind, self.warm_up) as peer:
                if is_first:
                    # A JVM is still compiling this workload's code after a short trial.
                    duration = self.bench.peer_warm_up * peer.WARM_UP_SHARE * REWARM_SHARE
                    workload.try_out(self.bench, peer, case.protocol, duration)
                runs[case] = workload.measure(self.bench, peer, case.protocol)
            # Its peak may come from an earlier workload.
            yield case, {name: value for name, value in runs[case].items() if name != "peak_memory_mib"}
        self.chosen = {case: self.chosen[case] for case in leaders(runs, self.workload.figures, 1)}

    def choose(self) -> dict[Case, Workload]:
        trials: dict[Case, Figures] = {}
        for protocol in self.protocols:
            case = Case(self.workload.name, self.kind.title(self.workload.kind), protocol)
            try:
                with self.bench.pool.use(self.kind, self.warm_up) as peer:
                    trials[case] = self.workload.try_out(self.bench, peer, protocol, self.bench.duration * TRIAL_SHARE)
            except BenchError as error:
                print(f"warning: {case.title} failed its trial of {case.workload}: {error}", file=sys.stderr)
                continue
            shown = ", ".join(f"{name} {number(trials[case][name])}" for name in self.workload.figures)
            print(f"    trial of {case.title}: {shown}", file=sys.stderr)
        best = leaders(trials, self.workload.figures, TIE)
        return {case: self.workload.fitted_to(self.bench, trials[case]) for case in best}

    def warm_up(self, peer: Peer) -> None:
        """Gives a JVM's compiler enough messages on each protocol."""
        protocols = self.bench.peers[self.kind]
        for protocol in protocols:
            STREAM.try_out(self.bench, peer, protocol, self.bench.peer_warm_up * peer.WARM_UP_SHARE / len(protocols))


def leaders(runs: Mapping[Case, Figures], figures: Sequence[str], margin: float) -> list[Case]:
    """The cases that are within this factor of the best in any of the figures."""

    def is_near(run: Figures, name: str) -> bool:
        best = runs[best_of({case: other[name] for case, other in runs.items()}, name)][name]
        return max(run[name], best) <= min(run[name], best) * margin

    return [case for case, run in runs.items() if any(is_near(run, name) for name in figures)]


def idle(bench: Bench) -> list[Comparison]:
    """Each broker is fresh."""

    def measure(protocol: str, broker: Broker) -> Figures:
        # The broker must also become idle again after it has had a client.
        bench.load(broker, protocol, "paced", count=10)
        time.sleep(bench.warm_up)
        return {
            "ready_ms": broker.ready_ms,
            "wake_ups_per_s": usage.wake_ups(broker.pid, bench.duration) / bench.duration,
            "resident_mib": usage.memory_mib(broker.pid, "VmRSS"),
        }

    def on_peer(kind: type[Peer], protocol: str) -> Rows:
        with bench.peer(kind) as peer:
            yield Case("idle", kind.title("idle"), protocol), measure(protocol, peer)

    ours = [
        bench.on_belfry(Case("idle", build, protocol), partial(measure, protocol))
        for protocol in bench.protocols
        for build in bench.builds
    ]
    theirs = [
        Entry(f"idle; {kind.title('idle')}", partial(on_peer, kind, protocols[0]))
        for kind, protocols in bench.peers.items()
    ]
    return [Comparison("idle", ours + theirs, 1)]
