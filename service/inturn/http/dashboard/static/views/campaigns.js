// The current or latest run of each campaign and rollout, and of their instances.

import { action, confirmed, confirmedAction } from "../action.js";
import { call, get, path } from "../api.js";
import { h } from "../dom.js";
import { count, duration, plural } from "../format.js";
import { filterForm } from "../forms.js";
import { parseObject } from "../json.js";
import { badge, card, empty, errorText, facts, heading, jsonText, link, muted, toneOf, when } from "../parts.js";
import { may } from "../rights.js";

const ACTIVE = ["counting", "running", "pausing", "paused", "stopping"];
const INSTANCES_LISTED = 5;
const PAGE_SIZE = 50;

export const everyMs = 2000;

// With `name` it shows one campaign and a page of its instances, and with `instance` too just that one.
export async function load({ name, instance, after }) {
  if (name && instance) return [{ runs: [await get(path`v1/campaigns/${name}`, { instance })] }];
  const size = name ? PAGE_SIZE : INSTANCES_LISTED;
  const withInstances = async (run) => {
    const found = await get(path`v1/campaigns/${run.name}/instances`, { after, limit: size + 1 });
    return { runs: [run, ...found.slice(0, size)], hasMore: found.length > size };
  };
  return Promise.all((name ? [await get(path`v1/campaigns/${name}`)] : await get("v1/campaigns")).map(withInstances));
}

export function render(campaigns, { name }) {
  const more = (last) =>
    link(`More instances of ${last.name}`, "campaigns", { name: last.name, after: name && last.instance });
  return [
    heading("Campaigns and rollouts", name && link("All campaigns", "campaigns")),
    name && filterForm({ name: "Campaign", instance: "Instance" }),
    campaigns.map(({ runs, hasMore }) => [
      runs.map((run) => card(titleOf(run), progress(run), controls(run))),
      hasMore && more(runs.at(-1)),
    ]),
    !campaigns.length && empty("The app has none."),
  ];
}

function titleOf({ name, instance }) {
  return instance === null ? name : `${name} / ${instance}`;
}

function progress(run) {
  if (run.state === "idle") return empty(`This ${run.kind} has never run.`);
  const isActive = ACTIVE.includes(run.state);
  // Skipped items were never tried, so a run that was cut short does not look complete.
  const done = run.sent + run.failed;
  const words = (name) => [h("b", {}, count(run[name])), ` ${name}`];
  const failures = { name: run.name, instance: run.instance, run: run.id };
  const figure = (name) =>
    name === "failed" && run.failed ? link(words(name), "failures", failures) : h("span", {}, words(name));
  return [
    facts(
      badge(run.state),
      h("span", {}, `${count(done)} of ${run.total === null ? `at least ${count(run.audience)}` : count(run.total)}`),
      run.app_paused && muted("held, as the app is paused"),
      run.wave !== null && muted(`wave ${run.wave} of ${run.waves}`),
      run.rate !== null && muted(`${count(run.rate)} a second`),
      isActive && run.seconds_left !== null && muted(`${duration(run.seconds_left * 1000)} left`),
      isActive && run.slowed_until && muted("slowed down, goes on ", when(run.slowed_until)),
      run.ended ? muted("ended ", when(run.ended)) : run.started && muted("started ", when(run.started)),
      h("span", { class: "name muted" }, `run ${run.id}`),
    ),
    // Without a total, a bar would look nearly full from the first page on.
    (isActive || run.total !== null) &&
      h("progress", {
        class: toneOf(run.state),
        "aria-label": "Progress",
        max: run.total || 1,
        value: run.total === null ? null : done,
      }),
    facts(["sent", "failed", "retrying", "skipped", "pending"].map(figure)),
    Object.keys(run.args).length > 0 && jsonText(run.args),
    errorText(run.error),
  ];
}

// Each names the run that is shown, so that it cannot reach one which has begun since.
function controls(run) {
  const { name, instance, id, state } = run;
  const title = titleOf(run);
  const command = (label, effect) => {
    const send = async () => {
      const status = await call("POST", path`v1/campaigns/${name}/${label.toLowerCase()}`, { instance, run: id });
      return `Run ${id} of "${title}" is now ${status.state}.`;
    };
    const question = `${label} run ${id} of "${title}"? ${effect}`;
    return confirmedAction(label, `${title} ${id}`, question, send, { yes: `${label} ${run.kind}` });
  };
  const remaining = `${run.total === null ? "at least " : ""}${plural(run.pending + run.retrying, "item")}`;
  return [
    ["counting", "running"].includes(state) && command("Pause", `That holds back ${remaining}.`),
    ["pausing", "paused", "failed"].includes(state) && command("Resume", `It goes on with ${remaining}.`),
    ACTIVE.includes(state)
      ? state !== "stopping" && command("Cancel", `That skips ${remaining}.`)
      : may("operate") && starter(run),
  ];
}

function starter(run) {
  const { name, instance, kind } = run;
  const title = titleOf(run);
  const id = `arguments-${title}`;
  const start = async () => {
    const text = document.getElementById(id).value.trim();
    const args = parseObject(text);
    const post = (options) => call("POST", path`v1/campaigns/${name}/run`, {}, { args, instance, ...options });
    const { audience, state, error } = await post({ dry_run: true });
    if (state !== "succeeded") throw new Error(`The audience of "${title}" could not be counted: ${error}`);
    const question = `Run "${title}" now, for ${plural(audience, "item")}${text && `, with ${text}`}?`;
    if (!(await confirmed(question, `Run ${kind}`))) return;
    // The API refuses a second run only while the first is under way.
    if ((await get(path`v1/campaigns/${name}`, { instance })).id !== run.id) {
      throw new Error(`"${title}" has had another run since you looked, so nothing was done. Look at it again.`);
    }
    return `"${title}" is now ${(await post()).state}.`;
  };
  return [
    h("input", { id, "aria-label": "Arguments", placeholder: "Arguments, as JSON", spellcheck: "false" }),
    action("Run", title, start),
  ];
}
