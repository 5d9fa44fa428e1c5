"""Runs a command beside a new PostgreSQL server on loopback, whose URL is in BELFRY_TEST_POSTGRES."""

import contextlib
import os
import signal
import subprocess
import sys

from harness.postgres import Postgres


def main(command: list[str]) -> int:
    if not command:
        sys.exit(f"usage: {sys.argv[0]} COMMAND...\n{__doc__}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.closing(Postgres()) as database:
        # No test cuts this server's power, and syncs for a thousand new schemas would take minutes.
        database.create(max_connections=500, fsync="off")
        return subprocess.run(command, env={**os.environ, "BELFRY_TEST_POSTGRES": database.url}).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
