"""The commands of docs/getting-started.md print what it shows. console/test_getting_started.py does its clicks."""

import json

from harness import run_belfry

from . import tutorial


def test_the_commands_print_what_is_shown(broker, tmp_path):
    until_failure, after_retry = tutorial.steps()
    tutorial.run(broker, tmp_path, until_failure)
    broker.wait_for_metric("belfry_queue_messages", 1, queue="DLQ.orders", state="ready")

    url = f"--url=http://127.0.0.1:{broker.http_port}"
    [dead_letter] = json.loads(run_belfry("messages", "list", "DLQ.orders", "--json", url)[1])
    assert dead_letter["last_error"] == "quantity must be positive"
    status, output = run_belfry("messages", "edit", "DLQ.orders", dead_letter["id"], '{"quantity": 3}', "--retry", url)
    assert status == 0, output

    tutorial.run(broker, tmp_path, after_retry)
    broker.wait_for_metric("belfry_messages_acknowledged_total", 1, queue="orders")
