import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import amqp from "amqplib";

const REPLY_TO = "amq.rabbitmq.reply-to";
const connection = await amqp.connect(`amqp://127.0.0.1:${process.argv[2]}`);

const declare = async (channel, options) => (await channel.assertQueue("", { exclusive: true, ...options })).queue;

/** Starts a consumer, and gives a function that waits for its next delivery. */
async function consume(channel, queue, options) {
  let inbox;
  const reader = new ReadableStream({ start: (controller) => (inbox = controller) }).getReader();
  await channel.consume(queue, (message) => inbox.enqueue(message), options);
  return async () => (await reader.read()).value;
}

const cases = {
  async confirms(channel, queue) {
    await channel.bindQueue(queue, "amq.topic", `${queue}.*`);
    for (let n = 0; n < 500; n++) channel.publish("amq.topic", `${queue}.${n}`, Buffer.from(`${n}`), { persistent: true });
    await channel.waitForConfirms();
    await channel.prefetch(10);
    const next = await consume(channel, queue);
    for (let n = 0; n < 500; n++) {
      const message = await next();
      assert.equal(message.content.toString(), `${n}`);
      channel.ack(message);
    }
  },

  async "field types"(channel, queue) {
    const headers = {
      widths: [-1, 300, 70_000, 2 ** 40, 1.5],
      nested: { text: "zwölf", nothing: null, flag: true, bytes: Buffer.from([255, 0]) },
      time: { "!": "timestamp", value: 1234 },
    };
    const body = randomBytes(300_000);
    channel.sendToQueue(queue, body, { headers, correlationId: "7" });
    const { content, properties } = await (await consume(channel, queue))();
    assert.deepEqual([content, properties.headers, properties.correlationId], [body, headers, "7"]);
  },

  async returns(channel, queue) {
    const returned = new Promise((resolve) => channel.once("return", resolve));
    channel.publish("amq.direct", queue, Buffer.from("back"), { mandatory: true });
    const { fields, content } = await returned;
    assert.deepEqual([fields.replyCode, content.toString()], [312, "back"]);
    await channel.waitForConfirms();
  },

  async redelivery(channel, queue) {
    const next = await consume(channel, queue);
    channel.sendToQueue(queue, Buffer.from("a"));
    const first = await next();
    channel.nack(first);
    assert.deepEqual([first.fields.redelivered, (await next()).fields.redelivered], [false, true]);
  },

  async "dead letters"(channel, dead) {
    const queue = await declare(channel, { messageTtl: 10, deadLetterExchange: "", deadLetterRoutingKey: dead });
    channel.sendToQueue(queue, Buffer.from("a"));
    const [death] = (await (await consume(channel, dead))()).properties.headers["x-death"];
    assert.deepEqual([death.count, death.reason, death.queue, death.time["!"]], [1, "expired", queue, "timestamp"]);
  },

  async cancellation(channel, queue) {
    const next = await consume(channel, queue);
    await channel.deleteQueue(queue);
    assert.equal(await next(), null);
  },

  async errors(channel, queue) {
    const closed = new Promise((resolve) => channel.once("error", resolve));
    await assert.rejects(channel.checkQueue(`no-${queue}`), /NOT_FOUND/);
    assert.equal((await closed).code, 404);
  },

  async "direct reply"(channel, queue) {
    const [nextRequest, nextReply] = [await consume(channel, queue), await consume(channel, REPLY_TO, { noAck: true })];
    channel.sendToQueue(queue, Buffer.from("ping"), { replyTo: REPLY_TO });
    channel.sendToQueue((await nextRequest()).properties.replyTo, Buffer.from("pong"));
    assert.equal((await nextReply()).content.toString(), "pong");
  },
};

for (const [name, run] of Object.entries(cases)) {
  const channel = await connection.createConfirmChannel();
  await run(channel, await declare(channel));
  console.log(name);
}
await connection.close();
