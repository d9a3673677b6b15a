// The MCP Inspector's command line, with a token in a header.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { ANALYTICS, PATIENCE_MS, analyticsToken, assertRevenue, assertToolsOf, revenue, scratch } from "./stack.js";

const PROGRAM = "node_modules/@modelcontextprotocol/inspector/clients/launcher/build/index.js";
// Keep it away from the settings and the keychain of whoever runs the checks.
const env = { ...process.env, HOME: scratch, USERPROFILE: scratch, MCP_INSPECTOR_SECRET_STORE: "memory" };

async function inspector(user, ...options) {
  const server = ["--transport", "http", "--server-url", ANALYTICS, "--stored-auth-only"];
  const header = ["--header", `Authorization: Bearer ${await analyticsToken(user)}`];
  const command = [PROGRAM, "--cli", ...server, ...header, ...options];
  const { stdout } = await promisify(execFile)(process.execPath, command, { env, timeout: PATIENCE_MS }).catch(
    // The error's own message repeats the command, token and all.
    (error) => assert.fail(error.stderr || "The Inspector gave no answer."),
  );
  return JSON.parse(stdout);
}

export const inspectorChecks = {
  "Inspector tools/list": async () =>
    assertToolsOf("viewer_nam", await inspector("viewer_nam", "--method", "tools/list")),

  "Inspector tools/call": async () => {
    const call = ["--tool-name", "query_revenue", "--tool-arg", `region=${revenue.region}`, `month=${revenue.month}`];
    return assertRevenue(await inspector("analyst_mai", "--method", "tools/call", ...call));
  },
};
