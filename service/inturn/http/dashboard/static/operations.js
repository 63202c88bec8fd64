// What an operator can do to the app, a key or a job, each as a button.

import { action, confirmed } from "./action.js";
import { call, path } from "./api.js";
import { h } from "./dom.js";
import { plural } from "./format.js";

const UNFINISHED = ["scheduled", "queued", "running", "waiting", "retrying"];

export function pauseApp(app, waiting) {
  return action("Pause app", "", async () => {
    const question = `Pause all of "${app}"? That holds back ${plural(waiting, "waiting job")}, and any that come later.`;
    if (!(await confirmed(`${question} Jobs that have begun run to their end.`, "Pause app"))) return;
    await call("POST", "v1/pause");
    return "Paused the app.";
  });
}

export function resumeApp() {
  return action("Resume app", "", async () => {
    await call("POST", "v1/resume");
    return "Resumed the app.";
  });
}

export function pauseKey(key) {
  return action("Pause key", key, async () => {
    await call("POST", path`v1/keys/${key}/pause`);
    return `Paused "${key}".`;
  });
}

export function resumeKey(key) {
  return action("Resume key", key, async () => {
    const status = await call("POST", path`v1/keys/${key}/resume`);
    return status.paused ? `"${key}" stays held until the app is resumed.` : `Resumed "${key}".`;
  });
}

export function retryJob({ key, id }, { resume = false } = {}) {
  return action(resume ? "Resume from step" : "Retry", `${key} ${id}`, async () => {
    await call("POST", path`v1/keys/${key}/jobs/${id}/retry` + `?resume=${resume}`);
    return `Job "${id}" of "${key}" ${resume ? "goes on from its failed step" : "starts over"}.`;
  });
}

function cancelJob({ key, id, job }) {
  return action("Cancel", `${key} ${id}`, async () => {
    if (!(await confirmed(`Cancel job "${id}" (${job}) of key "${key}"?`, "Cancel job"))) return;
    const { state } = await call("DELETE", path`v1/keys/${key}/jobs/${id}`);
    return UNFINISHED.includes(state) ? `Job "${id}" is being cancelled.` : `Job "${id}" has ended as ${state}.`;
  });
}

function replayJob({ key, id, job, mismatch }) {
  return action("Replay now", `${key} ${id}`, async () => {
    const question = `Replay job "${id}" (${job}) of key "${key}" now?`;
    const consequence = "It goes on if the code matches what it did before, and stays diverged if not.";
    if (!(await confirmed(`${question} ${consequence}`, "Replay now"))) return;
    await call("POST", path`v1/keys/${key}/jobs/${id}/retry` + `?${new URLSearchParams({ mismatch })}`);
    return `Job "${id}" of "${key}" is being replayed.`;
  });
}

// The error in the dialog and the mismatch in the request come from one status, so only what was read is accepted.
function acceptMismatch({ key, id, job, mismatch, error }) {
  return action("Accept", `${key} ${id}`, async () => {
    const question = [
      `Let job "${id}" (${job}) of key "${key}" past this mismatch? `,
      "It goes on as the error says, and that cannot be undone.",
      h("span", { class: "error" }, error),
    ];
    if (!(await confirmed(question, "Accept mismatch"))) return;
    await call("POST", path`v1/keys/${key}/jobs/${id}/retry` + `?${new URLSearchParams({ accept: true, mismatch })}`);
    return `Job "${id}" of "${key}" goes on past the mismatch.`;
  });
}

function forceCancel({ key, id, job }) {
  return action("Cancel by force", `${key} ${id}`, async () => {
    const question = `Cancel job "${id}" (${job}) of key "${key}" by force?`;
    const consequence = "None of its cleanup steps will run, and the key will be paused until you resume it.";
    if (!(await confirmed(`${question} ${consequence}`, "Cancel by force"))) return;
    const { state } = await call("DELETE", path`v1/keys/${key}/jobs/${id}` + "?force=true");
    if (UNFINISHED.includes(state)) return `Job "${id}" ends once its code has stopped.`;
    return `Job "${id}" has ended as ${state}.`;
  });
}

export function jobActions(job) {
  if (job.diverged) return [replayJob(job), acceptMismatch(job), forceCancel(job)];
  if (job.state === "failed") {
    return [retryJob(job), job.steps.at(-1)?.state === "failed" && retryJob(job, { resume: true })];
  }
  return UNFINISHED.includes(job.state) && (job.cancelling ? forceCancel(job) : cancelJob(job));
}
