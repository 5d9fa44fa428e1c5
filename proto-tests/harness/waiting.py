"""Waiting for a condition, with a deadline."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Seconds to wait for what should happen at once. Only a failing test waits this long, so it is
# generous enough for a machine under heavy load.
DEADLINE = float(os.environ.get("PROTO_TESTS_DEADLINE", "60"))


def wait_until(probe: Callable[[], T | None], what: str | Callable[[], str], timeout: float = DEADLINE) -> T:
    """Polls until `probe` returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what() if callable(what) else what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result
