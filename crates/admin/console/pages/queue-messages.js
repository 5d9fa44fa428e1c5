// The list of messages on a queue's page.

import { ApiError, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { size } from "../lib/format.js";
import { filter, now, reload } from "../lib/live.js";
import { parameter } from "../lib/route.js";
import { BULK_ACTIONS, confirmBulk } from "../views/bulk.js";
import { errorText } from "../views/dialogs.js";
import { humanize, messageName, preview, stateBadge } from "../views/messages.js";
import { Pager, table } from "../views/table.js";
import { amount, button, emptyState, searchBox, tabs, relativeTime } from "../views/widgets.js";

/** @import { Content } from "../lib/dom.js" */
/** @import { List, Message, Queue } from "../lib/model.js" */

const PAGE_SIZE = 25;
const STATES = ["", "ready", "in-flight", "retrying", "held", "scheduled", "done"];

/** @param {string} name */
export function messageList(name) {
  const pager = new Pager(reload);
  /** @type {{ asked: string, version: string, list: List<Message> | ApiError } | undefined} */
  let last;

  /** @param {import("../lib/route.js").Query} changes */
  function change(changes) {
    pager.reset();
    filter(changes);
  }

  /**
   * @param {Queue} queue
   * @param {List<Message> | ApiError} list
   */
  function view({ rights }, list) {
    const choices = STATES.map((state) => /** @type {[string, string]} */ ([state, humanize(state || "all")]));
    const options = { placeholder: "Selector, such as region = 'EU'", onEnter: true };
    const tools = [
      tabs("State", choices, parameter("state"), (state) => change({ state })),
      searchBox("Selector", parameter("selector"), (selector) => change({ selector }), options),
    ];
    const content =
      list instanceof ApiError
        ? h("p.problem.padded", { role: "alert" }, errorText(list))
        : [list.items.length ? rows(name, list.items) : nothing(list), pager.view(list.next)];
    const hasAny = !(list instanceof ApiError) && Boolean(list.items.length || list.next);
    const bar = hasAny && rights.manage && bulkBar(name);
    return h("section.panel", { "aria-label": "Messages" }, h("header", null, tools), bar, content);
  }

  /** The cursor from which a search continues while it has found nothing. */
  function resumeCursor() {
    const list = last?.list;
    return list && !(list instanceof ApiError) && !list.items.length ? list.next : null;
  }

  /**
   * @param {Queue} queue
   * @param {boolean} isUserAction
   */
  async function load(queue, isUserAction) {
    const query = {
      state: parameter("state"),
      selector: parameter("selector"),
      cursor: pager.cursor,
      limit: PAGE_SIZE,
    };
    // A search may read much of a deep queue, so a refresh does not repeat it. A plain page is read
    // again when the queue has changed.
    const queryKey = JSON.stringify(query);
    const version = query.selector || JSON.stringify([queue.messages, queue.counters]);
    if (isUserAction || last?.asked !== queryKey) last = undefined;
    if (last?.version !== version || resumeCursor()) {
      const cursor = resumeCursor() ?? query.cursor;
      /** @type {List<Message> | ApiError} */
      const list = await get(["queues", name, "messages"], { ...query, cursor }).catch((error) => {
        if (error instanceof ApiError && error.status === 400) return error;
        throw error;
      });
      last = { asked: queryKey, version, list };
    }
    const { list } = last;
    return () => view(queue, list);
  }

  return { load, isSearching: () => Boolean(resumeCursor()) };
}

/**
 * The bulk actions for the messages that match the state and the selector.
 * @param {string} queue
 */
function bulkBar(queue) {
  // Read again at the click, because that click may also commit a typed selector.
  const chosen = () => ({
    state: parameter("state") || undefined,
    selector: parameter("selector").trim() || undefined,
  });
  const which = chosen();
  if (!(which.state || which.selector) || which.state === "in-flight" || which.state === "scheduled") return null;
  const verbs =
    which.state === "done" ? [BULK_ACTIONS.resend] : [BULK_ACTIONS.retry, BULK_ACTIONS.move, BULK_ACTIONS.delete];
  const buttons = verbs.map((verb) =>
    button(`${verb.label} matches`, () => confirmBulk(queue, verb, chosen()).then(reload), {
      class: verb === BULK_ACTIONS.delete && "danger",
    }),
  );
  const note = h("span.muted", null, "On all pages. You see the count first.");
  return h("header.bulk", null, note, h("div.row", null, buttons));
}

/**
 * @param {string} queue
 * @param {Message[]} messages
 */
function rows(queue, messages) {
  return table(messages, ({ id }) => id, [
    { title: "Message", style: "capped", cell: (message) => messageName(queue, message) },
    {
      title: "State",
      cell: (message) => [
        stateBadge(message),
        message.due_at && h("span.muted", null, " ", relativeTime(message.due_at, now())),
      ],
    },
    { title: "Body", style: "fill", cell: preview },
    {
      title: "Failures",
      style: "number",
      cell: ({ attempts, last_error }) => h("span", { title: last_error }, amount(attempts, "amber")),
    },
    { title: "Size", style: "number", cell: (message) => size(message.size) },
    { title: "Enqueued", style: "number", cell: ({ enqueued_at }) => relativeTime(enqueued_at, now()) },
  ]);
}

/** @param {List<Message>} list */
function nothing({ next }) {
  const state = parameter("state");
  if (next) return emptyState("Searching…", "The queue is read from its start, and nothing has matched so far.");
  if (parameter("selector"))
    return emptyState("No message matches", "Property names are case-sensitive, and text goes in single quotes.");
  if (state === "done")
    return emptyState(
      "The message log is empty",
      "Acknowledged messages are kept here for as long as the queue's message_log setting says.",
    );
  return state
    ? emptyState(`No message is ${state.replace("-", " ")}`, "Choose All to see the rest.")
    : emptyState("The queue is empty", "Messages show here while they wait, and until they are acknowledged.");
}
