// How messages find their queues.

import { h } from "../lib/dom.js";
import { capitalized } from "../lib/format.js";
import { listsPage, pagedList } from "../views/lists.js";
import { queueName } from "../views/queues.js";
import { table } from "../views/table.js";
import { amount, codeOrDash } from "../views/widgets.js";

/** @import { Binding, Exchange, Subscription } from "../lib/model.js" */

export const routingPage = () =>
  listsPage({ title: "Routing", note: "How a message that is sent to a topic or an exchange finds its queues." }, [
    pagedList(
      { title: "Subscriptions", noun: "subscription", advice: "Each subscriber to a topic shows here." },
      subscriptions,
    ),
    pagedList(
      { title: "Bindings", noun: "binding", advice: "A binding leads from an exchange to a queue, by a key." },
      bindings,
    ),
    pagedList({ title: "Exchanges", noun: "exchange", advice: "AMQP 0-9-1 clients declare them." }, exchanges),
  ]);

/** @param {Record<string, boolean>} flags */
const flagList = (flags) =>
  capitalized(
    Object.keys(flags)
      .filter((name) => flags[name])
      .join(", "),
  );

/** @param {string} name */
const exchangeName = (name) => (name ? h("span", { title: name }, name) : h("span.muted", null, "The default"));

/** @param {Subscription[]} rows */
const subscriptions = (rows) =>
  table(rows, ({ queue }) => queue, [
    { title: "Queue", style: "half", cell: ({ queue }) => queueName(queue) },
    { title: "From", style: "capped", cell: ({ sources }) => codeOrDash(sources.join(", ")) },
    { title: "Selector", style: "half", cell: ({ selector }) => codeOrDash(selector) },
    {
      title: "Kind",
      style: "muted",
      cell: ({ durable, shared }) => flagList({ durable, temporary: !durable, shared }),
    },
    { title: "Messages", style: "number", cell: ({ messages }) => amount(messages) },
    { title: "Consumers", style: "number", cell: ({ consumers }) => amount(consumers) },
  ]);

/** @param {Binding[]} rows */
const bindings = (rows) =>
  table(rows, (row) => JSON.stringify(row), [
    { title: "Exchange", style: "capped short", cell: ({ exchange }) => exchangeName(exchange) },
    { title: "Key", style: "capped short", cell: ({ key }) => codeOrDash(key) },
    {
      title: "Leads to",
      style: "half",
      cell: ({ target, target_kind }) => (target_kind === "queue" ? queueName(target) : `The exchange ${target}`),
    },
    {
      title: "Arguments",
      style: "half",
      cell: (row) => codeOrDash(Object.keys(row.arguments).length ? JSON.stringify(row.arguments) : null),
    },
  ]);

/** @param {Exchange[]} rows */
const exchanges = (rows) =>
  table(rows, ({ name }) => name, [
    { title: "Exchange", style: "half", cell: ({ name }) => exchangeName(name) },
    { title: "Type", style: "short", cell: ({ kind }) => capitalized(kind) },
    { title: "Alternate", style: "half", cell: ({ alternate }) => codeOrDash(alternate) },
    {
      title: "Traits",
      style: "muted short",
      cell: ({ durable, delayed, auto_delete, internal }) =>
        flagList({ durable, transient: !durable, delayed, "auto-delete": auto_delete, internal }),
    },
  ]);
