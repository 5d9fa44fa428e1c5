import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from api.forwarding import Connected
from harness import DATABASE_URL, ROOT


@pytest.fixture
def metrics(start_broker, tmp_path):
    """Those of a broker that has a series of every kind."""
    broker = Connected(start_broker, tmp_path).broker
    broker.stomp().send('/queue/odd "name" \\ é')
    return broker.http("/metrics")[1]


def test_the_reference_lists_exactly_the_metrics_that_exist(metrics):
    documented = re.findall(r"(?m)^\| `(belfry_\w+)` \|", (ROOT / "docs/configuration.md").read_text())
    if DATABASE_URL:
        documented = [name for name in documented if not name.startswith("belfry_disk_")]
    assert sorted(documented) == sorted(re.findall(r"(?m)^# TYPE (belfry_\w+)", metrics))


def test_promtool_accepts_them(metrics):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    promtool = shutil.which("promtool") or cache / "belfry/bin/promtool"
    done = subprocess.run([promtool, "check", "metrics"], input=metrics, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
