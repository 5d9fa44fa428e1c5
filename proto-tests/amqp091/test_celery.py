"""A real Celery worker, with its control and event queues."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import pytest

from harness import DEADLINE, wait_until

from . import celery_app


@pytest.fixture
def celery(port, name, tmp_path):
    """Gives an application, and a function that starts a worker for it."""
    with contextlib.ExitStack() as cleanup:

        def make(quorum=False):
            def start_worker():
                log = tmp_path / f"worker{time.monotonic_ns()}.log"
                worker = subprocess.Popen(
                    [sys.executable, celery_app.__file__],
                    env=os.environ | {"CASE": f"{port} {name} {quorum}"},
                    stdout=cleanup.enter_context(log.open("w")),
                    stderr=subprocess.STDOUT,
                )
                cleanup.callback(lambda: (worker.kill(), worker.wait(), print(log.read_text())))
                wait_until(lambda: " ready." in log.read_text(), "the worker")
                return worker

            return cleanup.enter_context(celery_app.make_app(port, name, quorum)), start_worker

        yield make


@pytest.mark.parametrize("quorum", [False, True], ids=["classic", "quorum"])
def test_results_countdowns_retries_and_control(celery, quorum):
    app, start_worker = celery(quorum)
    start_worker()
    assert app.tasks["add"].delay(2, 3).get(DEADLINE) == 5
    sent = time.time()
    assert app.tasks["now"].apply_async(countdown=3 if quorum else 1).get(DEADLINE) >= sent + 1
    assert app.tasks["stubborn"].delay().get(DEADLINE) == 2
    (reply,) = app.control.ping(timeout=DEADLINE, limit=1)
    assert list(reply.values()) == [{"ok": "pong"}]


def test_a_late_ack_saves_the_task_of_a_worker_that_dies(celery):
    app, start_worker = celery()
    worker = start_worker()
    result = app.tasks["fatal"].delay()
    assert worker.wait(DEADLINE) == -signal.SIGKILL
    start_worker()
    assert result.get(DEADLINE) == "second time lucky"


@pytest.mark.usefixtures("belfry")
def test_a_prompt_task_passes_many_countdowns(celery):
    """The worker holds each countdown unacked, and widens its prefetch to make up for it."""
    app, start_worker = celery()
    start_worker()
    for _ in range(30):
        app.tasks["now"].apply_async(countdown=3600)
    assert app.tasks["add"].delay(1, 1).get(DEADLINE) == 2
