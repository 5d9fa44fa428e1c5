// How jobs are shown, and what an operator does to them.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { capitalized, count, span } from "../lib/format.js";
import { reload } from "../lib/live.js";
import { ask, askToDestroy, attempt } from "./dialogs.js";
import { queueName } from "./queues.js";
import { ScheduleFields } from "./schedule.js";
import { button } from "./widgets.js";

/** @import { Job } from "../lib/model.js" */

/** @param {Job} job */
export function destinations(job) {
  return job.destinations.flatMap((name, index) => [
    index > 0 && ", ",
    name.startsWith("/queue/") ? queueName(name.slice("/queue/".length)) : name,
  ]);
}

/** @param {Job} job */
export function rhythm({ description, schedule }) {
  const zone = schedule.BELFRY_TIMEZONE ? ` (${schedule.BELFRY_TIMEZONE})` : "";
  if (description) return capitalized(description).replace(/\.$/, "") + zone;
  const repeat = Number(schedule.AMQ_SCHEDULED_REPEAT ?? 0);
  if (!repeat) return "Once";
  const period = Number(schedule.AMQ_SCHEDULED_PERIOD ?? 0);
  const every = period % 1000 ? `${count(period)} ms` : span(period).replace(/ 0\w$/, "");
  return repeat < 0 ? `Every ${every}` : `${count(repeat + 1)} times${period ? `, every ${every}` : ""}`;
}

/**
 * @param {Job} job
 * @param {() => unknown} [afterCancel]
 */
export function jobActions(job, afterCancel = reload) {
  const path = ["jobs", job.id];
  const toggle = () =>
    attempt(
      job.paused ? "Resumed the job." : "Paused the job.",
      call("POST", [...path, job.paused ? "resume" : "pause"]),
    );
  const cancel = () =>
    askToDestroy(
      `Cancel job ${job.id}?`,
      "It never fires again, and its message is discarded.",
      "Cancel the job",
      async () => {
        await call("DELETE", path);
        return "Cancelled the job.";
      },
    );
  return [
    button("Fire now", () => fire(job).then(reload)),
    button(job.paused ? "Resume" : "Pause", () => toggle().then(reload)),
    button("Reschedule", () => reschedule(job).then(reload)),
    button("Cancel", async () => (await cancel()) && afterCancel(), { class: "danger" }),
  ];
}

/** @param {Job} job */
function fire({ id, destinations }) {
  const consequence = `One copy goes to ${destinations.join(", ")}. A job with one copy ends with it, and a recurring job keeps its schedule.`;
  const run = () => call("POST", ["jobs", id, "fire"]).then(() => "Fired the job.");
  return ask({
    title: `Fire job ${id} now?`,
    content: h("p.muted", null, consequence),
    choices: [{ label: "Fire now", run }],
  });
}

/** @param {Job} job */
function reschedule({ id, schedule }) {
  let draw = () => {};
  const fields = new ScheduleFields(() => draw(), schedule);

  /** The headers that the form has no field for. They mean something else with cron than without. */
  function kept() {
    const isCron = "AMQ_SCHEDULED_CRON" in fields.headers();
    const isSameKind = isCron === "AMQ_SCHEDULED_CRON" in schedule;
    const names = ["BELFRY_UNTIL", "BELFRY_MISSED"];
    if (isSameKind) names.push("AMQ_SCHEDULED_PERIOD", "AMQ_SCHEDULED_REPEAT");
    if (isSameKind && isCron) names.push("AMQ_SCHEDULED_DELAY");
    return Object.entries(schedule).filter(([name]) => names.includes(name));
  }

  async function run() {
    const body = JSON.stringify({ ...Object.fromEntries(kept()), ...fields.headers() });
    await call("POST", ["jobs", id, "reschedule"], { body, type: "application/json" });
    return "Rescheduled the job.";
  }

  return ask({
    title: `Reschedule job ${id}`,
    content: (redraw) => {
      draw = redraw;
      const keeps = kept()
        .map(([name, value]) => `${name} = ${value}`)
        .join(", ");
      return [
        h("p.muted", null, `The job starts afresh on the new schedule.${keeps && ` It keeps ${keeps}.`}`),
        fields.view(),
      ];
    },
    choices: [{ label: "Reschedule", run }],
  });
}
