// The page of held messages and dead letters, queue by queue.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { now, reload } from "../lib/live.js";
import { queueLink } from "../lib/route.js";
import { retryAll } from "../views/bulk.js";
import { edit } from "../views/editor.js";
import { remove, retry } from "../views/message-actions.js";
import { messageName, preview } from "../views/messages.js";
import { noReadPermission, mayRead, queueName } from "../views/queues.js";
import { Pager, table } from "../views/table.js";
import { badge, button, emptyState, heading, relativeTime } from "../views/widgets.js";

/** @import { List, Message, Queue } from "../lib/model.js" */

const QUEUES_PER_PAGE = 10;
const MESSAGES_PER_QUEUE = 10;

/** @param {Queue} queue */
const stateOf = ({ kind }) => (kind === "dead-letters" ? null : "held");

/** @param {Queue} queue */
const failedIn = (queue) => (stateOf(queue) ? queue.messages.held : queue.messages.total);

/** @returns {import("../lib/live.js").Page} */
export function failuresPage() {
  const pager = new Pager(reload);
  /** Each queue's first messages, read again only when its count changes. @type {Map<string, Message[]>} */
  let cached = new Map();
  /** @param {Queue} queue */
  const version = (queue) => `${failedIn(queue)} ${queue.name}`;

  /** @param {Queue} queue */
  async function firstMessages(queue) {
    if (!mayRead(queue)) return [];
    /** @type {List<Message>} */
    const list = await get(["queues", queue.name, "messages"], { state: stateOf(queue), limit: MESSAGES_PER_QUEUE });
    return list.items;
  }

  return {
    title: "Failures",
    async load(isUserAction) {
      /** @type {List<Queue>} */
      const { items, next, total } = await get(["queues"], {
        attention: true,
        cursor: pager.cursor,
        limit: QUEUES_PER_PAGE,
      });
      const messages = await Promise.all(
        items.map((queue) => (!isUserAction && cached.get(version(queue))) || firstMessages(queue)),
      );
      cached = new Map(items.map((queue, index) => [version(queue), messages[index]]));
      const noFailures = emptyState(
        "Nothing is held or dead-lettered",
        "A message that runs out of attempts shows here, where you can correct it and send it on.",
      );
      return () => [
        heading({ title: "Failures", note: "Messages that are held in their queues, and dead letters." }),
        ...items.map((queue, index) => section(queue, messages[index])),
        !total && h("section.panel", null, noFailures),
        (next || pager.cursor) && h("div.panel.bare", { key: "pages" }, pager.view(next)),
      ];
    },
  };
}

/**
 * @param {Queue} queue
 * @param {Message[]} messages
 */
function section(queue, messages) {
  const { name, rights } = queue;
  const failed = failedIn(queue);
  const label = badge("red", stateOf(queue) ? `${count(failed)} held` : plural(failed, "dead letter"));
  const title = h("h2.row", null, queueName(name), label);
  const rows = table(messages, ({ id }) => id, [
    { title: "Message", style: "short", cell: (message) => messageName(name, message) },
    {
      title: "Last error",
      style: "half",
      cell: ({ last_error }) =>
        h("span", { title: last_error, class: !last_error && "muted" }, last_error ?? "None recorded"),
    },
    { title: "Body", style: "half", cell: preview },
    { title: "Enqueued", style: "number short", cell: ({ enqueued_at }) => relativeTime(enqueued_at, now()) },
    {
      title: "",
      cell: (message) =>
        rights.manage &&
        h(
          "div.row",
          null,
          button("Edit", () => edit(name, message).then(reload)),
          button("Retry", () => retry(name, message).then(reload)),
          button("Delete", () => remove(name, message).then(reload), { class: "danger" }),
        ),
    },
  ]);
  const rest = h("a", { href: queueLink(name, { state: stateOf(queue) }) }, `See all ${count(failed)}`);
  return h(
    "section.panel",
    { key: `queue ${name}`, "aria-label": name },
    h("header", null, title, failed > 1 && rights.manage && button("Retry all", () => retryAll(queue).then(reload))),
    mayRead(queue) ? rows : noReadPermission(),
    mayRead(queue) && messages.length < failed && h("footer", null, rest),
  );
}
