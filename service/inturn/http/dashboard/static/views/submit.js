// Submitting a job, from a form that is made from its arguments' schema.

import { action, confirmed, refresh } from "../action.js";
import { call, get, path } from "../api.js";
import { h } from "../dom.js";
import { choice, textField, valuesIn } from "../forms.js";
import { parseObject } from "../json.js";
import { card, empty, heading, muted } from "../parts.js";
import { may, maySubmit } from "../rights.js";
import { href } from "../routes.js";
import { objectFields } from "../schema_form.js";

const FORM = "submit-form";
// The last order that may or may not have arrived. Sent again it has the same id, and so runs only once.
let inDoubt = null;

export const section = "jobs";
export const needs = "broker";

export async function load(_, __, previous) {
  return previous ?? (await get("openapi.json")).components.schemas;
}

export function render(schemas, parameters, overview) {
  const jobs = (schemas.Submission.oneOf ?? []).filter(({ title }) => may("submit") && maySubmit(title));
  if (!jobs.length) return [heading("Submit a job"), empty("There is no job that this token may submit.")];
  const chosen = document.getElementById(FORM) ? valuesIn(FORM).job : parameters.job;
  const job = jobs.find(({ title }) => title === chosen);
  const fields = job && objectFields(job.properties.args, schemas);
  const names = ["", ...jobs.map(({ title }) => title)];
  const group = (legend, name, ...nodes) => h("fieldset", { "data-name": name }, h("legend", {}, legend), nodes);
  const form = h(
    "form",
    { id: FORM, class: "fields", onsubmit: (event) => event.preventDefault() },
    h(
      "div",
      { class: "filters" },
      choice("Job", "job", parameters.job, names, { onchange: refresh }),
      textField("Key", "key", parameters.key),
    ),
    job && [
      muted(job.description),
      group("Arguments", `arguments of ${job.title}`, fields.nodes.flat().some(Boolean) ? fields.nodes : muted("None")),
      group(
        "Options",
        "options",
        textField("Id", "id", null, { placeholder: "a new one" }),
        textField("Delay", "delay", null, { placeholder: "10m" }),
        choice("Priority", "priority", "", ["", "low", "normal", "high"]),
        textField("Tenant", "tenant"),
        textField("Meta, as JSON", "meta", null, { placeholder: '{"ticket": "CHG-4711"}' }),
      ),
      action("Submit", job.title, () => submit(job.title, fields, overview), "submit"),
    ],
  );
  return [heading("Submit a job"), card("New job", form)];
}

async function submit(job, fields, overview) {
  const values = valuesIn(FORM);
  const { key } = values;
  if (!key) throw new Error("Give the job a key.");
  const given = ["id", "delay", "priority", "tenant"].map((name) => [name, values[name].trim()]);
  const meta = values.meta.trim() && parseObject(values.meta, "Meta is");
  const options = Object.fromEntries([...given, ["meta", meta]].filter(([, value]) => value));
  const order = { job, key, args: fields.read(values), ...options };
  const question = [
    `Submit "${job}" to key "${key}"?`,
    h("pre", {}, JSON.stringify({ args: fields.read(values, { masked: true }), ...options }, null, 2)),
    overview.workers.length > 0 && (await warningAbout(key)),
  ];
  if (!(await confirmed(question, "Submit job"))) return;
  const text = JSON.stringify(order);
  if (inDoubt?.text !== text) inDoubt = { text, id: newId() };
  const { id } = await call("POST", "v1/jobs", {}, { id: inDoubt.id, ...order });
  inDoubt = null;
  location.hash = href("job", { key, id });
  const caveat = order.id ? " If the key has had that id already, nothing new runs." : "";
  return `Submitted job "${id}" (${job}) to key "${key}".${caveat}`;
}

async function warningAbout(key) {
  const { known, near } = await get(path`v1/keys/${key}`, { history: true });
  const hint = near.length > 0 && ` Did you mean ${near.map((each) => `"${each}"`).join(" or ")}?`;
  return !known && h("p", { class: "banner warn" }, "This key has had no job lately.", hint);
}

// crypto.randomUUID is missing on a page that is not served over HTTPS.
function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
