"""The console's types are those of the API."""

import subprocess

import pytest

from harness import DEADLINE, ROOT

GENERATOR = "proto-tests/console/generate-types.js"
TYPES = "crates/admin/console/lib/schemas.d.ts"


@pytest.mark.interop
def test_the_generated_types_are_up_to_date(broker):
    command = ["node", ROOT / GENERATOR, f"http://127.0.0.1:{broker.http_port}"]
    generated = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=DEADLINE, check=True).stdout
    assert (ROOT / TYPES).read_text() == generated, f"stale: the first lines of {GENERATOR} say how to renew {TYPES}"
