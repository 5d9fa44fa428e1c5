import { call, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { filter, now, reload } from "../lib/live.js";
import { parameter } from "../lib/route.js";
import { consumerTable } from "../views/consumers.js";
import { askToDestroy } from "../views/dialogs.js";
import { protocolName } from "../views/messages.js";
import { Pager, table } from "../views/table.js";
import { button, empty, heading, panel, searchBox, when } from "../views/widgets.js";

/** @import { Connection, Consumer, List } from "../lib/model.js" */

const PAGE_SIZE = 20;

/** @returns {import("../lib/live.js").Page} */
export function connectionsPage() {
  const pagers = { connections: new Pager(reload), consumers: new Pager(reload) };

  /** @param {string} search */
  function change(search) {
    Object.values(pagers).forEach((pager) => pager.reset());
    filter({ search });
  }

  /**
   * @param {List<Connection>} connections
   * @param {List<Consumer>} consumers
   */
  function view(connections, consumers) {
    const search = parameter("search");
    const unmatched = search && `None matches “${search}”.`;
    return [
      heading({ title: "Connections" }, searchBox("Filter", search, change)),
      panel(
        "Clients",
        null,
        connections.total
          ? rows(connections.items)
          : empty("No connections", unmatched || "Clients show here while they are connected over STOMP or AMQP."),
        pagers.connections.view(connections.next, connections.total ? plural(connections.total, "connection") : ""),
      ),
      panel(
        "Consumers",
        null,
        consumers.total
          ? consumerTable(consumers.items, { withQueue: true })
          : empty("No consumers", unmatched || "No client is subscribed to anything."),
        pagers.consumers.view(consumers.next, consumers.total ? plural(consumers.total, "consumer") : ""),
      ),
    ];
  }

  return {
    title: "Connections",
    async load() {
      /** @param {keyof pagers} kind */
      const query = (kind) => ({ search: parameter("search"), cursor: pagers[kind].cursor, limit: PAGE_SIZE });
      /** @type {[List<Connection>, List<Consumer>]} */
      const [connections, consumers] = await Promise.all([
        get(["connections"], query("connections")),
        get(["consumers"], query("consumers")),
      ]);
      return () => view(connections, consumers);
    },
  };
}

/** @param {Connection[]} connections */
function rows(connections) {
  return table(connections, ({ id }) => id, [
    { title: "Address", cell: ({ peer }) => h("code", null, peer) },
    { title: "Protocol", style: "short", cell: ({ protocol }) => protocolName(protocol) },
    { title: "Client id", style: "fill", cell: ({ client_id }) => client_id ?? h("span.faint", null, "–") },
    { title: "Connected", style: "number", cell: ({ connected_at }) => when(connected_at, now()) },
    { title: "", style: "number", cell: (connection) => button("Close", () => close(connection)) },
  ]);
}

/** @param {Connection} connection */
async function close({ id, peer }) {
  const consequence =
    "Its unsettled messages go back to their queues, and its open transactions are rolled back. The client may connect again.";
  const run = () => call("DELETE", ["connections", id]).then(() => `Closed the connection from ${peer}.`);
  await askToDestroy(`Close the connection from ${peer}?`, consequence, "Close connection", run);
  await reload();
}
