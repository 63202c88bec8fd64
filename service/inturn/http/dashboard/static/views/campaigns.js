// The current or latest run of each campaign and rollout.

import { action, confirmed } from "../action.js";
import { call, get, parseJson, path } from "../api.js";
import { h } from "../dom.js";
import { count, duration, plural } from "../format.js";
import { badge, card, empty, errorText, heading, toneOf, when } from "../parts.js";

const ACTIVE = ["counting", "running", "pausing", "paused", "stopping"];

export const everyMs = 2000;

export function load() {
  return get("v1/campaigns");
}

export function render(campaigns) {
  return [
    heading("Campaigns and rollouts"),
    campaigns.length
      ? campaigns.map((run) => card(run.name, progress(run), controls(run)))
      : empty("The app has none."),
  ];
}

function progress(run) {
  if (run.state === "idle") return empty(`This ${run.kind} has never run.`);
  const isActive = ACTIVE.includes(run.state);
  const done = run.sent + run.failed + run.skipped;
  const figure = (name) => h("span", {}, h("b", {}, count(run[name])), ` ${name}`);
  const note = (...words) => h("span", { class: "muted" }, words);
  return [
    h(
      "p",
      { class: "facts" },
      badge(run.state),
      h("span", {}, `${count(done)} of ${run.total === null ? `at least ${count(run.audience)}` : count(run.total)}`),
      run.wave !== null && note(`wave ${run.wave} of ${run.waves}`),
      run.rate !== null && note(`${count(run.rate)} a second`),
      isActive && run.seconds_left !== null && note(`${duration(run.seconds_left * 1000)} left`),
      isActive && run.slowed_until && note("slowed down, goes on ", when(run.slowed_until)),
      run.ended ? note("ended ", when(run.ended)) : run.started && note("started ", when(run.started)),
    ),
    // Without a total, a bar would look nearly full from the first page on.
    h("progress", {
      class: toneOf(run.state),
      "aria-label": "Progress",
      max: run.total || 1,
      value: run.total === null ? null : done,
    }),
    h("p", { class: "facts" }, ["sent", "failed", "retrying", "skipped", "pending"].map(figure)),
    Object.keys(run.args).length > 0 && h("p", { class: "name muted" }, JSON.stringify(run.args)),
    errorText(run.error),
  ];
}

function controls(run) {
  const { name, state } = run;
  const steer = (label, question) =>
    action(label, name, async () => {
      if (question && !(await confirmed(question, `${label} ${run.kind}`))) return;
      const after = await call("POST", path`v1/campaigns/${name}/${label.toLowerCase()}`);
      return `"${name}" is now ${after.state}.`;
    });
  const remaining = `${run.total === null ? "at least " : ""}${plural(run.pending + run.retrying, "item")}`;
  return [
    ["counting", "running"].includes(state) && steer("Pause"),
    ["pausing", "paused", "failed"].includes(state) && steer("Resume"),
    ACTIVE.includes(state)
      ? state !== "stopping" && steer("Cancel", `Cancel this run of "${name}"? That skips ${remaining}.`)
      : starter(run),
  ];
}

function starter({ name, kind }) {
  const id = `arguments-${name}`;
  const start = async () => {
    const text = document.getElementById(id).value.trim();
    const args = readArguments(text);
    const run = (options) => call("POST", path`v1/campaigns/${name}/run`, { args, ...options });
    const { audience, state, error } = await run({ dry_run: true });
    if (state !== "succeeded") throw new Error(`The audience of "${name}" could not be counted: ${error}`);
    const question = `Run "${name}" now, for ${plural(audience, "item")}${text && `, with ${text}`}?`;
    if (await confirmed(question, `Run ${kind}`)) return `"${name}" is now ${(await run()).state}.`;
  };
  return [
    h("input", { id, "aria-label": "Arguments", placeholder: "Arguments, as JSON", spellcheck: "false" }),
    action("Run", name, start),
  ];
}

function readArguments(text) {
  try {
    if (text === "" || text.startsWith("{")) return parseJson(text || "{}");
  } catch {
    // The browser's own message shows no example.
  }
  throw new Error('Arguments are a JSON object, such as {"version": "2"}.');
}
