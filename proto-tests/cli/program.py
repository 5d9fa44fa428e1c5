"""Runs `belfry`'s client commands as a script would, or as a person at a terminal."""

import json
import os
import pty
import re
import select
import subprocess
from dataclasses import dataclass

from harness import BINARY, DEADLINE
from harness.broker import environment

OTHER, USAGE, NOT_FOUND, REFUSED, UNREACHABLE, NO_MESSAGE, NOT_CONFIRMED, DENIED = range(1, 9)


@dataclass
class Result:
    output: bytes
    error: str

    @property
    def text(self):
        return self.output.decode()

    @property
    def rows(self):
        """A table's rows, by the titles of its columns."""
        titles, *rows = (re.split(r"  +", line.strip()) for line in self.text.splitlines())
        return [dict(zip(titles, row, strict=True)) for row in rows]


class Program:
    """Always given an address, so that no test reaches whatever listens at the default one."""

    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def start(self, *arguments, env=None, **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        env = environment({"BELFRY_URL": self.url, **(env or {})})
        return subprocess.Popen([BINARY, *map(str, arguments)], env=env, **streams)

    def __call__(self, *arguments, status=0, input=None, **options):
        if input is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(*arguments, **options) as process:
            try:
                output, error = process.communicate(input, DEADLINE)
            finally:
                process.kill()
        assert process.returncode == status, (process.returncode, output, error)
        return Result(output, error.decode())

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).output)

    def bodies(self, queue, *arguments):
        return [message["preview"] for message in self.json("messages", "list", queue, "--all", *arguments)]

    def terminal(self, *arguments, answer=None, on_question=lambda: None, status=0, **options):
        """Types `answer` once a question has been asked, and returns all that the terminal was sent."""
        ours, theirs = pty.openpty()
        shown = b""
        with self.start(*arguments, stdin=theirs, stdout=theirs, stderr=theirs, **options) as process:
            os.close(theirs)
            try:
                while chunk := read_terminal(ours):
                    shown += chunk
                    if shown.endswith(b"[y/N] "):
                        assert answer is not None, shown
                        on_question()
                        os.write(ours, answer.encode())
                assert process.wait(DEADLINE) == status, shown
            finally:
                process.kill()
                os.close(ours)
        return shown.decode().replace("\r\n", "\n")


def read_terminal(descriptor):
    assert select.select([descriptor], [], [], DEADLINE)[0], "the command hangs"
    try:
        return os.read(descriptor, 65536)
    except OSError:  # The other end has closed.
        return b""
