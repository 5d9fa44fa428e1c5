// Sends one message and schedules another over WebSocket, acknowledges both, and prints them.
import { Client, Versions } from "@stomp/stompjs";
import WebSocket from "ws";

const [port, version] = process.argv.slice(2);
const destination = "/queue/interop";
const received = [];

const versions = new Versions([version]);
const client = new Client({
  webSocketFactory: () => new WebSocket(`ws://127.0.0.1:${port}/ws`, versions.protocolVersions()),
  stompVersions: versions,
  reconnectDelay: 0,
  onStompError: (frame) => {
    throw new Error(frame.headers.message);
  },
  onWebSocketError: (event) => {
    throw event.error;
  },
  onConnect: () => {
    const started = Date.now();
    const onMessage = async (message) => {
      received.push({ body: [...message.binaryBody], headers: message.headers, elapsed: Date.now() - started });
      message.ack();
      if (received.length === 2) {
        await client.deactivate();
        console.log(JSON.stringify(received));
      }
    };
    client.subscribe(destination, onMessage, { ack: "client-individual" });
    client.publish({ destination, binaryBody: Uint8Array.of(0, 255, 10), headers: { note: "größe" } });
    client.publish({ destination, body: "later", headers: { AMQ_SCHEDULED_DELAY: "300" } });
  },
});
client.activate();
