"""What the disk takes: synced sequential writes, with no broker in the way."""

import errno
import mmap
import os
import tempfile
import time

from bench import Bench, Comparison, Entry, Rows
from results import DISK, Case
from workloads import Workload

MIB = 1 << 20
# What `large` has unconfirmed, and so the most that one of its syncs can hold.
LARGE_WRITE = 32 * MIB
SMALL_WRITE = 4096


def syncs_per_second(bench: Bench, size: int) -> float:
    """Appends to a file and syncs, through the page cache and past it. The faster of the two counts."""
    rates = []
    # O_DIRECT needs an aligned buffer.
    with mmap.mmap(-1, size) as block:
        block.write(os.urandom(size))
        for flag in (0, os.O_DIRECT):
            try:
                rates.append(append(bench, block, flag))
            except OSError as error:
                if not flag or error.errno != errno.EINVAL:
                    raise
    return max(rates)


def append(bench: Bench, block: mmap.mmap, flag: int) -> float:
    with tempfile.NamedTemporaryFile(prefix="bench-", dir=bench.data_root) as file:
        descriptor = os.open(file.name, os.O_WRONLY | flag)
        try:
            written, started = 0, time.monotonic()
            while not written or time.monotonic() - started < bench.duration / 4:
                written += os.write(descriptor, block)
                os.fdatasync(descriptor)
            return written / len(block) / (time.monotonic() - started)
        finally:
            os.close(descriptor)


def as_rate(bench: Bench, workload: Workload, body_bytes: int) -> Entry:
    """How many of the workload's bodies the disk takes in a second."""

    def run() -> Rows:
        rate = syncs_per_second(bench, LARGE_WRITE) * LARGE_WRITE
        yield (
            Case(workload.name, DISK),
            {"written_mib_per_s": rate / MIB} | dict.fromkeys(workload.figures, rate / body_bytes),
        )

    return Entry(f"{workload.name}; {DISK}", run)


def scenario(bench: Bench) -> list[Comparison]:
    def run() -> Rows:
        figures = {
            "written_mib_per_s": syncs_per_second(bench, LARGE_WRITE) * LARGE_WRITE / MIB,
            "sync_ms": 1000 / syncs_per_second(bench, SMALL_WRITE),
        }
        yield Case("disk", DISK), figures

    return [Comparison("disk", [Entry(DISK, run)], bench.runs)]
