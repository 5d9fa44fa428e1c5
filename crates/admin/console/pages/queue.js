// The page of one queue: its counts, messages, consumers and settings.

import { call, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { capitalized, count, plural, size } from "../lib/format.js";
import { filter, reload } from "../lib/live.js";
import { link, messageLink, parameter } from "../lib/route.js";
import { Samples } from "../lib/samples.js";
import { retryAll } from "../views/bulk.js";
import { consumerTable } from "../views/consumers.js";
import { showDialog, confirmDestructive, withToast } from "../views/dialogs.js";
import { age, noReadPermission, mayRead, queueStatus } from "../views/queues.js";
import { table } from "../views/table.js";
import { trafficCharts } from "../views/traffic.js";
import { amount, button, emptyState, field, statTiles, heading, notice, panel, tabs } from "../views/widgets.js";
import { messageList } from "./queue-messages.js";

/** @import { Content } from "../lib/dom.js" */
/** @import { QueueDetails } from "../lib/model.js" */

/** About half a minute. */
const FLOW_SAMPLES = 15;

/** @returns {import("../lib/live.js").Page} */
export function queuePage() {
  const name = parameter("name");
  const samples = new Samples();
  const list = messageList(name);
  return {
    title: name,
    missing: emptyState(
      "No such queue",
      `${name} has been deleted, or was never made.`,
      h("a.button", { href: link("queues") }, "All queues"),
    ),
    isSearching: () => !parameter("tab") && list.isSearching(),
    async load(isUserAction) {
      /** @type {QueueDetails} */
      const queue = await get(["queues", name]);
      samples.add(queue);
      const messages = parameter("tab") || !mayRead(queue) ? null : await list.load(queue, isUserAction);
      return () => view(queue, samples, messages?.());
    },
  };
}

/**
 * @param {QueueDetails} queue
 * @param {Samples} samples
 * @param {Content} messages
 */
function view(queue, samples, messages) {
  const { name, paused, kind, rights, messages: depths } = queue;
  const tab = parameter("tab");
  const toggle = () =>
    withToast(`${paused ? "Resumed" : "Paused"} ${name}.`, call("POST", ["queues", name, paused ? "resume" : "pause"]));
  /** @type {[string, string][]} */
  const sections = [
    ["", "Messages"],
    ["consumers", "Consumers"],
    ["settings", "Settings"],
  ];
  const forManagers = [
    button(paused ? "Resume" : "Pause", () => toggle().then(reload)),
    button("Purge", () => purge(queue).then(reload), { class: "danger" }),
    button("Delete", () => remove(queue), { class: "danger" }),
  ];
  const denied = !mayRead(queue) && h("section.panel", null, noReadPermission());
  return [
    heading(
      { title: [name, queueStatus(queue)], crumbs: [["Queues", link("queues")]] },
      rights.manage &&
        (kind === "dead-letters" ? depths.total : depths.held) > 0 &&
        button("Retry all", () => retryAll(queue).then(reload)),
      rights.send && kind === "queue" && h("a.button", { href: link("send", { to: name }) }, "Send"),
      ...(rights.manage ? forManagers : []),
    ),
    stallNotice(queue, samples),
    statTiles([
      ["Ready", amount(depths.ready)],
      ["In flight", amount(depths.in_flight)],
      ["Retrying", amount(depths.retrying, "amber")],
      ["Held", amount(depths.held, "red")],
      ["Scheduled", amount(depths.scheduled)],
      ["Consumers", amount(queue.consumers)],
      ["Oldest", age(queue)],
      ["Size", h("span", { class: !queue.bytes && "faint" }, size(queue.bytes))],
    ]),
    trafficCharts(samples, true),
    tabs("Section", sections, tab, (chosen) => filter({ tab: chosen })),
    h(
      "div",
      { key: `tab ${tab}` },
      tab === "settings" ? settings(queue) : denied || (tab === "consumers" ? consumers(queue) : messages),
    ),
  ];
}

/**
 * @param {QueueDetails} queue
 * @param {Samples} samples
 */
function stallNotice(
  { name, kind, why_stalled, blocked_by, waits_for_forwarder, paused, messages, consumers },
  samples,
) {
  // Nobody is expected to consume dead letters.
  if (!why_stalled || (kind === "dead-letters" && !paused && !waits_for_forwarder)) return null;
  /**
   * @param {import("../views/widgets.js").Tone} tone
   * @param {Content} [action]
   */
  const stalled = (tone, action) => notice(tone, "Nothing is moving", capitalized(why_stalled), action);
  if (blocked_by)
    return stalled("red", h("a.button", { href: messageLink(name, { id: blocked_by }) }, "Open the message"));
  if (waits_for_forwarder) {
    return stalled(
      "amber",
      h("a.button", { href: link("connector", { name: waits_for_forwarder }) }, "Open the forwarder"),
    );
  }
  // Busy consumers almost always have a full prefetch, which is no stall while acks keep coming.
  const hasBacklog = !paused && consumers > 0 && messages.ready > 0;
  const isFlowing = hasBacklog && samples.rates("acknowledged").slice(-FLOW_SAMPLES).some(Boolean);
  return isFlowing ? notice("blue", "Moving at its consumers' pace", capitalized(why_stalled)) : stalled("amber");
}

/** @param {QueueDetails} queue */
function consumers({ consumer_list, consumers }) {
  const note =
    consumer_list.length < consumers &&
    h("span.muted", null, `The first ${consumer_list.length} of ${count(consumers)}`);
  return panel(
    "Consumers",
    note,
    consumers
      ? consumerTable(consumer_list)
      : emptyState("No consumers", "Messages wait here until a client subscribes."),
  );
}

/** @param {QueueDetails} queue */
function settings({ settings }) {
  const rows = table(settings, ({ key }) => key, [
    { title: "Setting", cell: ({ key }) => h("code", null, key) },
    { title: "Value", cell: ({ value }) => h("code", null, value) },
    {
      title: "From",
      style: "wrap",
      cell: ({ source }) => h("span", { class: source === "default" && "muted" }, source),
    },
  ]);
  return panel("Effective settings", h("span.muted", null, "A limit of 0 is no limit"), rows);
}

/** @param {QueueDetails} queue */
function purge({ name, messages, through }) {
  const waiting = plural(messages.total - messages.in_flight, "message");
  const inFlight = messages.in_flight
    ? ` So do the ${count(messages.in_flight)} in flight, unless they come back first.`
    : "";
  return confirmDestructive(
    `Purge ${name}?`,
    `This deletes ${waiting} for good. Messages that arrive meanwhile stay.${inFlight}`,
    "Purge queue",
    async () => {
      const { removed } = await (await call("POST", ["queues", name, "purge"], { query: { through } })).json();
      return `Purged ${plural(removed, "message")} from ${name}.`;
    },
  );
}

/** @param {QueueDetails} queue */
async function remove({ name, messages, consumers, through }) {
  const consequence = `This deletes the queue and ${plural(messages.total, "message")} for good${consumers ? `, and ends ${plural(consumers, "consumer")}` : ""}.`;
  const jobChoice = h(
    "select",
    { name: "jobs", required: true },
    h("option", { value: "" }, "Choose…"),
    h("option", { value: "cancel" }, "Cancel them"),
    h("option", { value: "keep" }, "Keep them: the first that fires makes the queue again"),
  );
  const lateMessageChoice = h(
    "select",
    { name: "later" },
    h("option", { value: "" }, "Do not delete the queue"),
    h("option", { value: "delete" }, "Delete them too"),
  );
  const content = [
    h("p.muted", null, consequence),
    messages.scheduled > 0 && field(`Its ${plural(messages.scheduled, "pending job")}`, jobChoice),
    field("If more messages arrive meanwhile", lateMessageChoice),
  ];

  /** @param {FormData} form */
  async function run(form) {
    const query = { jobs: form.get("jobs")?.toString(), through: form.get("later") ? null : through };
    await call("DELETE", ["queues", name], { query });
    return `Deleted ${name}.`;
  }

  const choices = [{ label: "Delete queue", run, destroys: true }];
  if (await showDialog({ title: `Delete ${name}?`, content, choices })) location.replace(link("queues"));
}
