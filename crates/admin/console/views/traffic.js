// The charts of a queue's or a virtual host's traffic.

import { h } from "../lib/dom.js";
import { redraw } from "../lib/live.js";
import { lineChart } from "./charts.js";

/**
 * Rates and depths, side by side.
 * @param {import("../lib/samples.js").Samples} samples
 * @param {boolean} [low]
 */
export function trafficCharts(samples, low) {
  const rates = lineChart({
    title: "Messages per second",
    times: samples.times.slice(1),
    series: [
      { label: "In", tone: "blue", values: samples.rates("enqueued") },
      { label: "Acknowledged", tone: "green", values: samples.rates("acknowledged") },
      { label: "Redelivered", tone: "amber", values: samples.rates("redelivered") },
    ],
    redraw,
    low,
  });
  const depths = lineChart({
    title: "Depth",
    times: samples.times,
    series: [
      { label: "Ready", tone: "blue", values: samples.depths("ready") },
      { label: "In flight", tone: "green", values: samples.depths("in_flight") },
      { label: "Retrying", tone: "amber", values: samples.depths("retrying") },
      { label: "Held", tone: "red", values: samples.depths("held") },
    ],
    redraw,
    low,
  });
  return h("div.columns", null, rates, depths);
}
