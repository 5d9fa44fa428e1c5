"""Qpid JMS and Spring: the JUnit suite in jms/, and the example in the manual."""

import re
import subprocess
from operator import itemgetter
from pathlib import Path

import pytest

from harness import DEADLINE, ROOT, browse_jobs, now_ms, texts

pytestmark = pytest.mark.interop

SUITE = Path(__file__).parent / "jms"
MINUTE = 60_000
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def libraries():
    return (SUITE / "target/classpath").read_text()


def test_junit_suite(start_broker):
    broker = start_broker((SUITE / "belfry.toml").read_text())
    command = [
        *JAVA,
        f"-Dbroker.url=amqp://127.0.0.1:{broker.amqp_port}",
        f"-Dbroker.stompPort={broker.stomp_port}",
        f"-Dbroker.deadline={DEADLINE * 1000:.0f}",
        *["-cp", f"{SUITE}/target/test-classes:{libraries()}", "org.junit.platform.console.ConsoleLauncher"],
        *["execute", "--select-package=belfry", "--fail-if-no-tests", "--disable-ansi-colors", "--disable-banner"],
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as junit:
        for line in junit.stdout:
            print(line, end="")
            if line.startswith("Restart the broker"):
                broker.restart(kill=True)
                print(file=junit.stdin, flush=True)
    assert junit.returncode == 0


def test_the_manuals_example(start_broker, clock, tmp_path):
    # JMS works out a delivery time by the client's clock, so the two must agree.
    clock.set(now_ms())
    broker = start_broker(clock=clock)
    page = (ROOT / "docs/amqp10.md").read_text()
    for language, file in [("properties", "jndi.properties"), ("java", "Reminders.java")]:
        code = re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1]
        (tmp_path / file).write_text(code.replace("localhost:5672", f"127.0.0.1:{broker.amqp_port}"))
    path = ["-cp", f".:{libraries()}"]
    subprocess.run(["javac", "-Xlint:all", "-Werror", *path, "Reminders.java"], cwd=tmp_path, check=True)
    subprocess.run([*JAVA, *path, "Reminders"], cwd=tmp_path, check=True, timeout=120)

    due = {job.text: int(job["BELFRY_NEXT_TIME"]) for job in browse_jobs(broker)}
    assert due.keys() == {"delayed", "repeating", "nightly"}
    assert clock.now + 5 * MINUTE <= due["delayed"] <= now_ms() + 5 * MINUTE
    assert due["repeating"] == clock.now + 10 * MINUTE + 1
    assert due["nightly"] % (24 * 60 * MINUTE) == 3 * 60 * MINUTE

    consumer = broker.consumer("/queue/reminders")
    arrivals = sorted(
        [*due.items(), *[("repeating", due["repeating"] + step * MINUTE) for step in (10, 20)]], key=itemgetter(1)
    )
    for text, moment in arrivals:
        clock.set(moment)
        assert consumer.receive().text == text
    assert texts(browse_jobs(broker)) == ["nightly"]
