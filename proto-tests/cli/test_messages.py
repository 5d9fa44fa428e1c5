import pytest

from harness import BINARY, DEADLINE, policy, texts, wait_until

from .program import NOT_CONFIRMED, NOT_FOUND, OTHER, REFUSED, UNREACHABLE, USAGE, Program

POLICIES = policy("ordered", sequential=True, max_delivery_attempts=1) + policy("logged", message_log="1h")


@pytest.fixture
def broker(start_broker):
    return start_broker(POLICIES)


def numbers(client, count, queue="q"):
    client.send_many(f"/queue/{queue}", [(str(n), {"parity": "odd" if n % 2 else "even"}) for n in range(count)])


def held(belfry, body):
    message = belfry.json("send", "q", body, "-p", "keep=1", "-p", "drop=2")["id"]
    belfry("messages", "hold", "q", message)
    return message


def test_an_operator_repairs_a_blocked_queue(belfry, broker, client):
    client.send_many("/queue/ordered", ["bad", "second", "third"])
    consumer = broker.consumer("/queue/ordered", ack="client-individual")
    consumer.nack(consumer.receive(), message="cannot parse")

    [row] = wait_until(lambda: belfry("messages", "list", "ordered", "--state", "held").rows, "a held message")
    assert (row["BODY"], row["ATTEMPTS"], row["LAST ERROR"]) == ("bad", "1", "cannot parse")
    assert [queue["QUEUE"] for queue in belfry("queues", "list", "--attention").rows] == ["ordered"]
    facts = dict(line.split("  ", 1) for line in belfry("queues", "show", "ordered").text.split("\n\n")[0].split("\n"))
    assert "held" in facts["Not moving"]
    assert facts["Blocked by"].strip() == row["ID"]

    belfry("messages", "edit", "ordered", row["ID"], "good")
    history = belfry("messages", "show", "ordered", row["ID"]).text.split("History\n")[1]
    assert history.index("failed") < history.index("cannot parse") < history.index("edited")
    belfry("messages", "retry", "ordered", row["ID"])
    for expected in ["good", "second", "third"]:
        message = consumer.receive()
        assert message.text == expected
        consumer.ack(message)


def test_lists_follow_their_pages_and_say_when_they_stop(belfry, client):
    numbers(client, 2100)
    everything = [str(n) for n in range(2100)]
    assert belfry.bodies("q") == everything
    assert [row["BODY"] for row in belfry("messages", "list", "q", "--all").rows] == everything
    assert belfry.bodies("q", "--selector", "parity = 'odd'") == everything[1::2]
    assert belfry.bodies("q", "--selector", "parity = 'none'") == []
    assert len(belfry.json("messages", "list", "q", "--limit", 1001)) == 1001
    cut = belfry("messages", "list", "q")
    assert (len(cut.rows), "--all" in cut.error) == (100, True)
    assert "selector" in belfry("messages", "list", "q", "--selector", "parity =", status=USAGE).error


def test_body_and_properties_are_edited(belfry, client, tmp_path):
    message = held(belfry, "old")
    (tmp_path / "new").write_bytes(b"new\r\n")
    belfry("messages", "edit", "q", message, "--file", tmp_path / "new")
    belfry("messages", "edit", "q", message, "new", "--unset", "absent", status=NOT_FOUND)
    belfry("messages", "edit", "q", message, input=b"not asked for", status=USAGE)
    assert belfry("messages", "body", "q", message).output == b"new\r\n"
    belfry("messages", "edit", "q", message, "-p", "added=3", "--unset", "drop", "--retry")
    [edited] = client.browse("/queue/q")
    assert (edited.body, edited["keep"], edited["added"], "drop" in edited) == (b"new\r\n", "1", "3", False)
    assert "is ready" in belfry("messages", "edit", "q", message, "late", status=REFUSED).error


def test_a_body_is_edited_in_the_users_editor(belfry, tmp_path):
    message, drafts = held(belfry, "old"), tmp_path / "my drafts"
    drafts.mkdir()

    def edit(editor, status=0):
        env = {"VISUAL": "", "EDITOR": editor, "TMPDIR": str(drafts)}
        return belfry.terminal("messages", "edit", "q", message, env=env, status=status)

    assert "nothing was done" in edit("echo old >", NOT_CONFIRMED)
    assert "nothing was done" in edit("false", OTHER)
    edit("echo new >")
    assert belfry("messages", "body", "q", message).output == b"new"
    assert list(drafts.iterdir()) == []


def test_an_edit_that_was_made_while_the_editor_was_open_is_not_overwritten(belfry, tmp_path):
    message = held(belfry, "old")
    env = {"VISUAL": f"'{BINARY}' messages edit q {message} theirs && echo mine >", "TMPDIR": str(tmp_path)}
    shown = belfry.terminal("messages", "edit", "q", message, "--retry", env=env, status=REFUSED)
    assert "someone else has edited" in shown
    assert [draft.read_text() for draft in tmp_path.glob("belfry-*")] == ["mine\n"]
    assert belfry.bodies("q", "--state", "held") == ["theirs"]


def test_an_edit_names_each_property_once(belfry):
    message = held(belfry, "old")
    for again in [["-p", "keep=3"], ["--unset", "keep"]]:
        assert "twice" in belfry("messages", "edit", "q", message, "-p", "keep=2", *again, status=USAGE).error
    belfry("messages", "edit", "q", message, "new", "-p", "keep=2", "--retry")
    assert belfry.bodies("q", "--state", "ready", "--selector", "keep = '2'") == ["new"]


def test_a_move_into_a_full_queue_says_how_far_it_came(start_broker):
    broker = start_broker(policy("small", max_length=2, on_full="drop-oldest"))
    belfry = Program(broker.http_port)
    numbers(broker.stomp(), 3)
    belfry("send", "small", "live")
    error = belfry("messages", "move", "q", "--all", "--to", "small", status=REFUSED).error
    assert "'small' is full; stopped after at least 1 message" in error
    assert (belfry.bodies("small"), belfry.bodies("q")) == (["live", "0"], ["1", "2"])


def test_messages_are_moved_and_deleted_by_id(belfry, client):
    numbers(client, 5)
    ids = [message["id"] for message in belfry.json("messages", "list", "q")]
    assert "create it" in belfry("messages", "move", "q", ids[0], "--to", "other", status=NOT_FOUND).error
    belfry("queues", "create", "other")
    belfry("messages", "move", "q", ids[0], "--to", "other")
    belfry("messages", "delete", "q", ids[1], ids[2], "--yes")
    stopped = belfry("messages", "delete", "q", ids[3], ids[1], ids[4], "--yes", status=NOT_FOUND)
    assert "after 1 of 3" in stopped.error
    assert (belfry.bodies("q"), belfry.bodies("other")) == (["4"], ["0"])


def test_dead_letters_are_redriven(belfry, broker, client):
    numbers(client, 4)
    consumer = broker.consumer("/queue/q", ack="client-individual")
    for message in consumer.take(4):
        consumer.nack(message, requeue=False)
    consumer.disconnect()
    broker.wait_for_metric("belfry_queue_messages", 4, queue="DLQ.q")
    assert belfry("messages", "redrive", "DLQ.q", "--dry-run").text == "Would redrive 4 messages from DLQ.q.\n"
    assert belfry.json("messages", "redrive", "DLQ.q", "--selector", "parity = 'odd'")["count"] == 2
    assert (belfry.bodies("q"), belfry.bodies("DLQ.q")) == (["1", "3"], ["0", "2"])


def test_a_logged_message_is_resent(belfry):
    belfry("send", "logged", "again")
    belfry("receive", "logged")
    [done] = belfry.json("messages", "list", "logged", "--state", "done")
    belfry("messages", "retry", "logged", done["id"])
    assert belfry("receive", "logged").text == "again"


def test_bulk_work_touches_only_what_is_named(belfry, client):
    numbers(client, 6)
    for vague in [
        [],
        ["--selector", " "],
        [""],
        ["--all", "--state", "held"],
        ["--all", "--rate", 0],
        ["1", "--dry-run"],
    ]:
        belfry("messages", "delete", "q", "--yes", *vague, status=USAGE)
    assert belfry.json("messages", "delete", "q", "--all", "--dry-run")["count"] == 6
    belfry("queues", "create", "odd")
    assert belfry.json("messages", "move", "q", "--to", "odd", "-s", "parity = 'odd'", "--limit", 2)["count"] == 2
    assert belfry.json("messages", "delete", "q", "-s", "parity = 'even'", "--yes")["count"] == 3
    assert (texts(client.browse("/queue/q")), texts(client.browse("/queue/odd"))) == (["5"], ["1", "3"])


def test_a_terminal_shows_progress(belfry, client):
    numbers(client, 4)
    belfry("queues", "create", "other")
    shown = belfry.terminal("messages", "move", "q", "--all", "--to", "other", "--rate", 10)
    assert "Moved 1 of 4 (25%)" in shown
    assert shown.endswith("\r\x1b[KMoved 4 messages from q to other.\n")


def test_interrupting_slow_work_stops_it(belfry, broker, client):
    numbers(client, 3)
    with belfry.start("messages", "delete", "q", "--all", "--yes", "--rate", 0.01) as work:
        try:
            broker.wait_for_metric("belfry_queue_messages", 2, queue="q")
        finally:
            work.terminate()
    broker.wait_for_log("bulk delete stopped")
    assert belfry.bodies("q") == ["1", "2"]


@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize("delete", [["messages", "delete", "q", "--all"], ["queues", "purge", "q"]], ids=" ".join)
def test_no_more_are_deleted_than_were_confirmed(belfry, client, count, delete):
    belfry("queues", "create", "q")
    numbers(client, count)
    shown = belfry.terminal(*delete, answer="y\n", on_question=lambda: client.send("/queue/q", "latecomer", priority=9))
    assert f" {count} messages" in shown
    assert belfry.bodies("q") == ["latecomer"]


def test_work_that_the_broker_breaks_off_is_not_reported_as_done(belfry, broker, client):
    numbers(client, 100)
    belfry("queues", "create", "other")
    with belfry.start("messages", "move", "q", "--all", "--to", "other", "--rate", 2) as work:
        try:
            wait_until(lambda: (broker.metric("belfry_queue_messages", queue="other") or 0) > 1, "the work to begin")
            broker.kill()
            output, error = work.communicate(timeout=DEADLINE)
        finally:
            work.kill()
    assert (work.returncode, output) == (UNREACHABLE, b"")
    assert b"stopped after at least" in error
