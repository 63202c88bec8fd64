// What an operator can do to the app, a key or a job, each as a button.

import { action, confirmed } from "./action.js";
import { call, path } from "./api.js";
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

export function cancelJob({ key, id, job }) {
  return action("Cancel", `${key} ${id}`, async () => {
    if (!(await confirmed(`Cancel job "${id}" (${job}) of key "${key}"?`, "Cancel job"))) return;
    const { state } = await call("DELETE", path`v1/keys/${key}/jobs/${id}`);
    return UNFINISHED.includes(state) ? `Job "${id}" is being cancelled.` : `Job "${id}" has ended as ${state}.`;
  });
}

export function jobActions(job) {
  if (job.state === "failed") {
    return [retryJob(job), job.steps.at(-1)?.state === "failed" && retryJob(job, { resume: true })];
  }
  return UNFINISHED.includes(job.state) && !job.cancelling && cancelJob(job);
}
