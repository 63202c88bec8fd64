// The current or latest run of each campaign and rollout.

import { action, confirmed } from "../action.js";
import { call, get, path } from "../api.js";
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
    errorText(run.error),
  ];
}

function controls(run) {
  const { name, state } = run;
  const steer = (label, question) =>
    action(label, name, async () => {
      if (question && !(await confirmed(await question(), `${label} ${run.kind}`))) return;
      const after = await call("POST", path`v1/campaigns/${name}/${label.toLowerCase()}`);
      return `"${name}" is now ${after.state}.`;
    });
  const remaining = `${run.total === null ? "at least " : ""}${plural(run.pending + run.retrying, "item")}`;
  return [
    ["counting", "running"].includes(state) && steer("Pause"),
    ["pausing", "paused", "failed"].includes(state) && steer("Resume"),
    ACTIVE.includes(state)
      ? state !== "stopping" && steer("Cancel", () => `Cancel this run of "${name}"? That skips ${remaining}.`)
      : steer("Run", () => questionBeforeRun(name)),
  ];
}

async function questionBeforeRun(name) {
  const { audience, state, error } = await call("POST", path`v1/campaigns/${name}/run`, { dry_run: true });
  if (state !== "succeeded") throw new Error(`The audience of "${name}" could not be counted: ${error}`);
  return `Run "${name}" now, for ${plural(audience, "item")}?`;
}
