"""Clients in other languages. Each program checks its own cases, and prints their names."""

import subprocess
from pathlib import Path

import pytest

from harness import BINARY

HERE = Path(__file__).parent
CASES = ["types", "large", "many", "outcomes", "selector", "delay", "reply", "refusal"]

PROGRAMS = [
    pytest.param([BINARY.with_name("fe2o3-cases")], ["transactions"], id="fe2o3-amqp"),
    pytest.param(["node", "rhea.mjs"], ["drain"], id="rhea", marks=pytest.mark.interop),
    pytest.param(["go", "run", "-C", "go", "."], ["drain"], id="go-amqp", marks=pytest.mark.interop),
]


@pytest.mark.parametrize(("command", "more"), PROGRAMS)
def test_client(broker, command, more):
    done = subprocess.run([*command, str(broker.amqp_port)], cwd=HERE, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines() == CASES + more
