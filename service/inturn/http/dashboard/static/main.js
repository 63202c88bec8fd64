// Signs in, follows the address, and keeps the view fresh.

import { banner, banners } from "./banners.js";
import { show } from "./dom.js";
import { empty } from "./parts.js";
import { Poller } from "./poller.js";
import { getWithRights } from "./rights.js";
import { currentRoute, href } from "./routes.js";
import { addSample } from "./samples.js";
import { takeTokenFromFragment, token } from "./token.js";
import * as campaigns from "./views/campaigns.js";
import * as dead from "./views/dead.js";
import * as failures from "./views/failures.js";
import * as jobs from "./views/jobs.js";
import * as key from "./views/key.js";
import * as overview from "./views/overview.js";
import * as schedules from "./views/schedules.js";

// A view has `load(parameters)`, `render(data, parameters, overview)` and `everyMs`, and perhaps `needsNoWorker`.
const VIEWS = new Map(Object.entries({ jobs, key, campaigns, failures, schedules, dead }));
const OVERVIEW_EVERY_MS = 2000;

const element = (id) => document.getElementById(id);
const lookout = new Poller(() => getWithRights("v1/overview"), hearOverview, OVERVIEW_EVERY_MS);
let latest = null;
let screen = null;

function hearOverview({ value, error }) {
  if (error?.status === 401) return signOut("That token is not the right one.");
  if (error?.status === 403) return signOut(error.message);
  const couldLoad = canLoad();
  latest = value ?? latest;
  addSample(value);
  element("sign-in").hidden = true;
  element("shell").hidden = false;
  show(element("banners"), banners(value, error));
  if (!latest) return;
  show(element("app-name"), latest.app);
  document.title = `${latest.app} · inturn`;
  if (canLoad() !== couldLoad) screen.poller.now();
  draw();
}

// A question that no worker answers would stay in the broker, so none is asked.
function canLoad() {
  return Boolean(latest && !latest.broker_problem && (screen.view.needsNoWorker || latest.workers.length));
}

function open() {
  const { view: name, parameters } = currentRoute();
  const view = VIEWS.get(name) ?? overview;
  const load = async () =>
    !canLoad() ? null : document.hidden && screen.data ? screen.data : view.load(parameters, latest);
  const hear = ({ value, error }) => {
    Object.assign(screen, { data: error ? screen.data : value, error });
    draw();
  };
  screen?.poller.stop();
  screen = { view, parameters, data: null, error: null, poller: new Poller(load, hear, view.everyMs) };
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === href(name) ? "page" : null;
  show(element("view"));
  draw();
  screen.poller.now();
}

function draw() {
  if (!latest) return;
  const { view, parameters, data, error } = screen;
  const content = data || view === overview ? view.render(data, parameters, latest) : null;
  const excuse = canLoad() ? "Loading…" : "This can be shown once the broker and a worker answer.";
  show(element("view"), error && banner("bad", error.message), content ?? (!error && empty(excuse)));
}

function start() {
  takeTokenFromFragment();
  if (!token.get()) return signOut("");
  open();
  if (element("shell").hidden) lookout.now();
  else element("view").focus({ preventScroll: true });
}

function signOut(problem) {
  token.forget();
  lookout.stop();
  screen?.poller.stop();
  latest = null;
  show(element("view"));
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
  token.set(value.trim());
  start();
});
onSubmit("find-key", "key", (value) => location.assign(href("key", { key: value })));
element("sign-out").addEventListener("click", () => signOut(""));
addEventListener("hashchange", start);
addEventListener("inturn:changed", () => {
  lookout.now();
  screen.poller.now();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  element("key").focus();
});
start();
