// The first page: a virtual host's totals, traffic and deepest queues.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { live } from "../lib/live.js";
import { link } from "../lib/route.js";
import { connectorTable, isInTrouble } from "../views/connectors.js";
import { QUEUE_COLUMNS } from "../views/queues.js";
import { table } from "../views/table.js";
import { trafficCharts } from "../views/traffic.js";
import { amount, emptyState, statTiles, heading, notice, panel } from "../views/widgets.js";

/** @import { Connector, List, Overview, Queue } from "../lib/model.js" */

/** @returns {import("../lib/live.js").Page} */
export function overviewPage() {
  return {
    title: "Overview",
    async load() {
      /** @type {[List<Queue>, List<Connector>]} */
      const [deepest, connectors] = await Promise.all([
        get(["queues"], { sort: "total", descending: true, limit: 8 }),
        get(["connectors"], { limit: 1000 }),
      ]);
      return () => live.overview && view(live.overview, deepest.items, connectors.items.filter(isInTrouble));
    },
  };
}

/**
 * @param {Overview} overview
 * @param {Queue[]} deepest
 * @param {Connector[]} troubled
 */
function view(overview, deepest, troubled) {
  const firstSend = h("a.button", { href: link("send") }, "Send a message");
  return [
    heading({ title: "Overview" }),
    overview.queues_needing_attention > 0 && attention(overview),
    statTiles([
      ["Queues", amount(overview.queues)],
      ["Ready", amount(overview.messages.ready)],
      ["In flight", amount(overview.messages.in_flight)],
      ["Held", amount(overview.messages.held, "red")],
      ["Dead letters", amount(overview.dead_letters, "red")],
      ["Jobs", amount(overview.jobs)],
      ["Consumers", amount(overview.consumers)],
      ["Connections", amount(overview.connections)],
    ]),
    troubled.length > 0 &&
      panel("Connectors in trouble", h("a", { href: link("connectors") }, "All connectors"), connectorTable(troubled)),
    trafficCharts(live.samples),
    panel(
      "Deepest queues",
      deepest.length > 0 && h("a", { href: link("queues") }, "All queues"),
      deepest.length
        ? table(deepest, ({ name }) => name, QUEUE_COLUMNS)
        : emptyState(
            "No queues yet",
            "A queue is made when a client first sends to it or subscribes to it.",
            firstSend,
          ),
    ),
  ];
}

/** @param {Overview} overview */
function attention({ messages, dead_letters, queues_needing_attention }) {
  const parts = [
    messages.held && plural(messages.held, "held message"),
    dead_letters && plural(dead_letters, "dead letter"),
  ];
  const text = `${parts.filter(Boolean).join(" and ")} in ${plural(queues_needing_attention, "queue")}.`;
  return notice("red", "Waiting for an operator", text, h("a.button", { href: link("failures") }, "Review"));
}
