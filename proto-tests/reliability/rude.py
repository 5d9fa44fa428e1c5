"""Clients that send very slowly, never read or never acknowledge."""

import contextlib
import socket
import threading

from amqp091.client import Connection


@contextlib.contextmanager
def rude_clients(broker, count, queue="/queue/rude"):
    """Connects `count` clients of each kind. Each consumer has taken all the messages that it can."""
    feeder, done = broker.stomp(), threading.Event()
    slow_senders = [broker.stomp() for _ in range(count)]
    for client in slow_senders:
        client.write(b"SEND\ndestination:/queue/trickled\ncontent-length:1000000\n\n")
    non_readers = [broker.consumer("/topic/shouted") for _ in range(count)]
    for client in non_readers:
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
            for client in slow_senders:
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
        for client in [feeder, *slow_senders, *non_readers, *silent]:
            client.close()
