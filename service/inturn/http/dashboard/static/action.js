// Buttons that change something: asking first, saying how it went, and having the page refreshed.

import { h, show } from "./dom.js";
import { may } from "./rights.js";

const NOTICE_MS = 6000;
const underWay = new Set();
let noticeTimer;
let lastAnswer = Promise.resolve();

// `perform` gives the words for what it did, or nothing if the user thought better of it.
export function action(label, subject, perform, right = "operate") {
  if (!may(right)) return null;
  const name = `${label} ${subject}`;
  const onclick = async (event) => {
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
      dispatchEvent(new Event("inturn:changed"));
    }
  };
  return h("button", { type: "button", "data-name": name, "aria-busy": underWay.has(name) && "true", onclick }, label);
}

// One at a time: a question that took long to prepare must not take the place of one the user is answering.
export function confirmed(question, yes) {
  lastAnswer = lastAnswer.then(() => ask(question, yes));
  return lastAnswer;
}

function ask(question, yes) {
  const dialog = document.getElementById("question");
  show(document.getElementById("question-text"), question);
  show(document.getElementById("question-yes"), yes);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes");
  });
}

function notice(text, tone) {
  const place = document.getElementById("notice");
  const dismiss = () => show(place);
  show(place, h("p", { class: `banner ${tone}` }, text, h("button", { class: "quiet", onclick: dismiss }, "Dismiss")));
  clearTimeout(noticeTimer);
  if (tone === "good") noticeTimer = setTimeout(dismiss, NOTICE_MS);
}
