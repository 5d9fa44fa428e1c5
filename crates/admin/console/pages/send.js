// The page that sends or schedules a message.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { jsonProblem } from "../lib/layout.js";
import { redraw } from "../lib/live.js";
import { link, parameter, queueLink } from "../lib/route.js";
import { errorText } from "../views/dialogs.js";
import { ScheduleFields } from "../views/schedule.js";
import { field, heading, notice, panel } from "../views/widgets.js";

/** @import { Content } from "../lib/dom.js" */

const CONTENT_TYPES = ["application/json", "application/xml", "text/plain"];

/** @returns {import("../lib/live.js").Page} */
export function sendPage() {
  const schedule = new ScheduleFields(redraw);
  /** @type {Content} */
  let outcome = null;
  /** @type {string | null} */
  let bodyWarning = null;
  let isBusy = false;

  /** @param {Event} event */
  const entries = (event) => new FormData(/** @type {HTMLFormElement} */ (event.currentTarget));

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    const sending = send(entries(event), schedule);
    [isBusy, outcome] = [true, null];
    redraw();
    outcome = await sending.catch((error) => notice("red", "Not sent", errorText(error)));
    isBusy = false;
    redraw();
  }

  /** @param {Event} event */
  function oninput(event) {
    const form = entries(event);
    const body = String(form.get("body"));
    const problem = body && /\bjson\b/.test(String(form.get("type"))) && jsonProblem(body);
    bodyWarning = problem ? `This is not JSON, but can be sent as it is. ${problem}` : null;
    redraw();
  }

  function view() {
    const kinds = h(
      "select",
      { name: "kind" },
      h("option", { value: "queues" }, "Queue"),
      h("option", { value: "topics" }, "Topic"),
    );
    const message = h(
      "div.stack.padded",
      null,
      h(
        "div.fields.destination",
        null,
        field("To", kinds),
        field("Name", h("input", { name: "name", required: true, value: parameter("to") })),
        field("Content type", h("input", { name: "type", list: "content-types", value: CONTENT_TYPES[0] })),
      ),
      h(
        "datalist",
        { id: "content-types" },
        CONTENT_TYPES.map((value) => h("option", { value })),
      ),
      field("Body", h("textarea.mono", { name: "body", rows: 12 }), bodyWarning),
      field(
        "Properties",
        h("textarea.mono", { name: "properties", rows: 4, placeholder: "region: EU" }),
        "One on each line, as name: value. Headers such as priority and correlation-id go here too.",
      ),
    );
    const jobId =
      schedule.isScheduled &&
      field("Job id", h("input.mono", { name: "job" }), "Optional. A job that has this id already is replaced.");
    const submit = h("button.primary", { "aria-disabled": isBusy }, schedule.isScheduled ? "Schedule" : "Send");
    const timing = panel("When", null, h("div.stack.padded", null, schedule.view(), jobId, submit));
    return [
      heading({ title: "Send a message" }),
      h(
        "form.columns.wide-left",
        { onsubmit, oninput },
        panel("Message", null, message),
        h("div.stack", null, timing, h("div", { role: "status" }, outcome)),
      ),
    ];
  }

  return { title: "Send", load: async () => view };
}

/**
 * @param {FormData} form
 * @param {ScheduleFields} schedule
 */
async function send(form, schedule) {
  /** @param {string} name */
  const text = (name) => String(form.get(name) ?? "");
  const name = text("name").trim();
  const properties = readProperties(text("properties"));
  const timing = { ...schedule.headers(), ...(text("job") && { BELFRY_JOB_ID: text("job") }) };
  const twice = Object.keys(properties).find((header) => header in timing);
  if (twice) throw new Error(`${twice} is set under When, and cannot be a property too.`);
  const query = { ...properties, ...timing };
  const response = await call("POST", [text("kind"), name, "messages"], {
    query,
    body: text("body"),
    type: text("type").trim(),
  });
  /** @type {import("../lib/model.js").Sent} */
  const sent = await response.json();
  if (sent.duplicate)
    return notice("amber", "A duplicate", "A message with this duplicate id was sent before, so nothing was stored.");
  if (sent.job_id)
    return notice(
      "green",
      "Scheduled",
      `for ${name}.`,
      h("a.button", { href: link("job", { id: sent.job_id }) }, "Open the job"),
    );
  if (!sent.routed) return notice("amber", "Sent, but it reached no queue", `Nothing subscribes to ${name}.`);
  return notice(
    "green",
    "Sent",
    `to ${name}.`,
    text("kind") === "queues" && h("a.button", { href: queueLink(name) }, "Open the queue"),
  );
}

/** @param {string} text */
function readProperties(text) {
  const lines = text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
  const seen = new Set();
  return Object.fromEntries(
    lines.map((line) => {
      const [, name, value] = /^([^:]+?)\s*:\s*(.+)$/.exec(line) ?? [];
      if (!name) throw new Error(`The property “${line}” is not written as name: value.`);
      if (name === "vhost") throw new Error("A property cannot be named vhost here: that name picks the virtual host.");
      if (seen.has(name)) throw new Error(`The property ${name} is given twice.`);
      seen.add(name);
      return [name, value];
    }),
  );
}
