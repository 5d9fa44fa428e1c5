// Line and bar charts in SVG.

import { h } from "../lib/dom.js";
import { MINUTE, SECOND, formatTime, compact } from "../lib/format.js";
import { panel } from "./widgets.js";

/** @import { View } from "../lib/dom.js" */
/** @typedef {{ label: string, tone: import("./widgets.js").Tone, values: number[] }} Series */

/** The plot is drawn in a square of this side, and stretched to fit. */
const SIDE = 1000;

/** The time under the pointer, which all charts of a page show together. @type {number | null} */
let pointedAt = null;

/**
 * A round number, no lower than `highest`, whose half is whole.
 * @param {number} highest
 */
function ceiling(highest) {
  if (highest <= 10) return Math.max(2, Math.ceil(highest / 2) * 2);
  const unit = 10 ** Math.floor(Math.log10(highest));
  return unit * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * unit >= highest) ?? 10);
}

/**
 * @param {{ label: string, top: number, ticks: string[], low: boolean, caption?: string | false }} axes
 * @param {View[]} marks
 * @param {Record<string, (event: Event) => void>} [listeners]
 */
function plot({ label, top, ticks, low, caption }, marks, listeners) {
  const levels = [0, 0.5, 1];
  const rules = h("path.rule", { d: levels.map((level) => `M0 ${level * SIDE}H${SIDE}`).join("") });
  return h(
    "div.chart",
    { class: low && "low" },
    h(
      "div.y",
      { "aria-hidden": true },
      levels.map((level) => h("span", null, compact(level * top))),
    ),
    h(
      "svg",
      { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none", role: "img", "aria-label": label, ...listeners },
      rules,
      marks,
    ),
    caption && h("p.caption", null, caption),
    h(
      "div.x",
      { "aria-hidden": true },
      ticks.map((tick) => h("span", null, tick)),
    ),
  );
}

/**
 * Lines over the last minutes. The legend has the latest values, or those under the pointer.
 * @param {{ title: string, times: number[], series: Series[], redraw: () => void, low?: boolean }} chart
 */
export function lineChart({ title, times, series, redraw, low = false }) {
  const end = times.at(-1) ?? Date.now();
  const width = [MINUTE, 2 * MINUTE].find((choice) => end - (times[0] ?? end) <= choice) ?? 5 * MINUTE;
  const top = ceiling(Math.max(0, ...series.flatMap(({ values }) => values)));
  /** @param {number} time */
  const x = (time) => (SIDE * (1 - (end - time) / width)).toFixed(1);

  const marks = series.toReversed().flatMap(({ tone, values }) => {
    if (!values.length) return [];
    const line = `M${values.map((value, at) => `${x(times[at])} ${(SIDE * (1 - value / top)).toFixed(1)}`).join("L")}h0`;
    return [
      h("path.area", { class: tone, d: `${line}V${SIDE}H${x(times[0])}z` }),
      h("path.line", { class: tone, d: line }),
    ];
  });
  const pointed = times.findIndex((time) => pointedAt !== null && time >= pointedAt);
  if (pointed >= 0) marks.push(h("path.cursor", { d: `M${x(times[pointed])} 0V${SIDE}` }));

  /** @param {Event} event */
  function point(event) {
    const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
    const fromRight = (box.right - /** @type {PointerEvent} */ (event).clientX) / box.width;
    pointedAt = event.type === "pointerleave" ? null : end - fromRight * width;
    redraw();
  }

  const entries = series.map(({ label, tone, values }) => {
    const value = values.at(pointed);
    return h("span", { class: tone }, label, h("b", null, value === undefined ? "–" : compact(value)));
  });
  const caption = end - (times[0] ?? end) < MINUTE / 3 && "The chart fills while you watch.";
  const steps = width === 5 * MINUTE ? 5 : 4;
  const ticks = Array.from({ length: steps + 1 }, (_, step) => {
    const ago = width * (1 - step / steps);
    return ago ? (steps === 5 ? `−${Math.round(ago / MINUTE)}m` : `−${ago / SECOND}s`) : "now";
  });
  return panel(
    title,
    pointed >= 0 && h("time.muted", null, formatTime(times[pointed])),
    plot({ label: title, top, ticks, low, caption }, marks, { onpointermove: point, onpointerleave: point }),
    h("div.legend", null, entries),
  );
}

/**
 * @param {string} label
 * @param {{ value: number, title: string }[]} bars
 * @param {string[]} ticks Spread evenly, from the left edge to the right.
 */
export function barChart(label, bars, ticks) {
  const top = ceiling(Math.max(0, ...bars.map(({ value }) => value)));
  const slot = SIDE / bars.length;
  const marks = bars.map(({ value, title }, index) => {
    const height = value && Math.max(SIDE * (value / top), SIDE / 40);
    return h(
      "rect.bar.violet",
      { x: (index + 0.12) * slot, width: 0.76 * slot, y: SIDE - height, height },
      h("title", null, title),
    );
  });
  return plot({ label, top, ticks, low: true }, marks);
}
