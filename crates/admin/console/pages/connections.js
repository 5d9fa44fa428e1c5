// The page of client connections and consumers.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { now, reload } from "../lib/live.js";
import { consumerTable } from "../views/consumers.js";
import { confirmDestructive } from "../views/dialogs.js";
import { listsPage, pagedList } from "../views/lists.js";
import { protocolName } from "../views/messages.js";
import { table } from "../views/table.js";
import { button, relativeTime } from "../views/widgets.js";

/** @import { Connection, Consumer } from "../lib/model.js" */

export const connectionsPage = () =>
  listsPage({ title: "Connections" }, [
    pagedList(
      {
        title: "Clients",
        noun: "connection",
        advice: "Clients show here while they are connected over STOMP or AMQP.",
      },
      rows,
    ),
    pagedList(
      { title: "Consumers", noun: "consumer", advice: "No client is subscribed to anything." },
      (/** @type {Consumer[]} */ consumers) => consumerTable(consumers, { withQueue: true }),
    ),
  ]);

/** @param {Connection[]} connections */
function rows(connections) {
  return table(connections, ({ id }) => id, [
    { title: "Address", cell: ({ peer }) => h("code", null, peer) },
    { title: "Protocol", style: "short", cell: ({ protocol }) => protocolName(protocol) },
    { title: "User", style: "short", cell: ({ user }) => user ?? h("span.faint", null, "–") },
    { title: "Name", style: "capped", cell: ({ name }) => name ?? h("span.faint", null, "–") },
    { title: "Client id", style: "fill", cell: ({ client_id }) => client_id ?? h("span.faint", null, "–") },
    { title: "Connected", style: "number", cell: ({ connected_at }) => relativeTime(connected_at, now()) },
    { title: "", style: "number", cell: (connection) => button("Close", () => close(connection)) },
  ]);
}

/** @param {Connection} connection */
async function close({ id, peer }) {
  const consequence =
    "Its unsettled messages go back to their queues, and its open transactions are rolled back. The client may connect again.";
  const run = () => call("DELETE", ["connections", id]).then(() => `Closed the connection from ${peer}.`);
  await confirmDestructive(`Close the connection from ${peer}?`, consequence, "Close connection", run);
  await reload();
}
