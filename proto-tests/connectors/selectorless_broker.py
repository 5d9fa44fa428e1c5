"""A STOMP server that, like RabbitMQ, accepts a selector and then delivers everything."""

import socketserver
import threading


class SelectorlessBroker(socketserver.ThreadingTCPServer):
    """Holds one message for each of `regions`, with the region as its body and a property. Ids count from 0."""

    daemon_threads = True

    def __init__(self, regions):
        super().__init__(("127.0.0.1", 0), Connection)
        self.regions, self.destination, self.acknowledged = regions, None, []
        self.url = f"stomp://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Connection(socketserver.BaseRequestHandler):
    """Serves one STOMP connection."""

    def handle(self):
        rest = b""
        while received := self.request.recv(4096):
            *frames, rest = (rest + received).split(b"\0")
            for frame in frames:
                command, *lines = frame.decode().strip().splitlines()
                self.answer(command, dict(line.split(":", 1) for line in lines))

    def answer(self, command, headers):
        if "receipt" in headers:
            self.write(f"RECEIPT\nreceipt-id:{headers['receipt']}\n\n")
        if command == "CONNECT":
            self.write("CONNECTED\nversion:1.2\nserver:RabbitMQ/4.2.5\n\n")
        elif command == "SUBSCRIBE":
            self.server.destination = headers["destination"]
            for number, region in enumerate(self.server.regions):
                self.write(f"MESSAGE\nmessage-id:{number}\nack:{number}\nregion:{region}\n\n{region}")
        elif command == "ACK":
            self.server.acknowledged.append(headers["id"])

    def write(self, frame):
        self.request.sendall(frame.encode() + b"\0")
