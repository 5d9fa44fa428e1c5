import random

import pytest

from harness import policy, texts, wait_until

from .client import Api, at

AT_ONCE = {"retry_delays": ["0s"]}


def consumer_of(broker, queue="q"):
    return broker.consumer(f"/queue/{queue}", ack="client-individual")


@pytest.mark.parametrize("config", [policy(sequential=True, max_delivery_attempts=2, **AT_ONCE)])
@pytest.mark.parametrize("crash", [False, True])
def test_a_sequential_queue_is_corrected_and_continues_in_order(api, broker, crash):
    for body in ["bad", "second", "third"]:
        api.send("q", body)
    consumer = consumer_of(broker)
    for error in ["no such part", "still none"]:
        consumer.nack(consumer.receive(), message=error)
    held = api.only("q", state="held")
    assert (held["attempts"], held["last_error"], held["editable"]) == (2, "still none", True)
    queue = api.get("/queues/q")
    assert (queue["blocked_by"], queue["why_stalled"]) == (held["id"], f"blocked by held message {held['id']}")

    api.do("PUT", f"{at('q', held)}/body", "mended")
    api.do("PUT", f"{at('q', held)}/properties", {"part": 7})
    peer = f"stomp 127.0.0.1:{consumer.socket.getsockname()[1]}"
    if crash:
        broker.restart(kill=True)
        consumer = consumer_of(broker)
    history = api.get(at("q", held))["history"]
    assert [entry["event"] for entry in history] == ["enqueued", "failed", "failed", "held", "edited", "edited"]
    assert [(entry["by"], entry["detail"]) for entry in history[1:3]] == [(peer, "no such part"), (peer, "still none")]
    assert history[-1]["by"].startswith("http 127.0.0.1:")

    api.do("POST", f"{at('q', held)}/retry")
    assert api.get(at("q", held))["attempts"] == 0
    received = []
    for _ in range(3):
        received.append(consumer.receive())
        consumer.ack(received[-1])
    assert (texts(received), received[0]["part"]) == (["mended", "second", "third"], "7")
    broker.restart(kill=True)
    assert (api.messages("q"), api.get("/queues/q")["bytes"]) == ([], 0)


@pytest.mark.parametrize("crash", [False, True])
def test_a_dead_letter_goes_back_to_its_own_subscription(api, broker, crash):
    def subscriber(name):
        client = broker.stomp({"client-id": name})
        client.subscribe("/topic/t", {"activemq.subscriptionName": name}, ack="client-individual")
        return client

    failing, other = subscriber("failing"), subscriber("other")
    large = "x" * 200_000
    other.send("/topic/t", large)
    failing.nack(failing.receive(), requeue="false", message="cannot parse")
    [queue] = [queue["name"] for queue in wait_until(lambda: api.items("/queues", attention="true"), "a dead letter")]
    dead = api.only(queue)
    assert (dead["last_error"], dead["editable"]) == ("cannot parse", True)
    api.do("PUT", f"{at(queue, dead)}/body", large + "y")
    if crash:
        broker.restart(kill=True)
        failing, other = subscriber("failing"), subscriber("other")
    api.do("POST", f"{at(queue, dead)}/retry")

    again = failing.receive()
    assert (again.text, again["destination"]) == (large + "y", "/topic/t")
    assert "BELFRY_DEAD_REASON" not in again
    assert texts(other.drain("/topic/t")) == [large]
    assert api.messages(queue) == []
    returned = api.messages(dead["dead_letter_of"])[0]
    events = ["enqueued", "failed", "dead-lettered", "edited", "retried"]
    assert api.events(dead["dead_letter_of"], returned) == events


@pytest.mark.parametrize("config", [policy(retry_delays=["1h"])])
def test_each_state_is_listed_and_allows_what_fits_it(api, broker):
    sent = {state: api.send("q", state) for state in ["retrying", "held", "in-flight", "ready"]}
    sent["scheduled"] = api.send("q", "scheduled", AMQ_SCHEDULED_DELAY=3_600_000)
    path = {state: at("q", message) for state, message in sent.items()}
    api.do("POST", f"{path['held']}/hold")
    consumer = broker.consumer("/queue/q", ack="client-individual", prefetch=1)
    consumer.nack(consumer.receive())
    assert consumer.receive().text == "in-flight"
    for state in sent:
        [listed] = api.messages("q", state=state)
        assert (listed["id"], listed["state"], api.body("q", listed)) == (sent[state]["id"], state, state.encode())
        assert (listed["due_at"] is not None) == (state in ("retrying", "scheduled"))
    assert api.previews("q") == ["retrying", "held", "in-flight", "ready"]

    for state in ["retrying", "in-flight", "ready", "scheduled"]:
        api.error(409, "PUT", f"{path[state]}/body", "changed")
        api.error(409, "PUT", f"{path[state]}/properties", {})
    assert "consumer" in api.error(409, "DELETE", path["in-flight"])
    assert "ready" in api.error(409, "POST", f"{path['ready']}/retry")
    for state in ["retrying", "held", "ready", "scheduled"]:
        api.do("DELETE", path[state])
        api.error(404, "GET", path[state])
    broker.restart(kill=True)
    assert (api.previews("q"), api.get("/overview")["jobs"]) == (["in-flight"], 0)


@pytest.mark.parametrize("config", ['[limits]\nqueue_memory = "64KiB"'])
def test_a_deep_queue_is_paged_searched_and_changed_on_disk(api, broker, client):
    client.send_many("/queue/q", [(str(n), {"n": n, "priority": 9 if n % 500 == 0 else 4}) for n in range(2500)])
    order = [str(n) for n in sorted(range(2500), key=lambda n: n % 500 != 0)]
    assert api.previews("q", limit=333) == order
    assert len(api.get("/queues/q/messages")["items"]) == 100
    first, last = api.messages("q", selector="n = 7 OR n = 2499", limit=1)
    api.do("DELETE", at("q", first))
    api.do("POST", f"{at('q', last)}/hold")
    api.do("PUT", f"{at('q', last)}/body", "edited")
    api.do("POST", f"{at('q', last)}/retry")
    assert texts(broker.consumer("/queue/q").take(2499)) == [n for n in order[:-1] if n != "7"] + ["edited"]


@pytest.mark.parametrize("config", [policy(max_delivery_attempts=50, on_exhausted="hold", **AT_ONCE)])
def test_a_history_is_bounded(api, broker):
    api.send("q")
    consumer = consumer_of(broker)
    for attempt in range(50):
        consumer.nack(consumer.receive(), message=f"failure {attempt}")
    history = api.get(at("q", api.only("q", state="held")))["history"]
    assert len(history) <= 33
    assert (history[0]["event"], history[-2]["detail"]) == ("enqueued", "failure 49")


def test_a_move_keeps_the_message_and_its_history(api, broker):
    sent = api.send("a", "x", region="EU")
    assert "already" in api.error(400, "POST", f"{at('a', sent)}/move", {"to": "a"})
    assert "queue" in api.error(400, "POST", f"{at('a', sent)}/move", {"to": "/topic/t"})
    api.expect(201, "PUT", "/queues/b")
    api.do("POST", f"{at('a', sent)}/move", {"to": "b"})
    broker.restart(kill=True)
    moved = api.only("b")
    assert (api.messages("a"), moved["properties"]) == ([], {"region": "EU"})
    assert api.events("b", moved) == ["enqueued", "moved"]


def test_an_old_id_names_no_later_message(api):
    old = api.send("q", "old")
    api.expect(200, "DELETE", "/queues/q")
    api.send("q", "new")
    api.error(404, "DELETE", at("q", old))
    api.error(404, "DELETE", "/queues/q/messages/nonsense")
    assert api.previews("q") == ["new"]


def test_the_message_log_is_searched_and_resent(start_broker, clock):
    broker = start_broker(policy("q", message_log="1h"), clock)
    api = Api(broker)
    for queue in ["q", "unlogged"]:
        consumer = consumer_of(broker, queue)
        for n in range(3):
            api.send(queue, str(n), n=n)
            consumer.ack(consumer.receive())
    broker.restart(kill=True)
    assert (api.previews("q", state="done"), api.previews("q")) == (["0", "1", "2"], [])
    assert api.messages("unlogged", state="done") == []
    done = api.only("q", state="done", selector="n = 1")
    assert (done["state"], api.body("q", done), api.events("q", done)) == ("done", b"1", ["enqueued", "acknowledged"])
    api.error(409, "PUT", f"{at('q', done)}/body", "changed")

    clock.advance(minutes=59)
    api.do("POST", f"{at('q', done)}/retry")
    assert api.bulk("q", "redrive", state="done", selector="n = 2") == 1
    assert len(api.messages("q", state="done")) == 3
    clock.advance(minutes=2)
    api.wait_for_none("q", state="done")
    assert texts(consumer_of(broker).drain("/queue/q")) == ["1", "2"]


@pytest.mark.rocksdb("its files are measured")
def test_the_message_log_gives_its_space_back(start_broker, clock):
    broker = start_broker(policy(message_log="1h"), clock)
    api, consumer, noise = Api(broker), consumer_of(broker), random.Random(1)

    def stored():
        files = [file for file in broker.data_dir.rglob("*") if file.suffix in (".sst", ".blob")]
        try:
            return sum(file.stat().st_size for file in files)
        except FileNotFoundError:
            return stored()

    for _ in range(40):
        api.send("q", noise.randbytes(1 << 20))
        consumer.ack(consumer.receive())
    broker.restart()
    assert stored() > 40 << 20
    clock.advance(hours=2)
    api.wait_for_none("q", state="done")
    broker.restart()
    wait_until(lambda: stored() < 4 << 20, lambda: f"the store to shrink from {stored()} bytes")
