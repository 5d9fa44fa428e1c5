"""Runs the commands of docs/getting-started.md against a broker, and compares what they print."""

import re
import shlex
import subprocess
import sys

from harness import BINARY, DEADLINE
from harness.broker import environment

from .pages import joined

PAGE = "docs/getting-started.md"
PROGRAMS = {"belfry": BINARY, "python3": sys.executable}


def steps():
    """The page's commands with their output: those before the work in the console, and those after it."""
    commands = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", joined(PAGE, "console"), re.MULTILINE)
    after_failure = [shown for _, shown in commands].index("Rejected -1\n") + 1
    return commands[:after_failure], commands[after_failure:]


def run(broker, folder, commands):
    (folder / "worker.py").write_text(joined(PAGE, "python").replace("61613", str(broker.stomp_port)))
    variables = environment({"BELFRY_URL": f"http://127.0.0.1:{broker.http_port}"})
    assert commands
    for command, shown in commands:
        program, *arguments = shlex.split(command)
        done = subprocess.run(
            [PROGRAMS[program], *arguments], cwd=folder, env=variables, capture_output=True, text=True, timeout=DEADLINE
        )
        assert (done.returncode, done.stderr) == (0, ""), command
        assert re.fullmatch(".+".join(map(re.escape, shown.split("..."))), done.stdout), (command, done.stdout)
