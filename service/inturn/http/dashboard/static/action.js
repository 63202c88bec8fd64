// Buttons that change something: asking first, saying how it went, and having the page refreshed.

import { h, show } from "./dom.js";

const NOTICE_MS = 6000;
const underWay = new Set();
let noticeTimer;

// `perform` gives the words for what it did, or nothing if the user thought better of it.
export function action(label, subject, perform) {
  const name = `${label} ${subject}`;
  const onclick = async () => {
    if (underWay.has(name)) return;
    underWay.add(name);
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
  return h("button", { type: "button", "data-name": name, onclick }, label);
}

export function confirmed(question, yes) {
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
