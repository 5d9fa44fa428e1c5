"""Workloads that need no client: a file source, and a forwarder against nginx."""

import contextlib
import json
import os
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from brokers import LOOPBACK, TIMEOUT, Belfry, BenchError, Process, free_ports, install, request
from results import Figures
from usage import timing

FILE_SOURCE = """
[[file_source]]
name = "rows"
directory = "in"
queue = "rows"
format = "csv"
stable_for = "0s"
active = false
"""

NGINX = """
daemon off;
user USER;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {
        listen ADDRESS;
        location / { return 204; }
        location /status { stub_status; }
    }
}
"""


def forwarder(endpoint: str) -> str:
    keys = {"name": "nginx", "queue": "rows", "url": f"http://{endpoint}/", "concurrency": 64, "interval": "0s"}
    return "[[forwarder]]\nactive = false\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


@contextlib.contextmanager
def nginx() -> Iterator[str]:
    """Runs an nginx that answers every request with 204, and yields its address."""
    program = install("nginx", ["nginx"], "nginx", "leave out the scenario forward") / "bin/nginx"
    with tempfile.TemporaryDirectory(prefix="nginx-") as name:
        folder, address = Path(name), f"{LOOPBACK}:{free_ports(1)[0]}"
        # Run by root, it would otherwise ask for a group that Debian does not have.
        user = f"{folder.owner()} {folder.group()}"
        (folder / "nginx.conf").write_text(NGINX.replace("ADDRESS", address).replace("USER", user))
        process = Process([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder / "nginx.log", os.environ)
        try:
            process.wait_until((folder / "nginx.pid").exists, interval=0.01)
            yield address
        finally:
            process.stop()


def load_file(broker: Belfry, rows: int, width: int) -> Figures:
    file = broker.folder / "in/rows.csv"
    file.parent.mkdir(exist_ok=True)
    with file.open("w") as output:
        output.write("id,item,quantity,site,note\n")
        for row in range(rows):
            start = f"{row},ITEM-{row % 9973},{row % 50},NORTH,"
            output.write(start + os.urandom(width).hex()[: width - len(start) - 1] + "\n")
    figures = run(broker, "rows", "files", 1, rows)
    broker.expect_messages("rows", rows)
    return figures


def forward(broker: Belfry, endpoint: str, count: int) -> Figures:
    figures = run(broker, "nginx", "messages", count, count)
    # After the open, accepted and handled connections come the requests, this one among them.
    served = int(re.findall(r"\d+", request(endpoint, "GET", "/status")[1])[3]) - 1
    if served != count:
        raise BenchError(f"nginx had {served:,} requests, not {count:,}")
    return figures


def run(broker: Belfry, connector: str, counter: str, goal: int, messages: int) -> Figures:
    """Activates a connector, and measures it until its counter reaches the goal."""
    path, deadline = f"/api/connectors/{connector}", time.monotonic() + 5 * TIMEOUT
    with timing(broker.pid, messages) as figures:
        broker.call("POST", f"{path}/activate")
        while (status := json.loads(broker.call("GET", path)))["counters"][counter] < goal:
            if status["last_error"] or time.monotonic() > deadline:
                raise BenchError(f"the connector did not finish: {status}")
            time.sleep(0.01)
    return figures
