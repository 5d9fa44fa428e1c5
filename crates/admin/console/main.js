// Opens the page that the URL names, inside the frame that all pages share.

import { ApiError } from "./lib/api.js";
import { h, patch } from "./lib/dom.js";
import { capitalized } from "./lib/format.js";
import { live, reload, show } from "./lib/live.js";
import { syncWithLocation, link, route } from "./lib/route.js";
import { connectionsPage } from "./pages/connections.js";
import { connectorPage } from "./pages/connector.js";
import { connectorsPage } from "./pages/connectors.js";
import { failuresPage } from "./pages/failures.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { messagePage } from "./pages/message.js";
import { overviewPage } from "./pages/overview.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { routingPage } from "./pages/routing.js";
import { sendPage } from "./pages/send.js";
import { errorText, toasts } from "./views/dialogs.js";
import { onShortcut } from "./views/keyboard.js";
import { restoreTheme, sidebar } from "./views/sidebar.js";
import { button, emptyState, notice } from "./views/widgets.js";

/** @import { Page } from "./lib/live.js" */

const PAGES = new Map([
  ["", overviewPage],
  ["queues", queuesPage],
  ["queue", queuePage],
  ["message", messagePage],
  ["failures", failuresPage],
  ["jobs", jobsPage],
  ["job", jobPage],
  ["routing", routingPage],
  ["connections", connectionsPage],
  ["connectors", connectorsPage],
  ["connector", connectorPage],
  ["send", sendPage],
]);

/** By the HTTP status of the failed request. */
const ERROR_TITLES = new Map([
  [0, "Offline"],
  [401, "Not logged in"],
  [403, "Not allowed"],
  [503, "Offline"],
]);

const frame = document.createElement("div");
frame.className = "frame";
let navigationCount = 0;

/** @returns {Page} */
function unknownPage() {
  const view = () =>
    h(
      "section.panel",
      null,
      emptyState("No such page", "The address may be mistyped.", h("a.button", { href: link("") }, "Overview")),
    );
  return { title: "No such page", load: async () => view };
}

function draw() {
  const { page, view, error } = live;
  const status = error instanceof ApiError ? error.status : -1;
  const isMissing = status === 404 && Boolean(page?.missing && live.overview);
  const title = ERROR_TITLES.get(status) ?? "This page cannot be loaded";
  const staleness = `What you see is out of date${status === 401 ? "" : ", and the console keeps trying"}.`;
  const advice = `${errorText(error)}. ${view ? staleness : ""}`;
  const shortage = !error && live.overview?.publishers_blocked;
  const blockedNotice =
    shortage && notice("red", "Publishers are held back", `${capitalized(shortage)}. Consumers go on.`);
  const active = status === 503 && live.node?.role === "standby" && live.node.active_node;
  const errorNotice = active
    ? notice("amber", "Standby", `Node ${active} serves this broker. This one takes over if that stops.`)
    : Boolean(error) && !isMissing && notice("red", title, advice, button("Try again", reload));
  const content = isMissing
    ? h("section.panel", null, page?.missing)
    : (view?.() ?? (!error && h("p.loading", null, "Loading…")));
  patch(
    frame,
    sidebar(live.hosts, (title === "Offline" && !active) || status === 401),
    h(
      "main",
      { key: navigationCount, tabindex: -1 },
      (errorNotice || blockedNotice) && h("div", { role: "alert" }, errorNotice || blockedNotice),
      content,
    ),
  );
}

async function open() {
  syncWithLocation();
  const page = (PAGES.get(route().path) ?? unknownPage)();
  document.title = `${page.title} · Belfry`;
  document.querySelector("dialog")?.close();
  navigationCount += 1;
  const loading = show(page);
  frame.querySelector("main")?.focus({ preventScroll: true });
  scrollTo(0, 0);
  await loading;
}

restoreTheme();
document.body.append(frame, toasts);
live.draw = draw;
addEventListener("hashchange", open);
addEventListener("keydown", onShortcut);
open();
