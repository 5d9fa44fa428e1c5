// Numbers and times as people read them, in the browser's language and zone.

const whole = new Intl.NumberFormat();
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const longDay = new Intl.DateTimeFormat(undefined, { dateStyle: "full" });
const shortDay = new Intl.DateTimeFormat(undefined, {
  weekday: "short",
  day: "numeric",
  month: "short",
  year: "numeric",
});

/** The browser's zone, in which all times are shown. */
export const ZONE = timeOfDay.resolvedOptions().timeZone;

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** @typedef {number | string} Time Epoch milliseconds, or RFC 3339. */

/** @param {number} value */
export const count = (value) => whole.format(value);

/** @param {number} value */
export const compact = (value) => short.format(value < 1 ? Math.round(value * 100) / 100 : value);

/**
 * @param {number} value
 * @param {string} noun
 */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {string} text */
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  const value = bytes / 1024 ** power;
  return `${value.toFixed(power > 0 && value < 10 ? 1 : 0)} ${units[power]}`;
}

/** @param {number} ms */
export function formatDuration(ms) {
  if (ms < MINUTE) return `${Math.floor(Math.max(ms, 0) / SECOND)}s`;
  if (ms < HOUR) return `${Math.floor(ms / MINUTE)}m ${Math.floor((ms % MINUTE) / SECOND)}s`;
  if (ms < DAY) return `${Math.floor(ms / HOUR)}h ${Math.floor((ms % HOUR) / MINUTE)}m`;
  return `${Math.floor(ms / DAY)}d ${Math.floor((ms % DAY) / HOUR)}h`;
}

/** @param {Time} time */
export const millis = (time) => new Date(time).getTime();

/** @param {Time} time */
export const formatTime = (time) => timeOfDay.format(new Date(time));

/** @param {Time} time */
export const formatDay = (time) => longDay.format(new Date(time));

/** @param {Time} time */
export const formatDateTime = (time) => `${shortDay.format(new Date(time))}, ${formatTime(time)}`;

/**
 * @param {Time} time
 * @param {number} now
 */
export function relative(time, now) {
  const ahead = millis(time) - now;
  if (Math.abs(ahead) < SECOND) return "now";
  return ahead > 0 ? `in ${formatDuration(ahead)}` : `${formatDuration(-ahead)} ago`;
}
