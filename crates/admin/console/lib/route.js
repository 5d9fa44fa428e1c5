// The page, its filters and the virtual host are kept in the URL's hash, so any view can be shared.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/** The open page's hash. `location.hash` changes before `hashchange` fires, so a refresh must not read it. */
let currentHash = "";

export function syncWithLocation() {
  currentHash = location.hash;
}

export function route() {
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(currentHash) ?? [];
  return { path, query: new URLSearchParams(query) };
}

/** @param {string} name */
export const parameter = (name) => route().query.get(name) ?? "";

export const virtualHost = () => parameter("vhost") || "/";

/**
 * Leaves out what is empty.
 * @param {Query} query
 */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  const pairs = given.map(([name, value]) => `${encodeURIComponent(name)}=${encodeURIComponent(String(value))}`);
  return pairs.length ? `?${pairs.join("&")}` : "";
}

/**
 * @param {string} path
 * @param {Query} [query]
 */
export const link = (path, query) => `#/${path}${queryString({ vhost: parameter("vhost"), ...query })}`;

/**
 * @param {string} name
 * @param {Query} [query]
 */
export const queueLink = (name, query) => link("queue", { name, ...query });

/**
 * @param {string} queue
 * @param {{ id: string, state?: string }} message
 */
export const messageLink = (queue, { id, state }) =>
  state === "scheduled" ? link("job", { id }) : link("message", { queue, id });

/**
 * Changes this page's filters without a new entry in the browser's history.
 * @param {Query} changes
 */
export function setParameters(changes) {
  const { path, query } = route();
  const isLeaving = location.hash !== currentHash;
  if (isLeaving) return;
  history.replaceState(null, "", link(path, { ...Object.fromEntries(query), ...changes }));
  syncWithLocation();
}
