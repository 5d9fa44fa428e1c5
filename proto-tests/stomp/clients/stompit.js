// Sends one message and schedules another, acknowledges both, and prints them.
import { buffer } from "node:stream/consumers";
import { promisify } from "node:util";
import stompit from "stompit";

const [port, version] = process.argv.slice(2);
const destination = "/queue/interop";
const received = [];

const client = await promisify(stompit.connect)({
  host: "127.0.0.1",
  port: Number(port),
  connectHeaders: { "accept-version": version, "heart-beat": "30000,30000" },
});
const started = Date.now();

client.subscribe({ destination, ack: "client-individual" }, async (error, message) => {
  if (error) throw error;
  const body = await buffer(message);
  received.push({ body: [...body], headers: message.headers, elapsed: Date.now() - started });
  client.ack(message);
  if (received.length === 2) {
    await promisify(client.disconnect).call(client);
    console.log(JSON.stringify(received));
  }
});
client.send({ destination, note: "größe", "content-length": 3 }).end(Buffer.of(0, 255, 10));
client.send({ destination, AMQ_SCHEDULED_DELAY: 300 }).end("later");
