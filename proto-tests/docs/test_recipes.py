"""The programs of docs/recipes.md run against a broker, and do what the page says."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys

import pytest

from harness import DEADLINE, ROOT, wait_until

from .pages import blocks_in, joined

PAGE = "docs/recipes.md"
LIBRARIES = ROOT / "proto-tests/docs/java/target/dependency"
# The programs are short, so the JVM is tuned to start quickly.
JVM_FLAGS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def recipe(heading, broker):
    """The code blocks of one section by their language, with the broker's address in them."""
    [section] = re.findall(rf"^## {heading}\n(.*?)(?=^## |\Z)", (ROOT / PAGE).read_text(), re.DOTALL | re.MULTILINE)
    assert "localhost:5672" in section
    return dict(blocks_in(section.replace("localhost:5672", f"127.0.0.1:{broker.amqp_port}")))


@contextlib.contextmanager
def running(command, folder):
    """Runs a program that does not end by itself, and gives a function that waits for a line of its output."""
    log = folder / "output.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, start_new_session=True)

    def has_printed(line):
        assert process.poll() is None, "the program has ended"
        return line in log.read_text().splitlines()

    try:
        yield lambda line: wait_until(lambda: has_printed(line), f"the line {line!r}")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(log.read_text())


@pytest.mark.interop
@pytest.mark.parametrize(
    ("heading", "unused_libraries"),
    [
        ("Spring Boot with JMS", "camel|rabbit|amqp"),
        ("Spring Boot with RabbitMQ's client", "camel|jms"),
        ("Camel", "spring-boot|rabbit|amqp"),
    ],
    ids=["spring-jms", "spring-rabbit", "camel"],
)
def test_a_java_recipe_ships_the_delayed_order_and_dead_letters_the_empty_one(
    start_broker, tmp_path, heading, unused_libraries
):
    assert LIBRARIES.exists(), "Spring Boot and Camel are missing: `make interop` fetches them"
    broker = start_broker(joined(PAGE, "toml"))
    code = recipe(heading, broker)
    name = re.search(r"public class (\w+)", code["java"])[1]
    (tmp_path / f"{name}.java").write_text(code["java"])
    (tmp_path / "application.properties").write_text(code.get("properties", ""))
    jars = [str(jar) for jar in sorted(LIBRARIES.iterdir()) if not re.search(unused_libraries, jar.name)]
    path = ["-cp", ":".join(["classes", *jars])]
    javac = ["javac", *(f"-J{flag}" for flag in JVM_FLAGS), "-proc:none", "-d", "classes"]
    subprocess.run([*javac, *path, f"{name}.java"], cwd=tmp_path, check=True)

    with running(["java", *JVM_FLAGS, *path, f"example.{name}"], tmp_path) as wait_for_line:
        wait_for_line("Shipped a bell")
        dead_letter = broker.consumer("/queue/DLQ.orders").receive()
        assert (dead_letter.text, dead_letter["BELFRY_ATTEMPTS"]) == ("nothing", "3")
        broker.wait_for_metric("belfry_messages_acknowledged_total", 1, queue="orders")
        broker.wait_for_metric("belfry_schedule_lateness_seconds_count", 1)


def test_the_celery_recipe_gets_its_result(broker, tmp_path):
    code = recipe("Celery", broker)
    (tmp_path / "tasks.py").write_text(code["python"])
    worker, (_, *caller) = map(shlex.split, code["sh"].splitlines())

    with running([sys.executable, "-m", *worker], tmp_path):
        done = subprocess.run([sys.executable, *caller], cwd=tmp_path, capture_output=True, text=True, timeout=DEADLINE)
        assert (done.returncode, done.stdout) == (0, "5\n"), done.stderr
        broker.wait_for_metric("belfry_messages_acknowledged_total", 1, queue="celery")
