"""Keeps peers from one workload to the next, because starting and warming up a JVM takes longer than a run."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from brokers import explaining, running
from peers import Peer


class PeerPool:
    """Warm peers. Each is suspended while it is not in use, so that it takes no time from another broker."""

    def __init__(self, data_root: Path) -> None:
        self.data_root = data_root
        self.peers: dict[type[Peer], tuple[Peer, contextlib.ExitStack]] = {}

    @contextlib.contextmanager
    def use(self, kind: type[Peer], warm_up: Callable[[Peer], None]) -> Iterator[Peer]:
        """A peer that fails is stopped, since its queues may not be empty."""
        is_new = kind not in self.peers
        if is_new:
            stack = contextlib.ExitStack()
            self.peers[kind] = stack.enter_context(running(self.data_root, partial(kind, home=kind.install()))), stack
        peer = self.peers[kind][0]
        try:
            with explaining(peer):
                peer.send_signal(signal.SIGCONT)
                if is_new:
                    warm_up(peer)
                yield peer
        except BaseException:
            self.peers.pop(kind)[1].close()
            raise
        peer.send_signal(signal.SIGSTOP)

    def close(self) -> None:
        with contextlib.ExitStack() as all_peers:
            while self.peers:
                all_peers.push(self.peers.popitem()[1][1])
