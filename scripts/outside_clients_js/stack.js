// The running stack, and what a user does by hand before a client can work.
import assert from "node:assert/strict";

export const { url, passwords, revenue, scratch } = JSON.parse(process.env.WORKSHOP_FACTS);
export const ANALYTICS = `${url}/mcp/analytics`;
export const PATIENCE_MS = 120_000;
export const TOOLS_OF = {
  viewer_nam: ["list_products"],
  analyst_mai: ["list_products", "query_revenue"],
  analyst_duc: ["execute_sql", "list_products", "query_revenue"],
};

export const bearer = (token) => ({ Authorization: `Bearer ${token}` });

export async function post(path, body, headers = {}) {
  const isForm = body instanceof URLSearchParams;
  const response = await fetch(new URL(path, url), {
    method: "POST",
    body: isForm ? body : JSON.stringify(body),
    headers: isForm ? headers : { "Content-Type": "application/json", ...headers },
  });
  const answer = await response.json();
  assert.ok(response.ok, `${path}: ${answer.error_description}`);
  return answer;
}

export async function logIn(user) {
  return (await post("/login", { user_id: user, password: passwords[user] })).session_token;
}

export async function analyticsToken(user) {
  const form = new URLSearchParams({
    grant_type: "urn:ietf:params:oauth:grant-type:token-exchange",
    subject_token_type: "urn:ietf:params:oauth:token-type:jwt",
    subject_token: await logIn(user),
    resource: ANALYTICS,
  });
  return (await post("/oauth/token", form)).access_token;
}

// Fill in the login page as a browser would, and return the URL that it sends the user on to.
export async function allow(link, user) {
  const page = await fetch(link, { redirect: "manual" });
  assert.equal(page.status, 200, `No login page: ${page.headers.get("location") ?? page.status}`);
  const [, csrf_token] = (await page.text()).match(/name="csrf_token" value="(\w+)"/);
  const answer = await fetch(link, {
    method: "POST",
    redirect: "manual",
    headers: { Cookie: page.headers.getSetCookie()[0].split(";")[0] },
    body: new URLSearchParams({ csrf_token, user_id: user, password: passwords[user], decision: "allow" }),
  });
  assert.equal(answer.status, 303, `The login page answered ${answer.status}.`);
  return new URL(answer.headers.get("location"));
}

export function assertToolsOf(user, { tools }) {
  assert.deepEqual(tools.map((tool) => tool.name).sort(), TOOLS_OF[user]);
  return `${user} sees ${TOOLS_OF[user].join(", ")}`;
}

export function assertRevenue(result) {
  assert.equal(result.structuredContent?.total_vnd, revenue.vnd);
  return `${revenue.vnd} VND, as in the database`;
}
