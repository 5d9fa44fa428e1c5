"""A broker with one forwarder, named `f`."""

import json

from api.client import Api
from harness import wait_until


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


def forwarder(**keys):
    lines = (f"{key} = {toml(value)}\n" for key, value in {"name": "f", **keys}.items() if value is not None)
    return "[[forwarder]]\n" + "".join(lines)


class Forwarding(Api):
    """A running broker with the forwarder `f`, and helpers that control and observe it."""

    @property
    def status(self):
        return self.get("/connectors/f")

    def wait_for(self, state):
        def reached():
            status = self.status
            return status["state"] == state and status

        return wait_until(reached, lambda: f"the state {state}; it is {self.status}")

    def wait_for_count(self, counter, count):
        wait_until(lambda: self.status["counters"][counter] >= count, lambda: f"{count} {counter} in {self.status}")

    def switch(self, verb):
        return self.expect(200, "POST", f"/connectors/f/{verb}").json

    def fill(self, *bodies):
        self.broker.stomp().send_many("/queue/q", bodies)

    def take(self, queue, count=1):
        return self.broker.consumer(f"/queue/{queue}").take(count)
