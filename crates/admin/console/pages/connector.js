// The page of one connector.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { capitalized, formatDateTime, relative } from "../lib/format.js";
import { now } from "../lib/live.js";
import { link, parameter } from "../lib/route.js";
import { STATE_TONES, connectorActions, connectorState } from "../views/connectors.js";
import { humanize } from "../views/messages.js";
import { queueName } from "../views/queues.js";
import {
  amount,
  emptyState,
  definitionList,
  statTiles,
  heading,
  notice,
  panel,
  relativeTime,
} from "../views/widgets.js";

/** @import { Connector } from "../lib/model.js" */

/** @returns {import("../lib/live.js").Page} */
export function connectorPage() {
  const name = parameter("name");
  return {
    title: name,
    missing: emptyState(
      "No such connector",
      `The configuration has no ${name} in this virtual host.`,
      h("a.button", { href: link("connectors") }, "All connectors"),
    ),
    async load() {
      /** @type {Connector} */
      const connector = await get(["connectors", name]);
      return () => view(connector);
    },
  };
}

/** @param {Connector} connector */
function view(connector) {
  const { name, kind, state, reason, counters } = connector;
  /** @type {[string, import("../lib/dom.js").Content][]} */
  const files = kind === "file_source" ? [["Files", amount(counters.files)]] : [];
  return [
    heading(
      { title: [name, connectorState(connector)], crumbs: [["Connectors", link("connectors")]] },
      connectorActions(connector),
    ),
    notice(STATE_TONES[state], capitalized(reason)),
    statTiles([
      [kind === "alert" ? "Alerts sent" : "Messages", amount(counters.messages)],
      ...files,
      ["Failures", amount(counters.failures, "amber")],
      ["Given up", amount(counters.given_up, "red")],
    ]),
    h("div.columns.top", null, routePanel(connector), lastError(connector)),
  ];
}

/** @param {Connector} connector */
function routePanel({ kind, queue, source, target, active, next_run_at }) {
  const next = next_run_at && `${formatDateTime(next_run_at)} (${relative(next_run_at, now())})`;
  /** @param {string} name */
  const endpoint = (name) => (name === queue ? queueName(name) : h("code", null, name));
  const rows = definitionList([
    ["From", endpoint(source)],
    ["To", endpoint(target)],
    [active ? "Next run" : "Activates itself", next],
  ]);
  return panel(humanize(kind), null, rows);
}

/** @param {Connector} connector */
function lastError({ last_error, last_error_at }) {
  return panel(
    "Last error",
    last_error_at && h("span.muted", null, relativeTime(last_error_at, now())),
    last_error ? h("pre.body", null, last_error) : h("p.padded.muted", null, "None since the broker started."),
  );
}
