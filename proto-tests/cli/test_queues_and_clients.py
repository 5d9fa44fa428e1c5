import re

import pika

from harness import policy, wait_until

from .program import NO_MESSAGE, NOT_FOUND, REFUSED, Program


def test_a_queue_from_creation_to_deletion(belfry, client):
    assert belfry("queues", "create", "q").text == "Created q.\n"
    assert belfry("queues", "create", "q").text == "q exists already.\n"
    belfry("queues", "pause", "q")
    client.send_many("/queue/q", ["a", "b", "c"])
    [row] = belfry("queues").rows
    assert (row["QUEUE"], row["READY"], row["SIZE"], row["NOTES"]) == ("q", "3", "3 B", "paused")
    assert re.search("Not moving .*paused", belfry("queues", "show", "q").text)
    belfry("receive", "q", status=NO_MESSAGE)
    belfry("queues", "resume", "q")
    assert belfry("receive", "q").text == "a"
    assert belfry("queues", "purge", "q", "--yes").text == "Purged 2 messages from q.\n"
    client.send("/queue/q", "d")
    assert belfry.json("queues", "delete", "q", "--yes") == {"removed": 1}
    for action in [["show"], ["pause"], ["purge", "--yes"], ["delete", "--yes"]]:
        belfry("queues", *action, "q", status=NOT_FOUND)


def test_deleting_a_queue_needs_a_decision_about_its_jobs(belfry):
    belfry("send", "q", "x", "--in", "1h")
    assert "--jobs" in belfry("queues", "delete", "q", "--yes", status=REFUSED).error
    assert "--jobs" in belfry.terminal("queues", "delete", "q", status=REFUSED)
    delete = ["queues", "delete", "q", "--jobs", "cancel"]
    shown = belfry.terminal(*delete, answer="y\n", on_question=lambda: belfry("send", "q", "late"), status=REFUSED)
    assert ("and cancel its 1 pending job?" in shown, "have arrived" in shown) == (True, True)
    assert "Deleted q and 1 message. Cancelled 1 job." in belfry.terminal(*delete, answer="y\n")
    assert (belfry.json("queues"), belfry.json("jobs")) == ([], [])


def test_queues_are_searched_and_sorted(belfry, client):
    for queue, count in [("orders.a", 1), ("orders.b", 2), ("other", 3)]:
        client.send_many(f"/queue/{queue}", ["x"] * count)
    assert [row["QUEUE"] for row in belfry("queues", "list", "orders").rows] == ["orders.a", "orders.b"]
    assert [row["READY"] for row in belfry("queues", "list", "--sort", "ready").rows] == ["3", "2", "1"]
    assert len(belfry("queues", "list", "--sort", "in-flight").rows) == 3
    assert belfry("queues", "list", "--sort", "age").rows[0]["QUEUE"] == "orders.a"


def test_settings_say_where_they_come_from(start_broker):
    belfry = Program(start_broker(policy("orders.>", max_delivery_attempts=3)).http_port)
    belfry("queues", "create", "orders.eu")
    shown = belfry("queues", "show", "orders.eu").text
    assert re.search(r"max_delivery_attempts +3 +.*orders\.>", shown)
    assert re.search(r"sequential +false +default", shown)


def test_a_virtual_host_is_chosen_by_flag_or_variable(start_broker):
    belfry = Program(start_broker('virtual_hosts = ["a/b"]').http_port)
    belfry("send", "q", "x", "--vhost", "a/b")
    assert belfry.json("queues") == []
    assert len(belfry.json("queues", env={"BELFRY_VHOST": "a/b"})) == 1
    assert "absent" in belfry("queues", "--vhost", "absent", status=NOT_FOUND).error


def test_subscriptions_exchanges_and_bindings(belfry, broker):
    broker.stomp({"client-id": "app"}).subscribe("/topic/prices", {"durable-subscription-name": "all"})
    belfry("send", "/topic/prices", "1")
    [row] = belfry("subscriptions").rows
    assert (row["NAME"], row["CLIENT ID"], row["FROM"], row["NOTES"]) == ("all", "app", "/topic/prices", "durable")

    with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", broker.amqp_port)) as connection:
        channel = connection.channel()
        channel.exchange_declare("shop", "direct", durable=True)
        channel.queue_declare("q", durable=True)
        channel.queue_bind("q", "shop", "new")
    [row] = belfry("exchanges", "list", "shop").rows
    assert list(row.values()) == ["shop", "direct", "-", "durable"]
    [row] = belfry("exchanges", "bindings", "shop").rows
    assert list(row.values()) == ["shop", "new", "q", "queue", "-"]


def test_a_connection_is_closed_with_a_reason(belfry, broker):
    client = broker.stomp({"client-id": "app"})
    [row] = belfry("connections").rows
    assert (row["PROTOCOL"], row["CLIENT ID"]) == ("stomp", "app")
    belfry("connections", "close", row["ID"], "--reason", "an upgrade", "--yes")
    assert "an upgrade" in client.read_until_closed()[-1]["message"]
    wait_until(lambda: belfry.json("connections") == [], "the connection to go")
    belfry("connections", "close", row["ID"], "--yes", status=NOT_FOUND)


def test_a_connection_shows_the_name_that_its_client_gave(belfry, broker):
    named = pika.ConnectionParameters("127.0.0.1", broker.amqp_port, client_properties={"connection_name": "billing-1"})
    with pika.BlockingConnection(named):
        [row] = belfry("connections").rows
    assert row["NAME"] == "billing-1"


def test_closing_a_consumer_returns_its_message(belfry, broker):
    belfry("send", "q", "stuck")
    broker.consumer("/queue/q", ack="client", prefetch=5).receive()
    [row] = belfry("consumers").rows
    assert (row["QUEUE"], row["IN-FLIGHT"], row["PREFETCH"]) == ("q", "1", "5")
    belfry("consumers", "close", row["ID"], "--yes")
    assert belfry("receive", "q", "--wait", "1m").text == "stuck"
