// What an operator does to messages. Each action resolves to whether it was done.

import { call, get, getBody, redrive } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural, size } from "../lib/format.js";
import { asText, jsonProblem } from "../lib/layout.js";
import { ask, askToDestroy, attempt, toast } from "./dialogs.js";
import { field, notice } from "./widgets.js";

/** @import { Message } from "../lib/model.js" */

/**
 * @param {string} queue
 * @param {string} id
 */
export const messagePath = (queue, id) => ["queues", queue, "messages", id];

/** @param {Message} message */
const retried = ({ id, state, dead_letter_of }) =>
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
 * @param {string} queue
 * @param {Message} listed
 */
export async function edit(queue, listed) {
  const path = messagePath(queue, listed.id);
  const loaded = await Promise.all([/** @type {Promise<Message>} */ (get(path)), getBody(path)]).catch((error) => {
    toast("The message cannot be edited.", error);
  });
  if (!loaded) return false;
  const [message, body] = loaded;
  const text = body.isCut ? null : asText(body.bytes, false);
  const properties = JSON.stringify(message.properties, null, 2);

  /** @param {FormData} form */
  async function save(form) {
    const newProperties = String(form.get("properties"));
    const problem = jsonProblem(newProperties);
    if (problem) throw new Error(`The properties are not JSON: ${problem}`);
    const newBody = changedBody(text, form.get("body"));
    if (newProperties !== properties)
      await call("PUT", [...path, "properties"], { body: newProperties, type: "application/json" });
    if (newBody) await call("PUT", [...path, "body"], { body: newBody });
    return newBody || newProperties !== properties ? `Saved message ${message.id}.` : "Nothing was changed.";
  }

  /** @param {FormData} form */
  async function saveAndRetry(form) {
    await save(form);
    await call("POST", [...path, "retry"]);
    return retried(message);
  }

  const bodyField =
    text === null
      ? field(
          "Body",
          h("input", { name: "body", type: "file" }),
          `These ${size(message.size)} cannot be edited as text. Choose a file to replace them.`,
        )
      : field("Body", h("textarea.mono", { name: "body", rows: 12, value: text }));
  return ask({
    title: `Edit message ${message.id}`,
    wide: true,
    content: [
      message.last_error && notice("red", "Last error", message.last_error),
      bodyField,
      field(
        "Properties",
        h("textarea.mono", { name: "properties", rows: 6, value: properties }),
        "A JSON object. The edit is recorded in the message's history.",
      ),
    ],
    choices: [
      { label: "Save", run: save },
      { label: "Save and retry", run: saveAndRetry },
    ],
  });
}

/**
 * A text box turns every line ending into LF, which is no edit. A body that used CRLF keeps it.
 * @param {string | null} before
 * @param {FormDataEntryValue | null} entry
 * @returns {Blob | null}
 */
function changedBody(before, entry) {
  if (entry instanceof File) return entry.name ? entry.slice() : null;
  const typed = (entry ?? "").replace(/\r\n?/g, "\n");
  if (before === null || typed === before.replace(/\r\n?/g, "\n")) return null;
  const usesCrlf = before.includes("\r\n") && !/(?<!\r)\n/.test(before);
  return new Blob([usesCrlf ? typed.replaceAll("\n", "\r\n") : typed]);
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
  const run = async () => `Retried ${plural(await redrive(name, areDead ? {} : { state: "held" }), "message")}.`;
  return ask({
    title: `Retry ${what} in ${name}?`,
    content: h("p.muted", null, consequence),
    choices: [{ label: "Retry all", run }],
  });
}
