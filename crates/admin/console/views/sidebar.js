// The sidebar: navigation, the virtual host, the user and the theme.

import { h, valueOf } from "../lib/dom.js";
import { capitalized, compact } from "../lib/format.js";
import { live, redraw, reload } from "../lib/live.js";
import { link, route, virtualHost } from "../lib/route.js";
import { icon } from "./icons.js";
import { showShortcuts } from "./keyboard.js";
import { SECTIONS } from "./sections.js";
import { badge, button, field } from "./widgets.js";

const THEMES = ["system", "light", "dark"];
const THEME_KEY = "belfry-theme";
/** @type {Record<string, import("./widgets.js").Tone>} */
const ROLE_TONES = { active: "green", standby: "amber", waiting: "red" };
const root = document.documentElement;

export function restoreTheme() {
  root.dataset.theme = localStorage.getItem(THEME_KEY) ?? THEMES[0];
}

function nextTheme() {
  localStorage.setItem(THEME_KEY, THEMES[(THEMES.indexOf(root.dataset.theme ?? "") + 1) % THEMES.length]);
  restoreTheme();
  redraw();
}

function togglePause() {
  live.isPaused = !live.isPaused;
  reload();
}

/**
 * @param {string[]} hosts
 * @param {boolean} isOffline
 */
export function sidebar(hosts, isOffline) {
  const { path } = route();
  const current = SECTIONS.find((section) => section.path === path || section.within?.includes(path));
  const { overview, node } = live;
  /** @type {Record<string, number>} */
  const troubles = overview
    ? { failures: overview.messages.held + overview.dead_letters, connectors: overview.stopped_connectors }
    : {};
  const links = SECTIONS.map((section) =>
    h(
      "a",
      { href: link(section.path), "aria-current": section === current ? "page" : null },
      icon(section.icon),
      section.label,
      troubles[section.path] > 0 && badge("red", compact(troubles[section.path])),
    ),
  );
  /** @param {Event} event */
  const onchange = (event) => location.assign(link(current?.path ?? "", { vhost: valueOf(event) }));
  const picker = h(
    "select",
    { name: "vhost", value: virtualHost(), onchange },
    hosts.map((value) => h("option", { value }, value)),
  );
  const [tone, status] = isOffline
    ? ["red", "Offline"]
    : live.isPaused
      ? ["amber", "Refresh paused"]
      : ["green", "Live"];
  const footer = [
    node?.store === "postgres" &&
      h(
        "p.node",
        { title: `Node ${node.node} of broker ${node.store_name}, on PostgreSQL` },
        badge(ROLE_TONES[node.role], capitalized(node.role)),
        h("span", null, node.node),
      ),
    overview?.user &&
      h("p.user", { title: `Logged in as ${overview.user}` }, icon("user"), h("span", null, overview.user)),
    button(status, togglePause, {
      class: `quiet liveness ${tone}`,
      title: live.isPaused ? "Resume refreshing" : "Pause refreshing",
    }),
    button([icon("theme"), `${capitalized(root.dataset.theme ?? "")} theme`], nextTheme, { class: "quiet" }),
    button([icon("keys"), "Shortcuts"], showShortcuts, { class: "quiet" }),
  ];
  const version = overview && h("small", null, overview.version);
  const brand = h(
    "a.brand",
    { href: link("") },
    h("img", { src: "console/bell.svg", alt: "", width: 22, height: 22 }),
    "Belfry",
    version,
  );
  return h(
    "aside.sidebar",
    null,
    h(
      "div",
      null,
      brand,
      hosts.some((host) => host !== "/" || host !== virtualHost()) && field("Virtual host", picker),
      h("nav", { "aria-label": "Sections" }, links),
      h("footer", null, footer),
    ),
  );
}
