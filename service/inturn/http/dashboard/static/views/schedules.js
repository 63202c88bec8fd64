// Everything that has a cron expression, and a form for the schedules that are made at run time.

import { action, confirmed, confirmedAction } from "../action.js";
import { call, get, getIfThere, path } from "../api.js";
import { h } from "../dom.js";
import { choice, filterForm, textField, valuesIn } from "../forms.js";
import { MASK, parseObject } from "../json.js";
import { actions, badge, card, clipped, errorText, heading, keyLink, link, pageCard, table, when } from "../parts.js";
import { may } from "../rights.js";
import { href } from "../routes.js";

const PAGE_SIZE = 100;
const FORM = "schedule-form";

export const everyMs = 5000;

// `edit` names the schedule that the form shows. `add` opens an empty form.
// That schedule is read once, so that saving is refused if somebody has changed it while the form was open.
export async function load({ prefix, after, edit }, _, previous) {
  const [found, edited] = await Promise.all([
    get("v1/schedules", { prefix, after, limit: PAGE_SIZE + 1 }),
    edit && (previous?.edited ?? get(path`v1/schedules/${edit}`)),
  ]);
  return { schedules: found.slice(0, PAGE_SIZE), hasMore: found.length > PAGE_SIZE, edited };
}

export function render({ schedules, hasMore, edited }, { prefix, after, add }) {
  const here = { prefix, after };
  const nothing = prefix ? "No schedule matches." : "The app has no schedules.";
  // Without its arguments, saving would remove them.
  const mayEdit = may("operate") && may("payloads");
  const editLink = (name) => mayEdit && link("Edit", "schedules", { ...here, edit: name });
  return [
    heading("Schedules", may("operate") && link("New schedule", "schedules", { ...here, add: "1" })),
    (edited ? mayEdit : add && may("operate")) && form(edited || {}, href("schedules", here)),
    filterForm({ prefix: "Name starts with" }),
    pageCard("By name", schedules, (rows) => list(rows, editLink), nothing, hasMore && schedules.at(-1).name),
  ];
}

function list(schedules, editLink) {
  return table(schedules, ({ name, in_code }) => [name, in_code], {
    Name: ({ name, in_code }) => [
      h("span", { class: "name" }, h("b", {}, name)),
      in_code && h("div", { class: "muted" }, "in code"),
    ],
    State: ({ state, problem }) => [badge(state), errorText(problem)],
    Starts: ({ kind, job, key, campaign, instance }) =>
      kind === "job"
        ? [clipped(job), " on ", keyLink(key)]
        : link(`${kind} ${campaign}`, "campaigns", { name: campaign, instance }),
    Cron: ({ cron }) => h("span", { class: "name" }, cron),
    "Time zone": ({ timezone }) => timezone,
    Last: ({ last }) => when(last) ?? "never",
    Next: ({ next }) => when(next),
    Actions: (schedule) => actions(controls(schedule), !schedule.in_code && editLink(schedule.name)),
  });
}

function effectOf({ job, key, campaign, instance, cron, timezone }) {
  const where = job ? ` on key "${key}"` : instance ? ` as instance "${instance}"` : "";
  return `It starts "${job ?? campaign}"${where} at "${cron}" (${timezone}).`;
}

function controls(schedule) {
  const { name, state, in_code, version } = schedule;
  const change = (label, question) => {
    const send = async () => {
      if (label === "Delete") await call("DELETE", path`v1/schedules/${name}`, { version });
      else await call("POST", path`v1/schedules/${name}/${label.toLowerCase()}`, { version });
      return `${label}d schedule "${name}".`;
    };
    const whole = [question, h("p", {}, effectOf(schedule))];
    return confirmedAction(label, `schedule ${name}`, whole, send, { yes: `${label} schedule` });
  };
  const resumed = state === "held" ? "Firings that were made early may happen again." : "It goes on from now.";
  return [
    state !== "paused" && change("Pause", `Pause "${name}"? Firings that fall in the pause are left out.`),
    ["paused", "held", "overdue"].includes(state) && change("Resume", `Resume "${name}"? ${resumed}`),
    !in_code && change("Delete", `Delete "${name}"? Jobs that it has submitted still run.`),
  ];
}

function form(schedule, closed) {
  const { name, kind = "job", args = {} } = schedule;
  const save = async () => {
    const fields = valuesIn(FORM);
    const saved = name ?? fields.name.trim();
    if (!saved) throw new Error("Give the schedule a name.");
    const address = path`v1/schedules/${saved}`;
    // A key may have a space at its end, and is then another key without it.
    const key = fields.key === schedule.key ? fields.key : fields.key.trim();
    const order = {
      cron: fields.cron,
      timezone: fields.timezone,
      [fields.kind]: fields.target.trim(),
      [fields.kind === "job" ? "key" : "instance"]: key || saved,
      args: parseObject(fields.args),
      expires: fields.expires.trim() || null,
    };
    if (fields.args.includes(MASK)) throw new Error(`A secret in the arguments is masked as ${MASK}. Type it again.`);
    const seen = name ? schedule : await getIfThere(address);
    const isTaken = !name && seen;
    const question = isTaken ? `Schedule "${saved}" exists. Replace it?` : `Save schedule "${saved}"?`;
    if (!(await confirmed(`${question} ${effectOf(order)}`, isTaken ? "Replace schedule" : "Save schedule"))) return;
    await call("PUT", address, { version: seen?.version, new: !seen }, order);
    location.hash = closed;
    return `Saved schedule "${saved}".`;
  };
  return card(
    name ? `Edit ${name}` : "New schedule",
    h(
      "form",
      { id: FORM, class: "filters", onsubmit: (event) => event.preventDefault() },
      !name && textField("Name", "name"),
      textField("Cron", "cron", schedule.cron),
      textField("Time zone", "timezone", schedule.timezone ?? Intl.DateTimeFormat().resolvedOptions().timeZone),
      choice("Starts", "kind", kind === "job" ? "job" : "campaign", [
        ["job", "a job"],
        ["campaign", "a campaign or rollout"],
      ]),
      textField("Job or campaign", "target", schedule.job ?? schedule.campaign),
      textField("Key or instance", "key", schedule.key ?? schedule.instance),
      textField("Arguments, as JSON", "args", Object.keys(args).length ? JSON.stringify(args) : ""),
      textField("Expires after", "expires", schedule.expires),
      action("Save", "schedule", save),
    ),
    h("a", { href: closed }, "Close"),
  );
}
