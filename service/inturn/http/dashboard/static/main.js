// Signs in, follows the address, and keeps the view fresh.

import { clearNotice, closeQuestion } from "./action.js";
import { get } from "./api.js";
import { banners, failure } from "./banners.js";
import { show } from "./dom.js";
import { date, empty } from "./parts.js";
import { Poller } from "./poller.js";
import { setRights } from "./rights.js";
import { currentRoute, href } from "./routes.js";
import { addSample, forgetSamples } from "./samples.js";
import { takeTokenFromFragment, token } from "./token.js";
import * as actions from "./views/actions.js";
import * as archived from "./views/archived.js";
import * as campaigns from "./views/campaigns.js";
import * as dead from "./views/dead.js";
import * as failures from "./views/failures.js";
import * as history from "./views/history.js";
import * as job from "./views/job.js";
import * as jobs from "./views/jobs.js";
import * as key from "./views/key.js";
import * as limits from "./views/limits.js";
import * as overview from "./views/overview.js";
import * as schedules from "./views/schedules.js";
import * as stuck from "./views/stuck.js";
import * as submit from "./views/submit.js";
import * as tenants from "./views/tenants.js";

// A view has `load(parameters, overview, previous)` and `render(data, parameters, overview)`, and perhaps:
//   everyMs  how often to load again, or null for a list that is too costly to poll
//   section  its link in the header, if that is not its own name
//   needs    "api" or "broker", if it can do without a worker
const VIEWS = new Map([
  ...Object.entries({ jobs, job, key, stuck, submit, history, archived, actions }),
  ...Object.entries({ campaigns, failures, schedules, limits, tenants, dead }),
]);
const OVERVIEW_EVERY_MS = 2000;

const element = (id) => document.getElementById(id);
// Polls the token's rights, which can change while the page is open, and the overview.
let app = null;
let screen = null;

function hearApp() {
  const { value, error } = app;
  if (error?.status === 401) return signOut("That token is not the right one.");
  if (error?.status === 403) return signOut(error.message);
  setRights(value?.rights);
  addSample(error ? null : value.overview);
  element("sign-in").hidden = true;
  element("shell").hidden = false;
  show(element("banners"), error ? failure(app) : banners(value.overview));
  if (!value) return;
  show(element("app-name"), value.overview.app);
  document.title = `${value.overview.app} · inturn`;
  if (canLoad() !== screen.couldLoad) screen.poller.now();
  draw();
}

async function askApp() {
  const [rights, overview] = await Promise.all([get("v1/token"), get("v1/overview")]);
  return { rights, overview };
}

// A question that no worker answers would stay in the broker, so none is asked.
function canLoad() {
  if (!app.value) return false;
  const { needs } = screen.view;
  const { broker_problem, workers } = app.value.overview;
  return needs === "api" || (!broker_problem && (needs === "broker" || workers.length > 0));
}

function open() {
  const { view: name, parameters } = currentRoute();
  const view = VIEWS.get(name) ?? overview;
  const load = async (previous) => {
    screen.couldLoad = canLoad();
    if (!screen.couldLoad) return null;
    return document.hidden && previous ? previous : view.load(parameters, app.value.overview, previous);
  };
  closeQuestion();
  screen?.poller.stop();
  screen = { view, parameters, couldLoad: false, poller: new Poller(load, draw, view.everyMs) };
  const current = href(view.section ?? name);
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === current ? "page" : null;
  show(element("view"));
  draw();
  screen.poller.now();
}

function draw() {
  if (!app.value) return;
  const { view, parameters, poller } = screen;
  const { value, error, at } = poller;
  const content = value || view === overview ? view.render(value, parameters, app.value.overview) : null;
  const excuse = canLoad() ? "Loading…" : "This can be shown once the broker and a worker answer.";
  element("view").classList.toggle("stale", Boolean(app.error || error));
  show(
    element("view"),
    error && !app.error && failure(poller),
    content ?? (!error && empty(excuse)),
    value && view.everyMs === null && empty("As of ", date(at), ". It does not refresh by itself."),
  );
}

function start() {
  takeTokenFromFragment();
  if (!token.get()) return signOut("");
  const isNew = !app;
  app ??= new Poller(askApp, hearApp, OVERVIEW_EVERY_MS);
  open();
  if (isNew) app.now();
  else element("view").focus({ preventScroll: true });
}

function signOut(problem) {
  token.forget();
  setRights(null);
  app?.stop();
  screen?.poller.stop();
  app = screen = null;
  forgetSamples();
  closeQuestion();
  clearNotice();
  for (const id of ["view", "banners", "app-name"]) show(element(id));
  document.title = "inturn";
  show(element("sign-in-problem"), problem);
  element("shell").hidden = true;
  element("sign-in").hidden = false;
  element("token").focus();
}

function onSubmit(form, field, handle) {
  element(form).addEventListener("submit", (event) => {
    event.preventDefault();
    const { value } = element(field);
    event.target.reset();
    handle(value);
  });
}

onSubmit("sign-in", "token", (value) => {
  signOut("");
  token.set(value.trim());
  start();
});
onSubmit("find-key", "key", (value) => location.assign(href("key", { key: value })));
element("sign-out").addEventListener("click", () => signOut(""));
addEventListener("hashchange", start);
addEventListener("inturn:changed", () => {
  app?.now();
  screen?.poller.now();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select, textarea")) return;
  event.preventDefault();
  element("key").focus();
});
start();
