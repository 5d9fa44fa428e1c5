// The console's shared state, and the loop that refreshes the open page.

import { ApiError, get } from "./api.js";
import { parameter, setParameters, virtualHost } from "./route.js";
import { Samples } from "./samples.js";

/** @import { Content } from "./dom.js" */
/** @import { List, Node, Overview } from "./model.js" */

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {(isUserAction: boolean) => Promise<() => Content>} load Fetches the data, and resolves to a function that draws it.
 *   An automatic refresh may skip costly reads.
 * @property {() => boolean} [isSearching] While it is, one load follows another without a pause.
 * @property {Content} [missing] What to show when its subject does not exist.
 */

const REFRESH_MS = 2000;

export const live = {
  /** @type {Page | null} */
  page: null,
  /** @type {(() => Content) | null} */
  view: null,
  /** Why the last refresh failed. @type {unknown} */
  error: null,
  /** @type {Overview | null} */
  overview: null,
  /** Null while it does not answer. @type {Node | null} */
  node: null,
  /** The virtual hosts that the user may enter. Empty until they are fetched. @type {string[]} */
  hosts: [],
  samples: new Samples(),
  isPaused: false,
  draw: () => {},
};

let host = "";
/** Numbers the refreshes, so that the result of an outdated one is dropped. */
let latestRefresh = 0;
let timer = 0;
let clockOffset = 0;

/** The broker's clock, which ages and countdowns are measured on. */
export const now = () => Date.now() + clockOffset;

export const redraw = () => live.draw();

export const reload = () => refresh(true);

/** @param {import("./route.js").Query} changes */
export function filter(changes) {
  setParameters(changes);
  redraw();
  return reload();
}

/** @param {Page} page */
export function show(page) {
  selectVirtualHost();
  Object.assign(live, { page, view: null, error: null });
  redraw();
  return reload();
}

/** A URL without a virtual host means "/", or the user's first one if the user may not enter "/". */
function selectVirtualHost() {
  const { hosts } = live;
  if (!parameter("vhost") && hosts.length && !hosts.includes("/")) setParameters({ vhost: hosts[0] });
  if (host !== virtualHost()) Object.assign(live, { overview: null, samples: new Samples() });
  host = virtualHost();
}

/**
 * The next refresh is timed from the end of this one, so a slow broker is not asked twice at once.
 * @param {boolean} isUserAction
 */
async function refresh(isUserAction) {
  clearTimeout(timer);
  const refreshId = ++latestRefresh;
  let pause = REFRESH_MS;
  // Each refresh after a 401 would prompt for the password, and count as a failed login.
  const isLoggedOut = live.error instanceof ApiError && live.error.status === 401;
  if (isUserAction || !(live.isPaused || document.hidden || isLoggedOut)) {
    if (!live.hosts.length) await readHosts();
    if (refreshId !== latestRefresh) return;
    const [overview, view] = await Promise.allSettled([
      readOverview(refreshId),
      live.page?.load(isUserAction),
      readNode(),
    ]);
    if (refreshId !== latestRefresh) return;
    if (view.status === "fulfilled") live.view = view.value ?? null;
    live.error = [view, overview].find((result) => result.status === "rejected")?.reason;
    if (!live.error && live.page?.isSearching?.()) pause = 0;
    redraw();
  }
  timer = setTimeout(() => refresh(false), pause);
}

async function readHosts() {
  /** @type {List<{ name: string }> | null} */
  const list = await get(["vhosts"]).catch(() => null);
  if (!list) return;
  live.hosts = list.items.map(({ name }) => name);
  selectVirtualHost();
}

/** @param {number} mine */
async function readOverview(mine) {
  /** @type {Overview} */
  const overview = await get(["overview"]);
  if (mine !== latestRefresh) return;
  clockOffset = overview.now - Date.now();
  live.overview = overview;
  live.samples.add(overview);
}

/** A node on RocksDB has no other role to take, so it is asked only once. */
async function readNode() {
  if (live.node?.store !== "rocksdb") live.node = await get(["node"]).catch(() => null);
}
