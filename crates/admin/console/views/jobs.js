// How jobs are shown, and what an operator does to them.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { capitalized, count, formatDuration } from "../lib/format.js";
import { reload } from "../lib/live.js";
import { showDialog, confirmDestructive, withToast } from "./dialogs.js";
import { queueName } from "./queues.js";
import { reschedule } from "./reschedule.js";
import { button } from "./widgets.js";

/** @import { Job } from "../lib/model.js" */

/** @param {Job} job */
export function destinations(job) {
  return job.destinations.flatMap((name, index) => [
    index > 0 && ", ",
    name.startsWith("/queue/") ? queueName(name.slice("/queue/".length)) : name,
  ]);
}

/**
 * The schedule in a few words, such as "Every 5m". A cron job's words come from the broker.
 * @param {Job} job
 */
export function scheduleSummary({ description, schedule }) {
  const zone = schedule.BELFRY_TIMEZONE ? ` (${schedule.BELFRY_TIMEZONE})` : "";
  if (description) return capitalized(description).replace(/\.$/, "") + zone;
  const repeat = Number(schedule.AMQ_SCHEDULED_REPEAT ?? 0);
  if (!repeat) return "Once";
  const period = Number(schedule.AMQ_SCHEDULED_PERIOD ?? 0);
  const every = period % 1000 ? `${count(period)} ms` : formatDuration(period).replace(/ 0\w$/, "");
  return repeat < 0 ? `Every ${every}` : `${count(repeat + 1)} times${period ? `, every ${every}` : ""}`;
}

/**
 * @param {Job} job
 * @param {() => unknown} [afterCancel]
 */
export function jobActions(job, afterCancel = reload) {
  const path = ["jobs", job.id];
  const toggle = () =>
    withToast(
      job.paused ? "Resumed the job." : "Paused the job.",
      call("POST", [...path, job.paused ? "resume" : "pause"]),
    );
  const cancel = () =>
    confirmDestructive(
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
  return showDialog({
    title: `Fire job ${id} now?`,
    content: h("p.muted", null, consequence),
    choices: [{ label: "Fire now", run }],
  });
}
