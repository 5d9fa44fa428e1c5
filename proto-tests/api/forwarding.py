"""A broker with a connector of each kind, for the tests of what operators see of them."""

import json

from .client import Api


class Connected:
    """The forwarder `erp` posts the queue `orders` to a second broker, which answers 404 until it is mended."""

    def __init__(self, start_broker, folder, **forwarder):
        self.endpoint = Api(start_broker())
        self.url = f"http://127.0.0.1:{self.endpoint.broker.http_port}/api/queues/received/messages?vhost=gate"
        self.inbox = folder / "inbox"
        self.inbox.mkdir()
        erp = {"queue": "orders", "url": self.url, "interval": "0s", "retry_interval": "0s", **forwarder}
        drop = {"directory": str(self.inbox), "queue": "rows", "format": "jsonl", "interval": "50ms"}
        tables = [
            ("forwarder", {"name": "erp", **erp}),
            ("file_source", {"name": "drop", **drop, "stable_for": "0s"}),
            ("alert", {"name": "pager", "match": "none", "webhook": self.url, "active": False}),
            ("forwarder", {"name": "trial", "vhost": "staging", "queue": "orders", "url": self.url}),
        ]
        config = 'virtual_hosts = ["staging"]\n'
        for kind, keys in tables:
            config += f"[[{kind}]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        self.broker = start_broker(config)
        self.api = Api(self.broker)

    def drop(self, name, text):
        (self.inbox.parent / name).write_text(text)
        (self.inbox.parent / name).rename(self.inbox / name)

    def fail(self, until="stopped"):
        self.api.send("orders", "first")
        return self.api.connector_in(until, "erp")

    def mend(self):
        self.endpoint.broker.restart(config='virtual_hosts = ["gate"]')

    def wait_for_delivery(self, count=1):
        self.broker.wait_for_metric("belfry_connector_messages_total", count, connector="erp")
