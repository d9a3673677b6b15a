// The page. Its URL says what is shown, as in #project=public&path=/team/sales&from=120.
// Every control only changes the URL, and `open` shows what it names. So a reload, Back and a link all work.

import * as api from "./api.js";
import { EventList, PAGE_ROWS, StreamList } from "./views.js";

const PAUSE_MILLISECONDS = 150;
const RECONNECT_MILLISECONDS = 1000;

const $ = (selector) => document.querySelector(selector);
const streams = new StreamList($("#streams"));
let events;
let watching = new AbortController();
// The append that was sent last, for as long as no answer has come.
let unanswered;

// What is shown

function currentPlace() {
  const fields = new URLSearchParams(location.hash.slice(1));
  return {
    project: fields.get("project") ?? api.currentUser(),
    path: fields.get("path") ?? "/",
    from: /^[1-9]\d*$/.test(fields.get("from")) ? Number(fields.get("from")) : undefined,
  };
}

function goTo({ project, path, from }) {
  const fields = new URLSearchParams(from ? { project, path, from } : { project, path });
  const hash = `#${String(fields).replaceAll("%2F", "/")}`;
  if (hash !== location.hash) history.pushState(null, "", hash);
  open();
}

function open() {
  watching.abort();
  const loggedIn = api.isLoggedIn();
  $("#login").hidden = loggedIn;
  $("main").hidden = $("#account").hidden = !loggedIn;
  $("#user").textContent = loggedIn ? api.currentUser() : "";
  $("#problem").textContent = $("#appended").textContent = "";
  const place = currentPlace();
  events = new EventList($("#events"), place);
  if (!loggedIn) return streams.clear();

  $("#project input").value = place.project;
  $("#projects").replaceChildren(new Option(api.currentUser()), new Option("public"));
  $("#path").textContent = place.path;
  streams.select(place.project, place.path);
  showState("loading");
  watch();
}

// The state is "loading", "live", "history", "not connected" or "refused".
function showState(state) {
  const isKnown = state === "live" || state === "history";
  $("#status").textContent = $("#status").dataset.state = state;
  $("#empty").hidden = !isKnown || events.head > 0;
  $("#range").textContent = events.first ? `${events.first}–${events.last} of ${events.head}` : "";
  $("#paging").hidden = events.first <= 1 && events.last >= events.head;
  $("#earlier").disabled = events.first <= 1;
  $("#later").disabled = events.last >= events.head;
  // While the answer is not known, the form stays as it is: it may hold an event that is yet to be sent again.
  if (isKnown || state === "refused") $("#append").hidden = !isKnown || !events.writable;
  $("#read-only").hidden = !isKnown || events.writable;
}

// Keeps both lists up to date, until it is called again or the stack refuses.
async function watch() {
  watching.abort();
  const { signal } = (watching = new AbortController());
  const { project, path } = currentPlace();
  while (!signal.aborted) {
    try {
      checkProject(project);
      const bookmark = await api.position(project, signal);
      await streams.update(signal);
      checkPath(path);
      await events.update(signal);
      if ($("#status").dataset.state === "not connected") showRecovery();
      showState(events.last < events.head ? "history" : "live");
      if (document.hidden) return;
      await api.waitForChange(project, bookmark, signal);
      await api.sleep(PAUSE_MILLISECONDS);
    } catch (error) {
      if (signal.aborted) return;
      showState(error.transient ? "not connected" : "refused");
      report(error);
      if (!error.transient) return;
      await api.sleep(RECONNECT_MILLISECONDS);
    }
  }
}

function showRecovery() {
  $("#problem").textContent = "";
  if (unanswered) $("#appended").textContent = "No answer came. Press Append again: it is stored only once.";
}

function report(error) {
  if (error.sessionEnded) {
    api.forgetSession();
    open();
  }
  $("#problem").textContent = error.message;
}

// What the user types

function checkProject(project) {
  if (!/^[a-z0-9_-]+$/.test(project)) {
    throw new Error(`“${project}” cannot name a project. Use a-z, 0-9, _ and -, as in “public”.`);
  }
}

// The browser would read "..", "?" or "#" in a path before the service could refuse it.
function checkPath(path) {
  if (path !== "/" && !/^(\/[a-z0-9_-]+)+$/.test(path)) {
    throw new Error(`“${path}” is not a path. Make each segment of a-z, 0-9, _ and -.`);
  }
}

// The service keeps a whole number of any length, but holds any other as a 64-bit float.
function checkNumber(key, value, context) {
  if (typeof value !== "number" || !context || /^-?\d+$/.test(context.source)) return value;
  const digits = (text) => text.replace(/e.*/i, "").replace(/\D/g, "").replace(/^0+|0+$/g, "");
  if (Number.isFinite(value) && digits(String(value)) === digits(context.source)) return value;
  throw new RangeError(`The number ${context.source} cannot be stored exactly. Put it in quotes.`);
}

// The event's fields as JSON. The payload goes as it was typed: parsed and written again, 1.0 would become 1.
function eventFields(form) {
  const type = form.type.trim();
  const payload = form.payload.trim() || "{}";
  if (!/^\P{White_Space}{1,200}$/u.test(type)) {
    throw new Error("A type has no spaces, and up to 200 characters. Write it like “note-added”.");
  }
  try {
    JSON.parse(payload, checkNumber);
  } catch (error) {
    throw error instanceof SyntaxError ? new Error(`The payload is not JSON: ${error.message}`) : error;
  }
  if (!payload.startsWith("{")) throw new Error('The payload must be an object, as in {"n": 1}.');
  return `"type": ${JSON.stringify(type)}, "payload": ${payload}`;
}

// Until an answer comes, the same event keeps its idempotency key, so that sending it again stores nothing more.
async function append(form) {
  $("#appended").textContent = "";
  const place = currentPlace();
  const fields = eventFields(form);
  const draft = JSON.stringify([place.project, place.path, fields]);
  if (unanswered?.draft !== draft) unanswered = { draft, key: crypto.randomUUID() };
  const sending = unanswered;
  try {
    const stored = await api.append(place, `{${fields}, "idempotency_key": "${sending.key}"}`);
    if (unanswered === sending) unanswered = undefined;
    $("#appended").textContent = `Stored in ${place.path} at offset ${stored.offset}.`;
  } catch (error) {
    if (error.transient) {
      showState("not connected");
      watch();
    } else unanswered = undefined;
    throw error;
  }
}

function forgetUser() {
  for (const form of document.forms) form.reset();
  $("#path").textContent = "";
  $("#projects").replaceChildren();
  unanswered = undefined;
  history.replaceState(null, "", location.pathname);
}

// The controls

function on(selector, kind, action) {
  $(selector).addEventListener(kind, async (event) => {
    event.preventDefault();
    $("#problem").textContent = "";
    try {
      await action(kind === "submit" ? Object.fromEntries(new FormData(event.target)) : event.target);
    } catch (error) {
      report(error);
    }
  });
}

on("#login", "submit", async ({ user_id, password }) => {
  // One whose session has run out finds their place and their draft again. Anyone else does not.
  const earlierUser = api.currentUser();
  await api.logIn(user_id, password);
  if (earlierUser && earlierUser !== api.currentUser()) forgetUser();
  $("#login").reset();
  open();
});
on("#logout", "click", async () => {
  const loggingOut = api.logOut();
  forgetUser();
  open();
  await loggingOut;
});
on("#project", "submit", ({ project }) => goTo({ project: project.trim(), path: "/" }));
on("#open", "submit", ({ path }) => {
  goTo({ project: currentPlace().project, path: `/${path.trim().replace(/^\/|\/$/g, "")}` });
});
on("#streams", "click", (target) => {
  if (target.matches("button")) goTo({ project: currentPlace().project, path: target.textContent });
});
on("#jump", "submit", ({ offset }) => goTo({ ...currentPlace(), from: Number(offset) }));
on("#start", "click", () => goTo({ ...currentPlace(), from: 1 }));
on("#earlier", "click", () => goTo({ ...currentPlace(), from: Math.max(1, events.first - PAGE_ROWS) }));
on("#later", "click", () => goTo({ ...currentPlace(), from: events.last + 1 }));
on("#latest", "click", () => goTo({ ...currentPlace(), from: undefined }));
on("#append", "submit", append);
// The first click of a double-click has often had its answer before the second one comes.
$("#append button").addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
$("#events").addEventListener("scroll", () => {
  if ($("#status").dataset.state === "history" && events.isFollowing) watch();
});
new ResizeObserver(() => events.isFollowing && events.scrollToEnd()).observe($("#events"));
// A hidden tab holds no connection.
document.addEventListener("visibilitychange", () => api.isLoggedIn() && watch());
addEventListener("popstate", open);
open();
