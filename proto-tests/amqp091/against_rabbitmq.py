"""Runs the cases for RabbitMQ's own behaviour on a RabbitMQ that it starts. Arguments go to pytest."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "benches"))

from peers import RabbitMQ  # noqa: E402

with tempfile.TemporaryDirectory() as folder:
    rabbitmq = RabbitMQ(Path(folder), RabbitMQ.install())
    try:
        rabbitmq.start()
        environment = os.environ | {"PROTO_TESTS_RABBITMQ_PORT": rabbitmq.address("amqp").rpartition(":")[2]}
        status = subprocess.run([sys.executable, "-m", "pytest", HERE, *sys.argv[1:]], env=environment).returncode
    finally:
        rabbitmq.discard()
sys.exit(status)
