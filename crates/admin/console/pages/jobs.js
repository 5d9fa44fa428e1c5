// The timeline of coming jobs.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import {
  DAY,
  HOUR,
  MINUTE,
  SECOND,
  ZONE,
  formatTime,
  count,
  formatDay,
  formatDateTime,
  plural,
} from "../lib/format.js";
import { filter, now, reload } from "../lib/live.js";
import { link, parameter } from "../lib/route.js";
import { barChart } from "../views/charts.js";
import { destinations, jobActions, scheduleSummary } from "../views/jobs.js";
import { Pager, table } from "../views/table.js";
import { badge, emptyState, heading, panel, searchBox, tabs, relativeTime } from "../views/widgets.js";

/** @import { Job, List } from "../lib/model.js" */
/** @typedef {{ label: string, step: number, bars: number, ticks: string[] }} Horizon */

const PAGE_SIZE = 50;
const CHARTED_JOBS = 1000;
const CHART_REFRESH_MS = 20 * SECOND;

/** @type {Record<string, Horizon>} */
const HORIZONS = {
  hour: { label: "Hour", step: MINUTE, bars: 60, ticks: ["now", "+15m", "+30m", "+45m", "+1h"] },
  day: { label: "Day", step: 20 * MINUTE, bars: 72, ticks: ["now", "+6h", "+12h", "+18h", "+24h"] },
  week: { label: "Week", step: 2 * HOUR, bars: 84, ticks: ["now", "+1d", "+2d", "+3d", "+4d", "+5d", "+6d", "+7d"] },
  month: { label: "Month", step: DAY / 2, bars: 60, ticks: ["now", "+10d", "+20d", "+30d"] },
};

const horizonName = () => (Object.hasOwn(HORIZONS, parameter("horizon")) ? parameter("horizon") : "day");

/** @returns {import("../lib/live.js").Page} */
export function jobsPage() {
  const pager = new Pager(reload);
  /** @type {{ from: number, horizon: Horizon, jobs: List<Job> } | undefined} */
  let charted;

  /** @param {string} queue */
  function search(queue) {
    pager.reset();
    filter({ queue });
  }

  return {
    title: "Jobs",
    async load(isUserAction) {
      const queue = parameter("queue");
      /** @type {List<Job>} */
      const { items, next } = await get(["jobs"], { queue, cursor: pager.cursor, limit: PAGE_SIZE });
      if (isUserAction || !charted || now() - charted.from > CHART_REFRESH_MS) {
        const [from, horizon] = [now(), HORIZONS[horizonName()]];
        charted = {
          from,
          horizon,
          jobs: await get(["jobs"], { queue, to: from + horizon.step * horizon.bars, limit: CHARTED_JOBS }),
        };
      }
      const chart = charted;
      const nothing = next
        ? emptyState("None so far", "Jobs are read a part at a time. Choose Next to search further.")
        : emptyState(
            queue ? `No jobs for ${queue}` : "No jobs",
            "A message sent with a delay, a time or a cron expression waits here until it is due.",
            h("a.button", { href: link("send", { to: queue }) }, "Schedule a message"),
          );
      return () => [
        heading(
          { title: "Jobs", note: `Times are in your zone, ${ZONE}.` },
          searchBox("Queue", parameter("queue"), search, { placeholder: "Only this queue (full name)", onEnter: true }),
        ),
        items.length > 0 && timeline(chart),
        h("section.panel", { "aria-label": "Coming jobs" }, items.length ? rows(items) : nothing, pager.view(next)),
      ];
    },
  };
}

/** @param {{ from: number, horizon: Horizon, jobs: List<Job> }} charted */
function timeline({ from, horizon, jobs }) {
  const counts = Array.from({ length: horizon.bars }, () => 0);
  for (const { due_at, paused } of jobs.items) {
    if (!paused) counts[Math.min(Math.max(Math.floor((due_at - from) / horizon.step), 0), horizon.bars - 1)] += 1;
  }
  const bars = counts.map((value, index) => ({
    value,
    title: `${plural(value, "job")} from ${formatDateTime(from + index * horizon.step)}`,
  }));
  const choices = Object.entries(HORIZONS).map(([name, { label }]) => /** @type {[string, string]} */ ([name, label]));
  const picker = tabs("How far ahead", choices, horizonName(), (name) => filter({ horizon: name }));
  const note = jobs.next
    ? h("span.muted", null, `Only the first ${count(jobs.items.length)} jobs are drawn`)
    : !counts.some(Boolean) && h("span.muted", null, "Nothing is due in this period");
  return panel(
    "Next firing of each job",
    h("div.row", null, note, picker),
    barChart("Jobs by their next firing", bars, horizon.ticks),
  );
}

/** @param {Job[]} jobs */
function rows(jobs) {
  /** @type {import("../views/table.js").Column<Job>[]} */
  const columns = [
    { title: "Time", cell: ({ due_at }) => h("time", null, formatTime(due_at)) },
    {
      title: "Due",
      style: "muted short",
      cell: ({ due_at, paused, error }) =>
        error ? badge("red", "Unreadable") : paused ? badge("amber", "Paused") : relativeTime(due_at, now()),
    },
    {
      title: "Job",
      style: "capped",
      cell: ({ id }) => h("a.mono", { href: link("job", { id }), title: id }, id),
    },
    { title: "Sends to", style: "capped", cell: destinations },
    {
      title: "Schedule",
      style: "fill",
      cell: (job) => h("span", { title: scheduleSummary(job) }, scheduleSummary(job)),
    },
    { title: "", cell: (job) => h("div.row", null, jobActions(job)) },
  ];
  return table(jobs, ({ id }) => id, columns, { group: ({ due_at }) => formatDay(due_at) });
}
