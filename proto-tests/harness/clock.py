"""A simulated wall clock for the broker."""

import time
from datetime import datetime
from pathlib import Path


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def epoch_ms(moment: str) -> int:
    """Reads an RFC 3339 time."""
    return round(datetime.fromisoformat(moment).timestamp() * 1000)


class Clock:
    """A wall clock for the broker that stands still until the test moves it.

    libfaketime reads it from a file at every call. The monotonic clock, which times
    acknowledgements, transactions and heart-beats, runs as usual.
    """

    def __init__(self, file: Path, start: str) -> None:
        self._file = file
        self.now = 0
        self.set(start)

    def set(self, moment: str | int) -> None:
        """Moves to an RFC 3339 time or to epoch milliseconds, forwards or back."""
        self.now = epoch_ms(moment) if isinstance(moment, str) else moment
        draft = self._file.with_suffix(".new")
        # The extra half millisecond outweighs libfaketime's floating-point rounding.
        draft.write_text(f"{self.now // 1000}.{self.now % 1000:03}5\n")
        draft.replace(self._file)

    def advance(self, *, days: int = 0, hours: int = 0, minutes: int = 0, seconds: int = 0, ms: int = 0) -> None:
        self.set(self.now + (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1000 + ms)

    def environment(self) -> dict[str, str]:
        patterns = ("lib/*/faketime", "lib*/faketime")
        found = [path for pattern in patterns for path in Path("/usr").glob(f"{pattern}/libfaketimeMT.so.1")]
        if not found:
            raise RuntimeError("libfaketime is not installed: `make test` installs it")
        return {
            "LD_PRELOAD": str(found[0]),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_FMT": "%s",
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }

    @staticmethod
    def clean_up_after(pid: int) -> None:
        """Removes a killed process's libfaketime shared memory, which would block the next process with that id."""
        for name in (f"faketime_shm_{pid}", f"sem.faketime_sem_{pid}"):
            Path("/dev/shm", name).unlink(missing_ok=True)
