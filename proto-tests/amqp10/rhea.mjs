// rhea against the broker at the given port. It prints the name of each case that passes.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { on, once } from "node:events";
import rhea from "rhea";

const connection = rhea.connect({ host: "127.0.0.1", port: Number(process.argv[2]), reconnect: false });
connection.on("disconnected", () => assert.fail("the connection was lost"));

async function send(address, ...messages) {
  const sender = connection.open_sender(address);
  const accepted = on(sender, "accepted");
  for (const message of messages) {
    if (!sender.sendable()) await once(sender, "sendable");
    sender.send(message);
  }
  for (let count = 0; count < messages.length; count++) await accepted.next();
}

function listen(source, options = {}) {
  const receiver = connection.open_receiver({ source, ...options });
  const arrivals = on(receiver, "message");
  return { receiver, next: async () => (await arrivals.next()).value[0] };
}

const cases = {
  async types() {
    const sent = { body: { list: [1, -2.5, null], text: "é" }, application_properties: { n: 7, when: new Date(5) } };
    await send("types", sent);
    const { body, application_properties } = (await listen("types").next()).message;
    assert.deepEqual({ body, application_properties }, sent);
  },

  async large() {
    const bytes = randomBytes(2_000_000);
    await send("large", { body: rhea.message.data_section(bytes), durable: true });
    assert.ok(bytes.equals((await listen("large").next()).message.body.content));
  },

  async many() {
    const { next } = listen("many");
    const numbers = Array.from({ length: 5000 }, (_, number) => number);
    await send("many", ...numbers.map((body) => ({ body })));
    for (const number of numbers) assert.equal((await next()).message.body, number);
  },

  async outcomes() {
    await send("outcomes", { body: "a" });
    const { next } = listen("outcomes", { autoaccept: false });
    (await next()).delivery.release();
    (await next()).delivery.modified({ delivery_failed: true });
    const { message, delivery } = await next();
    assert.equal(message.delivery_count, 1);
    delivery.reject();
    assert.equal((await listen("DLQ.outcomes").next()).message.body, "a");
  },

  async selector() {
    await send("selector", ...[1, 300].map((size) => ({ body: size, application_properties: { size } })));
    const { next } = listen({ address: "selector", filter: rhea.filter.selector("size > 1") });
    assert.equal((await next()).message.body, 300);
  },

  async delay() {
    const before = Date.now();
    const due = { "x-opt-delivery-time": before + 300 };
    await send("delay", { body: 1, application_properties: { AMQ_SCHEDULED_DELAY: 300 } });
    await send("delay", { body: 2, message_annotations: due });
    const { next } = listen("delay");
    await next();
    assert.ok(Date.now() >= before + 300);
    await next();
  },

  async reply() {
    const { receiver, next } = listen({ dynamic: true });
    await once(receiver, "receiver_open");
    await send({ target: {} }, { to: receiver.source.address, body: "pong" });
    assert.equal((await next()).message.body, "pong");
  },

  async refusal() {
    const [{ receiver }] = await once(connection.open_receiver("temp-queue://gone"), "receiver_error");
    assert.equal(receiver.error.condition, "amqp:not-found");
  },

  async drain() {
    await send("drain", { body: "only" });
    const { receiver, next } = listen("drain", { credit_window: 0 });
    await once(receiver, "receiver_open");
    receiver.add_credit(5);
    receiver.drain_credit();
    await once(receiver, "receiver_drained");
    assert.equal((await next()).message.body, "only");
    assert.equal(receiver.credit, 0);
  },
};

for (const [name, run] of Object.entries(cases)) {
  await run();
  console.log(name);
}
connection.removeAllListeners("disconnected");
connection.close();
await once(connection, "connection_close");
