"""The mixed load of reliability/, from clients that look for the active node whenever they lose their connection."""

import contextlib
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from harness import manage
from reliability import flows
from reliability.checker import Ledger
from reliability.rounds import DISCONNECTED


class Load:
    """Runs each flow's workers in threads, and reconnects them to the active node."""

    def __init__(self, nodes, load):
        self._nodes, self._ending = nodes, threading.Event()
        self._workers = [worker for flow in load for worker in flow.workers()]
        self._steps = Counter()
        self._pool = ThreadPoolExecutor(len(self._workers))
        self._running = [self._pool.submit(self._work, worker) for worker in self._workers]

    def _work(self, worker):
        while True:
            active = [node for node in self._nodes if node.role == "active"]
            if self._ending.is_set():
                return
            with contextlib.suppress(*DISCONNECTED):
                for _ in worker(active[0]) if active else ():
                    self._steps[worker] += 1
            time.sleep(0.2)

    def progress(self):
        for future in self._running:
            if future.done():
                future.result()
        return {f"{worker.__self__.queue}.{worker.__name__}": self._steps[worker] for worker in self._workers}

    @contextlib.contextmanager
    def ending(self):
        """Stops the workers. The block must break their connections."""
        self._ending.set()
        yield
        self._pool.shutdown()
        self.progress()


class Ticker:
    """One job that fires twenty times a second through every fault, and makes up for what it misses."""

    PERIOD = 50

    def __init__(self, broker):
        job = {"AMQ_SCHEDULED_PERIOD": self.PERIOD, "AMQ_SCHEDULED_REPEAT": 10**6, "BELFRY_MISSED": "all"}
        with flows.stomp(broker) as client:
            client.send("/queue/ticks", "tick", job, BELFRY_JOB_ID="ticker")

    def verdict(self, broker):
        with flows.stomp(broker) as client:
            manage(client, "REMOVE", "ticker")
        ticks, ledger = flows.contents(broker, "ticks"), Ledger(str)
        # Each due time from the first to the last must be there once, under its number.
        first, last = (int(tick["BELFRY_DUE_TIME"]) for tick in (ticks[0], ticks[-1]))
        for _ in range(first, last + 1, self.PERIOD):
            ledger.confirm(ledger.send())
        for tick in ticks:
            tick.body = str(int(tick["BELFRY_OCCURRENCE"]) - 1).encode()
        return ledger.verdict(ticks)
