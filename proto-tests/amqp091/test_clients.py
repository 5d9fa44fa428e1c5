"""RabbitMQ's clients in other languages. Each program checks its own cases, and prints their names."""

import subprocess
from pathlib import Path

import pytest

from harness import BINARY

HERE = Path(__file__).parent
CASES = ["confirms", "field types", "returns", "redelivery", "dead letters", "cancellation", "errors", "direct reply"]

PROGRAMS = [
    pytest.param([BINARY.with_name("lapin-cases")], [], id="lapin"),
    pytest.param(["node", "amqplib.mjs"], [], id="amqplib", marks=pytest.mark.interop),
    pytest.param(["go", "run", "-C", "go", "."], ["transactions"], id="amqp091-go", marks=pytest.mark.interop),
    pytest.param(
        ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", "java/target/dependency/*", "java/Cases.java"],
        ["transactions"],
        id="java",
        marks=pytest.mark.interop,
    ),
]


@pytest.mark.parametrize(("command", "more"), PROGRAMS)
def test_client(port, command, more):
    done = subprocess.run([*command, str(port)], cwd=HERE, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines() == CASES + more
