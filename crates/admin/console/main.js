// Opens the page that the address names, inside the frame that all pages share.

import { ApiError, get } from "./lib/api.js";
import { h, patch } from "./lib/dom.js";
import { live, reload, show } from "./lib/live.js";
import { link, route } from "./lib/route.js";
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
import { causeOf, toasts } from "./views/dialogs.js";
import { onShortcut } from "./views/keyboard.js";
import { restoreTheme, sidebar } from "./views/sidebar.js";
import { button, empty, notice } from "./views/widgets.js";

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

const frame = document.createElement("div");
frame.className = "frame";
/** @type {string[]} */
let hosts = [];
let visits = 0;

/** @returns {Page} */
function unknownPage() {
  const view = () =>
    h(
      "section.panel",
      null,
      empty("No such page", "The address may be mistyped.", h("a.button", { href: link("") }, "Overview")),
    );
  return { title: "No such page", load: async () => view };
}

function draw() {
  const { page, view, error } = live;
  const status = error instanceof ApiError ? error.status : null;
  const isOffline = status === 0 || status === 503;
  const isMissing = status === 404 && Boolean(page?.missing && live.overview);
  const title = isOffline ? "Offline" : "This page cannot be loaded";
  const advice = `${causeOf(error)}. ${view ? "What you see is out of date, and the console keeps trying." : ""}`;
  const trouble = Boolean(error) && !isMissing && notice("red", title, advice, button("Try again", reload));
  const content = isMissing
    ? h("section.panel", null, page?.missing)
    : (view?.() ?? (!error && h("p.loading", null, "Loading…")));
  patch(
    frame,
    sidebar(hosts, isOffline),
    h("main", { key: visits, tabindex: -1 }, trouble && h("div", { role: "alert" }, trouble), content),
  );
}

async function open() {
  const page = (PAGES.get(route().path) ?? unknownPage)();
  document.title = `${page.title} · Belfry`;
  document.querySelector("dialog")?.close();
  visits += 1;
  const loading = show(page);
  frame.querySelector("main")?.focus({ preventScroll: true });
  scrollTo(0, 0);
  await Promise.all([loading, hosts.length || readHosts()]);
}

async function readHosts() {
  /** @type {import("./lib/model.js").List<{ name: string }> | null} */
  const list = await get(["vhosts"]).catch(() => null);
  hosts = list?.items.map(({ name }) => name) ?? [];
  draw();
}

restoreTheme();
document.body.append(frame, toasts);
live.draw = draw;
addEventListener("hashchange", open);
addEventListener("keydown", onShortcut);
open();
