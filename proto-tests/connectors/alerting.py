"""A broker with one alert, named `ops`."""

from api.client import Api
from harness import wait_until

from .forwarding import toml


def table(heading, **keys):
    return f"{heading}\n" + "".join(f"{key} = {toml(value)}\n" for key, value in keys.items() if value is not None)


def alert(**keys):
    return table("[[alert]]", **{"name": "ops", "match": ">", "recover_after": "0s", **keys})


class Alerting(Api):
    """A running broker with the alert `ops`, and helpers that make messages fail."""

    @property
    def status(self):
        return self.get("/connectors/ops")

    def fail(self, queue, error="no such customer", connect=None, prefix="/queue/"):
        """A consumer rejects one new message."""
        client = self.broker.stomp(connect)
        client.subscribe(prefix + queue, ack="client-individual")
        client.send(prefix + queue, "order")
        client.nack(client.receive(), requeue=False, message=error)
        client.disconnect()

    def wait_for_error(self, text):
        wait_until(lambda: text in (self.status["last_error"] or ""), lambda: f"the error {text}: {self.status}")

    def wait_for_depth(self, recipient, depth):
        self.broker.wait_for_metric("belfry_queue_messages", depth, queue=f"belfry.alerts.ops.{recipient}")
