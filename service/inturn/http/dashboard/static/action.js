// Buttons that change something: asking first, saying how it went, and having the page refreshed.

import { h, show } from "./dom.js";
import { may } from "./rights.js";

const NOTICE_MS = 6000;
const dialog = document.getElementById("question");
const notices = document.getElementById("notice");
const underWay = new Set();
let noticeTimer;
let lastAnswer = Promise.resolve();

export function refresh() {
  dispatchEvent(new Event("inturn:changed"));
}

// `perform` gives the words for what it did, or nothing if the user thought better of it.
export function action(label, subject, perform, right = "operate") {
  if (!may(right)) return null;
  const name = `${label} ${subject}`;
  const onclick = async (event) => {
    event.preventDefault();
    if (underWay.has(name)) return;
    underWay.add(name);
    event.currentTarget.ariaBusy = "true";
    try {
      const done = await perform();
      if (done) notice(done, "good");
    } catch (error) {
      notice(error.message, "bad");
    } finally {
      underWay.delete(name);
      refresh();
    }
  };
  return h("button", { "data-name": name, "aria-busy": underWay.has(name) && "true", onclick }, label);
}

// Rows move as a list refreshes, so a click alone changes nothing. The question names the target.
export function confirmedAction(label, subject, question, perform, { yes = label, right } = {}) {
  return action(label, subject, async () => (await confirmed(question, yes)) && perform(), right);
}

// One at a time: a question that took long to prepare must not take the place of one the user is answering.
export function confirmed(question, yes) {
  lastAnswer = lastAnswer.then(() => may("read") && ask(question, yes));
  return lastAnswer;
}

export function closeQuestion() {
  dialog.close();
}

export function clearNotice() {
  show(notices);
}

function ask(question, yes) {
  clearNotice();
  document.getElementById("question-text").replaceChildren(h("div", {}, question));
  show(document.getElementById("question-yes"), yes);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      show(document.getElementById("question-text"));
      resolve(dialog.returnValue === "yes");
    };
  });
}

function notice(text, tone) {
  // The answer may come after the user has signed out.
  if (!may("read")) return;
  const dismiss = h("button", { class: "quiet", onclick: clearNotice }, "Dismiss");
  show(notices, h("p", { class: `banner ${tone}` }, text, dismiss));
  clearTimeout(noticeTimer);
  if (tone === "good") noticeTimer = setTimeout(clearNotice, NOTICE_MS);
}

// The second half of a double click lands on whatever has come under the pointer, such as the dialog's button.
function ignoreRepeat(event) {
  if (event.detail < 2 || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", ignoreRepeat, { capture: true });
document.getElementById("question-no").addEventListener("click", closeQuestion);
