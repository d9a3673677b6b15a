// The stack's routes. The session is kept for this tab alone, so that a reload finds it. No token is in a URL.

// A browser opens six connections to a host, for all its tabs together. Only this many may be held open.
const LIVE_CONNECTIONS = 3;

let bearer;

export class Refusal extends Error {
  constructor(status, { error, error_description }) {
    super(error_description ?? `The stack answered with HTTP status ${status}.`);
    this.sessionEnded = error === "invalid_grant";
    this.transient = status === 429 || status >= 500;
  }
}

export class NoAnswer extends Error {
  message = "No answer: is the stack running?";
  transient = true;
}

export const currentUser = () => sessionStorage.getItem("user");
export const isLoggedIn = () => sessionStorage.getItem("session") !== null;
export const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

function noAnswer(error) {
  throw error.name === "AbortError" ? error : new NoAnswer();
}

async function checked(response) {
  if (response.ok) return response;
  throw new Refusal(response.status, await response.json().catch(() => ({})));
}

async function bodyOf(response, parse = JSON.parse) {
  return parse(await response.text().catch(noAnswer));
}

async function post(url, options) {
  return bodyOf(await checked(await fetch(url, { method: "POST", ...options }).catch(noAnswer)));
}

export async function logIn(user_id, password) {
  const headers = { "Content-Type": "application/json" };
  const answer = await post("/login", { headers, body: JSON.stringify({ user_id, password }) });
  sessionStorage.setItem("session", answer.session_token);
  sessionStorage.setItem("user", user_id.trim().toLowerCase());
}

export function forgetSession() {
  sessionStorage.removeItem("session");
  bearer = undefined;
}

export function logOut() {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("session")}` };
  forgetSession();
  sessionStorage.clear();
  return post("/logout", { headers });
}

async function renewBearer() {
  const session = sessionStorage.getItem("session");
  const body = new URLSearchParams({
    grant_type: "urn:ietf:params:oauth:grant-type:token-exchange",
    subject_token_type: "urn:ietf:params:oauth:token-type:jwt",
    subject_token: session,
    resource: `${location.origin}/api/streams`,
  });
  const answer = await post("/oauth/token", { body });
  // After a logout meanwhile, the next user must not inherit this token.
  if (session === sessionStorage.getItem("session")) bearer = answer.access_token;
}

async function request(project, path, query, options) {
  function send() {
    const headers = { Authorization: `Bearer ${bearer}`, "X-Project": project };
    const url = `/api/streams${path}?${new URLSearchParams(query)}`;
    return fetch(url, { ...options, headers, cache: "no-store" }).catch(noAnswer);
  }
  if (!bearer) await renewBearer();
  const response = await send();
  if (response.status !== 401) return checked(response);
  await renewBearer();
  return checked(await send());
}

// JavaScript would turn 1.0 into 1, and round an id such as 9007199254740993. Keep numbers as they are written.
function parseExactly(text) {
  const exact = (key, value, context) =>
    typeof value === "number" && context && String(value) !== context.source ? JSON.rawJSON(context.source) : value;
  return JSON.parse(text, exact);
}

// Up to `limit` events after an offset, the offset of the stream's last one, and whether the user may append.
export async function read({ project, path }, after, limit, signal) {
  const response = await request(project, path, { after, limit }, { signal });
  const { events } = await bodyOf(response, parseExactly);
  signal.throwIfAborted();
  const head = Number(response.headers.get("Stream-Offset"));
  return { events, head, writable: response.headers.get("Stream-Writable") === "true" };
}

export async function append({ project, path }, body) {
  return (await bodyOf(await request(project, path, {}, { method: "POST", body }))).event;
}

// A bookmark across all streams: now.
export async function position(project, signal) {
  return (await bodyOf(await request(project, "/.feed", {}, { signal }))).position;
}

// Returns once the project may have changed since the bookmark. A tab that gets no live connection asks again and again.
export async function waitForChange(project, bookmark, signal) {
  async function listen() {
    const response = await request(project, "/.feed", { live: true, after: bookmark }, { signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let frame;
    do frame = await reader.read().catch(noAnswer);
    while (!frame.done && !frame.value.includes("id:"));
    await reader.cancel();
    return true;
  }
  do {
    for (let slot = 0; slot < LIVE_CONNECTIONS; slot++) {
      if (await navigator.locks.request(`live-${slot}`, { ifAvailable: true }, (lock) => lock && listen())) return;
    }
    await sleep(1000);
  } while ((await position(project, signal)) === bookmark);
}
