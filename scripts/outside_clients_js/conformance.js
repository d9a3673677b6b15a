// The MCP project's conformance suite, on the scenarios that suit any server.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { globSync, readFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { ANALYTICS, PATIENCE_MS, allow, analyticsToken, post, scratch, url } from "./stack.js";

const PROGRAM = "node_modules/@modelcontextprotocol/conformance/dist/index.js";
// Each scenario, and the result that shows it did its work. The suite exits with 0 even when it skips.
const SCENARIOS = {
  "server-initialize": "server-initialize",
  ping: "ping",
  "tools-list": "tools-list",
  "resources-list": "resources-list",
  "prompts-list": "prompts-list",
  "dns-rebinding-protection": "localhost-host-rebinding-rejected",
  caching: "sep-2549-tools-list-caching-hints",
  "http-header-validation": "sep-2243-server-reject-invalid-headers",
  "sep-2164-resource-not-found": "sep-2164-error-code",
};
// These two get no further than finding that our servers keep no MCP sessions. That is all they check.
const SESSION_SCENARIOS = {
  "server-session-lifecycle": "server-session-lifecycle-skipped",
  "server-sse-multiple-streams": "server-sse-multiple-streams-session",
};

async function listening(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server.address().port;
}

// The suite cannot send a token. This adds one, and passes all else on as it came, Host and Origin too.
function proxyWith(token) {
  return createServer((asked, answer) => {
    const headers = [...asked.rawHeaders, "Authorization", `Bearer ${token}`];
    const onward = request(ANALYTICS, { method: asked.method, headers }, (reply) => {
      answer.writeHead(reply.statusCode, reply.rawHeaders).flushHeaders();
      reply.pipe(answer);
    });
    onward.on("error", () => answer.destroy());
    answer.on("close", () => onward.destroy());
    asked.pipe(onward);
  });
}

async function conformance(name, options, onLine = () => {}) {
  const folder = join(scratch, name);
  const running = promisify(execFile)(process.execPath, [PROGRAM, ...options, "--output-dir", folder], {
    timeout: PATIENCE_MS,
  });
  const crash = await new Promise((resolve, reject) => {
    createInterface(running.child.stdout).on("line", (line) => Promise.resolve(onLine(line)).catch(reject));
    running.then(() => resolve(null), resolve);
  }).finally(() => running.child.kill());
  const results = globSync("**/checks.json", { cwd: folder }).flatMap((file) =>
    JSON.parse(readFileSync(join(folder, file), "utf8")),
  );
  const failures = results.filter((result) => result.status === "FAILURE");
  assert.ok(!failures.length, failures.map((result) => `${result.id}: ${result.errorMessage}`).join("; "));
  assert.ifError(crash);
  return results;
}

function assertPassed(results, proof, toleratedWarning) {
  const idsOf = (status) => results.filter((result) => result.status === status).map((result) => result.id);
  assert.ok(idsOf("SUCCESS").includes(proof), `${proof} did not run.`);
  assert.deepEqual(idsOf("WARNING"), toleratedWarning ? [toleratedWarning] : []);
  return `${idsOf("SUCCESS").length} passed${toleratedWarning ? `; warning: ${toleratedWarning}` : ""}`;
}

function assertSessionless(results, only) {
  assert.deepEqual(results.map((result) => result.id), [only]);
  return "does not apply: the server gave no session id";
}

async function scenario(name) {
  const proxy = proxyWith(await analyticsToken("admin_thiem"));
  try {
    const target = `http://127.0.0.1:${await listening(proxy)}/mcp/analytics`;
    return await conformance(name, ["server", "--url", target, "--scenario", name]);
  } finally {
    proxy.close().closeAllConnections();
  }
}

async function authorization() {
  const placeholder = createServer();
  const port = await listening(placeholder);
  await once(placeholder.close(), "close");
  const { client_id } = await post("/oauth/register", { redirect_uris: [`http://127.0.0.1:${port}/callback`] });
  const options = ["authorization", "--url", url, "--resource", ANALYTICS, "--client-id", client_id, "-p", port];
  const results = await conformance("authorization", options, async (line) => {
    if (line.startsWith(`${url}/oauth/authorize?`)) await fetch(await allow(line, "analyst_duc"));
  });
  // We fetch no client metadata documents: docs/outside-clients.md says why.
  return assertPassed(results, "authorization-code-grant", "authorization-server-metadata-cimd");
}

const checksOf = (scenarios, judge) =>
  Object.entries(scenarios).map(([name, id]) => [`conformance ${name}`, async () => judge(await scenario(name), id)]);

export const conformanceChecks = Object.fromEntries([
  ...checksOf(SCENARIOS, assertPassed),
  ...checksOf(SESSION_SCENARIOS, assertSessionless),
  ["conformance authorization", authorization],
]);
