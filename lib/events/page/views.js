// The two lists. Whatever an event holds is set as text, so none of it can become markup.

import { read } from "./api.js";

export const PAGE_ROWS = 200;
const MOST_ROWS = 1000;
const PAGE_EVENTS = 1000;
const QUESTION_EVENTS = 3;
const SHORT_PAYLOAD = 100;
const AIM_MILLISECONDS = 700;

function element(tag, textContent = "") {
  return Object.assign(document.createElement(tag), { textContent });
}

// A project's streams. Rows are only ever added, so a click or the keyboard's focus keeps its button.
export class StreamList {
  #list;
  #project;
  #selected;
  #after = 0;
  #waiting = [];
  #aimedAt = 0;

  constructor(list) {
    this.#list = list;
    list.addEventListener("pointermove", () => (this.#aimedAt = Date.now()));
    setInterval(() => this.#addWaiting(), 200);
  }

  clear() {
    this.#project = undefined;
    this.#after = 0;
    this.#waiting = [];
    this.#list.replaceChildren();
  }

  select(project, path) {
    if (project !== this.#project) this.clear();
    this.#project = project;
    this.#selected = path;
    for (const row of this.#list.children) row.firstChild.ariaCurrent = row.textContent === path;
  }

  // The root announces every stream of the project.
  async update(signal) {
    let page;
    do {
      page = await read({ project: this.#project, path: "/" }, this.#after, PAGE_EVENTS, signal);
      if (!this.#list.firstChild) this.#add("/");
      for (const event of page.events) {
        if (event.type === "child-stream-created") this.#waiting.push(event.payload.child_path);
        this.#after = event.offset;
      }
      this.#addWaiting();
    } while (this.#after < page.head);
  }

  // New rows wait while the user aims or presses, or the row under the pointer would become another.
  #addWaiting() {
    if (Date.now() - this.#aimedAt < AIM_MILLISECONDS || this.#list.querySelector(":active")) return;
    for (const path of this.#waiting.splice(0)) this.#add(path);
  }

  #add(path) {
    const sortKey = (text) => text.replaceAll("/", " ");
    const rows = this.#list.children;
    let [low, high] = [0, rows.length];
    while (low < high) {
      const middle = Math.floor((low + high) / 2);
      if (sortKey(rows[middle].textContent) < sortKey(path)) low = middle + 1;
      else high = middle;
    }
    const row = element("li");
    row.append(Object.assign(element("button", path), { ariaCurrent: path === this.#selected }));
    this.#list.insertBefore(row, rows[low] ?? null);
  }
}

// A window on one stream: from the offset `place.from`, or else the end of it.
export class EventList {
  #list;
  #place;
  #started = false;
  #scrolledTo = 0;
  last = 0;
  head = 0;
  writable = false;

  constructor(list, place) {
    this.#list = list;
    this.#place = place;
    list.replaceChildren();
  }

  get first() {
    return this.#list.firstChild?.value ?? 0;
  }

  // Whether the user watches the end, and so is reading no row that would scroll away or be removed.
  get isFollowing() {
    const list = this.#list;
    // The list's own height changes with the window and the forms round it. That is not the user's scrolling.
    const atEnd = list.scrollTop === this.#scrolledTo || list.scrollTop + list.clientHeight >= list.scrollHeight - 40;
    const isSelecting = !getSelection().isCollapsed && list.contains(getSelection().anchorNode);
    return !this.#place.from && atEnd && !isSelecting;
  }

  scrollToEnd() {
    this.#list.scrollTop = this.#list.scrollHeight;
    this.#scrolledTo = this.#list.scrollTop;
  }

  async update(signal) {
    if (!this.#started) {
      this.last = (await this.#firstOffset(signal)) - 1;
      this.#started = true;
    }
    let page;
    do {
      page = await read(this.#place, this.last, PAGE_ROWS, signal);
      this.head = page.head;
      this.writable = page.writable;
    } while (this.#show(page.events) && this.last < this.head);
  }

  async #firstOffset(signal) {
    const { head } = await read(this.#place, 0, 1, signal);
    if (!head) return 1;
    const wanted = Math.max(1, Math.min(this.#place.from ?? head - PAGE_ROWS + 1, head));
    const first = await this.#startOfRow(wanted, signal);
    if (this.#place.from || first === wanted) return first;
    // An answer fills much of the window. Show the question that it answers, too.
    return this.#startOfRow(Math.max(1, first - QUESTION_EVENTS), signal);
  }

  // The offset of the first chunk, if this one is inside a streamed answer.
  async #startOfRow(first, signal) {
    const [answer] = (await this.#range(first, first, signal)).map(answerOf);
    while (answer && first > 1) {
      const before = await this.#range(Math.max(1, first - PAGE_EVENTS), first - 1, signal);
      const other = before.findLast((event) => answerOf(event) !== answer);
      if (other) return other.offset + 1;
      first = before[0].offset;
    }
    return first;
  }

  async #range(first, last, signal) {
    const events = [];
    // Large events make for short pages.
    for (let after = first - 1; after < last; after = events.at(-1).offset) {
      events.push(...(await read(this.#place, after, last - after, signal)).events);
    }
    return events;
  }

  // Adds events while there is room, and says whether all of them fitted.
  #show(events) {
    const list = this.#list;
    const isFollowing = this.isFollowing;
    const room = this.#place.from ? PAGE_ROWS : MOST_ROWS;
    for (const event of events) {
      const answer = answerOf(event);
      if (answer && answer === list.lastChild?.answer) addChunk(list.lastChild, event);
      else if (isFollowing || list.children.length < room) list.append(eventRow(event, answer));
      else return false;
      this.last = event.offset;
    }
    if (isFollowing) {
      while (list.children.length > PAGE_ROWS) list.firstChild.remove();
      this.scrollToEnd();
    }
    return true;
  }
}

// Which answer an event is a chunk of, if any. Its chunks share a row, or they would bury the conversation.
function answerOf({ type, author, payload, metadata }) {
  const { request, text, ...more } = payload;
  if (type !== "llm-output-chunk-added" || typeof text !== "string") return null;
  if (metadata || Object.keys(more).length) return null;
  return JSON.stringify([author, request]);
}

function addChunk(row, { offset, payload }) {
  row.firstChild.textContent = `${row.value}-${offset}`;
  row.lastChild.append(payload.text);
}

function eventRow({ offset, type, author, created_at, payload, metadata }, answer) {
  const row = Object.assign(element("li"), { value: offset, answer, className: answer ? "answer" : "" });
  const byline = `${author} · ${new Date(created_at).toLocaleString()}`;
  row.append(element("span", offset), element("b", type), element("span", byline));
  if (Object.keys(payload).length) row.append(element("pre", answer ? payload.text : payloadText(payload)));
  if (metadata) row.append(element("pre", `metadata: ${JSON.stringify(metadata)}`));
  return row;
}

function payloadText(payload) {
  const line = JSON.stringify(payload);
  return line.length <= SHORT_PAYLOAD ? line : JSON.stringify(payload, null, 2);
}
