// Whatever an event holds is set as text, so none of it can become markup.

import { follow, logIn, logOut, parse, request } from "./api.js";

const SHOWN_EVENTS = 200;
const SHORT_PAYLOAD = 100;
const CHUNK_ADDED = "llm-output-chunk-added";

const $ = (selector) => document.querySelector(selector);
const element = (tag, textContent = "") => Object.assign(document.createElement(tag), { textContent });
const watching = {};
let project, path;

function watchAnew(name) {
  watching[name]?.abort();
  return (watching[name] = new AbortController()).signal;
}

function report(error) {
  if (error.name === "AbortError") return;
  if (error.sessionEnded) showLogin(true);
  $("#problem").textContent = error instanceof TypeError ? "No answer: is the stack running?" : error.message;
}

function on(selector, kind, action) {
  $(selector).addEventListener(kind, (event) => {
    event.preventDefault();
    $("#problem").textContent = "";
    action(kind === "submit" ? Object.fromEntries(new FormData(event.target)) : event.target).catch(report);
  });
}

function showLogin(shown) {
  Object.keys(watching).forEach(watchAnew);
  $("#login").hidden = !shown;
  $("main").hidden = $("#account").hidden = shown;
  $("#events").replaceChildren();
  $("#streams").replaceChildren();
}

async function openProject(name) {
  project = $("#project input").value = name.trim();
  $("#streams").replaceChildren(streamItem("/"));
  await Promise.all([openStream("/"), listStreams(watchAnew("streams"))]);
}

async function listStreams(signal) {
  for await (const events of follow(project, "/", 0, signal)) {
    const created = events.filter((event) => event.type === "child-stream-created");
    if (!created.length) continue;
    const items = [...$("#streams").children, ...created.map((event) => streamItem(event.payload.child_path))];
    const key = (item) => item.textContent.replaceAll("/", " ");
    $("#streams").replaceChildren(...items.sort((a, b) => (key(a) < key(b) ? -1 : 1)));
  }
}

function streamItem(itemPath) {
  const item = element("li");
  item.append(Object.assign(element("button", itemPath), { ariaCurrent: itemPath === path }));
  return item;
}

function select(newPath) {
  path = $("#path").textContent = newPath;
  for (const button of $("#streams").querySelectorAll("button")) button.ariaCurrent = button.textContent === path;
  $("#events").replaceChildren();
  $("#status").textContent = "";
  $("#earlier").hidden = $("#latest").hidden = true;
  return watchAnew("events");
}

async function openStream(newPath) {
  const signal = select(newPath);
  const head = (await request(project, path, { limit: 1 }, { signal })).headers.get("Stream-Offset");
  const showStatus = (status) => ($("#status").textContent = status);
  for await (const events of follow(project, path, Math.max(0, head - SHOWN_EVENTS), signal, showStatus)) show(events);
}

async function openEarlier() {
  const first = $("#events li").value;
  const signal = select(path);
  $("#latest").hidden = false;
  $("#status").textContent = "history";
  const events = [];
  for (let after = Math.max(0, first - 1 - SHOWN_EVENTS); after < first - 1; after = events.at(-1).offset) {
    const response = await request(project, path, { after, limit: first - 1 - after }, { signal });
    events.push(...parse(await response.text()).events);
  }
  show(events);
}

function show(events) {
  const list = $("#events");
  const atEnd = list.scrollTop + list.clientHeight >= list.scrollHeight - 40;
  for (const event of events) {
    const run = runOf(event);
    if (run && run === list.lastChild?.run) extend(list.lastChild, event);
    else list.append(eventItem(event, run));
  }
  while (list.children.length > SHOWN_EVENTS) list.firstChild.remove();
  $("#earlier").hidden = !(list.firstChild?.value > 1);
  if (atEnd) list.scrollTop = list.scrollHeight;
}

// Chunks of one answer that follow each other share a row, or they would bury the conversation.
function runOf({ type, author, payload: { request, text, ...more }, metadata }) {
  const isPlainChunk = type === CHUNK_ADDED && typeof text === "string" && !metadata && !Object.keys(more).length;
  return isPlainChunk && JSON.stringify([author, request]);
}

function extend(item, { offset, payload }) {
  item.firstChild.textContent = `${item.value}-${offset}`;
  item.lastChild.append(payload.text);
}

function payloadText(payload) {
  const line = JSON.stringify(payload);
  return line.length <= SHORT_PAYLOAD ? line : JSON.stringify(payload, null, 2);
}

function eventItem({ offset, type, author, created_at, payload, metadata }, run) {
  const item = Object.assign(element("li"), { value: offset, run });
  const byline = `${author} · ${new Date(created_at).toLocaleString()}`;
  item.append(element("span", offset), element("b", type), element("span", byline));
  if (Object.keys(payload).length) item.append(element("pre", run ? payload.text : payloadText(payload)));
  if (metadata) item.append(element("pre", `metadata: ${JSON.stringify(metadata)}`));
  return item;
}

function payloadOf(text) {
  let payload;
  try {
    payload = parse(text.trim() || "{}");
  } catch (error) {
    throw new Error(`The payload is not JSON: ${error.message}`);
  }
  if (!JSON.stringify(payload).startsWith("{")) throw new Error('The payload must be an object, as in {"n": 1}.');
  return payload;
}

on("#login", "submit", async ({ user_id, password }) => {
  await logIn(user_id, password);
  const user = ($("#user").textContent = user_id.trim().toLowerCase());
  $("#login").reset();
  $("#projects").replaceChildren(new Option(user), new Option("public"));
  showLogin(false);
  await openProject(user);
});
on("#logout", "click", async () => {
  showLogin(true);
  await logOut();
});
on("#project", "submit", (form) => openProject(form.project));
on("#open", "submit", (form) => openStream(`/${form.path.trim().replace(/^\/|\/$/g, "")}`));
on("#streams", "click", async (target) => target.matches("button") && openStream(target.textContent));
on("#earlier", "click", openEarlier);
on("#latest", "click", () => openStream(path));
on("#append", "submit", async ({ type, payload }) => {
  const body = JSON.stringify({ type: type.trim(), payload: payloadOf(payload) });
  await request(project, path, {}, { method: "POST", body });
});
