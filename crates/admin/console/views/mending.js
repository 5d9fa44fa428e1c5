// What an operator does to messages. Each action resolves to whether it was done.

import { call, redrive } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";

import { ask, askToDestroy, attempt } from "./dialogs.js";

/** @import { Message } from "../lib/model.js" */

/**
 * @param {string} queue
 * @param {string} id
 */
export const messagePath = (queue, id) => ["queues", queue, "messages", id];

/** @param {Message} message */
export const retried = ({ id, state, dead_letter_of }) =>
  state === "done"
    ? `Sent a new copy of message ${id}.`
    : `Retried message ${id}${dead_letter_of ? ` in ${dead_letter_of}` : ""}.`;

/**
 * @param {string} queue
 * @param {Message} message
 */
export const retry = (queue, message) =>
  attempt(retried(message), call("POST", [...messagePath(queue, message.id), "retry"]));

/**
 * @param {string} queue
 * @param {Message} message
 */
export const hold = (queue, { id }) =>
  attempt(`Holding message ${id}.`, call("POST", [...messagePath(queue, id), "hold"]));

/**
 * @param {string} queue
 * @param {Message} message
 */
export function remove(queue, { id }) {
  return askToDestroy(
    `Delete message ${id}?`,
    `It leaves ${queue} for good, and no consumer gets it.`,
    "Delete message",
    async () => {
      await call("DELETE", messagePath(queue, id));
      return `Deleted message ${id}.`;
    },
  );
}

/**
 * @param {import("../lib/model.js").Queue} queue
 */
export function retryAll({ name, kind, messages }) {
  const areDead = kind === "dead-letters";
  const what = areDead ? plural(messages.total, "dead letter") : plural(messages.held, "held message");
  const consequence = areDead
    ? "Each goes back to the queue that it came from."
    : "Each is delivered again, with a fresh count of attempts.";
  const stop = new AbortController();
  let progress = "";
  let draw = () => {};

  /** @param {number} done */
  function onProgress(done) {
    progress = `${plural(done, "message")} so far. Going back stops the work.`;
    draw();
  }

  const run = async () =>
    `Retried ${plural(await redrive(name, areDead ? {} : { state: "held" }, onProgress, stop.signal), "message")}.`;
  return ask({
    title: `Retry ${what} in ${name}?`,
    content: (redraw) => {
      draw = redraw;
      return h("p.muted", { role: "status" }, progress || consequence);
    },
    choices: [{ label: "Retry all", run }],
  }).finally(() => stop.abort());
}
