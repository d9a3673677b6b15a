// The stack's routes. Tokens stay in these variables: never in a URL, a cookie or the browser's storage.

const RECONNECT_MILLISECONDS = 1000;

let session, bearer;

export class Refusal extends Error {
  constructor(status, { error, error_description }) {
    super(error_description);
    this.sessionEnded = error === "invalid_grant";
    this.passing = status === 429 || status >= 500;
  }
}

async function checked(response) {
  if (response.ok) return response;
  throw new Refusal(response.status, await response.json());
}

async function post(url, options) {
  return (await checked(await fetch(url, { method: "POST", ...options }))).json();
}

export async function logIn(user_id, password) {
  const headers = { "Content-Type": "application/json" };
  session = (await post("/login", { headers, body: JSON.stringify({ user_id, password }) })).session_token;
  await renewBearer();
}

export async function logOut() {
  const headers = { Authorization: `Bearer ${session}` };
  session = bearer = undefined;
  await post("/logout", { headers });
}

async function renewBearer() {
  const body = new URLSearchParams({
    grant_type: "urn:ietf:params:oauth:grant-type:token-exchange",
    subject_token_type: "urn:ietf:params:oauth:token-type:jwt",
    subject_token: session,
    resource: `${location.origin}/api/streams`,
  });
  bearer = (await post("/oauth/token", { body })).access_token;
}

export async function request(project, path, query, options) {
  const url = `/api/streams${path.split("/").map(encodeURIComponent).join("/")}?${new URLSearchParams(query)}`;
  const send = () => fetch(url, { ...options, headers: { Authorization: `Bearer ${bearer}`, "X-Project": project } });
  const response = await send();
  if (response.status !== 401) return checked(response);
  await renewBearer();
  return checked(await send());
}

// JavaScript would round an id such as 9007199254740993. Keep each number as it was written.
export function parse(text) {
  const exact = (key, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && JSON.rawJSON ? JSON.rawJSON(context.source) : value;
  return JSON.parse(text, exact);
}

// Batches of events, for ever. EventSource cannot send a header, so this reads the frames itself.
export async function* follow(project, path, after, signal, onStatus = () => {}) {
  while (!signal.aborted) {
    try {
      const response = await request(project, path, { live: true, after }, { signal });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      onStatus("live");
      for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
        const lines = (rest + chunk.value).split("\n");
        rest = lines.pop();
        const events = lines.filter((line) => line.startsWith("data: ")).map((line) => parse(line.slice(6)));
        after = events.at(-1)?.offset ?? after;
        if (!signal.aborted) yield events;
      }
    } catch (error) {
      if (signal.aborted) return;
      onStatus("not connected");
      if (error instanceof Refusal && !error.passing) throw error;
    }
    await new Promise((wake) => setTimeout(wake, RECONNECT_MILLISECONDS));
  }
}
