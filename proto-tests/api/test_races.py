"""An operator works on a queue while its consumer does."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import policy, texts, wait_until

from .client import Api, at

COUNT = 300


@pytest.mark.parametrize("shape", ["plain", "sequential", "groups"])
def test_no_message_is_lost_or_doubled(start_broker, shape):
    rules = policy(
        "q", sequential=shape == "sequential", max_delivery_attempts=2, retry_delays=["5ms"], on_exhausted="dead-letter"
    )
    api = Api(start_broker('[limits]\nqueue_memory = "32KiB"\n' + rules))
    broker, operator, luck = api.broker, random.Random(1), random.Random(2)
    headers = [
        {"n": n, "priority": n % 3 + 3, "persistent": n % 7 != 0, "JMSXGroupID": n % 5 if shape == "groups" else None}
        for n in range(COUNT)
    ]
    broker.stomp().send_many("/queue/q", [(str(n), headers[n]) for n in range(COUNT)])
    for queue in ["DLQ.q", "aside", "all"]:
        api.expect(201, "PUT", at(queue))
    consumer = broker.consumer("/queue/q", ack="client-individual", prefetch=5)
    acknowledged, deleted, edited = [], [], set()

    def operate():
        for _ in range(100):
            queue = operator.choice(["q", "q", "DLQ.q"])
            found = api.get(f"{at(queue)}/messages", limit=12)["items"]
            if not found:
                continue
            message = operator.choice(found)
            path, n = at(queue, message), message["properties"]["n"]
            verb = operator.choice(["edit", "retry", "move", "delete"])
            if verb == "edit":
                api.request("POST", f"{path}/hold")
                if api.request("PUT", f"{path}/body", f"{n} edited").status == 204:
                    edited.add(n)
            if verb == "delete":
                status = api.request("DELETE", path).status
                deleted.extend([n] * (status == 204))
            elif verb == "move":
                status = api.request("POST", f"{path}/move", {"to": "aside"}).status
            else:
                status = api.request("POST", f"{path}/retry").status
            assert status in (204, 404, 409)

    with ThreadPoolExecutor(1) as pool:
        operating = pool.submit(operate)
        while not operating.done():
            try:
                message = consumer.receive(timeout=0.05)
            except TimeoutError:
                continue
            if luck.random() < 0.6:
                consumer.nack(message)
            else:
                consumer.ack(message)
                acknowledged.append(message.text)
        operating.result()
    consumer.disconnect()
    wait_until(lambda: api.get("/queues/q")["messages"]["in_flight"] == 0, "its deliveries to go back")
    assert all([acknowledged, deleted, edited])

    def left():
        return [text for queue in ["q", "DLQ.q", "aside"] for text in api.previews(queue)]

    everything = Counter(f"{n} edited" if n in edited else n for n in map(str, range(COUNT)) if n not in deleted)
    assert Counter(left() + acknowledged) == everything
    lasting = sorted(text for text in left() if int(text.split()[0]) % 7 != 0)
    assert api.get("/overview")["messages"]["total"] == len(left())

    broker.restart(kill=True)
    kept = sorted(left())
    assert [text for text in kept if int(text.split()[0]) % 7 != 0] == lasting
    assert api.get("/overview")["messages"]["total"] == len(kept)
    for queue in ["q", "DLQ.q", "aside"]:
        api.bulk(queue, "move", to="all")
    assert sorted(texts(broker.consumer("/queue/all").take(len(kept)))) == kept
