"""What a process uses, as Linux accounts for it."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from brokers import BenchError

# Seconds. Compacting ten million jobs takes minutes.
QUIET_TIMEOUT = 600


def cpu_seconds(pid: int) -> float:
    """User and system time, with that of the children that have ended."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def memory_mib(pid: int, field: str, file: str = "status") -> float:
    return sum(fields(Path(f"/proc/{pid}/{file}"), field)) / 1024


def threads(pid: int) -> int:
    return sum(fields(Path(f"/proc/{pid}/status"), "Threads"))


def disk_mib(folder: Path) -> float:
    """The space that it takes, with what is allocated beyond the ends of its files."""
    return sum(path.lstat().st_blocks for path in folder.rglob("*")) * 512 / (1 << 20)


@contextlib.contextmanager
def timing(pid: int, messages: int) -> Iterator[dict[str, float]]:
    """Measures the broker during the body of the `with`. The figures are filled in at its end."""
    figures: dict[str, float] = {"messages": messages}
    cpu, started = cpu_seconds(pid), time.monotonic()
    yield figures
    seconds = time.monotonic() - started
    figures["rate_per_s"] = messages / seconds
    figures["done_ms"] = seconds * 1000
    figures["broker_cpu_us"] = (cpu_seconds(pid) - cpu) * 1e6 / messages
    figures["peak_memory_mib"] = memory_mib(pid, "VmHWM")


def wake_ups(pid: int, seconds: float) -> int:
    """Counts the context switches of the process's threads over that many seconds."""

    def sleeps() -> dict[str, int]:
        counts = {}
        for task in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                counts[task.name] = sum(fields(task / "status", "(?:non)?voluntary_ctxt_switches"))
        return counts

    before = sleeps()
    time.sleep(seconds)
    return sum(count - before.get(task, 0) for task, count in sleeps().items())


def wait_until_quiet(pid: int, interval: float) -> None:
    """Waits until the process uses less than 5% of a core."""
    deadline = time.monotonic() + QUIET_TIMEOUT
    while time.monotonic() < deadline:
        before = cpu_seconds(pid)
        time.sleep(interval)
        if cpu_seconds(pid) - before < interval / 20:
            return
    raise BenchError(f"the broker was still busy after {QUIET_TIMEOUT:.0f} s without clients")


def fields(file: Path, name: str) -> list[int]:
    return [int(value) for value in re.findall(rf"^{name}:\s*(\d+)", file.read_text(), re.MULTILINE)]
