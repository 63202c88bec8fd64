// What an operator can do to the app, a key or a job, each as a button.
// Each request repeats what its question was about, so the API refuses it if that has changed meanwhile.

import { action, confirmed, confirmedAction } from "./action.js";
import { call, get, path } from "./api.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { parseTyped } from "./json.js";
import { isWhole, jobsIn } from "./samples.js";

export const UNFINISHED = ["scheduled", "queued", "running", "waiting", "retrying"];
export const FINAL_STATES = ["succeeded", "failed", "cancelled", "expired"];

const nameOf = ({ key, id, job }) => `job "${id}"${job ? ` (${job})` : ""} of key "${key}"`;
const subjectOf = ({ key, id }) => JSON.stringify([key, id]);
const addressOf = ({ key, id }) => path`v1/keys/${key}/jobs/${id}`;
const waitingIn = (overview) =>
  `${isWhole(overview) ? "" : "at least "}${plural(jobsIn(overview, "queued"), "waiting job")}`;
const quote = (error) => error && h("div", { class: "error" }, error);

export function pauseApp(overview) {
  const question = [
    `Pause all of "${overview.app}"? That holds back ${waitingIn(overview)}, and any that come later. `,
    "Jobs that have begun run to their end.",
  ];
  return confirmedAction("Pause app", "", question, async () => {
    await call("POST", "v1/pause");
    return "Paused the app.";
  });
}

export function resumeApp(overview) {
  const question = `Resume all of "${overview.app}", with ${waitingIn(overview)}? Paused keys stay paused.`;
  return confirmedAction("Resume app", "", question, async () => {
    await call("POST", "v1/resume");
    return "Resumed the app.";
  });
}

export function pauseKey({ key, known }) {
  const question = known
    ? `Pause key "${key}"? No further job of it begins. One that has begun runs to its end.`
    : `Key "${key}" is unknown. Pause it ahead of its first job? That holds back no key that exists.`;
  return confirmedAction(known ? "Pause key" : "Pause as a new key", key, question, async () => {
    await call("POST", path`v1/keys/${key}/pause`, { new: !known });
    return `Paused key "${key}".`;
  });
}

// `cause` is the job whose end has paused the key, if one has.
export function resumeKey({ key, pause }, queued, cause) {
  const next = `${plural(queued, "queued job")} may then begin.`;
  const ending = cause?.state === "failed" ? "failed" : "was cancelled by force, with no cleanup,";
  const question = cause
    ? [
        `Skip ${nameOf(cause)}, and resume the key? That job ${ending} and is not run again. ${next}`,
        quote(cause.error),
      ]
    : `Resume key "${key}"? ${next}`;
  return confirmedAction(cause ? "Skip and resume" : "Resume key", key, question, async () => {
    const status = await call("POST", path`v1/keys/${key}/resume`, { pause });
    return status.paused ? `Key "${key}" stays held until the app is resumed.` : `Resumed key "${key}".`;
  });
}

// With no time, one failure of the job cannot be told from the next. Its dead letter can still be retried.
export function retryJob(job, { resume = false } = {}) {
  if (job.state !== "failed" || !job.since) return null;
  const how = resume ? "goes on from its failed step" : "starts over";
  const label = resume ? "Resume from step" : "Retry";
  return action(label, subjectOf(job), async () => {
    const status = await get(path`v1/keys/${job.key}`, { history: true });
    const pause = job.pause ?? (status.paused_by?.id === job.id && status.pause);
    const question = [`Retry ${nameOf(job)}? It ${how}.`, laterJob(job, status), quote(job.error)];
    if (!(await confirmed(question, label))) return;
    await call("POST", `${addressOf(job)}/retry`, { resume, failed_at: job.since, pause });
    return `The ${nameOf(job)} ${how}.`;
  });
}

// Running an old upgrade after a newer one would take a device back.
function laterJob({ id, since }, { running, finished }) {
  const isLater = (job) => job?.started && job.id !== id && new Date(job.started) >= new Date(since);
  const later = [running, ...finished].find(isLater);
  return later && ` The key has gone on since, so it would run after job "${later.id}" (${later.job}).`;
}

function cancelJob(job) {
  const effect = job.started ? "It is interrupted, and its cleanup steps run." : "It has not begun, and never will.";
  const cancel = async () => {
    const seen = job.started ? { started: job.started } : { only_if: "not_begun" };
    const { state } = await call("DELETE", addressOf(job), seen);
    return `The ${nameOf(job)} ${UNFINISHED.includes(state) ? "is being cancelled" : `has ended as ${state}`}.`;
  };
  return confirmedAction("Cancel", subjectOf(job), `Cancel ${nameOf(job)}? ${effect}`, cancel, { yes: "Cancel job" });
}

function forceCancel(job) {
  const question = [
    `Cancel ${nameOf(job)} by force? `,
    "None of its cleanup steps will run, and the key will be paused until you resume it.",
  ];
  return confirmedAction("Cancel by force", subjectOf(job), question, async () => {
    const seen = { started: job.started, only_if: job.diverged && "diverged" };
    const { state } = await call("DELETE", addressOf(job), { force: true, ...seen });
    return `The ${nameOf(job)} ${UNFINISHED.includes(state) ? "ends once its code stops" : `has ended as ${state}`}.`;
  });
}

function replayJob(job) {
  const question = `Replay ${nameOf(job)} now? It goes on if the code matches what it did before.`;
  return confirmedAction("Replay now", subjectOf(job), question, async () => {
    await call("POST", `${addressOf(job)}/retry`, { mismatch: job.mismatch });
    return `The ${nameOf(job)} is being replayed.`;
  });
}

function acceptMismatch(job) {
  const question = [
    `Let ${nameOf(job)} past this mismatch? It goes on as the error says, and that cannot be undone.`,
    quote(job.error),
  ];
  const accept = async () => {
    await call("POST", `${addressOf(job)}/retry`, { accept: true, mismatch: job.mismatch });
    return `The ${nameOf(job)} goes on past the mismatch.`;
  };
  return confirmedAction("Accept", subjectOf(job), question, accept, { yes: "Accept mismatch" });
}

function sendSignal(job, name, number) {
  const send = async () => {
    const read = () => parseTyped(field.value.trim() || "null", 'Write JSON, such as {"by": "ann"}, "yes" or true.');
    const oninput = () => {
      try {
        read();
        field.setCustomValidity("");
      } catch (error) {
        field.setCustomValidity(error.message);
      }
    };
    const field = h("input", { oninput, placeholder: "null", spellcheck: "false" });
    const question = [`Send "${name}" to ${nameOf(job)}?`, h("label", {}, "Value, as JSON", field)];
    if (!(await confirmed(question, "Send signal"))) return;
    await call("POST", addressOf(job) + path`/signals/${name}`, { number }, read());
    return `Sent "${name}" to ${nameOf(job)}.`;
  };
  return action(`Send "${name}"`, subjectOf(job), send, "signal");
}

export function jobActions(job) {
  if (job.diverged) return [replayJob(job), acceptMismatch(job), forceCancel(job)];
  if (!UNFINISHED.includes(job.state)) {
    return [retryJob(job), job.steps.at(-1)?.state === "failed" && retryJob(job, { resume: true })];
  }
  return [
    Object.entries(job.signal_numbers).map(([name, number]) => sendSignal(job, name, number)),
    job.cancelling ? forceCancel(job) : cancelJob(job),
  ];
}
