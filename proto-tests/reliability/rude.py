"""Clients that trickle, never read or never acknowledge."""

import contextlib
import socket
import threading

from amqp091.client import Connection


@contextlib.contextmanager
def rude_clients(broker, count, queue="/queue/rude"):
    """That many of each kind. Each consumer has taken all that it can."""
    feeder, done = broker.stomp(), threading.Event()
    tricklers = [broker.stomp() for _ in range(count)]
    for client in tricklers:
        client.write(b"SEND\ndestination:/queue/trickled\ncontent-length:1000000\n\n")
    deaf = [broker.consumer("/topic/shouted") for _ in range(count)]
    for client in deaf:
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    feeder.send_many("/topic/shouted", [("x" * 50_000, {"persistent": False})] * 200)
    silent = [broker.consumer(queue, ack="client-individual", prefetch=10) for _ in range(count)]
    amqp = Connection(broker.amqp_port, heartbeat=0)
    for channel in (amqp.channel() for _ in range(count)):
        channel.basic_qos(prefetch_count=10)
        channel.consumer(queue.removeprefix("/queue/"))
    feeder.send_many(queue, ["never acknowledged"] * 20 * count)

    def trickle():
        while not done.wait(0.1):
            for client in tricklers:
                # Its time to finish the frame may have run out.
                with contextlib.suppress(ConnectionError):
                    client.write(b"x")

    thread = threading.Thread(target=trickle)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        amqp.discard()
        for client in [feeder, *tricklers, *deaf, *silent]:
            client.close()
